"""Agents by name: a run folder, a shipped agent or a baseline."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from jaxlife.agents.policy import Actor, Policy, random_policy
from jaxlife.agents.searching import searching_actor
from jaxlife.agents.task import build_env, build_task, entry_for, game_settings, resolve_env_name
from jaxlife.config import Config
from jaxlife.config.effects import require_effect
from jaxlife.config.own import Own
from jaxlife.dqn.observations import observation_of
from jaxlife.errors import UsageError, require
from jaxlife.games import GAMES, entry_of
from jaxlife.games.base import Script
from jaxlife.settings.checking import checked, field_names, picked, unknown
from jaxlife.settings.play import Search
from jaxlife.storage import migrations
from jaxlife.storage.folder import RunFolder
from jaxlife.storage.formats import FORMAT_VERSION, Weights, by_name

Source = str | os.PathLike
RANDOM = "random"  # beside another agent, random play of its game
logger = logging.getLogger("jaxlife")


def shipped_agents() -> dict[str, Path]:
    return {
        f"{entry.name}-{path.name}": path
        for entry in GAMES.values()
        for path in sorted(entry.folder.glob("shipped/*/"))
    }


def baseline_names() -> list[str]:
    return [
        f"{entry.name}-{script}"
        for entry in GAMES.values()
        for script in (RANDOM, *entry.env_class.scripts)
    ]


@dataclass(frozen=True)
class Agent:
    """What a name stands for, before it is loaded."""

    name: str
    config: Config
    folder: RunFolder | None = None
    """None for a baseline."""
    custom: Sequence[str] = ()
    is_run: bool = False
    first_version: int = FORMAT_VERSION
    """The format in which its run began."""
    weights: Sequence[Any] = ()
    """Each member's, for a run that is held in memory. They take precedence over `folder`."""

    @property
    def is_trained(self) -> bool:
        return bool(self.folder or self.weights)

    def get_config(self, own: Own) -> Config:
        """Return `config`, with any migration that depends on the user's env object."""
        return migrations.migrate_for_env(self.config, self.first_version, own.env)

    def policies(self, own: Own = Own(), rules: Any = None, **changes: Any) -> list[Policy]:
        """One for each member. The game is its own or that of `rules`, with `changes` on top."""
        own.require_to_play(self.custom, self.name)
        search = {name: x for name, x in picked(Search, changes).items() if x is not None}
        changes = {name: x for name, x in changes.items() if name not in field_names(Search)}
        config, opening = self._changed(own, rules or {}, changes)
        if not self.is_trained:
            require(own.network is None, f"{self.name} is a script, and has no network: remove it")
            return [_baseline(self.name, *build_env(config, own, **opening))]
        task = build_task(config, own, **opening)
        fixed = picked(config.entry.numbers, {**(rules or {}), **changes})  # even if it was swept
        searching = functools.cache(functools.partial(searching_actor, task))
        policies = []
        for stored, member in zip(self._read_weights(), config.members(), strict=True):
            weights = stored.fitted_to(task.weight_shapes, self.name)
            policy = task.policy(weights, member.replace(**fixed))
            if search:
                actor = searching(checked(Search, search), member.learner.reward_scale)
                policy = dataclasses.replace(policy, actor=actor)
            policies.append(policy)
        return policies

    def _read_weights(self) -> list[Weights]:
        if self.weights or self.folder is None:
            return [Weights(by_name(weights), None) for weights in self.weights]
        return [folder.weights() for folder in self.folder.agents(self.config.member_count)]

    def _changed(self, own: Own, rules: Mapping, changes: Mapping) -> tuple[Config, dict]:
        entry, trained = self.config.entry, self.get_config(own)
        settable = [*field_names(entry.settings), "max_steps_in_episode"]
        for name in changes.keys() - {*settable, *field_names(entry.opening)}:
            raise unknown(f"setting of {entry.name}:", name, settable + field_names(entry.opening))
        given = {name: value for name, value in changes.items() if name in settable}
        inherited = game_settings(own, entry, env_numbers="env" not in self.custom)
        before = trained.replace(**{**rules, **inherited, **given})
        chosen: Any = checked(entry.opening, picked(entry.opening, changes))
        implied, opening = chosen.resolve(before.game, given) if vars(chosen) else ({}, {})
        config = before.replace(**implied)
        require_effect(config, given, trained.flat(), swept=False)
        needs = {name: getattr(trained.game, name) for name in entry.fixed_by_training}
        if not self.is_trained:
            needs = _script(self.name).needs
        for name, value in needs.items():
            require(
                getattr(config.game, name) == value,
                f"{self.name} reads only the {name} that it was made for, {value!r}: keep that",
            )
        return config, opening


def find_agent(source: Source, beside: Config | None = None) -> Agent:
    """A user's own run wins over an agent of the same name."""
    require(
        isinstance(source, str | os.PathLike),
        f"a {type(source).__name__} is no agent: give a run folder, or a name such as life-best",
    )
    name, folder, shipped = str(source), RunFolder(source), shipped_agents()
    is_named = name in shipped or name in baseline_names()
    if folder.holds_run and is_named:
        logger.warning("%s is your own run here, and not the agent of that name in jaxlife", name)
    if folder.holds_run or not (is_named or (name == RANDOM and beside)):
        require(
            folder.path.is_dir(),
            f"{name!r} is neither a run folder nor an agent: check the path, or choose from "
            + ", ".join([*shipped, *baseline_names()]),
        )
        record = folder.record()
        return Agent(name, record.config, folder, record.custom, True, record.first_version)
    if name in shipped:
        return Agent(name, RunFolder(shipped[name]).record().config, RunFolder(shipped[name]))
    return baseline_agent(name, beside.env if beside else "")


def baseline_agent(name: str, env: str = "") -> Agent:
    """`env` is for `RANDOM`, whose name does not say."""
    game = {"env": env if name == RANDOM else name.partition("-")[0], "preset": "default"}
    return Agent(name, Config.from_flat(game | dict(_script(name).needs)))


def _script(name: str) -> Any:
    game, _, kind = name.rpartition("-") if name.endswith(RANDOM) else name.partition("-")
    return Script(None) if kind == RANDOM else GAMES[game].env_class.scripts[kind]  # type: ignore[arg-type]


def _baseline(name: str, env: Any, params: Any) -> Policy:
    if name.endswith(RANDOM):
        return random_policy(env, params)
    policy = Policy(_script_actor(name, env.settings), {}, env, params)
    # A script refuses a game that it cannot play when it is traced: before any other agent plays.
    jax.eval_shape(policy.q_values, observation_of(env, params))
    return policy


@functools.lru_cache(maxsize=32)
def _script_actor(name: str, game: Any) -> Actor:
    values = _script(name).values
    return Actor(lambda _, observations: values(game, observations), random_ties=True)


def find_together(sources: Sequence[Source | Agent]) -> tuple[dict[str, Agent], Agent]:
    """Several agents, and the one whose game the others follow: the first run, if there is one."""
    require(sources, "name a run folder or an agent, such as life-best")
    named = [x if isinstance(x, Agent) else find_agent(x) for x in sources if x != RANDOM]
    leader = max(named or [find_agent(RANDOM)], key=lambda agent: agent.is_run)
    remaining = iter(named)
    agents = [find_agent(x, leader.config) if x == RANDOM else next(remaining) for x in sources]
    by_own_name = {agent.name: agent for agent in agents}
    return by_own_name, by_own_name[leader.name]


def require_q_values(agents: Iterable[Agent], changes: Mapping[str, Any]) -> None:
    """A search is for the trained agents. Scripts beside them play as ever."""
    require(
        not any(picked(Search, changes).values()) or any(agent.is_trained for agent in agents),
        "a search needs a trained agent's Q-values, which a script lacks: remove it",
    )


def side_by_side(sources: Sequence[Source], **changes: Any) -> dict[str, Policy]:
    """Each run plays its own game, and the others that of the first run that shares their env."""
    agents, policies = find_together(sources)[0], {}
    require_q_values(agents.values(), changes)
    for name, agent in agents.items():
        runs = (x.config for x in agents.values() if x.is_run and x.config.env == agent.config.env)
        rules = None if agent.is_run else next((x.member(0).rules for x in runs), None)
        policies[name] = only_policy(agent, rules=rules, **changes)
    return policies


def load_policy(
    source: Source,
    *,
    env: Any = None,
    env_params: Any = None,
    network: Any = None,
    optimizer: Any = None,
    loss: Any = None,
    exploration: Any = None,
    objective: Any = None,
    **settings: Any,
) -> Policy:
    """Load an agent.

    Args:
        source: A run folder, or the name of a shipped agent or a baseline.
        env: An env or its name. Needed again if the run was given its own, as are
            `env_params` and `network`.
        optimizer: May be passed, as may the other parts for training, and is not needed.
        **settings: Change the game, as in `density=0.2` or `pattern="glider.rle"`. With
            `search_width` or `search_depth`, a Life agent plays by a beam search.

    Returns:
        The policy, with the env that it plays.
    """
    if source == RANDOM and env is not None:
        entry = entry_of(env) if isinstance(env, str) else entry_for(env)
        agent = baseline_agent(RANDOM, entry.name)
    else:
        agent = find_agent(source)
    env = resolve_env_name(env, agent.config.env)
    require_q_values([agent], settings)
    return only_policy(agent, Own(env, env_params, network), **settings)


def only_policy(agent: Agent, own: Own = Own(), rules: Any = None, **changes: Any) -> Policy:
    require_one_member(agent)
    return agent.policies(own, rules, **changes)[0]


def require_one_member(agent: Agent) -> None:
    if (count := agent.config.member_count) > 1 and agent.folder:
        first = agent.folder.agents(count)[0]
        raise UsageError(f"{agent.name} holds {count} members: choose one, such as {first}")


def as_policy(source: Any) -> Policy:
    """From a policy, a `Run` or a name."""
    policy = getattr(source, "policy", source)
    return policy if isinstance(policy, Policy) else load_policy(source)
