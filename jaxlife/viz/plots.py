"""The curves of run folders and `Run`s, named by what differs between them."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from jaxlife.agents.evaluation import evaluate_policy
from jaxlife.agents.loading import RANDOM, Agent, Source, find_agent, only_policy
from jaxlife.config import Config, find_replaced_settings, spelled
from jaxlife.config.own import Own
from jaxlife.errors import require
from jaxlife.planning.presets import following, presets_of, settings_of
from jaxlife.runs.results import Run
from jaxlife.settings.checking import Count, checked, unknown
from jaxlife.storage.files import figure_path
from jaxlife.storage.metrics import Row, rows_of
from jaxlife.system.names import make_unique_name
from jaxlife.viz import style
from jaxlife.viz.curves import Curve, Panel, draw_curves, usual_panels

LEVEL_GAMES = 256
BOOKKEEPING = {"objective_settings", "log_every", "checkpoint_every", "seeds", "sweep"}
BOOKKEEPING |= {"evaluations", "evaluation_games", "final_games"}


class _Logged(NamedTuple):
    name: str
    config: Config
    rows: list[Row]
    custom: Sequence[str] = ()
    own: Own = Own()


@dataclass
class _Options:
    labels: tuple[str, ...] | None
    smooth: Count


def plot_runs(
    runs: Sequence[Source | Run],
    out: str | os.PathLike | None = None,
    against: str = "steps",
    *,
    labels: Sequence[str] | None = None,
    measure: str | None = None,
    smooth: int = 1,
) -> Figure:
    """Draw learning curves, as `jaxlife plot` does.

    Args:
        runs: Run folders or `Run`s. A baseline or a shipped agent plays their game, and is drawn
            as a level line. If the runs play several envs, each env gets one panel.
        out: A `.png`, `.pdf` or `.svg` file to save.
        against: `steps` or `seconds`, for the horizontal axis.
        labels: A name for each of `runs`. Without them, the legend says what differs.
        measure: Draw only this figure, such as `score`, `loss`, or one that a callback added.
        smooth: Average over so many neighbouring points.

    Returns:
        The Matplotlib figure.
    """
    path = figure_path(out)
    require(against in ("steps", "seconds"), f"against is {against!r}: choose steps or seconds")
    sources = [runs] if isinstance(runs, str | os.PathLike | Run) else list(runs)
    options = checked(_Options, {"labels": labels, "smooth": smooth})
    given = options.labels or [None] * len(sources)
    require(len(given) == len(sources), f"give one label for each of the {len(sources)} named")

    found = [_find(source) for source in sources]
    logged = {index: x for index, x in enumerate(found) if isinstance(x, _Logged)}
    require(logged, "name at least one run folder to plot")
    agents = [(str(sources[i]), given[i]) for i, x in enumerate(found) if x is None]
    for (name, _), run in itertools.product(agents, logged.values()):
        require(
            "env_params" not in run.custom,
            f"{name} cannot be given the env_params of {run.name}: leave it out",
        )
    envs = dict.fromkeys(run.config.env for run in logged.values())
    for name in (name for name, _ in agents if name != RANDOM):
        played = find_agent(name).config.env
        require(played in envs, f"{name} plays {played}, and these runs do not: leave it out")

    panels: list[Panel] = []
    for env in envs:
        own = {index: run for index, run in logged.items() if run.config.env == env}
        curves = _labelled_curves(list(own.values()), [given[i] for i in own], len(envs) > 1)
        games = [member for run in own.values() for member in run.config.first_members()]
        names = _measures(list(curves.values()), measure)
        levels: dict[str, Mapping] = {}
        for name, label in agents:
            for title, means in _levels(name, label, games, next(iter(own.values())).own).items():
                levels[make_unique_name(title, curves | levels)] = means
        if len(envs) > 1:
            panels.append(Panel(names[0], curves, levels, env))
        else:
            panels += [Panel(name, curves, levels) for name in names]
    figure = draw_curves(panels, against, options.smooth)
    return style.saved(figure, path)


def own_curves(run: Run) -> Figure:
    """A run's curves.png, with random play as its closing evaluation found it."""
    name = f"{run.config.env} {run.config.preset}"
    curves = _curves(_Logged(name, run.config, run.metrics), "" if run.config.run.sweep else name)
    levels = {name: evaluation.means() for name, evaluation in run.random_play.items()}
    return draw_curves([Panel(x, curves, levels) for x in usual_panels(list(curves.values()))])


def _measures(curves: list[Curve], chosen: str | None) -> list[str]:
    if chosen is None:
        return usual_panels(curves)
    name = "length" if chosen == "lifetime" else chosen
    known = dict.fromkeys(x for curve in curves for x in curve.measures + curve.step_figures)
    if name not in known:
        raise unknown("measure", chosen, known)
    return [name]


def _labelled_curves(runs: list[_Logged], given: list, is_shared: bool) -> dict[str, Curve]:
    """Where the legend `is_shared` with other envs, runs that differ alike get the same label."""
    usual = _usual_labels(runs)
    if is_shared:
        differences = _differences([run.config for run in runs])
        usual = [differs or label for differs, label in zip(differences, usual, strict=True)]
    curves: dict[str, Curve] = {}
    for run, chosen, label in zip(runs, given, usual, strict=True):
        for name, curve in _curves(run, chosen or label).items():
            curves[make_unique_name(name, curves)] = curve
    return curves


def _usual_labels(runs: list[_Logged]) -> list[str]:
    """A folder's name is left out if `train` made it up from the time."""
    labels = []
    for run, differs in zip(runs, _differences([run.config for run in runs]), strict=True):
        name = re.sub(r"-\d{8}-\d{6}(-\d+)?$", "", run.name)
        if name != run.name and (differs or run.config.run.sweep):
            name = ""
        labels.append(f"{name}: {differs}" if name and differs else name or differs)
    return labels


def _differences(configs: Sequence[Config]) -> list[str]:
    """For each config, the settings that tell it from the others, as in `gamma=0.9 size=10`."""
    flats = [{n: x for n, x in own.flat().items() if n not in own.run.sweep} for own in configs]
    names = [
        n
        for n in dict.fromkeys(itertools.chain(*flats))
        if len({repr(flat.get(n)) for flat in flats}) > 1
    ]
    chosen = set().union(*map(_chosen, configs))
    # A user's object is named once, and not by each setting that it replaces.
    replaced = {n for x in configs for n in find_replaced_settings(x.entry, x.components)}
    names = [name for name in names if name not in replaced]
    names = [name for name in names if name in chosen and name not in BOOKKEEPING] or names
    return [spelled({name: flat[name] for name in names if name in flat}) for flat in flats]


def _chosen(config: Config) -> set[str]:
    """The settings that do not merely follow from the preset and the scaling rule."""
    entry, flat, chosen = config.entry, config.flat(), {"env", "preset"}
    if config.preset not in presets_of(entry):
        return set(flat)
    preset = settings_of(entry, config.preset, config.network.architecture != "mlp")
    for name in ("devices", "steps", "num_envs", "buffer_size", "batch_size"):
        usual = preset | following(entry, config.preset, {n: flat[n] for n in chosen})
        chosen |= {name} if flat[name] != usual[name] else set()
    usual = preset | following(entry, config.preset, flat)
    return chosen | {name for name in flat if flat[name] != usual.get(name)}


def _find(source: Any) -> _Logged | None:
    """None for an agent without a log."""
    if isinstance(source, Run):
        name = (
            source.folder.name if source.folder else f"{source.config.env} {source.config.preset}"
        )
        return _Logged(name, source.config, source.metrics, source.custom, source._components)
    agent = None if source == RANDOM else find_agent(source)
    if agent and agent.is_run and agent.folder:
        return _Logged(
            Path(source).resolve().name, agent.config, agent.folder.own_rows(), agent.custom
        )
    return None


def _curves(run: _Logged, label: str) -> dict[str, Curve]:
    require(
        run.rows, f"{run.name} has no metrics to plot: give the folder of a run that has trained"
    )
    curves = {}
    for point, members in run.config.points().items():
        if seeds := [rows for rows in rows_of(run.rows, members) if rows]:
            curves[f"{label} {point}".strip()] = Curve(seeds, run.config.learner.num_envs)
    return curves


def _levels(name: str, label: str | None, games: list[Config], own: Own) -> dict[str, Mapping]:
    """The agent's results on each different game that the runs play."""
    agent: Agent = find_agent(name, games[0])
    games = list({repr(x.rules): x for x in games if x.env == agent.config.env}.values())
    varied = [n for n in agent.config.rules if len({game.rules[n] for game in games}) > 1]
    return {
        f"{label or name} {spelled({n: game.rules[n] for n in varied})}".strip(): evaluate_policy(
            only_policy(agent, Own(own.env), game.rules), LEVEL_GAMES
        ).means()
        for game in games
    }
