"""The flags of `train`. They are made from the settings of the chosen env."""

import argparse
import dataclasses
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from jaxlife import cli
from jaxlife.config import groups_of
from jaxlife.errors import UsageError, require
from jaxlife.games import GAMES, GameEntry, entry_of
from jaxlife.planning.presets import presets_of, settings_of
from jaxlife.planning.resolving import configure
from jaxlife.planning.update_rules import numbers_of
from jaxlife.settings.checking import STUDY_ONLY, field_names

OPTIONS: dict[str, Any] = {"prog": "jaxlife train", "config": cli.FLAT_FLAGS}
HELP = {"-h", "--help", "--help-all"}
COMMON = {"env", "preset", "out", "resume", "dry_run", "steps", "seed", "seeds", "size"}
COMMON |= {"num_envs", "learning_rate", "gamma", "hidden"}
STUDY_FLAGS = "Of use only to the published studies, and to your own variations on them."


@dataclass(frozen=True)
class Choice:
    """What to train."""

    env: str = "life"
    """The game: life, snake, a gymnax env with discrete actions such as CartPole-v1, or one of a
    suite: jumanji/..., pgx/..., xminigrid/... or craftax/...."""
    preset: str = "default"
    """A named set of settings to start from. `default` picks one that suits the game."""


@dataclass(frozen=True)
class Launch:
    """Where the run is kept, and the processes that it runs in."""

    out: Path | None = None
    """A new folder for the run; None names one under runs/."""
    resume: Path | None = None
    """Go on with the run in this folder. Of its settings, only --steps and --devices may change."""
    dry_run: cli.Switch = False
    """Check the run as training would, print every setting, and train nothing."""
    json: cli.Switch = False
    """With --dry-run: print them as one JSON object."""
    tensorboard: bool = False
    """Also write TensorBoard logs into the run folder."""
    coordinator: str | None = None
    """HOST:PORT of process 0, to train on several hosts; `auto` on a TPU pod or under Slurm."""
    num_processes: int | None = None
    """With --coordinator: how many processes take part."""
    process_id: int | None = None
    """With --coordinator: which one this is, from 0."""


@dataclass(frozen=True)
class Resumption(Launch):
    steps: int | None = None
    """A new, larger total of env steps, for a run that is finished or not."""
    devices: int | None = None
    """Resume on this many devices; None keeps the run's own number."""


def _read_sweep(words: list[str]) -> dict[str, tuple[float, ...]]:
    sweep = {}
    for word in words:
        name, _, values = word.partition("=")
        name = name.replace("-", "_")
        require(name not in sweep, f"--sweep names {name} twice: list its values together")
        try:
            sweep[name] = tuple(map(float, values.split(",")))
        except ValueError:
            raise UsageError(
                f"--sweep takes NAME=VALUE,VALUE such as gamma=0.9,0.99, not {word!r}"
            ) from None
    return sweep


SWEEP_FLAG: Any = tyro.constructors.PrimitiveConstructorSpec(
    nargs="*",
    metavar="NAME=V,V [...]",
    instance_from_str=_read_sweep,
    is_instance=lambda value: isinstance(value, dict),
    str_from_instance=lambda sweep: [f"{k}={','.join(map(str, v))}" for k, v in sweep.items()],
)


def parse(argv: list[str]) -> tuple[Launch, dict[str, Any]]:
    """How to launch, and only those settings that were typed: the rest are left to the preset."""
    first = argparse.ArgumentParser(OPTIONS["prog"], add_help=False, allow_abbrev=False)
    for name in ("env", "preset", "resume", "init-from", "objective"):
        first.add_argument(f"--{name}", f"--{name.replace('-', '_')}")
    chosen = first.parse_known_args(argv)[0]
    if chosen.resume is not None:
        launch, others = tyro.cli(Resumption, args=argv, return_unknown_args=True, **OPTIONS)
        others += ["--out"] * (launch.out is not None)
        require(not others, f"a resumed run keeps its own settings: remove {' '.join(others)}")
        return launch, {}

    inherited = _read_source_settings(chosen.init_from)
    entry = entry_of(chosen.env or inherited.get("env", next(iter(GAMES))))
    classes = {"choice": Choice, "launch": Launch} | groups_of(entry)
    usual = settings_of(entry, chosen.preset) if chosen.preset in presets_of(entry) else {}
    rule = chosen.objective or (usual | inherited).get("objective", "dqn")
    numbers = [(name, float, x) for name, x in numbers_of(rule).items()]
    about = {"__doc__": "The update rule's own numbers."}
    classes["rule"] = dataclasses.make_dataclass("_", numbers, namespace=about, frozen=True)
    values = _read_flags(entry, classes, [word for word in argv if word not in HELP], {})
    launch = Launch(**{name: values.pop(name) for name in field_names(Launch)})
    typed = {word[2:].partition("=")[0].replace("-", "_") for word in argv if word[:2] == "--"}
    given = {name: x for name, x in values.items() if typed & {name, f"no_{name}"}}
    if HELP.intersection(argv):
        _read_flags(entry, classes, ["--help"], configure(**given).flat(), "--help-all" in argv)
    return launch, given


def _read_source_settings(source: str | None) -> dict[str, Any]:
    """Return the settings of the agent that `--init-from` names, if any."""
    if source is None:
        return {}
    from jaxlife.agents.loading import find_agent

    return find_agent(source).config.flat()


def _read_flags(
    entry: GameEntry,
    classes: dict[str, type],
    words: list[str],
    defaults: Mapping[str, Any],
    shows_all: bool = True,
) -> dict[str, Any]:
    classes = {name: cls for name, cls in classes.items() if field_names(cls)}
    hints: dict[str, Any] = {}
    for cls in classes.values():
        hints |= typing.get_type_hints(cls, include_extras=True)
    studies = {n for n, hint in hints.items() if STUDY_ONLY in getattr(hint, "__metadata__", ())}

    def group(bases: tuple[type, ...], shown: set[str], purpose: str | None) -> tuple[type, Any]:
        """A subclass keeps the fields' explanations. Their values are checked later."""
        names = [name for base in bases for name in field_names(base)]
        hidden = [(n, Annotated[Any, tyro.conf.Suppress], None) for n in {*names} - shown]
        namespace = {"__doc__": purpose, "__post_init__": lambda _: None}
        cls = dataclasses.make_dataclass("_", hidden, bases=bases, namespace=namespace, frozen=True)
        return cls, cls(**{name: defaults[name] for name in shown & defaults.keys()})

    shown = {name: set(field_names(cls)) - studies for name, cls in classes.items()}
    groups = {
        name: group((cls,), shown[name] if shows_all else shown[name] & COMMON, cls.__doc__)
        for name, cls in classes.items()
    }
    if shows_all:
        groups["studies"] = group(tuple(classes.values()), studies, STUDY_FLAGS)
    description = "Train a DQN. The defaults shown are those that go with your other flags."
    description += f"\n\nPresets for {entry.name}: {', '.join(presets_of(entry))}."
    if not shows_all:
        description += "\n\nThese are the flags that most people need. --help-all shows all."
    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(lambda info: SWEEP_FLAG if info.type_origin is dict else None)
    flags = dataclasses.make_dataclass("Flags", [(name, *own) for name, own in groups.items()])
    parsed: Any = tyro.cli(flags, args=words, description=description, registry=registry, **OPTIONS)
    values = {name: getattr(parsed.studies, name) for name in studies}
    return values | {n: getattr(getattr(parsed, name), n) for name in shown for n in shown[name]}
