"""Refusing work that cannot fit in memory, before it starts."""

import contextlib
import math
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxlife.errors import require

CGROUPS = Path("/sys/fs/cgroup")
# A container's limit, its use, and the part of that which is only cached files; for each version.
CGROUP_FILES = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def bytes_of(arrays: Any) -> int:
    """What a pytree of arrays, or of their shapes, takes on one device."""

    def size(x: Any) -> int:
        shape = x.sharding.shard_shape(x.shape) if getattr(x, "sharding", None) else x.shape
        return math.prod(shape) * x.dtype.itemsize

    return sum(map(size, jax.tree.leaves(arrays)))


def free_on_host() -> int:
    """psutil sees the whole machine, of which a container or a batch job may have only a part."""
    free, own = psutil.virtual_memory().available, Path("/proc/self/cgroup")
    lines = own.read_text().splitlines() if own.exists() else []
    groups = {Path("/"), *(Path(line.split(":", 2)[2]) for line in lines)}
    for group in {outer for inner in groups for outer in (inner, *inner.parents)}:
        for mount, limit, used, cached in CGROUP_FILES:
            folder = CGROUPS / mount / group.relative_to("/")
            try:
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                counts = dict(x.split() for x in (folder / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # no such group, or a limit of "max"
                continue
            free = min(free, room + int(counts.get(cached, 0)))
    return free


def limit_of(accelerator: Any) -> int | None:
    with contextlib.suppress(jax.errors.JaxRuntimeError):  # a device that is only compiled for
        return (accelerator.memory_stats() or {}).get("bytes_limit")
    return None


def require_memory(devices: list[Any], on_each: int, on_host: int, remedy: str) -> None:
    demands = [("the machine", on_host, free_on_host())]
    if devices[0].platform == "cpu":
        demands = [("the machine", on_host + len(devices) * on_each, free_on_host())]
    elif limit := limit_of(devices[0]):
        demands.append(("each device", on_each, limit))
    for place, needed, free in demands:
        require(
            needed <= free,
            f"this needs {needed / 2**30:,.1f} GB of memory on {place}, and "
            f"{free / 2**30:,.1f} GB is free: {remedy}",
        )
