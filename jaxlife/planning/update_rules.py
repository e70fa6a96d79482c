"""The settings that an update rule brings with it."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Mapping
from typing import Any

from jaxlife.config import CUSTOM, OBJECTIVE_SETTINGS, Config
from jaxlife.config.own import Own
from jaxlife.errors import require
from jaxlife.settings.checking import checked, field_names

USUAL_BINS = 51
# Stored values and λ-returns bootstrap from the largest Q-value before the objective sees the
# batch. These objectives do the same. Any other gets plain n-step returns and a target network.
GREEDY_OBJECTIVES = "dqn", "advantage_learning", "hl_gauss"
UNBOOTSTRAPPED_RETURNS = {"stored_targets": False, "td_lambda": 1.0, "target_network": True}
UNBOOTSTRAPPED_RETURNS |= {"n_step": 4, "polyak": 0.05}
# `train_agent` or the command would take a number of these names for itself.
ARGUMENTS = {"out", "callback", "progress", "resume", "json", "dry_run", *field_names(Own)}


def _built_in() -> dict[str, Any]:
    from jaxlife.objectives import BUILT_IN  # loads JAX, which the usual rule can do without here

    return BUILT_IN


def named(own: Own, given: dict[str, Any]) -> tuple[Own, dict[str, Any]]:
    """A function among the settings becomes a built-in rule's name, or one of the `own` parts."""
    rule = given.get("objective")
    if not callable(rule):
        return own, given
    name = next((name for name, function in _built_in().items() if function is rule), CUSTOM)
    return dataclasses.replace(own, objective=rule if name == CUSTOM else None), given | {
        "objective": name
    }


def numbers_of(rule: Any) -> dict[str, Any]:
    """The defaults of the keyword-only numbers of a function, or of a built-in rule's name."""
    if not callable(rule):
        rule = None if rule in ("dqn", CUSTOM) else _built_in().get(str(rule))
    numbers = {}
    for name, parameter in inspect.signature(rule).parameters.items() if rule else ():
        default = None if parameter.default is parameter.empty else parameter.default
        is_number = isinstance(default, int | float) and not isinstance(default, bool)
        if parameter.kind is parameter.KEYWORD_ONLY and (
            is_number or parameter.default is parameter.empty
        ):
            numbers[name] = default
    return numbers


def validate_objective_numbers(config: Config) -> None:
    """Raise `UsageError` if a number of a built-in objective, set or swept, is out of range."""
    if config.objective_numbers and config.learner.objective != CUSTOM:
        for member in config.first_members():
            checked(_make_number_schema(config.learner.objective), member.objective_numbers)


@functools.cache
def _make_number_schema(objective: str) -> type:
    hints = typing.get_type_hints(_built_in()[objective], include_extras=True)
    return dataclasses.make_dataclass(objective, [(n, hints[n]) for n in numbers_of(objective)])


def with_rule(usual: Mapping[str, Any], own: Own, given: Mapping[str, Any]) -> dict[str, Any]:
    """`usual` settings, with those of the `given` rule in place of any other's."""
    if "objective" not in given:
        return dict(usual)
    earlier = {OBJECTIVE_SETTINGS, *usual.get(OBJECTIVE_SETTINGS, ())}
    values = {name: x for name, x in usual.items() if name not in earlier}
    numbers = numbers_of(own.objective or given["objective"])
    for name, default in numbers.items():
        require(
            name not in values and name not in ARGUMENTS,
            f"the objective's {name} is already a setting: rename it",
        )
        if given["objective"] == usual["objective"]:
            default = usual.get(name, default)
        numbers[name] = (
            next(iter(given.get("sweep", {}).get(name, ())), None) if default is None else default
        )
        require(numbers[name] is not None or name in given, f"the objective needs {name}: set it")
    is_bootstrapped = values["stored_targets"] or values["td_lambda"] < 1
    if is_bootstrapped and given["objective"] not in (*GREEDY_OBJECTIVES, usual["objective"]):
        values |= UNBOOTSTRAPPED_RETURNS
    if given["objective"] == "hl_gauss" and own.network is None:
        values["bins"] = values["bins"] or USUAL_BINS
    return values | ({OBJECTIVE_SETTINGS: tuple(numbers)} | numbers if numbers else {})
