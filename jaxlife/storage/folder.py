"""A run folder: every path in it, and every write to it. docs/runs.md describes the layout."""

import contextlib
import itertools
import logging
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxlife.errors import UsageError, require
from jaxlife.primitives import hosts
from jaxlife.storage import checkpoints, files, formats, metrics, migrations
from jaxlife.storage.checkpoints import Checkpoint
from jaxlife.storage.formats import Record, Weights
from jaxlife.storage.metrics import Row

CONFIG, WEIGHTS, METRICS = "config.json", "weights.safetensors", "metrics.jsonl"
EVALUATION, CURVES, TENSORBOARD = "evaluation.json", "curves.png", "tensorboard"
CHECKPOINTS, MEMBERS, EARLIER = "checkpoints", "members", "earlier"
UNSAVED = ".unsaved"  # there until the first checkpoint: only then may a run start over
KEPT_CHECKPOINTS = 2  # the newest, and one to fall back on

logger = logging.getLogger("jaxlife")


class RunFolder:
    """For reading. `owned` gives the right to write."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def holds_run(self) -> bool:
        return (self.path / CONFIG).is_file()

    @property
    def resume_command(self) -> str:
        path = os.path.join(os.curdir, self.path) if str(self).startswith("-") else str(self)
        return f"python -m jaxlife.train --resume {shlex.quote(path)}"

    @property
    def tensorboard(self) -> Path:
        return self.path / TENSORBOARD

    def record(self) -> Record:
        require(self.path.is_dir(), f"there is no folder {self}: check the path")
        require(self.holds_run, f"{self} is not a run folder: it has no {CONFIG}. Check the path")
        return formats.read_record(self.path / CONFIG)

    def rows(self) -> list[Row]:
        return metrics.read_rows(self.path / METRICS)

    def own_rows(self) -> list[Row]:
        """For one member of a run, its part of that run's rows."""
        if self.whole_run is self:
            return self.rows()
        rows = self.whole_run.rows()
        return [
            row | {"member": 0}
            for row in rows
            if str(row.get("member")) == self.path.resolve().name
        ]

    def agents(self, count: int) -> list["RunFolder"]:
        """The folder of each of `count` members, each of which loads on its own."""
        return [RunFolder(self.path / place) for place in _agent_places(count)]

    @property
    def whole_run(self) -> "RunFolder":
        """The run that this folder is a member of; otherwise itself."""
        outer = self.path.resolve().parent
        is_member = outer.name == MEMBERS and RunFolder(outer.parent).holds_run
        return RunFolder(outer.parent) if is_member else self

    def weights(self) -> Weights:
        path, remedy = self.path / WEIGHTS, f"`{self.whole_run.resume_command}` writes it"
        require(path.is_file(), f"{self} has no {WEIGHTS} yet: {remedy}")
        try:
            return formats.read_weights(path)
        except ValueError as error:
            raise UsageError(f"{path} is damaged ({error}): {remedy} again") from None

    def weights_if_any(self) -> Weights | None:
        with contextlib.suppress(UsageError):
            return self.weights()
        return None

    def checkpoints(self) -> list[Checkpoint]:
        """Oldest first. One rename makes a checkpoint, so all of these were finished."""
        paths = (self.path.resolve() / CHECKPOINTS).glob("*")
        return sorted((Checkpoint(x) for x in paths if x.name.isdecimal()), key=lambda x: x.steps)

    def require_unused(self) -> None:
        require(
            not self.holds_run,
            f"{self} already holds a run: choose another, or go on with: {self.resume_command}",
        )
        files.require_writable(self.path)
        others = files.contents(self.path) - {UNSAVED}
        require(not others, f"{self} is not empty: choose a new or empty folder")

    def require_resumable(self, version: int) -> None:
        require(self.whole_run is self, f"{self} is one member of a run: resume {self.whole_run}")
        names = files.contents(self.path)
        is_unsaved = UNSAVED in names or not names & {WEIGHTS, MEMBERS, METRICS}
        if not names & {CHECKPOINTS, CURVES, EVALUATION}:
            is_unsaved |= migrations.may_be_unsaved(version, self.rows())
        require(
            self.checkpoints() or is_unsaved,
            f"{self} has no checkpoint to go on from, and starting over would replace what it has "
            f"learned: restore its {CHECKPOINTS} folder, or start a new run with --init-from",
        )

    @contextlib.contextmanager
    def owned(self) -> Iterator["RunWriter"]:
        """Every process enters this, and the first writes."""
        with files.owning(self.path) if hosts.is_leader() else contextlib.nullcontext() as owner:
            yield RunWriter(self, owner)


def _agent_places(count: int) -> list[Path]:
    return [Path()] if count == 1 else [Path(MEMBERS, str(index)) for index in range(count)]


def _files_in(folder: Path) -> dict[Path, bytes]:
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


class RunWriter:
    """Only the methods for checkpoints are for every process; the rest are for the first."""

    def __init__(self, folder: RunFolder, owner: Any) -> None:
        self.shown, self.folder, self.owner = folder, RunFolder(folder.path.resolve()), owner

    def begin(self, record: Record) -> None:
        self.folder.require_unused()  # again, now that it is locked
        self.owner.write(UNSAVED, b"")
        self.write_record(record)

    def write_record(self, record: Record) -> None:
        self.owner.write(CONFIG, record.encode())

    def write_agent(self, record: Record, index: int, weights: Weights) -> None:
        place = _agent_places(record.config.member_count)[index]
        self.owner.remove(EVALUATION)  # it was that of other weights
        if place != Path():
            member = record._replace(config=record.config.member(index))
            self.owner.write(place / CONFIG, member.encode())
        self.owner.write(place / WEIGHTS, weights.encode())

    def stored_weights(self, record: Record) -> list[Weights | None]:
        """Each member's. Format 1 does not say their age, so they get that of the log."""
        agents = self.folder.agents(record.config.member_count)
        stored = [agent.weights_if_any() for agent in agents]
        for index, weights in enumerate(stored):
            if weights and weights.steps is None:
                rows, saved = self.folder.rows(), self.folder.checkpoints()
                steps = max([row["steps"] for row in rows] + [x.steps for x in saved], default=0)
                stored[index] = aged = weights._replace(steps=steps)
                if not saved or saved[-1].steps < steps:  # the log is about to be cut back
                    self.owner.write(_agent_places(len(agents))[index] / WEIGHTS, aged.encode())
        return stored

    def set_aside(self, record: Record, steps: int) -> None:
        """Copy what the run has made so far into a folder that loads as any run does.

        The folder is named for the most steps that the run has had. It replaces no other.
        """
        copy, source = self.owner.scratch / EARLIER, self.folder.path
        copy.mkdir()
        made = CONFIG, WEIGHTS, METRICS, EVALUATION, CURVES, MEMBERS
        for name in files.contents(source).intersection(made):
            (shutil.copytree if name == MEMBERS else shutil.copy)(source / name, copy / name)
        ages = [x.steps or 0 for x in self.stored_weights(record) if x]
        steps = max([steps, *ages, *(row["steps"] for row in self.folder.rows())])
        self.owner.make_folder(EARLIER)
        for count in itertools.count(1):
            place = source / EARLIER / (str(steps) + f"-{count}" * (count > 1))
            if not place.exists():
                copy.rename(place)
                return
            if _files_in(place) == _files_in(copy):
                return

    def append_rows(self, rows: list[Row]) -> None:
        metrics.append_rows(self.owner.inside(METRICS), rows)

    def keep_only(self, rows: list[Row]) -> None:
        """Forget the other rows, which a resumed run is about to write again."""
        path, content = self.folder.path / METRICS, metrics.encode(rows)
        if path.exists() and path.read_bytes() != content:
            self.owner.write(METRICS, content)

    def write_evaluation(self, summary: Mapping[str, Any]) -> None:
        self.owner.write(EVALUATION, files.as_json(summary))

    def write_curves(self, picture: bytes) -> None:
        self.owner.write(CURVES, picture)

    def save(
        self, arrays: Mapping[str, Any], counters: Mapping[str, Any], weights: Mapping[str, Weights]
    ) -> None:
        """`weights` are further files of the checkpoint, by name."""
        scratch = hosts.from_leader(self.owner.scratch.name if self.owner else "")
        partial = self.folder.path / scratch / "checkpoint"
        if self.owner:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
        hosts.wait_for_all()
        checkpoints.write_arrays(partial, arrays)
        if self.owner is None:
            return
        if not self.owner.is_in_place:  # Orbax makes any folder that it misses
            raise FileNotFoundError(partial)
        for name, own in weights.items():
            files.write_whole(partial / name, own.encode())
        manifest = files.as_json(checkpoints.manifest_for(partial, counters))
        files.write_whole(partial / checkpoints.MANIFEST, manifest)
        self.owner.make_folder(CHECKPOINTS)
        partial.rename(self.folder.path / CHECKPOINTS / str(counters["steps"]))
        self.owner.remove(UNSAVED)
        for old in self.folder.checkpoints()[:-KEPT_CHECKPOINTS]:
            self.owner.remove(Path(CHECKPOINTS, old.path.name))

    def newest_sound_checkpoint(self) -> Checkpoint | None:
        """Any newer one is set aside. None if the run has not saved one yet."""
        finished, damaged = self.folder.checkpoints(), []
        while finished and not finished[-1].is_sound():
            damaged.append(finished.pop().path)
        require(
            finished or not damaged,
            f"every checkpoint is damaged ({', '.join(map(str, damaged))}): restore a copy, or "
            "start a new run from the weights, with --init-from",
        )
        hosts.wait_for_all()
        for path in damaged if self.owner else []:
            aside = f"damaged-{path.name}-{os.urandom(2).hex()}"
            path.rename(self.owner.inside(aside))
            logger.warning(
                "checkpoint %s is damaged: using %s, and moving it to %s",
                *(path, finished[-1].steps, aside),
            )
        if finished and self.owner:
            self.owner.remove(UNSAVED)
        return finished[-1] if finished else None
