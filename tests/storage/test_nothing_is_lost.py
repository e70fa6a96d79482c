"""No file is replaced without a whole replacement, or if it is not the writer's own."""

import errno
import fcntl
import json
import os
import shutil

import jax
import jax.numpy as jnp
import optax
import pytest

import jaxlife
from jaxlife.agents.loading import shipped_agents
from jaxlife.errors import Stopped, TrainingError
from jaxlife.storage import checkpoints, files
from tests.helpers import QUICK, TINY_LIFE, assert_same, files_in, rows_in, signal_at
from tests.probes import Quiz


@pytest.mark.parametrize("lost", ["checkpoints", "checkpoints/*", "shipped"])
def test_weights_without_a_checkpoint_are_not_trained_over(lost, copy, tmp_path):
    for path in list(copy.glob(lost)):
        shutil.rmtree(path)
    if lost == "shipped":
        copy = shutil.copytree(shipped_agents()["life-best"], tmp_path / "agent")
    before = files_in(copy)
    with pytest.raises(jaxlife.UsageError, match="no checkpoint"):
        jaxlife.resume_training(copy)
    assert files_in(copy) == before


def test_falling_back_to_an_older_checkpoint_keeps_the_newer_weights(copy, life_run):
    shutil.rmtree(copy / "checkpoints/6400")
    with pytest.raises(Stopped):
        jaxlife.resume_training(copy, callback=signal_at(5120))
    assert_same(jaxlife.load_policy(copy).weights, life_run.policy.weights)
    assert (copy / "evaluation.json").exists()


@pytest.mark.extended
def test_a_run_whose_folder_was_renamed_leaves_its_successor_alone(life_run, tmp_path):
    out = tmp_path / "run"

    def swap(row):
        if row["steps"] == 1920:
            out.rename(tmp_path / "moved")
            shutil.copytree(life_run.folder, out)

    with pytest.raises(TrainingError, match="was moved"):
        jaxlife.train_agent(out=out, callback=swap, **TINY_LIFE)
    assert files_in(out) == files_in(life_run.folder)
    assert_same(jaxlife.resume_training(tmp_path / "moved").policy.weights, life_run.policy.weights)


def test_no_change_can_land_in_a_folder_that_took_the_name(tmp_path):
    path = tmp_path / "folder"
    with files.owning(path) as owner:
        path.rename(tmp_path / "moved")
        (path / "b").mkdir(parents=True)
        (path / "b/a").write_text("theirs")
        for change in (lambda: owner.write("b/a", b""), lambda: owner.make_folder("c")):
            with pytest.raises(FileNotFoundError):
                change()
        owner.remove("b")
    assert {str(name): x for name, x in files_in(path).items()} == {"b/a": b"theirs"}


def test_a_picture_is_replaced_whole_or_not_at_all(life_run, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    for name in ("a.gif", "a.png", "a.png.partial"):
        (tmp_path / name).write_text("mine")
    before = files_in(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        jaxlife.save_gif(life_run, tmp_path / "a.gif")
    with pytest.raises(OSError, match="No space"):
        jaxlife.plot_runs(life_run, tmp_path / "a.png", measure="loss")
    assert files_in(tmp_path) == before


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS])
def test_without_flock_a_folder_is_still_owned_and_a_stale_lock_is_named(
    number, tmp_path, monkeypatch
):
    def no_locks(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with files.owning(tmp_path) as owner:
        owner.write("a", b"1")
        with (
            pytest.raises(jaxlife.UsageError, match=f"delete {tmp_path / '.lock'}"),
            files.owning(tmp_path),
        ):
            pass
    with files.owning(tmp_path):
        assert (tmp_path / "a").read_bytes() == b"1"


@pytest.mark.extended
def test_a_log_mended_in_an_editor_is_read_plotted_and_added_to(tmp_path):
    run = jaxlife.train_agent(
        out=tmp_path, **TINY_LIFE | {"seeds": 2, "final_games": 0, "evaluations": 0}
    )
    path = tmp_path / "metrics.jsonl"
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:3], '{"steps": "x"}', *lines[4:]]))
    with pytest.raises(jaxlife.UsageError, match=r"line 4 .* delete it"):
        jaxlife.resume_training(tmp_path)
    path.write_bytes("\r\n".join([*lines[:3], "", *lines[4:]]).encode("utf-8-sig"))
    assert rows_in(tmp_path) == run.metrics[:3] + run.metrics[4:]
    shutil.rmtree(tmp_path / "checkpoints/6400")
    assert (
        len(jaxlife.resume_training(tmp_path).metrics) == len(rows_in(tmp_path)) == len(lines) - 1
    )
    assert jaxlife.plot_runs([tmp_path / "members/1"], measure="epsilon").axes[0].lines


BRIEF = {name: x for name, x in QUICK.items() if name != "learning_rate"} | {"final_games": 0}


def test_another_optimiser_is_refused_before_its_state_is_dropped(tmp_path):
    with pytest.raises(Stopped):
        own = {"optimizer": optax.adam(0.1), "callback": signal_at(1024)}
        jaxlife.train_agent(env := Quiz(), out=tmp_path, **own, **BRIEF)
    record = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(record | {"fingerprints": {}}))  # as format 3
    before = files_in(tmp_path)
    with pytest.raises(jaxlife.UsageError, match=r"does not fit.*optimiser"):
        jaxlife.resume_training(tmp_path, env=env, optimizer=optax.sgd(0.1), steps=8192)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("name", ["hidden=[8]", "a\\b", "gs:", "a.__lock", "\udcff", "é *?\n"])
def test_a_checkpoint_reads_back_in_a_folder_of_any_name(name, tmp_path):
    (path := tmp_path / name / "7").mkdir(parents=True)
    arrays = {"a": jnp.arange(3)}
    checkpoints.write_arrays(path, arrays)
    manifest = checkpoints.manifest_for(path, {"steps": 7, "seconds": 0})
    (path / "manifest.json").write_bytes(files.as_json(manifest))
    checkpoint = checkpoints.Checkpoint(path)
    assert checkpoint.is_sound()
    template = {"a": jax.ShapeDtypeStruct((3,), jnp.int32, sharding=arrays["a"].sharding)}
    assert_same(checkpoint.read(template), arrays)
    assert [x.name for x in tmp_path.iterdir()] == [name]

    (path / "state/manifest.ocdbt").unlink()
    with pytest.raises(OSError, match="unfinished"):
        checkpoints.manifest_for(path, {})


@pytest.mark.extended
def test_lengthening_from_an_older_checkpoint_keeps_every_finished_agent(copy):
    finished = {steps: jaxlife.resume_training(copy, steps=steps).policy for steps in (7040, 7680)}
    (copy / "checkpoints/7680/manifest.json").write_text("")
    jaxlife.resume_training(copy, steps=9600)
    for steps, policy in finished.items():
        assert_same(jaxlife.load_policy(copy / f"earlier/{steps}").weights, policy.weights)
