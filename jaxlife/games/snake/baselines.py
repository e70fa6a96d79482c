"""Snake's scripts."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse.csgraph

from jaxlife.errors import require
from jaxlife.games.base import Script
from jaxlife.games.snake import rules, streets
from jaxlife.games.snake.rules import TURNS, SnakeState
from jaxlife.games.snake.settings import SnakeSettings

LARGEST_CYCLE = 30  # on a larger board, the timer runs out first


def _greedy(game: SnakeSettings, features: jax.Array) -> jax.Array:
    """Toward the food, but never into danger while there is a choice."""
    left, right, up, down = features[:, 3:7].T.astype(jnp.float32)
    west, east, north, south = features[:, 7:11].T.astype(jnp.float32)
    toward_food = [
        left * west + right * east + up * north + down * south,
        left * north + right * south + up * east + down * west,
        left * south + right * north + up * west + down * east,
    ]
    return jnp.stack(toward_food, 1) - 2.0 * features[:, :3]


@functools.cache
def _street_distances(size: int) -> np.ndarray:
    """Moves from each cell to each other, along the streets of an empty board."""
    rows, columns = np.divmod(np.arange(size**2), size)
    down, right = streets.exits(rows, columns)
    rise, run = rows - rows[:, None], columns - columns[:, None]
    joined = (rise == down[:, None]) & (run == 0) | (run == right[:, None]) & (rise == 0)
    return scipy.sparse.csgraph.shortest_path(joined, unweighted=True).astype(np.uint8)


def _cycle(game: SnakeSettings, grids: jax.Array) -> jax.Array:
    """The shortest way to the food along the streets that keeps a round trip of the board open."""
    require(
        game.has_streets and not game.grow_at and game.size <= LARGEST_CYCLE,
        f"snake-cycle needs a board of even size, at most {LARGEST_CYCLE}, that has no obstacles "
        "and does not grow: change the game, or use snake-greedy",
    )
    size, distances = game.size, jnp.asarray(_street_distances(game.size))
    edge = np.pad(np.zeros((size - 2, size - 2), bool), 1, constant_values=True).ravel()

    def values(grid: jax.Array) -> jax.Array:
        blocked, head, behind, food = grid.reshape(size**2, -1).T[:4].astype(jnp.int32)
        cell, last = head.argmax(), behind.argmax()
        heading = (cell - last == np.array([-size, 1, size, -1])).argmax()
        unused: Any = dict.fromkeys(("time", "length", "items", "score", "margin", "cause"), 0)
        row, column = jnp.divmod(cell, size)
        state = SnakeState(
            stamps=blocked,
            tail_stamp=jnp.int32(1),
            row=row,
            column=column,
            heading=heading,
            **unused,
        )
        row, column = rules.target(state, TURNS)
        is_free = rules.stamp_at(game, state, row, column) < 1
        splits = streets.splits(game, state, TURNS, (blocked & edge).any())
        distance = jnp.where(food, distances[row * size + column], 255).min(1)
        return 1e5 * is_free + 1e4 * streets.is_along(state, TURNS) - 1e3 * splits - distance

    return jax.vmap(values)(grids)


SCRIPTS = {
    "greedy": Script(_greedy, {"observation": "features"}),
    "cycle": Script(_cycle, {"observation": "grid"}),
}
