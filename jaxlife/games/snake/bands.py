"""The whole board as the snake would see it: fine near its head, and ever coarser further out.

The view's rows and columns are bands of cells, which begin at `distances` on either side of the
head. Where two bands cross, it has one value.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlife.games.snake.rules import DOWN, LEFT, RIGHT


def sums(
    plane: jax.Array, row: jax.Array, column: jax.Array, heading: jax.Array, distances: np.ndarray
) -> jax.Array:
    """From `[size, size]` to `[bands, bands]`, with the head central and heading up."""
    size = len(plane)
    starts = _starts(size, distances)[:, None]

    def members(place: jax.Array) -> jax.Array:
        offsets = np.arange(size) - place
        return ((offsets >= starts[:-1]) & (offsets < starts[1:])).astype(jnp.float32)

    view = members(row) @ plane.astype(jnp.float32) @ members(column).T
    for turns in (RIGHT, DOWN, LEFT):
        view = jnp.where(heading == turns, jnp.rot90(view, turns), view)
    return view


def areas(size: int, distances: np.ndarray) -> np.ndarray:
    """The most cells that each of those sums can cover."""
    widths = np.diff(_starts(size, distances))
    widths[[0, -1]] = max(1, size - distances[-1])
    return np.outer(widths, widths)


def _starts(size: int, distances: np.ndarray) -> np.ndarray:
    beyond = max(size, distances[-1])
    return np.concatenate([[-beyond], 1 - distances[::-1], distances, [beyond]])
