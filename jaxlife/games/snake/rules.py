"""Snake as a state machine in which a move reads one cell and writes one.

Each cell keeps a stamp: the number of the move that last brought the head there. The body is the
cells stamped `tail_stamp` or later, so the tail moves by raising that one number. Cells are
numbered row by row.
"""

import enum
import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment
from jax import lax
from jax.typing import ArrayLike

from jaxlife.games.snake.settings import SnakeNumbers, SnakeSettings
from jaxlife.primitives.hashing import random_below
from jaxlife.primitives.sparse import replace_where

UP, RIGHT, DOWN, LEFT = range(4)  # headings, clockwise
TURNS = np.array([0, 1, 3], np.int32)  # quarter turns of the actions: straight, right, left
WALL = 2**31 - 1  # the stamp of a cell that never comes free
NOWHERE = -1  # the cell of an item for which there was no room


class Cause(enum.IntEnum):
    """Why a game ended, in `info["cause"]`."""

    NONE = 0
    WALL = 1
    BODY = 2
    TIMER = 3
    WIN = 4


@struct.dataclass
class SnakeState(environment.EnvState):
    stamps: jax.Array  # int32[size * size]; an obstacle's is `WALL`
    tail_stamp: jax.Array
    length: jax.Array
    row: jax.Array  # of the head
    column: jax.Array
    heading: jax.Array
    items: jax.Array  # int32[foods + poisons]: their cells, foods first
    score: jax.Array
    margin: jax.Array  # rings of the board that are still closed
    cause: jax.Array


@struct.dataclass
class SnakeParams(SnakeNumbers, environment.EnvParams):  # type: ignore[misc]  # Flax freezes it
    pass


def unit_step(heading: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The change of row and of column for one move along `heading`."""
    return (
        (heading == DOWN).astype(jnp.int32) - (heading == UP),
        (heading == RIGHT).astype(jnp.int32) - (heading == LEFT),
    )


def turn_of(action: jax.Array) -> jax.Array:
    """`TURNS[action]`, without a gather."""
    return action + (action >> 1)


def target(state: SnakeState, turn: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """The row and column that the head enters after `turn` quarter turns."""
    down, right = unit_step((state.heading + turn) & 3)
    return state.row + down, state.column + right


def is_inside(game: SnakeSettings, rings: ArrayLike, row: jax.Array, col: jax.Array) -> jax.Array:
    """Whether cells lie on the board, and within its outer `rings`."""
    return (jnp.minimum(row, col) >= rings) & (jnp.maximum(row, col) < game.size - rings)


def _walled(game: SnakeSettings, rings: jax.Array, stamps: jax.Array) -> jax.Array:
    rows, columns = jnp.divmod(jnp.arange(game.size**2, dtype=jnp.int32), game.size)
    return jnp.where(is_inside(game, rings, rows, columns), stamps, WALL)


def stamp_at(game: SnakeSettings, state: SnakeState, row: jax.Array, col: jax.Array) -> jax.Array:
    """The stamps of any cells, on the board or off it."""
    inside = is_inside(game, state.margin if game.grow_at else 0, row, col)
    cells = jnp.where(inside, row * game.size + col, 0)
    return jnp.where(inside, state.stamps.at[cells].get(mode="promise_in_bounds"), WALL)


def all_stamps(game: SnakeSettings, state: SnakeState) -> jax.Array:
    """Every cell's stamp, with the closed rings as walls."""
    return _walled(game, state.margin, state.stamps) if game.grow_at else state.stamps


def nearest_food(game: SnakeSettings, state: SnakeState) -> tuple[jax.Array, jax.Array]:
    """The row and column of the food fewest moves away; on a tie, of the first."""
    foods = state.items[: game.foods]
    rows, columns = jnp.divmod(foods, game.size)
    distances = jnp.abs(rows - state.row) + jnp.abs(columns - state.column)
    nearest = jnp.argmin(jnp.where(foods == NOWHERE, WALL, distances)) if game.foods > 1 else 0
    gone = foods[nearest] == NOWHERE  # only in a won game
    return jnp.where(gone, state.row, rows[nearest]), jnp.where(
        gone, state.column, columns[nearest]
    )


def _draw_cell(seed: jax.Array, counter: jax.Array | int, allowed: jax.Array) -> jax.Array:
    """A uniform choice among the `allowed[size, size]` cells, or `NOWHERE`."""
    # Choosing a row and then a cell in it takes two short running sums, not one long one.
    through_row = jnp.cumsum(allowed.sum(1, dtype=jnp.int32))
    rank = random_below(seed, counter, through_row[-1])
    row = (through_row[:-1] <= rank).sum(dtype=jnp.int32)
    rank_from_end = through_row[row] - rank
    column = (lax.cumsum(allowed[row].astype(jnp.int32), reverse=True) >= rank_from_end).sum() - 1
    return jnp.where(through_row[-1] > 0, row * len(allowed) + column, NOWHERE).astype(jnp.int32)


def _draw_free_cell(
    game: SnakeSettings, counter: jax.Array | int, seed: jax.Array, state: SnakeState
) -> jax.Array:
    has_item = (jnp.arange(game.size**2)[:, None] == state.items).any(1)
    free = (all_stamps(game, state) < state.tail_stamp) & ~has_item
    return _draw_cell(seed, counter, free.reshape(game.size, game.size))


def _draw_obstacles(game: SnakeSettings, seed: jax.Array, first_counter: int) -> jax.Array:
    """`bool[size * size]`. Obstacles never touch, even at a corner, so none seals anything off."""
    rows, columns = jnp.indices((game.size, game.size))

    def around(cell: jax.Array | int) -> jax.Array:
        # Not the larger of two `abs`: compiled for an H100, that loses one of them (jax 0.11.2).
        return (rows - cell // game.size) ** 2 + (columns - cell % game.size) ** 2 <= 2

    def place(allowed: jax.Array, counter: jax.Array) -> tuple[jax.Array, jax.Array]:
        cell = _draw_cell(seed, counter, allowed)
        return allowed & ~around(cell), cell

    start = game.size // 2 * (game.size + 1)
    _, cells = lax.scan(place, ~around(start), first_counter + jnp.arange(game.obstacles))
    return (jnp.arange(game.size**2)[:, None] == cells).any(1)


def start(game: SnakeSettings, seed: jax.Array, rings: jax.Array | None = None) -> SnakeState:
    """For practice on a smaller board, so many outer `rings` can be walled off for good."""
    middle, zero, one = jnp.int32(game.size // 2), jnp.int32(0), jnp.int32(1)
    head = game.size // 2 * (game.size + 1)
    item_count = game.foods + game.poisons
    stamps = (jnp.arange(game.size**2) == head).astype(jnp.int32)
    if game.obstacles:
        stamps = jnp.where(_draw_obstacles(game, seed, item_count), WALL, stamps)
    state = SnakeState(
        time=zero,
        stamps=stamps,
        tail_stamp=one,
        length=one,
        row=middle,
        column=middle,
        heading=jnp.int32(RIGHT),
        items=jnp.full(item_count, NOWHERE, jnp.int32),
        score=zero,
        margin=jnp.int32(len(game.grow_at)),
        cause=zero,
    )
    if rings is not None:
        state = state.replace(stamps=_walled(game, rings, stamps), margin=rings)
    elif item_count == 1 and not game.obstacles and not game.grow_at:
        cell = random_below(seed, 0, jnp.int32(game.size**2 - 1))  # any cell but the head's
        return state.replace(items=(cell + (cell >= head))[None])

    def place(index: jax.Array, items: jax.Array) -> jax.Array:
        return items.at[index].set(_draw_free_cell(game, index, seed, state.replace(items=items)))

    return state.replace(items=lax.fori_loop(0, item_count, place, state.items))


def advance(
    game: SnakeSettings, seed: jax.Array, old: SnakeState, action: jax.Array, params: SnakeParams
) -> tuple[SnakeState, jax.Array]:
    """One move and its reward. A move that ends the game badly leaves the snake where it was."""
    time = old.time + 1
    turn = turn_of(action)
    row, column = target(old, turn)
    stamp = stamp_at(game, old, row, column)
    endings = [stamp == WALL, stamp >= old.tail_stamp, time > params.timer * (old.length + 1)]
    cause = _first_true(endings, [Cause.WALL, Cause.BODY, Cause.TIMER], Cause.NONE)
    moves = cause == Cause.NONE

    cell = row * game.size + column
    eaten = moves & (old.items == cell)
    fed, poisoned = eaten[: game.foods].any(), eaten[game.foods :].any()
    score = old.score + fed - poisoned
    rings_closed = (score < np.array(game.grow_at, np.int32)).sum(dtype=jnp.int32)
    written = jnp.where(moves, cell, game.size**2)
    state = old.replace(
        time=time,
        stamps=old.stamps.at[written].set(old.tail_stamp + old.length, mode="drop"),
        tail_stamp=old.tail_stamp + (moves & ~fed),
        length=old.length + fed,
        row=jnp.where(moves, row, old.row),
        column=jnp.where(moves, column, old.column),
        heading=jnp.where(moves, (old.heading + turn) & 3, old.heading),
        score=score,
        margin=jnp.minimum(old.margin, rings_closed) if game.grow_at else old.margin,
    )
    draw = functools.partial(_draw_free_cell, game, 0)
    new_cell = replace_where(eaten.any(), jnp.int32(NOWHERE), draw, seed, state)
    items = jnp.where(eaten, new_cell, old.items)
    won = (items[: game.foods] == NOWHERE).all()
    state = state.replace(items=items, cause=jnp.where(won, Cause.WIN, cause).astype(jnp.int32))

    food_row, food_column = nearest_food(game, old)
    closer = (row - old.row) * (food_row - old.row) + (column - old.column) * (
        food_column - old.column
    )
    shaping = jnp.where(closer > 0, params.approach_reward, params.retreat_reward)
    earned = jnp.where(fed, params.food_reward, shaping + poisoned * params.poison_reward)
    penalties = [params.wall_reward, params.body_reward, params.timer_reward]
    return state, _first_true(endings, penalties, earned + params.survival_reward)


def _first_true(conditions: list[jax.Array], values: list, otherwise: object) -> jax.Array:
    """`jnp.select`, as nested selects: XLA fuses those, but not the `argmax` that it uses."""
    result = jnp.asarray(otherwise)
    for condition, value in zip(conditions[::-1], values[::-1], strict=True):
        result = jnp.where(condition, value, result)
    return result
