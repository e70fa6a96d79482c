import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from unittest import mock

import jax
import numpy as np
import psutil
import pytest
from PIL import Image

import jaxlife
from jaxlife import reproduce
from jaxlife.agents.loading import baseline_agent
from jaxlife.primitives import hosts
from jaxlife.storage import files
from jaxlife.storage.folder import RunFolder
from jaxlife.studies import work, workers
from jaxlife.studies.games import games_of
from jaxlife.studies.plan import read_study
from jaxlife.studies.report import write_report
from jaxlife.system import memory
from jaxlife.viz.measured import TRAINED, Measured
from tests.helpers import assert_same, files_in

EXTENSION = """\
extends = "life"
baselines = ["life-random"]
seeds = 2
[agents]
tiny = { preset = "nn-a", hidden = [4] }
[published]
tiny = "<b>good</b> | bad"
[experiments.mine]
title = "Mine"
agents = ["tiny"]
figures = ["board", "training", "bars", "lifetimes", "lifetimes-by-test"]
"""

PAIR = """\
env = "snake"
title = "Two agents"
preset = "classic"
seeds = 1
games = 20
baselines = ["snake-random"]
[agents]
a = { size = 6, hidden = [8], batch_size = 16, steps = 12000 }
b = { size = 8, hidden = [4], batch_size = 16, steps = 12000 }
[experiments.both]
title = "Both"
agents = ["a", "b"]
"""
on_a_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="workers are for a CPU")


@pytest.mark.parametrize("name", ["life", "snake"])
def test_every_agent_is_distinct_and_used(name):
    study = read_study(name)
    assert {agent for e in study.experiments.values() for agent in e.agents} == set(study.agents)
    assert len({repr(study.config(agent)) for agent in study.agents}) == len(study.agents)
    assert study.seeds >= 3


@pytest.mark.extended
def test_a_users_experiment_is_run_alone_reported_and_not_run_twice(tmp_path):
    file, out = tmp_path / "mine.toml", tmp_path / "out"
    file.write_bytes(EXTENSION.replace("\n", "\r\n").encode("utf-8-sig"))  # as Notepad saves it
    report = jaxlife.reproduce_study(file, out, only=["mine"], quick=True).read_text()
    assert [path.name for path in (out / "runs").iterdir()] == ["tiny"]
    assert r"\<b\>good\</b\> \| bad" in report
    assert [Image.open(path).format for path in out.glob("figures/*.png")] == ["PNG"] * 5
    results, games = (
        json.loads((out / "results.json").read_text())["tiny"],
        np.load(out / "games/tiny.npz"),
    )
    assert games["density 0.2.length"].shape == (2, 20)
    assert results["density 0.2"]["Lifetime"]["mean"] == pytest.approx(
        games["density 0.2.length"].mean()
    )
    assert (
        results["density 0.8"]["Within 5 (%)"]["mean"]
        > 70
        > results["density 0.4"]["Within 5 (%)"]["mean"]
    )

    metrics = (out / "runs/tiny/metrics.jsonl").read_bytes()
    (out / "games/tiny.npz").write_bytes(b"")
    assert jaxlife.reproduce_study(file, out, only=["mine"], quick=True).read_text() == report
    assert (out / "runs/tiny/metrics.jsonl").read_bytes() == metrics
    with pytest.raises(jaxlife.UsageError, match="other settings"):
        jaxlife.reproduce_study(file, out, only=["mine"])

    # Another agent under the old name gets its own results, and the script plays its game.
    games = (out / "games/tiny.npz").read_bytes()
    file.write_text(EXTENSION.replace("hidden = [4]", "hidden = [4], density = 0.0"))
    shutil.rmtree(out / "runs/tiny")
    jaxlife.train_agent(read_study(file).config("tiny", quick=True), out=out / "runs/tiny")
    assert (out / "games/tiny.npz").read_bytes() == games
    jaxlife.reproduce_study(file, out, only=["mine"], quick=True)
    results = json.loads((out / "results.json").read_text())
    assert [results[name]["as trained"]["Lifetime"]["mean"] for name in results] == [1, 1]


@on_a_cpu
def test_workers_are_as_many_as_cores_agents_and_memory_allow(monkeypatch):
    def count(cores, gigabytes, agents, **settings):
        monkeypatch.setattr(hosts, "cores", lambda: cores)
        monkeypatch.setattr(memory, "free_on_host", lambda: gigabytes * 2**30)
        return workers.count_workers([jaxlife.configure("life", "nn-c", **settings)] * agents)

    assert [count(4, 99, 9), count(16, 99, 3), count(16, 7, 9), count(16, 1, 9)] == [4, 3, 3, 1]
    assert count(16, 99, 9, buffer_size=50_000_000, steps=10**8) == 2
    assert [count(4, 99, 9, seconds=60), count(4, 99, 9, devices=2), count(4, 99, 1)] == [1, 1, 1]


@on_a_cpu
@pytest.mark.extended
def test_workers_give_the_results_of_one_process_which_also_makes_up_for_them(
    tmp_path, monkeypatch, capsys
):
    (tmp_path / "pair.toml").write_text(PAIR)
    monkeypatch.setattr(hosts, "cores", lambda: 2)
    with monkeypatch.context() as patch:
        patch.setattr(work, "launch", None)  # so this process cannot be the one that trains
        patch.setattr("jaxlife.studies.games._play", None)
        jaxlife.reproduce_study(tmp_path / "pair.toml", tmp_path / "workers")
    assert capsys.readouterr().err.count("training snake in") == 2

    # The last agent left is still a worker's, and with nothing left none is started.
    shutil.rmtree(tmp_path / "workers/runs/b")
    for trainings in (1, 0):
        jaxlife.reproduce_study(tmp_path / "pair.toml", tmp_path / "workers")
        assert capsys.readouterr().err.count("in training at a time: 1") == trainings

    monkeypatch.setenv("PYTHONMALLOC", "none such")  # no worker can start
    jaxlife.reproduce_study(tmp_path / "pair.toml", tmp_path / "alone")
    assert "a worker failed" in capsys.readouterr().err
    shared, alone = ((tmp_path / x / "results.json").read_text() for x in ("workers", "alone"))
    assert shared == alone
    assert list(json.loads(shared)) == ["a", "b", "snake-random", "snake-random size=8"]


@on_a_cpu
@pytest.mark.extended
@pytest.mark.skipif(hosts.cores() < 2, reason="workers need two cores")
@pytest.mark.parametrize("stop", ["Ctrl-C", "SIGTERM", "SIGKILL"])
def test_workers_save_and_end_with_the_command(stop, tmp_path):
    (tmp_path / "pair.toml").write_text(PAIR.replace("12000", "1_000_000_000, log_every = 4096"))
    words = [sys.executable, "-m", "jaxlife.reproduce", "pair.toml", "--out", "out"]
    command = subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, start_new_session=True)
    try:
        while sum(x.stat().st_size > 0 for x in tmp_path.glob("out/runs/*/metrics.jsonl")) < 2:
            assert command.poll() is None
            time.sleep(0.1)
        children = psutil.Process(command.pid).children()
        assert len(children) == 2
        if stop == "Ctrl-C":
            os.killpg(command.pid, signal.SIGINT)
        else:
            command.send_signal(getattr(signal, stop))
        said = command.communicate(timeout=120)[1].decode()
        for _ in range(1200 if stop == "SIGKILL" else 1):
            if not (working := [child for child in children if _is_working(child)]):
                break
            time.sleep(0.1)
        assert not working
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(command.pid, signal.SIGKILL)
    assert "Traceback" not in said
    assert stop == "SIGKILL" or said.endswith("stopped: the same command goes on from here\n")
    for run in map(RunFolder, tmp_path.glob("out/runs/*")):
        assert run.checkpoints()[-1].steps >= run.rows()[-1]["steps"] > 0


def _is_working(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("others", [["runs/a/notes"], ["runs/a/notes", "games/chess.npz"]])
def test_a_folder_of_the_users_own_is_refused(others, tmp_path):
    for name in ("report.md", *others):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(jaxlife.UsageError, match="other files"):
        jaxlife.reproduce_study("life", tmp_path, quick=True)
    assert files_in(tmp_path) == before


def test_a_study_extends_the_file_beside_it(tmp_path):
    (tmp_path / "base.toml").write_text(EXTENSION)
    (tmp_path / "mine.toml").write_text('extends = "base.toml"\ngames = 7')
    study = read_study(tmp_path / "mine.toml")
    assert (study.games, study.seeds, {"tiny", "cnn"} <= study.agents.keys()) == (7, 2, True)


@pytest.mark.extended
def test_the_snake_study_in_quick_mode(tmp_path):
    reproduce.main(["snake", "--quick", "--only", "classic", "--out", str(tmp_path)])
    assert "mean about 32" in (tmp_path / "report.md").read_text()
    classic = json.loads((tmp_path / "results.json").read_text())["classic"]["as trained"]
    assert sum(
        classic[f"{cause} (%)"]["mean"] for cause in ("Wall", "Body", "Timer")
    ) == pytest.approx(100)
    assert len(list(tmp_path.glob("figures/*.pdf"))) == 3


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("hidden", "hiden", "agent tiny.*Did you mean 'hidden'"),
        ('["tiny"]', '["small"]', "unknown agent"),
        ("tiny = {", '"../tiny" = {', "file's name"),
        ('"board"', '"causes"', "no causes figure"),
        ("figures", "figure", "figure"),
        ("seeds = 2", "seeds = ", "not TOML"),
        ("life-random", "snake-random", "unknown baseline"),
        ("hidden = [4]", "sweep = { gamma = [0.5] }", "sweep cannot be set"),
        ("hidden = [4]", 'env = "snake"', "list each env"),
        ("hidden = [4]", "steps = 10", "before the first update"),
        ('tiny = "<b>', 'tyni = "<b>', "published.*'tyni'"),
        ('"nn-a"', '["a"]', "unknown preset"),
        ("seeds = 2", "tests = { density = [] }", "density"),
        ('"life"', '"mine.toml"', "extends itself"),
        ("tiny = {", "CNN = {}\ntiny = {", "in any case"),
    ],
)
def test_a_mistake_in_a_study_is_named_before_any_work(old, new, cause, tmp_path):
    (tmp_path / "mine.toml").write_text(EXTENSION.replace(old, new))
    with pytest.raises(jaxlife.UsageError, match=cause):
        jaxlife.reproduce_study(tmp_path / "mine.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_containers_quota_limits_the_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(os.path, "exists", lambda path: path == "/sys/fs/cgroup/cpu.max")
    monkeypatch.setattr("builtins.open", mock.mock_open(read_data="200000 100000\n"))
    cores = hosts.cores()
    monkeypatch.undo()
    assert cores == 2


def test_stored_games_are_read_though_an_old_numpy_added_an_array(tmp_path):
    plan, agent = read_study("snake"), baseline_agent("snake-random")
    with files.owning(tmp_path) as owner:
        played = games_of(agent, None, plan, owner, "a")
        stored = dict(np.load(path := tmp_path / "games/a.npz"))
        with zipfile.ZipFile(path, "a") as archive, archive.open("allow_pickle.npy", "w") as file:
            np.save(file, False)
        assert "allow_pickle" not in stored
        assert_same(games_of(agent, None, plan, owner, "a"), played)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_study_reads_the_same_however_it_was_saved(encoding, line_end, tmp_path):
    text = PAIR.replace("Two agents", "Größe ± 5 €").replace("\n", line_end)
    text = text.replace("seeds = ", "seeds\N{NO-BREAK SPACE}= ")  # as copied from a web page
    (tmp_path / "a.toml").write_bytes(text.encode(encoding))
    assert read_study(tmp_path / "a.toml").title == "Größe ± 5 €"


def test_titles_are_optional_and_a_mistake_names_its_file_and_table(tmp_path):
    (path := tmp_path / "mine.toml").write_text(re.sub(r"title = .*", "", PAIR))
    assert read_study(path).title == "mine"
    path.write_text(PAIR.replace('agents = ["a", "b"]', ""))
    with pytest.raises(
        jaxlife.UsageError, match=r"mine\.toml: experiments\.both\.agents is missing"
    ):
        read_study(path)


def test_a_report_keeps_text_as_typed_and_says_what_one_seeds_interval_is(tmp_path):
    (path := tmp_path / "a.toml").write_text(PAIR.replace("Two agents", "$5 or $10, ~~y~~ :x:"))
    env, games = (
        jaxlife.make("snake")[0],
        dict.fromkeys(("score", "length", "cause"), np.ones((1, 3))),
    )
    with files.owning(tmp_path / "out") as owner:
        write_report(read_study(path), {"a": Measured(env, {TRAINED: games}, None)}, owner, False)
    title, _, method, *_ = (tmp_path / "out/report.md").read_text().splitlines()
    assert title == r"# \$5 or \$10, \~\~y\~\~ \:x:"
    assert "interval over those games" in method
