"""Play in the browser: `python -m jaxlife.play snake`."""

from dataclasses import dataclass

import tyro

import jaxlife
from jaxlife import cli


@dataclass(frozen=True)
class Flags(cli.Playing):
    """Play a game in the browser, beside an agent whose Q-values show as you go."""

    source: tyro.conf.Positional[str]
    """snake or life; a run folder or an agent, to play its game; or another env with `render`."""
    port: int = 0
    """0 takes any that is free. Only this machine can connect."""
    browser: bool = True
    """Open the page. Its address is printed either way."""


def main(argv: list[str] | None = None) -> None:
    with cli.command():
        flags = cli.parse(Flags, "play", argv)
        options = {"port": flags.port, "browser": flags.browser, "seed": flags.seed}
        jaxlife.serve_game(flags.source, **options | flags.settings())


if __name__ == "__main__":
    main()
