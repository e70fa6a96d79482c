"""Work that is only sometimes needed, done in the way that suits the device, with equal results.

A CPU should skip what is not needed. But a GPU cannot skip anything by itself: for a `cond`, and
for each round of a loop of unknown length, it sends a value to the host and waits. So an
accelerator does all the work, and selects, unless the batch is so large that the wait is cheaper.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

# A batch is served in rounds of 1 / this of its size. A CPU's is about the fraction of random
# episodes that end on a step. An accelerator's is wider, because each round waits for the host.
CPU_ROUND_COUNT, ACCELERATOR_ROUND_COUNT = 64, 16
MIN_ACCELERATOR_ROUNDS_BATCH = 2**18  # envs; on an H200, selecting is as fast at 2**16


def repeat[T](count: jax.Array, mean: float, body: Callable[[jax.Array, T], T], carry: T) -> T:
    """`lax.fori_loop(0, count, body, carry)`, for a `count` that is at most `mean` rounded up."""
    body = jax.jit(body)  # traced once for both ways

    def counted(carry: T) -> T:
        return lax.fori_loop(jnp.int32(0), count, body, carry)

    def selected(carry: T) -> T:
        def one_round(index: jax.Array, old: T) -> T:
            return select(index < count, body(index, old), old)

        return lax.fori_loop(np.int32(0), np.int32(math.ceil(mean)), one_round, carry)

    if mean <= 0.5:  # most rounds would be thrown away, which costs more than the wait
        return counted(carry)
    return lax.platform_dependent(carry, cpu=counted, default=selected)


def either[T](chosen: jax.Array, if_so: Callable[[], T], if_not: Callable[[], T]) -> T:
    """`lax.cond(chosen, if_so, if_not)`."""
    if_so, if_not = jax.jit(if_so), jax.jit(if_not)  # traced once for both ways
    return lax.platform_dependent(
        cpu=lambda: lax.cond(chosen, if_so, if_not),
        default=lambda: select(chosen, if_so(), if_not()),
    )


def select[T](chosen: jax.Array, new: T, old: T) -> T:
    """`jnp.where` for pytrees, along their leading axes."""

    def where(new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(chosen.reshape(chosen.shape + (1,) * (old.ndim - chosen.ndim)), new, old)

    return jax.tree.map(where, new, old)


def replace_where[T](needed: jax.Array, old: T, compute: Callable[..., T], *args: Any) -> T:
    """`compute(*args) if needed else old`.

    `vmap` turns `lax.cond` into a select that runs both branches for every env. Resets and food
    draws are dear and rare, so on a CPU a batch gathers only the envs in need, a few at a time.
    `compute` must take every traced value through `args`, not from a closure.
    """

    for_all = jax.vmap(compute)

    @custom_vmap
    def single(needed: jax.Array, old: T, args: Any) -> T:
        return lax.cond(needed, lambda: compute(*args), lambda: old)

    @custom_vmap
    def batch(needed: jax.Array, old: T, args: Any) -> T:
        def replace_on_accelerator() -> T:
            if len(needed) < MIN_ACCELERATOR_ROUNDS_BATCH:
                return select(needed, for_all(*args), old)
            return _replace_in_rounds(needed, old, for_all, args, ACCELERATOR_ROUND_COUNT)

        return lax.platform_dependent(
            cpu=lambda: _replace_in_rounds(needed, old, for_all, args, CPU_ROUND_COUNT),
            default=replace_on_accelerator,
        )

    @single.def_vmap
    def _(size: int, is_batched: list, *inputs: Any) -> tuple[T, Any]:
        new = batch(*_broadcast(size, is_batched, inputs))
        return new, jax.tree.map(lambda _: True, new)

    @batch.def_vmap
    def _(size: int, is_batched: list, *inputs: Any) -> tuple[T, Any]:
        # A vmap around a vmap is one longer batch.
        inputs = _broadcast(size, is_batched, inputs)
        new = batch(*jax.tree.map(lambda x: lax.collapse(x, 0, 2), inputs))
        new = jax.tree.map(lambda x: x.reshape(inputs[0].shape + x.shape[1:]), new)
        return new, jax.tree.map(lambda _: True, new)

    return single(needed, old, args)


def _broadcast(size: int, is_batched: list, inputs: tuple) -> tuple:
    return jax.tree.map(
        lambda batched, x: x if batched else lax.broadcast(x, (size,)), tuple(is_batched), inputs
    )


def _replace_in_rounds[T](
    needed: jax.Array, old: T, for_all: Callable[..., T], args: Any, round_count: int
) -> T:
    size = len(needed)
    width = min(size, max(4, size // round_count))
    rank = jnp.cumsum(needed, dtype=jnp.int32)
    # The envs in need, in order, then indices past the end, whose results are dropped.
    queue = jnp.full(size + width, size, jnp.int32)
    queue = queue.at[jnp.where(needed, rank - 1, len(queue))].set(
        jnp.arange(size, dtype=jnp.int32), mode="drop"
    )

    def serve(start: jax.Array, values: T) -> tuple[jax.Array, T]:
        envs = lax.dynamic_slice_in_dim(queue, start, width)
        new = for_all(*jax.tree.map(lambda x: x.at[envs].get(mode="clip"), args))
        return start + width, jax.tree.map(functools.partial(_put, envs), values, new)

    return lax.while_loop(lambda c: c[0] < rank[-1], lambda c: serve(*c), (jnp.int32(0), old))[1]


def _put(envs: jax.Array, values: jax.Array, new: jax.Array) -> jax.Array:
    return values.at[envs].set(new, mode="drop")
