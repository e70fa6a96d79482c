"""What is known of an observation: an array, or any pytree of them.

Each array is described once, by a `Part`. Scaling, cropping, replay and the network all read that.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

MASK_NAMES = ("action_mask", "legal_action_mask")
HOPELESS = -1e8  # a network that applies the mask itself gives an illegal action less than this


@dataclass(frozen=True, eq=False)
class Part:
    shape: tuple[int, ...]
    dtype: Any
    is_mask: bool = False
    categories: range | None = None
    """The values of a `Discrete` or of other codes, which get an input each."""
    highest: Any = None
    """The upper bounds that the env declares, if any."""
    is_trusted: bool = False
    """It is certain to keep to those."""
    is_packed: bool = False
    """Replay stores it as bits."""

    scale: Any = 1.0
    """The network multiplies it by this."""
    is_standardised: bool = False
    """It is shifted and scaled by arrays that are stored with the weights."""
    window: tuple[slice, ...] = ()
    """What a crop leaves of it."""
    picture_axes: tuple[int, int] | None = None
    """Those of its rows and columns, if it is a picture. The others hold channels or frames."""

    @property
    def is_binary(self) -> bool:
        return self.is_trusted and self.highest.max() == 1

    def plain(self, values: jax.Array) -> jax.Array:
        """A batch of this part, with a mask in any convention as booleans."""
        return _as_booleans(values).reshape(values.shape) if self.is_mask else values

    def in_view(self, values: jax.Array) -> jax.Array:
        """A batch of this part, cropped, and with a picture's rows and columns first."""
        values = values[:, *self.window]
        if self.picture_axes is None:
            return values
        return jnp.moveaxis(values, [axis + 1 for axis in self.picture_axes], (1, 2))


def observation_of(env: Any, params: Any) -> Any:
    """The shape and type of each part of one observation."""
    return jax.eval_shape(lambda: env.reset(jax.random.key(0), params)[0])


def count_of(observations: Any) -> int:
    return len(jax.tree.leaves(observations)[0])


def value_of(q_values: jax.Array, actions: jax.Array) -> jax.Array:
    """`q_values[row, actions[row]]`, by a mask: the gradient of a gather would be a scatter."""
    return jnp.where(actions[:, None] == jnp.arange(q_values.shape[1]), q_values, 0).sum(1)


def mask_places(observation: Any) -> list[int]:
    """The numbers of the least nested parts that are named as an action mask."""
    paths = [path for path, _ in jax.tree.leaves_with_path(observation)]
    names = [jax.tree_util.keystr(path[-1:], simple=True) for path in paths]
    depths = {i: len(path) for i, path in enumerate(paths) if names[i] in MASK_NAMES}
    return [place for place, depth in depths.items() if depth == min(depths.values())]


def _as_booleans(masks: jax.Array) -> jax.Array:
    """A mask marks legal actions by 1, or else illegal ones by a negative number such as -inf."""
    masks = masks.reshape(len(masks), -1)
    legal = jnp.where((masks < 0).any(1, keepdims=True), masks >= 0, masks != 0)
    return legal | ~legal.any(1, keepdims=True)  # with no legal action, any must do


def legal_actions(observations: Any, actions: int) -> jax.Array | None:
    """`bool[batch, actions]`; None if the env has no mask."""
    masks = [jax.tree.leaves(observations)[place] for place in mask_places(observations)]
    return _as_booleans(masks[0]) if masks and masks[0].size == len(masks[0]) * actions else None


def all_legal_actions(observations: Any, actions: int) -> jax.Array:
    """As `legal_actions`, and all true if the env has no mask."""
    legal = legal_actions(observations, actions)
    return jnp.ones((count_of(observations), actions), bool) if legal is None else legal


def only_legal(values: jax.Array, observations: Any) -> jax.Array:
    """Q-values, with -inf for each action that is not legal."""
    legal = legal_actions(observations, values.shape[1])
    if legal is None:
        return values
    values = jnp.where(values.max(1, keepdims=True) < HOPELESS, 0, values)  # no action is legal
    return jnp.where(legal, values, -jnp.inf)


def random_legal(shares: jax.Array, observations: Any, actions: int) -> jax.Array:
    """A uniform choice among the legal actions, from `shares[batch]` in [0, 1)."""
    legal = legal_actions(observations, actions)
    if legal is None:
        return (shares * actions).astype(jnp.int32)
    through = jnp.cumsum(legal, 1, jnp.int32)
    return (through <= (shares * through[:, -1])[:, None]).sum(1, dtype=jnp.int32)
