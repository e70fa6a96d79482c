"""Each adapter beside its suite's own `step`. These need the `suites` and `craftax` extras."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlife
from jaxlife import suites, train
from jaxlife.agents.policy import Actor, Policy
from jaxlife.agents.task import build_task
from jaxlife.config.own import Own
from jaxlife.dqn.observations import all_legal_actions
from tests.helpers import assert_close, assert_same, refusal, signal_at, without_timings

# Each `make_*_case` returns an env for the adapter, its params, and the unwrapped reference step.
# That gives the next state, the observation, the reward, `terminated`, `truncated` and metrics.


class CounterState(NamedTuple):
    key: Any
    total: Any
    count: Any


def make_counter_env():
    """A Jumanji env that is truncated after 4 steps. Its `total` is an integer only at reset."""
    from jumanji import Environment, specs, types

    class Counter(Environment):
        observation_spec = specs.Array((1,), float)
        action_spec = specs.DiscreteArray(2)

        def reset(self, key):
            return CounterState(key, 0, 0), types.restart(jnp.zeros(1, int))

        def step(self, state, action):
            state = CounterState(state.key, state.total + 0.25, state.count + 1)
            arguments = state.total, state.total[None]
            return state, jax.lax.cond(
                state.count == 4, types.truncation, types.transition, *arguments
            )

    return Counter()


def make_jumanji_case(name, wrapper=None):
    import jumanji.wrappers

    env = make_counter_env() if name == "counter" else jumanji.make(name)

    def step(key, state, action):
        state, now = env.step(state, action)
        terminated = now.last() & (now.discount == 0)
        extras = {f"extras/{name}": x for name, x in (now.extras or {}).items()}
        return state, now.observation, now.reward, terminated, now.last() & ~terminated, extras

    if wrapper is None:
        return env, None, step
    return jumanji.wrappers.Wrapper(getattr(jumanji.wrappers, wrapper)(env)), None, step


def make_pgx_case(name):
    import pgx

    env = pgx.make(name)

    def step(key, state, action):
        now = env.step(state.replace(observation=env.observe(state)), action, key)
        observation = {"observation": now.observation, "legal_action_mask": now.legal_action_mask}
        state = now.replace(observation=None)
        return state, observation, now.rewards[0], now.terminated, now.truncated, {}

    return env, None, step


def make_xminigrid_case(name, *wrapper_names):
    import xminigrid.wrappers

    env, params = xminigrid.make(name)
    wrapped = env
    for wrapper in (getattr(xminigrid.wrappers, name) for name in wrapper_names):
        wrapped = wrapper(wrapped)
        env = env if "AutoReset" in wrapper.__name__ else wrapper(env)

    def step(key, state, action):
        now = env.step(params, state, action)
        terminated = now.reward > 0
        return now, now.observation, now.reward, terminated, now.last() & ~terminated, {}

    return wrapped, params, step


def make_craftax_case(name, variant=None):
    from craftax.craftax_env import make_craftax_env_from_name

    env = make_craftax_env_from_name(name, auto_reset=variant == "auto-reset")
    params = env.default_params.replace(max_timesteps=150)

    def step(key, state, action):
        observation, state, reward, done, info = env.step_env(key, state, action, params)
        truncated = done & (state.player_health > 0) & (state.timestep == 150)
        metrics = {name: x for name, x in info.items() if name.startswith("Achievements/")}
        return state, observation, reward, done & ~truncated, truncated, metrics

    return env, params, step


# Each case, and whether random play meets termination and truncation in it.
CASES = {
    "jumanji Game2048-v1": (True, False),
    "jumanji Maze-v0": (True, False),
    "jumanji Knapsack-v1": (True, False),
    "jumanji Knapsack-v1 AutoResetWrapper": (True, False),
    "jumanji counter": (False, True),
    "jumanji counter AutoResetWrapper": (False, True),
    "jumanji counter VmapAutoResetWrapper": (False, True),
    "pgx 2048": (True, False),
    "pgx minatar-breakout": (True, False),
    "xminigrid MiniGrid-Empty-5x5": (True, True),
    "xminigrid MiniGrid-Empty-5x5 GymAutoResetWrapper DirectionObservationWrapper": (True, True),
    "xminigrid MiniGrid-Empty-5x5 DmEnvAutoResetWrapper": (True, True),
    "craftax Craftax-Classic-Symbolic-v1": (True, True),
    "craftax Craftax-Classic-Symbolic-v1 auto-reset": (True, True),
}
BRIEF = {"steps": 1024, "num_envs": 8, "batch_size": 8, "update_every": 8, "buffer_size": 256}
BRIEF |= {"learning_starts": 64, "log_every": 256, "evaluations": 0, "final_games": 3}


def make_case(description):
    suite, *arguments = description.replace("/", " ").split()
    return globals()[f"make_{suite}_case"](*arguments)


@pytest.mark.suites
@pytest.mark.parametrize("case", CASES)
def test_adapter_step_equals_the_suites_unwrapped_step(case):
    suite_env, suite_params, reference_step = make_case(case)
    env, reference_step = (
        suites.adapted(suite_env, suite_params)[0],
        jax.jit(jax.vmap(reference_step)),
    )
    step, random = jax.jit(jax.vmap(env.step)), np.random.default_rng(0)
    derive_keys = jax.jit(jax.vmap(lambda key: jax.random.key_data(jax.random.split(key)[0])))
    observations, state = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 6))
    endings = np.zeros(2, bool)

    def assert_rows_equal(rows, actual, expected):
        select_rows = functools.partial(jax.tree.map, lambda x: np.float64(x)[rows])
        assert_close(select_rows(actual), select_rows(expected))

    for keys in jax.random.split(jax.random.key(1), (260, 6)):
        legal = np.asarray(all_legal_actions(observations, env.num_actions))
        actions = (legal * random.random(legal.shape)).argmax(1).astype(np.int32)
        reference = jax.device_get(reference_step(derive_keys(keys), state.inner, actions))
        next_state, final_observations, *scalars, metrics = reference
        done, time = scalars[1] | scalars[2], np.asarray(state.time)

        observations, state, *actual, info = jax.device_get(step(keys, state, actions))
        assert_rows_equal(..., (info["final_observation"], actual), (final_observations, scalars))
        assert_rows_equal(~done, (observations, state.inner), (final_observations, next_state))
        assert_rows_equal(done, {name: info[name] for name in env.measures}, metrics)
        assert_same(state.time, np.where(done, 0, time + 1))
        endings |= np.any(scalars[1:], 1)
    assert tuple(endings) == CASES[case]


@pytest.mark.suites
def test_jumanji_field_that_starts_as_an_integer_accumulates_fractions():
    policy = jaxlife.load_policy("random", env=make_counter_env())
    assert jaxlife.evaluate_policy(policy, 2).means()["return"] == 2.5


@pytest.mark.suites
def test_craftax_subclass_terminates_by_its_own_rule_and_reports_achievements():
    class Brief(type(make_case("craftax Craftax-Classic-Symbolic-v1")[0])):
        def step_env(self, key, state, action, params):
            observation, state, reward, _, info = super().step_env(key, state, action, params)
            return observation, state, reward, jnp.bool_(True), info

    evaluation = jaxlife.evaluate_policy(jaxlife.load_policy("random", env=Brief()), 2)
    assert evaluation.summary()["causes"] == {"limit": 0, "terminated": 1}
    assert list(evaluation.means())[:3] == ["return", "length", "Achievements/collect_coal"]


@pytest.mark.suites
def test_seaquest_evaluation_ends_for_a_policy_that_never_dives():
    env, params = jaxlife.make("pgx/minatar-seaquest")
    actor = Actor(lambda _, x: jnp.zeros((len(x["observation"]), env.num_actions)))
    evaluation = jaxlife.evaluate_policy(Policy(actor, {}, env, params), 2)
    assert evaluation.summary()["causes"]["limit"] == 1


@pytest.mark.suites
def test_craftax_tells_its_time_limit_from_a_death():
    env = make_case("craftax/Craftax-Classic-Symbolic-v1")[0]
    short = env.default_params.replace(max_timesteps=3)
    games = jaxlife.evaluate_policy(jaxlife.load_policy("random", env=env, env_params=short), 2)
    assert games.summary()["causes"] == {"limit": 1, "terminated": 0}
    assert games.means()["length"] == 3


@pytest.mark.suites
@pytest.mark.parametrize("name", ["jumanji/Maze-v0", "pgx/2048", "xminigrid/MiniGrid-Empty-5x5"])
def test_a_run_resumes_and_loads_by_name_and_the_env_object_trains_alike(name, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        jaxlife.train_agent(name, out=tmp_path, callback=signal_at(512), **BRIEF)
    resumed = jaxlife.resume_training(tmp_path)
    assert_same(jaxlife.evaluate_policy(tmp_path, 3).games, resumed.evaluations[0].games)
    env, params = make_case(name)[0], getattr(jaxlife.make(name)[0], "own_params", None)
    by_object = jaxlife.train_agent(env, env_params=params, **BRIEF)
    assert without_timings(by_object.metrics) == without_timings(resumed.metrics)


@pytest.mark.suites
def test_codes_get_an_input_each():
    task = build_task(jaxlife.configure("xminigrid/MiniGrid-Empty-5x5"))
    assert task.parts[0].categories == range(13)
    assert task.weight_shapes["params"]["Dense_0"]["kernel"].shape == (7 * 7 * 2 * 13, 128)
    env = make_case("xminigrid MiniGrid-Empty-5x5 DirectionObservationWrapper")[0]
    parts = build_task(jaxlife.configure(env), Own(env)).parts
    assert [part.categories for part in parts] == [None, range(13)]


@pytest.mark.suites
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("pgx/chess", "2 players"),
        ("pgx/bridge_bidding", "download"),
        ("pgx/2049", "Did you mean '2048'"),
        ("jumanji/Tetris-v0", "several numbers"),
        ("jumanji/Sokoban-v0", "downloads"),
        ("jumanji/Maze-v0 --max-steps-in-episode 101", "after 100 steps"),
        ("xminigrid/XLand-MiniGrid-R1-9x9", "download"),
        ("craftax/Craftax-Classic-Pixels-v1", "pickle"),
    ],
)
def test_what_dqn_cannot_play_is_refused_with_the_reason(words, cause, tmp_path, capsys):
    assert cause in refusal(train.main, ["--out", tmp_path, "--env", *words.split()], capsys)


def test_a_missing_suite_is_refused_with_its_install_command(monkeypatch, capsys):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "pip install '.[pgx]'" in refusal(train.main, ["--dry-run", "--env", "pgx/none"], capsys)
