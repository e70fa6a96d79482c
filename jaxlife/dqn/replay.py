"""Replay on the device: a `[row, env]` ring in which every step of all envs writes one row.

A row holds the observation that was acted on, so a transition's next observation is simply the
row after it. That breaks only where a game ended, and `flags` says where. A game that its time
limit cut off still has a future to bootstrap from, so its final observation takes one more row,
and from then on that env writes one row further on than the others.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlife.dqn.codec import Codec
from jaxlife.primitives.hashing import random_words, seed_of, shares_of
from jaxlife.primitives.kernels import search_sorted

TERMINATED, FINAL = 1, 2  # in `flags`: the step ended its game; the row is only an observation
LEAST_SURPRISE = 1e-3  # keeps every step's chance above zero


class Steps(NamedTuple):
    """What replay keeps of a step, beside its observation."""

    actions: Any
    rewards: Any  # clipped and scaled for learning
    flags: Any
    chosen_values: Any  # what the network then made of the action taken...
    best_values: Any  # ...and of the best one

    def packed(self) -> jax.Array:
        """Side by side, so that one read or write moves them all."""
        return jnp.stack(jnp.broadcast_arrays(*map(jnp.float32, self)), -1)

    @staticmethod
    def of(packed: jax.Array) -> "Steps":
        actions, rewards, flags, *values = jnp.unstack(packed, axis=-1)
        return Steps(actions.astype(jnp.int32), rewards, flags.astype(jnp.uint8), *values)


class Ring(NamedTuple):
    observations: Any  # [rows, envs, width], as `Codec` stores them
    steps: jax.Array  # [rows, envs, 5], as `Steps.packed` gives them
    leads: jax.Array  # [1, envs]: how many rows each env is ahead of the clock's `head`


class Windows(NamedTuple):
    """Runs of up to `n` consecutive steps within one game; each array is `[batch]`."""

    rows: jax.Array  # where each starts
    envs: jax.Array
    lengths: jax.Array  # 0 from a `FINAL` row, which is not a step
    returns: jax.Array
    discounts: jax.Array
    weights: jax.Array


class Transitions(NamedTuple):
    """A batch, as an update rule gets it. A field that the rule does not read is never computed."""

    observations: Any
    actions: jax.Array
    returns: jax.Array  # the discounted rewards up to `next_observations`
    discounts: jax.Array  # on the value of `next_observations`; 0 after a terminal step
    next_observations: Any
    weights: jax.Array  # of each in the loss
    legal: Any = None  # bool[batch, actions], at `observations`
    next_legal: Any = None
    first_step: Any = None  # the same transitions, cut to one step


def empty(codec: Codec, rows: int, envs: int) -> Ring:
    steps = jnp.zeros((rows, envs, len(Steps._fields)), jnp.float32)
    return Ring(codec.empty(rows, envs), steps, jnp.zeros((1, envs), jnp.int32))


def write(ring: Ring, head: jax.Array, observations: Any, steps: Steps) -> Ring:
    """Add one step of all envs."""
    rows = (head + ring.leads[0]) % len(ring.steps)
    written = _put((ring.observations, ring.steps), rows, (observations, steps.packed()))
    return Ring(*written, ring.leads)  # type: ignore[call-arg]


def write_final(
    ring: Ring, head: jax.Array, cut_off: jax.Array, observations: Any, values: jax.Array
) -> Ring:
    """After `write`, add the final observation of each game that was `cut_off`, and its value."""
    size, steps = len(ring.steps), Steps(0, 0, FINAL, values, values)
    leads = (ring.leads + cut_off) % size
    rows = jnp.where(cut_off, (head + leads[0]) % size, size)
    written = _put((ring.observations, ring.steps), rows, (observations, steps.packed()))
    return Ring(*written, leads)  # type: ignore[call-arg]


def _put(arrays: Any, rows: jax.Array, values: Any) -> Any:
    """Write each env's value in its own row; a row past the end drops it."""

    def put(array: jax.Array, value: jax.Array) -> jax.Array:
        place = array.at[rows, jnp.arange(len(rows), dtype=jnp.int32)]
        return place.set(value.astype(array.dtype), unique_indices=True, mode="drop")

    return jax.tree.map(put, arrays, values)


def _at(ring: Ring, rows: jax.Array, envs: jax.Array) -> Steps:
    return Steps.of(ring.steps.at[rows % len(ring.steps), envs].get(mode="promise_in_bounds"))


def sample(
    ring: Ring, key: jax.Array, head: jax.Array, filled: jax.Array, size: int, n: int
) -> tuple[jax.Array, jax.Array]:
    """The rows and envs of uniformly drawn steps that have `n` rows after them."""
    limits = jnp.stack([filled - n, jnp.int32(ring.steps.shape[1])])[:, None]
    words = random_words(seed_of(key), jnp.arange(2 * size, dtype=jnp.int32).reshape(2, size))
    # The remainder favours some places by at most the ring's length in 2^32.
    offsets, envs = (words % limits.astype(jnp.uint32)).astype(jnp.int32)
    return head - filled + offsets + ring.leads.at[0, envs].get(mode="promise_in_bounds"), envs


def windows_from(
    ring: Ring,
    rows: jax.Array,
    envs: jax.Array,
    n: int,
    gamma: Any,
    td_lambda: float = 1,
    greedy_only: Any = False,
) -> Windows:
    """Up to `n` steps from each place, cut at the end of its game.

    Below a `td_lambda` of 1 this is Peng's Q(λ): before each further step, a share 1 - λ of what is
    left of the return bootstraps at once, from the value stored when the agent acted there.
    With `greedy_only`, a run also ends before any further action that was not greedy (Watkins).
    """
    _, rewards, flags, chosen, values = _at(
        ring, rows + jnp.arange(n, dtype=jnp.int32)[:, None], envs
    )
    returns, discounts = jnp.zeros(len(rows), jnp.float32), jnp.ones(len(rows), jnp.float32)
    lengths, going = jnp.zeros(len(rows), jnp.int32), jnp.ones(len(rows), bool)
    for step in range(n):
        if step and greedy_only is not False:
            # A network that starts at zero prefers no action until its first update.
            was_greedy = (chosen[step] >= values[step]) & (values[step] != 0)
            going &= was_greedy | ~greedy_only
        counts = going & (flags[step] != FINAL)
        if step and td_lambda < 1:
            returns += jnp.where(counts, discounts * (1 - td_lambda) * values[step], 0)
            discounts *= jnp.where(counts, td_lambda, 1)
        returns += jnp.where(counts, discounts * rewards[step], 0)
        discounts *= jnp.where(counts, jnp.where(flags[step] == 0, gamma, 0), 1)
        lengths += counts
        going &= flags[step] == 0
    return Windows(rows, envs, lengths, returns, discounts, (lengths > 0).astype(jnp.float32))


def with_stored_targets(ring: Ring, windows: Windows) -> Windows:
    """Whole targets as the returns: each bootstraps from the value stored where it ends."""
    following = _at(ring, windows.rows + windows.lengths, windows.envs).best_values
    targets = windows.returns + windows.discounts * following
    return windows._replace(returns=targets, discounts=jnp.zeros_like(targets))


def prioritise(
    ring: Ring, key: jax.Array, candidates: Windows, size: int, exponent: Any, correction: Any
) -> Windows:
    """Draw `size` of the candidates, favouring those whose outcome surprised the agent.

    Surprise is the TD error by the values stored when it acted. So a priority costs no forward
    pass, needs no update and no tree, and a step is ranked before it is first learned from.
    """
    rows, envs = candidates.rows, candidates.envs
    targets = with_stored_targets(ring, candidates).returns
    surprise = abs(targets - _at(ring, rows, envs).chosen_values)
    priorities = candidates.weights * (surprise + LEAST_SURPRISE) ** exponent
    # Evenly spaced draws from one random offset: each candidate gets its share, with least noise.
    through = jnp.cumsum(priorities)
    draws = (jnp.arange(size) + shares_of(key)) / size * through[-1]
    chosen = jnp.minimum(search_sorted(through, draws), len(rows) - 1)
    windows = jax.tree.map(lambda x: x[chosen], candidates)
    rarity = (priorities.mean() / priorities[chosen]) ** correction
    return windows._replace(weights=jnp.where(windows.weights > 0, rarity, 0))


def transitions(ring: Ring, codec: Codec, windows: Windows) -> Transitions:
    rows, envs = windows.rows, windows.envs
    return Transitions(
        codec.read(ring.observations, rows, envs),
        _at(ring, rows, envs).actions,
        windows.returns,
        windows.discounts,
        codec.read(ring.observations, rows + windows.lengths, envs),
        windows.weights,
    )
