"""A study's agents side by side, in a process for each core of a CPU.

XLA spreads such small steps badly over the cores, and Python traces on only one. The workers just
fill the folder: whatever one leaves undone, for want of memory say, the caller then does alone.

This is no `ProcessPoolExecutor` or loky, whose workers are killed without saving when one of them
fails, and train on when the caller is killed.
"""

import dataclasses
import functools
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax

from jaxlife import envs
from jaxlife.config import Config
from jaxlife.dqn.observations import observation_of
from jaxlife.primitives import hosts
from jaxlife.settings.checking import checked
from jaxlife.storage.files import Owner
from jaxlife.studies.plan import Study
from jaxlife.studies.work import Work
from jaxlife.system import memory

PROCESS_BYTES = 2**31  # for Python, the libraries and the compiler
STEP_BYTES = 20  # in replay, beside the observation


def count_workers(configs: list[Config]) -> int:
    """A budget in seconds is worth less on a shared machine, so it keeps the whole one."""
    needs_all = any(config.run.seconds or config.run.devices > 1 for config in configs)
    if needs_all or jax.default_backend() != "cpu":
        return 1
    fitting = memory.free_on_host() // (PROCESS_BYTES + max(map(_replay_bytes, configs)))
    return max(1, min(hosts.cores(), len(configs), fitting))


def _replay_bytes(config: Config) -> int:
    """At most, and twice over, as a checkpoint is a copy."""
    observation = observation_of(*envs.make(config.env, **vars(config.game)))
    steps = config.member_count * config.learner.replay_rows * config.learner.num_envs
    return 2 * steps * (config.run.frames * memory.bytes_of(observation) + STEP_BYTES)


def share_out(work: Work) -> None:
    if any(plan.own.names for plan in work.plans.values()):
        return  # a user's own objects cannot go to another process
    # One thread rounds otherwise than several, so how many a run gets may not depend on what is
    # left to do: the same command then goes on exactly.
    most = count_workers([work.configs[name] for name in work.wanted])
    if most == 1 or not (count := min(most, len(work.untrained()))):
        return
    print(f"agents in training at a time: {count}", file=sys.stderr)
    order = work.owner.scratch / "order.json"
    order.write_text(
        json.dumps([dataclasses.asdict(work.plan), work.wanted, work.quick], default=_plain)
    )
    arguments = work.owner.shown, order, os.getpid()
    command = [sys.executable, "-Pm", "jaxlife.cli.study_worker", *map(str, arguments)]
    variables = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "PJRT_NPROC": str(max(1, hosts.cores() // len(work.wanted))),  # XLA's threads
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "PYTHONIOENCODING": "utf-8",
    }
    start = functools.partial(subprocess.Popen, command, env=variables, stderr=subprocess.STDOUT)
    heard, said = os.pipe()
    workers: list[subprocess.Popen] = []
    with open(heard, encoding="utf-8", errors="replace") as lines:
        try:
            with open(said, "wb") as stdout:
                workers += (start(stdin=subprocess.DEVNULL, stdout=stdout) for _ in range(count))
            for line in lines:  # in place of their progress bars
                print(line, end="", file=sys.stderr)
        finally:
            order.unlink(missing_ok=True)  # tells each worker to save and stop
            statuses = [worker.wait() for worker in workers]
    if any(statuses):
        print("a worker failed: trying what is left again, one agent at a time", file=sys.stderr)


def _plain(value: Any) -> Any:
    """What Python lets a study hold, and TOML does not: a built-in rule, an array or a path."""
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "__name__", str(value))


def take_a_share(folder: Path, order: Path) -> None:
    """A worker's side of `share_out`."""
    plan, wanted, quick = json.loads(order.read_text())
    Work(checked(Study, plan), wanted, quick, Owner(folder, order.parent.name)).do_a_share()
