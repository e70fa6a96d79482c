"""What a Snake agent can see. Each observation is `uint8`; docs/games.md lists the layouts."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlife.games.snake import bands, rules
from jaxlife.games.snake.lookahead import move_facts
from jaxlife.games.snake.rules import DOWN, LEFT, RIGHT, TURNS, UP, WALL, SnakeParams, SnakeState
from jaxlife.games.snake.settings import SnakeSettings
from jaxlife.games.snake.streets import is_along

FREE, BODY, HEAD, FOOD, OBSTACLE, POISON = range(6)  # the codes of `board`
FLOW_SIDE = 5  # of the central part of the window for which the body's direction is given
OVERVIEW = np.array([2, 4, 6, 9])  # the distances from the head at which its bands begin


def board(game: SnakeSettings, state: SnakeState) -> jax.Array:
    cells = jnp.arange(game.size**2)
    stamps = rules.all_stamps(game, state)
    has_item = cells[:, None] == state.items
    codes = jnp.where(stamps >= state.tail_stamp, BODY, FREE)
    codes = jnp.where(cells == state.row * game.size + state.column, HEAD, codes)
    codes = jnp.where(has_item[:, : game.foods].any(1), FOOD, codes)
    codes = jnp.where(has_item[:, game.foods :].any(1), POISON, codes)
    codes = jnp.where(stamps == WALL, OBSTACLE, codes)
    return codes.astype(jnp.uint8).reshape(game.size, game.size)


def _with_food(game: SnakeSettings, state: SnakeState, food: list[jax.Array]) -> list[jax.Array]:
    """Danger and heading, then `food`, then whether each move meets poison."""
    targets = [rules.target(state, turn) for turn in TURNS]
    values = [rules.stamp_at(game, state, *cell) >= state.tail_stamp for cell in targets]
    values += [state.heading == heading for heading in (LEFT, RIGHT, UP, DOWN)] + food
    if game.poisons:
        values += [_holds(game, state.items[game.foods :], *cell) for cell in targets]
    return values


def _holds(game: SnakeSettings, items: jax.Array, row: jax.Array, column: jax.Array) -> jax.Array:
    rows, columns = jnp.divmod(items, game.size)
    here = (row[..., None] == rows) & (column[..., None] == columns)
    return (here & (items != rules.NOWHERE)).any(-1)


def features(game: SnakeSettings, state: SnakeState, params: SnakeParams) -> jax.Array:
    row, column = rules.nearest_food(game, state)
    food = [column < state.column, column > state.column, row < state.row, row > state.row]
    bits = _with_food(game, state, food)
    # Gathering the bits in one word first keeps XLA to two passes over the batch, not eleven.
    word = sum(bit.astype(jnp.int32) << place for place, bit in enumerate(bits))
    word = lax.optimization_barrier(word)
    return ((word >> jnp.arange(len(bits), dtype=jnp.int32)) & 1).astype(jnp.uint8)


def coordinates(game: SnakeSettings, state: SnakeState, params: SnakeParams) -> jax.Array:
    places = [state.row, state.column, *rules.nearest_food(game, state)]
    return jnp.stack([value.astype(jnp.uint8) for value in _with_food(game, state, places)])


def grid(game: SnakeSettings, state: SnakeState, params: SnakeParams) -> jax.Array:
    cells = jnp.arange(game.size**2, dtype=jnp.int32)
    stamps = rules.all_stamps(game, state)
    has_item = cells[:, None] == state.items
    behind_row, behind_column = rules.target(state, 2)
    planes = [
        stamps >= state.tail_stamp,
        cells == state.row * game.size + state.column,
        cells == behind_row * game.size + behind_column,  # shows the heading, even at length 1
        has_item[:, : game.foods].any(1),
    ]
    # One word holds a cell's four bytes, so the planes interleave without a transpose.
    words = sum(plane.astype(jnp.uint32) << 8 * place for place, plane in enumerate(planes))
    values = lax.bitcast_convert_type(words, jnp.uint8)
    if game.poisons:
        values = jnp.concatenate([values, has_item[:, game.foods :].any(1, keepdims=True)], 1)
    return values.reshape(game.size, game.size, -1)


def _local_parts(
    game: SnakeSettings, state: SnakeState, params: SnakeParams, on_streets: bool = False
) -> list[jax.Array]:
    """The parts of `local` or `streets`, each in [0, 1]."""
    down, right = rules.unit_step(state.heading)
    reach = max(game.window, 0 if on_streets else FLOW_SIDE + 2) // 2
    behind, aside = np.mgrid[-reach : reach + 1, -reach : reach + 1].astype(np.int32)
    rows = state.row - behind * down + aside * right
    columns = state.column - behind * right - aside * down
    stamps = lax.optimization_barrier(rules.stamp_at(game, state, rows, columns))

    def centre(plane: jax.Array, side: int, down: int = 0, right: int = 0) -> jax.Array:
        top, left = reach - side // 2 + down, reach - side // 2 + right
        return plane[top : top + side, left : left + side]

    # Half for being blocked at all, and the rest for how long it will stay so.
    seen = centre(stamps, game.window)
    wait = jnp.minimum(seen - state.tail_stamp + 1, state.length) / state.length
    parts = [jnp.where(seen >= state.tail_stamp, 0.5 + 0.5 * wait, 0)]

    # Which way the body runs: it tells which side of it the tail is on.
    if not on_streets:
        near = centre(stamps, FLOW_SIDE)
        is_body = (near >= state.tail_stamp) & (near != WALL)
        for step in ((-1, 0), (0, 1), (1, 0), (0, -1)):
            parts.append(is_body & (centre(stamps, FLOW_SIDE, *step) - 1 == near))

    rows, columns = centre(rows, game.window), centre(columns, game.window)
    if game.foods > 1 or on_streets:
        parts.append(_holds(game, state.items[: game.foods], rows, columns))
    if game.poisons:
        parts.append(_holds(game, state.items[game.foods :], rows, columns))

    # Distances along the four directions: ahead, right, behind, left.
    downs, rights = rules.unit_step((state.heading + jnp.arange(4, dtype=jnp.int32)) & 3)

    def distances(row: jax.Array, column: jax.Array) -> jax.Array:
        return jnp.maximum((row - state.row) * downs + (column - state.column) * rights, 0)

    food = distances(*rules.nearest_food(game, state))
    tail = distances(*jnp.divmod(tail_cell(state), game.size))
    edge = jnp.where(downs + rights > 0, game.size - 1 - state.margin, state.margin)
    time_used = state.time / (params.timer * (state.length + 1))
    walls = distances(edge, edge)
    # A growing board will open its closed rings; a small board for practice never does.
    last_side = game.size if game.grow_at else game.size - 2 * state.margin
    parts += [
        jnp.where(food > 0, 0.5 + 0.5 * food / game.size, 0),
        tail / game.size,
        walls / game.size,
        jnp.stack([state.length / last_side**2, jnp.minimum(time_used, 1)]),
    ]
    if game.parity:  # a snake can only fill a gap of even width
        parts.append(walls & 1)
    if game.overview:
        free = (rules.all_stamps(game, state) < state.tail_stamp).reshape(game.size, game.size)
        counts = bands.sums(free, state.row, state.column, state.heading, OVERVIEW)
        parts.append(counts / bands.areas(game.size, OVERVIEW))
    return parts


def tail_cell(state: SnakeState) -> jax.Array:
    cells = jnp.arange(len(state.stamps), dtype=jnp.int32)
    return jnp.where(state.stamps == state.tail_stamp, cells, 0).max()


def _to_bytes(parts: list[jax.Array]) -> jax.Array:
    return jnp.concatenate(
        [(p.astype(jnp.float32) * 255 + 0.5).astype(jnp.uint8).ravel() for p in parts]
    )


def local(game: SnakeSettings, state: SnakeState, params: SnakeParams) -> jax.Array:
    return _to_bytes(_local_parts(game, state, params))


def lookahead(game: SnakeSettings, state: SnakeState, params: SnakeParams) -> jax.Array:
    return _to_bytes([*_local_parts(game, state, params), move_facts(game, state)])


def streets(game: SnakeSettings, state: SnakeState, params: SnakeParams) -> jax.Array:
    signs = is_along(state, jnp.arange(4, dtype=jnp.int32))
    return _to_bytes([*_local_parts(game, state, params, on_streets=True), signs])


OBSERVATIONS = {f.__name__: f for f in (features, coordinates, grid, local, lookahead, streets)}
