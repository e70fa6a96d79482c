"""A short memory for any env: its last few observations, and the actions that led to them."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnax.wrappers.purerl import GymnaxWrapper

from jaxlife.dqn.observations import Part, mask_places
from jaxlife.primitives.sparse import select

NO_ACTION = -1


class State(NamedTuple):
    env_state: Any
    seen: dict[str, Any]


class Frames(GymnaxWrapper):
    """The observation becomes a dict, with the oldest frame first:

    `observations`: the env's own, each part with a new first axis; but a mask is only the newest.
    `actions`: `int32[count]`. A game starts with copies of its first observation, and `NO_ACTION`.
    """

    def __init__(self, env: Any, count: int) -> None:
        super().__init__(env)
        self.count = count

    def reset(self, key: jax.Array, params: Any = None) -> tuple[Any, State]:
        observation, state = self._env.reset(key, params)
        seen = self._first(observation)
        return seen, State(state, seen)

    def step(self, key: jax.Array, state: State, action: Any, params: Any = None) -> tuple:
        new, inner, reward, *flags, info = self._env.step(key, state.env_state, action, params)
        terminated, truncated = (jnp.reshape(flag, ()).astype(bool) for flag in flags)
        going_on, last = (
            self._added(state.seen, action, x) for x in (new, info["final_observation"])
        )
        seen = select(terminated | truncated, self._first(new), going_on)
        info = {**info, "final_observation": last}
        return seen, State(inner, seen), reward, terminated, truncated, info

    def _first(self, observation: Any) -> dict[str, Any]:
        copies = _map_frames(lambda x: jnp.stack([x] * self.count), observation)
        return {"actions": jnp.full(self.count, NO_ACTION, jnp.int32), "observations": copies}

    def _added(self, seen: dict[str, Any], action: Any, observation: Any) -> dict[str, Any]:
        def pushed(new: Any, frames: jax.Array) -> jax.Array:
            return jnp.concatenate([frames[1:], jnp.asarray(new, frames.dtype)[None]])

        observations = _map_frames(pushed, observation, seen["observations"])
        return {"actions": pushed(action, seen["actions"]), "observations": observations}

    def observation_space(self, params: Any = None) -> Any:
        raise NotImplementedError("the space of one frame is that of the env inside")


def _map_frames(function: Any, observation: Any, *others: Any) -> Any:
    """`jax.tree.map`, which leaves the mask as it is."""
    masks, structure = mask_places(observation), jax.tree.structure(observation)
    leaves = zip(*map(jax.tree.leaves, (observation, *others)), strict=True)
    mapped = [x[0] if place in masks else function(*x) for place, x in enumerate(leaves)]
    return jax.tree.unflatten(structure, mapped)


def framed_parts(parts: tuple[Part, ...], count: int, actions: int) -> tuple[Part, ...]:
    """The description of a `Frames` observation, from that of one frame."""

    def framed(part: Part) -> Part:
        return dataclasses.replace(
            part,
            shape=(count, *part.shape),
            window=(slice(None), *part.window),
            picture_axes=part.picture_axes and (part.picture_axes[0] + 1, part.picture_axes[1] + 1),
        )

    taken = Part((count,), jnp.dtype("int32"), categories=range(NO_ACTION, actions))
    return taken, *(part if part.is_mask else framed(part) for part in parts)
