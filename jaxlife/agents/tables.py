"""The compiled part of an evaluation. A table has lanes, each of which plays one game at a time.

A game's number and the seed decide all its chance, so it is the same game for every agent, on any
device, however many are played beside it.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxlife.agents.policy import Actor, indifferent
from jaxlife.primitives.episodes import Episodes, Outcome, begin, play
from jaxlife.primitives.hashing import random_keys, seed_of
from jaxlife.primitives.sparse import either, select

GAMES_PER_LANE = 32  # whose results the device holds at once
ROUND = 16  # ticks, after which each free lane is dealt the next game
EVALUATION_STREAM = 0x6576616C  # keeps these games apart from those of a training seed


class Order(NamedTuple):
    """What one table is to play. It is all traced, so one program serves a whole run."""

    weights: Any
    params: Any
    seed: Any
    first: Any  # the number of its first game
    count: Any
    at_random: Any  # in place of by the weights
    max_length: Any  # steps, after which an episode is truncated even if the env goes on


class Table(NamedTuple):
    episodes: Episodes
    games: jax.Array  # the one that each lane plays, counted from `first`
    is_playing: jax.Array
    dealt: jax.Array
    results: dict[str, jax.Array]  # of each game


def game_key(seed: Any, game: Any) -> jax.Array:
    """Starts game number `game`, and is where its `move_keys` come from."""
    return random_keys(jnp.array([EVALUATION_STREAM, seed], jnp.uint32), game)


def move_keys(key: jax.Array, moves_made: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For the policy and for the env."""
    seed = ~seed_of(key)  # the start has drawn from the seed itself
    return random_keys(seed, 2 * moves_made), random_keys(seed, 2 * moves_made + 1)


def causes_of(env: Any) -> tuple[str, ...]:
    """The ways in which a game can end, by `info["cause"]`, or else by `terminated`."""
    return tuple(getattr(env, "causes", ("limit", "terminated")))


def results_of(env: Any, outcome: Outcome) -> dict[str, jax.Array]:
    info = outcome.info if hasattr(env, "causes") else {}
    return outcome.totals | {"cause": info.get("cause", outcome.terminated).astype(jnp.int32)}


def empty_table(env: Any, lanes: int, params: Any) -> Table:
    games = jnp.zeros(lanes, jnp.int32)
    episodes, outcome = play(
        env, params, game_key(0, games), begin(env, params, game_key(0, games)), games
    )
    results = {
        name: jnp.zeros(lanes * GAMES_PER_LANE, x.dtype)
        for name, x in results_of(env, outcome).items()
    }
    return Table(episodes, games, games > 0, jnp.int32(0), results)


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=3)
def play_tables(
    actor: Actor, env: Any, actions: int, tables: Table, orders: Order, most_rounds: jax.Array
) -> tuple:
    """For one table, or several side by side: the tables, the rounds played, and whether all
    games have ended."""
    one_round = functools.partial(_one_round, actor, env, actions)
    if tables.dealt.ndim:
        one_round = jax.vmap(one_round)  # type: ignore[assignment]

    def is_done(tables: Table) -> jax.Array:
        return (tables.dealt == orders.count).all() & ~tables.is_playing.any()

    rounds, tables = lax.while_loop(
        lambda carry: (carry[0] < most_rounds) & ~is_done(carry[1]),
        lambda carry: (carry[0] + 1, one_round(carry[1], orders)),
        (jnp.int32(0), tables),
    )
    return tables, rounds, is_done(tables)


def _one_round(actor: Actor, env: Any, actions: int, table: Table, order: Order) -> Table:
    # Deal.
    is_free = ~table.is_playing
    games = jnp.where(is_free, table.dealt + jnp.cumsum(is_free, dtype=jnp.int32) - 1, table.games)
    keys = game_key(order.seed, order.first + games)
    episodes = select(is_free, begin(env, order.params, keys), table.episodes)

    # Play. A lane whose game ends plays on, but only that game's result is kept.
    def tick(_: int, carry: tuple) -> tuple:
        episodes, is_playing, results = carry
        policy_keys, env_keys = jax.vmap(move_keys)(keys, episodes.lengths)
        seen = episodes.observations
        moves = either(
            order.at_random,
            lambda: indifferent(actions).act({}, policy_keys, seen),
            lambda: actor.act(order.weights, policy_keys, seen),
        )
        episodes, outcome = play(env, order.params, env_keys, episodes, moves)
        results = select(is_playing, results_of(env, outcome), results)
        is_over = outcome.ended | (episodes.lengths >= order.max_length)
        return episodes, is_playing & ~is_over, results

    blank = {name: x[: len(games)] for name, x in table.results.items()}
    first = episodes, games < order.count, blank
    episodes, is_playing, last = lax.fori_loop(0, ROUND, tick, first)
    results = {n: x.at[games].set(last[n], mode="drop") for n, x in table.results.items()}
    dealt = jnp.minimum(table.dealt + is_free.sum(dtype=jnp.int32), order.count)
    return Table(episodes, games, is_playing, dealt, results)
