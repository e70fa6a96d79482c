"""Other libraries of JAX envs, each behind a small adapter that gives it gymnax's interface.

A suite's module here has its `Env`, and `make` and `names` for the ids after the slash.
"""

import functools
from importlib import import_module
from typing import Any

from jaxlife.errors import require_extra
from jaxlife.settings.checking import unknown

SUITES = ("jumanji", "pgx", "xminigrid", "craftax")  # each is also a package's and an extra's name


def _module(suite: str) -> Any:
    require_extra(suite, suite, f"{suite}'s envs")
    return import_module(f"{__name__}.{suite}")


def is_named(name: str) -> bool:
    suite, slash, _ = name.partition("/")
    return bool(slash) and suite in SUITES


@functools.cache  # one env for a name, so that compiled programs are shared
def make(name: str) -> Any:
    suite, _, own = name.partition("/")
    module = _module(suite)
    if own not in module.names():
        raise unknown(f"env of {suite}:", own, module.names())
    return module.make(own)


def adapted(env: Any, params: Any) -> tuple[Any, Any]:
    """A suite's env object inside its adapter, which keeps any `params`; another as it is."""
    packages = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    for suite in packages.intersection(SUITES):
        return _module(suite).Env(env, params), None
    return env, params
