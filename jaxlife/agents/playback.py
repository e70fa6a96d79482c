"""One game of an evaluation again, move by move, with the states that show it."""

import collections
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlife.agents.evaluation import get_max_length, require_time_limit
from jaxlife.agents.policy import Actor, Policy
from jaxlife.agents.tables import causes_of, game_key, move_keys, results_of
from jaxlife.errors import require
from jaxlife.primitives.episodes import Episodes, begin, play

MOVES_IN_A_CALL = 32


class Moment(NamedTuple):
    state: Any
    """That of the env inside any wrappers."""
    totals: dict[str, float]
    action: int | None = None
    """About to be taken; None once the game is over."""
    values: np.ndarray | None = None
    cause: str | None = None
    last_action: int | None = None
    """That which ended the game."""

    @property
    def step(self) -> int:
        return int(self.totals["length"])


def drawn_env(env: Any) -> Any:
    """The env whose `render` this one has: a wrapper passes on its inner env's."""
    return getattr(env.render, "__self__", env)


def _inner_state(env: Any, state: Any) -> Any:
    while drawn_env(env) is not env and hasattr(state, "env_state"):
        state = state.env_state
    return state


_begin = jax.jit(begin, static_argnums=0)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _considered(actor: Actor, env: Any, weights: Any, key: jax.Array, now: Episodes) -> tuple:
    """The state, the policy's action and its values, in a batch of one game."""
    actions = actor.act(weights, move_keys(key, now.lengths)[0], now.observations)
    values = actor.legal_values(weights, now.observations)
    return jax.tree.map(lambda x: x[0], (_inner_state(env, now.states), actions, values))


@functools.partial(jax.jit, static_argnums=0)
def _move(env: Any, params: Any, key: jax.Array, now: Episodes, action: Any) -> tuple:
    """The game after it; and whether that is over, with its results so far."""
    after, outcome = play(env, params, move_keys(key, now.lengths)[1], now, jnp.int32([action]))
    return after, jax.tree.map(lambda x: x[0], (outcome.ended, results_of(env, outcome)))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _moves(
    actor: Actor, env: Any, weights: Any, params: Any, key: jax.Array, now: Episodes
) -> tuple:
    def move(now: Episodes, _: None) -> tuple:
        state, action, values = _considered(actor, env, weights, key, now)
        after, report = _move(env, params, key, now, action)
        return after, (state, action, values, *report)

    return jax.lax.scan(move, now, length=MOVES_IN_A_CALL)


def _reports(policy: Policy, key: jax.Array) -> Iterator[tuple]:
    env, params = policy.env, policy.env_params
    now = _begin(env, params, key[None])
    while True:
        now, reports = _moves(policy.actor, env, policy.weights, params, key, now)
        arrays, structure = jax.tree.flatten(jax.device_get(reports))
        for values in zip(*arrays, strict=True):
            # A view would keep all the moves of its call.
            yield jax.tree.unflatten(structure, [x.copy() for x in values])


@functools.partial(jax.jit, static_argnums=0)
def _last_state(env: Any, params: Any, key: jax.Array, moves: Any, state: Any, action: int) -> Any:
    """`step` has already replaced it by the next game's first, so the move is made again."""
    step_key = jax.random.split(move_keys(key, moves)[1])[0]  # as gymnax's `step` derives it
    return drawn_env(env).step_env(step_key, state, action, params)[1]


def _last_moment(policy: Policy, key: jax.Array, before: Any, action: int, results: Any) -> Moment:
    moves = int(results["length"]) - 1
    state = _last_state(policy.env, policy.env_params, key, moves, before, action)
    return Moment(state, results, cause=causes_of(policy.env)[results["cause"]], last_action=action)


def moments_of(policy: Policy, seed: int, game: int) -> Iterator[Moment]:
    """One before each move, and one at the end."""
    key = game_key(seed, game)
    totals: Any = {"length": 0, "return": 0}
    max_length = get_max_length(policy)
    for state, action, values, is_over, after in _reports(policy, key):
        yield Moment(state, totals, int(action), values)
        if is_over or after["length"] >= max_length:
            require_time_limit(policy, int(after["length"]))
            yield _last_moment(policy, key, state, int(action), after)
            return
        totals = after


class Playthrough:
    """The same game as `moments_of` gives, but each move may be someone else's."""

    moment: Any

    def __init__(self, policy: Policy, seed: int, game: int) -> None:
        self.policy, self.key = policy, game_key(seed, game)
        self._look(
            _begin(policy.env, policy.env_params, self.key[None]), {"length": 0, "return": 0}
        )

    def move(self, action: int | None = None) -> None:
        """None is the policy's own choice. A game that is over stays so."""
        policy, (state, _, chosen, values, cause, _) = self.policy, self.moment
        if cause:
            return
        action = chosen if action is None else action
        is_legal = action < len(values) and values[action] != -np.inf
        require(is_legal, "that action is not legal here: choose another")
        after, report = _move(policy.env, policy.env_params, self.key, self._now, action)
        is_over, results = jax.device_get(report)
        if is_over:
            self.moment = _last_moment(policy, self.key, state, action, results)
        else:
            self._look(after, results)

    def go_on_from(self, state: Any) -> None:
        """For an env without wrappers, whose state was edited."""
        require(not self.moment.cause, "this game is over: restart it, or begin a new one")
        both = jax.tree.map(lambda x: x[None], (state, self.policy.env.get_obs(state)))
        self._look(self._now._replace(states=both[0], observations=both[1]), self.moment.totals)

    def _look(self, now: Episodes, totals: Any) -> None:
        policy, self._now = self.policy, now
        state, action, values = jax.device_get(
            _considered(policy.actor, policy.env, policy.weights, self.key, now)
        )
        self.moment = Moment(state, totals, int(action), values)


def some_observations(policy: Policy, games: int = 8, moves: int = 64) -> Any:
    """A batch of those that the policy meets."""

    def move(now: Episodes, keys: jax.Array) -> tuple:
        actions = policy.actor.act(policy.weights, keys, now.observations)
        return play(policy.env, policy.env_params, keys, now, actions)[0], now.observations

    keys = jax.random.split(jax.random.key(0), (1 + moves, games))
    seen: Any = jax.lax.scan(move, _begin(policy.env, policy.env_params, keys[0]), keys[1:])[1]
    return jax.tree.map(lambda x: np.reshape(np.asarray(x), (-1, *x.shape[2:])), seen)


def thinned(moments: Iterator[Moment], most: int) -> tuple[list[Moment], int]:
    """At most `most`, the last included, and the steps between them.

    The spacing doubles whenever the list is full, so a long game takes no more memory.
    """
    kept, spacing = [], 1
    for moment in moments:
        if moment.cause or moment.step % spacing == 0:
            kept.append(moment)
        if len(kept) >= most and not moment.cause:
            kept, spacing = kept[::2], spacing * 2
    return kept, spacing


def ending(moments: Iterator[Moment], moves: int) -> list[Moment]:
    return list(collections.deque(moments, moves + 1))
