"""Learning curves.

The main line is greedy play of whole games. A mean over the games that ended during training is
drawn only where it is fair: while most games outlast the run so far, it measures only the clock.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from jaxlife.primitives.episodes import is_detail_metric
from jaxlife.storage.metrics import Row
from jaxlife.viz import style

LEAST_GAMES = 20  # behind a mean over finished games; neighbouring rows are pooled to reach it
LEAST_COVERAGE = 0.5  # of the steps played, that the games which ended must account for
LEAST_TURNOVER = 3  # games that each env must have had time for
STEP_FIGURES = ("reward_per_step", "loss", "mean_q", "gradient_norm", "epsilon")
Line = tuple[np.ndarray, np.ndarray]  # places, and `[seeds, places]` with NaN for gaps


@dataclass(frozen=True)
class Curve:
    seeds: list[list[Row]]
    """The rows of each seed."""
    envs: int

    def table(self, name: str) -> np.ndarray:
        """`[seeds, rows]`, matched by step, with NaN for what a seed lacks."""
        steps = sorted({row["steps"] for rows in self.seeds for row in rows})
        by_step = [
            {row["steps"]: row[name] for row in rows if isinstance(row.get(name), int | float)}
            for rows in self.seeds
        ]
        return np.array([[own.get(step) for step in steps] for own in by_step], float)

    def line(self, name: str, against: str) -> Line:
        values = self.table(name)
        known = ~np.isnan(values).all(0)
        return np.nanmax(self.table(against), 0)[known], values[:, known]

    def finished_games(self, name: str, against: str) -> Line:
        steps, places = (np.nanmax(self.table(axis), 0) for axis in ("steps", against))
        games = np.nan_to_num(self.table("games"))
        totals, lengths = (np.nan_to_num(self.table(x)) * games for x in (name, "length"))
        played = np.diff(steps, prepend=0) * len(games)
        x, y, first, gap = [], [], 0, np.full(len(games), np.nan)
        for last in range(len(steps)):
            rows = slice(first, last + 1)
            counts, covered = games[:, rows].sum(1), lengths[:, rows].sum()
            if games[:, last].any() and counts.sum() < LEAST_GAMES:
                continue
            is_fair = games[:, last].any() and covered >= LEAST_COVERAGE * played[rows].sum()
            is_fair = is_fair and LEAST_TURNOVER * covered / counts.sum() <= steps[last] / self.envs
            x.append(places[last])
            y.append(totals[:, rows].sum(1) / np.where(counts, counts, np.nan) if is_fair else gap)
            first = last + 1
        return np.array(x), np.reshape(y, (len(x), len(games))).T

    @functools.cached_property
    def measures(self) -> list[str]:
        """What was logged of whole games, the main figure first."""
        names: list[str] = []
        for row in self.seeds[0]:
            logged = list(row)  # a row has them in two stretches, and then a callback's additions
            names += itertools.takewhile(lambda x: x != "loss", logged[logged.index("games") + 1 :])
            greedy = logged[: logged.index("eval_games")] if "eval_games" in row else []
            names += [name.removeprefix("eval_") for name in greedy if name.startswith("eval_")]
        last = ["return", "length"]
        names = [*(name for name in dict.fromkeys(names) if name not in last), *last]
        return sorted(names, key=is_detail_metric)

    @property
    def step_figures(self) -> list[str]:
        """The other numbers, which need no game to end."""
        others = "steps", "seconds", "member", "games", *self.measures
        numbers = (n for row in self.seeds[0] for n, x in row.items() if isinstance(x, int | float))
        greedy = [f"eval_{name}" for name in others]
        return [
            name
            for name in dict.fromkeys([*STEP_FIGURES, *numbers])
            if name not in (*others, *greedy)
        ]


def usual_panels(curves: Sequence[Curve]) -> list[str]:
    shared = [name for name in curves[0].measures if all(name in x.measures for x in curves)]
    results = [name for name in shared if name != "win_length" and not is_detail_metric(name)]
    if len(results) > 3:
        results.remove("return")
    per_step = [name for name in STEP_FIGURES if any(len(x.line(name, "steps")[0]) for x in curves)]
    return results + per_step


def _smoothed(values: np.ndarray, width: int) -> np.ndarray:
    """Each point as the mean of up to `width` around it, never across a gap."""
    result = values.copy()
    for seed, row in enumerate(values if width > 1 else ()):
        stretch = np.cumsum(np.isnan(row))
        for index in np.flatnonzero(~np.isnan(row)):
            near = slice(max(0, index - width // 2), index + (width + 1) // 2)
            result[seed, index] = np.nanmean(row[near][stretch[near] == stretch[index]])
    return result


class _Pen:
    """Draws lines over seeds, and remembers each kind of mark for the legend."""

    def __init__(self, smooth: int) -> None:
        self.smooth = smooth
        self.marks: dict[str, dict[str, Any]] = {}  # by kind, and then by colour

    def draw(self, axis: Any, line: Line, kind: str | None, band: bool, **look: Any) -> bool:
        x, values = line[0], np.ma.masked_invalid(_smoothed(line[1], self.smooth))
        if not values.count():
            return False
        marks = {kind: axis.plot(x, values.mean(0).filled(np.nan), **look)[0]}
        if band and len(values) > 1:
            low, high = values.min(0).filled(np.nan), values.max(0).filled(np.nan)
            shade = axis.fill_between(x, low, high, alpha=0.2, linewidth=0, color=look["color"])
            marks["lowest to highest seed; the line is their mean"] = shade
        for name, mark in marks.items():
            if name:
                self.marks.setdefault(name, {}).setdefault(look["color"], mark)
        return True

    def draw_games(self, axis: Any, curve: Curve, name: str, against: str, **look: Any) -> None:
        """A figure of whole games: in greedy play, and more faintly in training."""
        greedy = {"linewidth": 1.8, "marker": "o", "markersize": 4}
        line = curve.line("eval_" + name, against)
        has_greedy = self.draw(axis, line, "greedy play, whole games", True, **look, **greedy)
        if any(name in row for row in curve.seeds[0]):
            look |= {"linewidth": 1, "alpha": 0.6, "label": None} if has_greedy else {}
            line = curve.finished_games(name, against)
            kind = "games that ended in training, exploring"
            self.draw(axis, line, kind, not has_greedy, **look, marker="x", markersize=3)


class Panel(NamedTuple):
    name: str
    """Of the figure that it draws."""
    curves: Mapping[str, Curve]
    levels: Mapping[str, Mapping[str, float | None]]
    """Results that are drawn right across."""
    title: str = ""


def draw_curves(panels: Sequence[Panel], against: str = "steps", smooth: int = 1) -> Figure:
    """Lines are means over seeds, and bands their range. A label has one colour in all panels."""
    rows = 1 if len(panels) <= 4 else max(2, -(-len(panels) // 4))
    size = {"width": 6.0, "height": 3.8} if len(panels) == 1 else {}
    figure, axes = style.panels(-(-len(panels) // rows), rows, **size)
    pen, labels = _Pen(smooth), list(dict.fromkeys(x for panel in panels for x in panel.curves))
    for axis, (name, curves, levels, title) in zip(axes, panels, strict=False):
        for label, curve in curves.items():
            look: Any = {"color": style.colour(labels.index(label)), "label": style.literal(label)}
            if name in curve.measures:
                pen.draw_games(axis, curve, name, against, **look)
            else:
                pen.draw(axis, curve.line(name, against), None, True, linewidth=1.4, **look)
        if not axis.lines:
            axis.text(0.5, 0.5, "no fair figure was logged", ha="center", transform=axis.transAxes)
        for index, (label, means) in enumerate(levels.items()):
            if (level := means.get(name)) is not None:
                dashes = style.BASELINE_STYLES[index % len(style.BASELINE_STYLES)]
                axis.axhline(level, color="0.3", ls=dashes, linewidth=1, label=style.literal(label))
        _label(axis, name, against, max(np.nanmax(x.table(against)) for x in curves.values()))
        axis.set_title(style.literal(title), fontsize="medium")
    for unused in axes[len(panels) :]:
        unused.remove()
    kinds = {kind: tuple(marks.values())[:3] for kind, marks in pen.marks.items()}
    note = f"smoothed: each point is the mean of up to {smooth} neighbours" if smooth > 1 else None
    style.legend_below(figure, kinds, note)
    return figure


def _label(axis: Any, name: str, against: str, end: float) -> None:
    axis.set(xlabel="Env steps" if against == "steps" else "Seconds", ylabel=style.title(name))
    axis.set_xlim(0, 1.03 * end or 1)
    axis.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
    if name in ("loss", "gradient_norm") and any(
        (np.asarray(line.get_ydata()) > 0).any() for line in axis.lines
    ):
        axis.set_yscale("log")
    elif name == "wins":
        axis.set_ylim(-0.03, 1.03)
        axis.yaxis.set_major_formatter(PercentFormatter(1))
    elif (top := axis.dataLim.ymax) > 0 <= axis.dataLim.ymin:
        axis.set_ylim(-0.03 * top, 1.05 * top)  # from zero, or noise would look like progress
