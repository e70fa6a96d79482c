"""Life's scripted planners."""

import jax
import jax.numpy as jnp

from jaxlife.games.base import Script
from jaxlife.games.life import afterstates
from jaxlife.games.life.settings import LifeSettings


def _one_step(game: LifeSettings, windows: jax.Array) -> jax.Array:
    """The most live cells next."""
    after = afterstates.after_each_action(game, afterstates.around_community(game, windows, 1))
    return afterstates.population(game, after).T.astype(jnp.float32)


def _two_step(game: LifeSettings, windows: jax.Array) -> jax.Array:
    """Avoid extinction; then the most of half the next count plus the best count after it."""
    after = afterstates.after_each_action(game, afterstates.around_community(game, windows, 2))
    now = afterstates.population(game, after)
    then, _ = afterstates.next_populations(game, after)
    return jnp.where(now == 0, -2, jnp.where(then == 0, -1, now / 2 + then)).T


SCRIPTS = {"one-step": Script(_one_step), "two-step": Script(_two_step)}
