"""Env-only and whole-training rates, beside plain gymnax envs timed in the same run."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnax
import tyro
from plain_life import PlainLife
from timing import gymnax_rate, machine, training_rate

import jaxlife
from jaxlife.storage.files import as_json, write_whole
from jaxlife.viz import style

PLAIN_LIFE, PLAIN_SNAKE = ("plain life, rolls", "plain life, conv"), ("Snake-misc",)
ENVS = {
    "life": functools.partial(jaxlife.make, "life"),
    "snake, features": functools.partial(jaxlife.make, "snake"),
    "snake, grid": functools.partial(jaxlife.make, "snake", observation="grid"),
    "plain life, rolls": lambda: (PlainLife("rolls"), PlainLife().default_params),
    "plain life, conv": lambda: (PlainLife("conv"), PlainLife().default_params),
    "Snake-misc": functools.partial(gymnax.make, "Snake-misc", height=20, width=20),
}
RIVALS = {"life": PLAIN_LIFE, "snake, features": PLAIN_SNAKE, "snake, grid": PLAIN_SNAKE}
Results = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class Flags:
    """Time the envs under random play, with resets and observations, and time training."""

    envs: tuple[int, ...] = (256, 1024, 4096, 16384, 40960)
    """Env counts for our envs."""
    plain_envs: tuple[int, ...] = (16, 64, 256, 1024, 4096)
    """Env counts for the plain envs."""
    training_envs: tuple[int, ...] = (256, 4096)
    """Env counts for training."""
    parts: tuple[Literal["envs", "training", "replay"], ...] = ("envs", "training", "replay")
    """What to time. `replay` trains with the default buffer, and with ten times its capacity."""
    seconds: float = 0.3
    """Length of each timed call."""
    json: Path | None = None
    """Also write the results here."""
    plot: Path | None = None
    """Also draw rate against env count here."""


def report(results: Results, name: str, row: dict[str, Any]) -> None:
    results.setdefault(name, []).append(row)
    replay = f"  (replay {row['replay_mb']})" if "replay_mb" in row else ""
    figures = f"{row['steps_per_second']:>14,}{row['compile_seconds']:>11}{row['peak_mb']:>10}"
    print(f"{name:<26}{row['envs']:>9,}{figures}{replay}", flush=True)


def best_rate(results: Results, *names: str) -> float:
    return max(row["steps_per_second"] for name in names for row in results[name])


def measure(flags: Flags) -> dict[str, Any]:
    print(", ".join(f"{name} {value}" for name, value in machine().items()))
    print(f"{'':<26}{'envs':>9}{'steps/s':>14}{'compile s':>11}{'peak MB':>10}")
    results: Results = {}
    ratios = {}
    if "envs" in flags.parts:
        for name, make in ENVS.items():
            for count in flags.envs if name in RIVALS else flags.plain_envs:
                report(results, name, gymnax_rate(*make(), count, flags.seconds))
        ratios = {
            name: round(best_rate(results, name) / best_rate(results, *rivals), 1)
            for name, rivals in RIVALS.items()
        }
    for game in ("life", "snake") if "training" in flags.parts else ():
        for count in flags.training_envs:
            report(
                results,
                f"training {game}",
                training_rate(jaxlife.configure(game, num_envs=count), 2**15),
            )
    for factor in (1, 10) if "replay" in flags.parts else ():
        config = jaxlife.configure("life")
        config = config.replace(buffer_size=factor * config.learner.buffer_size)
        # Filled to the brim, so that samples really come from all over it.
        config = config.replace(learning_starts=config.learner.buffer_size)
        report(results, f"training life, {factor}× replay", training_rate(config, 2**15))
    for name, ratio in ratios.items():
        print(f"{name}: {ratio}× the faster of {' and '.join(RIVALS[name])}, each at its best")
    return machine() | {"rates": results, "ratios": ratios}


def plot(measured: dict[str, Any], path: Path) -> None:
    figure, (axis,) = style.panels(1, width=6.5, height=4)
    for index, name in enumerate(name for name in ENVS if name in measured["rates"]):
        x, y = zip(
            *((r["envs"], r["steps_per_second"]) for r in measured["rates"][name]), strict=True
        )
        axis.loglog(x, y, "o-" if name in RIVALS else "s--", color=style.colour(index), label=name)
    axis.set(xlabel="Envs", ylabel="Env steps a second", title=measured["device"])
    style.legend_below(figure)
    style.saved(figure, path)


if __name__ == "__main__":
    flags = tyro.cli(Flags)
    measured = measure(flags)
    if flags.json:
        write_whole(flags.json, as_json(measured))
    if flags.plot:
        plot(measured, flags.plot)
