"""The one description of an env's observation: what each part is, and how it is to be read.

It follows from shapes and declared spaces alone, so stored weights always fit again.
"""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlife.agents.spaces import codes_of, count_actions, declared_parts, upper_bounds
from jaxlife.dqn.observations import Part, mask_places, observation_of
from jaxlife.errors import require
from jaxlife.settings.agent import NetworkSettings
from jaxlife.storage import migrations

MOST_CATEGORIES = 2**16
LARGE_SIDE = 16  # a smaller 2-D array that is not square may be frames of features


def describe(
    env: Any, params: Any, settings: NetworkSettings, is_trusted: bool
) -> tuple[Part, ...]:
    """A `Part` for each leaf of the observation."""
    observation = observation_of(env, params)
    if settings.picture_axes == "format-2":
        return migrations.describe_as_format_2(env, params, observation, settings)
    masks, actions = mask_places(observation), count_actions(env, params)
    require(len(masks) < 2, "the observation has several action masks: rename all but one")
    if is_trusted:
        pictures = {0: (0, 1)} if observation.ndim > 1 else {}
    else:
        shapes = [x.shape for x in jax.tree.leaves(observation)]
        pictures = _pictures(shapes, settings.picture_axes, masks)

    def part_of(place: int, array: Any, space: Any) -> Part:
        part = Part(array.shape, array.dtype)
        if place in masks:
            require(
                array.size == actions,
                f"the action mask has shape {array.shape}: give one value for each action",
            )
            return dataclasses.replace(part, is_mask=True)
        highest, axes = upper_bounds(space, array.shape), pictures.get(place)
        window = _window(array.shape, axes, settings.crop)
        part = dataclasses.replace(part, picture_axes=axes, window=window)
        if settings.one_hot and (categories := codes_of(space, array)):
            require(
                len(categories) <= MOST_CATEGORIES,
                f"a Discrete observation may have {MOST_CATEGORIES:,} values, and this has "
                f"{len(categories):,}: split it into a dict of smaller ones, or turn one_hot off",
            )
            return dataclasses.replace(part, categories=categories)
        part = dataclasses.replace(
            part,
            highest=highest,
            is_trusted=is_trusted,
            is_standardised=settings.scale_inputs and settings.scale_by == "play",
        )
        is_bounded = highest is not None and not jnp.issubdtype(array.dtype, jnp.floating)
        if settings.scale_inputs and settings.scale_by == "bounds" and is_bounded:
            return dataclasses.replace(part, scale=1 / np.maximum(by_channel(part, highest), 1))
        return part

    declared = declared_parts(env, params, observation)
    return tuple(part_of(place, *pair) for place, pair in enumerate(declared))


def has_pictures(env: Any, params: Any, layout: str = "auto") -> bool:
    """Whether the observation is best read by a convolution. A small flat grid is not, and nor
    is a small one of codes."""
    parts = declared_parts(env, params, observation_of(env, params))
    shapes = [array.shape for array, _ in parts]

    def is_large(place: int, axes: tuple[int, int]) -> bool:
        array, space = parts[place]
        has_channels = array.ndim > 2 and not codes_of(space, array)
        return min(array.shape[axis] for axis in axes) >= (5 if has_channels else LARGE_SIDE)

    return any(is_large(*picture) for picture in _pictures(shapes, layout, []).items())


def by_channel(part: Part, sizes: Any) -> np.ndarray:
    """The largest of `sizes` in each channel of a picture, whose cells thus stay comparable."""
    if part.picture_axes is None:
        return sizes
    readings = [part.picture_axes]
    if len(part.shape) == 3 and _could_be_either_way(*part.shape):
        readings = [(0, 1), (1, 2)]  # the wrong one mixes channels, and so gives larger sizes
    return np.minimum.reduce(np.broadcast_arrays(*(sizes.max(x, keepdims=True) for x in readings)))


def _could_be_either_way(first: int, middle: int, last: int) -> bool:
    is_one_square = len({first, middle, last}) == 2
    return not is_one_square and 4 < min(first, last) <= max(first, last) <= 32


def _pictures(shapes: list[tuple], layout: str, masks: list[int]) -> dict[int, tuple[int, int]]:
    """The axes of the rows and columns of each picture, by its place among the parts."""
    grids = {i: _axes(x, layout) for i, x in enumerate(shapes) if len(x) > 1 and i not in masks}
    sides = {i: [shapes[i][axis] for axis in axes] for i, axes in grids.items()}
    large = {i: axes for i, axes in grids.items() if min(sides[i]) >= 3}
    clear = {
        i: axes
        for i, axes in large.items()
        if len(shapes[i]) > 2 or len(set(sides[i])) == 1 or min(sides[i]) >= LARGE_SIDE
    }
    return clear or large


def _axes(shape: tuple[int, ...], layout: str) -> tuple[int, int]:
    last = len(shape) - 1
    if layout == "channels-first" or last == 1:
        return last - 1, last
    if layout == "channels-last":
        return last - 2, last - 1

    def likelihood(axes: tuple[int, int]) -> tuple:
        rows, columns = (shape[axis] for axis in axes)
        is_square = rows == columns >= 3
        # A board may have more channels than rows. With more axes, the square may be of frames.
        return is_square and last == 2, min(rows, columns), rows * columns, -axes[1]

    return max(itertools.combinations(range(len(shape)), 2), key=likelihood)


def _window(shape: tuple[int, ...], axes: tuple[int, int] | None, crop: int | None) -> tuple:
    if crop is None or axes is None:
        return ()
    side = min(crop, *(shape[axis] for axis in axes))
    return tuple(
        slice((length - side) // 2, (length + side) // 2) if axis in axes else slice(None)
        for axis, length in enumerate(shape)
    )
