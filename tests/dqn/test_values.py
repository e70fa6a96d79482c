"""Learned Q-values against true ones, for every objective under each default preset."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces

import jaxlife
from jaxlife import objectives
from jaxlife.dqn.observations import value_of
from tests.probes import Quiz

GAMMA, LIMIT, END = 0.75, 4, -1
# For each state and action: the next state, the reward, and the probability that it is paid.
# Actions differ only in start states, so that n-step returns do not depend on the policy.
TRANSITIONS = {
    "positive": [("positive end", 1, 1)] * 2,
    "positive end": [(END, 4, 1)] * 2,
    "negative": [("negative loop", -2, 1)] * 2,
    "negative loop": [("negative loop", -1, 1)] * 2,
    "large loop": [("large loop", 10, 1)] * 2,
    "choice": [(END, 20, 1), ("large loop", -2, 1)],
    "lottery": [(END, 20, 0.125)] * 2,
}
NAMES = list(TRANSITIONS)
STARTS = np.array([NAMES.index(x) for x in ("positive", "negative", "choice", "lottery")])
NEXT_STATES = np.array(
    [[END if x == END else NAMES.index(x) for x, *_ in row] for row in TRANSITIONS.values()]
)
REWARDS, PROBABILITIES = np.float32([[x[1:] for x in row] for row in TRANSITIONS.values()]).T.mT


@struct.dataclass
class GraphState(environment.EnvState):
    node: jax.Array


class GraphEnv(environment.Environment):
    """Follows `TRANSITIONS` for at most `LIMIT` steps."""

    default_params = environment.EnvParams(LIMIT)

    def __init__(self, is_image, shows_time):
        self.is_image, self.shows_time = is_image, shows_time

    def get_obs(self, state, params=None, key=None):
        time = jax.nn.one_hot(state.time * self.shows_time, LIMIT + 1)
        vector = jnp.concatenate([jax.nn.one_hot(state.node, len(NAMES)), time])
        return jnp.resize(vector, (6, 6, 1)) if self.is_image else vector

    def reset_env(self, key, params):
        state = GraphState(jnp.int32(0), jax.random.choice(key, STARTS))
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        node, reward, probability = (
            jnp.asarray(table)[state.node, action]
            for table in (NEXT_STATES, REWARDS, PROBABILITIES)
        )
        reward *= jax.random.uniform(key) < probability
        state = GraphState(state.time + 1, node)
        return self.get_obs(state), state, reward, node == END, {}

    def action_space(self, params):
        return spaces.Discrete(2)


@functools.cache
def make_env(is_image, shows_time):
    return GraphEnv(is_image, shows_time)


def compute_true_values(steps_left):
    """Return `[states, actions]` by value iteration, for a horizon of `steps_left`."""
    values = np.zeros(NEXT_STATES.shape)
    for _ in range(steps_left):
        next_values = np.where(NEXT_STATES == END, 0, values.max(1)[NEXT_STATES])
        values = REWARDS * PROBABILITIES + GAMMA * next_values
    return values


def expected_sarsa(apply, weights, target_weights, batch):
    """A user's objective. It evaluates the uniform policy, optimal after the first step."""
    next_values = apply(target_weights, batch.next_observations).mean(1)
    errors = value_of(apply(weights, batch.observations), batch.actions) - batch.returns
    return (errors - batch.discounts * next_values) ** 2, {}


OBJECTIVES = {name: {"objective": name} for name in objectives.BUILT_IN}
OBJECTIVES["munchausen"] |= {"temperature": 1e-3}  # so that its entropy bonus is negligible
OBJECTIVES["custom"] = {"objective": expected_sarsa}
PRESETS = [("vectors", False), ("vectors", True), ("pictures", True)]


@pytest.mark.extended
@pytest.mark.parametrize("shows_time", [False, True], ids=["truncated", "finite horizon"])
@pytest.mark.parametrize(("preset", "is_image"), PRESETS)
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_q_values_converge_to_the_true_ones(objective, preset, is_image, shows_time):
    env = make_env(is_image, shows_time)
    settings = {"steps": 100_000 if preset == "vectors" else 250_000, "gamma": GAMMA}
    settings |= {"epsilon_end": 1, "epsilon_hold": 1}  # every action is then taken often
    settings |= OBJECTIVES[objective] | {"evaluations": 0, "final_games": 0}
    run = jaxlife.train_agent(env, preset, progress=False, **settings)

    scale, numbers = run.config.learner.reward_scale, run.config.objective_numbers
    visited = [(node, 0) for node in STARTS] + [(NAMES.index("positive end"), 1)]
    visited += [(NAMES.index(f"{x} loop"), t) for x in ("negative", "large") for t in (1, 2, 3)]
    observations = np.stack([env.get_obs(GraphState(time, node)) for node, time in visited])
    expected = np.stack(
        [compute_true_values(LIMIT - t if shows_time else 200)[node] for node, t in visited]
    )
    if "alpha" in numbers:  # advantage learning widens each gap by this much
        gaps = expected.max(1, keepdims=True) - expected
        widened = np.minimum(gaps / (1 - numbers["alpha"]), numbers["largest_gap"] / scale)
        expected -= numbers["alpha"] * widened
    actual = run.policy.q_values(observations) / scale
    # The lottery's reward has a standard deviation of 6.6, so its value is the least exact.
    tolerances = np.array([0.8 if NAMES[node] == "lottery" else 0.4 for node, _ in visited])
    tolerances += 0.01 * abs(expected).max(1)
    np.testing.assert_array_less(abs(actual - expected).min(1), tolerances)
    # Advantage learning also widens the gaps that are only noise.
    np.testing.assert_array_less(
        abs(actual - expected).max(1), tolerances + 3 * ("alpha" in numbers)
    )


@pytest.mark.extended
@pytest.mark.parametrize("is_image", [False, True])
def test_users_objective_bootstraps_by_its_own_rule(is_image):
    # Action 1 pays 1, and every step is truncated. The uniform policy's values are 0.5 and 1.5.
    cards = np.ones((2, 6, 6, 1) if is_image else (2, 1))

    class FixedAnswer(Quiz):
        def step_env(self, key, state, action, params):
            return super().step_env(key, state.replace(card=jnp.int32(1)), action, params)

    settings = {"steps": 150_000, "gamma": 0.5, "reward_scale": 1, "evaluations": 0}
    run = jaxlife.train_agent(FixedAnswer(cards, ends=False), objective=expected_sarsa, **settings)
    assert run.config.preset == ("pictures" if is_image else "vectors")
    np.testing.assert_allclose(run.policy.q_values(cards[0]), [0.5, 1.5], atol=0.03)
