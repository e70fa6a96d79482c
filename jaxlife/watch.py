"""Record an agent playing: `python -m jaxlife.watch RUN_OR_AGENT --out game.html`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

import jaxlife
from jaxlife import cli
from jaxlife.errors import require


@dataclass(frozen=True)
class Flags(cli.Playing):
    """Save one game, or several side by side, as a page to replay or as a GIF."""

    agents: tyro.conf.Positional[tuple[str, ...]]
    """Run folders, shipped agents or baselines, as for `evaluate`. Beside a run of their game,
    shipped agents and baselines play it with that run's settings."""
    out: Path = Path("game.gif")
    """The file to write: .html for a replay with every move and its Q-values, or .gif."""
    games: int = 1
    """Games for each agent; all agents get the same starts."""
    q_values: cli.Switch = False
    """In a GIF, show the value of each action under the board."""
    frames: int = 500
    """In a GIF, a longer game is sped up to fit this many frames."""
    fps: float | None = None
    """A GIF's frames a second; None is 12.5, or 2 with --last."""
    last: int | None = None
    """Show only the game's last N moves, one to a frame."""
    lost: cli.Switch = False
    """Pick games that the agent loses."""


def main(argv: list[str] | None = None) -> None:
    with cli.command():
        flags = cli.parse(Flags, "watch", argv)

        from jaxlife.agents.loading import side_by_side
        from jaxlife.storage.files import output_path

        is_gif = output_path(flags.out, ".gif", ".html").suffix.lower() == ".gif"
        require(
            is_gif or (flags.frames, flags.fps) == (Flags.frames, Flags.fps),
            "a page has every move, and its own speeds: remove --frames and --fps",
        )
        policies = side_by_side(flags.agents, **flags.settings())
        options: Any = {name: getattr(flags, name) for name in ("games", "seed", "last", "lost")}
        if is_gif:
            options |= {"q_values": flags.q_values, "frames": flags.frames, "fps": flags.fps}
            jaxlife.save_gif(policies, flags.out, **options)
        else:
            jaxlife.replay_games(policies, flags.out, **options)
        print(f"Saved {flags.out}")


if __name__ == "__main__":
    main()
