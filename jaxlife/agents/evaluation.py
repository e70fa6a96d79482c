"""Greedy play for a fixed number of whole games, which are shared out among tables.

Each game is played to its end: counting the first games to finish would favour the short ones.
"""

import functools
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np
from annotated_types import Ge
from gymnax.environments.environment import Environment

from jaxlife.agents.contract import name_of
from jaxlife.agents.loading import as_policy
from jaxlife.agents.policy import Actor, Policy
from jaxlife.agents.spaces import count_actions
from jaxlife.agents.statistics import Evaluation
from jaxlife.agents.tables import GAMES_PER_LANE, Order, Table, causes_of, empty_table, play_tables
from jaxlife.errors import require
from jaxlife.primitives import hosts
from jaxlife.primitives.arrays import stacked, zeros_like
from jaxlife.primitives.compiling import compiling
from jaxlife.primitives.episodes import NO_LIMIT
from jaxlife.primitives.pacing import Pacer
from jaxlife.settings.checking import Whole, checked
from jaxlife.settings.run import GameCount
from jaxlife.system import memory

CPU_LANES, ACCELERATOR_LANES = 64, 2**16  # games in play in one call
MOST_THREADS, MOST_TABLES = 8, 32
DEFAULT_MAX_LENGTH, MAX_DECLARED_LIMIT = 10_000, 10**8  # steps in an episode
ACCELERATOR_BYTES = 2**28  # of states in play, which is what limits the lanes for a huge board


@dataclass
class _Arguments:
    episodes: Annotated[GameCount, Ge(1)]
    seed: Whole


class Request(NamedTuple):
    policy: Policy
    episodes: int
    seed: int
    at_random: bool = False
    """Play the policy's game, but not by its weights."""


class Seating(NamedTuple):
    """The shape of one call. An accelerator pays for each step and little for its width, so it
    plays tables side by side. A CPU gives each core a table of its own."""

    lanes: int
    tables: int = 1


def evaluate_policy(policy: Any, episodes: int = 1000, seed: int = 0) -> Evaluation:
    """Play whole games greedily, on the policy's `env` and `env_params`.

    Args:
        policy: A policy, a `Run`, a run folder, or the name of a shipped agent or a baseline.
        episodes: Games to play.
        seed: Chooses the games, which are then the same for every agent.

    Returns:
        The result of each game.
    """
    arguments = checked(_Arguments, {"episodes": episodes, "seed": seed})
    request = Request(as_policy(policy), arguments.episodes, arguments.seed)
    return evaluate_together([request], seating_for(request.policy, request.episodes))[0]


def seating_for(policy: Policy, lanes: int, tables: int = 1) -> Seating:
    """As many of those as suit the device."""
    if _is_on_a_cpu():
        return Seating(1 if policy.search else min(lanes, CPU_LANES))  # a search is a large batch
    one = jax.eval_shape(lambda: policy.env.reset(jax.random.key(0), policy.env_params))
    most = min(ACCELERATOR_LANES, max(CPU_LANES, ACCELERATOR_BYTES // memory.bytes_of(one)))
    return Seating(min(lanes, most), max(1, min(tables, MOST_TABLES, most // lanes)))


def _is_on_a_cpu() -> bool:
    return jax.default_backend() == "cpu"


def evaluate_together(
    requests: Sequence[Request], seating: Seating, abandoned: threading.Event | None = None
) -> list[Evaluation]:
    """For policies that differ only in their weights and `env_params`."""
    policy, abandoned = requests[0].policy, abandoned or threading.Event()
    shapes, compiled = prepare_evaluation(policy, seating)
    threads = min(hosts.cores(), MOST_THREADS) if _is_on_a_cpu() else 1
    orders = [_orders(request, seating.lanes, threads * seating.tables) for request in requests]
    flat = [order for own in orders for order in own]
    calls = [flat[start : start + seating.tables] for start in range(0, len(flat), seating.tables)]
    program, threads = compiled.result(), min(threads, len(calls))
    _require_memory(shapes, getattr(program.memory_analysis(), "temp_size_in_bytes", 0), threads)

    def play(orders: list[Order]) -> list[dict[str, np.ndarray]]:
        together = jax.device_put(_side_by_side(orders, seating.tables), jax.local_devices()[0])
        tables, is_done, pacer = zeros_like(shapes), False, Pacer()
        while not is_done:
            if abandoned.is_set():
                raise CancelledError
            started = time.perf_counter()
            tables, *status = program(tables, together, np.int32(pacer.rounds))
            rounds, is_done = jax.device_get(status)
            pacer.note(int(rounds), time.perf_counter() - started)
        results = {n: np.asarray(x).reshape(seating.tables, -1) for n, x in tables.results.items()}
        return [{n: x[i, : own.count] for n, x in results.items()} for i, own in enumerate(orders)]

    with ThreadPoolExecutor(threads) as pool:
        try:
            parts = iter([part for own in pool.map(play, calls) for part in own])
        except BaseException:
            abandoned.set()
            raise
    return [_joined(policy, [next(parts) for _ in own]) for own in orders]


def _orders(request: Request, lanes: int, most_tables: int) -> list[Order]:
    policy, episodes, seed, at_random = request
    tables = min(most_tables, -(-episodes // lanes))
    share = min(lanes * GAMES_PER_LANE, -(-episodes // tables))
    return [
        _order(policy, seed, first, min(share, episodes - first), at_random)
        for first in range(0, episodes, share)
    ]


def _order(policy: Policy, seed: int, first: int, count: int, at_random: bool) -> Order:
    numbers = np.uint32(seed), np.int32(first), np.int32(count), np.bool_(at_random)
    return Order(policy.weights, policy.env_params, *numbers, np.int32(get_max_length(policy)))


def _side_by_side(orders: list[Order], tables: int) -> Order:
    if tables == 1:
        return orders[0]
    idle = [orders[0]._replace(count=np.int32(0))] * (tables - len(orders))
    return stacked(orders + idle)


def _joined(policy: Policy, parts: list[dict[str, np.ndarray]]) -> Evaluation:
    games = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    for name, values in games.items():
        require(
            np.isfinite(values).all(),
            f"{name_of(policy.env)} gave a {name} that is NaN or infinite: mend the env",
        )
    require_time_limit(policy, int(games["length"].max()))
    return Evaluation(games, causes_of(policy.env), policy.search)


def prepare_evaluation(policy: Policy, seating: Seating) -> tuple[Table, Future]:
    """Start to compile. Only shapes matter, so the weights need not exist yet."""
    leaves, structure = jax.tree.flatten(order_shapes(policy))
    actions = count_actions(policy.env, policy.env_params)
    return _prepared(policy.actor, policy.env, actions, seating, structure, tuple(leaves))


def order_shapes(policy: Policy, device: Any = None) -> Order:
    def shape_of(value: Any) -> jax.ShapeDtypeStruct:
        x, place = jax.typeof(value), device and hosts.make_device_sharding(device)
        return jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type, sharding=place)

    return jax.tree.map(shape_of, _order(policy, 0, 0, 0, False))


@functools.lru_cache(maxsize=64)
def _prepared(
    actor: Actor, env: Any, actions: int, seating: Seating, structure: Any, shapes: tuple
) -> tuple[Table, Future]:
    tables, traced = traced_evaluation(actor, env, actions, seating, structure.unflatten(shapes))
    _require_memory(tables, working=0)
    return tables, compiling(traced)


def traced_evaluation(
    actor: Actor, env: Any, actions: int, seating: Seating, order: Order
) -> tuple[Table, Any]:
    """The shapes of the tables, and their program."""
    table = jax.eval_shape(functools.partial(empty_table, env, seating.lanes), order.params)
    if seating.tables > 1:
        table, order = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(
                (seating.tables, *x.shape), x.dtype, sharding=x.sharding
            ),
            (table, order),
        )
    return table, play_tables.trace(actor, env, actions, table, order, np.int32(0))


def _require_memory(tables: Table, working: int, threads: int = 1) -> None:
    needed, remedy = 2 * memory.bytes_of(tables) + working, "use a smaller game, or fewer episodes"
    memory.require_memory(jax.local_devices()[:1], threads * needed, 0, remedy)


def _get_declared_limit(policy: Policy) -> int:
    """Return the env's `max_steps_in_episode`, or 0 if it has none that could be reached."""
    limit = int(getattr(policy.env_params, "max_steps_in_episode", 0))
    return limit if limit <= MAX_DECLARED_LIMIT else 0


def get_max_length(policy: Policy) -> int:
    """Return the length at which evaluation truncates an episode that the env has not ended."""
    if getattr(policy.env, "always_terminates", False):
        return NO_LIMIT
    return 2 * _get_declared_limit(policy) + DEFAULT_MAX_LENGTH


def require_time_limit(policy: Policy, length: int) -> None:
    """Raise `UsageError` if an episode of `length` steps shows that the env does not count them."""
    rule = getattr(getattr(policy.env, "is_truncated", None), "__func__", None)
    limit = _get_declared_limit(policy)
    require(
        rule is not Environment.is_truncated or not limit or length < get_max_length(policy),
        f"a game of {name_of(policy.env)} has lasted {length:,} steps, though its limit is "
        f"{limit}: `step_env` must add 1 to `state.time`",
    )
