"""The fast kernel: the same convolution, done by bitwise adders on 30 cells at a time.

A board is `uint32[strips, size]`: it is cut into vertical strips, and each row of a strip is one
word, its leftmost cell in bit 0. A strip is at most 30 wide, which leaves room to borrow a column
from either side, after which every word evolves by plain shifts. A torus has no origin, so the
board is stored rolled until the sight window starts at row 0, bit 0 of strip 0.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlife.games.life.settings import LifeSettings, parse_rule
from jaxlife.primitives.hashing import random_bits
from jaxlife.primitives.kernels import apart, separate_on_cpu

STRIP = 30


def next_generation(
    above: jax.Array, row: jax.Array, below: jax.Array, rule: str, wrap_width: int = 0
) -> jax.Array:
    """Apply `rule` to each bit of `row`, whose neighbours are the adjacent bits of the three.

    With a `wrap_width`, bit 0 and bit `wrap_width - 1` are adjacent too.
    """
    # Two-bit sums down each column: without the cell for its own column, with it for the sides.
    own_1, own_2 = above ^ below, above & below
    side_1, side_2 = own_1 ^ row, own_2 | (own_1 & row)
    left_1, left_2, right_1, right_2 = side_1 << 1, side_2 << 1, side_1 >> 1, side_2 >> 1
    if wrap_width:
        last = np.uint32(wrap_width - 1)
        left_1, left_2 = left_1 | side_1 >> last, left_2 | side_2 >> last
        right_1, right_2 = right_1 | side_1 << last, right_2 | side_2 << last
    # Add the three columns: the ones, then the four bits that are worth two each.
    ones = left_1 ^ right_1 ^ own_1
    carry = (left_1 & right_1) | ((left_1 ^ right_1) & own_1)
    sides_odd, sides_both = left_2 ^ right_2, left_2 & right_2
    rest_odd, rest_both = own_2 ^ carry, own_2 & carry
    twos = sides_odd ^ rest_odd

    born, survives = parse_rule(rule)
    if (born, survives) == ({3}, {2, 3}):
        return twos & ~(sides_both | rest_both) & (ones | row)

    digits = (ones, twos, sides_both ^ rest_both ^ (sides_odd & rest_odd), sides_both & rest_both)
    alive = jnp.zeros_like(row)
    for counts, cells in ((born, ~row), (survives, row)):
        for count in sorted(counts):
            match = cells
            for place, digit in enumerate(digits):
                match &= digit if count >> place & 1 else ~digit
            alive |= match
    return alive


def _cells_of(words: jax.Array, width: int) -> jax.Array:
    """The low `width` bits of each word, as `uint8[..., width]`."""
    nibbles = words[..., None] >> np.arange(0, width, 4, dtype=np.uint32)

    def shift_bytes() -> jax.Array:
        # A CPU spreads up to 8 bits of each word in vectors, and more only one by one.
        shifts = np.arange(4, dtype=np.uint8)
        return apart(lambda x: (x.reshape(-1, 1) >> shifts) & 1, nibbles.astype(jnp.uint8))

    def multiply_words() -> jax.Array:
        # The product moves bit i of a nibble to byte i, so a GPU thread writes four cells at once.
        spread = (nibbles & 15) * np.uint32(0x00204081) & np.uint32(0x01010101)
        return lax.bitcast_convert_type(spread, jnp.uint8).reshape(-1, 4)

    cells = lax.platform_dependent(cpu=shift_bytes, default=multiply_words)
    return cells.reshape(*words.shape, -1)[..., :width]


class PackedKernel:
    """Works on `uint32[strips, size]`."""

    def __init__(self, settings: LifeSettings) -> None:
        self.settings = settings
        size = settings.size
        self.origin = (size - settings.sight) // 2
        self.widths = np.minimum(STRIP, size - np.arange(0, size, STRIP))[:, None].astype(np.uint32)
        self.masks = (np.uint32(1) << self.widths) - np.uint32(1)

    def pack(self, board: jax.Array) -> jax.Array:
        size = self.settings.size
        rolled = jnp.roll(board, (-self.origin, -self.origin), (0, 1)).astype(jnp.uint32)
        strips = jnp.pad(rolled, ((0, 0), (0, -size % STRIP))).reshape(size, -1, STRIP)
        return (strips << np.arange(STRIP, dtype=np.uint32)).sum(-1, dtype=jnp.uint32).T

    def unpack(self, cells: jax.Array) -> jax.Array:
        return jnp.roll(self._corner(cells, self.settings.size), (self.origin,) * 2, (0, 1))

    def random(self, seed: jax.Array, density: jax.Array) -> jax.Array:
        return random_bits(seed, (len(self.widths), self.settings.size), density) & self.masks

    def flip(self, cells: jax.Array, row: jax.Array, column: jax.Array) -> jax.Array:
        row, column = row - self.origin, (column - self.origin).astype(jnp.uint32)
        strips, rows = np.indices(cells.shape, sparse=True)
        is_there = (strips == column // STRIP) & (rows == row)
        return cells ^ (is_there.astype(jnp.uint32) << column % STRIP)

    def evolve(self, cells: jax.Array) -> jax.Array:
        # The barrier makes XLA wrap the board once, instead of inside every use below.
        parts = cells[:, -1:], cells, cells[:, :1]
        wrapped = separate_on_cpu(jnp.concatenate([self._widen(p) for p in parts], 1))
        rows = wrapped[:, :-2], wrapped[:, 1:-1], wrapped[:, 2:]
        return (next_generation(*rows, self.settings.rule) >> 1) & self.masks

    def _widen(self, rows: jax.Array) -> jax.Array:
        """Give each strip the nearest column of the strips on its left and right."""
        if len(rows) <= 2:  # XLA fuses a reversal, but copies the board for a roll
            left = right = rows[::-1]
        else:
            left, right = jnp.roll(rows, 1, 0), jnp.roll(rows, -1, 0)
        from_left = left >> (np.roll(self.widths, 1, 0) - np.uint32(1))
        return from_left | (rows << 1) | ((right & 1) << (self.widths + np.uint32(1)))

    def population(self, cells: jax.Array) -> jax.Array:
        side = self.settings.community
        start = (self.settings.size - side) // 2 - self.origin
        masks = np.zeros((-(-(start + side) // STRIP), 1), np.uint32)
        for column in range(start, start + side):
            masks[column // STRIP] |= 1 << column % STRIP
        words = cells[: len(masks), start : start + side] & masks
        return lax.population_count(words).sum(dtype=jnp.int32)

    def window(self, cells: jax.Array) -> jax.Array:
        return self._corner(cells, self.settings.sight)

    def _corner(self, cells: jax.Array, side: int) -> jax.Array:
        """The stored board's top left square, as `uint8[side, side]`."""
        strips = separate_on_cpu(cells[: -(-side // STRIP), :side].T)
        return _cells_of(strips, min(side, STRIP)).reshape(side, -1)[:, :side]
