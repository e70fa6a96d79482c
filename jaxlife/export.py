"""Save an agent as ONNX: `python -m jaxlife.export RUN_OR_AGENT --out agent.onnx`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

import jaxlife
from jaxlife import cli


@dataclass(frozen=True)
class Flags:
    """Save an agent's Q-network as an ONNX file, once that is seen to give the same values. It
    needs the onnx extra."""

    agent: tyro.conf.Positional[str]
    """A run folder, or a shipped agent such as snake-best."""
    out: Path = Path("agent.onnx")
    """The file to write."""


def main(argv: list[str] | None = None) -> None:
    with cli.command():
        flags = cli.parse(Flags, "export", argv)
        print(f"Saved {jaxlife.export_onnx(flags.agent, flags.out)}")


if __name__ == "__main__":
    main()
