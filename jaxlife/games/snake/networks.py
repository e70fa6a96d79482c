"""A Q-network that reads the whole board as the snake would see it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxlife.dqn.networks import QNetwork
from jaxlife.errors import require
from jaxlife.games.snake import bands
from jaxlife.games.snake.settings import SnakeSettings

DISTANCES = np.array([1, 2, 3, 4, 6, 10])  # from the head, at which the bands of its view begin


class Egocentric(QNetwork):
    """An MLP on the `grid` observation, moved and turned so that the head is central and heads up.
    Near the head it sees single cells, and further out the mean of ever larger blocks.

    It computes nothing about the rules.
    """

    game: SnakeSettings = SnakeSettings()

    def outputs(self, grids: jax.Array) -> jax.Array:
        require(self.game.observation == "grid", "the egocentric architecture reads grid: set that")
        size = self.game.size
        blocked, head, behind, *items = jnp.moveaxis(grids, -1, 0)
        cell, last = (plane.reshape(len(plane), -1).argmax(1) for plane in (head, behind))
        heading = ((cell - last)[:, None] == np.array([-size, 1, size, -1])).argmax(1)
        row, column = jnp.divmod(cell, size)
        sums = jax.vmap(functools.partial(bands.sums, distances=DISTANCES))

        def seen(plane: jax.Array) -> jax.Array:
            return sums(plane, row, column, heading)

        views = [seen(1 - blocked) / bands.areas(size, DISTANCES)]  # off the board, nothing is free
        for view in map(seen, items):
            middle = slice(len(DISTANCES) - 1, len(DISTANCES) + 2)
            views += [view.max(1).clip(0, 1), view.max(2).clip(0, 1), view[:, middle, middle]]
        # The heading, together with whether the head's row and column are odd.
        place = jax.nn.one_hot(4 * heading + 2 * (row % 2) + column % 2, 16)
        views += [place, blocked.mean((1, 2))]
        x = jnp.concatenate([view.reshape(len(grids), -1) for view in views], 1)
        return self.head(self.mlp(x.astype(self.settings.precision), self.settings.hidden))
