"""The report of a study on any envs: each env's curves and results, and statistics over all."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlife.agents.loading import RANDOM
from jaxlife.agents.statistics import over_seeds, written
from jaxlife.storage.files import Owner
from jaxlife.studies import aggregates
from jaxlife.studies.markdown import QUICK_WARNING, SIGNATURE, saved_figure, table, text, write_all
from jaxlife.studies.plan import Study, trial_name
from jaxlife.viz.bars import draw_intervals
from jaxlife.viz.curves import Panel, draw_curves
from jaxlife.viz.measured import Measured, seeds_of

Outcomes = dict[str, dict[str, Measured]]  # by env, and then by agent or `RANDOM`
IQM, IMPROVEMENT = "interquartile_mean", "probability_of_improvement"
METHOD = (
    "Seeds for each agent and env: {seeds}, each tested greedily on {games:,} games. ± is the 95% "
    "interval over seeds; for one seed and for random play, over the games.\n\n"
    "On each env, scores are normalised so that random play's mean is 0, and the mean of the best "
    "agent of this report is 1. The interquartile mean is that of the middle half of an agent's "
    "runs on all envs. The probability of improvement is the chance that a run of one agent beats "
    "a run of the other, on a random env. In brackets are 95% intervals from a stratified "
    "bootstrap, which draws the seeds again within each env (Agarwal et al., 2021)."
)


def write_benchmark(plan: Study, measured: dict[str, Measured], owner: Owner, quick: bool) -> None:
    """Covers every experiment whose agents have all been trained on every env."""
    agents = [x for x in plan.agents if all(trial_name(env, x) in measured for env in plan.envs)]
    outcomes = {
        env: {x: measured[trial_name(env, x)] for x in (*agents, RANDOM)} for env in plan.envs
    }
    scales = {env: _scale(own) for env, own in outcomes.items()}
    parts = [f"# {text(plan.title)}", QUICK_WARNING * quick]
    parts += [METHOD.format(seeds=seeds_of(measured.values()), games=plan.games), SIGNATURE]
    parts += [
        f"No agent beat random play on {text(env)}, so the interquartile means leave it out."
        for env, scale in scales.items()
        if scale["one"] <= scale["zero"]
    ]
    scores = {
        agent: {env: own[agent].results.mean(1) for env, own in outcomes.items()}
        for agent in agents
    }
    numbers = _aggregates(scores, scales)
    for name, experiment in plan.experiments.items():
        if set(experiment.agents) <= set(agents):
            parts += _section(plan, name, outcomes, numbers, owner)

    results: dict[str, Any] = {
        env: {"measure": own[RANDOM].measure, "normalisation": scales[env], "agents": _results(own)}
        for env, own in outcomes.items()
    }
    rows = [
        {"env": env, "agent": agent, "member": seed, "measure": result["measure"], "mean": mean}
        | {"normalised": _normalised(mean, scales[env])}
        for env, result in results.items()
        for agent, own in result["agents"].items()
        for seed, mean in enumerate(own["seeds"])
    ]
    write_all(owner, parts, {"envs": results} | numbers, rows)


def _results(outcomes: dict[str, Measured]) -> dict[str, Any]:
    return {
        agent: over_seeds(list(x.results)) | {"seeds": x.results.mean(1).tolist()}
        for agent, x in outcomes.items()
    }


def _scale(outcomes: dict[str, Measured]) -> dict[str, float]:
    means = {agent: float(x.results.mean()) for agent, x in outcomes.items()}
    return {"zero": means.pop(RANDOM), "one": max(means.values())}


def _normalised(score: Any, scale: dict[str, float]) -> Any:
    reach = scale["one"] - scale["zero"]
    return (score - scale["zero"]) / reach if reach > 0 else None


def _aggregates(scores: dict[str, dict[str, np.ndarray]], scales: dict) -> dict[str, Any]:
    means, chances = {}, {agent: {} for agent in scores}  # type: ignore[var-annotated]
    for agent, own in scores.items():
        normalised = [_normalised(x, scales[env]) for env, x in own.items()]
        if normalised := [x for x in normalised if x is not None]:
            means[agent] = aggregates.with_interval(aggregates.interquartile_mean, normalised)
    for earlier, later in itertools.combinations(scores, 2):
        pair = (list(scores[agent].values()) for agent in (later, earlier))
        chances[later][earlier] = aggregates.with_interval(aggregates.chance_of_improvement, *pair)
    return {IQM: means, IMPROVEMENT: {agent: x for agent, x in chances.items() if x}}


def _section(plan: Study, name: str, outcomes: Outcomes, numbers: dict, owner: Owner) -> list[str]:
    experiment = plan.experiments[name]
    agents = experiment.agents
    means = {agent: numbers[IQM][agent] for agent in agents if agent in numbers[IQM]}
    chances = {
        f"{later} beats {earlier}": chance
        for later in agents
        for earlier, chance in numbers[IMPROVEMENT].get(later, {}).items()
        if earlier in agents
    }
    parts = [f"## {text(experiment.title or name)}"]
    parts += [f"Published: {text(experiment.published)}"] * bool(experiment.published)
    parts += [
        f"Published for {text(x)}: {text(plan.published[x])}" for x in agents if x in plan.published
    ]
    parts += [_results_table(outcomes, agents, means)]
    if chances:
        rows = [[text(pair), _bracketed(chance)] for pair, chance in chances.items()]
        parts.append(table(["Comparison", "Probability of improvement"], rows))
    parts.append(saved_figure(owner, name, "training", draw_curves(_panels(outcomes, agents))))
    if means or chances:
        parts.append(saved_figure(owner, name, "aggregates", draw_intervals(means, chances)))
    return parts


def _results_table(outcomes: Outcomes, agents: Sequence[str], means: dict[str, Any]) -> str:
    rows = [
        [f"{text(env)}, {text(own[RANDOM].measure)}"]
        + [written("", **over_seeds(list(own[agent].results))) for agent in (*agents, RANDOM)]
        for env, own in outcomes.items()
    ]
    if means:
        rows.append(["Interquartile mean, normalised", *map(_bracketed, means.values()), "0"])
    return table(["Env", *map(text, agents), "Random play"], rows)


def _bracketed(statistic: dict[str, Any]) -> str:
    interval = "" if statistic["low"] is None else " ({low:.2f} to {high:.2f})"
    return ("{value:.2f}" + interval).format(**statistic)


def _label_curve(agent: str, outcome: Measured) -> str:
    changes = outcome.training_changes
    return f"{agent}, on its training env: {changes}" if changes else agent


def _panels(outcomes: Outcomes, agents: Sequence[str]) -> list[Panel]:
    panels = []
    for env, own in outcomes.items():
        measure = own[RANDOM].measure
        curves = {_label_curve(x, own[x]): own[x].curve for x in agents}
        level = {"random play": {measure: own[RANDOM].results.mean()}}
        panels.append(Panel(measure, curves, level, env))  # type: ignore[arg-type]
    return panels
