"""What an env declares. Each library has its own classes for spaces, so we go by their fields."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import jax
import numpy as np


def categories_of(space: Any) -> range | None:
    """The values of a `Discrete`; None for any other space."""
    count = getattr(space, "n", None)
    is_whole = isinstance(count, Integral) or getattr(count, "shape", None) == ()
    if not is_whole or getattr(space, "shape", None) not in ((), None):  # a MultiBinary has an `n`
        return None
    first = int(getattr(space, "start", 0))
    return range(first, first + int(space.n))


def codes_of(space: Any, array: Any) -> range | None:
    """The values of an array whose numbers name things; None for any other."""
    return getattr(space, "codes", None) or (categories_of(space) if array.size == 1 else None)


def count_actions(env: Any, params: Any) -> int:
    return int(env.action_space(params).n)


def upper_bounds(space: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """Of each value in a `Box` from 0 up; None for any other space, or one of another shape."""
    try:
        low, high = np.asarray(space.low), np.broadcast_to(np.asarray(space.high), shape)
    except (AttributeError, ValueError):
        return None
    return high if high.size and np.all(low >= 0) and np.all(np.isfinite(high)) else None


def declared_parts(env: Any, params: Any, observation: Any) -> list[tuple[Any, Any]]:
    """Each leaf of the observation, with the space that the env declares for it, if any."""
    try:
        whole = env.observation_space(params)
    except (NotImplementedError, AttributeError):
        whole = None

    def paired(node: Any, space: Any) -> list[tuple[Any, Any]]:
        children = jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node)
        if isinstance(node, jax.ShapeDtypeStruct):
            return [(node, space)]
        inner = getattr(space, "spaces", ())
        if isinstance(inner, Mapping):
            named = {str(name): own for name, own in inner.items()}
            spaces = [named.get(jax.tree_util.keystr(path, simple=True)) for path, _ in children]
        else:
            spaces = list(inner) if len(inner) == len(children) else [None] * len(children)
        return [
            pair for (_, x), own in zip(children, spaces, strict=True) for pair in paired(x, own)
        ]

    return paired(observation, whole)
