"""Tiny programs that run in the caller's own thread, as one kernel.

JAX hands each call to another thread, and XLA hands its kernels to a third. Waking them takes ten
times as long as a step of a game.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxlib import xla_client

from jaxlife.primitives.compiling import CPU_OPTIONS
from jaxlife.primitives.hosts import make_device_sharding

# Each kernel stays whole, and they run one after another, so none waits for another core to wake.
ON_ONE_CORE = CPU_OPTIONS | {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
}


@functools.cache
def _place() -> jax.sharding.Sharding:
    """A CPU client of our own, since JAX's setting for this would hold for the user's code too."""
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return make_device_sharding(client.devices()[0])


def jit_on_cpu(function: Callable, **options: Any) -> Callable:
    """As `jax.jit`, even beside an accelerator."""
    return jax.jit(function, in_shardings=_place(), out_shardings=_place(), **options)


class Inline:
    """As `jit_on_cpu`, and as one kernel where XLA can make one."""

    def __init__(self, function: Callable, **options: Any) -> None:
        def as_one_kernel(*args: Any) -> Any:
            (first, *rest), structure = jax.tree.flatten(jax.jit(function)(*args))
            # This marks the call that made `first`, as XLA itself marks a small loop.
            first = set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false")
            return jax.tree.unflatten(structure, [first, *rest])

        self.program: Any = jit_on_cpu(as_one_kernel, **options)
        self._plain = jit_on_cpu(function, **options)

    def __call__(self, *args: Any) -> Any:
        try:
            return self.program(*args)
        except jax.errors.JaxRuntimeError:  # a scatter, for one, needs a kernel of its own
            self.program = self._plain
            return self.program(*args)
