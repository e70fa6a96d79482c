"""Craftax. Its one flag for an ending also covers the time limit, and its resets are dear."""

from importlib import import_module
from typing import Any

import jax
from craftax.craftax_env import make_craftax_env_from_name

from jaxlife.errors import require
from jaxlife.primitives.episodes import NO_LIMIT
from jaxlife.suites.base import Adapter, Move


class Env(Adapter):
    def __init__(self, env: Any, params: Any = None) -> None:
        for method in ("reset", "step"):
            require(
                getattr(type(env), method).__module__.startswith("craftax."),
                f"{type(env).__name__} overrides `{method}`, which jaxlife replaces with its own: "
                f"override `{method}_env`",
            )
        self.own_params = env.default_params if params is None else params
        super().__init__(env, env.num_actions)
        self.longest_game = int(self.own_params.max_timesteps)
        is_classic = any("craftax_classic" in base.__module__ for base in type(env).__mro__)
        package = "craftax_classic" if is_classic else "craftax"
        self._achievements = import_module(f"craftax.{package}.constants").Achievement

    def begin(self, key: jax.Array) -> tuple[Any, Any]:
        return self.inner.reset_env(key, self.own_params)

    def move(self, key: jax.Array, state: Any, action: jax.Array) -> Move:
        params = self.own_params
        observation, state, reward, done, info = self.inner.step_env(key, state, action, params)
        ends_anyway = self.inner.is_terminal(state, params.replace(max_timesteps=NO_LIMIT))
        truncated = done & (state.timestep >= params.max_timesteps) & ~ends_anyway
        # Craftax's own values are 0 until `done`, which a shorter time limit never reaches.
        achievements = {
            name: 100.0
            * state.achievements[self._achievements[name.partition("/")[2].upper()].value]
            for name in info
            if name.startswith("Achievements/")
        }
        return Move(observation, state, reward, done & ~truncated, truncated, achievements)


def names() -> list[str]:
    kinds = (f"{view}{reset}" for view in ("Symbolic", "Pixels") for reset in ("", "-AutoReset"))
    return [f"{game}-{kind}-v1" for kind in kinds for game in ("Craftax-Classic", "Craftax")]


def make(name: str) -> Env:
    require(
        "Pixels" not in name,
        f"{name} loads its textures from a pickle, which jaxlife never does: choose the Symbolic "
        "one, or make the env yourself and pass it to train_agent",
    )
    return Env(make_craftax_env_from_name(name, auto_reset=True))
