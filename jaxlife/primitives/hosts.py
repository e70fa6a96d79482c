"""Devices, and agreement between processes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import loky
import numpy as np
from jax.experimental import multihost_utils

from jaxlife.errors import require


def choose_devices(count: int) -> list[Any]:
    devices = jax.devices()
    simulate = (
        f" (JAX_NUM_CPU_DEVICES={count} simulates them)" if devices[0].platform == "cpu" else ""
    )
    require(
        count <= len(devices),
        f"{count} devices were asked for, but there are {len(devices)}{simulate}: lower devices",
    )
    require(
        jax.process_count() == 1 or count == len(devices),
        f"several processes must use all their {len(devices)} devices: set devices to that",
    )
    return devices[:count]


def make_device_sharding(device: Any) -> jax.sharding.Sharding:
    """Return the sharding of an array that is stored whole on `device`."""
    return jax.NamedSharding(jax.sharding.Mesh([device], "device"), jax.P())


@contextlib.contextmanager
def on_the_cpu() -> Iterator[None]:
    """New arrays go to the CPU. The first on a GPU makes JAX reserve most of its memory."""
    has_cpu = "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    with jax.default_device("cpu") if has_cpu else contextlib.nullcontext():
        yield


def cores() -> int:
    """Those that this process may use, within its affinity and its container's quota."""
    return loky.cpu_count()


def is_leader() -> bool:
    """Whether this process is the one that writes logs and files."""
    return jax.process_index() == 0


def largest(value: float) -> float:
    """The largest `value` of any process, so that all decide alike. They all wait here."""
    if jax.process_count() == 1:
        return value
    return float(multihost_utils.process_allgather(np.float32(value)).max())


def wait_for_all() -> None:
    largest(0)


def from_leader(text: str) -> str:
    """The first process's short `text`, in every process."""
    if jax.process_count() == 1:
        return text
    padded = np.frombuffer(text.encode().ljust(64), np.uint8)
    received = np.asarray(multihost_utils.broadcast_one_to_all(padded), np.uint8)
    return received.tobytes().decode().strip()
