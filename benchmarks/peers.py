"""jaxlife beside its peers. They need an environment of their own: see docs/speed.md.

Every measurement has a fresh process and no compile cache, so start-up and compile time count.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Literal

import tyro

from jaxlife.storage.files import as_json, write_whole

Part = Literal["envs", "training", "learning", "race"]
LIFETIMES = (100, 250, 400)
MINATAR = ("Asterix", "Breakout", "Freeway", "SpaceInvaders", "Seaquest")
RACES = {f"{game}-MinAtar": 10_000_000 for game in MINATAR}
RACES |= {"Acrobot-v1": 10_000_000, "Snake-misc": 3_000_000}
FIRST_SEED = 101  # tuning used smaller ones, and neither Seaquest nor Snake-misc


def measure(*arguments: Any, script: str = "peer_trainers.py") -> tuple[Any, float]:
    """The result of one task of `script`, and when its process began."""
    command = [sys.executable, Path(__file__).with_name(script), json.dumps(arguments)]
    started, uncached = time.time(), os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=uncached).stdout
    return json.loads(output.splitlines()[-1]), started


def race(env: str, seeds: int, folder: Path) -> dict[str, Any]:
    """Each side's result, and how soon ours reached PQN's. Curves are averaged over the seeds."""

    def run(entry: str, seed: int) -> dict[str, Any]:
        path = folder / f"{entry}-{env}-{seed}-{RACES[env]}.json"
        if not path.exists():
            write_whole(path, as_json(measure(entry, env, seed, RACES[env], script="race.py")[0]))
        return json.loads(path.read_text())

    folder.mkdir(parents=True, exist_ok=True)
    results, curves = {}, {}
    for entry in ("jaxlife", "pqn"):
        runs = [run(entry, FIRST_SEED + index) for index in range(seeds)]
        clock = runs[0]["clock"]
        curves[entry] = [
            {name: statistics.mean(point[name] for point in points) for name in points[0]}
            for points in zip(*(one["curve"] for one in runs), strict=True)
        ]
        results[entry] = {
            "greedy": [round(one["curve"][-1]["return"], 1) for one in runs],
            "exploring": round(statistics.mean(one["exploring"] for one in runs), 1),
            "seconds": round(curves[entry][-1][clock]),
        }
    goal = curves["pqn"][-1]["return"]
    for entry, curve in curves.items():
        reached = (round(point[clock]) for point in curve if point["return"] >= goal)
        results[entry]["seconds to PQN's result"] = next(reached, None)
    return results


def main(
    parts: tuple[Part, ...] = ("envs", "training", "learning"),
    update_every: tuple[int, ...] = (512,),
    patience: float = 40,
    race_envs: tuple[str, ...] = tuple(RACES),
    seeds: int = 3,
    race_folder: Path = Path("runs/race"),
    out: Path | None = None,
) -> None:
    """Print each comparison.

    Args:
        parts: Snake's env rate; Life's training rate on equal settings; time to each lifetime;
            the default against Rejax's PQN, which takes three hours. Give it one core.
        update_every: For `training`: env steps for each update of 512.
        patience: For `learning`: seconds that each trainer gets.
        race_envs: For `race`.
        seeds: For `race`.
        race_folder: For `race`: keeps each finished run, so that the same command goes on.
        out: Also write the results here, as JSON.
    """
    results: dict[str, Any] = {}

    def note(name: str, value: Any) -> None:
        results[name] = value
        print(f"{name}: {value}", flush=True)

    if "envs" in parts:
        note("Snake, steps a second by env count", measure("snakes")[0])
    for every in update_every if "training" in parts else ():
        rates = {name: measure("rates", name, every)[0] for name in ("jaxlife", "rejax", "sb3")}
        note(f"training with an update every {every} steps, by env count", rates)
        best = {name: max(by_count.values()) for name, by_count in rates.items()}
        peer = max(best.pop("rejax"), best.pop("sb3"))
        note(
            f"ratios to the faster peer at {every}",
            {n: round(x / peer, 1) for n, x in best.items()},
        )
    for name in ("default", "unaided", "jaxlife", "rejax", "sb3") if "learning" in parts else ():
        curve, started = measure("learn", name, patience)
        times = {
            goal: next((round(t - started, 1) for t, mean in curve if mean >= goal), None)
            for goal in LIFETIMES
        }
        note(
            f"{name}, seconds to each lifetime",
            times | {"best": round(max(mean for _, mean in curve))},
        )
    for env in race_envs if "race" in parts else ():
        note(env, race(env, seeds, race_folder))
    if out:
        write_whole(out, as_json(results))


if __name__ == "__main__":
    tyro.cli(main)
