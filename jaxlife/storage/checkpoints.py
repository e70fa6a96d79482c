"""One checkpoint: named arrays written by Orbax, and a manifest with counters and checksums."""

import contextlib
import json
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxlife.errors import require
from jaxlife.storage import migrations
from jaxlife.storage.formats import FORMAT_VERSION, Weights, read_weights

MANIFEST, STATE, INDEX = "manifest.json", "state", "manifest.ocdbt"
# Orbax takes these in a folder's name for a pattern, a separator, a URL or its own lock.
MISREAD_NAME = re.compile(r"[\[*?\\\ud800-\udfff]|(:|\.__lock)$")


def _orbax() -> tuple[Any, Any]:
    import orbax.checkpoint as ocp  # takes a second, which commands that only play are spared

    return ocp, ocp.Checkpointer(ocp.StandardCheckpointHandler())


@contextlib.contextmanager
def _state_in(checkpoint: Path) -> Iterator[Path]:
    """A path to the checkpoint's arrays that Orbax reads as it is meant, if need be by links."""
    state = checkpoint / STATE
    with tempfile.TemporaryDirectory() as links:
        if unmerged := migrations.unmerged_arrays(state):
            for path in (*state.iterdir(), *unmerged):
                Path(links, path.name).symlink_to(path)
            state = Path(links)
        elif any(map(MISREAD_NAME.search, checkpoint.parts[1:])):
            Path(links, "checkpoint").symlink_to(checkpoint)
            state = Path(links, "checkpoint", STATE)
        yield state


def write_arrays(checkpoint: Path, arrays: Mapping[str, jax.Array]) -> None:
    """Every process calls this, and writes its own part."""
    try:
        with _state_in(checkpoint) as state:
            _orbax()[1].save(state, {name: x for name, x in arrays.items() if x.size})
    except ValueError as error:  # how Orbax's storage layer reports a failed write
        raise OSError(str(error).partition(" [")[0]) from error


def best_name(member: int) -> str:
    return f"best-{member}.safetensors"


def waiting_name(steps: int, member: int) -> str:
    return f"waiting-{steps}-{member}.safetensors"


def manifest_for(checkpoint: Path, counters: Mapping[str, Any]) -> dict[str, Any]:
    if not (checkpoint / STATE / INDEX).is_file():  # Orbax only logs that it found nothing to list
        raise OSError("Orbax left the checkpoint unfinished")
    return {"format_version": FORMAT_VERSION, **counters, "crc32": _checksums(checkpoint)}


def _checksums(checkpoint: Path) -> dict[str, int]:
    sums = {}
    for path in sorted(checkpoint.rglob("*")):
        if path.is_file():
            with path.open("rb") as file:
                crc = 0
                while block := file.read(2**24):
                    crc = zlib.crc32(block, crc)
            sums[path.relative_to(checkpoint).as_posix()] = crc
    return sums


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path, self.steps = path, int(path.name)

    @property
    def counters(self) -> dict[str, Any]:
        return json.loads((self.path / MANIFEST).read_bytes())

    def is_sound(self) -> bool:
        try:
            manifest = self.counters
            counters_fit = manifest["steps"] == self.steps and manifest["seconds"] >= 0
            sums = manifest["crc32"]
            is_whole = any(name.endswith(INDEX) for name in sums)
            return counters_fit and is_whole and sums.items() <= _checksums(self.path).items()
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return False

    def best(self, member: int) -> Weights | None:
        """With `keep_best`: the member's best weights by then."""
        path = self.path / best_name(member)
        return read_weights(path) if path.exists() else None

    def waiting(self, steps: int, member: int) -> Weights:
        """The member's weights at one of the steps whose evaluation had not ended."""
        return read_weights(self.path / waiting_name(steps, member))

    def shapes(self) -> dict[str, Any]:
        with _state_in(self.path) as state:
            return dict(_orbax()[1].metadata(state).item_metadata.tree)

    def read(self, template: Mapping[str, jax.ShapeDtypeStruct]) -> dict[str, jax.Array]:
        """Load onto the template's devices, whichever wrote it. Nothing stored may be dropped."""
        (ocp, checkpointer), stored = _orbax(), self.shapes()
        version = self.counters.get("format_version", 1)
        missing = migrations.MISSING_ARRAYS.get(version, ())
        names = {
            name: migrations.stored_name(name, stored)
            for name, x in template.items()
            if x.size and name not in missing
        }
        wanted = {names[name]: template[name] for name in names}
        anywhere = next(iter(wanted.values())).sharding
        wanted |= {
            name: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=anywhere)
            for name, x in stored.items()
            if name not in wanted and migrations.is_left_over(name, version)
        }
        shapes = [{name: tuple(x.shape) for name, x in own.items()} for own in (stored, wanted)]
        misfits = sorted(name for name, _ in shapes[0].items() ^ shapes[1].items())
        require(
            not misfits,
            f"{self.path} does not fit this run (in {''.join(misfits[:1])}): pass the objects that "
            "it was trained with, and undo any edit to config.json",
        )
        with _state_in(self.path) as state:
            arrays = checkpointer.restore(state, ocp.args.StandardRestore(wanted))
        return {
            name: arrays[names[name]] if name in names else jnp.zeros_like(x, device=x.sharding)
            for name, x in template.items()
        }
