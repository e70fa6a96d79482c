"""Sums for the log, kept on the device from one call to the next."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Tally(NamedTuple):
    """Kahan's summation: a plain `float32` sum stops growing after some million steps."""

    sums: jax.Array
    errors: jax.Array

    def add(self, values: list[jax.Array]) -> "Tally":
        addends = jnp.stack(values).astype(jnp.float32) - self.errors
        sums = self.sums + addends
        return Tally(sums, (sums - self.sums) - addends)
