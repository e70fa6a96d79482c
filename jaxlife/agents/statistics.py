"""The results of whole games, their 95% intervals, and how they are written out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special

from jaxlife.primitives.episodes import is_detail_metric

Interval = dict[str, Any]  # `mean`, and `ci95`: the half-width, or None for a single value
Summary = dict[str, Any]
SPOKEN = {
    "length": "lifetime",
    "win_length": "moves for a win",
    "epsilon": "ε",
    "reward_per_step": "reward a step",
}


def interval(values: Sequence[float] | np.ndarray) -> Interval:
    """Student's."""
    sample = np.asarray(values, np.float64)
    if len(sample) < 2:
        return {"mean": float(sample.mean()) if len(sample) else None, "ci95": None}
    error = sample.std(ddof=1) / np.sqrt(len(sample))
    quantile = scipy.special.stdtrit(len(sample) - 1, 0.975)
    return {"mean": float(sample.mean()), "ci95": float(quantile * error)}


def share_interval(happened: np.ndarray) -> Interval:
    """The longer side of Wilson's, which unlike Student's has a width when all games agree."""
    count, share, z = len(happened), float(happened.mean()), 1.959964
    centre = (share + z**2 / (2 * count)) / (1 + z**2 / count)
    reach = z * math.sqrt(share * (1 - share) / count + (z / count) ** 2 / 4) / (1 + z**2 / count)
    return {"mean": share, "ci95": abs(centre - share) + reach}


def over_seeds(values: Sequence[np.ndarray]) -> Interval:
    """Over the seeds' means; for one seed, over its games. NaN leaves a game out."""
    kept = [own[~np.isnan(own)] for own in (np.asarray(x, np.float64) for x in values)]
    return interval(kept[0] if len(kept) == 1 else [own.mean() for own in kept if len(own)])


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate_policy` gives."""

    games: dict[str, np.ndarray]
    """`return`, `length`, each of the env's measures, and the `cause` of each game's end."""
    causes: tuple[str, ...]
    """The names of the values of `cause`."""
    search: dict[str, int] | None = None
    """The `width` and `depth` of the search that the agent played by, if any."""

    def figures(self) -> dict[str, np.ndarray]:
        """What is reported of each game, the main figure first."""
        measures = [name for name in self.games if name not in ("return", "length", "cause")]
        figures = {name: self.games[name] for name in measures}
        if "win" in self.causes:
            won = self.games["cause"] == self.causes.index("win")
            figures |= {"wins": won, "win_length": np.where(won, self.games["length"], np.nan)}
        figures |= {name: self.games[name] for name in ("return", "length")}
        return {name: figures[name] for name in sorted(figures, key=is_detail_metric)}

    def means(self) -> dict[str, Any]:
        """Of each figure, over the games."""
        return {name: over_seeds([values])["mean"] for name, values in self.figures().items()}

    def merit(self) -> float:
        """What ranks agents: the mean of the main figure."""
        return next(iter(self.means().values()))

    def summary(self) -> Summary:
        """The `mean` and `ci95` of each figure, and the share of the games for each cause."""
        return summarise([self])


def summarise(evaluations: Sequence[Evaluation]) -> Summary:
    """For agents that differ only by seed."""
    first, figures = evaluations[0], [evaluation.figures() for evaluation in evaluations]
    summary: Summary = {"episodes": len(first.games["length"])}
    summary |= {name: over_seeds([own[name] for own in figures]) for name in figures[0]}
    ended = np.concatenate([evaluation.games["cause"] for evaluation in evaluations])
    summary["causes"] = {name: float(np.mean(ended == c)) for c, name in enumerate(first.causes)}
    summary |= {"search": first.search} if first.search else {}
    if len(evaluations) > 1:
        means = [evaluation.means() for evaluation in evaluations]
        summary["seeds"] = len(evaluations)
        summary["seed_means"] = {name: [own[name] for own in means] for name in means[0]}
    elif "wins" in summary:
        summary["wins"] = share_interval(figures[0]["wins"])
    return summary


def figure_names(summary: Summary) -> list[str]:
    names = (name for name, value in summary.items() if isinstance(value, dict) and "ci95" in value)
    return [name for name in names if not is_detail_metric(name)]


def spoken(name: str) -> str:
    return SPOKEN.get(name, name)


def with_search(name: str, search: Mapping[str, int] | None) -> str:
    """An agent's name, as it is shown beside a result."""
    return name + (" with search {width}×{depth}".format(**search) if search else "")


def written(name: str, mean: float | None, ci95: float | None = None) -> str:
    """With at least one decimal, and at least three digits that are not leading zeros."""
    if mean is None:
        return "none"
    if name == "wins":
        return f"{mean:.1%}" + ("" if ci95 is None else f" ± {100 * ci95:.1f}")
    size = max(abs(mean), ci95 or 0)
    decimals = max(1, 2 - math.floor(math.log10(size))) if size else 1
    style = f".{decimals}f" if decimals < 9 else ".2e"
    return f"{mean:{style}}" + ("" if ci95 is None else f" ± {ci95:{style}}")


def as_table(
    summaries: Mapping[str, Summary], notes: Mapping[str, str] = {}, brief: bool = False
) -> str:
    """A line for each summary; unless `brief`, also each seed's mean and how its games ended.

    ± is the 95% interval over the games, or over the seeds.
    """
    lines = {}
    for name, summary in summaries.items():
        figures = [f"{spoken(k)} {written(k, **summary[k])}" for k in figure_names(summary)]
        seeds = f"{summary['seeds']} seeds × " if "seeds" in summary else ""
        title = with_search(name, summary.get("search"))
        count = round(
            summary["causes"].get("limit", 0) * summary["episodes"] * summary.get("seeds", 1)
        )
        truncated = f", {count:,} truncated" if count else ""
        lines[name] = [title, *figures, f"({seeds}{summary['episodes']:,} games{truncated})"]
    widths = [max(map(len, column)) for column in zip(*lines.values(), strict=True)]
    text = []
    for name, summary in summaries.items():
        text.append("  ".join(map(str.ljust, lines[name], widths)).rstrip())
        endings = (f"{cause} {share:.1%}" for cause, share in summary["causes"].items() if share)
        details = ["ended by " + ", ".join(endings), notes.get(name)]
        if "seeds" in summary:
            main = figure_names(summary)[0]
            means = ", ".join(written(main, mean) for mean in summary["seed_means"][main])
            details.insert(0, f"each seed's {spoken(main)}: {means}")
        text += [] if brief else [" " * (widths[0] + 2) + "; ".join(filter(None, details))]
    return "\n".join(text)
