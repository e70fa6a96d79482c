"""What a run, a comparison or a study reports is what was trained and played."""

import csv
import functools
import json
import shutil

import numpy as np
import optax
import pytest

import jaxlife
from jaxlife import objectives, train
from jaxlife.agents.task import build_task
from jaxlife.config.own import Own
from jaxlife.runs import fingerprints
from tests.helpers import QUICK, TINY_LIFE, assert_same, differ, files_in, refusal, signal_at
from tests.probes import Quiz, Table, TableEnv

BRIEF = QUICK | {"steps": 1024, "final_games": 0}
QUIZ = Quiz(np.eye(2))


def scale_returns(apply, weights, target_weights, batch, factor=1):
    batch = batch._replace(returns=factor * batch.returns)
    return objectives.dqn(apply, weights, target_weights, batch)


COMPONENTS = {"env": QUIZ, "network": Table(2), "objective": scale_returns}


@pytest.fixture(scope="module")
def custom_run(tmp_path_factory):
    return jaxlife.train_agent(out=tmp_path_factory.mktemp("custom") / "run", **COMPONENTS | BRIEF)


@pytest.mark.parametrize(
    ("name", "make_component"),
    [
        ("optimizer", lambda x: optax.adam(optax.linear_schedule(1e-3, 0, 1000 * x))),
        ("objective", lambda x: functools.partial(scale_returns, factor=x)),
        ("loss", lambda x: lambda prediction, target: x * abs(prediction - target)),
        ("exploration", lambda x: lambda key, values, epsilon: (values + x * epsilon).argmax(1)),
        ("env", lambda x: Quiz(x * np.eye(2))),
        ("env_params", lambda x: QUIZ.default_params.replace(max_steps_in_episode=x)),
    ],
)
def test_fingerprint_tells_an_equal_object_from_a_changed_one(name, make_component):
    config = jaxlife.configure(QUIZ, hidden=(4,))
    owns = [Own(**{"env": QUIZ, name: make_component(x)}) for x in (2, 2, 3)]
    first, equal, changed = (
        fingerprints.compute_fingerprints(build_task(config, own), own, [name]) for own in owns
    )
    assert fingerprints.find_changed_components(first, equal) == []
    assert fingerprints.find_changed_components(first, changed) == [name]
    older = {name: first[name] | {"versions": "other", "hash": "other"}}
    assert fingerprints.find_changed_components(older, equal) == []


def test_resuming_with_another_objective_is_refused(custom_run):
    before = files_in(custom_run.folder)
    other = COMPONENTS | {"objective": functools.partial(scale_returns, factor=-1)}
    with pytest.raises(jaxlife.UsageError, match="another objective"):
        jaxlife.resume_training(custom_run.folder, steps=2048, **other)
    assert files_in(custom_run.folder) == before


def test_config_omits_the_settings_that_a_users_network_replaced(custom_run):
    stored = json.loads((custom_run.folder / "config.json").read_text())["settings"]
    for settings in (stored, custom_run.config.flat()):
        assert [settings[name] for name in ("scale_inputs", "hidden", "dueling")] == [None] * 3
    with pytest.raises(jaxlife.UsageError, match="`network=`"):
        jaxlife.train_agent(custom_run.config.replace(env="CartPole-v1"), objective=scale_returns)


@pytest.mark.extended
def test_run_with_its_own_network_and_env_is_compared_and_plotted(custom_run):
    expected = jaxlife.evaluate_policy(custom_run, 50).summary()
    by_run = jaxlife.compare_agents([custom_run, "random"], 50).summary()
    by_path = jaxlife.compare_agents([custom_run.folder, "random"], 50, env=QUIZ, network=Table(2))
    assert by_run == by_path.summary() and by_run[str(custom_run.folder)] == expected
    assert len(jaxlife.plot_runs([custom_run, "random"], measure="return").axes[0].lines) == 2


def test_random_policy_takes_an_env_by_name():
    policy = jaxlife.load_policy("random", env="CartPole-v1")
    assert 15 < jaxlife.evaluate_policy(policy, 100).means()["return"] < 30


@pytest.mark.parametrize("exception", [KeyboardInterrupt, ConnectionError])
def test_run_without_output_directory_survives_an_interruption(exception):
    def raise_error(row):
        raise ConnectionError

    def stop_iteration(row):
        raise StopIteration

    callback = signal_at(512) if exception is KeyboardInterrupt else raise_error
    with pytest.raises(exception, match="get_interrupted_run") as raised:
        jaxlife.train_agent(callback=callback, **COMPONENTS | BRIEF)
    run = jaxlife.get_interrupted_run()
    assert run is raised.value.run and [row["steps"] for row in run.metrics] == [512]
    stopped = jaxlife.train_agent(callback=stop_iteration, **COMPONENTS | BRIEF)
    assert_same(run.policy.weights, stopped.policy.weights)


@pytest.mark.extended
def test_best_member_is_selected_on_episodes_of_its_own():
    run = jaxlife.train_agent(**TINY_LIFE | {"seeds": 2, "steps": 640})
    for seed in (0, 1):
        tested = jaxlife.evaluate_policy(run.best, TINY_LIFE["final_games"], seed)
        assert differ(tested.games, run.evaluations[run.best_member].games)


@pytest.mark.extended
def test_pretrained_agent_is_marked_when_it_plays_another_rule(copy):
    record = json.loads((copy / "config.json").read_text())
    record["settings"] |= {"rule": "B36/S23"}
    (copy / "config.json").write_text(json.dumps(record))
    notes = jaxlife.compare_agents([copy, "life-best", "life-random"], 1).notes
    assert "rule=B3/S23" in notes["life-best"] and not notes["life-random"]


def test_baselines_with_one_label_are_all_drawn(life_run):
    sources = [life_run, "life-random", "life-one-step"]
    figure = jaxlife.plot_runs(sources, labels=["a"] * 3, measure="return")
    assert {"a", "a (2)", "a (3)"} <= {text.get_text() for text in figure.legends[0].get_texts()}


def test_init_from_keeps_the_objective_and_its_numbers(life_run):
    config = jaxlife.configure(init_from="snake-unaided")
    assert (config.learner.objective, config.learner.gamma) == ("advantage_learning", 0.995)
    assert config.objective_numbers == {"alpha": 0.9, "largest_gap": 0.3}
    assert config.learner.penalty_warmup == 0
    given = train.parse(["--init-from", "snake-unaided", "--alpha", "0.5"])[1]
    assert jaxlife.configure(**given).objective_numbers["alpha"] == 0.5
    assert jaxlife.configure(init_from="snake-unaided", objective="dqn").objective_numbers == {}
    assert jaxlife.configure(None, "best", init_from=life_run.folder).learner.objective == "dqn"


@pytest.mark.extended
def test_lengthened_sweep_keeps_its_names_and_its_epsilon_schedule(tmp_path):
    sweep = {"sweep": {"epsilon_fraction": (0.1, 0.9)}, "final_games": 2}
    jaxlife.train_agent(out=tmp_path, **COMPONENTS | BRIEF | sweep)
    run = jaxlife.resume_training(tmp_path, steps=3 * 1024, **COMPONENTS)
    assert run.summary().keys() == {"epsilon_fraction=0.1", "epsilon_fraction=0.9", "random"}
    assert [row["epsilon"] for row in run.metrics[2:]] == pytest.approx([0.01] * 10)


def make_study(env, agents):
    settings = {n: x for n, x in BRIEF.items() if n not in ("progress", "final_games")}
    del settings["learning_rate"]
    envs = {"probe": {"env": env, "network": Table(env.num_actions)}}
    return {"envs": envs, "settings": settings, "agents": agents, "seeds": 1, "games": 4}


@pytest.mark.extended
@pytest.mark.parametrize("first", [{}, {"optimizer": optax.sgd(0.1)}], ids=["added", "changed"])
def test_study_refuses_a_stored_run_of_another_optimizer(first, tmp_path):
    for _ in range(2):
        jaxlife.reproduce_study(make_study(QUIZ, {"agent": first}), tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(jaxlife.UsageError, match=r"other settings \(optimizer\)"):
        jaxlife.reproduce_study(make_study(QUIZ, {"agent": {"optimizer": optax.sgd(1)}}), tmp_path)
    assert_same(files_in(tmp_path), before)


@pytest.mark.extended
def test_benchmark_tests_all_agents_on_one_env_and_writes_no_formula(tmp_path):
    class Counting(TableEnv):
        measures = ("=1+1.5",)

        def step_env(self, key, state, action, params):
            *results, _ = super().step_env(key, state, action, params)
            return *results, {"=1+1.5": state.time + 1}

    agents = {"short": {"max_steps_in_episode": 5}, "plain": {}}
    jaxlife.reproduce_study(make_study(Counting([[(0, 1)]]), agents), tmp_path)
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [(row["measure"], float(row["mean"])) for row in rows] == [("'=1+1.5", 100)] * 3
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["probability_of_improvement"]["plain"]["short"]["value"] == 0.5


@pytest.mark.parametrize(
    ("agent", "cause"),
    [({"frames": 4}, "frames need"), ({"sight": 9, "preset": "nn-a"}, "same env")],
)
def test_study_refuses_a_wrong_agent_before_any_trains(agent, cause, tmp_path):
    study = {"envs": ["life"], "agents": {"wrong": agent, "right": {}}}
    with pytest.raises(jaxlife.UsageError, match=f"wrong: .*{cause}"):
        jaxlife.reproduce_study(study, tmp_path / "study")
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    "words",
    [
        "--env life --objective hl_gauss",
        "--env life --frames 4",
        "--env CartPole-v1 --architecture cnn",
        "--init-from life-best --hidden 8 8",
        "--env life --devices 64",
        "--env life --buffer-size 1000000000 --seeds 100",
        "--env life --num-processes 2",
        "--env life --out RUN",
        "--resume RUN",
    ],
)
def test_dry_run_gives_the_refusal_of_training(words, copy, capsys, monkeypatch):
    monkeypatch.chdir(copy.parent)
    monkeypatch.setattr("jaxlife.system.memory.free_on_host", lambda: 2**33)
    shutil.rmtree(copy / "checkpoints")
    words = [copy if word == "RUN" else word for word in words.split()]
    assert refusal(train.main, ["--dry-run", *words], capsys) == refusal(train.main, words, capsys)
