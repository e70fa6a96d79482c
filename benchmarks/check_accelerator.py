"""Check a GPU or TPU: the games against their references, both default trainings, a benchmark."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import tyro

from jaxlife.storage.files import as_json, write_whole

ROOT = Path(__file__).resolve().parents[1]
# For each game: the figure that must be reached at full size, and the flags of a small run.
GOALS = {
    "life": ("return", 4100, "--steps 100_000"),
    "snake": ("score", 385, "--size 6 --steps 300_000"),
}
SMALL_RUN = "--num-envs 256 --evaluations 1 --final-games 64"


def stage(*arguments: Any, result: Path | None = None) -> dict[str, Any]:
    """Each stage has a process of its own, since only one at a time may hold a TPU."""
    started = time.perf_counter()
    code = subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, check=False).returncode
    outcome = {"passed": code == 0, "seconds": round(time.perf_counter() - started, 1)}
    return outcome | ({"result": json.loads(result.read_text())} if result and code == 0 else {})


def training(game: str, run: Path, small: bool) -> dict[str, Any]:
    measure, least, brief = GOALS[game]
    flags = f"{brief} {SMALL_RUN}".split() * small
    outcome = stage(
        "-m", "jaxlife.train", "--env", game, "--out", run, *flags, result=run / "evaluation.json"
    )
    if outcome["passed"]:
        agent, random = (outcome["result"][name][measure] for name in ("agent", "random"))
        least = random["mean"] + random["ci95"] + agent["ci95"] if small else least
        rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        outcome |= {
            "passed": agent["mean"] > least,
            "steps_per_second": rows[-1]["steps_per_second"],
        }
    return outcome


def main(
    out: Path = Path("accelerator.json"),
    envs: tuple[int, ...] | None = None,
    small: tyro.conf.FlagCreatePairsOff[bool] = False,
) -> None:
    """Run every stage and write their results.

    Args:
        out: The JSON file to write.
        envs: Env counts for the benchmark; None goes up to a million.
        small: Run each stage briefly, as a CPU can. The agents need only beat random play.
    """
    envs = envs or ((64,) if small else (4096, 65536, 1048576))
    references = (
        "matches_numpy and 50-20-4 or full_board" if small else "matches_numpy or accelerator"
    )
    with tempfile.TemporaryDirectory() as scratch:
        tests = "-m", "pytest", "-q", "-n", 0, "--optimised", "tests/games", "-k", references
        stages = {"references": stage(*tests)}
        stages |= {game: training(game, Path(scratch, game), small) for game in GOALS}
        rates = Path(scratch, "rates.json")
        sizes = "--envs", *envs, "--plain-envs", *(envs[:-1] or envs), "--training-envs", *envs
        parts = "--parts", "envs", "training", "--seconds", 0.02 if small else 0.1
        stages["benchmark"] = stage(
            "benchmarks/steps_per_sec.py", *sizes, *parts, "--json", rates, result=rates
        )
    write_whole(out, as_json(stages))
    for name, outcome in stages.items():
        print(f"{name}: {'passed' if outcome['passed'] else 'FAILED'} in {outcome['seconds']} s")
    sys.exit(not all(outcome["passed"] for outcome in stages.values()))


if __name__ == "__main__":
    tyro.cli(main)
