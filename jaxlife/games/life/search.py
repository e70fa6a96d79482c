"""Beam search: imagine many lines of play, and make the first move of the best.

It starts from the sight window alone, and takes every cell outside it to stay dead. A window of
the whole torus wraps. A board is `uint32[sight]`, a word for each row.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlife.games.life.packed import next_generation
from jaxlife.games.life.settings import LifeSettings
from jaxlife.primitives.hashing import random_words
from jaxlife.settings.play import Search

EXTINCTION = 1e4  # what a line loses for each move that it spends extinct


class Lines(NamedTuple):
    boards: jax.Array  # where each has got to
    first_actions: jax.Array
    rewards: jax.Array  # so far; -inf marks a place in the beam that holds no line
    is_extinct: jax.Array


def best_action(
    game: LifeSettings, search: Search, reward_scale: float, q_values: Callable, window: jax.Array
) -> jax.Array:
    """A line is worth its rewards so far, and the Q-value of its last action."""
    columns, actions = np.arange(game.sight, dtype=np.uint32), game.community**2

    def worths(lines: Lines) -> jax.Array:
        """Of each line with each further action."""
        values = q_values(((lines.boards[..., None] >> columns) & 1).astype(jnp.uint8))
        return lines.rewards[:, None] + jnp.where(lines.is_extinct[:, None], 0, values)

    def extended(lines: Lines, is_first: bool = False) -> Lines:
        boards = _after_each_action(game, lines.boards).reshape(-1, game.sight)
        worth = _without_repeats(boards, worths(lines).ravel())
        worth, kept = lax.top_k(worth, min(search.search_width, len(worth)))
        before = jax.tree.map(lambda x: x[kept // actions], lines)
        population = _population(game, boards[kept])
        is_extinct = before.is_extinct | (population == 0)
        rewards = before.rewards + reward_scale * jnp.where(is_extinct, -EXTINCTION, population)
        first_actions = kept if is_first else before.first_actions
        rewards = jnp.where(worth > -jnp.inf, rewards, -jnp.inf)
        return Lines(boards[kept], first_actions, rewards, is_extinct)

    board = (window.astype(jnp.uint32) << columns).sum(1, dtype=jnp.uint32)
    lines = Lines(board[None], jnp.zeros(1, jnp.int32), jnp.zeros(1), jnp.zeros(1, bool))
    if search.search_depth == 1:
        return worths(lines).argmax().astype(jnp.int32)
    lines, moves_left = extended(lines, is_first=True), search.search_depth - 2
    while moves_left and len(lines.boards) < search.search_width and actions > 1:
        lines, moves_left = extended(lines), moves_left - 1  # the beam is still filling
    if moves_left:
        lines = lax.fori_loop(0, moves_left, lambda _, lines: extended(lines), lines)
    return lines.first_actions[worths(lines).max(1).argmax()]


def _corner(game: LifeSettings) -> int:
    """The community's first row and column in the window."""
    return (game.size - game.community) // 2 - (game.size - game.sight) // 2


def _after_each_action(game: LifeSettings, boards: jax.Array) -> jax.Array:
    """`[lines, sight]` to `[lines, actions, sight]`."""
    actions = np.arange(game.community**2)
    rows, columns = np.add(np.divmod(actions, game.community), _corner(game))
    flips = np.zeros((len(actions), game.sight), np.uint32)
    flips[actions, rows] = 1 << columns
    wraps = game.sight == game.size
    mode = "wrap" if wraps else "constant"
    padded = jnp.pad(boards[:, None] ^ flips, ((0, 0), (0, 0), (1, 1)), mode)
    adjacent_rows = padded[..., :-2], padded[..., 1:-1], padded[..., 2:]
    evolved = next_generation(*adjacent_rows, game.rule, game.sight * wraps)
    return evolved & np.uint32(2**game.sight - 1)


def _population(game: LifeSettings, boards: jax.Array) -> jax.Array:
    rows = boards[:, _corner(game) :][:, : game.community] >> _corner(game)
    return lax.population_count(rows & np.uint32(2**game.community - 1)).sum(1, dtype=jnp.int32)


def _without_repeats(boards: jax.Array, worth: jax.Array) -> jax.Array:
    """Many flips leave no trace, and copies of one board would fill the beam. All but the best
    line to each board get a worth of -inf."""
    rows = np.arange(boards.shape[1], dtype=np.uint32)
    hashes = random_words((rows, rows), boards).sum(1, dtype=jnp.uint32)
    order = jnp.lexsort((-worth, hashes))
    is_repeat = jnp.diff(hashes[order], prepend=~hashes[order[:1]]) == 0
    return worth.at[order].add(jnp.where(is_repeat, -jnp.inf, 0))
