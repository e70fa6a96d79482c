"""The one function that settles a new run's settings, for commands, Python and studies alike.

From the weakest to the strongest, they come from the preset, the scaling rule, an agent to start
from, the user's env object, and the user's own settings. For a game by name, no JAX is loaded.
"""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxlife.config import COMPONENTS, OBJECTIVE_SETTINGS, Config, find_replaced_settings, spelled
from jaxlife.config.effects import idle_settings, require_effect
from jaxlife.config.own import Own
from jaxlife.errors import require
from jaxlife.games import GAMES, entry_of
from jaxlife.planning import update_rules
from jaxlife.planning.presets import DEFAULT, following, settings_of

FINE_TUNING_SHARE = 0.25  # of the preset's learning rate


class Plan(NamedTuple):
    config: Config
    own: Own
    notes: list[str]
    """What was chosen or derived, in words."""


def configure(env: Any = None, preset: str = DEFAULT, **settings: Any) -> Config:
    """Settle every setting of a run, without training.

    Args:
        env: As for `train_agent`.
        preset: The set of defaults to start from. `default` picks one that suits the game.
        **settings: Named as the command's flags are.

    Returns:
        The config that `train_agent` would train with, given the same arguments.
    """
    return resolve(env, preset, Own(), settings).config


def resolve(env: Any, preset: str | None, own: Own, settings: Mapping[str, Any]) -> Plan:
    given = {n: os.fspath(x) if isinstance(x, os.PathLike) else x for n, x in settings.items()}
    if callable(given.get("loss")):
        own = dataclasses.replace(own, loss=given.pop("loss"))
    own, given = update_rules.named(own, given)
    if not isinstance(env, str | Config | None):
        own = dataclasses.replace(own, env=env)
    if isinstance(env, Config):
        plan = _from_config(env, preset, own, given)
    else:
        plan = _from_preset(env, DEFAULT if preset is None else preset, own, given)
    own.require_effect(plan.config.run.sweep, plan.config)
    update_rules.validate_objective_numbers(plan.config)
    rule = plan.config.learner.objective
    require(
        own.loss is None or rule not in ("hl_gauss", "custom"),
        f"loss would have no effect, as the objective is {rule}: remove it",
    )
    return plan


def _from_config(config: Config, preset: str | None, own: Own, given: dict[str, Any]) -> Plan:
    from jaxlife.agents.task import game_settings

    require(
        preset in (None, DEFAULT, config.preset),
        f"a Config already holds its preset: call `configure` with {preset!r}, or remove it",
    )
    require(
        given.get("init_from", config.run.init_from) == config.run.init_from,
        "init_from changes other settings too: pass it to `configure`",
    )
    usual = update_rules.with_rule(config.flat(), own, given)
    components = {COMPONENTS: (*config.components, *own.names)}
    changed = Config.from_flat(usual | game_settings(own, config.entry) | given | components)
    own.require_effect(given, changed)
    require_effect(changed, given, usual)
    return Plan(changed, own, [])


def _from_preset(env: Any, name: str, own: Own, given: dict[str, Any]) -> Plan:
    source = given.get("init_from")
    entry = entry_of(env if isinstance(env, str) else next(iter(GAMES)))
    has_pictures, notes = False, []
    inherited: dict[str, Any] = {}
    if source or own.names or not entry.is_game:
        from jaxlife.planning.sources import look_at

        entry, has_pictures, inherited = look_at(env, own, given)
    if name == DEFAULT:
        name, reason = entry.default_preset(inherited | given, has_pictures)
        notes.append(f"the default preset here is {name}, as {reason}")

    preset, derived = settings_of(entry, name, has_pictures), following(entry, name, given)
    usual = update_rules.with_rule(preset | derived, own, inherited) | inherited
    usual = update_rules.with_rule(usual, own, given)
    if source:  # it already knows how to play: no spell of random moves, and small steps
        usual["epsilon_start"] = given.get("epsilon_end", usual["epsilon_end"])
        usual["learning_rate"] *= FINE_TUNING_SHARE
        usual["penalty_warmup"] = 0.0  # its Q-values already include the whole penalty
    config = Config.from_flat(
        usual | given | {COMPONENTS: (*given.get(COMPONENTS, ()), *own.names)}
    )
    own.require_effect(given, config)
    require_effect(config, given, usual)

    unsaid = {*given, *config.run.sweep, *idle_settings(config), COMPONENTS}
    unsaid |= find_replaced_settings(entry, config.components).keys()
    moved = {n: x for n, x in config.flat().items() if x != preset.get(n) and n not in unsaid}
    if sized := {n: moved.pop(n) for n in derived if n in moved and usual[n] == derived[n]}:
        notes.append(f"to suit the envs, steps and batch: {spelled(sized, digits=3)}")
    moved.pop(OBJECTIVE_SETTINGS, None)
    implied = *usual.get(OBJECTIVE_SETTINGS, ()), "bins", *update_rules.UNBOOTSTRAPPED_RETURNS
    of_rule = [name for name in moved if name in implied and name not in inherited]
    if of_rule:
        notes.append(f"for the objective: {spelled({n: moved.pop(n) for n in of_rule})}")
    if moved:
        notes.append(f"to suit {source or 'the env'}: {spelled(moved, digits=3)}")
    return Plan(config, own, notes)
