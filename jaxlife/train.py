"""Train a DQN: `python -m jaxlife.train --env life --num-envs 4096`."""

import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

import jaxlife
from jaxlife import cli
from jaxlife.cli.train_flags import Launch, Resumption, parse
from jaxlife.config import spelled
from jaxlife.config.own import Own
from jaxlife.errors import require, require_extra
from jaxlife.system import stops

SHARDED_SETTINGS = "num_envs", "batch_size", "buffer_size"


def validate_launch(launch: Launch) -> None:
    """Raise `UsageError` if the flags of `launch` conflict, or need a missing extra."""
    require(launch.dry_run or not launch.json, "--json goes with --dry-run: add that")
    if launch.tensorboard:
        require_extra("tensorboardX", "tensorboard", "TensorBoard logs")
    if not launch.coordinator:
        require(
            launch.num_processes is None and launch.process_id is None,
            "--num-processes and --process-id need --coordinator HOST:PORT",
        )
        return
    require(launch.out or launch.resume, "several hosts need one shared folder: give --out")
    require(
        launch.coordinator == "auto" or launch.process_id in range(launch.num_processes or 0),
        "--coordinator needs --num-processes N, and a --process-id from 0 to N - 1",
    )


def join_other_hosts(launch: Launch) -> None:
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    place: dict[str, Any] = {"num_processes": launch.num_processes, "process_id": launch.process_id}
    if launch.coordinator != "auto":
        # If it finds Slurm or Open MPI, JAX gives a process only one of its host's GPUs.
        place |= {
            "coordinator_address": launch.coordinator,
            "cluster_detection_method": "deactivate",
        }
    stops.in_background(lambda: jax.distributed.initialize(**place)).result()


def _new_folder(given: dict[str, Any]) -> Path:
    source = Path(given["init_from"]).name if given.get("init_from") else None
    words = given.get("env", source or "life"), given.get("preset", "default")
    name = "-".join([*words, time.strftime("%Y%m%d-%H%M%S")]).replace("/", "-")
    folders = (Path("runs", name + f"-{count}" * (count > 1)) for count in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def _dry_run(launch: Launch, given: dict[str, Any]) -> None:
    from jaxlife.api.launching import plan_run, prepare_run
    from jaxlife.planning.resuming import plan_resumption
    from jaxlife.storage.folder import RunFolder

    if isinstance(launch, Resumption):
        require(
            launch.steps is None and launch.devices is None,
            "with --resume, --dry-run shows the stored settings: remove --steps and --devices",
        )
        run = RunFolder(launch.resume or "")
        run.require_resumable(run.record().version)
        config = plan_resumption(run.record(), Own(), run)[0].config
    else:
        plan = plan_run(given.pop("env", None), given.pop("preset", None), Own(), given)
        config = plan.config
        if launch.coordinator:  # the other hosts are not joined, so check one device's share
            sizes = {n: config.flat()[n] // config.run.devices or 1 for n in SHARDED_SETTINGS}
            plan = plan._replace(config=config.replace(devices=1, **sizes))
        prepare_run(plan, launch.out)
        print(*plan.notes, sep="\n", file=sys.stderr)
    lines = (spelled({name: value}) for name, value in config.flat().items())
    print(json.dumps(config.flat()) if launch.json else "\n".join(lines))


def main(argv: list[str] | None = None) -> None:
    with cli.command():
        launch, given = parse(sys.argv[1:] if argv is None else argv)
        validate_launch(launch)
        if launch.dry_run:
            return _dry_run(launch, given)
        if launch.coordinator:
            join_other_hosts(launch)

        from jaxlife.primitives import hosts
        from jaxlife.runs.progress import TensorBoard
        from jaxlife.storage.folder import RunFolder

        folder = launch.resume or launch.out or _new_folder(given)
        callback = TensorBoard(RunFolder(folder).tensorboard) if launch.tensorboard else None
        if isinstance(launch, Resumption):
            changes = {"steps": launch.steps, "devices": launch.devices}
            run = jaxlife.resume_training(folder, callback=callback, **changes)  # type: ignore[arg-type]
        else:
            run = jaxlife.train_agent(out=folder, callback=callback, **given)
        if hosts.is_leader():
            print(f"{run.table()}\nSaved in {folder}".lstrip())


if __name__ == "__main__":
    main()
