"""Seeds, sweeps, devices and other platforms."""

import re

import gymnax
import jax
import numpy as np
import pytest

import jaxlife
from jaxlife.agents.evaluation import Request, evaluate_together, seating_for
from jaxlife.agents.statistics import summarise
from jaxlife.agents.task import build_task
from jaxlife.dqn import parallel
from jaxlife.games import GAMES
from jaxlife.primitives import compiling
from jaxlife.runs.evaluator import SELECTION_SEED
from jaxlife.runs.trainer import Trainer
from tests.helpers import (
    QUICK,
    TINY_LIFE,
    assert_close,
    assert_same,
    differ,
    several_devices,
    without_timings,
)
from tests.probes import Quiz

SHORT = TINY_LIFE | {"steps": 640, "evaluations": 0}


@pytest.mark.extended
def test_a_member_of_eight_seeds_matches_that_seed_alone(tmp_path):
    run = jaxlife.train_agent(out=tmp_path, seeds=8, seed=10, **SHORT)
    alone = jaxlife.train_agent(seed=15, **SHORT)
    assert_close(run.policies[5].weights, alone.policy.weights)
    assert all(
        differ(a.weights, b.weights) for i, a in enumerate(run.policies) for b in run.policies[:i]
    )
    assert_same(jaxlife.load_policy(tmp_path / "members/5").weights, run.policies[5].weights)

    lengths = [evaluation.means()["length"] for evaluation in run.evaluations]
    expected = {"mean": np.mean(lengths), "ci95": 2.3646 * np.std(lengths, ddof=1) / 8**0.5}
    assert run.summary()["agent"]["length"] == pytest.approx(expected, rel=1e-4)
    compared = jaxlife.compare_agents(tmp_path, 20).summary()
    expected = summarise([jaxlife.evaluate_policy(policy, 20) for policy in run.policies])
    assert compared == {str(tmp_path): expected}
    assert run.summary()["agent"]["seed_means"]["length"] == lengths
    assert "each seed's return: " in run.table()
    assert "ended by " in run.table()
    with pytest.raises(jaxlife.UsageError, match="members/0"):
        jaxlife.load_policy(tmp_path)
    with pytest.raises(jaxlife.UsageError, match="one member"):
        jaxlife.resume_training(tmp_path / "members/5")


@pytest.mark.extended
def test_members_that_take_turns_at_a_large_batch_learn_as_they_would_alone():
    settings = SHORT | {"batch_size": parallel.LARGE_BATCH, "final_games": 0}
    both = jaxlife.train_agent(seeds=2, seed=3, **settings).policies
    assert_close(both[1].weights, jaxlife.train_agent(seed=4, **settings).policy.weights)
    assert differ(both[0].weights, both[1].weights)


@pytest.mark.extended
@several_devices
def test_a_sweep_reaches_the_envs_of_each_member_on_each_device(tmp_path):
    sweep = {"density": (0, 0.4), "learning_rate": (1e-9, 1e-2)}
    run = jaxlife.train_agent(out=tmp_path, sweep=sweep, devices=2, **SHORT)
    assert [row["length"] == 1 for row in run.metrics] == [True, True, False, False]
    assert differ(run.policies[2].weights, run.policies[3].weights)
    assert jaxlife.load_policy(tmp_path / "members/1").env_params.density == 0
    returns = [point["return"]["mean"] for point in run.summary().values()]
    assert returns[:4] == sorted(returns[:4], reverse=True)
    assert run.evaluations[run.best_member].merit() == returns[0]
    assert run.best is run.policies[run.best_member]
    assert run.summary()["random density=0"]["length"]["mean"] == 1
    assert run.summary()["random density=0.4"]["length"]["mean"] > 5
    lines = run.table().splitlines()
    named = next(i for i, x in enumerate(lines) if x.startswith("density=0.4 learning_rate=0.01"))
    assert lines[named + 1].endswith(str(tmp_path / "members/3"))


@several_devices
def test_devices_play_different_games_and_hold_equal_weights():
    trainer = Trainer(jaxlife.configure(devices=4, **SHORT))
    trainer.start()
    while not trainer.advance():
        pass
    for array in jax.tree.leaves(trainer.state.agent):
        assert all(np.array_equal(shard.data, array) for shard in array.addressable_shards)
    assert (
        len(
            {
                np.asarray(shard.data).tobytes()
                for shard in trainer.state.ring.steps.addressable_shards
            }
        )
        == 4
    )
    ring_bytes = sum(array.nbytes for array in jax.tree.leaves(trainer.state.ring)) // 4
    assert trainer.memory.alias_size_in_bytes >= ring_bytes


@pytest.mark.parametrize("env", GAMES)
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_on_an_accelerator_nothing_inside_a_tick_waits_for_the_host(env, platform):
    traced = Trainer(jaxlife.configure(env, num_envs=4096, precision="bfloat16")).traced()
    module = traced.lower(lowering_platforms=(platform,)).compiler_ir()
    program = str(module)
    for trace_of_the_host in ("callback", "infeed", "outfeed", "xf64>", "<f64>"):
        assert trace_of_the_host not in program
    # A loop of known length compares its counter with a constant; so does a choice of platform.
    conditions = re.findall(r"\n\s*cond \{(.*?)\} do \{", program, re.DOTALL)
    assert sum("stablehlo.constant" not in condition for condition in conditions) == 1
    choices = re.findall(r'(%\w+)\S* = "stablehlo.case"\((%\w+)', program)
    by_platform = {result for result, index in choices if index.startswith("%c")}
    assert all(index.startswith("%c") or index in by_platform for _, index in choices)


def test_only_a_gpu_gets_compiler_options_and_the_users_flags_win(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert compiling.options() == {}
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert compiling.options()["xla_gpu_autotune_level"] == 0
    assert compiling.compiling(jax.jit(abs).trace(-2)).result()(-2) == 2  # XLA knows each name
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=4")
    assert "xla_gpu_autotune_level" not in compiling.options()


def test_one_program_for_all_evaluations_is_compiled_before_the_first_step(monkeypatch):
    events = []

    def noting(traced):
        events.append("compile")
        return compiling.compiling(traced)

    monkeypatch.setattr("jaxlife.agents.evaluation.compiling", noting)
    monkeypatch.setattr("jaxlife.agents.task._make_sharing_key", lambda *_: None)
    sizes = {"evaluations": 2, "evaluation_games": 3, "final_games": 7, "log_every": 320}
    jaxlife.train_agent(callback=lambda row: events.append("row"), **SHORT | sizes)
    assert events == ["compile", "row", "row"]


@pytest.mark.extended
def test_tables_side_by_side_as_on_an_accelerator_give_the_same_results(monkeypatch):
    sizes = {"evaluations": 2, "evaluation_games": 3, "final_games": 7, "log_every": 320}
    settings = SHORT | sizes | {"sweep": {"density": (0.2, 0.5)}, "keep_best": True}
    in_turn = jaxlife.train_agent(**settings)
    assert len(in_turn.random_play) == 2
    for name, density in zip(in_turn.random_play, (0.2, 0.5), strict=True):
        policy = jaxlife.load_policy("life-random", **in_turn.config.rules | {"density": density})
        request = Request(policy, 7, SELECTION_SEED)
        (expected,) = evaluate_together([request], seating_for(policy, 7))
        assert_same(in_turn.random_play[name].games, expected.games)
    monkeypatch.setattr("jaxlife.agents.evaluation._is_on_a_cpu", lambda: False)
    together = jaxlife.train_agent(**settings)
    assert together.summary() == in_turn.summary()
    assert without_timings(together.metrics) == without_timings(in_turn.metrics)


@pytest.mark.parametrize("env", [*GAMES, "CartPole-v1"])
def test_defaults_widen_with_the_envs_and_give_way_to_the_user(env):
    configs = [jaxlife.configure(env, num_envs=n) for n in (1, 100, 512, 4096, 5000, 65_536)]
    for config in configs:
        learner = config.learner
        assert learner.num_envs <= 6 * learner.update_every
        assert learner.replay_rows >= learner.n_step + 8
        assert learner.warmup_rows * learner.num_envs < config.run.steps / 10
    assert configs[-1].learner.batch_size >= 8 * configs[0].learner.batch_size
    assert configs[-1].run.steps > configs[0].run.steps
    assert jaxlife.configure(env, num_envs=4096, steps=500_000).learner.update_every < 600
    given = {"steps": 1000, "batch_size": 7, "update_every": 9, "learning_rate": 0.5, "polyak": 1}
    assert given.items() <= jaxlife.configure(env, num_envs=65_536, **given).flat().items()
    assert jaxlife.configure(env, num_envs=65_536, buffer_size=600).learner.batch_size <= 600
    assert jaxlife.configure(env, num_envs=3000, devices=3).learner.batch_size % 3 == 0


def test_the_study_presets_do_not_follow_the_envs():
    for env, preset in (("life", "nn-c"), ("snake", "classic")):
        usual = jaxlife.configure(env, preset)
        assert jaxlife.configure(env, preset, num_envs=4096) == usual.replace(num_envs=4096)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("settings", "measure", "least"),
    [
        ({"env": "life", "num_envs": 512, "steps": 200_000}, "length", 470),
        ({"env": "snake", "size": 6, "num_envs": 512, "steps": 500_000}, "score", 30),
    ],
    ids=["life", "snake"],
)
def test_both_games_learn(settings, measure, least):
    run = jaxlife.train_agent(evaluations=0, final_games=64, **settings)
    assert run.summary()["agent"][measure]["mean"] > least


@pytest.mark.slow
@pytest.mark.parametrize("env", ["life", "snake"])
@pytest.mark.parametrize("num_envs", [1, 65_536])
def test_defaults_beat_random_play_at_the_extremes(env, num_envs):
    summary = jaxlife.train_agent(env, num_envs=num_envs, evaluations=0, final_games=256).summary()
    assert summary["agent"]["return"]["mean"] > summary["random"]["return"]["mean"] + 100


@pytest.mark.parametrize(
    "settings",
    [TINY_LIFE, pytest.param({"env": "CartPole-v1"} | QUICK, marks=pytest.mark.extended)],
    ids=["life", "gymnax"],
)
def test_run_with_another_seed_and_rate_compiles_nothing_and_equals_a_fresh_one(
    settings,
):
    settings = settings | {"steps": 640, "final_games": 4}
    changes = {"seed": 5, "learning_rate": 0.02, "gamma": 0.8, "steps": 1280}
    first = jaxlife.train_agent(**settings)
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    shared = jaxlife.train_agent(**settings | changes)
    assert not [name for name in events if "backend_compile" in name or "to_mlir" in name]
    assert differ(first.policy.weights, shared.policy.weights)

    env = jaxlife.make(settings["env"], **vars(first.config.game))[0]  # an object is never shared
    fresh = jaxlife.train_agent(**settings | changes | {"env": env})
    assert any("to_mlir" in name for name in events)
    assert_same(fresh.policy.weights, shared.policy.weights)


def test_env_that_a_user_registered_is_traced_again_for_each_run():
    gymnax.register("tests/Quiz-v0", Quiz)
    try:
        first, second = (build_task(jaxlife.configure("tests/Quiz-v0")) for _ in range(2))
    finally:
        gymnax.registered_envs.remove("tests/Quiz-v0")
    assert first.actor is not second.actor
    first, second = (build_task(jaxlife.configure("CartPole-v1")) for _ in range(2))
    assert first.actor is second.actor
