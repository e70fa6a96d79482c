"""All that is known of older run formats. Everything else sees only the present one.

Format 1 is that of releases 0.1 and 0.2, format 2 that of 0.3, and format 3 that of 0.4.
"""

import dataclasses
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlife.config import Config
from jaxlife.dqn.observations import Part
from jaxlife.games import entry_of
from jaxlife.settings.agent import NetworkSettings

# What format 1 did, in the settings that it did not have.
FORMAT_1_SETTINGS = {
    "symmetry": False,
    "plies": 1,
    "all_views": False,
    "head_start": 0.0,
    "head_start_growth": 0.25,
    "street_fine": 0.0,
    "split_fine": 0.0,
    "poison_fine": 0.0,
    "scale_by": "bounds",
    "pack_replay": True,
    "td_lambda": 1.0,
    "epsilon_hold": 1,
    "epsilon_spread": 1.0,
    "target_network": True,
    "keep_best": False,
    "init_from": None,
}
# For each format, the arrays of a checkpoint that it lacks, and that are all zeros in it.
MISSING_ARRAYS = {2: {"agent.ticks", "games.states.unplayed"}}
MISSING_ARRAYS[1] = MISSING_ARRAYS[2] | {"ring.leads"}


def added_settings(version: int, env: str) -> dict[str, Any]:
    """What a run of this format did, in the settings that came later."""
    added: dict[str, Any] = {}
    is_game = entry_of(env).is_game
    if version <= 3:  # `is_limit_terminal` records that these runs bootstrap
        added |= {"at_time_limit": "auto", "anneal_bias": False}
    if version <= 2:
        added |= {"picture_axes": "auto" if is_game else "format-2"}
        added |= {"objective": "dqn", "bins": None, "largest_value": 100.0, "penalty_warmup": 0.0}
        added |= {"frames": 1, "he_init": False, "radam": False, "stored_targets": False}
        added |= {"start_at_zero": False, "overview": False, "parity": False, "small_boards": 0.0}
    if version == 1:
        # It read a Discrete observation as a number. For the games, which have none, either does.
        added |= FORMAT_1_SETTINGS | {"one_hot": is_game}
    return added


def list_new_preset_settings(first_version: int) -> list[str]:
    """Return the settings that presets have turned on since this format. A stored study's runs do
    not count as different for lacking them."""
    return ["anneal_bias"] if first_version <= 3 else []


def get_added_entries(version: int) -> dict[str, Any]:
    """Return the entries that config.json lacks in format `version`, with what that format did."""
    added: dict[str, Any] = {}
    if version <= 3:
        added |= {"epsilon_ratio": 1.0, "is_limit_terminal": False, "fingerprints": {}}
    if version <= 2:
        added |= {"first_format_version": version, "schedule_origin": (0, 0.0)}
    return added


def migrate_for_env(config: Config, first_version: int, env: Any) -> Config:
    """Before format 4, a dict observation of XLand-MiniGrid had no one-hot encoding."""
    is_xminigrid = any(x.__module__.startswith("xminigrid.") for x in type(env).__mro__)
    if first_version >= 4 or not is_xminigrid:
        return config
    has_dict = isinstance(env.observation_shape(env.default_params()), dict)
    return config.replace(one_hot=False) if has_dict else config


def with_params_played(config: Config, version: int, played: Mapping[str, Any]) -> Config:
    """Format 1 played by the user's `env_params`, whatever settings it recorded."""
    limit = config.run.max_steps_in_episode or played.get("max_steps_in_episode")
    return config.replace(**{**played, "max_steps_in_episode": limit}) if version == 1 else config


def stored_name(name: str, stored: Collection[str]) -> str:
    """Before format 3, Adam's moments were nested under `params`."""
    return name if name in stored else re.sub(r"^agent\.optimiser\.[mn]u\.", r"\g<0>params.", name)


def is_left_over(name: str, version: int) -> bool:
    """Format 1 also kept Adam's moments for weights that are not trained."""
    return version == 1 and name.startswith("agent.optimiser.")


def optimizer_as_begun(optimizer: Any, first_version: int) -> Any:
    """Before format 3, a user's optimiser was shown `{"params": params}`, and its state and its
    labels are still of that shape."""
    import optax

    if optimizer is None or first_version >= 3:
        return optimizer

    def update(gradient: Any, state: Any, params: Any) -> tuple:
        changes, state = optimizer.update({"params": gradient}, state, {"params": params})
        return changes["params"], state

    return optax.GradientTransformation(lambda x: optimizer.init({"params": x}), update)  # type: ignore[arg-type]


def unmerged_arrays(state: Path) -> list[Path]:
    """In a folder with [ in its name, format 2 left its arrays one folder further down."""
    return [] if (state / "manifest.ocdbt").exists() else list(state.glob("ocdbt.process_0/*"))


def may_be_unsaved(version: int, rows: list[dict]) -> bool:
    """Format 1 does not mark a run that has yet to save, but it saved each minute."""
    return version == 1 and bool(rows) and rows[-1]["seconds"] < 120


def describe_as_format_2(
    env: Any, params: Any, observation: Any, settings: NetworkSettings
) -> tuple[Part, ...]:
    """These weights learned to read crops of the first two axes, and scales along the last."""
    from gymnax.environments import spaces

    try:
        whole = env.observation_space(params)
    except (NotImplementedError, AttributeError):
        whole = None
    sides = [side for x in jax.tree.leaves(observation) if x.ndim > 1 for side in x.shape[:2]]
    crop = settings.crop and min([settings.crop, *sides])

    def part_of(path: tuple, array: Any) -> Part:
        space, part, shape = whole, Part(array.shape, array.dtype), array.shape
        for step in path:
            inner = getattr(space, "spaces", ())
            inner = inner if isinstance(inner, Mapping) else dict(enumerate(inner))
            space = inner.get(getattr(step, "key", getattr(step, "idx", None)))
        if settings.one_hot and isinstance(space, spaces.Discrete) and array.size == 1:
            return dataclasses.replace(part, categories=range(space.n))

        changes: dict[str, Any] = {}
        is_whole = isinstance(space, spaces.Box) and not jnp.issubdtype(array.dtype, jnp.floating)
        if settings.scale_inputs and settings.scale_by == "play":
            changes["is_standardised"] = True
        elif settings.scale_inputs and is_whole and np.all(np.asarray(space.low) >= 0):
            high = np.asarray(space.high)
            if np.all(np.isfinite(high)):
                changes["scale"] = 1 / np.maximum(high.reshape(-1, *high.shape[-1:]).max(0), 1)
        if crop and array.ndim > 1:
            changes["window"] = tuple(slice((n - crop) // 2, (n + crop) // 2) for n in shape[:2])
        grid = shape[1:] if _has_channels_first(shape) else shape[:2]
        if settings.architecture == "cnn" and array.ndim in (2, 3) and min(grid) >= 3:
            cropped = (crop, crop, *shape[2:]) if crop else shape
            changes["picture_axes"] = (1, 2) if _has_channels_first(cropped) else (0, 1)
        return dataclasses.replace(part, **changes)

    return tuple(part_of(*pair) for pair in jax.tree.leaves_with_path(observation))


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] < min(shape[1:]) and (shape[0] <= 4 or shape[1] == shape[2])
