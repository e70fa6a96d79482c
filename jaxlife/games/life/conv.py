"""The readable kernel: a board is a `uint8` array, and a generation is a convolution."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlife.games.life.packed import PackedKernel
from jaxlife.games.life.settings import LifeSettings, parse_rule

NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.float32)


class ConvKernel:
    """Works on `uint8[size, size]`."""

    def __init__(self, settings: LifeSettings) -> None:
        self.settings = settings
        self.born, self.survives = (np.array(sorted(n)) for n in parse_rule(settings.rule))

    def pack(self, board: jax.Array) -> jax.Array:
        return board

    def unpack(self, cells: jax.Array) -> jax.Array:
        return cells

    def random(self, seed: jax.Array, density: jax.Array) -> jax.Array:
        packed = PackedKernel(self.settings)  # so that a key gives one board in both kernels
        return packed.unpack(packed.random(seed, density))

    def flip(self, cells: jax.Array, row: jax.Array, column: jax.Array) -> jax.Array:
        return cells.at[row, column].set(1 - cells[row, column])

    def evolve(self, cells: jax.Array) -> jax.Array:
        wrapped = jnp.pad(cells, 1, mode="wrap").astype(jnp.float32)
        counts = lax.conv(
            wrapped[None, None], jnp.asarray(NEIGHBOURS)[None, None], (1, 1), "VALID"
        )[0, 0]
        counts = jnp.round(counts)  # a GPU may convolve by FFT, which is not exact
        alive = jnp.where(cells, jnp.isin(counts, self.survives), jnp.isin(counts, self.born))
        return alive.astype(jnp.uint8)

    def population(self, cells: jax.Array) -> jax.Array:
        return self._centre(cells, self.settings.community).sum(dtype=jnp.int32)

    def window(self, cells: jax.Array) -> jax.Array:
        return self._centre(cells, self.settings.sight)

    def _centre(self, cells: jax.Array, side: int) -> jax.Array:
        start = (self.settings.size - side) // 2
        return cells[start : start + side, start : start + side]
