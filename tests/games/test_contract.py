"""What gymnax and jaxlife expect of an env, for every game in the table."""

import subprocess
import sys
import typing

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments.environment import Environment
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper

import jaxlife
from jaxlife.agents import contract
from jaxlife.agents.loading import shipped_agents
from jaxlife.agents.task import entry_for
from jaxlife.config import setting_names
from jaxlife.games import GAMES
from jaxlife.primitives.sparse import repeat, replace_where
from jaxlife.studies.plan import read_study
from tests.helpers import assert_same, batched_reset, batched_step, keys


@pytest.fixture(params=GAMES)
def game(request):
    return jaxlife.make(request.param)


def test_a_game_offers_what_shared_code_asks_for(game):
    env, params = game
    entry = entry_for(env)
    contract.checked_env(env, params)
    assert (entry.gymnax_id, entry.settings) == (env.name, type(env.settings))
    assert (len(env.action_names), env.causes[0]) == (env.num_actions, "limit")
    assert set(env.networks) <= set(
        typing.get_args(typing.get_type_hints(entry.network)["architecture"])
    )
    picture = env.render(env.reset(jax.random.key(0), params)[1], params, action=0)
    assert (picture.dtype, picture.shape[2]) == (np.uint8, 3)
    assert len(set(setting_names(entry))) == len(setting_names(entry))
    assert read_study(entry.name).env == entry.name
    assert {f"{entry.name}-best", f"{entry.name}-unaided"} <= shipped_agents().keys()


def random_steps(env, params, count):
    def tick(state, step_keys):
        actions = jax.random.randint(step_keys[0], (count,), 0, env.num_actions)
        outcome = jax.vmap(env.step, (0, 0, 0, None))(step_keys, state, actions, params)
        return outcome[1], outcome

    return jax.lax.scan(tick, batched_reset(env, params, 0, count)[1], keys(1, 30, count))[1]


@pytest.mark.parametrize("min_rounds_batch", [2**18, pytest.param(1, marks=pytest.mark.extended)])
def test_selecting_as_an_accelerator_does_gives_the_same_games(game, min_rounds_batch, monkeypatch):
    monkeypatch.setattr("jaxlife.primitives.sparse.MIN_ACCELERATOR_ROUNDS_BATCH", min_rounds_batch)
    env, params = game[0], game[1].replace(max_steps_in_episode=9)

    sparse, ways = random_steps(env, params, 200), []

    def as_on_an_accelerator(*args, cpu, default):
        ways.append(default)
        return default(*args)

    monkeypatch.setattr(jax.lax, "platform_dependent", as_on_an_accelerator)
    env = type("Uncached", (type(env),), {})()
    assert_same(random_steps(env, params, 200), sparse)
    assert ways
    assert (sparse[2] > 0).any()


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="needs an accelerator")
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("life", {}),
        ("life", {"kernel": "conv", "size": 33, "rule": "B36/S23"}),
        ("snake", {"observation": "streets"}),
        ("snake", {"observation": "lookahead", "size": 10, "obstacles": 11}),
        ("snake", {"observation": "grid", "foods": 5, "poisons": 5, "grow_at": (1, 3)}),
        ("snake", {"observation": "local", "size": 6, "foods": 9, "poisons": 2, "obstacles": 2}),
    ],
    ids=str,
)
def test_an_accelerator_plays_the_same_games_as_a_cpu(name, settings):
    env, params = jaxlife.make(name, **settings)

    def play(device):
        with jax.default_device(device):
            return jax.device_get(random_steps(env, params, 3000))

    def assert_alike(a, b):
        # Division rounds differently, which can move a reward's last bit or a scaled byte by 1.
        is_scaled = a.dtype == np.uint8 and b.max() == 255
        np.testing.assert_allclose(a * 1.0, b, rtol=1e-6 * (a.dtype.kind == "f"), atol=is_scaled)

    jax.tree.map(assert_alike, play(jax.devices()[0]), play("cpu"))


@pytest.mark.parametrize(("count", "mean"), [(0, 1), (1, 1), (2, 2.5), (3, 2.5), (1, 0.25)])
def test_selecting_repeats_as_often_as_counting_does(count, mean, monkeypatch):
    def digits():
        return repeat(jnp.int32(count), mean, lambda i, x: 10 * x + i + 1, jnp.int32(0))

    counted = digits()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, cpu, default: default(*args))
    assert digits() == counted == [0, 1, 12, 123][count]


def test_subclasses_that_hold_other_values_do_not_share_compiled_code():
    class Bonus(GAMES["snake"].env_class):
        def __init__(self, bonus):
            super().__init__()
            self.bonus = bonus

        def advance(self, *args):
            state, reward, *rest = super().advance(*args)
            return state, reward + self.bonus, *rest

    key = jax.random.key(0)
    assert [env.step(key, env.reset(key)[1], 0)[2] for env in (Bonus(1), Bonus(2))] == [1, 2]


def test_registered_with_gymnax(game):
    env, params = gymnax.make(game[0].name)
    assert isinstance(env, Environment)
    assert type(env) is type(game[0])
    obs, _ = env.reset(jax.random.PRNGKey(0))  # a raw key, and the default params
    assert env.observation_space(params).contains(obs)
    assert env.observation_space(params).shape == obs.shape


def test_nested_vmaps_with_batched_params_equal_single_steps(game):
    env, params = game
    limits = np.array([1, 2, 50])
    many = jax.vmap(lambda limit: params.replace(max_steps_in_episode=limit))(limits)
    step = jax.jit(jax.vmap(jax.vmap(env.step, (0, 0, 0, None))))
    _, states = jax.vmap(jax.vmap(env.reset, (0, None)))(keys(0, 3, 7), many)
    for t in range(4):
        actions, step_keys = np.random.default_rng(t).integers(3, size=(3, 7)), keys(t + 1, 3, 7)
        together = jax.device_get(step(step_keys, states, actions, many))
        for i in np.ndindex(3, 7):
            state, expected = jax.tree.map(lambda x, i=i: np.asarray(x)[i], (states, together))
            own = params.replace(max_steps_in_episode=int(limits[i[0]]))
            assert_same(env.step(step_keys[i], state, actions[i], own), expected)
        states = together[1]


def test_each_game_gets_a_new_start():
    env, params = jaxlife.make("life", max_steps_in_episode=1)
    obs, state = batched_reset(env, params, 0, 12)
    starts, step = [obs], batched_step(env)
    for t in range(5):
        obs, state, *_ = step(keys(t + 1, 12), state, np.zeros(12, int), params)
        starts.append(obs)
    assert len(np.unique(np.concatenate(starts), axis=0)) == 72


def test_actions_out_of_range_are_clipped(game):
    env, params = game
    key = jax.random.key(3)
    _, state = env.reset(key, params)
    for wild, clipped in ((-4, 0), (99, env.num_actions - 1)):
        assert_same(env.step(key, state, wild, params), env.step(key, state, clipped, params))


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"name": "life"},
        {"name": "life", "kernel": "conv"},
        {"name": "snake"},
        {"name": "snake", "observation": "lookahead", "foods": 2, "obstacles": 2, "grow_at": (3,)},
    ],
    ids=str,
)
def test_reset_and_step_agree_on_types(settings, x64):
    env, params = jaxlife.make(**settings)

    def reset_and_step():
        first = batched_reset(env, params, 0, 5)
        return first, batched_step(env)(keys(0, 5), first[1], jnp.zeros(5, int), params)[:2]

    jax.config.update("jax_enable_x64", x64)
    try:
        first, second = jax.eval_shape(reset_and_step)
    finally:
        jax.config.update("jax_enable_x64", False)
    assert first == second


def test_gymnax_wrappers(game):
    env, params = (
        LogWrapper(FlattenObservationWrapper(game[0])),
        game[1].replace(max_steps_in_episode=2),
    )
    obs, state = batched_reset(env, params, 0, 8)
    step, total = batched_step(env), 0
    for t in range(2):
        obs, state, reward, _, truncated, info = step(keys(t, 8), state, np.ones(8, int), params)
        total += reward
    assert obs.shape == (8, *env.observation_space(params).shape)
    assert truncated.any()
    np.testing.assert_allclose(info["returned_episode_returns"][truncated], total[truncated])


@pytest.mark.parametrize("needed", [0, 1, 10, 11, 640])
def test_on_a_cpu_work_follows_the_number_of_envs_in_need(needed):
    computed = []

    def compute(x):
        jax.debug.callback(computed.append, x)
        return -x

    values = np.arange(1, 641)
    mask = np.random.default_rng(0).permutation(640) < needed
    with jax.default_device("cpu"):
        result = jax.vmap(lambda m, x: replace_where(m, x, compute, x))(mask, values)
    np.testing.assert_array_equal(result, np.where(mask, -values, values))
    jax.effects_barrier()
    assert needed <= len(computed) < needed + 10


def test_a_bare_import_and_the_help_leave_jax_alone():
    code = """
import sys, jaxlife
assert [name for name in sys.modules if name.startswith("jaxlife")] == ["jaxlife"]
import jaxlife.train, jaxlife.compare, jaxlife.watch
for env in ("life", "snake", "CartPole-v1"):
    jaxlife.train.parse(["--env", env])
assert not {"jax", "numpy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
