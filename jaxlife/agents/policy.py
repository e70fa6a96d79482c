"""A policy: something that values each action, and takes the best."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlife.agents.spaces import count_actions
from jaxlife.dqn.observations import count_of, observation_of, only_legal
from jaxlife.errors import UsageError
from jaxlife.primitives.hashing import random_shares, seed_of
from jaxlife.primitives.kernels import in_turn
from jaxlife.settings.play import Search


@dataclass(frozen=True, eq=False)
class Actor:
    """A policy's code, apart from its arrays: policies that share one share compiled programs."""

    values: Callable[[Any, Any], Any]
    """From weights and observations `[batch, ...]` to `[batch, actions]`."""
    random_ties: bool = False
    search: Search | None = None
    searcher: Any = None
    """With `search`: as `Extras.searcher` gives it."""

    def legal_values(self, weights: Any, observations: Any) -> jax.Array:
        # By default a GPU or TPU rounds the factors of a product, which could change a choice.
        with jax.default_matmul_precision("highest"):
            return only_legal(self.values(weights, observations), observations)

    def act(self, weights: Any, keys: jax.Array, observations: Any) -> jax.Array:
        if self.search:
            return jax.vmap(in_turn(self._searched), (None, 0))(weights, observations)
        values = self.legal_values(weights, observations)
        if self.random_ties:
            actions = np.arange(values.shape[1])
            draws = jax.vmap(lambda key: random_shares(seed_of(key), actions))(keys)
            values = jnp.where(values == values.max(1, keepdims=True), draws, -1)
        return values.argmax(1).astype(jnp.int32)

    def _searched(self, weights: Any, observation: Any) -> jax.Array:
        return self.searcher(functools.partial(self.legal_values, weights), observation)


@dataclass(frozen=True, eq=False)
class Policy:
    """`policy(key, obs)` is the greedy action for an observation, or for each of a batch."""

    actor: Actor = field(repr=False)
    weights: Any = field(repr=False)
    env: Any
    """The env that it plays, with `env_params`."""
    env_params: Any

    def __call__(self, key: jax.Array, obs: Any) -> jax.Array:
        batch, shape = self._as_batch(obs)
        seeds = jax.random.key_data(key)
        seeds = seeds.reshape(-1, seeds.shape[-1])
        if len(seeds) != count_of(batch):
            seeds = jax.random.key_data(jax.random.split(key, count_of(batch)))
        keys = jax.random.wrap_key_data(seeds[:, :2], impl="threefry2x32")
        return self.actor.act(self.weights, keys, batch).reshape(shape)

    def q_values(self, obs: Any) -> jax.Array:
        """The value of each action, in the learner's reward scale; -inf if it is not legal."""
        batch, shape = self._as_batch(obs)
        return self.actor.legal_values(self.weights, batch).reshape(*shape, -1)

    @property
    def search(self) -> dict[str, int] | None:
        """The `width` and `depth` of the search that it plays by, if any."""
        search = self.actor.search
        return {"width": search.search_width, "depth": search.search_depth} if search else None

    @functools.cached_property
    def _observation(self) -> Any:
        return observation_of(self.env, self.env_params)

    def _as_batch(self, obs: Any) -> tuple[Any, tuple[int, ...]]:
        """`obs` with one leading axis, and the leading axes that it had."""
        wanted = jax.tree.leaves(self._observation)
        structure: Any = jax.tree.structure(self._observation)
        try:
            parts = [jnp.asarray(part) for part in structure.flatten_up_to(obs)]
        except (ValueError, TypeError):
            parts = []
        lead = parts[0].shape[: max(0, parts[0].ndim - wanted[0].ndim)] if parts else ()
        if [part.shape for part in parts] != [lead + part.shape for part in wanted]:
            raise UsageError(
                f"this policy reads observations of shape "
                f"{jax.tree.map(lambda x: x.shape, self._observation)}, or a batch of them, and "
                f"was given {[part.shape for part in parts] or type(obs).__name__}: make the env "
                "with the settings of `policy.env`, or pass yours to `load_policy`"
            )
        batch = [x.reshape(-1, *one.shape) for x, one in zip(parts, wanted, strict=True)]
        return jax.tree.unflatten(structure, batch), lead


@functools.cache
def indifferent(actions: int) -> Actor:
    return Actor(
        lambda _, seen: jnp.zeros((count_of(seen), actions), jnp.float32), random_ties=True
    )


def random_policy(env: Any, env_params: Any) -> Policy:
    return Policy(indifferent(count_actions(env, env_params)), {}, env, env_params)
