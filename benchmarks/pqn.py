"""PQN (Gallici et al., 2024), as Rejax runs it, with its authors' targets, networks and settings.

It has jaxlife's compiler options, and its convolution, which is several times as fast on a CPU as
XLA's own.
"""

from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState
from gymnax.wrappers import LegacyStepAPIWrapper

from jaxlife.agents.policy import Actor, Policy
from jaxlife.dqn.layers import Dense
from jaxlife.primitives import compiling

CHECKS = 10
PICTURES = {"num_envs": 128, "num_steps": 32, "num_minibatches": 32, "num_epochs": 2}
PICTURES |= {"td_lambda": 0.65, "learning_rate": 5e-4}
VECTORS = {"num_envs": 32, "num_steps": 64, "num_minibatches": 16, "num_epochs": 4}
VECTORS |= {"td_lambda": 0.95, "learning_rate": 1e-4}
VECTORS |= {"eps_end": 0.2, "exploration_fraction": 0.2}


class Network(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if x.ndim == 4:
            he = nn.initializers.he_normal()
            x = nn.relu(nn.LayerNorm()(Dense(16, side=3, kernel_init=he)(x)))
            x = nn.relu(nn.LayerNorm()(Dense(128, kernel_init=he)(x.reshape(len(x), -1))))
        else:
            for width in (256, 256):
                x = nn.relu(nn.LayerNorm()(Dense(width)(x)))
        return Dense(self.actions)(x)

    def take(self, observations: jax.Array, actions: jax.Array) -> jax.Array:
        return jnp.take_along_axis(self(observations), actions[:, None], 1)[:, 0]


def lambda_returns(rewards: Any, ended: Any, next_values: Any, gamma: Any, share: Any) -> jax.Array:
    """Peng's Q(λ), for arrays whose first axis is time. `share` is λ."""

    def earlier(later: jax.Array, step: tuple) -> tuple[jax.Array, jax.Array]:
        reward, is_last, next_value = step
        target = reward + gamma * ~is_last * ((1 - share) * next_value + share * later)
        return target, target

    return jax.lax.scan(earlier, next_values[-1], (rewards, ended, next_values), reverse=True)[1]


def train(name: str, seed: int, steps: int) -> Iterator[tuple[int, Policy]]:
    from rejax import PQN
    from rejax.networks import EpsilonGreedyPolicy

    env, params = gymnax.make(name)
    has_pictures = len(env.observation_space(params).shape) == 3
    settings, scale = (PICTURES, 1.0) if has_pictures else (VECTORS, 0.1)

    class Scaled(LegacyStepAPIWrapper):
        def step(self, *args: Any) -> tuple:
            obs, state, reward, *rest = super().step(*args)
            return obs, state, reward * scale, *rest

        def __deepcopy__(self, memo: Any) -> Any:  # Rejax copies its env, which this cannot survive
            return self

    class Mended(PQN):
        """Rejax 0.1.3 bootstraps from the value of the state two steps on."""

        def calculate_targets(self, rollout: Any, _: Any) -> jax.Array:
            following = rollout.next_q.max(2)
            return lambda_returns(
                rollout.reward, rollout.done, following, self.gamma, self.td_lambda
            )

    learner = Mended.create(env=Scaled(env), env_params=params, total_timesteps=steps, **settings)
    learner = learner.replace(agent=EpsilonGreedyPolicy(Network)(env.num_actions))
    rollouts = -(-steps // learner.iteration_size)
    updates = rollouts * learner.num_epochs * learner.num_minibatches
    rate = optax.linear_schedule(learner.learning_rate, 0, updates)
    optimiser = optax.chain(optax.clip_by_global_norm(10), optax.radam(rate))

    @jax.jit(compiler_options=compiling.options())
    def begin(key: jax.Array) -> Any:
        state = learner.init_state(key)
        trained = TrainState.create(apply_fn=(), params=state.q_ts.params, tx=optimiser)
        return state.replace(q_ts=trained)

    @jax.jit(compiler_options=compiling.options())
    def advance(state: Any, count: int) -> Any:
        return jax.lax.fori_loop(0, count, lambda _, s: learner.train_iteration(s), state)

    # Strong types from the start, or the second call would compile again.
    state = jax.tree.map(np.asarray, begin(jax.random.PRNGKey(seed)))
    actor = Actor(learner.agent.apply)
    for count in np.diff(np.linspace(0, rollouts, CHECKS + 1).round().astype(np.int32)):
        state = jax.block_until_ready(advance(state, count))
        yield int(state.global_step), Policy(actor, state.q_ts.params, env, params)
