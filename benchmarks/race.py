"""The default beside PQN on gymnax's envs. peers.py runs each entry in a fresh process.

Both sides have the same convolution and compiler options, and play the same evaluation games.
"""

import dataclasses
import json
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pqn import train as pqn

import jaxlife
from jaxlife.agents.policy import Actor, Policy
from jaxlife.primitives.hashing import shares_of
from jaxlife.runs.trainer import Trainer

CHECKS, CHECK_GAMES, FINAL_GAMES = 20, 64, 256
EVALUATION_SEED = 7
EPSILON = 0.01  # greedy play repeats itself in a game that barely varies

Entry = Callable[[str, int, int], Iterator[tuple[int, Policy]]]
"""From an env's name, a seed and a budget to the steps and the policy at each check."""


class Exploring(Actor):
    def act(self, weights: Any, keys: jax.Array, observations: Any) -> jax.Array:
        values = self.legal_values(weights, observations)
        explore, share = jax.vmap(lambda key: shares_of(key, 2))(keys).T
        actions = jnp.where(explore < EPSILON, share * values.shape[1], values.argmax(1))
        return actions.astype(jnp.int32)


def ours(name: str, seed: int, steps: int) -> Iterator[tuple[int, Policy]]:
    rows = {"log_every": steps // CHECKS, "evaluations": 0}
    trainer = Trainer(jaxlife.configure(name, seed=seed, steps=steps, **rows))
    trainer.start()
    while trainer.progress < 1:
        if trainer.advance():
            yield trainer.steps, trainer.policies()[0]


ENTRIES: dict[str, Entry] = {"jaxlife": ours, "pqn": pqn}


def run(entry: str, name: str, seed: int, steps: int) -> dict[str, Any]:
    """Greedy returns on a clock that counts compilation and stops for evaluations."""

    def score(policy: Policy, games: int) -> float:
        return jaxlife.evaluate_policy(policy, games, EVALUATION_SEED).means()["return"]

    def clocks() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time()])

    curve, spent, resumed = [], np.zeros(2), clocks()
    for done, policy in ENTRIES[entry](name, seed, steps):
        spent += clocks() - resumed
        point = dict(zip(("seconds", "cpu_seconds"), spent.round(1), strict=True))
        games = CHECK_GAMES if done < steps else FINAL_GAMES
        curve.append({"steps": done, **point, "return": score(policy, games)})
        resumed = clocks()
    exploring = dataclasses.replace(policy, actor=Exploring(policy.actor.values))
    # Processor time ignores other work on a shared CPU, but also an accelerator's own time.
    clock = "cpu_seconds" if jax.default_backend() == "cpu" else "seconds"
    return {"clock": clock, "curve": curve, "exploring": score(exploring, FINAL_GAMES)}


if __name__ == "__main__":
    print(json.dumps(run(*json.loads(sys.argv[1]))))
