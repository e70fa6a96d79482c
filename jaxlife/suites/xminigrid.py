"""XLand-MiniGrid. Each cell in view has two codes: its kind of tile, and its colour."""

from typing import Any

import jax
import numpy as np
import xminigrid
from gymnax.environments import spaces
from xminigrid import wrappers
from xminigrid.core.constants import NUM_COLORS, NUM_TILES

from jaxlife.errors import require
from jaxlife.suites.base import Adapter, Codes, Move, State, remove_wrappers

RULE_CODE_COUNT = 16  # an encoding holds the numbers of rules, goals, tiles and colours


class Env(Adapter):
    action_names = "forward", "turn right", "turn left", "pick up", "put down", "toggle"

    def __init__(self, env: Any, params: Any = None) -> None:
        env = remove_wrappers(env, (wrappers.GymAutoResetWrapper, wrappers.DmEnvAutoResetWrapper))
        self.own_params = env.default_params() if params is None else params
        super().__init__(env, env.num_actions(self.own_params))
        self.longest_game = self.own_params.max_steps

    def begin(self, key: jax.Array) -> tuple[Any, Any]:
        first = self.inner.reset(self.own_params, key)
        return first.observation, first

    def move(self, key: jax.Array, state: Any, action: jax.Array) -> Move:
        now = self.inner.step(self.own_params, state, action)
        ends = now.last() & (now.discount == 0)
        return Move(now.observation, now, now.reward, ends, now.last() & ~ends)

    def observation_space(self, params: Any = None) -> Any:
        """Its wrappers may show pixels, or put the view under `img` beside further leaves."""
        shape = self.inner.observation_shape(self.own_params)
        if not isinstance(shape, dict):
            return _get_view_space(shape)
        encodings = dict.fromkeys(("goal_encoding", "rule_encoding"), Codes(range(RULE_CODE_COUNT)))
        declared = encodings | {"img": _get_view_space(shape.get("img"))}
        return spaces.Dict({name: declared.get(name) for name in shape})

    def render(self, state: State, params: Any = None, action: int | None = None) -> np.ndarray:
        return self.inner.render(self.own_params, state.inner)


def _get_view_space(shape: Any) -> Codes | None:
    has_codes = isinstance(shape, tuple) and shape[-1] == 2
    return Codes(range(max(NUM_TILES, NUM_COLORS))) if has_codes else None


def names() -> list[str]:
    return list(xminigrid.registered_environments())


def make(name: str) -> Env:
    require(
        not name.startswith("XLand"),
        f"{name} has no goal until it is given a ruleset, which is a download: pass the env and "
        "its params to train_agent, or choose one such as xminigrid/MiniGrid-DoorKey-5x5",
    )
    return Env(*xminigrid.make(name))
