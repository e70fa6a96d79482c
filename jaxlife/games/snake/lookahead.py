"""Facts about where each move leads, from a flood fill on rows of bits."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlife.games.snake import rules
from jaxlife.games.snake.rules import TURNS, WALL, SnakeState
from jaxlife.games.snake.settings import SnakeSettings


def _fill_row(region: jax.Array, free: jax.Array) -> jax.Array:
    """Spread `region` to both ends of each run of `free` bits that it touches."""
    region &= free
    region |= (free + region ^ free) & free  # a carry runs up to the end of the run
    for shift in (1, 2, 4, 8, 16):
        region |= (region >> shift) & free
        free &= free >> shift
    return region


def flood(seeds: jax.Array, free: jax.Array) -> jax.Array:
    """The `free[size]` cells connected to each of `seeds[size, n]`, a word for each row."""

    def carry_on(previous: jax.Array, row: tuple) -> tuple[jax.Array, jax.Array]:
        region = _fill_row(row[0] | previous, row[1])
        return region, region

    def sweep_down_and_up(carry: tuple) -> tuple[jax.Array, jax.Array]:
        nothing = jnp.zeros_like(seeds[0])
        _, down = lax.scan(carry_on, nothing, (carry[0], free))
        _, up = lax.scan(carry_on, nothing, (down, free), reverse=True)
        return up, (up != down).any()

    return lax.while_loop(lambda carry: carry[1], sweep_down_and_up, (seeds, jnp.bool_(True)))[0]


def move_facts(game: SnakeSettings, state: SnakeState) -> jax.Array:
    """`float32[6, 3]` in [0, 1]: six facts about the free region that each move enters."""
    size = game.size
    bits = np.uint32(1) << np.arange(size, dtype=np.uint32)
    stamps = rules.all_stamps(game, state).reshape(size, size)
    free = jnp.where(stamps < state.tail_stamp, bits, 0).sum(1, dtype=jnp.uint32)

    def cell_bits(row: jax.Array, column: jax.Array) -> jax.Array:
        return jnp.where(np.arange(size)[:, None] == row, np.uint32(1) << jnp.uint32(column), 0)

    region = flood(cell_bits(*rules.target(state, TURNS)), free)
    area = lax.population_count(region).sum(0, dtype=jnp.int32)
    food_reachable = (region & cell_bits(*rules.nearest_food(game, state))).any(0)

    # Moves until the first body cell on the region's border comes free: 1 if that is the tail.
    padded = jnp.pad(region, ((1, 1), (0, 0)))
    border = (region << 1) | (region >> 1) | padded[:-2] | padded[2:]
    on_border = (border.T[:, :, None] & bits) != 0
    in_columns = jnp.where(on_border & (stamps >= state.tail_stamp), stamps, WALL).min(1)
    oldest = lax.optimization_barrier(in_columns).min(1)  # in one step, it is not vectorised
    wait = jnp.minimum(oldest - state.tail_stamp, size**2) + 1

    free_cells = lax.population_count(free).sum(dtype=jnp.int32)
    return jnp.stack(
        [
            area / jnp.maximum(free_cells, 1),
            jnp.log1p(area) / np.log1p(size**2),
            wait == 1,
            food_reachable,
            area >= wait,
            area / (area + wait),
        ]
    ).astype(jnp.float32)
