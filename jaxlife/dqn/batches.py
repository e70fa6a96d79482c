"""From replay to the batch that an update rule gets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxlife.dqn import replay
from jaxlife.dqn.codec import Codec
from jaxlife.dqn.observations import all_legal_actions
from jaxlife.dqn.schedules import Clock
from jaxlife.primitives.hashing import split_key
from jaxlife.settings.agent import LearnerNumbers, LearnerSettings


@dataclass(frozen=True, eq=False)
class Sampler:
    settings: LearnerSettings
    codec: Codec
    size: int
    """Of each device's part of a batch."""
    actions: int
    augment: Callable[..., tuple[Any, jax.Array, Any]] | None = None
    """From a key and a batch's observations, actions and next observations to equivalent ones."""

    def __call__(
        self, ring: replay.Ring, key: jax.Array, clock: Clock, numbers: LearnerNumbers
    ) -> replay.Transitions:
        settings, size = self.settings, self.size
        window_key, priority_key, augment_key = split_key(key, 3)
        count, n = size * settings.candidates, settings.n_step
        places = replay.sample(ring, window_key, clock.head, clock.filled, count, n)
        annealing: Any = jnp.minimum(2 * clock.progress, 1) if settings.anneal_bias else 0
        windows = replay.windows_from(
            ring,
            *places,
            n,
            numbers.gamma,
            settings.td_lambda,
            greedy_only=annealing == 1,
        )
        if settings.candidates > 1:
            correction = numbers.priority_correction + (1 - numbers.priority_correction) * annealing
            exponent = numbers.priority_exponent
            windows = replay.prioritise(ring, priority_key, windows, size, exponent, correction)
        if settings.stored_targets:
            windows = replay.with_stored_targets(ring, windows)
        batch = self._read(ring, windows, augment_key)
        if n == 1 and not settings.stored_targets:
            return batch._replace(first_step=batch)
        first = replay.windows_from(ring, windows.rows, windows.envs, 1, numbers.gamma)
        first = first._replace(weights=windows.weights)
        return batch._replace(first_step=self._read(ring, first, augment_key))

    def _read(self, ring: replay.Ring, windows: replay.Windows, key: Any) -> replay.Transitions:
        batch = replay.transitions(ring, self.codec, windows)
        before, actions, after = batch.observations, batch.actions, batch.next_observations
        if self.augment:
            before, actions, after = self.augment(key, before, actions, after)
        return batch._replace(
            observations=before,
            actions=actions,
            next_observations=after,
            legal=all_legal_actions(before, self.actions),
            next_legal=all_legal_actions(after, self.actions),
        )
