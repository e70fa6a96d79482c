"""Write docs/api.md and docs/settings.md from the code. A test checks that they are up to date."""

import dataclasses
import inspect
import typing
from pathlib import Path
from typing import Any

import docstring_parser

import jaxlife
from jaxlife.agents.policy import Policy
from jaxlife.agents.statistics import Evaluation
from jaxlife.api.ranking import Comparison
from jaxlife.cli.train_flags import Launch
from jaxlife.config import Config, groups_of
from jaxlife.games import entry_of
from jaxlife.runs.results import Run
from jaxlife.viewer.replays import Replay

DOCS = Path(__file__).resolve().parents[1] / "docs"
MADE = "<!-- Made from the code by .ci/write_references.py. -->"
FUNCTIONS = "train_agent resume_training get_interrupted_run configure load_policy"
FUNCTIONS += " evaluate_policy compare_agents"
FUNCTIONS += " plot_runs save_gif replay_games serve_game play_game export_onnx reproduce_study"
FUNCTIONS += " make read_pattern"
CLASSES = Run, Policy, Evaluation, Comparison, Replay, Config


def one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def call(name: str, function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [x.replace(annotation=x.empty) for x in parameters if x.name != "self"]
    text = f"{name}{inspect.Signature(bare)}"
    return text if len(text) < 80 else f"{name}(\n    " + ",\n    ".join(_words(text)) + ",\n)"


def _words(text: str) -> list[str]:
    return text.partition("(")[2].removesuffix(")").split(", ")


def field_docs(cls: type) -> dict[str, str]:
    docs = (docstring_parser.parse_from_object(base).params for base in reversed(cls.__mro__[:-1]))
    return {param.arg_name: one_line(param.description) for params in docs for param in params}


def function_section(name: str) -> list[str]:
    function = getattr(jaxlife, name)
    doc = docstring_parser.parse(function.__doc__, docstring_parser.Style.GOOGLE)
    rows = [[f"`{x.arg_name}`", one_line(x.description)] for x in doc.params]
    return [
        f"### {name}",
        f"```text\n{call(f'jaxlife.{name}', function)}\n```",
        one_line(doc.description),
        *[table(["Argument", "Meaning"], rows)] * bool(rows),
        f"**Returns:** {one_line(doc.returns.description)}",
    ]


def class_section(cls: type) -> list[str]:
    rows = [
        [f"`{name}`", text] for name, text in field_docs(cls).items() if text and name[0] != "_"
    ]
    for name, member in vars(cls).items():
        if name[0] != "_" and isinstance(member, property | type(call)) and member.__doc__:
            shown = name if isinstance(member, property) else call(name, member)
            rows.append([f"`{shown}`", one_line(member.__doc__)])
    return [f"### {cls.__name__}", one_line(cls.__doc__), table(["Member", "Meaning"], rows)]


def api_page() -> list[str]:
    return [
        "# API reference",
        MADE,
        "`import jaxlife` gives these functions. Bad input raises `jaxlife.UsageError`, whose "
        "message names\nthe cause and the remedy. Wherever `**settings` appears, the names are "
        "those of the\n[settings reference](settings.md), with `_` in place of `-`. "
        "`jaxlife.objectives` holds the\n[built-in update rules]"
        "(how-it-works.md#other-update-rules).",
        "## Functions",
        *(part for name in FUNCTIONS.split() for part in function_section(name)),
        "## What they return",
        *(x for cls in CLASSES for x in class_section(cls)),
    ]


def settings_table(cls: type, configs: dict[str, Config], but: Any = ()) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        if isinstance(value, tuple | dict):
            return " ".join(map(str, value)) or "none"
        return f"{value:g}" if isinstance(value, float) else str(value).replace("None", "none")

    docs, hints, rows = field_docs(cls), typing.get_type_hints(cls), []
    for name in (field.name for field in dataclasses.fields(cls) if field.name not in but):
        is_choice = typing.get_origin(hints[name]) is typing.Literal
        choices = ", ".join(f"`{x}`" for x in typing.get_args(hints[name]))
        values = {label: shown(config.flat()[name]) for label, config in configs.items()}
        default = "; ".join(f"{label} {value}" for label, value in values.items())
        if len(set(values.values())) < 2:
            default = next(iter(values.values()), None) or shown(getattr(cls, name))
        meaning = docs[name] + f" One of {choices}." * is_choice
        rows.append([f"`--{name.replace('_', '-')}`", meaning, default])
    return table(["Flag", "Meaning", "Default"], rows)


def settings_page() -> list[str]:
    games = {name.title(): jaxlife.configure(name) for name in ("life", "snake")}
    shared = groups_of(entry_of("any other"))
    parts = [
        "# Settings reference",
        MADE,
        "These are the flags of `jaxlife train`, beside `--env` and `--preset`. A flag that is on "
        "or off has a\ntwin, such as `--no-dueling`. The defaults are those of each game's default "
        "[preset](presets.md).\n`--dry-run` prints the values for any other command.",
        "## Launching",
        settings_table(Launch, {}),
    ]
    for group in ("run", "network", "learner"):
        parts += [f"## The {group}", settings_table(shared[group], games)]
    for name, config in games.items():
        own = groups_of(config.entry)
        parts += [f"## {name}", settings_table(own["game"], {name: config})]
        if own["network"] is not shared["network"]:
            usual = {x.name for x in dataclasses.fields(shared["network"])} - {"architecture"}
            parts += [
                f"### {name}'s networks",
                settings_table(own["network"], {name: config}, usual),
            ]
        parts += [f"### {name}'s aids", settings_table(own["aids"], {name: config})]
    return parts


def pages() -> dict[Path, str]:
    made = {"api.md": api_page(), "settings.md": settings_page()}
    return {DOCS / name: "\n\n".join(parts) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
