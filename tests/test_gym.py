import os
import pickle
import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

import jaxlife
import jaxlife.envs
from jaxlife.gym import GameEnv
from jaxlife.primitives.inline import Inline


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["jaxlife/Life-v0", "jaxlife/Snake-v0"])
def test_gymnasiums_checker_passes_and_wild_actions_are_errors(name):
    env = gymnasium.make(name, render_mode="rgb_array").unwrapped
    check_env(env)
    for action in (-1, env.action_space.n, 0.5):
        with pytest.raises(jaxlife.UsageError, match="one integer from 0"):
            env.step(action)


def test_the_last_step_shows_the_game_that_ended():
    env = gymnasium.make("jaxlife/Snake-v0", observation="coordinates", size=4)
    env.reset(seed=0)
    env.step(0)
    obs, reward, terminated, truncated, info = env.step(0)
    assert (obs[7:9].tolist(), reward, terminated, truncated, info["cause"]) == (
        [2, 3],
        -5,
        True,
        False,
        1,
    )


def test_the_vector_env_resets_on_the_next_step_and_follows_its_seed():
    envs = gymnasium.make_vec("jaxlife/Life-v0", 5, max_steps_in_episode=2)
    assert envs.metadata["autoreset_mode"] == gymnasium.vector.AutoresetMode.NEXT_STEP
    first, _ = envs.reset(seed=1)
    assert envs.observation_space.contains(first)
    assert len(np.unique(first, axis=0)) == 5
    assert not np.array_equal(envs.reset()[0], first)
    assert np.array_equal(envs.reset(seed=1)[0], first)

    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
    envs.reset(seed=1)
    envs.step(np.arange(5))
    last, rewards, terminated, truncated, info = envs.step(np.arange(5))
    lived = truncated & ~terminated
    assert lived.any()
    assert (last[:, 8:12, 8:12].sum((1, 2)) == rewards)[lived].all()
    assert (info["episode"]["l"][lived] == 2).all()
    fresh, rewards, terminated, truncated, _ = envs.step(np.arange(5))
    assert not (rewards.astype(bool) | terminated | truncated)[lived].any()
    assert not np.array_equal(fresh, first)


@pytest.mark.parametrize(
    ("name", "count", "settings"),
    [
        ("Life", 400, {"max_steps_in_episode": 9}),
        ("Life", 100, {"kernel": "conv", "density": 0.7}),
        ("Snake", 2000, {"size": 6}),
        (
            "Snake",
            400,
            {"size": 8, "observation": "lookahead", "obstacles": 3, "foods": 9, "poisons": 2},
        ),
    ],
)
def test_a_few_games_in_turn_equal_many_side_by_side(name, count, settings):
    few, many = (gymnasium.make_vec(f"jaxlife/{name}-v0", n, **settings) for n in (5, count))
    assert [envs._batch.programs.is_small for envs in (few, many)] == [True, False]
    np.testing.assert_equal(few.reset(seed=3)[0], many.reset(seed=3)[0][:5])
    endings = 0
    for actions in np.random.default_rng(0).integers(few.single_action_space.n, size=(30, count)):
        outcome = few.step(actions[:5])
        np.testing.assert_equal(outcome, jax.tree.map(lambda x: x[:5], many.step(actions)))
        endings += (outcome[2] | outcome[3]).sum()
    assert endings >= 5


@pytest.mark.parametrize("count", [None, 16])
@pytest.mark.parametrize("name", ["jaxlife/Life-v0", "jaxlife/Snake-v0"])
def test_a_few_games_step_as_one_kernel(name, count):
    env = gymnasium.make_vec(name, count) if count else gymnasium.make(name).unwrapped
    env.reset(seed=0)
    env.step(actions := np.zeros(count or (), np.int32))
    program = env._batch.programs.step.program.lower(env._batch.carry, actions).compile()
    entry = program.as_text().partition("ENTRY")[2]
    assert (entry.count("xla_cpu_small_call"), entry.count(" while(")) == (1, 0)
    assert entry.count(" fusion(") <= 2


@pytest.mark.extended
def test_gymnasium_puts_nothing_on_the_default_device():
    """A second CPU device stands in for a GPU that another library's learner needs."""
    code = """
import jax, gymnasium, jax._src.interpreters.pxla as pxla
card, run = jax.devices()[1], pxla.ExecuteReplicated.__call__
jax.config.update("jax_default_device", card)
def checked(program, *args):
    assert card not in program._local_devices, program.name
    return run(program, *args)
pxla.ExecuteReplicated.__call__ = checked
import jaxlife.envs
for name in ("jaxlife/Life-v0", "jaxlife/Snake-v0"):
    for count in (1, 2000):
        envs = gymnasium.make_vec(name, count, render_mode="rgb_array" if count == 1 else None)
        envs.reset(), envs.step(envs.action_space.sample()), envs.render()
assert not [x for x in jax.live_arrays() if card in x.devices()]
"""
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"JAX_PLATFORMS": "cpu"}
    )


def test_a_step_that_cannot_be_one_kernel_still_runs():
    count = Inline(lambda places: jnp.zeros(4, jnp.int32).at[places].add(1))
    for _ in range(2):
        assert count(np.array([3, 1, 3], np.int32)).tolist() == [0, 1, 0, 2]


def lifetime(env):
    env.reset(seed=0)
    return next(t for t in range(1, 999) if np.any(env.step(env.action_space.sample())[3]))


def test_gymnasiums_time_limit_owns_the_limit(monkeypatch):
    name, immortal = "jaxlife/Life-v0", {"rule": "B3/S012345678", "size": 8, "sight": 8}
    for limit, steps in (
        ({}, 500),
        ({"max_episode_steps": 510}, 510),
        ({"max_steps_in_episode": 9}, 9),
    ):
        env = gymnasium.make(name, **immortal | limit)
        aware = gymnasium.wrappers.TimeAwareObservation(gymnasium.make(env.spec))
        vector = gymnasium.make_vec(name, 2, **immortal | limit)
        assert [lifetime(x) for x in (env, aware, vector)] == [steps] * 3
    with pytest.raises(jaxlife.UsageError, match="pass max_episode_steps=510"):
        gymnasium.make(name, max_steps_in_episode=510)

    def skipping():
        return gymnasium.wrappers.MaxAndSkipObservation(GameEnv("life", **immortal), 4)

    monkeypatch.setitem(
        gymnasium.registry, "Mine-v0", EnvSpec("Mine-v0", skipping, max_episode_steps=100)
    )
    assert lifetime(gymnasium.make("Mine-v0")) == 100


def test_a_vector_env_takes_a_seed_for_each_game():
    envs, single = gymnasium.make_vec("jaxlife/Life-v0", 3), gymnasium.make("jaxlife/Life-v0")
    first = envs.reset(seed=[7, None, np.int64(3)])[0]
    np.testing.assert_equal(first[::2], [single.reset(seed=seed)[0] for seed in (7, 3)])
    with pytest.raises(jaxlife.UsageError, match="2 seeds for 3 envs"):
        envs.reset(seed=[1, 2])


def test_a_vector_env_may_be_of_any_size():
    envs = gymnasium.make_vec("jaxlife/Snake-v0", 8192, size=4)
    envs.reset(seed=0)
    assert [envs.step(np.zeros(8192, int))[2].all() for _ in range(2)] == [False, True]


def test_a_pickled_env_plays_on():
    env = gymnasium.make("jaxlife/Snake-v0", observation="coordinates")
    env.reset(seed=0)
    env.step(1)
    twin = pickle.loads(pickle.dumps(env))
    for action in (0, 2, 0):
        np.testing.assert_equal(twin.step(action), env.step(action))
    np.testing.assert_equal(twin.reset(), env.reset())


def test_reset_starts_from_a_board_and_refuses_other_options():
    board = np.random.default_rng(0).integers(2, size=(50, 50))
    for env in (gymnasium.make("jaxlife/Life-v0"), gymnasium.make_vec("jaxlife/Life-v0", 2)):
        assert (env.reset(options={"board": board})[0] == board[15:35, 15:35]).all()
        with pytest.raises(jaxlife.UsageError, match="no option 'bord'"):
            env.reset(options={"bord": board})
        with pytest.raises(jaxlife.UsageError, match="50×50"):
            env.reset(options={"board": board[1:]})
