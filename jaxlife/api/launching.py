"""Start a run, or go on with one."""

import contextlib
import logging
import os
from typing import Any

from jaxlife.agents.task import Task, build_task, resolve_env_name
from jaxlife.config import Config
from jaxlife.config.own import Own
from jaxlife.errors import require
from jaxlife.planning.resolving import Plan, resolve
from jaxlife.planning.resuming import lengthened, plan_resumption
from jaxlife.planning.sources import first_weights
from jaxlife.primitives import hosts
from jaxlife.runs.evaluator import prepare_evaluations
from jaxlife.runs.fingerprints import Fingerprints, compute_fingerprints, find_changed_components
from jaxlife.runs.keeper import Keeper
from jaxlife.runs.loop import Callback, Loop
from jaxlife.runs.results import Run
from jaxlife.runs.timetable import Timetable
from jaxlife.runs.trainer import Trainer
from jaxlife.storage.folder import RunFolder
from jaxlife.storage.formats import FORMAT_VERSION, Record, by_name, compute_checksum

logger = logging.getLogger("jaxlife")


def train_agent(
    env: str | Config | Any = None,
    preset: str | None = None,
    *,
    out: str | os.PathLike | None = None,
    env_params: Any = None,
    network: Any = None,
    optimizer: Any = None,
    exploration: Any = None,
    callback: Callback | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train an agent, as `jaxlife train` does.

    Args:
        env: A name (by default `life`), a gymnax env, or a whole `Config`.
        preset: The set of defaults to start from. By default, one that suits the game.
        out: A new folder for the run. Without it, nothing is saved.
        env_params: In place of the env's own.
        network: A Flax module from observations `[batch, ...]` to Q-values `[batch, actions]`.
        optimizer: An optax transformation, in place of Adam and its falling rate.
        exploration: A function from a key, Q-values and ε to actions, in place of ε-greedy.
        callback: Gets each row of metrics, and may add to it. `StopIteration` ends the run early.
        progress: Whether to show progress on stderr.
        **settings: Named as the command's flags are. `loss` may also be a function from
            predictions and targets to a loss for each, and `objective` a whole update rule.

    Returns:
        The run, with its policies, its metrics and its closing evaluation.
    """
    own = Own(env_params=env_params, network=network, optimizer=optimizer, exploration=exploration)
    return launch(plan_run(env, preset, own, settings), out, callback, progress)


def prepare_run(plan: Plan, out: str | os.PathLike | None) -> Trainer:
    """Make every check that precedes compilation. `--dry-run` stops after this."""
    config, own, _ = plan
    if out is not None:
        RunFolder(out).require_unused()
    return Trainer(config, own, first_weights=first_weights(config, own))


def fingerprint_run(task: Task, own: Own) -> Fingerprints:
    """Return the fingerprints of all that decides a run beside its config."""
    config = task.config
    fingerprints = compute_fingerprints(task, own, list_unrecorded_components(own, config))
    if config.run.init_from:
        checksum = str(compute_checksum(by_name(first_weights(config, own))))
        fingerprints["init_from"] = {"name": config.run.init_from, "versions": "", "hash": checksum}
    return fingerprints


def launch(
    plan: Plan, out: str | os.PathLike | None, callback: Callback | None, progress: bool
) -> Run:
    (config, own, notes), trainer = plan, prepare_run(plan, out)
    folder = None if out is None else RunFolder(out)
    for note in notes if progress and hosts.is_leader() else ():
        logger.info("%s", note)
    record = Record(
        config,
        list_unrecorded_components(own, config),
        is_limit_terminal=trainer.learner.is_limit_terminal,
        fingerprints=fingerprint_run(trainer.task, own) if folder else {},
    )
    trainer.start(meanwhile=prepare_evaluations)
    hosts.wait_for_all()
    with folder.owned() if folder else contextlib.nullcontext() as writer:
        if writer and hosts.is_leader():
            writer.begin(record)
            logger.info("training %s in %s", config.env, folder)
        return Loop(trainer, record, writer, callback, progress, _curves).finish()


def resume_training(
    folder: str | os.PathLike,
    *,
    steps: int | None = None,
    devices: int | None = None,
    env: Any = None,
    env_params: Any = None,
    network: Any = None,
    optimizer: Any = None,
    loss: Any = None,
    exploration: Any = None,
    objective: Any = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Run:
    """Go on from a run's newest sound checkpoint, exactly as if it had never stopped.

    Args:
        folder: The run's.
        steps: A new, larger total, for a run that is finished or not.
        devices: Go on with so many, in place of the run's own number.
        env: Needed again if the run was given its own. So are `env_params`, `network`,
            `optimizer`, `loss`, `exploration` and `objective`.
        callback: As for `train_agent`.
        progress: Whether to show progress on stderr.

    Returns:
        The run, as `train_agent` gives it.
    """
    run = RunFolder(folder)
    env = resolve_env_name(env, run.record().config.env)
    own = Own(env, env_params, network, optimizer, loss, exploration, objective)
    run.require_resumable(run.record().version)
    with run.owned() as writer:
        stored = run.record()
        record, own = plan_resumption(stored, own, run)
        checkpoint = writer.newest_sound_checkpoint()
        done = checkpoint.steps if checkpoint else 0
        record = record if steps is None else lengthened(record, steps, checkpoint)
        config = record.config if devices is None else record.config.replace(devices=devices)
        weights = None if checkpoint else first_weights(config, own)
        trainer = Trainer(config, own, checkpoint, weights, None, record)
        fingerprints = compute_fingerprints(trainer.task, own, record.custom)
        changed = ", ".join(find_changed_components(record.fingerprints, fingerprints))
        require(
            not changed,
            f"{run} was trained with another {changed}: pass the original, or start a new run from "
            "its weights with init_from",
        )
        trainer.start(meanwhile=prepare_evaluations)
        if hosts.is_leader():
            logger.info("resuming %s at step %s", run, f"{done:,}")
            is_longer = record.config.run != stored.config.run and steps is not None
            if checkpoint:
                keeper = Keeper(trainer, stored, writer)
                keeper.recover()
                # Under a budget of time, training never comes by the same weights again.
                is_behind = any(x and (x.steps or 0) > done for x in keeper.kept)
                if is_longer or (is_behind and config.run.seconds):
                    writer.set_aside(stored, done)
            if is_longer or (stored.version < FORMAT_VERSION and trainer.progress < 1):
                writer.write_record(record)
        return Loop(trainer, record, writer, callback, progress, _curves).finish()


def plan_run(env: Any, preset: str | None, own: Own, settings: dict[str, Any]) -> Plan:
    """`resolve`, and the checks that only a run about to train must pass."""
    config, own, _ = plan = resolve(env, preset, own, settings)
    Timetable(config).require_an_update()
    if settings.get("crop"):
        fitted = build_task(config, own).network.settings.crop
        require(
            fitted == config.network.crop,
            f"crop ({config.network.crop}) is larger than the observation: use at most {fitted}",
        )
    return plan


def list_unrecorded_components(own: Own, config: Config) -> list[str]:
    """A built-in game's params are all recorded as settings."""
    entry = config.entry
    is_recorded = entry.is_game and type(own.env_params) is entry.env_class.params_class
    return [name for name in own.names if not (name == "env_params" and is_recorded)]


def _curves(run: Run) -> bytes:
    from jaxlife.viz import plots, style  # Matplotlib takes a second to import

    return style.as_bytes(plots.own_curves(run), "png")
