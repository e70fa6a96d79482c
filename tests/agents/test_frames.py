"""`frames`, the older five-value step, and what a run says when it has not learned."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import environment
from gymnax.wrappers import LegacyStepAPIWrapper

import jaxlife
from jaxlife.agents.contract import checked_env
from jaxlife.agents.frames import Frames
from jaxlife.agents.playback import moments_of
from tests.helpers import QUICK, assert_same, keys, mean_of, signal_at, without_timings
from tests.probes import Quiz, TableEnv

# Action 0 goes round three places. Action 1 stays, but in the last place it ends the game.
ROUND = TableEnv([[(1, 1), (0, 0)], [(2, 2), (1, 0)], [(0, 3), (-1, 9)]])
LIMIT = environment.EnvParams(5)
ACTIONS = np.random.default_rng(0).integers(2, size=80)


class HiddenQuiz(Quiz):
    """Shows its card for one step, and asks for it two steps later. Action 2 is never legal."""

    num_actions = 3
    default_params = environment.EnvParams(9)

    def get_obs(self, state, params=None, key=None):
        card = jnp.where(state.time == 0, 2.0 * state.card - 1, 0)
        return {"card": card[None], "time": state.time, "action_mask": jnp.arange(3) < 2}

    def step_env(self, key, state, action, params):
        is_asked, state = state.time == 2, state.replace(time=state.time + 1)
        return self.get_obs(state), state, 1.0 * (is_asked & (action == state.card)), is_asked, {}

    def render(self, state, params, action=None):
        return np.full((2, 2, 3), 50 * int(state.time), np.uint8)


class OldStep:
    """As gymnax before 1.1: one flag, and the last observation is lost."""

    def __init__(self, env):
        self.env, self.reset, self.action_space = env, env.reset, env.action_space
        self.default_params = LIMIT

    def step(self, key, state, action, params):
        obs, state, reward, terminated, truncated, _ = self.env.step(key, state, action, params)
        return obs, state, reward, terminated | truncated, {}


def played(env):
    """Each step's observation, reward, two flags, and last observation if the game ended."""
    step, (_, state), steps = jax.jit(env.step), env.reset(jax.random.key(0), LIMIT), []
    for key, action in zip(keys(1, len(ACTIONS)), ACTIONS, strict=True):
        obs, state, reward, *flags, info = jax.device_get(step(key, state, action, LIMIT))
        steps.append((obs, reward, *flags, info["final_observation"] if flags[1] > flags[0] else 0))
    return steps


def test_frames_are_those_of_a_list_that_each_game_starts_anew():
    first = np.eye(3)[0]
    history, endings = [(-1, first)] * 3, set()
    for action, plain, framed in zip(ACTIONS, played(ROUND), played(Frames(ROUND, 3)), strict=True):
        obs, _, terminated, truncated, last = plain
        assert_same(plain[1:4], framed[1:4])
        if truncated and not terminated:
            assert_same(framed[4], as_frames([*history, (action, last)]))
        history = [(-1, obs)] * 3 if terminated or truncated else [*history, (action, obs)]
        assert_same(framed[0], as_frames(history))
        endings.add((bool(terminated), bool(truncated)))
    assert endings >= {(True, False), (False, True)}


def as_frames(history):
    actions, observations = zip(*history[-3:], strict=True)
    return {"actions": np.array(actions), "observations": np.array(observations)}


@pytest.mark.extended
def test_frames_solve_what_needs_memory_and_a_run_without_them_says_so(tmp_path, log):
    settings = QUICK | {"steps": 8192, "progress": True, "epsilon_hold": 1}
    assert mean_of(jaxlife.train_agent(HiddenQuiz(), **settings)) < 0.6
    assert "not clearly better than random play" in log.text and "--frames 8" in log.text
    log.clear()

    settings |= {"frames": 3}
    run = jaxlife.train_agent(HiddenQuiz(), **settings)
    assert mean_of(run) == 1 and "random play" not in log.text
    with pytest.raises(KeyboardInterrupt):
        jaxlife.train_agent(HiddenQuiz(), out=tmp_path, callback=signal_at(2048), **settings)
    resumed = jaxlife.resume_training(tmp_path, env=HiddenQuiz())
    assert without_timings(resumed.metrics) == without_timings(run.metrics)

    loaded = jaxlife.load_policy(tmp_path, env=HiddenQuiz())
    for game in range(4):
        moments = list(moments_of(loaded, 0, game))
        assert [int(x.state.time) for x in moments] == [0, 1, 2, 3]
        assert moments[2].action == moments[2].state.card and moments[2].values[2] == -np.inf


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "snake", "size": 6, "window": 3, "timer": 3},
        {"env": "life", "architecture": "cnn", "size": 8, "sight": 8, "max_steps_in_episode": 9},
        {"env": "Breakout-MinAtar", "crop": 7, "max_steps_in_episode": 9},
    ],
    ids=lambda settings: settings["env"],
)
@pytest.mark.extended
def test_any_env_takes_frames(settings, tmp_path):
    brief = QUICK | {"steps": 512, "final_games": 4, "frames": 12, "n_step": 2, "candidates": 4}
    run = jaxlife.train_agent(out=tmp_path, **brief | settings)
    assert_same(jaxlife.evaluate_policy(tmp_path, 4).games, run.evaluations[0].games)
    assert len(jaxlife.compare_agents([tmp_path, "random"], 4).rows()) == 2


def test_afterstates_refuse_frames():
    with pytest.raises(jaxlife.UsageError, match="frames need the mlp"):
        jaxlife.train_agent("life", frames=2)


@pytest.mark.parametrize("older", [OldStep, LegacyStepAPIWrapper])
def test_five_values_give_the_same_endings_and_last_observations_as_six(older):
    assert_same(played(checked_env(older(ROUND), LIMIT)), played(ROUND))


@pytest.mark.extended
def test_an_env_with_five_values_trains_as_with_six():
    env, settings = gymnax.make("CartPole-v1")[0], QUICK | {"steps": 1024, "final_games": 0}
    runs = [
        jaxlife.train_agent(
            x, env_params=env.default_params.replace(max_steps_in_episode=15), **settings
        )
        for x in (env, OldStep(env))
    ]
    assert_same(*(run.policy.weights for run in runs))
