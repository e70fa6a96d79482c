"""A live game: it answers each of the page's messages, by whichever way they come."""

import base64
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Le, MaxLen

from jaxlife.agents import showing
from jaxlife.agents.loading import RANDOM, as_policy, load_policy
from jaxlife.agents.playback import Playthrough
from jaxlife.agents.policy import Policy
from jaxlife.agents.statistics import with_search
from jaxlife.envs import is_env_name
from jaxlife.errors import UsageError, require
from jaxlife.games import GAMES
from jaxlife.settings.checking import Whole, checked
from jaxlife.storage.folder import RunFolder
from jaxlife.viewer.scenes import MOST_CELLS, Camera

Place = Annotated[int, Ge(-(2**20)), Le(2**20)]


@dataclass
class _Begin:
    game: Whole = 0
    race: bool = False

    def answer(self, live: "LiveGame") -> dict[str, Any]:
        live.games = [Playthrough(live.policy, live.seed, self.game) for _ in range(1 + self.race)]
        live.cameras = [Camera(live.policy) for _ in live.games]
        frames, about = live.frames(), live.cameras[0].about(live.name)
        own = about | ({"patterns": live.policy.env.brushes} if live.can_draw else {})
        return frames | {"games": [own, about][: len(live.games)]}


@dataclass
class _Move:
    """With neither an action nor a direction, the agent chooses."""

    action: Whole | None = None
    direction: Literal["up", "right", "down", "left"] | None = None
    count: Annotated[int, Ge(1), Le(64)] = 1

    def answer(self, live: "LiveGame") -> dict[str, Any]:
        own, *rivals = live.games
        action, game = self.action, live.cameras[0].game
        if self.direction:
            require(hasattr(game, "action_toward"), "this game has no directions: pick an action")
            action = game.action_toward(own.moment.state, self.direction)
        for _ in range(self.count):
            own.move(action)
            for rival in rivals:
                rival.move()
        return live.frames()


@dataclass
class _Draw:
    cells: Annotated[list[tuple[Place, Place]], MaxLen(MOST_CELLS)]
    alive: bool = True

    def answer(self, live: "LiveGame") -> dict[str, Any]:
        require(live.can_draw, "only Life, without a wrapper or frames, can be drawn on")
        own = live.games[0]
        own.go_on_from(live.policy.env.with_cells(own.moment.state, self.cells, self.alive))
        return live.frames()


@dataclass
class _Pattern:
    name: Annotated[str, MaxLen(255)]
    content: str
    """The file's bytes, in base 64."""

    def answer(self, live: "LiveGame") -> dict[str, Any]:
        require(live.can_draw, "only Life, without a wrapper or frames, takes a pattern")
        try:
            content = base64.b64decode(self.content, validate=True)
        except ValueError:
            raise UsageError(f"{self.name} arrived damaged: choose it again") from None
        cells = live.policy.env.pattern_in(content, self.name)
        places = np.argwhere(cells) - np.array(cells.shape) // 2
        return {"pattern": {"name": self.name, "cells": places.tolist()}}


MESSAGES: dict[str, Any] = {"begin": _Begin, "move": _Move, "draw": _Draw, "pattern": _Pattern}


class LiveGame:
    """The player's game comes first. In a race, the agent plays a second from the same start."""

    games: list[Playthrough]
    cameras: list[Camera]

    def __init__(self, name: str, policy: Policy, seed: int) -> None:
        self.name, self.policy, self.seed = name, policy, checked(_Seed, {"seed": seed}).seed
        self.can_draw = hasattr(type(policy.env), "with_cells")
        _Begin().answer(self)

    def answer(self, message: Any) -> dict[str, Any]:
        """A bad message gets an `error`, and changes nothing."""
        try:
            fields = dict(message) if isinstance(message, dict) else {}
            kind = MESSAGES.get(str(fields.pop("type", None)))
            require(kind, f"a message needs a type: one of {', '.join(MESSAGES)}")
            return checked(kind, fields).answer(self)  # type: ignore[arg-type]
        except UsageError as error:
            return {"error": str(error)[:500]}

    def frames(self) -> dict[str, Any]:
        pairs = zip(self.cameras, self.games, strict=True)
        frames = [camera.frame(game.moment) for camera, game in pairs]
        return {"frames": [frame | {"changes": frame["changes"].tolist()} for frame in frames]}


@dataclass
class _Seed:
    seed: Whole


def agent_for(source: Any, settings: dict[str, Any]) -> tuple[str, Policy]:
    """The name and the policy of the agent that keeps a player company."""
    name, is_env = str(source), isinstance(source, str) and not RunFolder(source).holds_run
    if is_env and name in GAMES:
        name, policy = _strongest_that_fits(name, settings)
    elif hasattr(source, "reset") or (is_env and is_env_name(name)):
        name, policy = RANDOM, load_policy(RANDOM, env=source, **settings)
    elif isinstance(getattr(source, "policy", source), Policy):
        require(not settings, "a policy keeps its own game: give the settings to `load_policy`")
        name, policy = "the agent", as_policy(source)
    else:
        policy = load_policy(source, **settings)
    showing.require_drawable(policy.env)
    return with_search(name, policy.search), policy


def _strongest_that_fits(game: str, settings: dict[str, Any]) -> tuple[str, Policy]:
    """Some settings change the observation so that no shipped network can read it."""
    script = f"{game}-{next(iter(GAMES[game].env_class.scripts))}"
    for name in (f"{game}-best", script):
        try:
            return name, load_policy(name, **settings)
        except UsageError:
            if {"search_width", "search_depth"} & settings.keys():
                raise
    return f"{game}-{RANDOM}", load_policy(f"{game}-{RANDOM}", **settings)
