"""Each feature as users call it, on a small and a large input, beside its floor or a peer.

A ratio is our time over the other's, so smaller is better. Python calls are timed once compiled.
"""

import functools
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
import tyro
from PIL import Image, ImageSequence
from timing import machine, time_loop, training_rate

import jaxlife
import jaxlife.envs
from jaxlife.agents.evaluation import CPU_LANES
from jaxlife.primitives.episodes import begin, play
from jaxlife.primitives.hashing import split_key
from jaxlife.runs.trainer import Trainer
from jaxlife.storage.files import as_json, write_whole
from jaxlife.storage.folder import RunFolder

HERE = Path(__file__).parents[1]
QUIET = {"progress": False, "evaluations": 0, "final_games": 0}


class Row(NamedTuple):
    feature: str
    seconds: float
    other: str
    other_seconds: float


def once(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(*works: Callable[[], Any], rounds: int = 3) -> list[float]:
    """The median time of each after a first call. They take turns, so drift hits all alike."""
    times = [[once(work) for work in works] for _ in range(1 + rounds)]
    return [statistics.median(own[1:]) for own in zip(*times, strict=True)]


def command(words: str, folder: Path, checkout: Path = HERE) -> tuple[float, float]:
    """`python words` in `folder`, which also holds its compile cache. Gives the seconds to its end,
    and to its first line of progress."""
    folder.mkdir(exist_ok=True)
    paths = {"PYTHONPATH": checkout.resolve(), "JAX_COMPILATION_CACHE_DIR": folder / "cache"}
    options: Any = {"cwd": folder, "env": os.environ | paths, "text": True}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *words.split()], **options) as process:
        lines = [(line, time.perf_counter() - started) for line in process.stdout or ()]
    if process.returncode:
        sys.exit("".join(line for line, _ in lines))
    seconds = time.perf_counter() - started
    return seconds, next((when for line, when in lines if "steps/s" in line), seconds)


def commands(folder: Path) -> Iterator[Row]:
    (folder / "imports.py").write_text("import flax.linen, gymnax, optax")
    floor = min(command("imports.py", folder)[0] for _ in range(2))
    for words in (
        "train --help",
        "train --env snake --size 8 --steps 500000 --out run{}",
        "evaluate run0 --episodes 100",
        "evaluate snake-best --episodes 300",
        "compare run0 snake-cycle --episodes 100 --out figure.png",
        "watch run0 --out game.gif",
        "plot run0 --out curves.png",
    ):
        for index, cache in enumerate(("cold", "warm")):
            seconds, _ = command(f"-m jaxlife {words.format(index)}", folder)
            yield Row(f"{words.partition(' --out')[0]}, {cache}", seconds, "imports", floor)
        for entry in folder.glob("cache/*"):
            entry.unlink()


def against(before: Path, folder: Path, *lines: str) -> Iterator[Row]:
    for index, words in enumerate(lines):
        now, then = (
            command(f"-m jaxlife.{words}", folder / f"{name} {index}", checkout)
            for name, checkout in (("now", HERE), ("before", before))
        )
        yield Row(f"{words}, cold", now[0], "before", then[0])
        if words.startswith("train"):
            yield Row("its first line of progress", now[1], "before", then[1])


def training(folder: Path) -> Iterator[Row]:
    for game, envs, steps in (("life", 96, 300_000), ("snake", 10_000, 5_000_000)):
        config = jaxlife.configure(game, num_envs=envs, steps=steps)
        seconds = once(functools.partial(jaxlife.train_agent, config, **QUIET))
        floor = steps / training_rate(config, 2**16)["steps_per_second"]
        yield Row(f"train_agent, {game}, {steps:,} steps, compiling", seconds, "its steps", floor)


def sweeps(folder: Path) -> Iterator[Row]:
    def train(members: int) -> float:
        rates = {"learning_rate": tuple(np.geomspace(1e-4, 3e-3, members).tolist())}
        sizes = {"num_envs": 192, "steps": 300_000, "sweep": rates}
        return once(lambda: jaxlife.train_agent("snake", **sizes, **QUIET))

    one = train(1)
    for members in (3, 12):
        yield Row(f"a sweep of {members}, compiling", train(members), "one by one", members * one)


def full_lanes(policy: Any) -> float:
    """Seconds for each step when no lane is ever idle, and no result is kept."""

    def tick(carry: tuple) -> tuple:
        keys, games = split_key(carry[0], 1 + CPU_LANES), carry[1]
        actions = policy.actor.act(policy.weights, keys[1:], games.observations)
        return keys[0], play(policy.env, policy.env_params, keys[1:], games, actions)[0]

    key = jax.random.key(0)
    games = jax.jit(begin, static_argnums=0)(
        policy.env, policy.env_params, split_key(key, CPU_LANES)
    )
    return time_loop(tick, (key, games), 0.5)["seconds"] / CPU_LANES


def evaluation(folder: Path) -> Iterator[Row]:
    names = (
        "life-unaided",
        "life-best",
        "life-one-step",
        "life-random",
        "snake-best",
        "snake-greedy",
    )
    for name, games in [("life-unaided", 30), *((name, 1000) for name in names)]:
        policy = jaxlife.load_policy(name)
        steps = jaxlife.evaluate_policy(policy, games, 3).games["length"].sum()
        seconds = once(functools.partial(jaxlife.evaluate_policy, policy, games, 3))
        floor = steps * full_lanes(policy)
        yield Row(f"evaluate_policy, {name}, {games:,} games", seconds, "full lanes", floor)


def gymnax_steps(folder: Path) -> Iterator[Row]:
    def stepper(name: str, count: int) -> Callable[[], Any]:
        (env, params), keys = jaxlife.make(name), jax.random.split(jax.random.key(0), count)
        first = jax.jit(jax.vmap(lambda key: env.reset(key, params)[1]))(keys)
        step = jax.jit(jax.vmap(lambda key, state: env.step(key, state, 1, params)))

        def steps() -> None:
            state = first
            for _ in range(200):
                state = step(keys, state)[1]
            jax.block_until_ready(state)

        return steps

    for count in (1, 3000):
        *ours, peer = in_turns(*(stepper(name, count) for name in ("life", "snake", "CartPole-v1")))
        for game, seconds in zip(("life", "snake"), ours, strict=True):
            yield Row(f"gymnax step, {game} × {count:,}", seconds / 200, "CartPole", peer / 200)


def gymnasium_steps(folder: Path) -> Iterator[Row]:
    def stepper(name: str, count: int | None) -> Callable[[], Any]:
        env: Any = gymnasium.make_vec(name, count) if count else gymnasium.make(name)
        env.reset(seed=0)
        actions = [env.action_space.sample() for _ in range(1000)]

        def steps() -> None:
            for action in actions:
                _, _, terminated, truncated, _ = env.step(action)
                if not count and (terminated or truncated):
                    env.reset()

        return steps

    names = "jaxlife/Life-v0", "jaxlife/Snake-v0", "CartPole-v1"
    for count in (None, 16, 1000):
        *ours, peer = in_turns(*(stepper(name, count) for name in names), rounds=7)
        for name, seconds in zip(names, ours, strict=False):
            feature = f"Gymnasium step, {name}" + (f" × {count:,}" if count else "")
            yield Row(feature, seconds / 1000, "CartPole", peer / 1000)


def checkpoints(folder: Path) -> Iterator[Row]:
    for capacity in (30_000, 3_000_000):
        out = folder / f"run {capacity}"
        sizes = {"buffer_size": capacity, "steps": 2 * capacity, "learning_starts": capacity}
        config = jaxlife.train_agent("snake", out=out, **sizes, **QUIET).config
        trainer = Trainer(config, checkpoint=RunFolder(out).checkpoints()[0])
        trainer.start()
        arrays, counters = trainer.snapshot()
        content = b"".join(np.asarray(x).tobytes() for x in arrays.values())
        size = f"{len(content) / 2**20:.0f} MB"
        floor = once(functools.partial(write_whole, folder / f"{capacity}.bytes", content))
        with RunFolder(out).owned() as writer:
            later = counters | {"steps": counters["steps"] + 1}
            seconds = once(functools.partial(writer.save, arrays, later, {}))
            yield Row(f"saving a checkpoint, {size}", seconds, "its bytes", floor)
            seconds = once(lambda a=arrays: writer.newest_sound_checkpoint().read(a))
            floor = once((folder / f"{capacity}.bytes").read_bytes)
            yield Row(f"checking and reading it, {size}", seconds, "its bytes", floor)


def gifs(folder: Path) -> Iterator[Row]:
    for name, options in (("life-unaided", {"frames": 40}), ("snake-best", {"games": 2})):
        policy, path = jaxlife.load_policy(name), folder / "game.gif"
        save = functools.partial(jaxlife.save_gif, policy, path, **options)
        (seconds,) = in_turns(save, rounds=1)
        first, *rest = (x.convert("RGB") for x in ImageSequence.Iterator(Image.open(path)))
        encode = functools.partial(
            first.save, io.BytesIO(), "GIF", append_images=rest, save_all=True
        )
        yield Row(f"save_gif, {name}, {1 + len(rest)} frames", seconds, "Pillow", once(encode))


PARTS = {
    part.__name__.removesuffix("_steps"): part
    for part in (
        commands,
        training,
        sweeps,
        evaluation,
        gymnax_steps,
        gymnasium_steps,
        checkpoints,
        gifs,
    )
}
AGAINST = {
    "main": [f"train --env {game} --num-envs 4096" for game in ("life", "snake")],
    "others": ["train --env snake --obstacles 8", "train --env Asterix-MinAtar --steps 2000000"],
    "reproductions": [f"reproduce {game}" for game in ("life", "snake")],
}


def main(
    parts: tuple[str, ...] = tuple(PARTS), before: Path | None = None, json: Path | None = None
) -> None:
    """Print a row for each feature.

    Args:
        parts: What to time. With `before`, there are also `main`, `others` and `reproductions`.
        before: A checkout of another version, to run the same commands.
        json: Also write the results here.
    """
    known = PARTS | {
        name: lambda folder, lines=lines: against(before, folder, *lines)
        for name, lines in (AGAINST.items() if before else ())
    }
    if unknown := set(parts) - known.keys():
        sys.exit(f"error: no part {unknown.pop()}: choose from {', '.join(known)}, or add --before")
    print(", ".join(f"{name} {value}" for name, value in machine().items()))
    print(f"{'':<58}{'seconds':>10}  {'beside':<12}{'seconds':>10}{'ratio':>8}")
    rows = []
    for name in parts:
        with tempfile.TemporaryDirectory() as folder:
            for row in known[name](Path(folder)):
                beside = f"{row.other:<12}{row.other_seconds:>10.3g}"
                ratio = row.seconds / row.other_seconds
                print(f"{row.feature:<58}{row.seconds:>10.3g}  {beside}{ratio:>8.2f}", flush=True)
                rows.append(row._asdict())
    if json:
        write_whole(json, as_json(machine() | {"rows": rows}))


if __name__ == "__main__":
    tyro.cli(main)
