"""What the adapters share: the time limit, and the reset after an ending."""

import copy
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

from jaxlife.errors import require
from jaxlife.primitives.episodes import NO_LIMIT
from jaxlife.primitives.sparse import replace_where
from jaxlife.suites.dtypes import cast_leaves, infer_stable_dtypes

KEY_DATA: Any = np.zeros(2, np.uint32)  # for tracing only


class Codes(NamedTuple):
    """The space of an array of whole numbers that name things, and are not sizes."""

    codes: range


@struct.dataclass
class State(environment.EnvState):
    inner: Any


class Move(NamedTuple):
    """What one of the suite's own steps did."""

    observation: Any
    state: Any
    reward: jax.Array
    terminated: jax.Array
    truncated: Any = False
    metrics: Mapping[str, jax.Array] = {}
    """Scalars that describe the episode so far. Each name has a prefix, as in `extras/score`."""


class Adapter(environment.Environment):
    """A gymnax env made of `begin` and `move`."""

    longest_game = NO_LIMIT
    """The suite's own time limit, which `max_steps_in_episode` can only shorten."""

    def __init__(self, env: Any, actions: int) -> None:
        self.inner, self.actions = env, int(actions)

    def begin(self, key: jax.Array) -> tuple[Any, Any]:
        """The first observation and the suite's state."""
        raise NotImplementedError

    def move(self, key: jax.Array, state: Any, action: jax.Array) -> Move:
        raise NotImplementedError

    @functools.cached_property
    def _shapes(self) -> tuple[Any, Any]:
        """Those of the observation and the suite's state, with dtypes that suit every step."""
        return infer_stable_dtypes(
            lambda: self.begin(KEY_DATA), lambda carry: self._move_once(carry[1])[:2]
        )

    def _move_once(self, state: Any) -> Move:
        return self.move(KEY_DATA, state, jnp.int32(0))

    @functools.cached_property
    def measures(self) -> tuple[str, ...]:
        return tuple(jax.eval_shape(self._move_once, self._shapes[1]).metrics)

    def reset_env(self, key: jax.Array, params: Any) -> tuple[Any, State]:
        observation, inner = cast_leaves(self.begin(jax.random.key_data(key)), self._shapes)
        return observation, State(jnp.int32(0), inner)

    def step_env(self, key: jax.Array, state: State, action: Any, params: Any) -> tuple:
        move = self.move(jax.random.key_data(key), state.inner, jnp.int32(action))
        observation, inner = cast_leaves((move.observation, move.state), self._shapes)
        reward = jnp.float32(move.reward).reshape(())
        info = {**move.metrics, "truncated": move.truncated}
        return observation, State(state.time + 1, inner), reward, move.terminated, info

    def step(self, key: jax.Array, state: State, action: Any, params: Any = None) -> tuple:
        """As gymnax's, but on a CPU only the games that ended pay for a reset."""
        params = self.default_params if params is None else params
        step_key, reset_key = jax.random.split(key)
        last, state, reward, terminated, info = self.step_env(step_key, state, action, params)
        truncated = info["truncated"] | (self.is_truncated(state, params) & ~terminated)
        after = replace_where(terminated | truncated, (last, state), self.reset, reset_key, params)
        info |= {"terminated": terminated, "truncated": truncated, "final_observation": last}
        return *after, reward, terminated, truncated, info

    @property
    def default_params(self) -> environment.EnvParams:
        return environment.EnvParams(self.longest_game)

    @property
    def name(self) -> str:
        return type(self.inner).__name__

    @property
    def num_actions(self) -> int:
        return self.actions

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(self.actions)


def remove_wrappers(env: Any, classes: tuple[type, ...]) -> Any:
    """Return a copy of the wrapper chain `env` without the wrappers of `classes`.

    An adapter resets and batches by itself, and a suite's auto-reset hides the final observation.
    """
    if "_env" not in vars(env):
        return env
    inner = remove_wrappers(env._env, classes)
    if type(env) in classes:
        return inner
    require(
        not isinstance(env, classes),
        f"{type(env).__name__} resets or batches its env, which jaxlife does itself: remove it",
    )
    wrapper = copy.copy(env)
    wrapper._env = inner
    return wrapper
