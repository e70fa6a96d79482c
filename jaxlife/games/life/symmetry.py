"""The eight symmetries of the square, under which every Life-like rule plays the same."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlife.games.life.settings import LifeSettings
from jaxlife.primitives.hashing import shares_of

# Three reflections make all eight. Each is a row of `[3, batch]`: of rows, of columns, diagonal.


def _allowed(game: LifeSettings) -> np.ndarray:
    """Off centre, a reflection of rows or columns would move the community."""
    is_centred = (game.sight - game.community) % 2 == 0
    return np.array([is_centred, is_centred, True])


def _reflect(reflections: Any, windows: jax.Array) -> jax.Array:
    rows_flip, columns_flip, transposes = reflections[..., None, None]
    windows = jnp.where(rows_flip, windows[:, ::-1], windows)
    windows = jnp.where(columns_flip, windows[:, :, ::-1], windows)
    return jnp.where(transposes, windows.swapaxes(1, 2), windows)


def _reflect_actions(reflections: Any, actions: jax.Array, side: int) -> jax.Array:
    rows_flip, columns_flip, transposes = reflections
    rows, columns = jnp.divmod(actions, side)
    rows = jnp.where(rows_flip, side - 1 - rows, rows)
    columns = jnp.where(columns_flip, side - 1 - columns, columns)
    return jnp.where(transposes, columns * side + rows, rows * side + columns)


def reflect_at_random(
    game: LifeSettings,
    key: jax.Array,
    observations: jax.Array,
    actions: jax.Array,
    next_observations: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each transition of a batch under a symmetry of its own."""
    reflections = (shares_of(key, 3, len(actions)) < 0.5) & _allowed(game)[:, None]
    return (
        _reflect(reflections, observations),
        _reflect_actions(reflections, actions, game.community),
        _reflect(reflections, next_observations),
    )


def mean_of_all_views(
    game: LifeSettings, values: Callable, weights: Any, windows: jax.Array
) -> jax.Array:
    """A network errs differently on each view of a board, so their mean errs less."""
    choices = [(False, True) if allowed else (False,) for allowed in _allowed(game)]
    views, actions = np.array(list(itertools.product(*choices))), jnp.arange(game.community**2)
    seen = jnp.concatenate([_reflect(view, windows) for view in views])
    found = values(weights, seen).reshape(len(views), len(windows), -1)
    places = jnp.stack([_reflect_actions(view, actions, game.community) for view in views])
    return jnp.take_along_axis(found, places[:, None], 2).mean(0)
