"""Bounded number types, and the one place where values are checked against them."""

import difflib
import functools
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import pydantic
from annotated_types import Ge, Gt, Le

from jaxlife.errors import UsageError

INT32_MAX, LARGEST_COUNT = 2**31 - 1, 2**30

Count = Annotated[int, Ge(1), Le(LARGEST_COUNT)]
Steps = Annotated[int, Ge(1), Le(2**62)]
Whole = Annotated[int, Ge(0), Le(INT32_MAX)]
Number = Annotated[float, Ge(-1e30), Le(1e30)]  # the bounds also refuse NaN
Positive = Annotated[float, Gt(0), Le(1e30)]
NonNegative = Annotated[float, Ge(0), Le(1e30)]
Fraction = Annotated[float, Ge(0), Le(1)]

STUDY_ONLY = "study only"  # annotates a setting that `--help` lists apart


def field_names(settings: Any) -> list[str]:
    return list(settings.__dataclass_fields__)  # far faster than `dataclasses.fields`


def picked(settings: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that are fields of the dataclass `settings`."""
    return {name: values[name] for name in field_names(settings) if name in values}


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`."""
    known = list(known)
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    return UsageError(f"unknown {kind} {name!r}. {hint}Choose from: {', '.join(known)}.")


@functools.cache
def _adapter(cls: Any) -> pydantic.TypeAdapter:
    return pydantic.TypeAdapter(cls)


def checked[T](cls: type[T], values: Mapping[str, Any]) -> T:
    """Build the dataclass `cls` from `values`, refusing unknown names and values out of range."""
    known = field_names(cls)
    for name in values:
        if name not in known:
            raise unknown("setting", name, known)
    try:
        return _adapter(cls).validate_python(dict(values))  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        raise UsageError("; ".join(map(_explain, error.errors()))) from None


def _explain(problem: Any) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"{name} is missing"
    return f"{name} is {problem['input']!r}, but {problem['msg'].removeprefix('Input ')}"
