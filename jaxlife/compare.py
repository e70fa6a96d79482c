"""Compare agents: `python -m jaxlife.compare RUN_OR_AGENT...`."""

import json
from dataclasses import dataclass
from pathlib import Path

import tyro

import jaxlife
from jaxlife import cli


@dataclass(frozen=True)
class Flags(cli.Playing):
    """Play several agents on the same game and the same starts, and print one table."""

    agents: tyro.conf.Positional[tuple[str, ...]]
    """Run folders, shipped agents or baselines. All play the game of the first run."""
    episodes: int = 1000
    """Games for each."""
    json: cli.Switch = False
    """Print one JSON object, with an entry for each agent."""
    out: Path | None = None
    """Also save a figure: .png, .pdf or .svg."""


def main(argv: list[str] | None = None) -> None:
    with cli.command():
        flags = cli.parse(Flags, "compare", argv)
        comparison = jaxlife.compare_agents(
            flags.agents, flags.episodes, flags.seed, flags.out, **flags.settings()
        )
        print(json.dumps(comparison.summary()) if flags.json else comparison)


if __name__ == "__main__":
    main()
