"""The one way to write a file, and the one way to own a folder."""

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxlife.errors import TrainingError, UsageError, require

LOCK, SCRATCH = ".lock", ".writing-"


def write_whole(path: Path, content: bytes, scratch: Path | None = None) -> None:
    """Replace `path` in one step: a kill or a full disk leaves either the old file or the new."""
    if scratch is None:
        path = path.resolve()  # a link stays one
    partial = (scratch or path.parent) / f".{os.urandom(6).hex()}.partial"
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def as_json(content: Any) -> bytes:
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def output_path(path: str | os.PathLike, *suffixes: str) -> Path:
    """`path`, once it is known that such a file can be written there."""
    path = Path(path)
    require(path.suffix.lower() in suffixes, f"{path} must end in {' or '.join(suffixes)}")
    require(path.parent.is_dir(), f"there is no folder {path.parent}: create it, or choose another")
    require(not path.is_dir(), f"{path} is a folder: choose another name")
    require_writable(path.parent)
    return path


def figure_path(path: str | os.PathLike | None) -> Path | None:
    return None if path is None else output_path(path, ".png", ".pdf", ".svg")


def require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    require(
        nearest.is_dir() and os.access(nearest, os.W_OK),
        f"{nearest} is not a folder that can be written to: choose another",
    )


def contents(folder: Path) -> set[str]:
    """The names in `folder`, apart from what owning it, or a file browser, leaves there."""
    names = {path.name for path in folder.glob("*")} - {LOCK, ".DS_Store", ".ipynb_checkpoints"}
    return {name for name in names if not name.startswith(SCRATCH)}


class Owner:
    """The sole right to change a folder.

    Every change passes through a private scratch folder inside it. So if the folder is renamed and
    another takes its name, a change fails, and cannot land in the other.
    """

    def __init__(self, path: Path, scratch: str | None = None) -> None:
        """With the name of an owner's `scratch`, another process acts for that owner."""
        self.shown, self.path = path, path.resolve()
        self.scratch = self.path / (scratch or SCRATCH + os.urandom(6).hex())
        self._identity = self.path.stat()

    @property
    def is_in_place(self) -> bool:
        return self.scratch.is_dir() and os.path.samestat(self.path.stat(), self._identity)

    def inside(self, name: str | Path) -> Path:
        """A path that leads to `name` only while the folder is still this one."""
        return self.scratch / ".." / name

    def claim(self, name: str) -> bool:
        """True for only the first to ask, of all that act for this owner."""
        try:
            (self.scratch / f"{name}.claimed").mkdir()
        except FileExistsError:
            return False
        return True

    def make_folder(self, name: str | Path) -> None:
        for folder in (*reversed(Path(name).parents), name):
            self.inside(folder).mkdir(exist_ok=True)

    def write(self, name: str | Path, content: bytes) -> None:
        self.make_folder(Path(name).parent)
        write_whole(self.path / name, content, self.scratch)

    def remove(self, name: str | Path) -> None:
        """A folder is never left half there under its name."""
        if self.inside(name).is_dir():
            shutil.rmtree(self.inside(name).rename(self.scratch / os.urandom(6).hex()))
        else:
            self.inside(name).unlink(missing_ok=True)


@contextlib.contextmanager
def owning(path: Path) -> Iterator[Owner]:
    """Make the folder if need be, and keep other processes out of it."""
    require_writable(path)
    path.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(_Lock(path)):
        owner = Owner(path)
        for left_by_a_kill in path.glob(SCRATCH + "*"):
            shutil.rmtree(left_by_a_kill)
        owner.scratch.mkdir()
        try:
            yield owner
        except OSError as error:
            if owner.is_in_place:
                raise
            raise TrainingError(
                f"{path} was moved or deleted while in use, so nothing more was written. "
                "What it held is whole: go on from it under its new name"
            ) from error
        finally:
            shutil.rmtree(owner.scratch, ignore_errors=True)


class _Lock:
    """The system lifts it when its holder dies. Where it cannot lock, the file is the lock."""

    def __init__(self, folder: Path) -> None:
        path = folder.absolute() / LOCK
        existed = path.exists()
        try:
            try:
                self.lock: Any = filelock.FileLock(path)
                self.lock.acquire(blocking=False)
            except OSError as error:
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
                if not existed:
                    path.unlink(missing_ok=True)
                self.lock = filelock.SoftFileLock(path)
                self.lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(
                f"another process is using {folder}: stop it, or wait for it. "
                f"If you are sure that none is, delete {folder / LOCK}"
            ) from None

    def close(self) -> None:
        self.lock.release()
