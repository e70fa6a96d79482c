"""Run a study. Each agent is an ordinary run folder, so an interrupted study simply goes on."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxlife.agents.task import build_task
from jaxlife.api.launching import fingerprint_run, list_unrecorded_components
from jaxlife.errors import Stopped, UsageError, require
from jaxlife.planning.resolving import Plan
from jaxlife.planning.sources import first_weights
from jaxlife.runs.assembly import validate_task
from jaxlife.runs.fingerprints import find_changed_components
from jaxlife.settings.checking import checked, picked, unknown
from jaxlife.storage import files, migrations
from jaxlife.storage.folder import RunFolder
from jaxlife.storage.formats import Record
from jaxlife.studies.benchmark import write_benchmark
from jaxlife.studies.games import GAMES_FOLDER
from jaxlife.studies.markdown import REPORT, RESULTS, SIGNATURE, TABLE
from jaxlife.studies.plan import QUICK_GAMES, Study, read_study
from jaxlife.studies.report import write_report
from jaxlife.studies.work import RUNS_FOLDER, Work
from jaxlife.studies.workers import share_out


def reproduce_study(
    study: str | Path | Mapping[str, Any],
    out: str | os.PathLike,
    *,
    only: Sequence[str] = (),
    seeds: int | None = None,
    quick: bool = False,
) -> Path:
    """Train and test a study's agents and write its report, as `jaxlife reproduce` does.

    Args:
        study: `life`, `snake`, a TOML file, or a dict of the same entries. In a dict, settings may
            be objects, as for `train_agent`.
        out: The folder to fill. What it already holds is not done again.
        only: Run just these experiments.
        seeds: Seeds for each agent, in place of the study's own number.
        quick: Barely train, to check that everything runs.

    Returns:
        The path of `report.md`.
    """
    plan, folder = read_study(study), Path(out)
    changes = ({} if seeds is None else {"seeds": seeds}) | (
        {"games": QUICK_GAMES} if quick else {}
    )
    plan = checked(Study, picked(Study, vars(plan)) | changes)
    names = [only] if isinstance(only, str) else only or list(plan.experiments)
    for name in names:
        if name not in plan.experiments:
            raise unknown("experiment", name, plan.experiments)
    agents = dict.fromkeys(agent for name in names for agent in plan.experiments[name].agents)
    wanted = [name for x in agents for name, trial in plan.trials.items() if trial.agent == x]
    _require_own(folder, {name: plan.plan(name, quick) for name in plan.trials})
    for name in wanted:
        _validate_trial(plan, name, quick)

    with files.owning(folder) as owner:
        owner.make_folder(GAMES_FOLDER)
        owner.make_folder(RUNS_FOLDER)
        work = Work(plan, wanted, quick, owner)
        try:
            share_out(work)
            outcomes = work.outcomes()
        except Stopped as stop:
            raise Stopped("stopped: the same command goes on from here", stop.signal) from None
        (write_benchmark if plan.envs else write_report)(plan, outcomes, owner, quick)
    return folder / REPORT


def _validate_trial(study: Study, name: str, quick: bool) -> None:
    """Raise `UsageError`, before any agent trains, if this one could not be trained or tested."""
    config, own, _ = study.plan(name, quick)
    rules, test_own = study.get_test_env(name)
    try:
        task = build_task(config, own)
        validate_task(task, own)
        first_weights(config, own)
        if rules != config.rules:
            shapes = build_task(config.replace(**rules), test_own).weight_shapes
            require(
                shapes == task.weight_shapes,
                "its settings change the observation or the actions, but all agents are tested on "
                "the same env: list that variant under `envs`",
            )
    except UsageError as error:
        raise UsageError(f"agent {name}: {error}") from None


def _find_changes(record: Record, plan: Plan) -> list[str]:
    """Return the names of the settings and objects in which `plan` differs from a stored run."""
    config, own, _ = plan
    added = migrations.list_new_preset_settings(record.first_version)
    stored, planned = record.config.flat(), config.flat()
    changes = [n for n in stored | planned if stored.get(n) != planned.get(n) and n not in added]
    components = sorted({*record.custom} ^ {*list_unrecorded_components(own, config)})
    if components or changes or not record.fingerprints:
        return components or changes
    fingerprints = fingerprint_run(build_task(config, own), own)
    return find_changed_components(record.fingerprints, fingerprints)


def _require_own(folder: Path, plans: dict[str, Plan]) -> None:
    """Whatever would be replaced must be what a reproduction of these envs wrote."""
    names, runs = files.contents(folder), [RunFolder(x) for x in folder.glob(f"{RUNS_FOLDER}/*/")]
    is_own = GAMES_FOLDER in names and (RUNS_FOLDER in names or len(names) == 1)
    is_own &= all(name.endswith(".npz") for name in files.contents(folder / GAMES_FOLDER))
    for name, mark in ((REPORT, SIGNATURE), (RESULTS, '"ci95"'), (TABLE, ",mean,")):
        is_own &= name not in names or mark in (folder / name).read_text("utf-8", "replace")
    require(
        not names or is_own,
        f"{folder} holds other files than a reproduction: choose a new or empty folder",
    )
    envs = {plan.config.env for plan in plans.values()}
    for run in (run for run in runs if run.holds_run):
        record, plan = run.record(), plans.get(run.path.name)
        changes = _find_changes(record, plan) if plan else ["env"] * (record.config.env not in envs)
        require(
            not changes,
            f"{run} was trained with other settings ({', '.join(changes[:5])}): choose another "
            "folder, or delete that run",
        )
