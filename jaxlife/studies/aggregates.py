"""Statistics over several envs, after Agarwal et al., 2021.

`Scores` has an array for each env, with a normalised score for each seed. The intervals are from a
stratified bootstrap: the seeds are drawn again, with replacement, within each env.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Scores = Sequence[np.ndarray]
RESAMPLES = 10_000


def interquartile_mean(scores: Scores) -> np.ndarray:
    """The mean of the middle half of all runs. Seeds are on the last axis."""
    runs = np.sort(np.concatenate(scores, -1))
    quarter = runs.shape[-1] // 4
    return runs[..., quarter : runs.shape[-1] - quarter].mean(-1)


def chance_of_improvement(scores: Scores, others: Scores) -> np.ndarray:
    """That a run beats one of the other agent's, on a random env. A tie counts half."""
    gaps = (x[..., :, None] - y[..., None, :] for x, y in zip(scores, others, strict=True))
    return np.mean([(np.sign(gap).mean((-2, -1)) + 1) / 2 for gap in gaps], 0)


def with_interval(statistic: Callable[..., np.ndarray], *agents: Scores) -> dict[str, Any]:
    """Its `value`, and the `low` and `high` of its 95% interval, which one seed cannot give."""
    result = {"value": float(statistic(*agents)), "low": None, "high": None}
    if min(len(seeds) for scores in agents for seeds in scores) < 2:
        return result
    random = np.random.default_rng(0)
    values = [
        statistic(*([random.choice(x, (RESAMPLES // 100, len(x))) for x in own] for own in agents))
        for _ in range(100)  # in parts, as a comparison holds every pair of seeds
    ]
    low, high = np.percentile(values, [2.5, 97.5])
    return result | {"low": float(low), "high": float(high)}
