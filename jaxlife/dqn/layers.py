"""The networks' one kind of layer, in the forms that XLA runs fastest inside a loop."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SHORT_ROW = 128  # values in a row of a picture
NARROW = 32  # outputs of a layer


class Dense(nn.Module):
    """As Flax's, with the same weights. With a `side`, it reads each square of a picture
    `[batch, rows, columns, channels]`: a convolution, which XLA's own runs far slower on a CPU."""

    width: int
    dtype: Any = jnp.float32
    side: int = 0
    stride: int = 1
    kernel_init: Any = nn.linear.default_kernel_init

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = x.shape[-1] * (self.side**2 or 1), self.width
        kernel = self.param("kernel", self.kernel_init, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape[1:], jnp.float32)
        x, kernel, bias = (array.astype(self.dtype) for array in (x, kernel, bias))
        if not self.side:
            return _product(x, kernel) + bias
        rows, columns = (np.arange(0, n - self.side + 1, self.stride) for n in x.shape[1:3])
        if x.shape[2] * x.shape[3] <= SHORT_ROW:
            # Copying out each small square costs more than multiplying whole rows, mostly by 0.
            kernel, bias = self._banded(kernel, columns, x.shape[2]), jnp.tile(bias, len(columns))
            x = lax.optimization_barrier(x.reshape(*x.shape[:2], -1))
            parts = [x[:, self._shifted(rows, r)] for r in range(self.side)]
        else:
            shifts = np.ndindex(self.side, self.side)
            parts = [x[:, self._shifted(rows, r), self._shifted(columns, c)] for r, c in shifts]
        y = _product(jnp.concatenate(parts, -1).reshape(-1, len(kernel)), kernel) + bias
        return y.reshape(len(x), len(rows), len(columns), self.width)

    def _shifted(self, places: np.ndarray, shift: int) -> slice:
        return slice(shift, shift + places[-1] + 1, self.stride)

    def _banded(self, kernel: jax.Array, columns: np.ndarray, length: int) -> jax.Array:
        """The weights from `side` whole rows to one row of outputs."""
        square = kernel.reshape(self.side, self.side, -1, self.width)
        pads = [((0, 0), (c, length - self.side - c), (0, 0), (0, 0)) for c in columns]
        band = jnp.stack([jnp.pad(square, pad) for pad in pads], 3)
        return band.reshape(-1, len(columns) * self.width)


@jax.custom_vjp
def _product(x: jax.Array, weights: jax.Array) -> jax.Array:
    """`x @ weights`, with a gradient that is up to 40 times as fast on a CPU as XLA's own."""
    return x @ weights


def _product_gradients(inputs: tuple[jax.Array, jax.Array], later: jax.Array) -> tuple:
    x, weights = inputs
    x, flat = x.reshape(-1, x.shape[-1]), later.reshape(-1, later.shape[-1])

    def transposing_first() -> jax.Array:
        # XLA's fast CPU product takes no transposed factor, so one is copied: the cheaper one.
        # Rows that are a multiple of 128 long compete for the same places in the cache.
        is_dear = x.size >= (flat.size + weights.size) * (4 if x.shape[1] % 128 else 1)
        if weights.shape[1] <= min(NARROW, len(weights)) or is_dear:
            return lax.optimization_barrier(lax.optimization_barrier(flat.T) @ x).T
        return lax.optimization_barrier(x.T) @ flat

    gradient = lax.platform_dependent(cpu=transposing_first, default=lambda: x.T @ flat)
    return later @ weights.T, gradient


_product.defvjp(lambda x, weights: (x @ weights, (x, weights)), _product_gradients)


def padded(x: jax.Array, *widths: tuple[int, int]) -> jax.Array:
    """With so many zeros before and after, on each axis past the batch's. ONNX's converter cannot
    take `jnp.pad` of a batch of any size."""
    for axis, pair in enumerate(widths, 1):
        before, after = (
            jnp.zeros((*x.shape[:axis], n, *x.shape[axis + 1 :]), x.dtype) for n in pair
        )
        x = jnp.concatenate([part for part in (before, x, after) if part.shape[axis]], axis)
    return x
