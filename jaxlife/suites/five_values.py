"""Envs with the `step` of gymnax before 1.1, which gives one flag for both kinds of ending."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnax.wrappers.purerl import GymnaxWrapper

from jaxlife.primitives.sparse import replace_where


class State(NamedTuple):
    env_state: Any
    moves: jax.Array


class FiveValues(GymnaxWrapper):
    def reset(self, key: jax.Array, params: Any = None) -> tuple[Any, State]:
        observation, state = self._env.reset(key, self._or_usual(params))
        return observation, State(state, jnp.int32(0))

    def step(self, key: jax.Array, state: State, action: Any, params: Any = None) -> tuple:
        params = self._or_usual(params)
        observation, after, reward, done, info = self._env.step(
            key, state.env_state, action, params
        )
        done, moves = jnp.reshape(done, ()).astype(bool), state.moves + 1
        last, terminated, truncated = observation, done, jnp.bool_(False)
        if {"final_observation", "terminated", "truncated"} <= info.keys():
            last, terminated = info["final_observation"], info["terminated"]
            truncated = info["truncated"]
        elif hasattr(params, "max_steps_in_episode") and hasattr(params, "replace"):
            truncated = done & (moves >= params.max_steps_in_episode)
            again = key, state.env_state, action, params
            last, terminated = replace_where(truncated, (last, done), self._past_the_limit, *again)
        info = {**info, "final_observation": last}
        after = State(after, jnp.where(done, 0, moves))
        return observation, after, reward, terminated, truncated, info

    def _past_the_limit(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple:
        """`step` has reset the game. The same move with one step more to spare shows its last
        observation, and whether it would have ended anyway."""
        longer = params.replace(max_steps_in_episode=params.max_steps_in_episode + 1)
        observation, _, _, done, _ = self._env.step(key, state, action, longer)
        return observation, jnp.reshape(done, ()).astype(bool)

    def _or_usual(self, params: Any) -> Any:
        return self.default_params if params is None else params
