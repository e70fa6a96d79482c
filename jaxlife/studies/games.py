"""A study's test games. They are stored with a fingerprint of all that decides them, and played
again unless that is still the same."""

import contextlib
import dataclasses
import hashlib
import io
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlife.agents.evaluation import evaluate_policy
from jaxlife.agents.loading import Agent
from jaxlife.agents.policy import Policy
from jaxlife.config.own import Own
from jaxlife.storage.files import Owner
from jaxlife.studies.plan import Study
from jaxlife.viz.measured import TRAINED

GAMES_FOLDER, FINGERPRINT = "games", "fingerprint"
TEST_SEED = 1000  # plus the member's index: games that no tuning has seen
Results = dict[str, dict[str, np.ndarray]]  # for each condition and measure, `[seeds, games]`


def games_of(
    agent: Agent, rules: Any, plan: Study, owner: Owner, name: str, own: Own = Own()
) -> Results:
    policies, path = agent.policies(own, rules), Path(GAMES_FOLDER, f"{name}.npz")
    tests = {f"{key} {x:g}": {key: x} for key, values in plan.tests.items() for x in values}
    conditions: dict[str, dict] = {TRAINED: {}} | tests
    digest = hashlib.sha256(repr((agent.config, rules, conditions, plan.games)).encode())
    for array in jax.tree.leaves([own.env_params, *(policy.weights for policy in policies)]):
        digest.update(np.asarray(array).tobytes())

    arrays = _stored(owner.path / path)
    if str(arrays.pop(FINGERPRINT, "")) != digest.hexdigest():
        arrays, content = _play(policies, conditions, plan.games), io.BytesIO()
        stored: Any = arrays | {FINGERPRINT: np.array(digest.hexdigest())}
        np.savez_compressed(content, **stored)
        owner.write(path, content.getvalue())
    # Both a condition and a metric may have a dot in their name.
    metrics = [key.partition(".")[2] for key in arrays if key.startswith(f"{TRAINED}.")]
    return {x: {metric: arrays[f"{x}.{metric}"] for metric in metrics} for x in conditions}


def _stored(path: Path) -> dict[str, np.ndarray]:
    damage = OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile, zlib.error
    with contextlib.suppress(*damage), np.load(path) as file:
        return dict(file)
    return {}


def _play(policies: list[Policy], conditions: dict[str, dict], games: int) -> dict[str, np.ndarray]:
    arrays, played, usual = {}, {}, policies[0].env_params
    for condition, change in conditions.items():
        change = {name: x for name, x in change.items() if x != getattr(usual, name)}
        params, key = usual.replace(**change) if change else usual, repr(change)
        if key not in played:
            played[key] = [
                evaluate_policy(
                    dataclasses.replace(policy, env_params=params), games, TEST_SEED + i
                )
                for i, policy in enumerate(policies)
            ]
        for measure in played[key][0].games:
            arrays[f"{condition}.{measure}"] = np.stack([x.games[measure] for x in played[key]])
    return arrays
