"""One-way streets: a way to drive on a board of even size that always ends in a win.

Even rows run right and odd rows left; even columns run up and odd columns down. So each cell has
two exits. A snake that keeps to the streets, and never splits the free cells in two, is always
part of some round trip through the whole board, and so can never be trapped.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxlife.games.snake import rules
from jaxlife.games.snake.rules import WALL, SnakeState
from jaxlife.games.snake.settings import SnakeSettings


def exits(row: Any, column: Any) -> tuple[Any, Any]:
    """The change of row along a cell's column, and of column along its row."""
    return 2 * (column & 1) - 1, 1 - 2 * (row & 1)


def is_along(state: SnakeState, turn: ArrayLike) -> jax.Array:
    """Whether the move after `turn` quarter turns follows its street."""
    down, right = rules.unit_step((state.heading + turn) & 3)
    street_down, street_right = exits(state.row, state.column)
    return (down == street_down) | (right == street_right)


def splits(
    game: SnakeSettings, state: SnakeState, turn: ArrayLike, touches_edge: jax.Array
) -> jax.Array:
    """Whether a move along a street cuts the head off from the free cell at its other exit.

    The way back to that cell is round one small block, two cells ahead. If the body lies on the
    block, it closes a ring with the head. So does the edge, if the body `touches_edge` elsewhere.
    """
    down, right = rules.unit_step((state.heading + turn) & 3)
    street_down, street_right = exits(state.row, state.column)
    other_down, other_right = street_down - down, street_right - right

    def stamp(ahead: int, aside: int) -> jax.Array:
        row = state.row + ahead * down + aside * other_down
        return rules.stamp_at(game, state, row, state.column + ahead * right + aside * other_right)

    block = jnp.maximum(stamp(2, 0), stamp(2, 1))
    closes_ring = jnp.where(block == WALL, touches_edge, block >= state.tail_stamp)
    return closes_ring & (stamp(0, 1) < state.tail_stamp)
