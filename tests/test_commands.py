import io
import json
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image

import jaxlife
from jaxlife import __main__ as script
from jaxlife import cli, compare, evaluate, plot, train, watch
from jaxlife.games import GAMES
from jaxlife.planning.presets import presets_of
from jaxlife.storage.folder import RunFolder
from jaxlife.storage.formats import Record
from tests.helpers import TINY_LIFE, flags, refusal


def test_train_prints_progress_to_stderr_and_results_to_stdout(tmp_path, capsys, life_run):
    train.main([*flags(TINY_LIFE), "--out", str(tmp_path / "run"), "--tensorboard"])
    out, err = capsys.readouterr()
    assert [line.split()[0] for line in out.splitlines()] == ["agent", "random", "Saved"]
    assert all(word in err for word in ("steps/s", "return", "lifetime", "loss", "ε", "left"))
    assert all("(20 games)" in line for line in err.splitlines() if "lifetime" in line)
    assert "\r" not in err
    assert "preset here is afterstates" in err and "learning_rate=0.00279 polyak=0.05" in err
    assert RunFolder(tmp_path / "run").record().config == life_run.config
    assert b"eval_length" in next((tmp_path / "run/tensorboard").iterdir()).read_bytes()
    train.main(["--resume", str(tmp_path / "run")])
    assert capsys.readouterr().out == out


@pytest.mark.parametrize(
    ("env", "preset"), [(x.name, p) for x in GAMES.values() for p in presets_of(x)]
)
def test_only_what_is_typed_is_taken_from_the_flags(env, preset):
    assert train.parse(["--env", env, "--preset", preset])[1] == {"env": env, "preset": preset}


def help_for(words, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))  # any terminal
    with pytest.raises(SystemExit) as stop:
        script.main(["train", *words.split()])
    assert stop.value.code == 0
    sys.stdout.seek(0)
    return " ".join(sys.stdout.read().replace("?", " ").replace("|", " ").split())


@pytest.mark.filterwarnings("error::UserWarning")
def test_help_opens_with_few_flags_and_shows_the_defaults_that_the_run_would_have(monkeypatch):
    brief = help_for("--env snake --help", monkeypatch)
    assert 10 <= brief.count("(default:") <= 14
    assert ("ahead. (default: 0.97)" in brief, "--polyak" in brief) == (True, False)
    assert "ahead. (default: 0.99)" in help_for("--env snake --size 15 -h", monkeypatch)
    assert "(default: 32 128)" in help_for("--help --env Breakout-MinAtar", monkeypatch)
    usual, _, studies = help_for("--env snake --help-all", monkeypatch).rpartition(
        "studies options"
    )
    assert ("--epsilon-games" in studies, "--polyak" in usual) == (True, True)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "snake", "size": 15, "steps": 1_000_000},
        {"init_from": "snake-best", "obstacles": 3},
        {"env": "Breakout-MinAtar", "preset": "pqn"},
    ],
    ids=str,
)
def test_a_dry_run_prints_what_configure_gives_and_trains_nothing(settings, tmp_path, capsys):
    train.main([*flags(settings), "--dry-run", "--json", "--out", str(tmp_path / "run")])
    printed, flat = json.loads(capsys.readouterr().out), jaxlife.configure(**settings).flat()
    assert printed == json.loads(json.dumps(flat))
    train.main([*flags(settings), "--dry-run"])
    assert [line.partition("=")[0] for line in capsys.readouterr().out.splitlines()] == list(flat)
    assert not any(tmp_path.iterdir())


def test_flags_of_every_kind():
    words = (
        "--env snake --num-envs=65536 --grow-at 5 9 --no-dueling --sweep gamma=0.9,1 food-reward=2"
    )
    sweep = {"gamma": (0.9, 1), "food_reward": (2,)}
    expected = {"env": "snake", "num_envs": 65536, "grow_at": (5, 9), "dueling": False}
    assert train.parse(words.split())[1] == expected | {"sweep": sweep}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--env lif", "Did you mean 'life'"),
        ("--preset nn-z", "unknown preset"),
        ("--num-envs 0", "num_envs is 0"),
        ("--steps -5", "steps is -5"),
        ("--community 21", "larger than the sight window"),
        ("--size 10", "larger than the world"),
        ("--density 1.5", "density is 1.5"),
        ("--density nan", "density is nan"),
        ("--rule B9/S2", "not a Life-like rule"),
        ("--buffer-size 100 --batch-size 101", "too small for batch_size"),
        ("--buffer-size 1000000000 --seeds 1000", "GB of memory"),
        ("--num-envs 1000000000", "GB of memory"),
        ("--devices 8", "8 devices were asked for"),
        ("--devices 3 --num-envs 64", "multiple of devices"),
        ("--sweep batch_size=1,2", "unknown setting to sweep"),
        ("--sweep gamma=0.5,2", "gamma is 2"),
        ("--sweep gamma", "NAME=VALUE"),
        ("--env Pendulum-v1", "continuous actions"),
        ("--env snake --architecture cnn", "needs a picture"),
        ("--env snake --architecture afterstate", "afterstate"),
        ("--env snake --symmetry", "--symmetry"),
        ("--env snake --size 40 --observation lookahead", "32 or less"),
        ("--env snake --num-envs 4096 --steps 8000", "learning_starts"),
        ("--env CartPole-v1 --steps 8000", "learning_starts"),
        ("--update-every 100000000", "before the first update"),
        ("--init-from life-random", "is a script"),
        ("--init-from life-best --env snake", "plays life"),
        ("--init-from life-best --hidden 3", "do not fit"),
        ("--init-from snake-best --window 11", "do not fit"),
        ("--init-from snake-best --observation features", "its observation is"),
        ("--env snake --foods 400", "no room"),
        ("--env snake --obstacles 100", "at most 44"),
        ("--env snake --density 0.3", "--density"),
        ("--coordinator 127.0.0.1:1", "--num-processes"),
        ("--resume somewhere", "remove --out"),
    ],
)
def test_bad_input_is_refused_with_no_folder_left(words, cause, tmp_path, capsys):
    assert cause in refusal(train.main, [*words.split(), "--out", tmp_path / "new/run"], capsys)
    assert not (tmp_path / "new").exists()


def test_an_out_that_is_taken_is_refused(life_run, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert "already holds a run" in refusal(train.main, ["--out", life_run.folder], capsys)
    assert "not empty" in refusal(train.main, ["--out", tmp_path], capsys)
    assert "not a folder" in refusal(train.main, ["--out", tmp_path / "notes.txt/run"], capsys)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", None, "not a run folder"),
        ("config.json", "{", "config.json is damaged"),
        ("config.json", "[]", "config.json is damaged"),
        ("config.json", '{"format_version": 99}', "upgrade jaxlife"),
        ("weights.safetensors", None, "no weights.safetensors"),
        ("weights.safetensors", "junk", "weights.safetensors is damaged"),
    ],
)
def test_a_damaged_run_is_refused(name, content, cause, life_run, tmp_path, capsys):
    run = shutil.copytree(life_run.folder, tmp_path / "run")
    (run / name).unlink() if content is None else (run / name).write_text(content)
    assert cause in refusal(evaluate.main, [run], capsys)


def test_evaluate_prints_json_and_can_change_the_game(life_run, capsys, monkeypatch):
    monkeypatch.setattr("jaxlife.system.memory.free_on_host", lambda: 2**32)
    monkeypatch.setattr("jaxlife.system.memory.limit_of", lambda device: 2**32)
    evaluate.main([str(life_run.folder), "--episodes", "20", "--json"])
    assert json.loads(capsys.readouterr().out) == life_run.summary()["agent"]
    evaluate.main(["--density", "0", "--json", str(life_run.folder), "--episodes", "20"])
    assert json.loads(capsys.readouterr().out)["return"] == {"mean": -4000, "ci95": 0}
    assert "episodes is 0" in refusal(evaluate.main, ["life-random", "--episodes", 0], capsys)
    assert "neither a run folder" in refusal(evaluate.main, ["nowhere"], capsys)
    assert "do not fit" in refusal(evaluate.main, ["snake-best", "--window", 9], capsys)
    for main in (evaluate.main, watch.main):
        assert "memory" in refusal(main, ["life-best", "--size", 4096, "--kernel", "conv"], capsys)
    assert "'foods'" in refusal(evaluate.main, [life_run.folder, "--foods", 2], capsys)


def test_watch_and_plot_write_their_pictures(life_run, tmp_path, capsys):
    watch.main(
        [str(life_run.folder), "--games", "2", "--q-values", "--out", str(tmp_path / "a.gif")]
    )
    plot.main([str(life_run.folder), "--out", str(tmp_path / "a.png")])
    assert [Image.open(tmp_path / name).format for name in ("a.gif", "a.png")] == ["GIF", "PNG"]
    assert "must end in .gif" in refusal(
        watch.main, ["life-random", "--out", tmp_path / "a.mp4"], capsys
    )


def test_compare_plays_everyone_on_the_first_runs_game_from_the_same_starts(
    life_run, tmp_path, capsys
):
    run, twin = str(life_run.folder), str(shutil.copytree(life_run.folder, tmp_path / "twin"))
    figure = tmp_path / "figure.pdf"
    compare.main(
        ["life-one-step", run, twin, "random", "--episodes", "20", "--json", "--out", str(figure)]
    )
    results = json.loads(capsys.readouterr().out)
    assert list(results) == ["life-one-step", run, twin, "random"]
    assert results[run] == results[twin] == life_run.summary()["agent"]
    assert results["random"] == life_run.summary()["random"]
    assert results["life-one-step"]["length"]["mean"] <= 20
    assert figure.read_bytes().startswith(b"%PDF")
    assert "compare agents of one game" in refusal(compare.main, [run, "snake-greedy"], capsys)


def test_a_users_run_wins_over_an_agent_of_the_same_name(life_run, tmp_path, monkeypatch):
    shutil.copytree(life_run.folder, tmp_path / "life-best")
    (tmp_path / "life-unaided").mkdir()
    monkeypatch.chdir(tmp_path)
    assert jaxlife.load_policy("life-best").env.settings.size == 12
    assert jaxlife.load_policy("life-unaided").env.settings.size == 50


def test_only_our_own_compile_cache_is_limited(tmp_path):
    code = "from jaxlife import cli\nwith cli.command(): import jax; print(jax.config.values[NAME])"
    words = [sys.executable, "-c", code.replace("NAME", "'jax_compilation_cache_max_size'")]
    usual = {n: x for n, x in os.environ.items() if "COMPILATION_CACHE" not in n}
    for own, limit in (({}, cli.CACHE_BYTES), ({"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}, -1)):
        assert int(subprocess.check_output(words, env=usual | own)) == limit


def test_explicit_hosts_keep_all_their_gpus_and_hear_sigterm(monkeypatch):
    import jax

    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **place: calls.append(place))
    words = "--coordinator 127.0.0.1:1 --num-processes 2 --process-id 1"
    train.join_other_hosts(train.parse(words.split())[0])
    assert calls[0]["cluster_detection_method"] == "deactivate"
    assert not jax.config.values["jax_enable_preemption_service"]


def test_each_row_of_a_comparison_says_what_it_played(copy, life_run, tmp_path):
    """The sweep is made up: both members have the same weights."""
    sweep = life_run.config.replace(sweep={"density": (0.0, 0.5)})
    swept = tmp_path / "swept"
    with RunFolder(swept).owned() as writer:
        writer.write_record(record := Record(sweep, []))
        for member in range(2):
            writer.write_agent(record, member, RunFolder(copy).weights())

    def dies_at_once(*agents, **settings):
        rows = jaxlife.compare_agents([str(x) for x in agents], 20, **settings).rows()
        return {name.rpartition("/")[2]: x["length"]["mean"] == 1 for name, x in rows.items()}

    assert dies_at_once(swept, "life-random") == {
        "swept density=0": True,
        "swept density=0.5": False,
        "life-random density=0": True,
        "life-random density=0.5": False,
    }
    assert dies_at_once(copy, swept, density=0) == {
        "run": True,
        "swept density=0": True,
        "swept density=0.5, played at density=0": True,
    }
    assert "trained with density=0.4" in repr(jaxlife.compare_agents([copy], 20, density=0))


@pytest.mark.extended
def test_command_imports_seaborn_only_when_it_is_used():
    code = """
import sys
from jaxlife import cli
with cli.command():
    import jaxlife.envs, seaborn
    assert "seaborn.palettes" not in sys.modules
    assert len(seaborn.color_palette("cubehelix", 3)) == 3
"""
    subprocess.run([sys.executable, "-c", code], check=True)
