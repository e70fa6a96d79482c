"""A `Task`: the env, params and network of a config. Nothing else puts these together."""

import dataclasses
import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxlife import envs, suites
from jaxlife.agents import contract
from jaxlife.agents.frames import Frames, framed_parts
from jaxlife.agents.inputs import describe
from jaxlife.agents.policy import Actor, Policy
from jaxlife.agents.spaces import count_actions
from jaxlife.config import CUSTOM, Config
from jaxlife.config.own import Own
from jaxlife.dqn.networks import QNetwork
from jaxlife.dqn.observations import Part, observation_of
from jaxlife.errors import require
from jaxlife.games import GAMES, GameEntry, entry_of
from jaxlife.games.base import Extras, Game
from jaxlife.primitives.sharing import get_or_create
from jaxlife.settings.checking import field_names, picked
from jaxlife.suites.base import Adapter


def game_of(env: Any) -> Extras:
    """The built-in game that `env` is, extends or wraps, if it still looks as that game does."""
    game = getattr(getattr(env, "advance", None), "__self__", None)  # a wrapper passes methods on
    if not isinstance(game, Game):
        return Extras()
    if env is game and game.is_unchanged:
        return game
    plain = envs.make(_entry_of_game(game).name, **vars(game.settings))
    return game if observation_of(env, env.default_params) == observation_of(*plain) else Extras()


def _entry_of_game(game: Extras) -> GameEntry:
    matching = (entry for entry in GAMES.values() if isinstance(game.settings, entry.settings))
    return next(matching, entry_of(CUSTOM))


def entry_for(env: Any) -> GameEntry:
    return _entry_of_game(game_of(env))


def resolve_env_name(env: Any, recorded_name: str) -> Any:
    """Return the env object for an `env=` argument, or None if it names the recorded env."""
    if not isinstance(env, str):
        return env
    return None if entry_of(env).name == recorded_name else envs.make(env)[0]


def game_settings(own: Own, entry: GameEntry, env_numbers: bool = True) -> dict[str, Any]:
    """The settings of a built-in game that the user's `env` and `env_params` stand for.

    Without `env_numbers`, the env's traced settings are left out.
    """
    if not entry.is_game:
        return {}
    numbers = [*field_names(entry.numbers), "max_steps_in_episode"]
    usual, settings = envs.make(entry.name)[1], {}
    if own.env is not None:
        require(
            entry_for(own.env).name == entry.name,
            f"this agent plays {entry.name}, and `env` is another game: pass the right one",
        )
        settings = {n: x for n, x in vars(own.env.settings).items() if n not in numbers}
        params = vars(own.env.default_params) if env_numbers else {}
        settings |= {n: x for n, x in params.items() if n in numbers and x != getattr(usual, n)}
    if own.env_params is not None:
        require(
            isinstance(own.env_params, type(usual)),
            f"env_params is not {entry.name}'s: get them from jaxlife.make({entry.name!r})",
        )
        settings |= {name: np.asarray(getattr(own.env_params, name)).item() for name in numbers}
    if settings.get("max_steps_in_episode") == usual.max_steps_in_episode:
        settings["max_steps_in_episode"] = None
    return settings


@dataclass(frozen=True, eq=False)
class Task:
    config: Config
    env: Any
    bare_env: Any
    """`env`, without its frames."""
    game: Extras
    """That inside `env`."""
    params: Any
    parts: tuple[Part, ...]
    network: nn.Module
    sharing_key: Hashable | None = None
    """Equal for tasks whose env and network trace alike. None if the user gave any object, since
    that may have changed since it was last traced."""

    @functools.cached_property
    def actor(self) -> Actor:
        values = self.game.values_in_play(self.network.apply, self.config.network)
        return get_or_create(self.sharing_key, "actor", lambda: Actor(values))

    @functools.cached_property
    def weight_shapes(self) -> Any:
        contract.require_working_flax()
        check = functools.partial(contract.check_network, self.network, self.env, self.params)
        return get_or_create(self.sharing_key, "weight shapes", check)

    def params_for(self, member: Config) -> Any:
        """Members differ only in traced numbers, so all share the env and the network."""
        return _with_settings(self.params, member)

    def policy(self, weights: Any, member: Config) -> Policy:
        return Policy(self.actor, jax.device_put(weights), self.env, self.params_for(member))


def build_task(config: Config, own: Own = Own(), **opening: Any) -> Task:
    """The config is the truth about a built-in game, whatever `own` env and params say."""
    own.require_to_play(config.components, "this config")
    env, params = build_env(config, own, **opening)
    game, settings, network = game_of(env), config.network, own.network
    if network is not None:
        require(isinstance(network, nn.Module), "network must be an instance of a Flax module")
        settings = dataclasses.replace(settings, one_hot=False, scale_inputs=False)
    parts = describe(env, params, settings, is_trusted=env is game and game.is_unchanged)
    actions = count_actions(env, params)
    if config.run.frames > 1:
        parts = framed_parts(parts, config.run.frames, actions)
    if network is None:
        network = _network(config, game, actions, parts)
    key = None if own.names or opening else _make_sharing_key(config, env)
    framed = env
    if config.run.frames > 1:
        framed = get_or_create(key, ("frames", env), lambda: with_frames(env, config))
    return Task(config, framed, env, game, params, parts, network, key)


def _make_sharing_key(config: Config, env: Any) -> Hashable:
    traced = field_names(config.entry.numbers)
    game = tuple(value for name, value in vars(config.game).items() if name not in traced)
    # An env that the user registered is made anew for each task, and so is never shared.
    identity: Any = type(env) if config.entry.is_game else env
    return identity, game, config.network, config.run.frames, jax.config.values["jax_enable_x64"]


def with_frames(env: Any, config: Config) -> Any:
    return Frames(env, config.run.frames) if config.run.frames > 1 else env


def build_env(config: Config, own: Own = Own(), **opening: Any) -> tuple[Any, Any]:
    env, params = suites.adapted(own.env, own.env_params)
    if env is None:
        own.require(["env"] * (config.env == CUSTOM), "this run")
        env, _ = envs.make(config.env, **vars(config.game), **opening)
        if type(env).__module__.startswith("gymnax."):  # `jit` tells its envs apart by identity
            env_class: Any = type(env)
            env = get_or_create((config.env, env_class), "env", lambda: env)
    elif config.entry.is_game:
        require(not opening, f"{', '.join(opening)} cannot change an env object: pass no `env`")
        for name, value in game_settings(Own(env), config.entry, env_numbers=False).items():
            require(
                getattr(config.game, name) == value,
                f"{name} is {getattr(config.game, name)!r}, but the env object was made with "
                f"{value!r}: make the env with the same {name}",
            )
    contract.check_is_env(env)
    if isinstance(env, Adapter):
        require(
            params is None or isinstance(params, type(env.default_params)),
            "a suite's own env_params go with its own env object: pass that as `env`",
        )
        require(
            (config.run.max_steps_in_episode or 0) <= env.longest_game,
            f"{env.name} ends its games after {env.longest_game:,} steps: lower "
            "max_steps_in_episode, or pass an env object with a longer limit",
        )
    params = _with_settings(env.default_params if params is None else params, config)
    if own.env is not None or not config.entry.is_game:
        env = contract.checked_env(env, params)
    return env, params


def _with_settings(params: Any, config: Config) -> Any:
    changes = picked(config.entry.numbers, vars(config.game))
    if config.run.max_steps_in_episode is not None:
        changes["max_steps_in_episode"] = config.run.max_steps_in_episode
    elif config.entry.is_game:
        changes["max_steps_in_episode"] = envs.make(config.env)[1].max_steps_in_episode
    require(
        all(hasattr(params, name) for name in changes)
        and (not changes or hasattr(params, "replace")),
        "this env's params have no max_steps_in_episode to replace: remove that setting",
    )
    return params.replace(**changes) if changes else params


def _network(config: Config, game: Extras, actions: int, parts: tuple[Part, ...]) -> nn.Module:
    settings = config.network
    if settings.crop is not None:
        sides = [x.stop - x.start for part in parts for x in part.window if x.stop]
        require(sides, "crop needs a picture of at least 3×3 in the observation: remove it")
        settings = dataclasses.replace(settings, crop=max(sides))
    require(
        not settings.bins or settings.architecture != "afterstate",
        "the afterstate architecture has no histograms for hl_gauss: choose the unaided preset",
    )
    if config.run.frames > 1:  # a game's own networks, and its symmetries, read one observation
        turns = game.augmentation(config.aids) or getattr(settings, "all_views", False)
        require(
            settings.architecture in ("mlp", "cnn", "strided-cnn") and not turns,
            "frames need the mlp or cnn architecture, without symmetry or all_views: change that",
        )
    elif settings.architecture in game.networks:
        return game.networks[settings.architecture](settings, actions, parts, config.game)
    require(
        settings.architecture == "mlp" or (settings.hidden and any(x.picture_axes for x in parts)),
        f"the {settings.architecture} architecture needs a picture of at least 3×3 to read, and "
        "its channels as the first of hidden: use mlp",
    )
    return QNetwork(settings, actions, parts)
