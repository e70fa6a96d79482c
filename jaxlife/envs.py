"""Envs by name. Importing this registers the built-in games with gymnax and Gymnasium."""

import contextlib
import os
from typing import Any

import gymnasium

from jaxlife import suites
from jaxlife.errors import UsageError, require
from jaxlife.games import GAMES, entry_of
from jaxlife.primitives import hosts
from jaxlife.settings.checking import unknown

with hosts.on_the_cpu():  # gymnax makes arrays as it is imported
    import gymnax

IMPORTING_PROCESS = os.getpid()  # gymnax has started JAX by now, and JAX does not survive a fork

for _entry in GAMES.values():
    gymnax.register(_entry.gymnax_id, _entry.env_class)
    gymnasium.register(
        _entry.gymnax_id,
        entry_point="jaxlife.gym:GameEnv",
        vector_entry_point="jaxlife.gym:GameVectorEnv",
        max_episode_steps=_entry.time_limit,
        kwargs={"game": _entry.name, "registered_limit": _entry.time_limit},
    )


def make(name: str, **settings: Any) -> tuple[Any, Any]:
    """Make an env.

    Args:
        name: `life`, `snake`, any name that gymnax knows, or a suite and its own id, as in
            `pgx/2048`.
        **settings: The game's settings, as in `size=10`.

    Returns:
        The gymnax env, and its params.
    """
    if suites.is_named(name):
        require(not settings, f"{name} takes no settings here: make the suite's own env object")
        return suites.make(name), suites.make(name).default_params
    full_name = entry_of(name).gymnax_id if entry_of(name).is_game else name
    if full_name not in gymnax.registered_envs:
        kind = "JAX env (Gymnasium's are not)" if name in gymnasium.registry else "env"
        raise unknown(kind, name, [*GAMES, *filter(_can_be_trained, gymnax.registered_envs)])
    try:
        return gymnax.make(full_name, **settings)
    except TypeError as error:
        if not settings or entry_of(name).is_game:
            raise
        raise UsageError(f"{name} does not take these settings ({error}): remove them") from None


def is_env_name(name: str) -> bool:
    return name in GAMES or name in gymnax.registered_envs or suites.is_named(name)


def _can_be_trained(name: str) -> bool:
    if name == "MNISTBandit-bsuite" or entry_of(name).is_game:  # a download; a second name
        return False
    with contextlib.suppress(Exception):  # a user's own may need settings
        env, params = gymnax.make(name)
        return hasattr(env.action_space(params), "n")
    return False
