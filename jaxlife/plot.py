"""Compare learning curves: `python -m jaxlife.plot RUN [RUN ...] --out curves.png`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

import jaxlife
from jaxlife import cli


@dataclass(frozen=True)
class Flags:
    """Draw the learning curves of several runs in one picture."""

    runs: tyro.conf.Positional[tuple[str, ...]]
    """Run folders. A baseline or a shipped agent plays their game, and is drawn as a level line."""
    out: Path = Path("curves.png")
    """The file to write: .png, .pdf or .svg."""
    against: Literal["steps", "seconds"] = "steps"
    """The horizontal axis."""
    labels: tuple[str, ...] = ()
    """A name for each in the legend; without them, it says what differs between the runs."""
    measure: str | None = None
    """Draw only this one, such as score, return, lifetime or loss."""
    smooth: int = 1
    """Average over so many neighbouring points."""


def main(argv: list[str] | None = None) -> None:
    with cli.command():
        flags = cli.parse(Flags, "plot", argv)
        jaxlife.plot_runs(**vars(flags))
        print(f"Saved {flags.out}")


if __name__ == "__main__":
    main()
