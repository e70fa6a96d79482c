"""What the Life study reports. Its agents and experiments are in study.toml."""

import numpy as np

FIGURES = ("training", "bars", "board", "lifetimes", "lifetimes-by-test")
MAXIMA: dict[str, str] = {}


def columns(games: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    length = games["length"]
    table = {"Lifetime": length, "Return": games["return"], "Within 5 (%)": 100 * (length <= 5)}
    table |= {f"Past {n} (%)": 100 * (length > n) for n in (200, 400)}
    return table | {"Reach 500 (%)": 100 * (length >= 500)}
