"""Studies on any envs, and their statistics."""

import csv
import json

import numpy as np
import pytest

import jaxlife
from jaxlife import objectives
from jaxlife.api.launching import launch
from jaxlife.studies import aggregates
from jaxlife.studies.plan import read_study
from tests.helpers import QUICK, files_in, signal_at
from tests.probes import Quiz, Table

ONE = [np.array([0.0, 0.2, 0.4, 0.6]), np.array([0.8, 1.0, 1.2, 9.0])]
OTHER = [np.array([0.2, 0.5]), np.array([0.0, 0.1])]
SETTINGS = {name: x for name, x in QUICK.items() if name not in ("progress", "final_games")}
HASTY = {"learning_rate": 0.2, "reward_scale": 1, "epsilon_end": 0.9}


def test_the_statistics_are_those_worked_out_by_hand():
    assert aggregates.interquartile_mean(ONE) == pytest.approx((0.4 + 0.6 + 0.8 + 1.0) / 4)
    # On the first env, ONE wins 3 of the 8 pairs and ties 1. On the second it wins all.
    assert aggregates.chance_of_improvement(ONE, OTHER) == pytest.approx((3.5 / 8 + 1) / 2)
    assert aggregates.chance_of_improvement(OTHER, ONE) == pytest.approx(1 - 0.71875)


def test_the_bootstrap_draws_within_each_env():
    # The sorted runs are always a, b, 5, 5, so the statistic is (the larger of a and b + 5) / 2.
    # Drawn from all four runs alike, it would reach 0 and 5.
    scores = [np.array([0.0, 1.0]), np.array([5.0, 5.0])]
    found = aggregates.with_interval(aggregates.interquartile_mean, scores)
    assert found == {"value": 3, "low": 2.5, "high": 3}
    alone = aggregates.with_interval(aggregates.interquartile_mean, [np.ones(1), np.ones(1)])
    assert alone == {"value": 1, "low": None, "high": None}


@pytest.mark.extended
def test_a_benchmark_from_python_with_own_parts_goes_on_after_a_stop(tmp_path, monkeypatch):
    def backwards(apply, weights, target_weights, batch):
        return objectives.dqn(
            apply, weights, target_weights, batch._replace(returns=-batch.returns)
        )

    cards = np.eye(2)
    study = {
        "envs": {"quiz": {"env": Quiz(cards)}, "unpaid": {"env": Quiz(cards, pay=0.0)}},
        "settings": SETTINGS | {"steps": 1024, "network": Table(2)} | HASTY,
        "agents": {"plain": {}, "backwards": {"objective": backwards, "seeds": 3}},
        "seeds": 2,
        "games": 50,
    }
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="same command"):
        stopping = lambda plan, out, *_: launch(plan, out, signal_at(512), False)  # noqa: E731
        patch.setattr("jaxlife.studies.work.launch", stopping)
        jaxlife.reproduce_study(study, tmp_path)
    report = jaxlife.reproduce_study(study, tmp_path).read_text()
    assert "No agent beat random play on unpaid" in report and "env: 2 to 3" in report

    results = json.loads((tmp_path / "results.json").read_text())
    quiz = results["envs"]["quiz"]["agents"]
    assert (quiz["plain"]["seeds"], quiz["backwards"]["seeds"]) == ([1, 1], [0, 0, 0])
    below = -quiz["random"]["mean"] / (1 - quiz["random"]["mean"])
    means = {name: x["value"] for name, x in results["interquartile_mean"].items()}
    assert means == pytest.approx({"plain": 1, "backwards": below})
    assert results["probability_of_improvement"]["backwards"]["plain"]["value"] == 0.25
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert len(rows) == 12 and float(rows[2]["normalised"]) == pytest.approx(below)

    before = files_in(tmp_path / "runs")
    assert jaxlife.reproduce_study(study, tmp_path).read_text() == report
    assert files_in(tmp_path / "runs") == before


def test_an_agents_settings_win_over_an_envs_and_those_over_the_shared():
    envs = {"Catch-bsuite": {"gamma": 0.5, "frames": 2}, "small": {"env": "snake", "size": 6}}
    agents = {"a": {}, "b": {"gamma": 0.7}}
    study = read_study({"envs": envs, "settings": {"gamma": 0.3}, "agents": agents})
    found = {name: study.config(name).learner.gamma for name in study.trials}
    assert found == {"Catch-bsuite.a": 0.5, "Catch-bsuite.b": 0.7, "small.a": 0.3, "small.b": 0.7}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"envs": []}, "give either"),
        ({"env": "life"}, "give either"),
        ({"envs": ["Pendulum-v1"]}, "agent a on Pendulum-v1: .*continuous"),
        ({"envs": {"=1+1": {"env": "life"}}}, "becomes a file's name"),
        ({"agents": {"random": {}}}, "becomes a file's name"),
        ({"agents": {"a": {"env": "life"}}}, "under `envs`"),
        ({"baselines": ["life-random"]}, "study of one game"),
    ],
    ids=str,
)
def test_a_wrong_benchmark_is_refused(change, cause):
    with pytest.raises(jaxlife.UsageError, match=cause):
        read_study({"envs": ["Catch-bsuite"], "agents": {"a": {}}} | change)


def test_plot_gives_each_env_its_own_panel(life_run):
    quiz = jaxlife.train_agent(Quiz(), **QUICK | {"steps": 1024, "final_games": 0})
    figure = jaxlife.plot_runs([life_run, quiz, "life-random"])
    assert [axis.get_title() for axis in figure.axes] == ["life", "custom"]
    assert [round(axis.get_xlim()[1] / 1.03) for axis in figure.axes] == [6400, 1024]
