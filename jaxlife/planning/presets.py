"""Presets: named sets of settings, kept as TOML beside each game."""

import functools
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxlife.config import Config
from jaxlife.config.own import Own
from jaxlife.games import GameEntry
from jaxlife.planning.scaling import Scaling, scaled
from jaxlife.planning.update_rules import with_rule
from jaxlife.settings.checking import unknown

DEFAULT = "default"
NOT_SETTINGS = ("extends", "scaling", "for_pictures")


@functools.cache
def _read(path: Path) -> dict[str, dict[str, Any]]:
    return tomllib.loads(path.read_text("utf-8"))


def presets_of(entry: GameEntry) -> dict[str, dict[str, Any]]:
    others = Path(__file__).with_name("other_envs.toml")
    return _read(entry.folder / "presets.toml" if entry.is_game else others)


def settings_of(entry: GameEntry, name: str, has_pictures: bool = False) -> dict[str, Any]:
    """Every setting, as the preset has it."""
    presets = presets_of(entry)
    if not isinstance(name, str) or name not in presets:
        raise unknown(f"preset for {entry.name}:", name, [DEFAULT, *presets])
    preset = presets[name]
    values = settings_of(entry, preset["extends"]) if "extends" in preset else {}
    values |= {key: value for key, value in preset.items() if key not in NOT_SETTINGS}
    values |= preset.get("for_pictures", {}) if has_pictures else {}
    flat = Config.from_flat(values | {"env": entry.name, "preset": name}).flat()
    return with_rule(flat, Own(), preset)


def following(entry: GameEntry, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """What the scaling rule makes of the preset; nothing, for one that does not follow it."""
    rule = presets_of(entry)[name].get("scaling")
    return scaled(settings_of(entry, name), Scaling(**rule), given) if rule else {}
