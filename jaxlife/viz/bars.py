"""Bars with their intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxlife.agents.statistics import Interval, Summary, figure_names, with_search
from jaxlife.viz import style


def draw_bars(
    names: Sequence[str],
    columns: Mapping[str, list[Interval]],
    coloured: int,
    spare: int = 0,
    **shared: Any,
) -> Figure:
    """A panel for each column, and `spare` empty ones. Bars after the `coloured` ones are grey."""
    labels = [style.literal(name) for name in names]
    count, margin = len(columns) + spare, 0.075 * max(len(x) for y in labels for x in y.split("\n"))
    height = 1.0 + 0.4 * len(names)
    figure, axes = style.panels(
        count, width=3 + margin / count, height=height, sharey=True, **shared
    )
    colours = [style.colour(i) if i < coloured else "0.65" for i in range(len(names))]
    for axis, (title, values) in zip(axes, columns.items(), strict=False):
        means, errors = np.array([[x["mean"], x["ci95"]] for x in values], float).T
        axis.barh(range(len(names)), means, xerr=np.nan_to_num(errors), color=colours, capsize=3)
        axis.set_xlabel(f"{title}, with 95% interval")
        axis.set_yticks(range(len(names)), labels)
    axes[0].set_ylim(len(names) - 0.4, -0.6)
    return figure


def draw_intervals(means: Mapping[str, dict], chances: Mapping[str, dict]) -> Figure:
    """A benchmark's interquartile means and probabilities of improvement."""
    titles = "Interquartile mean of normalised scores", "Probability of improvement"
    shown = {title: x for title, x in zip(titles, (means, chances), strict=True) if x}
    figure, axes = style.panels(
        len(shown), width=5, height=1.1 + 0.4 * max(map(len, shown.values()))
    )
    for axis, (title, rows) in zip(axes, shown.items(), strict=True):
        for row, own in enumerate(rows.values()):
            colour = style.colour(row) if rows is means else "0.4"
            if own["low"] is not None:
                axis.hlines(row, own["low"], own["high"], colour, linewidth=12, alpha=0.4)
            axis.plot(own["value"], row, "|", color=colour, markersize=14, markeredgewidth=2.5)
        axis.set_yticks(range(len(rows)), [style.literal(name) for name in rows])
        axis.set(
            xlabel=f"{title},\nwith 95% interval; higher is better", ylim=(len(rows) - 0.4, -0.6)
        )
        if rows is chances:
            axis.axvline(0.5, color="0.3", ls="--", linewidth=1)
            axis.set_xlim(-0.02, 1.02)
    return figure


def draw_comparison(summaries: Mapping[str, Summary], also: Sequence[str] = ()) -> Figure:
    """The main figure, any that `also` matter in this game, and how the games ended."""
    summaries = {with_search(name, x.get("search")): x for name, x in summaries.items()}
    first = next(iter(summaries.values()))
    shown = list(dict.fromkeys([figure_names(first)[0], *also]))
    shown += ["win_length"] * any(x.get("wins", {}).get("mean") for x in summaries.values())
    columns = {
        f"{style.title(name)}\n{'lower' if name == 'win_length' else 'higher'} is better": [
            summary[name] for summary in summaries.values()
        ]
        for name in shown
    }
    figure = draw_bars(list(summaries), columns, coloured=0, spare=1)
    for axis, name in zip(figure.axes, shown, strict=False):
        for row, summary in enumerate(summaries.values()):
            if means := summary.get("seed_means", {}).get(name):
                axis.plot(
                    np.array(means, float),
                    [row] * len(means),
                    "ko",
                    mfc="white",
                    ms=4,
                    label="a seed's mean",
                )
    axis, left = figure.axes[-1], np.zeros(len(summaries))
    for index, cause in enumerate(first["causes"]):
        shares = np.array([summary["causes"][cause] for summary in summaries.values()])
        if shares.any():
            axis.barh(range(len(shares)), shares, left=left, color=style.colour(index), label=cause)
        left = left + shares
    axis.set(xlabel=f"How {first['episodes']:,} games ended", xlim=(0, 1))
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    style.legend_below(figure)
    return figure
