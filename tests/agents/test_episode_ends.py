"""Time limits, episodes that never end, and wrappers that change an env's data."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import environment, spaces
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper, StickyActionWrapper
from gymnax.wrappers.purerl import GymnaxWrapper

import jaxlife
from jaxlife.agents.playback import moments_of
from jaxlife.agents.survey import Survey
from jaxlife.agents.task import build_task
from jaxlife.config import Config
from jaxlife.config.own import Own
from jaxlife.primitives.episodes import NO_LIMIT
from tests.helpers import QUICK, assert_close, mean_of
from tests.probes import Quiz


class WaitingEnv:
    """A five-value env. Waiting pays 0.3, and stopping pays 1 and ends the episode."""

    def __init__(self, observe=lambda count, limit: limit - count, limit=5):
        self.observe, self.default_params = observe, environment.EnvParams(limit)

    def get_observation(self, state, params):
        return jnp.float32(self.observe(state["count"], params.max_steps_in_episode)).reshape(-1)

    def reset(self, key, params):
        return self.get_observation(state := {"count": jnp.int32(0)}, params), state

    def step(self, key, state, action, params):
        done = (action == 1) | (state["count"] + 1 >= params.max_steps_in_episode)
        state = {"count": jnp.where(done, 0, state["count"] + 1)}
        return self.get_observation(state, params), state, jnp.where(action, 1.0, 0.3), done, {}

    def action_space(self, params):
        return spaces.Discrete(2)


def make_survey(env, **settings):
    config = Config.from_flat({"env": "custom", "preset": "vectors"} | settings)
    return Survey(build_task(config, Own(env)))


CLOCKS = {
    "time left": (lambda count, limit: limit - count, 5, True),
    "time left of two steps": (lambda count, limit: limit - count, 2, True),
    "fraction of a long episode": (lambda count, limit: count / limit, 100_000, True),
    "one-hot time": (lambda count, limit: jax.nn.one_hot(count, 60), 50, True),
    "coarse gauge": (lambda count, limit: count * 10 // limit, 500, True),
    "last-step flag": (lambda count, limit: count >= limit - 1, 500, True),
    "constant": (lambda count, limit: 1, 5, False),
    "parity": (lambda count, limit: count % 2, 50, False),
    "daylight": (lambda count, limit: jnp.cos(count % 300 / 300 * np.pi), 10_000, False),
    "first-step flag": (lambda count, limit: count == 0, 50, False),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_time_limit_is_terminal_only_if_observation_shows_time_left(name):
    observe, limit, expected = CLOCKS[name]
    assert make_survey(WaitingEnv(observe, limit)).is_limit_terminal() == expected


@pytest.mark.extended
@pytest.mark.parametrize(
    ("name", "expected"),
    [(name, True) for name in ("DiscountingChain-bsuite", "MetaMaze-misc")]
    + [(f"{game}-MinAtar", False) for game in ("Asterix", "Breakout", "Freeway", "SpaceInvaders")]
    + [(name, False) for name in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Catch-bsuite")],
)
def test_time_limits_of_gymnax_envs_are_classified(name, expected):
    assert make_survey(gymnax.make(name)[0]).is_limit_terminal() == expected


def test_at_time_limit_overrides_the_detection():
    assert not make_survey(WaitingEnv(), at_time_limit="bootstrap").is_limit_terminal()
    assert make_survey(Quiz(), at_time_limit="terminate").is_limit_terminal()


@pytest.mark.extended
def test_agent_waits_until_the_last_step_of_a_visible_limit_also_after_resuming(tmp_path):
    jaxlife.train_agent(WaitingEnv(), steps=50_000, evaluations=0, final_games=0, out=tmp_path)
    run = jaxlife.resume_training(tmp_path, env=WaitingEnv(), steps=200_000)
    assert jaxlife.evaluate_policy(run, 1).means()["return"] == pytest.approx(2.2)
    assert_close(run.policy.q_values([1.0]) / 0.1, np.array([0.3, 1]), 0.03)


@pytest.mark.extended
def test_discounting_chain_reaches_its_optimum_by_default():
    run = jaxlife.train_agent("DiscountingChain-bsuite", evaluations=0, final_games=4)
    assert mean_of(run) == pytest.approx(1.1)


@pytest.mark.extended
def test_episode_without_limit_is_truncated_in_evaluation_and_playback():
    class Endless(Quiz):
        default_params = environment.EnvParams(NO_LIMIT)

        def render(self, state, params, action=None):
            return np.zeros((1, 1, 3), np.uint8)

    env = Endless(ends=False)
    run = jaxlife.train_agent(env, **QUICK | {"steps": 256, "final_games": 3})
    assert run.evaluations[0].games["length"].tolist() == [10_000] * 3
    assert "(3 games, 3 truncated)" in run.table()
    *_, last = moments_of(run.policy, 0, 0)
    assert (last.step, last.cause) == (10_000, "limit")


class RunningMean(GymnaxWrapper):
    """Subtracts a moving average of the observations, which outlasts an episode if `persists`."""

    def __init__(self, env, persists=True, starts_at_zero=True):
        super().__init__(env)
        self.persists, self.starts_at_zero = persists, starts_at_zero

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        mean = observation * (not self.starts_at_zero)
        return observation - mean, (state, mean)

    def step(self, key, state, action, params):
        observation, inner, reward, *flags, info = self._env.step(key, state[0], action, params)
        info |= {"final_observation": info["final_observation"] - state[1]}
        mean = state[1] * (self.persists | ~(flags[0] | flags[1]))
        return observation - mean, (inner, 0.99 * mean + 0.01 * observation), reward, *flags, info


class ScaledObservation(GymnaxWrapper):
    def __init__(self, env, scales_final):
        super().__init__(env)
        self.final_scale = 3 if scales_final else 1

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return 3 * observation, state

    def step(self, key, state, action, params):
        observation, *rest, info = self._env.step(key, state, action, params)
        final = self.final_scale * info["final_observation"]
        return 3 * observation, *rest, info | {"final_observation": final}


CARTPOLE, MOUNTAIN_CAR = (gymnax.make(name)[0] for name in ("CartPole-v1", "MountainCar-v0"))


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (RunningMean(Quiz([[5.0], [6.0]])), "running mean"),
        (RunningMean(CARTPOLE, starts_at_zero=False), "running mean"),
        (LogWrapper(RunningMean(MOUNTAIN_CAR)), "running mean"),
        (ScaledObservation(CARTPOLE, scales_final=False), "final_observation"),
    ],
)
def test_wrapper_that_would_corrupt_results_is_refused(env, cause, tmp_path):
    with pytest.raises(jaxlife.UsageError, match=cause):
        jaxlife.train_agent(env, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "env",
    [
        RunningMean(CARTPOLE, persists=False),
        ScaledObservation(StickyActionWrapper(LogWrapper(CARTPOLE), 0.25), scales_final=True),
        ScaledObservation(FlattenObservationWrapper(Quiz(extra=lambda: jax.random.key(3))), True),
    ],
)
def test_harmless_wrapper_is_accepted_without_warning(env, log):
    make_survey(env).validate_wrappers()
    assert not log.records


@pytest.mark.extended
def test_leaf_that_is_an_integer_only_at_reset_keeps_its_fractions():
    class Accumulating(WaitingEnv):
        def reset(self, key, params):
            return jnp.zeros(1, int), {"total": 0, "count": 0}

        def step(self, key, state, action, params):
            total, done = state["total"] + 0.25, state["count"] == 3
            state = {"total": jnp.where(done, 0, total), "count": (state["count"] + 1) % 4}
            return state["total"][None], state, total, done, {}

    run = jaxlife.train_agent(Accumulating(), gamma=0, reward_scale=1, **QUICK)
    assert mean_of(run) == 2.5
    totals = np.arange(4)[:, None] / 4
    assert_close(run.policy.q_values(totals), np.tile(totals + 0.25, 2), 0.03)
