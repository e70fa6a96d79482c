"""Evaluate an agent: `python -m jaxlife.evaluate RUN_OR_AGENT`."""

import json
from dataclasses import dataclass

import tyro

import jaxlife
from jaxlife import cli


@dataclass(frozen=True)
class Flags(cli.Playing):
    """Play whole games greedily, and print means with their 95% intervals."""

    agent: tyro.conf.Positional[str]
    """A run folder, a shipped agent such as life-best, or a baseline such as snake-cycle."""
    episodes: int = 1000
    """Games to play."""
    json: cli.Switch = False
    """Print one JSON object."""


def main(argv: list[str] | None = None) -> None:
    with cli.command():
        flags = cli.parse(Flags, "evaluate", argv)
        alone = jaxlife.compare_agents(
            [flags.agent], flags.episodes, flags.seed, **flags.settings()
        )
        print(json.dumps(alone.summary()[flags.agent]) if flags.json else alone)


if __name__ == "__main__":
    main()
