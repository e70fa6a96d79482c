"""Compiling the long loops: side by side in the background, and with the options that suit them."""

import os
import threading
from concurrent.futures import Future
from typing import Any

import jax

from jaxlife.primitives import hosts
from jaxlife.system import stops

# XLA would time rival kernels and keep the fastest. That takes longer than most runs do, and its
# choice, and so the rounding, differs from one compilation to the next.
GPU_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0}
if jax.__version_info__ >= (0, 11, 2):  # XLA refuses a name that it does not know
    # Its estimate picks kernels nearly as well as timing them does.
    GPU_OPTIONS["xla_gpu_experimental_cost_model_gemm_tiling_default"] = True
    # Kernels that do not depend on each other overlap. Putting whole loops in a CUDA graph too,
    # with `WHILE`, gains a tenth more, but hung on an env that has a loop of its own.
    GPU_OPTIONS["xla_gpu_command_buffer_scheduling_mode"] = "CONCURRENT"

CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # if the CPU has such vectors

# One compilation keeps two cores busy. So on few cores they take turns, and training starts while
# its evaluation is still compiling.
_turns = threading.Semaphore(max(1, hosts.cores() // 2))


def options() -> dict[str, Any]:
    """What the user set in `XLA_FLAGS` wins."""
    by_backend = {"gpu": GPU_OPTIONS, "cpu": CPU_OPTIONS}
    flags, ours = os.environ.get("XLA_FLAGS", ""), by_backend.get(jax.default_backend(), {})
    return {name: value for name, value in ours.items() if name not in flags}


def compiling(traced: jax.stages.Traced) -> Future[jax.stages.Compiled]:
    lowered = traced.lower()

    def compiled() -> jax.stages.Compiled:
        with _turns:
            return lowered.compile(options())

    return stops.in_background(compiled)
