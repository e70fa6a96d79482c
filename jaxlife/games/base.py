"""What the built-in games share: gymnax's `step`, where only games that ended pay for a reset."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import environment, spaces

from jaxlife.errors import UsageError
from jaxlife.primitives.hashing import seed_of
from jaxlife.primitives.sparse import replace_where
from jaxlife.settings.checking import Count, checked, picked
from jaxlife.settings.play import Search


class Script(NamedTuple):
    """A baseline. Like a trained policy, it sees only the observation."""

    values: Callable[[Any, jax.Array], jax.Array]
    """From the game's settings and observations `[batch, ...]` to `[batch, actions]`."""
    needs: Mapping[str, Any] = {}
    """Settings of the view that it must have."""


@dataclasses.dataclass
class _TimeLimit:
    max_steps_in_episode: Count


class Extras:
    """What a built-in game adds to training and play. For any other env, these defaults serve."""

    settings: Any = None
    networks: ClassVar[Mapping[str, type]] = {}
    """Its own architectures: subclasses of `QNetwork` with a field `game` for its settings."""
    is_unchanged = False
    """Whether it is one of the games as they are, so that what it declares can be trusted."""

    def named_rewards(self, settings: Any) -> list[tuple[str, float, bool]]:
        """Each fixed reward that can be earned: its name, its size and whether it ends the game."""
        return []

    def for_practice(self, aids: Any) -> Any:
        """The env to train on under `aids`; None if that is the game itself."""
        return None

    def augmentation(self, aids: Any) -> Callable | None:
        """`Learner.augment` under `aids`."""
        return None

    def values_in_play(self, values: Callable, network: Any) -> Callable:
        """`Actor.values`, from the network's own and its settings."""
        return values

    def searcher(self, search: Search, reward_scale: float) -> Callable:
        """From a function that gives Q-values, and one observation, to an action."""
        raise UsageError("only Life, unchanged and without frames, has a search: remove it")

    def to_portable(self, state: Any) -> Any:
        """`state` in the layout that checkpoints store, which no later release may change."""
        return state

    def from_portable(self, stored: Any) -> Any:
        return stored


class Game(Extras, environment.Environment):
    """A gymnax env made of `start`, `advance` and `get_obs`."""

    params_class: type
    scripts: ClassVar[Mapping[str, Script]] = {}
    study: Any
    """A module: the `FIGURES` that suit its studies, and the `columns` of their tables."""

    def __init__(self, settings: Any, max_steps_in_episode: int) -> None:
        self.settings = settings
        self.is_unchanged = type(self).__module__.startswith(f"{__package__}.")
        limit = checked(_TimeLimit, {"max_steps_in_episode": max_steps_in_episode})
        self._params = self.params_class(**picked(self.params_class, vars(settings) | vars(limit)))

    def start(self, seed: jax.Array, params: Any) -> Any:
        """The first state of a game."""
        raise NotImplementedError

    def advance(
        self, seed: jax.Array, state: Any, action: jax.Array, params: Any
    ) -> tuple[Any, jax.Array, jax.Array, dict[str, jax.Array]]:
        """One move, without a reset: the state, the reward, `terminated` and `info`."""
        raise NotImplementedError

    def board(self, state: Any) -> jax.Array:
        """The whole board, as `uint8[size, size]`."""
        raise NotImplementedError

    def render(self, state: Any, params: Any = None, action: int | None = None) -> np.ndarray:
        """A picture of one state, as `uint8[height, width, 3]`."""
        raise NotImplementedError

    def layout(self) -> dict[str, Any]:
        """For the viewer: the `kind` of board, and what holds of it for a whole game."""
        raise NotImplementedError

    def scene(self, state: Any, params: Any) -> dict[str, jax.Array]:
        """For the viewer: a number for each of the board's `cells`, and any further figures."""
        return {"cells": self.board(state)}

    @functools.partial(jax.jit, static_argnames="self")
    def step(self, key: jax.Array, state: Any, action: Any, params: Any = None) -> tuple:
        params = self.default_params if params is None else params
        final_obs, state, reward, terminated, info = self.step_env(key, state, action, params)
        truncated = self.is_truncated(state, params)
        # No draw is used twice: a game that ends discards what its last move drew.
        state = replace_where(terminated | truncated, state, self.start, seed_of(key), params)
        info |= {"terminated": terminated, "truncated": truncated, "final_observation": final_obs}
        return self.get_obs(state, params), state, reward, terminated, truncated, info

    def step_env(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple:
        action = jnp.clip(action, 0, self.num_actions - 1).astype(jnp.int32)
        state, reward, terminated, info = self.advance(seed_of(key), state, action, params)
        return self.get_obs(state, params), state, reward.astype(jnp.float32), terminated, info

    def reset_env(self, key: jax.Array, params: Any) -> tuple[jax.Array, Any]:
        state = self.start(seed_of(key), params)
        return self.get_obs(state, params), state

    @property
    def default_params(self) -> Any:
        return self._params

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    def _identity(self) -> tuple:
        """`jit` shares compiled code between equal envs. A user's subclass may hold anything."""
        return (type(self), self.settings, self._params) if self.is_unchanged else (id(self),)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Game) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())
