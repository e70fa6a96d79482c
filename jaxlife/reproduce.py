"""Reproduce a published study: `python -m jaxlife.reproduce life`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

import jaxlife
from jaxlife import cli


@dataclass(frozen=True)
class Flags:
    """Train and test every agent of a study, and write its figures and report. If it is
    interrupted, the same command goes on where it stopped."""

    study: tyro.conf.Positional[str]
    """life, snake, or a TOML file of your own experiments, on any envs."""
    out: Path | None = None
    """The folder to fill; None names one under reproductions/."""
    only: tuple[str, ...] = ()
    """Run just these experiments."""
    seeds: int | None = None
    """Seeds for each agent; None keeps the study's 3."""
    quick: cli.Switch = False
    """Barely train, to check that everything runs."""


def main(argv: list[str] | None = None) -> None:
    with cli.command():
        flags = cli.parse(Flags, "reproduce", argv)
        out = flags.out or Path("reproductions", Path(flags.study).stem + "-quick" * flags.quick)
        options: dict = {"only": flags.only, "seeds": flags.seeds, "quick": flags.quick}
        print(jaxlife.reproduce_study(flags.study, out, **options))


if __name__ == "__main__":
    main()
