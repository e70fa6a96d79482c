"""What follows each action, worked out from the sight window alone.

A square of side s fixes the central s - 2 of the next generation. Squares are held as
`uint32[rows, ...]`, a word for each row, and boards along the other axes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlife.dqn.layers import padded
from jaxlife.errors import require
from jaxlife.games.life.packed import next_generation
from jaxlife.games.life.settings import LifeSettings
from jaxlife.primitives.kernels import max_and_sum


def around_community(game: LifeSettings, windows: jax.Array, margin: int) -> jax.Array:
    """The community and `margin` cells around it, from `[batch, sight, sight]`. Any of those that
    are out of sight count as dead."""
    side = game.community + 2 * margin
    require(
        side <= 32,
        f"looking ahead holds a row in 32 bits, and this needs {side}: lower community or crop, "
        "or use the mlp architecture",
    )
    start = (game.size - game.community) // 2 - (game.size - game.sight) // 2
    if max(margin - start, start + game.community + margin - game.sight) > game.size - game.sight:
        # The square reaches round the torus, and into the other side of the window.
        hidden = 0, game.size - game.sight
        indices = np.arange(-margin, game.sight + margin) % game.size
        wider = padded(windows, hidden, hidden)[:, indices][:, :, indices]
    else:
        wider = padded(windows, (margin, margin), (margin, margin))
    cells = wider[:, start : start + side, start : start + side].astype(jnp.uint32)
    return (cells << np.arange(side, dtype=np.uint32)).sum(2, dtype=jnp.uint32).T


def after_each_action(game: LifeSettings, squares: jax.Array) -> jax.Array:
    """`[side, ...]` to `[side - 2, actions, ...]`."""
    side, actions = len(squares), np.arange(game.community**2)
    margin = (side - game.community) // 2
    # On a torus that is smaller than the square, a cell appears in it more than once.
    indices = (np.arange(side)[:, None] - margin) % game.size
    is_row, is_column = (indices == x for x in np.divmod(actions, game.community))
    flips = (is_row * (is_column << np.arange(side)[:, None]).sum(0)).astype(np.uint32)
    flipped = squares[:, None] ^ flips.reshape(flips.shape + (1,) * (squares.ndim - 1))
    evolved = next_generation(flipped[:-2], flipped[1:-1], flipped[2:], game.rule)
    return (evolved >> 1) & np.uint32(2 ** (side - 2) - 1)


def shrink(squares: jax.Array, side: int) -> jax.Array:
    """The central `side` × `side` of each square."""
    margin = (len(squares) - side) // 2
    return (squares[margin : margin + side] >> margin) & np.uint32(2**side - 1)


def population(game: LifeSettings, squares: jax.Array) -> jax.Array:
    """The community's live cells in each square."""
    rows = lax.population_count(shrink(squares, game.community)).astype(jnp.int32)
    return sum(rows[1:], rows[0])


def next_populations(game: LifeSettings, squares: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each square, the largest population that an action leads to, and the sum over all."""
    squares = shrink(squares, game.community + 2)
    counts = population(game, after_each_action(game, squares))
    return max_and_sum(counts)
