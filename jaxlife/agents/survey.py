"""What only a rollout can tell about an env: the range of its observations, whether they fit in a
bit, and how its episodes end. An env's declarations are only hints.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlife.agents.contract import has_custom_step, name_of
from jaxlife.agents.inputs import by_channel
from jaxlife.agents.probe import EnvProbe, EpisodeObserver
from jaxlife.agents.task import Task
from jaxlife.dqn.codec import Codec
from jaxlife.dqn.networks import INPUTS
from jaxlife.dqn.observations import Part, observation_of
from jaxlife.errors import require
from jaxlife.primitives.episodes import NO_LIMIT
from jaxlife.primitives.sharing import get_or_create


class Seen(NamedTuple):
    """What random play showed of each value in one part of the observation."""

    mean: Any
    deviation: Any
    lowest: Any
    highest: Any
    is_binary: Any


class _Moments:
    """Running statistics of each value in batches `[batch, ...]`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count, self.origin = 0, np.zeros(shape)
        self.sums, self.squares = np.zeros(shape), np.zeros(shape)
        self.lowest, self.highest = np.full(shape, np.inf), np.full(shape, -np.inf)
        self.is_binary = np.ones(shape, bool)

    @np.errstate(invalid="ignore")  # the caller reports an env that gives NaN
    def add_batch(self, values: np.ndarray) -> None:
        if not len(values):
            return
        if not self.count:
            self.origin = values[0].astype(float)  # avoids cancellation in the variance
        offsets = values - self.origin
        self.count += len(values)
        self.sums, self.squares = self.sums + offsets.sum(0), self.squares + (offsets**2).sum(0)
        self.lowest = np.minimum(self.lowest, values.min(0))
        self.highest = np.maximum(self.highest, values.max(0))
        self.is_binary = self.is_binary & ((values == 0) | (values == 1)).all(0)

    @np.errstate(invalid="ignore")
    def get_statistics(self) -> Seen:
        mean, mean_square = self.sums / max(self.count, 1), self.squares / max(self.count, 1)
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        return Seen(self.origin + mean, deviation, self.lowest, self.highest, self.is_binary)


class _Rollout(NamedTuple):
    observations: list[Seen]
    episodes: EpisodeObserver
    has_other_final_observations: bool
    """Whether `info["final_observation"]` is distributed unlike the observation of its step."""


class Survey:
    """Plays only when it is first asked something that needs that."""

    def __init__(self, task: Task) -> None:
        self.task, self.env, self.parts = task, task.env, task.parts

    @functools.cached_property
    def _rollout(self) -> _Rollout:
        task = self.task
        roll_out = functools.partial(_roll_out_randomly, self.env, task.params, self.parts)
        return get_or_create(task.sharing_key, ("rollout", repr(task.params)), roll_out)

    def validate_wrappers(self) -> None:
        """Raise `UsageError` if a custom `step` would corrupt the targets or the evaluation."""
        if not has_custom_step(self.env):
            return
        name = name_of(self.env)
        require(
            not self._rollout.episodes.has_state_across_episodes(),
            f"{name} keeps state from one episode to the next that changes its observations or "
            "rewards, such as a running mean. Evaluation starts each episode from `reset`, and "
            "would disagree with training: reset that state with each episode, or remove the "
            "wrapper (jaxlife standardises observations itself, and has reward_scale)",
        )
        bootstraps = self._rollout.episodes.probe.limit < NO_LIMIT and not self.is_limit_terminal()
        require(
            not (bootstraps and self._rollout.has_other_final_observations),
            f"{name}.step transforms its observation but not info['final_observation'], from "
            "which a truncated episode bootstraps: transform both alike",
        )

    def is_limit_terminal(self) -> bool:
        """Resolve the setting `at_time_limit`. The rules of the built-in games bootstrap."""
        config = self.task.config
        if config.learner.at_time_limit != "auto" or config.entry.is_game:
            return config.learner.at_time_limit == "terminate"
        return self._rollout.episodes.shows_time_left()

    @functools.cached_property
    def seen(self) -> list[Seen]:
        seen = self._rollout.observations
        for own, part in zip(seen, self.parts, strict=True):
            extremes, allowed = np.array([own.lowest, own.highest]), part.categories
            fits = not allowed or allowed[0] <= extremes.min() <= extremes.max() <= allowed[-1]
            require(np.isfinite(extremes).all() and fits, misfit_message(self.env, [part]))
        return seen

    def codec(self, stored: list[Any] | None = None) -> Codec:
        """`stored` has the shape of each part in a checkpoint, which settles how it is packed."""

        def is_packed(index: int, part: Part) -> bool:
            size = math.prod(part.shape)
            if stored:
                is_bytes = stored[index].dtype == np.uint8
                return is_bytes and (stored[index].shape[-1] != size or part.dtype != np.uint8)
            if not self.task.config.learner.pack_replay or part.categories:
                return False
            if part.dtype == bool or part.is_trusted:
                return part.dtype == bool or part.is_binary
            # Packing must gain enough, and the declaration and random play must both speak for it.
            is_worthwhile = part.picture_axes or not jnp.issubdtype(part.dtype, jnp.floating)
            is_declared = size > 8 and part.highest is not None and part.highest.max() == 1
            return bool(is_worthwhile and is_declared and self.seen[index].is_binary.all())

        parts = [
            dataclasses.replace(x, is_packed=is_packed(i, x)) for i, x in enumerate(self.parts)
        ]
        structure = jax.tree.structure(observation_of(self.env, self.task.params))
        return Codec(jax.tree.unflatten(structure, parts))

    def first_weights(self) -> dict[str, Any]:
        """The shift and scale of each standardised part."""
        arrays: dict[str, np.ndarray] = {}
        is_cnn = self.task.config.network.architecture != "mlp"
        for index, part in enumerate(self.parts):
            if part.is_standardised:
                shift, size = _shift_and_size(part, self.seen[index], is_cnn)
                arrays |= {f"shift_{index}": shift, f"scale_{index}": 1 / size}
        return {INPUTS: {n: np.asarray(x, np.float32) for n, x in arrays.items()}} if arrays else {}


def misfit_message(env: Any, parts: Sequence[Part]) -> str:
    faults = [
        f"a value outside its declared Discrete({len(part.categories)}): correct its "
        "observation_space, or turn one_hot off"
        for part in parts
        if part.categories
    ]
    if any(part.is_packed for part in parts):
        faults += [
            "a value other than 0 and 1, though it declares a bound of 1: correct its "
            "observation_space, or turn pack_replay off"
        ]
    faults += ["NaN or infinity: mend the env"]
    return f"{name_of(env)} gave an observation with " + "; or ".join(faults)


def _shift_and_size(part: Part, seen: Seen, is_cnn: bool) -> tuple[np.ndarray, np.ndarray]:
    largest = by_channel(part, np.maximum(abs(seen.lowest), abs(seen.highest)))
    if part.picture_axes and is_cnn:
        return np.zeros(part.shape), np.broadcast_to(np.where(largest > 0, largest, 1), part.shape)
    # A value that is nearly always the same must not become huge when it is not.
    spread = np.maximum(seen.deviation, (seen.highest - seen.lowest) / 8)
    spread = np.where(seen.highest > seen.lowest, spread, np.maximum(largest, 1))
    is_binary = seen.is_binary & ((seen.highest > seen.lowest) | (largest <= 1))
    return np.where(is_binary, 0, seen.mean), np.where(is_binary, 1, spread)


def _roll_out_randomly(env: Any, params: Any, parts: Sequence[Part]) -> _Rollout:
    probe = EnvProbe(env, params)
    episodes, is_custom = EpisodeObserver(probe), has_custom_step(env)
    readers = [jax.jit(part.plain) if part.is_mask else np.asarray for part in parts]
    acted_on, returned, final = ([_Moments(part.shape) for part in parts] for _ in range(3))

    def add_observations(moments: list[_Moments], observations: Any, rows: Any) -> None:
        leaves = jax.tree.leaves(observations)
        for leaf_moments, read_leaf, leaf in zip(moments, readers, leaves, strict=True):
            leaf_moments.add_batch(np.asarray(read_leaf(leaf))[rows])

    for step in probe.roll_out(probe.initial_state):
        episodes.add_step(step)
        add_observations(acted_on, step.before.observations, slice(None))
        if is_custom:  # on a step that ends no episode, these two are the same observation
            add_observations(returned, step.after.observations, ~step.done)
            add_observations(final, step.final_observations, ~step.done)
    differs = any(map(_differ_in_distribution, returned, final))
    return _Rollout([moments.get_statistics() for moments in acted_on], episodes, differs)


def _differ_in_distribution(returned: _Moments, final: _Moments) -> bool:
    """Independent noise on each is allowed, and so is a constant placeholder for the final one."""
    first, second = returned.get_statistics(), final.get_statistics()
    if not final.count or (second.lowest == second.highest).all():
        return False
    gap = abs(first.mean - second.mean) + abs(first.deviation - second.deviation)
    both_vary = second.deviation > 0
    return bool((both_vary & (gap > 0.4 * np.maximum(first.deviation, second.deviation))).any())
