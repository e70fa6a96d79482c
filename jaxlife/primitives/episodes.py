"""Many games of any gymnax env side by side, and the totals of each. Training and evaluation both
play through this."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

NO_LIMIT = 2**30  # the time limit of a game that always ends by itself


class Episodes(NamedTuple):
    """The games in progress; each array is `[envs, ...]`."""

    states: Any
    observations: Any
    returns: jax.Array
    lengths: jax.Array


class Outcome(NamedTuple):
    """What one step did in each game."""

    rewards: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, Any]
    totals: dict[str, jax.Array]
    """`return`, `length` and the env's measures so far: a game's result, where it `ended`."""

    @property
    def ended(self) -> jax.Array:
        return self.terminated | self.truncated


def measures_of(env: Any) -> tuple[str, ...]:
    """The entries of `info` that the env wants reported for each game."""
    return tuple(getattr(env, "measures", ()))


def is_detail_metric(name: str) -> bool:
    """Return whether `name` has a prefix, as `Achievements/wood` does. Such a metric is logged and
    evaluated, but ranks no agents, and is printed or plotted only on request."""
    return "/" in name


def get_main_metric(env: Any) -> str:
    """Return the name of the episode metric that ranks agents on `env`."""
    return next((name for name in measures_of(env) if not is_detail_metric(name)), "return")


def begin(env: Any, params: Any, keys: jax.Array) -> Episodes:
    observations, states = jax.vmap(env.reset, (0, None))(keys, params)
    return Episodes(
        states, observations, jnp.zeros(len(keys), jnp.float32), jnp.zeros(len(keys), jnp.int32)
    )


def play(
    env: Any, params: Any, keys: jax.Array, episodes: Episodes, actions: jax.Array
) -> tuple[Episodes, Outcome]:
    """One step of every game. Where one ends, the env starts the next."""
    step = jax.vmap(env.step, (0, 0, 0, None))
    observations, states, rewards, *endings, info = step(keys, episodes.states, actions, params)
    rewards = rewards.reshape(len(keys)).astype(jnp.float32)
    terminated, truncated = (flags.reshape(len(keys)).astype(bool) for flags in endings)
    totals = {"return": episodes.returns + rewards, "length": episodes.lengths + 1}
    totals |= {name: info[name].reshape(len(keys)) for name in measures_of(env)}
    outcome = Outcome(rewards, terminated, truncated, info, totals)
    returns, lengths = (jnp.where(outcome.ended, 0, totals[name]) for name in ("return", "length"))
    return Episodes(states, observations, returns, lengths), outcome
