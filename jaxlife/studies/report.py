"""A study's report: published and measured values side by side, with figures and raw numbers."""

from typing import Any

from jaxlife.agents.statistics import written
from jaxlife.storage.files import Owner
from jaxlife.studies.markdown import QUICK_WARNING, SIGNATURE, saved_figure, table, text, write_all
from jaxlife.studies.plan import Experiment, Study
from jaxlife.viz.measured import TRAINED, seeds_of
from jaxlife.viz.study_figures import FIGURES, Named


def _table(rows: list[tuple[str, dict[str, Any], str]], last_column: str) -> str:
    # A column in which no agent has anything is left out.
    columns = [name for name in rows[0][1] if any(row[1][name]["mean"] for row in rows)]
    lines = []
    for name, statistics, last in rows:
        cells = [
            str(x["mean"]) if isinstance(x["mean"], int) else written("", **x)
            for x in map(statistics.__getitem__, columns)
        ]
        lines.append([text(name), *cells, text(last)])
    return table(["Agent", *columns, last_column], lines)


def _overview(plan: Study, outcomes: Named) -> str:
    return _table(
        [(name, o.statistics(), plan.published.get(name, "")) for name, o in outcomes.items()],
        "Published",
    )


def _section(
    plan: Study, name: str, experiment: Experiment, outcomes: Named, owner: Owner
) -> list[str]:
    agents = {agent: outcomes[agent] for agent in experiment.agents}
    parts = [f"## {text(experiment.title or name)}"]
    if experiment.published:
        parts.append(f"Published: {text(experiment.published)}")
    if "lifetimes-by-test" in experiment.figures:
        rows = [(n, o.statistics(c), c) for n, o in agents.items() for c in o.games if c != TRAINED]
        parts.append(_table(rows, "Tested at"))
    else:
        parts.append(_overview(plan, agents))
    for kind in experiment.figures:
        figure = FIGURES[kind](agents, {n: x for n, x in outcomes.items() if x.curve is None})
        parts.append(saved_figure(owner, name, kind, figure))
    return parts


def _method(plan: Study, outcomes: Named) -> str:
    seeds = seeds_of(outcomes.values())
    if seeds == "1":
        return (
            f"One seed, tested greedily on {plan.games:,} games. ± is the 95% interval over those "
            "games, and says nothing of other seeds. Curves show play while exploring."
        )
    return (
        f"{seeds} seeds, each tested greedily on {plan.games:,} games. ± is the 95% interval "
        "over seeds (for a baseline, over its games). Curves are means over seeds while exploring, "
        "and bands their range."
    )


def write_report(plan: Study, outcomes: Named, owner: Owner, quick: bool) -> None:
    """Covers every experiment whose agents are all in `outcomes`."""
    parts = [
        f"# {text(plan.title)}",
        QUICK_WARNING * quick,
        f"{_method(plan, outcomes)} {SIGNATURE}",
        _overview(plan, outcomes),
    ]
    for name, experiment in plan.experiments.items():
        if set(experiment.agents) <= outcomes.keys():
            parts += _section(plan, name, experiment, outcomes, owner)
    numbers = {name: {c: o.statistics(c) for c in o.games} for name, o in outcomes.items()}
    rows = [
        {"agent": name, "condition": condition, "figure": figure, **statistic}
        for name, conditions in numbers.items()
        for condition, statistics in conditions.items()
        for figure, statistic in statistics.items()
    ]
    write_all(owner, parts, numbers, rows)
