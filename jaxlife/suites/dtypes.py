"""Envs whose `reset` gives a leaf a narrower dtype than their `step` does, such as 0 and 0.25.

A compiled loop and the replay buffer need one dtype for each leaf. Only the wider loses nothing.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from gymnax.wrappers.purerl import GymnaxWrapper


def infer_stable_dtypes(reset: Callable[[], Any], step: Callable[[Any], Any]) -> Any:
    """Return the shapes of `reset()`, with dtypes that hold every later result of `step`."""

    def promote_leaf(old: Any, new: Any) -> jax.ShapeDtypeStruct:
        dtype = old.dtype if old.dtype == new.dtype else jnp.promote_types(old.dtype, new.dtype)
        return jax.ShapeDtypeStruct(old.shape, jax.dtypes.canonicalize_dtype(dtype, True))

    shapes = jax.tree.map(lambda x: promote_leaf(x, x), jax.eval_shape(reset))
    # One leaf may be computed from another that was itself promoted on the step before.
    while (promoted := jax.tree.map(promote_leaf, shapes, jax.eval_shape(step, shapes))) != shapes:
        shapes = promoted
    return shapes


def cast_leaves(values: Any, shapes: Any) -> Any:
    """Return the pytree `values` with the shapes and strong dtypes of `shapes`."""
    return jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype).reshape(y.shape), values, shapes)


class PromotedDtypes(GymnaxWrapper):
    """Casts the observation and the state to `shapes`, after `reset` and after `step`."""

    def __init__(self, env: Any, shapes: Any) -> None:
        super().__init__(env)
        self._shapes = shapes

    def reset(self, key: jax.Array, params: Any = None) -> tuple:
        return cast_leaves(tuple(self._env.reset(key, params)), self._shapes)

    def step(self, key: jax.Array, state: Any, action: Any, params: Any = None) -> tuple:
        observation, state, *rest = self._env.step(key, state, action, params)
        return *cast_leaves((observation, state), self._shapes), *rest


def promote_reset_dtypes(env: Any, params: Any) -> Any:
    """Return `env`, wrapped only if `step` widens a dtype of its observation or its state."""

    def reset_env() -> tuple:
        return tuple(env.reset(jax.random.key(0), params))

    def step_env(carry: tuple) -> tuple:
        return tuple(env.step(jax.random.key(0), carry[1], jnp.int32(0), params)[:2])

    initial, stable = jax.eval_shape(reset_env), infer_stable_dtypes(reset_env, step_env)
    is_stable = jax.tree.all(jax.tree.map(lambda x, y: x.dtype == y.dtype, initial, stable))
    return env if is_stable else PromotedDtypes(env, stable)
