"""The contents of a run's files."""

import functools
import importlib.metadata
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy

from jaxlife.config import COMPONENTS, Config, setting_names
from jaxlife.errors import UsageError, require
from jaxlife.games import entry_of
from jaxlife.storage import migrations
from jaxlife.storage.files import as_json

FORMAT_VERSION = 4
LIBRARIES = ("jaxlife", "jax", "jaxlib", "flax", "optax", "gymnax", "orbax-checkpoint", "numpy")


@functools.cache
def get_library_versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in LIBRARIES}


class Record(NamedTuple):
    """config.json."""

    config: Config
    custom: list[str]
    """The arguments that were Python objects, and must be given again."""
    version: int = FORMAT_VERSION
    first_version: int = FORMAT_VERSION
    """The format in which the run began."""
    schedule_origin: tuple[int, float] = (0, 0.0)
    """A step, and the share of the schedules that had passed by then. It moves when a budget of
    time gives way to one of steps."""
    epsilon_ratio: float = 1.0
    """The first budget over the present one. ε falls as first planned in a lengthened run."""
    is_limit_terminal: bool = False
    """What the setting `at_time_limit` resolved to when the run began."""
    fingerprints: Mapping[str, dict[str, str]] = {}
    """Of each of the `custom` objects, so that another one is not mistaken for it."""

    def encode(self) -> bytes:
        device = jax.devices()[0]
        return as_json(
            {
                "format_version": FORMAT_VERSION,
                "settings": self.config.flat(),
                "custom": self.custom,
                "first_format_version": self.first_version,
                "schedule_origin": self.schedule_origin,
                "epsilon_ratio": self.epsilon_ratio,
                "is_limit_terminal": self.is_limit_terminal,
                "fingerprints": self.fingerprints,
                "versions": get_library_versions(),
                "device": {"platform": device.platform, "kind": device.device_kind},
            }
        )


def read_record(path: Path) -> Record:
    try:
        stored = json.loads(path.read_bytes())
        version = int(stored["format_version"])
        if version <= FORMAT_VERSION:
            stored = migrations.get_added_entries(version) | stored
            custom = [str(name) for name in stored["custom"]]
            config = _config({**stored["settings"], COMPONENTS: custom}, version)
            step, share = stored["schedule_origin"]
            fingerprints = {
                name: {field: str(entry[field]) for field in ("name", "versions", "hash")}
                for name, entry in dict(stored["fingerprints"]).items()
            }
            return Record(
                config,
                custom,
                version,
                int(stored["first_format_version"]),
                (int(step), float(share)),
                float(stored["epsilon_ratio"]),
                bool(stored["is_limit_terminal"]),
                fingerprints,
            )
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is damaged ({cause}): mend it, or restore a copy") from None
    raise UsageError(
        f"{path.parent} has format version {version}, and this jaxlife reads up to "
        f"{FORMAT_VERSION}: upgrade jaxlife"
    )


def _config(settings: dict[str, Any], version: int) -> Config:
    added = migrations.added_settings(version, settings["env"])
    # A missing setting is a KeyError, and never today's default.
    names = setting_names(entry_of(settings["env"]))
    known = {name: (added | settings)[name] for name in names}
    return Config.from_flat({n: x for n, x in settings.items() if n not in added} | known)


def by_name(tree: Any) -> dict[str, Any]:
    """A pytree's leaves, in order, named by their paths, as in `params.Dense_0.kernel`."""
    named: dict[str, Any] = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        named[f"{name}-{len(named)}" if name in named else name] = leaf
    return named


def from_names(template: Any, leaves: Mapping[str, Any]) -> Any:
    return jax.tree.unflatten(jax.tree.structure(template), [leaves[n] for n in by_name(template)])


class Weights(NamedTuple):
    """weights.safetensors."""

    arrays: dict[str, np.ndarray]
    steps: int | None
    """How long they had been trained; format 1 does not say."""
    result: float | None = None
    """With `keep_best`: what they reached in their greedy evaluation."""

    def encode(self) -> bytes:
        arrays = {name: np.array(array, order="C") for name, array in self.arrays.items()}
        notes = [self.steps, self.result, compute_checksum(arrays)]
        return safetensors.numpy.save(arrays, {"jaxlife": json.dumps(notes)})

    def fitted_to(self, template: Any, owner: object) -> Any:
        wanted = {name: x.shape for name, x in by_name(template).items()}
        stored = {name: x.shape for name, x in self.arrays.items()}
        misfit = next((n for n in wanted | stored if wanted.get(n) != stored.get(n)), None)
        require(
            misfit is None,
            f"the weights of {owner} do not fit the network: {misfit} is "
            f"{stored.get(misfit or '', 'absent')} there and {wanted.get(misfit or '', 'absent')} "
            "here. Settings that change the shape of the observation, the actions or the layers "
            "need training from nothing",
        )
        return from_names(template, self.arrays)


def compute_checksum(arrays: Mapping[str, np.ndarray]) -> int:
    return zlib.crc32(b"".join(arrays[name].tobytes() for name in sorted(arrays)))


def read_weights(path: Path) -> Weights:
    """Raises `ValueError` if the file is damaged."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            notes = json.loads((file.metadata() or {}).get("jaxlife", "[null]"))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if notes[2:] not in ([], [compute_checksum(arrays)]):
            raise ValueError("its checksum is wrong")
        return Weights(arrays, *notes[:2])
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(str(error)) from None
