"""What the Snake study reports. Its agents and experiments are in study.toml."""

import numpy as np

from jaxlife.games.snake.rules import Cause

FIGURES = ("training", "bars", "lifetimes", "lifetimes-by-test", "scores", "causes")
MAXIMA = {"Best score": "score"}


def columns(games: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """NaN leaves a game out of a column's mean."""
    cause, length = games["cause"], games["length"]
    table = {"Score": games["score"], "Lifetime": length}
    table |= {f"{c.name.title()} (%)": 100 * (cause == c) for c in Cause if c != Cause.NONE}
    return table | {"Moves for a win": np.where(cause == Cause.WIN, length, np.nan)}
