"""Pytrees of arrays, made on the host. NumPy has nothing to compile, but cannot hold a key."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def restore_key(template: jax.ShapeDtypeStruct, data: jax.Array) -> jax.Array:
    """Return `data` as a JAX key of `template`'s type, or unchanged if `template` is not a key."""
    if not is_key(template):
        return data
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(jnp.zeros((), template.dtype)))


def zeros_like(shapes: Any) -> Any:
    return jax.tree.map(lambda x: (jnp if is_key(x) else np).zeros(x.shape, x.dtype), shapes)


def stacked(trees: list) -> Any:
    def stack(*values: Any) -> Any:
        if is_key(values[0]):
            return jnp.stack(values)
        array = np.stack(values)
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))

    return jax.tree.map(stack, *trees)
