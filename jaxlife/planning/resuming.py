"""From a stored run to the one that goes on from it."""

import dataclasses

from jaxlife.agents.task import game_settings
from jaxlife.config.own import Own
from jaxlife.errors import UsageError, require
from jaxlife.storage import migrations
from jaxlife.storage.checkpoints import Checkpoint
from jaxlife.storage.formats import Record


def lengthened(record: Record, steps: int, checkpoint: Checkpoint | None) -> Record:
    """The learning rate goes on as in a run of the new length. ε falls as first planned."""
    config, done = record.config, checkpoint.steps if checkpoint else 0
    longer = config.replace(steps=steps, seconds=None)
    planned = done if config.run.seconds else config.run.steps
    require(
        longer.run.steps >= planned,
        f"steps is the new total, so it must be at least the {planned:,} that the run has: "
        f"raise it",
    )
    if config.run.seconds:
        passed = checkpoint.counters["seconds"] / config.run.seconds if checkpoint else 0.0
        if passed < 1:  # the steps that are left take the place of the time that was left
            return record._replace(config=longer, schedule_origin=(done, passed))
    first = record.schedule_origin[0]
    ratio = (planned - first) / max(longer.run.steps - first, 1)
    return record._replace(config=longer, epsilon_ratio=record.epsilon_ratio * ratio)


def plan_resumption(stored: Record, own: Own, folder: object) -> tuple[Record, Own]:
    config, custom = stored.config, stored.custom
    if (
        "objective" not in custom
        and getattr(own.objective, "__name__", None) == config.learner.objective
    ):
        own = dataclasses.replace(own, objective=None)  # a built-in one, which is recorded by name
    own.require(custom, folder)
    for name in {*own.names} - {*custom, "env_params" if config.entry.is_game else ""}:
        raise UsageError(
            f"{folder} was not trained with its own {name}, and keeps to that: remove it"
        )
    if "env_params" in custom:
        played = game_settings(own, config.entry)
        config = migrations.with_params_played(config, stored.version, played)
    config = migrations.migrate_for_env(config, stored.first_version, own.env)
    optimizer = migrations.optimizer_as_begun(own.optimizer, stored.first_version)
    return stored._replace(config=config), dataclasses.replace(own, optimizer=optimizer)
