"""Steering XLA to its fast kernels on a CPU. Other devices get the plain code.

benchmarks/tricks.py shows what each of these gains. One that falls below a tenth should go.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap

IS_EXPORTING = contextvars.ContextVar("is_exporting", default=False)  # ONNX gets the plain code


def _branch[T](taken: Callable[..., T], never: Callable[..., T], *args: Any) -> T:
    """XLA cannot tell which is taken, so it fuses nothing across, and keeps what either needs."""
    return lax.cond(lax.optimization_barrier(jnp.bool_(True)), taken, never, *args)


def apart[T](compute: Callable[..., T], *args: Any) -> T:
    """`compute(*args)`, fused with nothing before or after it.

    Fused, a cheap formula is worked out again for each value that uses it, in a loop that often
    cannot be vectorised. A barrier alone stops that only in some versions of XLA.
    """
    if IS_EXPORTING.get():
        return compute(*args)
    compute = jax.jit(compute)  # traced once for all three uses

    def zeros(*args: Any) -> T:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(compute, *args))

    return lax.platform_dependent(
        *args, cpu=lambda *x: _branch(compute, zeros, *x), default=compute
    )


def settled[T](values: T) -> T:
    """`values`, worked out before anything that uses them."""
    return apart(lambda same: same, values)


def separate_on_cpu(values: jax.Array) -> jax.Array:
    """Return `values` behind an optimisation barrier on a CPU. A GPU is faster if it can fuse."""
    return lax.platform_dependent(values, cpu=lax.optimization_barrier, default=lambda x: x)


def of_bits(function: Callable[[jax.Array], jax.Array], bits: jax.Array) -> jax.Array:
    """`function(bits)` for values of 0 and 1, worked out twice and not once for each."""
    off, on = function(settled(jnp.float32([0, 1])))
    return jnp.where(bits, on, off)


def max_and_sum(counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Along the first axis, in one pass, so that whatever gives the counts is worked out once."""
    if IS_EXPORTING.get():
        return counts.max(0), counts.sum(0)
    return lax.reduce(
        (counts, counts), (0, 0), lambda a, b: (jnp.maximum(a[0], b[0]), a[1] + b[1]), (0,)
    )


def in_turn[T](compute: Callable[..., T]) -> Callable[..., T]:
    """`compute`, which `vmap` makes a loop of on a CPU: each round then stays in the cache.

    Its sums may round otherwise than side by side.
    """
    compute = jax.jit(compute)  # traced once for both ways
    return functools.partial(lax.platform_dependent, cpu=sequential_vmap(compute), default=compute)


def scattered_rows(table: jax.Array, *places: jax.Array) -> jax.Array:
    """`table[*places]`, for short rows that are seldom in the cache.

    A CPU that copies whole rows waits for memory at each. If it first reads only their ends, it
    waits for many at once.
    """

    def read(places: tuple, columns: slice = slice(None)) -> jax.Array:
        return table.at[*places, columns].get(mode="promise_in_bounds")

    def after_their_ends() -> tuple:
        ends = (read(places, slice(1)) != read(places, slice(-1, None))).any(1)
        return _branch(lambda: places, lambda: tuple(x * ends for x in places))

    return read(lax.platform_dependent(cpu=after_their_ends, default=lambda: places))


def search_sorted(rising: jax.Array, values: jax.Array) -> jax.Array:
    """How many of `rising` are at most each of `values`.

    An accelerator runs the unrolled search as one kernel. For a CPU, LLVM's vectoriser takes many
    minutes over that kernel (jax 0.11), so there it stays a loop. A TPU is slow to read single
    values, so it sorts.
    """

    def search(method: str) -> Callable[[], jax.Array]:
        return lambda: jnp.searchsorted(rising, values, side="right", method=method)

    return lax.platform_dependent(
        cpu=search("scan"), tpu=search("sort"), default=search("scan_unrolled")
    )
