"""The DQN: act, store, sample and update, in one loop that never leaves the device.

Start at `step`. For one seed on one device, `jax.jit(learner.run)` is all there is to it;
`parallel.py` maps the same function over seeds and devices.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import lax

from jaxlife.dqn import exploration, replay, schedules
from jaxlife.dqn.batches import Sampler
from jaxlife.dqn.codec import Codec
from jaxlife.dqn.exploration import Exploration
from jaxlife.dqn.observations import count_of, only_legal, value_of
from jaxlife.dqn.schedules import Clock
from jaxlife.dqn.tally import Tally
from jaxlife.primitives.episodes import Episodes, Outcome, begin, measures_of, play
from jaxlife.primitives.hashing import fold_key, split_key
from jaxlife.primitives.sparse import repeat
from jaxlife.settings.agent import LearnerNumbers, LearnerSettings

DEVICES = "devices"  # the name of the axis over which envs and batches are split


@struct.dataclass
class Numbers(LearnerNumbers):  # type: ignore[misc]  # Flax freezes it
    """`LearnerNumbers` as a pytree, with the update rule's `own`."""

    own: dict[str, Any] = struct.field(default_factory=dict)


class Learned(NamedTuple):
    """What every device holds a copy of."""

    weights: Any
    target_weights: Any
    optimiser: Any
    key: jax.Array  # raw key data, from which each tick derives its own
    ticks: jax.Array
    games: jax.Array  # finished so far, counted only as far as `epsilon_games`


class State(NamedTuple):
    """The names of these fields, and of theirs, are the keys of a checkpoint."""

    agent: Learned
    games: Episodes
    ring: replay.Ring


@dataclass(frozen=True, eq=False)
class Learner:
    env: Any
    actions: int
    network: nn.Module
    codec: Codec
    settings: LearnerSettings
    sample: Sampler
    objective: Callable
    """The update rule, as those in `jaxlife.objectives`."""
    figures: tuple[str, ...] = ()
    """The names of those that it gives."""
    devices: int = 1
    can_truncate: bool = True
    """False spares the env its `final_observation`, where no game can reach the time limit."""
    is_limit_terminal: bool = False
    """Whether replay stores a truncated step as terminal, so that no target bootstraps past it."""
    is_aided: bool = False
    """Whether the env's `info` holds `coaching`, a further reward, and flags a `head_start`."""
    optimizer: optax.GradientTransformation | None = None
    """In place of Adam and its falling rate."""
    exploration: Exploration | None = None
    """In place of ε-greedy."""

    def init(self, key_data: jax.Array, env_params: Any, first_weights: Any = None) -> State:
        """The whole first state. `first_weights` replace the network's own, by collection."""
        envs = self.settings.num_envs
        network_key, later_key, env_keys = _split(key_data, 2, envs)
        games = begin(self.env, env_params, env_keys)
        first = jax.tree.map(lambda part: part[:1], games.observations)
        weights = {**self.network.init(network_key, first), **(first_weights or {})}
        optimiser = self._optimizer.init(weights["params"])
        key = jax.random.key_data(later_key)
        agent = Learned(weights, weights, optimiser, key, jnp.uint32(0), jnp.int32(0))
        return State(agent, games, replay.empty(self.codec, self.settings.replay_rows, envs))

    def run(
        self,
        state: State,
        tally: Tally,
        numbers: Numbers,
        env_params: Any,
        clock: Clock,
        ticks: Any,
    ) -> tuple[State, Tally]:
        """`ticks` steps of all envs. The count is traced, so one program serves a whole run."""

        def tick(_: jax.Array, carry: tuple) -> tuple:
            state, tally, clock = carry
            state, clock, sums = self.step(state, clock, numbers, env_params)
            return state, tally.add([sums[name] for name in self.tallied]), clock

        return lax.fori_loop(jnp.int32(0), ticks, tick, (state, tally, clock))[:2]

    def step(
        self, state: State, clock: Clock, numbers: Numbers, env_params: Any
    ) -> tuple[State, Clock, dict[str, jax.Array]]:
        """One step of all envs and the updates that it earns, with sums for the log."""
        (agent, games, ring), settings = state, self.settings
        act_key, key = split_key(agent.key, 2)
        key = fold_key(fold_key(key, self._device), agent.ticks)
        sample_key, env_keys = _split(key, 1, len(games.lengths))
        later, updates = schedules.tick(settings, clock)

        # Act.
        seen = games.observations
        values = self.q_values(agent.weights, seen)
        epsilon = schedules.epsilon(settings, numbers, clock.progress, agent.games)
        actions = self.act(act_key, agent.ticks, seen, values, epsilon)
        games, outcome = play(self.env, env_params, env_keys, games, actions)
        sums = self._sums(seen, value_of(values, actions), outcome)

        # Store.
        penalty = schedules.penalty_scale(numbers, agent.ticks * jnp.float32(settings.num_envs))
        weighing = dataclasses.replace(numbers, penalty_scale=penalty)
        ring = self.store(ring, clock.head, seen, values, actions, outcome, weighing, agent.weights)

        def learn(index: jax.Array, carry: tuple) -> tuple:
            agent, totals = carry

            # Sample.
            batch = self.sample(ring, fold_key(sample_key, index), later, numbers)

            # Update.
            gradient, means = self._over_devices(lax.pmean, self.gradient(agent, batch, numbers))
            means["gradient_norm"] = optax.tree.norm(gradient)
            rate = schedules.learning_rate(numbers, clock.progress)
            polyak = schedules.polyak(settings, numbers, clock, index)
            agent = self.update(agent, gradient, means["loss"], rate, polyak, numbers)
            return agent, totals + jnp.stack([means[name] for name in self.of_updates])

        most = settings.num_envs / settings.update_every
        agent, totals = repeat(updates, most, learn, (agent, jnp.zeros(len(self.of_updates), "f")))
        sums |= dict(zip(self.of_updates, totals, strict=True))
        finished = jnp.minimum(agent.games + sums["endings"], settings.epsilon_games or 0)
        agent = agent._replace(ticks=agent.ticks + 1, games=finished)
        return State(agent, games, ring), later, sums

    def q_values(self, weights: Any, observations: Any) -> jax.Array:
        """-inf for an action that is not legal."""
        values: Any = self.network.apply(weights, observations)
        chex.assert_shape(values, (count_of(observations), self.actions))
        return only_legal(values.astype(jnp.float32), observations)

    def act(self, key: Any, tick: Any, seen: Any, values: jax.Array, epsilon: Any) -> jax.Array:
        if self.exploration is not None:
            key = fold_key(fold_key(key, self._device), tick)
            return exploration.kept_legal(self.exploration, key, seen, values, epsilon)
        envs = self._device * len(values) + jnp.arange(len(values))
        keys = exploration.held_keys(self.settings, key, envs, tick)
        epsilons = exploration.spread_out(self.settings, epsilon, envs)
        return exploration.epsilon_greedy(keys, seen, values, epsilons)

    def store(
        self,
        ring: replay.Ring,
        head: jax.Array,
        seen: Any,
        values: jax.Array,
        actions: jax.Array,
        outcome: Outcome,
        numbers: Numbers,
        weights: Any = None,
    ) -> replay.Ring:
        rewards = weighed(outcome.rewards, outcome.terminated, numbers)
        rewards += outcome.info["coaching"] if self.is_aided else 0
        rewards *= numbers.reward_scale
        chosen, best = value_of(values, actions), values.max(1)
        is_terminal = outcome.ended if self.is_limit_terminal else outcome.terminated
        steps = replay.Steps(actions, rewards, is_terminal, chosen, best)
        ring = replay.write(ring, head, self.codec.encode(seen), steps)
        if self.is_limit_terminal or not self.can_truncate:
            return ring
        cut_off = outcome.truncated & ~outcome.terminated
        final = outcome.info["final_observation"]
        if self.settings.stored_targets:  # or only priorities use it, and the last value will do
            best = repeat(
                jnp.int32(cut_off.any()), 1, lambda *_: self.q_values(weights, final).max(1), best
            )
        return replay.write_final(ring, head, cut_off, self.codec.encode(final), best)

    def gradient(self, agent: Learned, batch: replay.Transitions, numbers: Numbers) -> tuple:
        """The gradient of the loss; and the means of the loss and of the rule's figures."""
        judge = agent.target_weights if self.settings.target_network else agent.weights

        def loss(params: Any) -> tuple[jax.Array, dict[str, jax.Array]]:
            weights = agent.weights | {"params": params}
            losses, figures = self.objective(
                self.network.apply, weights, judge, batch, **numbers.own
            )
            is_step = batch.weights > 0  # and not a row that holds only a final observation
            means = {
                n: jnp.where(is_step, x, 0).sum() / is_step.sum().clip(1)
                for n, x in figures.items()
            }
            mean = jnp.where(is_step, batch.weights * losses, 0).mean()
            return mean, means | {"loss": mean}

        return jax.grad(loss, has_aux=True)(agent.weights["params"])

    def update(
        self, agent: Learned, gradient: Any, loss: Any, rate: Any, polyak: Any, numbers: Numbers
    ) -> Learned:
        """Only `params` are trained. Flax's other collections stay as they began."""
        gradient, _ = optax.clip_by_global_norm(numbers.max_gradient_norm).update(gradient, ())
        params = agent.weights["params"]
        changes, optimiser = optax.with_extra_args_support(self._optimizer).update(
            gradient, agent.optimiser, params, value=loss
        )
        if self.optimizer is None:
            changes = jax.tree.map(lambda direction: -rate * direction, changes)
        params = optax.apply_updates(params, changes)
        following = optax.incremental_update(params, agent.target_weights["params"], polyak)
        return agent._replace(
            weights=agent.weights | {"params": params},
            target_weights=agent.target_weights | {"params": following},
            optimiser=optimiser,
        )

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        """Adam's learning rate is traced, so `update` applies it."""
        adam = optax.scale_by_radam() if self.settings.radam else optax.scale_by_adam()
        return self.optimizer or adam

    @property
    def of_updates(self) -> tuple[str, ...]:
        return "loss", "gradient_norm", *self.figures

    @property
    def tallied(self) -> tuple[str, ...]:
        """The names of a `Tally`'s sums, in order."""
        totals = (f"total {name}" for name in ("return", "length", *measures_of(self.env)))
        return *self.of_updates, "mean_q", "reward_per_step", "steps", "misfits", "games", *totals

    def _sums(self, seen: Any, values: jax.Array, outcome: Outcome) -> dict[str, jax.Array]:
        # A game with a head start is not the game whose results are reported.
        is_real = ~outcome.info["head_start"] if self.is_aided else jnp.ones_like(outcome.ended)
        counts = outcome.ended & is_real
        totals = {f"total {name}": jnp.where(counts, x, 0) for name, x in outcome.totals.items()}
        sums = {name: x.sum(dtype=jnp.float32) for name, x in totals.items()}
        flags = {"games": counts, "steps": is_real, "endings": outcome.ended}
        sums |= {name: x.sum(dtype=jnp.int32) for name, x in flags.items()}
        sums |= {"reward_per_step": (outcome.rewards * is_real).sum(), "mean_q": values.sum()}
        sums["misfits"] = self.codec.misfits(seen, jnp.bool_(True)) + self.codec.misfits(
            outcome.info["final_observation"], outcome.truncated & ~outcome.terminated
        )
        return self._over_devices(lax.psum, sums)

    @property
    def _device(self) -> Any:
        return lax.axis_index(DEVICES) if self.devices > 1 else 0

    def _over_devices(self, combine: Callable, values: Any) -> Any:
        return combine(values, DEVICES) if self.devices > 1 else values


def weighed(rewards: Any, terminated: Any, numbers: LearnerNumbers) -> jax.Array:
    """A game's rewards as the learner takes them, before `reward_scale`."""
    rewards = jnp.clip(rewards, numbers.reward_floor, numbers.reward_ceiling)
    return rewards * jnp.where(terminated & (rewards < 0), numbers.penalty_scale, 1)


def _split(key: jax.Array, singles: int, envs: int) -> list[jax.Array]:
    """Some single keys, and then an array with a key for each env."""
    keys = split_key(key, singles + envs)
    return [*keys[:singles], keys[singles:]]
