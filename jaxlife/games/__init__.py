"""The table of built-in games. All that is particular to one lives in its own folder.

Importing this loads no JAX: an entry holds a game's settings, and only the name of its env.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxlife.games.life import patterns as life_patterns
from jaxlife.games.life import settings as life
from jaxlife.games.life.patterns import read_pattern as read_pattern
from jaxlife.games.snake import settings as snake
from jaxlife.settings.agent import NetworkSettings


@dataclass(frozen=True)
class NoSettings:
    """This env has none."""


def _by_observation(game: Mapping[str, Any], has_pictures: bool) -> tuple[str, str]:
    if has_pictures:
        return "pictures", "the observation holds a picture"
    return "vectors", "the observation holds no picture"


@dataclass(frozen=True)
class GameEntry:
    name: str
    """As in `--env`; also that of its folder, and the start of its agents' names."""
    default_preset: Callable[[Mapping[str, Any], bool], tuple[str, str]] = _by_observation
    """From the game's chosen settings and whether it shows pictures, to a name and the reason."""
    settings: type = NoSettings
    numbers: type = NoSettings
    """Those of its settings that are traced, and live in `params`."""
    view: tuple[str, ...] = ()
    """Those in which two agents may differ, and still play the same game."""
    fixed_by_training: tuple[str, ...] = ()
    """Those that give the inputs their meaning, even where the weights would still fit."""
    time_limit: int | None = None
    """Its usual `max_steps_in_episode`; None if every game ends by itself."""
    network: type = NetworkSettings
    aids: type = NoSettings
    opening: type = NoSettings
    """Ways to choose where evaluated games start. Its `resolve` is as `LifeOpening`'s."""
    idle_settings: Callable[[Any], dict[str, str]] = lambda config: {}

    @property
    def is_game(self) -> bool:
        """False for any env that is not one of jaxlife's own."""
        return self.name in GAMES

    @property
    def gymnax_id(self) -> str:
        return f"jaxlife/{self.name.title()}-v0"

    @property
    def folder(self) -> Path:
        """Holds `presets.toml`, `study.toml`, and a folder for each agent under `shipped/`."""
        return Path(__file__).with_name(self.name)

    @property
    def env_class(self) -> Any:
        return pkgutil.resolve_name(f"{__name__}.{self.name}.env:{self.name.title()}")


GAMES = {
    entry.name: entry
    for entry in (
        GameEntry(
            "life",
            life.default_preset,
            life.LifeSettings,
            life.LifeNumbers,
            view=("kernel",),
            time_limit=life.TIME_LIMIT,
            network=life.LifeNetworkSettings,
            aids=life.LifeAids,
            opening=life_patterns.LifeOpening,
            idle_settings=life.idle_settings,
        ),
        GameEntry(
            "snake",
            snake.default_preset,
            snake.SnakeSettings,
            snake.SnakeNumbers,
            view=("observation", "window", "parity", "overview"),
            fixed_by_training=("observation", "parity", "overview"),
            network=snake.SnakeNetworkSettings,
            aids=snake.SnakeAids,
            idle_settings=snake.idle_settings,
        ),
    )
}


def entry_of(env: str) -> GameEntry:
    """The entry of a game by either of its names; for any other env, one without settings."""
    named = (entry for entry in GAMES.values() if env in (entry.name, entry.gymnax_id))
    return next(named, None) or GameEntry(env)
