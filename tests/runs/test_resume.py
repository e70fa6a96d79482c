import errno
import json
import os
import shutil
import signal

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import jaxlife
from jaxlife.dqn import schedules
from jaxlife.errors import Stopped, TrainingError
from jaxlife.runs import evaluator
from jaxlife.runs.trainer import Trainer
from jaxlife.storage import checkpoints, files
from tests.helpers import (
    TINY_LIFE,
    assert_same,
    rows_in,
    several_devices,
    signal_at,
    without_timings,
)


def saved(run):
    return sorted(int(path.name) for path in (run / "checkpoints").iterdir())


def assert_as_unbroken(run, unbroken):
    assert_same(jaxlife.load_policy(run).weights, unbroken.policy.weights)
    assert without_timings(rows_in(run)) == without_timings(unbroken.metrics)


def test_the_folder_holds_what_the_manual_says(life_run):
    names = {path.name for path in life_run.folder.iterdir()} - {".lock"}
    assert names == {
        "config.json",
        "metrics.jsonl",
        "weights.safetensors",
        "checkpoints",
        "evaluation.json",
        "curves.png",
    }
    assert saved(life_run.folder) == [4800, 6400]
    assert [row["steps"] for row in life_run.metrics if "eval_length" in row] == [3200, 6400]
    arrays = ocp.StandardCheckpointer().restore(life_run.folder / "checkpoints/6400/state")
    boards = np.unpackbits(np.asarray(arrays["games.states.board"]), -1, 12, "little")
    assert_same(boards[..., 2:10, 2:10], arrays["games.observations"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_run_goes_on_exactly(number, life_run, tmp_path):
    with pytest.raises(Stopped, match=f"--resume {tmp_path}"):
        jaxlife.train_agent(out=tmp_path, callback=signal_at(1280, number), **TINY_LIFE)
    assert saved(tmp_path) == [1280]
    assert jaxlife.evaluate_policy(jaxlife.load_policy(tmp_path), 20).means()["length"] > 1
    jaxlife.resume_training(tmp_path)
    assert_as_unbroken(tmp_path, life_run)


def test_ctrl_c_in_the_closing_evaluation_says_how_to_finish(copy, life_run, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    (copy / "evaluation.json").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(evaluator, "evaluate_together", interrupted)
        with pytest.raises(KeyboardInterrupt, match=f"closing evaluation.*--resume {copy}"):
            jaxlife.resume_training(copy)
    jaxlife.resume_training(copy)
    assert json.loads((copy / "evaluation.json").read_text()) == life_run.summary()


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(copy, life_run, log):
    paths = [path for path in (copy / "checkpoints/6400").rglob("*") if path.is_file()]
    largest = max(paths, key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    with (copy / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 70')
    jaxlife.resume_training(copy)
    assert "checkpoints/6400 is damaged: using 4800" in log.text
    assert_as_unbroken(copy, life_run)


def test_with_every_checkpoint_damaged_nothing_is_touched(copy):
    for manifest in copy.glob("checkpoints/*/manifest.json"):
        manifest.write_text("[]")
    with pytest.raises(jaxlife.UsageError, match="every checkpoint is damaged"):
        jaxlife.resume_training(copy)
    assert saved(copy) == [4800, 6400]


def test_a_full_disk_loses_no_checkpoint(copy, life_run, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    shutil.rmtree(copy / "checkpoints/6400")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(TrainingError, match=r"No space.*--resume"):
            jaxlife.resume_training(copy)
    assert rows_in(copy)[-1]["steps"] >= 4800
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "manifest_for", full)
        with pytest.raises(TrainingError, match="No space"):
            jaxlife.resume_training(copy)
    assert saved(copy) == [4800]
    jaxlife.resume_training(copy)
    assert_as_unbroken(copy, life_run)


def test_a_folder_in_use_is_refused(copy):
    with files.owning(copy), pytest.raises(jaxlife.UsageError, match="another process"):
        jaxlife.resume_training(copy)


@pytest.mark.extended
@several_devices
def test_a_checkpoint_resumes_on_another_number_of_devices(copy, life_run):
    assert_same(jaxlife.resume_training(copy, devices=2).policy.weights, life_run.policy.weights)
    shutil.rmtree(copy / "checkpoints/6400")
    assert jaxlife.resume_training(copy, devices=2).metrics[-1]["steps"] == 6400
    assert jax.tree.leaves(jaxlife.load_policy(copy).weights)[0].devices() == {jax.devices()[0]}


def test_edited_settings_that_do_not_fit_the_checkpoint_are_refused(copy):
    record = json.loads((copy / "config.json").read_text())
    record["settings"]["buffer_size"] *= 2
    (copy / "config.json").write_text(json.dumps(record))
    with pytest.raises(jaxlife.UsageError, match="does not fit"):
        jaxlife.resume_training(copy)


@pytest.mark.parametrize("boundary", [2**31, 2**32])
def test_counters_schedules_and_logs_cross_32_bits(boundary, tmp_path, monkeypatch):
    start, first = Trainer.start, boundary // 640 * 640 - 1280

    def start_late(trainer, **_):
        start(trainer)
        if not trainer.checkpoint:
            trainer.ticks = first // 32
            trainer._begin_row()

    total = first + 5120
    monkeypatch.setattr(Trainer, "start", start_late)
    settings = TINY_LIFE | {
        "steps": total,
        "epsilon_start": 1,
        "epsilon_end": 0.5,
        "epsilon_fraction": 1,
        "evaluations": 1,
    }
    run = jaxlife.train_agent(out=tmp_path, **settings)
    steps = [row["steps"] for row in rows_in(tmp_path)]
    assert steps == sorted(
        {*range(first + 640, total + 1, 640), *range(first // 1600 * 1600 + 1600, total, 1600)}
    )
    assert [row["epsilon"] for row in run.metrics] == pytest.approx(
        [1 - s / total / 2 for s in steps], abs=2e-7
    )
    assert all(0 < row["loss"] < 100 for row in run.metrics)
    shutil.rmtree(tmp_path / "checkpoints" / str(total))
    jaxlife.resume_training(tmp_path)
    assert_as_unbroken(tmp_path, run)


def test_where_calls_end_does_not_change_the_result(life_run):
    other = jaxlife.train_agent(**TINY_LIFE | {"log_every": 416, "checkpoint_every": None})
    assert_same(other.policy.weights, life_run.policy.weights)


def test_a_clock_budget_ends_the_run_and_drives_the_schedules():
    falling = {
        "epsilon_end": 0.25,
        "epsilon_fraction": 1,
        "log_every": None,
        "checkpoint_every": None,
    }
    trainer = Trainer(jaxlife.configure(**TINY_LIFE | falling | {"seconds": 1000}))
    trainer.start()
    trainer.advance()
    for seconds, epsilon in ((0, 1), (500, 0.625), (999.9, 0.25)):
        trainer.seconds = seconds
        clock = trainer._arguments(1)[3]
        assert clock.progress == pytest.approx(seconds / 1000, abs=1e-3)
        assert clock.pace > 0
        assert schedules.epsilon(
            trainer.config.learner, trainer.numbers, clock.progress, 0
        ) == pytest.approx(epsilon, abs=1e-3)
    run = jaxlife.train_agent(**TINY_LIFE | falling | {"seconds": 0.3, "evaluations": 0})
    assert run.metrics[-1]["seconds"] >= 0.3
    assert all(row["seconds"] <= 0.3 for row in run.metrics[:-1])
    assert run.metrics[-1]["epsilon"] == 0.25


def test_a_longer_run_goes_on_from_a_finished_one_and_loses_nothing(copy, life_run):
    with pytest.raises(jaxlife.UsageError, match="at least the 6,400"):
        jaxlife.resume_training(copy, steps=3200)
    with pytest.raises(Stopped):
        jaxlife.resume_training(copy, steps=12_800, callback=signal_at(7680))
    assert_same(jaxlife.load_policy(copy / "earlier/6400").weights, life_run.policy.weights)
    assert json.loads((copy / "earlier/6400/evaluation.json").read_text()) == life_run.summary()
    assert not (copy / "evaluation.json").exists()
    longer = jaxlife.resume_training(copy)
    assert longer.metrics[: len(life_run.metrics)] == life_run.metrics
    assert longer.metrics[-1]["steps"] == 12_800
    assert np.all(np.diff([row["epsilon"] for row in longer.metrics]) <= 0)
    assert json.loads((copy / "config.json").read_text())["epsilon_ratio"] == 0.5
