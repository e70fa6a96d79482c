"""The manual's examples and the notebooks run."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
import tyro

import jaxlife
from jaxlife import __main__ as script
from jaxlife import cli, compare, evaluate, export, play, plot, reproduce, train, watch
from jaxlife.api import launching
from jaxlife.studies.plan import read_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXT = "\n".join(page.read_text("utf-8") for page in PAGES)
FLAGS = {
    "evaluate": evaluate.Flags,
    "compare": compare.Flags,
    "play": play.Flags,
    "export": export.Flags,
    "watch": watch.Flags,
    "plot": plot.Flags,
    "reproduce": reproduce.Flags,
}
BRIEF = {
    "steps": 2048,
    "learning_starts": 64,
    "update_every": 64,
    "batch_size": 32,
    "num_envs": 32,
    "buffer_size": 1024,
    "evaluations": 1,
    "evaluation_games": 4,
    "final_games": 4,
}


def briefly(*args, **settings):
    return launching.train_agent(*args, **settings | BRIEF)


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p.read_text("utf-8"), "python")], ids=lambda p: p.name
)
@pytest.mark.extended
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jaxlife, "train_agent", briefly, raising=False)
    exec("\n".join(blocks(page.read_text("utf-8"), "python")), {"__name__": __name__})


def test_commands_parse():
    commands = re.findall(
        r"(?:python -m jaxlife\.|^jaxlife |`jaxlife )(\w+) ([^`#\n]+)", TEXT, re.M
    )
    assert {name for name, _ in commands} == {"train", *FLAGS} == script.COMMANDS.keys()
    for name, words in commands:
        if "--help" in words:
            continue
        if name == "train":
            train.parse(shlex.split(words))
        else:
            tyro.cli(FLAGS[name], args=shlex.split(words), config=cli.FLAT_FLAGS)


@pytest.mark.extended
def test_the_class_assignment_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    commands = "".join(blocks((ROOT / "docs/assignment.md").read_text("utf-8"), "sh")).splitlines()
    assert commands[0].startswith("jaxlife play ")
    for command in commands[1:]:
        program, name, *words = shlex.split(command)
        brief = {
            "train": ["--steps", "40000", "--evaluations", "2"],
            "compare": ["--episodes", "20"],
        }
        assert program == "jaxlife"
        script.main([name, *words, *brief.get(name, [])])
    assert "snake-greedy" in capsys.readouterr().out
    assert {path.suffix for path in tmp_path.glob("*.*")} == {".png", ".html"}


def test_the_example_studies_are_valid(tmp_path):
    studies = []
    for text in blocks(TEXT, "toml"):
        (tmp_path / "mine.toml").write_text(text)
        studies.append(read_study(tmp_path / "mine.toml"))
    extension, benchmark = studies
    assert len(extension.agents) > len(read_study("snake").agents)
    assert (len(benchmark.trials), benchmark.seeds) == (6, 5)


@pytest.mark.parametrize("game", ["life", "snake"])
def test_each_ablation_differs_from_the_others(game):
    study = read_study(ROOT / f"benchmarks/ablation/{game}.toml")
    configs = [study.config(agent) for agent in study.agents]
    assert len(set(map(repr, configs))) == len(configs)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.extended
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.name)
def test_notebooks_run(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("JAXLIFE_SMALL", "1")
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path, timeout=600)
    assert notebook.cells[-1].outputs


def test_readme_lists_the_stacks_that_ci_installs():
    stacks = runpy.run_path(ROOT / ".ci/check_install.py")["STACKS"]
    table = (ROOT / "README.md").read_text("utf-8").partition("## Tested stacks")[2]
    rows = re.findall(r"^\| `([\w-]+)` \| ([\d.]+) \| ([\d.]*)", table, re.MULTILINE)
    assert rows == [(name, stack.python, stack.jax or "") for name, stack in stacks.items()]
    command = (ROOT / ".ci/run").read_text("utf-8").partition("wheel=$(")[2]
    assert set(stacks) <= set(command.split())


def test_the_notebooks_share_one_first_cell():
    notebooks = [json.loads(path.read_bytes()) for path in ROOT.glob("notebooks/*.ipynb")]
    assert len({"".join(notebook["cells"][1]["source"]) for notebook in notebooks}) == 1


def test_the_references_are_those_of_the_code():
    for path, text in runpy.run_path(ROOT / ".ci/write_references.py")["pages"]().items():
        assert path.read_text("utf-8") == text, "run python .ci/write_references.py"
    api = (ROOT / "docs/api.md").read_text("utf-8")
    assert all(f"jaxlife.{name}" in api for name in dir(jaxlife))
