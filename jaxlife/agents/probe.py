"""Experiments on an env that its declarations cannot replace, driven from the host.

They all share one compiled step. States are lists of NumPy leaves, so that they can be edited.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlife.agents.spaces import count_actions
from jaxlife.dqn.observations import random_legal
from jaxlife.primitives.arrays import is_key, restore_key
from jaxlife.primitives.episodes import NO_LIMIT
from jaxlife.primitives.hashing import random_keys, random_shares

ENV_COUNT, STEP_COUNT = 32, 256
RECENT_TIME_COUNT, SPREAD_TIME_COUNT = 768, 256  # episode times at which the observation is read
PAIRED_STEP_COUNT = 48
SEED = np.zeros(2, np.uint32)


class ProbeState(NamedTuple):
    leaves: list[np.ndarray]
    """The leaves of the env's state, each `[ENV_COUNT, ...]`. A JAX key is stored as its data."""
    observations: Any


class ProbeStep(NamedTuple):
    before: ProbeState
    after: ProbeState
    rewards: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    final_observations: Any


class EnvProbe:
    """Steps `ENV_COUNT` envs with uniformly random legal actions, always from the same seed."""

    def __init__(self, env: Any, params: Any) -> None:
        self.action_count = count_actions(env, params)
        self.limit = int(getattr(params, "max_steps_in_episode", NO_LIMIT))
        state = jax.eval_shape(lambda: env.reset(jax.random.key(0), params)[1])
        paths_and_leaves, structure = jax.tree.flatten_with_path(state)
        self.names = [jax.tree_util.keystr(path[-1:], simple=True) for path, _ in paths_and_leaves]
        self.templates = [leaf for _, leaf in paths_and_leaves]

        def pack_state(observations: Any, states: Any) -> ProbeState:
            leaves = [jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(states)]
            return ProbeState(leaves, observations)

        def reset_envs() -> ProbeState:
            keys = random_keys(SEED, np.arange(ENV_COUNT))
            return pack_state(*jax.vmap(env.reset, (0, None))(keys, params))

        def step_envs(state: ProbeState, counters: jax.Array) -> tuple:
            leaves = map(restore_key, self.templates, state.leaves)
            draws = random_shares(SEED + 1, counters)
            actions = random_legal(draws, state.observations, self.action_count)
            observations, states, *scalars, info = jax.vmap(env.step, (0, 0, 0, None))(
                random_keys(SEED, counters), jax.tree.unflatten(structure, leaves), actions, params
            )
            rewards, terminated, truncated = (x.reshape(ENV_COUNT) for x in scalars)
            flags = terminated.astype(bool), jnp.logical_or(terminated, truncated)
            return pack_state(observations, states), rewards, *flags, info["final_observation"]

        self._step_envs = jax.jit(step_envs)
        self.initial_state: ProbeState = jax.device_get(jax.jit(reset_envs)())

    def step(self, state: ProbeState, counters: np.ndarray) -> ProbeStep:
        """Step every env. `counters[ENV_COUNT]` decides each env's key and action."""
        return ProbeStep(state, *jax.device_get(self._step_envs(state, counters.astype(np.int32))))

    def roll_out(self, state: ProbeState, step_count: int = STEP_COUNT) -> Iterator[ProbeStep]:
        for index in range(1, step_count + 1):
            yield (step := self.step(state, index * ENV_COUNT + np.arange(ENV_COUNT)))
            state = step.after


def _select_rows(condition: np.ndarray, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda x, y: np.where(condition, x.T, y.T).T, new, old)


def _flatten_rows(tree: Any) -> np.ndarray:
    rows = [np.float32(x).reshape(ENV_COUNT, -1) for x in jax.tree.leaves(tree)]
    return np.nan_to_num(np.concatenate(rows, 1), posinf=1e30, neginf=-1e30)


class EpisodeObserver:
    """Collects what a random rollout shows about the ends of episodes, and tests it further."""

    def __init__(self, probe: EnvProbe) -> None:
        self.probe, initial = probe, probe.initial_state
        self.increments: dict[int, list[np.ndarray]] = {
            index: []
            for index, (leaf, template) in enumerate(
                zip(initial.leaves, probe.templates, strict=True)
            )
            if leaf.size == ENV_COUNT and leaf.dtype.kind in "iuf" and not is_key(template)
        }
        """For each scalar of the state, its changes over the steps that did not end an episode."""
        self.survives_first_step: np.ndarray | None = None
        self.has_ended = np.zeros(ENV_COUNT, bool)
        self.before_first_end = self.before_last_end = self.last_state = initial

    def add_step(self, step: ProbeStep) -> None:
        for index, increments in self.increments.items():
            change = step.after.leaves[index].astype(float) - step.before.leaves[index]
            increments.append(change.ravel()[~step.done])
        if self.survives_first_step is None:
            self.survives_first_step = ~step.terminated
        if (is_first := step.done & ~self.has_ended).any():
            self.before_first_end = _select_rows(is_first, step.before, self.before_first_end)
        if step.done.any():
            self.before_last_end = _select_rows(step.done, step.before, self.before_last_end)
        self.has_ended, self.last_state = self.has_ended | step.done, step.after

    def _find_clocks(self) -> dict[int, float]:
        """Map the index of each leaf that changes equally on every step to that increment."""
        clocks = {}
        for index, increments in self.increments.items():
            changes = np.concatenate(increments)
            if self.probe.names[index] == "time" and not changes.size:  # gymnax's own counter
                clocks[index] = 1.0
            elif changes.size and changes[0] and np.allclose(changes, changes[0], 1e-2, 0):
                clocks[index] = changes.mean()
        return clocks

    def _set_time(self, state: ProbeState, clocks: dict[int, float], times: Any) -> ProbeState:
        """Return `state` with its clocks as they are after `times[ENV_COUNT]` steps."""
        leaves = list(state.leaves)
        for index, increment in clocks.items():
            initial = self.probe.initial_state.leaves[index]
            values = initial.flat[0] + increment * np.broadcast_to(times, ENV_COUNT)
            with np.errstate(invalid="ignore"):  # an unsigned clock wraps at time -1
                leaves[index] = values.astype(initial.dtype).reshape(initial.shape)
        return state._replace(leaves=leaves)

    def shows_time_left(self) -> bool:
        """Return whether the observation tells the last steps before the limit from all others.

        It repeats one first step with only the clocks changed. A periodic feature such as daylight,
        or one that saturates early, does not tell them apart.
        """
        probe, clocks, limit = self.probe, self._find_clocks(), self.probe.limit
        if limit >= NO_LIMIT or not clocks or not np.any(self.survives_first_step):
            return False
        env_index = np.argmax(self.survives_first_step)
        state = jax.tree.map(lambda x: x[[env_index] * ENV_COUNT], probe.initial_state)
        spread = np.linspace(-1, limit - 1, SPREAD_TIME_COUNT).astype(int)
        times = np.union1d(spread, np.arange(max(-1, limit - RECENT_TIME_COUNT), limit))[::-1]

        distances, last_observation = [], None
        for start in range(0, len(times), ENV_COUNT):
            batch = np.resize(times[start:], ENV_COUNT)
            counters = np.full(ENV_COUNT, ENV_COUNT + env_index)
            step = probe.step(self._set_time(state, clocks, batch), counters)
            if (step.terminated & (batch >= 0) & (batch < limit - 1)).any():
                return False  # this clock ends the episode itself, as fuel does
            observations = _flatten_rows(step.final_observations)
            last_observation = observations[0] if last_observation is None else last_observation
            distances.append(abs(observations - last_observation).max(1))
        distance = np.concatenate(distances)[: len(times)]
        earliest_match = times[distance <= 1e-3 * distance.max()].min()
        # A five-value env's final observation can equal the one before it.
        return bool(earliest_match >= max(0, limit - max(2, limit // 2)))

    def has_state_across_episodes(self) -> bool:
        """Return whether observations or rewards lastingly depend on earlier episodes.

        Two envs with different histories end an episode with the same key, and then get the same
        keys and actions. Their own keys, and integers that could be actions, are made equal.
        """
        probe, clocks = self.probe, self._find_clocks()
        pairs = (
            (self.before_first_end, probe.initial_state),
            (self.before_last_end, self.last_state),
        )
        early, late = (
            _select_rows(self.has_ended, ending, self._set_time(other, clocks, probe.limit - 1))
            for ending, other in pairs
        )
        late = jax.tree.map(lambda x: np.roll(x, 1, 0), late)
        for index, leaf in enumerate(early.leaves):
            if leaf.dtype == np.uint32 and leaf.ndim > 1:  # the data of a key
                late.leaves[index] = leaf
        first, second = (probe.step(state, np.arange(ENV_COUNT)) for state in (early, late))

        def could_be_action(leaf: np.ndarray) -> bool:
            return leaf.dtype.kind in "iu" and leaf.max(initial=0) < probe.action_count

        leaves = [
            x if could_be_action(x) and could_be_action(y) else y
            for x, y in zip(first.after.leaves, second.after.leaves, strict=True)
        ]
        results = []
        for state in (first.after, second.after._replace(leaves=leaves)):
            steps = list(probe.roll_out(state, PAIRED_STEP_COUNT))[-8:]
            results.append(_flatten_rows([(x.after.observations, x.rewards) for x in steps]))
        both_ended = first.done & second.done
        return not np.allclose(results[0][both_ended], results[1][both_ended], 1e-5, 1e-6)
