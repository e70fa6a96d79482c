"""Jumanji. Its state holds its own key, and a last step with a discount is a time limit."""

from typing import Any

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
from gymnax.environments import spaces
from jumanji import specs, wrappers

from jaxlife.errors import require
from jaxlife.suites.base import Adapter, Codes, Move, remove_wrappers

MOST_CODES = 64  # a wider range of whole numbers, such as a count of steps, is read as a size
REPLACED_WRAPPERS = wrappers.AutoResetWrapper, wrappers.VmapAutoResetWrapper, wrappers.VmapWrapper


class Env(Adapter):
    def __init__(self, env: Any, params: Any = None) -> None:
        env = remove_wrappers(env, REPLACED_WRAPPERS)
        name, actions = type(env).__name__, env.action_spec
        require(params is None, "a Jumanji env has no params: remove env_params")
        require(
            isinstance(actions, specs.DiscreteArray),
            f"{name} takes several numbers as its action, and DQN needs one discrete action: "
            "choose another env, such as jumanji/Game2048-v1",
        )
        super().__init__(env, actions.num_values)
        self.longest_game = getattr(env, "time_limit", None) or self.longest_game

    def begin(self, key: jax.Array) -> tuple[Any, Any]:
        state, timestep = self.inner.reset(key)
        return timestep.observation, state

    def move(self, key: jax.Array, state: Any, action: jax.Array) -> Move:
        state, now = self.inner.step(state, action)
        ends = now.last() & (now.discount == 0)
        extras = {
            f"extras/{name}": jnp.nan_to_num(jnp.float32(value), posinf=0, neginf=0)
            for name, value in (now.extras or {}).items()
            if getattr(value, "shape", None) == ()
        }
        return Move(now.observation, state, now.reward, ends, now.last() & ~ends, extras)

    def observation_space(self, params: Any = None) -> Any:
        return _space_of(self.inner.observation_spec)


def _space_of(spec: Any) -> Any:
    if not isinstance(spec, specs.Array):
        parts = {name: x for name, x in vars(spec).items() if isinstance(x, specs.Spec)}
        return spaces.Dict({name: _space_of(x) for name, x in parts.items()})
    if not isinstance(spec, specs.BoundedArray):
        return None
    if np.issubdtype(spec.dtype, np.integer):
        codes = range(int(spec.minimum.min()), int(spec.maximum.max()) + 1)
        if 2 < len(codes) <= MOST_CODES:
            return Codes(range(min(codes.start, -1), codes.stop))  # some use -1 without saying so
    return None  # several of its envs leave the bounds that they declare


def names() -> list[str]:
    return sorted(jumanji.registered_environments())


def make(name: str) -> Env:
    require(
        not name.startswith("Sokoban"),
        f"{name} downloads its levels: make it yourself, and pass the env to train_agent",
    )
    return Env(jumanji.make(name))
