"""A study as data: the agents to train, and the experiments that compare them."""

import functools
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pydantic
from annotated_types import Ge, MinLen

from jaxlife.agents.loading import RANDOM, baseline_names
from jaxlife.agents.task import game_settings
from jaxlife.config import Config
from jaxlife.config.own import Own
from jaxlife.errors import UsageError, require
from jaxlife.games import GAMES
from jaxlife.planning.resolving import Plan, resolve
from jaxlife.runs.timetable import Timetable
from jaxlife.settings.checking import Count, checked, field_names, unknown
from jaxlife.settings.run import GameCount
from jaxlife.system.text import as_text

# The study decides these for all its agents, or has no use for them.
NOT_FOR_AGENTS = {
    "sweep": "list an agent for each value",
    "final_games": "set `games` at the top",
    "out": "the study chooses its folders",
}
QUICK = {"steps": 4096, "learning_starts": 512, "log_every": 1024, "buffer_size": 4096}
QUICK_GAMES, CURVE_GAMES = 20, 64
OBJECTS = "env_params", "network", "optimizer", "exploration"


@pydantic.with_config(pydantic.ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Experiment:
    agents: Annotated[tuple[str, ...], MinLen(1)]
    title: str = ""
    """Without one, its name serves."""
    published: str = ""
    figures: tuple[str, ...] = ("training",)


class Trial(NamedTuple):
    """One agent on one env."""

    env: str
    agent: str


@dataclass(frozen=True)
class Study:
    title: str
    agents: Annotated[dict[str, dict[str, Any]], MinLen(1)]
    """Each agent's settings, named as for `train_agent`."""
    env: str | None = None
    """Life or Snake, for a report in that game's own terms."""
    envs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For a benchmark: any envs by name, each with the settings that all agents have on it."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Those of all agents. An env's own, and then an agent's own, win over them."""
    experiments: dict[str, Experiment] = field(default_factory=dict)
    preset: str = "default"
    seeds: Count = 3
    games: Annotated[GameCount, Ge(1)] = 1000
    baselines: tuple[str, ...] = ()
    tests: dict[str, Annotated[tuple[float, ...], MinLen(1)]] = field(default_factory=dict)
    """Values of the game's traced settings at which every agent is also evaluated."""
    published: dict[str, str] = field(default_factory=dict)

    @functools.cached_property
    def trials(self) -> dict[str, Trial]:
        """By the name of each one's run folder."""
        if self.env:
            return {agent: Trial(self.env, agent) for agent in self.agents}
        return {trial_name(env, x): Trial(env, x) for env in self.envs for x in self.agents}

    def config(self, name: str, quick: bool = False) -> Config:
        return self.plan(name, quick).config

    def plan(self, name: str, quick: bool = False) -> Plan:
        env, agent = self.trials[name]
        settings: Any = {"preset": self.preset, "seeds": self.seeds}
        settings |= {"evaluations": 0} if self.env else {"evaluation_games": CURVE_GAMES}
        settings |= self.settings | self.envs.get(env, {}) | self.agents[agent]
        try:
            for key in settings.keys() & NOT_FOR_AGENTS:
                raise UsageError(f"{key} cannot be set here: {NOT_FOR_AGENTS[key]}")
            require("env" not in self.settings | self.agents[agent], "list each env under `envs`")
            own = Own(**{part: settings.pop(part) for part in OBJECTS if part in settings})
            played, preset = settings.pop("env", env), settings.pop("preset")
            plan = resolve(played, preset, own, settings | {"final_games": 0})
            plan = plan._replace(config=_quick(plan.config) if quick else plan.config, notes=[])
            Timetable(plan.config).require_an_update()
        except UsageError as error:
            where = "" if self.env else f" on {env}"
            raise UsageError(f"agent {agent}{where}: {error}") from None
        return plan

    def get_test_env(self, name: str) -> tuple[dict[str, Any], Own]:
        """Return the rules and the objects with which the trial `name` is tested.

        A benchmark leaves out what the agent's own settings change of the env, so that all agents
        are tested on the same one. In a study of one game, each agent keeps its own rules.
        """
        config, own, _ = self.plan(name)
        if self.env:
            return config.rules, own
        entry, rules = config.entry, config.rules
        shared = self.settings | self.envs[self.trials[name].env]
        own = Own(own.env, shared.get("env_params"), own.network)
        settings = {setting: x for setting, x in shared.items() if setting in rules}
        defaults = {"env": entry.name, "preset": ""} | game_settings(own, entry)
        return Config.from_flat(defaults | settings).rules, own

    def check(self) -> None:
        require(bool(self.env) != bool(self.envs), "give either `env`, or a list of `envs`")
        scripts = [x for x in baseline_names() if self.env and x.startswith(self.env)]
        _require_file_names(self.agents, taken=[*scripts, *[RANDOM] * bool(self.envs)])
        _require_file_names(self.experiments, taken=scripts)
        _require_file_names([_without_slashes(env) for env in self.envs])
        _require_file_names(self.trials if self.envs else ())
        for key in ("baselines", "tests") if self.envs else ():
            require(not getattr(self, key), f"`{key}` is for a study of one game: remove it")
        figures = GAMES[self.env].env_class.study.FIGURES if self.env else Experiment.figures
        references: list[tuple] = [
            ("baseline", self.baselines, scripts),
            ("name under [published]:", self.published, [*self.agents, *scripts]),
        ]
        for name, experiment in self.experiments.items():
            references.append((f"agent in experiment {name}:", experiment.agents, self.agents))
            for kind in experiment.figures:
                whose = self.env or "a benchmark"
                require(kind in figures, f"{whose} has no {kind} figure: use {', '.join(figures)}")
                require(kind != "lifetimes-by-test" or self.tests, f"{kind} needs `tests`")
        for kind, named, known in references:
            for name in named:
                if name not in known:
                    raise unknown(kind, name, known)
        for config in map(self.config, self.trials):
            for name, values in self.tests.items():
                if name not in field_names(config.entry.numbers):
                    raise unknown("setting to test", name, field_names(config.entry.numbers))
                for value in values:
                    config.replace(**{name: value})


def trial_name(env: str, agent: str) -> str:
    return f"{_without_slashes(env)}.{agent}"


def _without_slashes(env: str) -> str:
    return env.replace("/", "-")


def _quick(config: Config) -> Config:
    envs = min(config.learner.num_envs, 64)
    narrow = {name: min(config.flat()[name], 2048) for name in ("batch_size", "update_every")}
    few = {"evaluations": min(config.run.evaluations, 2), "evaluation_games": QUICK_GAMES}
    few = few if config.run.evaluations else {}
    return config.replace(**QUICK | narrow | few, num_envs=envs, seconds=None)


def _require_file_names(names: Collection[str], taken: Collection[str] = ()) -> None:
    for name in names:
        is_unique = [other.lower() for other in (*names, *taken)].count(name.lower()) == 1
        require(
            re.fullmatch(r"[A-Za-z0-9][\w.+-]{0,99}", name) and is_unique,
            f"{name!r} becomes a file's name: use letters, digits and hyphens, "
            "and a name that no other, and no baseline, has in any case",
        )


def read_study(source: str | Path | Mapping[str, Any]) -> Study:
    """A game's own study, a TOML file, or a dict of the same entries. One that says
    `extends = "life"` adds to that study."""
    if isinstance(source, Mapping):
        name, values = "the study", _extended({"title": "Study", **source}, Path(), ())
    else:
        name, values = str(source), {"title": Path(source).stem} | _read_toml(source, Path(), ())
    try:
        study = checked(Study, _completed(values))
        study.check()
    except UsageError as error:
        raise UsageError(f"in {name}: {error}") from None
    return study


def _completed(values: dict[str, Any]) -> dict[str, Any]:
    """From the short ways to write a study to the long one."""
    if isinstance(values.get("env"), str) and values["env"] not in GAMES and "envs" not in values:
        values["envs"] = [values.pop("env")]
    if isinstance(envs := values.get("envs"), list | tuple):
        require(
            all(isinstance(env, str) for env in envs),
            "`envs` lists names. Give an env object a name too, as in {'mine': {'env': Mine()}}",
        )
        values["envs"] = {env: {} for env in envs}
    if not values.get("experiments") and isinstance(values.get("agents"), Mapping):
        values["experiments"] = {"all": {"agents": list(values["agents"]), "title": "All agents"}}
    return values


def _read_toml(source: str | Path, folder: Path, extending: tuple[Path, ...]) -> dict[str, Any]:
    """`source` is looked for in `folder`, and then where the command runs."""
    places = (
        [GAMES[str(source)].folder / "study.toml"]
        if source in GAMES
        else [folder / source, Path(source)]
    )
    path = next((place for place in places if place.is_file()), None)
    if path is None:
        raise UsageError(
            f"there is no study {str(source)!r}: choose {', '.join(GAMES)} or a TOML file"
        )
    require(path.resolve() not in extending, f"{path} extends itself: remove one `extends`")
    require(path.stat().st_size <= 2**20, f"{path} is over the 1 MB that a study may take")
    text = as_text(path.read_bytes())
    require(text is not None, f"{path} is not text: save it as a plain text file")
    try:
        values = tomllib.loads(text or "")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not TOML ({error}): mend that line") from None
    return _extended(values, path.parent, (*extending, path.resolve()))


def _extended(values: dict[str, Any], folder: Path, extending: tuple[Path, ...]) -> dict[str, Any]:
    if "extends" not in values:
        return values
    base = _read_toml(str(values.pop("extends")), folder, extending)
    tables = {
        name: base[name] | table
        for name, table in values.items()
        if isinstance(table, dict) and isinstance(base.get(name), dict)
    }
    return base | values | tables
