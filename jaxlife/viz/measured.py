"""What was measured of one agent, and the statistics that a report gives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlife.agents.statistics import Interval, over_seeds
from jaxlife.primitives.episodes import get_main_metric
from jaxlife.viz.curves import Curve

TRAINED = "as trained"


@dataclass(frozen=True)
class Measured:
    env: Any
    games: dict[str, dict[str, np.ndarray]]
    """For each test condition and measure, `[seeds, games]`."""
    curve: Curve | None
    """None for a baseline."""
    training_changes: str = ""
    """How the env of `curve` differs from that of `games`, as in `max_steps_in_episode=5`."""

    @property
    def measure(self) -> str:
        """The name of the env's main figure."""
        return get_main_metric(self.env)

    @property
    def results(self) -> np.ndarray:
        """That figure, as `[seeds, games]`."""
        return self.games[TRAINED][self.measure].astype(float)

    def statistics(self, condition: str = TRAINED) -> dict[str, Interval]:
        games, study = self.games[condition], self.env.study
        means = {name: over_seeds(list(x)) for name, x in study.columns(games).items()}
        maxima = {name: int(games[measure].max()) for name, measure in study.MAXIMA.items()}
        return means | {name: {"mean": x, "ci95": None} for name, x in maxima.items()}


def seeds_of(outcomes: Iterable[Measured]) -> str:
    """As in "5", or "3 to 5"."""
    counts = [len(x.results) for x in outcomes if x.curve] or [1]
    return " to ".join(map(str, sorted({min(counts), max(counts)})))
