"""Snake as a gymnax env."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from jaxlife.dqn.observations import observation_of
from jaxlife.games.base import Game
from jaxlife.games.snake import observations, rules, study
from jaxlife.games.snake.aids import Practice
from jaxlife.games.snake.baselines import SCRIPTS
from jaxlife.games.snake.drawing import draw_snake
from jaxlife.games.snake.networks import Egocentric
from jaxlife.games.snake.rules import Cause, SnakeParams, SnakeState
from jaxlife.games.snake.settings import SnakeAids, SnakeSettings
from jaxlife.primitives.episodes import NO_LIMIT
from jaxlife.settings.checking import checked


class Snake(Game):
    """Eat food and grow, without running into a wall, the body or the timer.

    Observation: `features`, `coordinates`, `local`, `grid`, `lookahead` or `streets`, as `uint8`.
    Action: 0 straight on, 1 turn right, 2 turn left.
    Reward: +10 for food; -5 for the wall, the body or the timer.
    Ending: `terminated` by those three, or by a full board.
    Info: `score`, and `cause`, a `Cause`. On an ending step both belong to the game that ended.
    """

    settings: SnakeSettings
    params_class = SnakeParams
    measures = ("score",)
    always_terminates = True  # by its timer, so evaluation needs no limit of its own
    causes = ("limit", "wall", "body", "timer", "win")  # by the values of `Cause`
    action_names = ("straight", "right", "left")
    endings: ClassVar = {"wall": "Hit a wall", "body": "Ran into itself", "timer": "Out of time"}
    crashes = "wall", "body"
    networks: ClassVar = {"egocentric": Egocentric}
    scripts, study = SCRIPTS, study

    def __init__(self, max_steps_in_episode: int | None = None, **settings: Any) -> None:
        limit = NO_LIMIT if max_steps_in_episode is None else max_steps_in_episode
        super().__init__(checked(SnakeSettings, settings), limit)

    def start(self, seed: jax.Array, params: SnakeParams) -> SnakeState:
        return rules.start(self.settings, seed)

    def advance(
        self, seed: jax.Array, state: SnakeState, action: jax.Array, params: SnakeParams
    ) -> tuple[SnakeState, jax.Array, jax.Array, dict[str, jax.Array]]:
        state, reward = rules.advance(self.settings, seed, state, action, params)
        info = {"score": state.score, "cause": state.cause}
        return state, reward, self.is_terminated(state, params), info

    def get_obs(self, state: SnakeState, params: Any = None, key: Any = None) -> jax.Array:
        observe = observations.OBSERVATIONS[self.settings.observation]
        return observe(self.settings, state, self.default_params if params is None else params)

    def is_terminated(self, state: SnakeState, params: SnakeParams) -> jax.Array:
        return state.cause != Cause.NONE

    def named_rewards(self, settings: SnakeSettings) -> list[tuple[str, float, bool]]:
        names = ["food", "wall", "body", "timer", "survival", "approach", "retreat"]
        names += ["poison"] * (settings.poisons > 0)
        sizes = {name: getattr(settings, name + "_reward") for name in names}
        return [(name, size, name in self.causes) for name, size in sizes.items() if size]

    def for_practice(self, aids: SnakeAids) -> Any:
        fines = aids.street_fine, aids.split_fine, aids.poison_fine
        return Practice(self, aids) if any((aids.head_start, aids.small_boards, *fines)) else None

    def board(self, state: SnakeState) -> jax.Array:
        return observations.board(self.settings, state)

    def render(
        self, state: SnakeState, params: Any = None, action: int | None = None
    ) -> np.ndarray:
        board = np.asarray(self.board(state))
        order = np.asarray(state.stamps).reshape(board.shape) - int(state.tail_stamp)
        return draw_snake(board, order)

    def layout(self) -> dict[str, Any]:
        return {"kind": "snake", "action_order": [2, 0, 1], "action_columns": 3}

    def scene(self, state: SnakeState, params: SnakeParams) -> dict[str, jax.Array]:
        """A cell has its code of `board`, plus 8 times the heading by which the snake leaves it."""
        board = self.board(state)
        stamps = jnp.pad(state.stamps.reshape(board.shape), 1)
        neighbours = stamps[:-2, 1:-1], stamps[1:-1, 2:], stamps[2:, 1:-1], stamps[1:-1, :-2]
        leaving = (jnp.stack(neighbours) - 1 == stamps[1:-1, 1:-1]).argmax(0)
        leaving = jnp.where(board == observations.BODY, leaving, 0)
        return {
            "cells": board + 8 * jnp.where(board == observations.HEAD, state.heading, leaving),
            "headings": (state.heading + rules.TURNS) & 3,  # after each action
            "allowed": params.timer * (state.length + 1),  # moves, by the timer
        }

    def action_toward(self, state: SnakeState, direction: str) -> int:
        """A snake cannot turn back, and goes straight on instead."""
        turn = (("up", "right", "down", "left").index(direction) - int(state.heading)) % 4
        return {1: 1, 3: 2}.get(turn, 0)

    @property
    def name(self) -> str:
        return "jaxlife/Snake-v0"

    @property
    def num_actions(self) -> int:
        return 3

    def observation_space(self, params: Any = None) -> spaces.Box:
        shape = observation_of(self, self.default_params).shape
        high: Any = 255 if self.settings.observation in ("local", "lookahead", "streets") else 1
        if self.settings.observation == "coordinates":
            high = np.ones(shape, np.uint8)
            high[7:11] = self.settings.size - 1
        return spaces.Box(0, high, shape, jnp.uint8)
