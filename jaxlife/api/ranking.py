"""Agents by name, played and summed up: one alone, or several on the same games."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxlife.agents.evaluation import evaluate_policy
from jaxlife.agents.loading import Agent, Source, find_together, require_q_values
from jaxlife.agents.policy import Policy
from jaxlife.agents.statistics import Summary, as_table
from jaxlife.agents.task import resolve_env_name
from jaxlife.config import Config, spelled
from jaxlife.config.own import Own
from jaxlife.errors import UsageError, require
from jaxlife.runs.results import Run, member_notes, ranked
from jaxlife.storage.files import figure_path
from jaxlife.system.names import make_unique_name


@dataclass(frozen=True)
class Comparison:
    """What `compare_agents` gives."""

    points: dict[str, dict[str, Summary]]
    """For each agent, as it was named: the summary of each point of its sweep, or of "agent"."""
    notes: dict[str, str]

    def summary(self) -> dict[str, Any]:
        """For each agent, what `evaluate --json` prints."""
        return {name: points.get("agent", points) for name, points in self.points.items()}

    def rows(self) -> dict[str, Summary]:
        return {
            _row_name(name, point): summary
            for name, points in self.points.items()
            for point, summary in points.items()
        }

    def __repr__(self) -> str:
        return as_table(self.rows(), self.notes)


def _row_name(agent: str, point: str) -> str:
    return agent if point == "agent" else f"{agent} {point}"


def compare_agents(
    agents: Sequence[Source | Run],
    episodes: int = 1000,
    seed: int = 0,
    out: str | os.PathLike | None = None,
    *,
    env: Any = None,
    env_params: Any = None,
    network: Any = None,
    **settings: Any,
) -> Comparison:
    """Play several agents on the same games, as `jaxlife compare` does.

    Args:
        agents: Run folders, `Run`s, shipped agents or baselines. All play the game of the first
            run. If that run swept the game's settings, the others play each of its games.
        episodes: Games for each.
        seed: Chooses the games.
        out: A `.png`, `.pdf` or `.svg` figure to save.
        env: For the run folders that were trained with their own. So are `env_params` and
            `network`. A `Run` remembers its own.
        **settings: Change the game, as in `density=0.2`; or add a search, as for `load_policy`.

    Returns:
        The comparison, which prints as a table.
    """
    path = figure_path(out)
    listed = [agents] if isinstance(agents, str | os.PathLike | Run) else agents
    sources, components = _convert_runs(listed)
    found, leader = find_together(sources)
    require_q_values(found.values(), settings)
    given = Own(resolve_env_name(env, leader.config.env), env_params, network)
    require(
        network is None or any("network" in agent.custom for agent in found.values()),
        "network would have no effect, as none of these agents was trained with its own: remove it",
    )
    played = components.get(leader.name, Own())
    shared = {n: getattr(given if n in given.names else played, n) for n in ("env", "env_params")}
    rules = leader.config.member(0).rules if len(found) > 1 else None
    policies = {}
    for name, agent in found.items():
        own_network = components.get(name, given).network if "network" in agent.custom else None
        own = Own(**shared, network=own_network)
        policies[name] = _on_game(agent, own, leader, rules, settings)
    games = _swept_games(leader.config, settings)

    points: dict[str, dict[str, Summary]] = {}
    notes: dict[str, str] = {}
    for name, agent in found.items():
        evaluations = {}
        for point, note, players in _players(
            agent, policies[name], games, (rules or {}) | settings
        ):
            evaluations[point] = [evaluate_policy(policy, episodes, seed) for policy in players]
            differs = agent is not leader and _has_other_env(components.get(name), agent, shared)
            notes[_row_name(name, point)] = "; ".join(
                filter(None, [note, "trained with other env objects" * differs])
            )
        points[name] = ranked(evaluations)
    comparison = Comparison(points, notes)
    if path:
        from jaxlife.viz import bars, style  # Matplotlib takes a second to import

        also = getattr(policies[leader.name][0].env, "also_compared", ())
        style.saved(bars.draw_comparison(comparison.rows(), also), path)
    return comparison


def _convert_runs(agents: Sequence[Source | Run]) -> tuple[list[Source | Agent], dict[str, Own]]:
    """Return `agents` with each `Run` as an `Agent`, and those runs' user objects by agent name."""
    sources: list[Source | Agent] = []
    components: dict[str, Own] = {}
    for source in agents:
        if isinstance(source, Run):
            agent = source.make_agent()
            name = agent.name if source.folder else make_unique_name(agent.name, components)
            components[name] = source._components
            sources.append(dataclasses.replace(agent, name=name))
        else:
            sources.append(source)
    return sources, components


def _has_other_env(components: Own | None, agent: Agent, shared: Mapping[str, Any]) -> bool:
    """Return whether `agent` was trained on another env class or other params than `shared`."""
    is_game = agent.config.entry.is_game  # whose params are settings, and are compared as those
    if components is None:  # only the names of its objects are known
        given = {name for name, value in shared.items() if value is not None}
        return agent.is_trained and not is_game and shared.keys() & agent.custom != given
    has_other_params = not is_game and repr(components.env_params) != repr(shared["env_params"])
    return has_other_params or type(components.env) is not type(shared["env"])


def _swept_games(config: Config, settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The values in which the games of a sweep differ, unless `settings` make them one."""
    names = [name for name in config.run.sweep if name in config.rules and name not in settings]
    games = dict.fromkeys(tuple(x.rules[name] for name in names) for x in config.first_members())
    return [dict(zip(names, values, strict=True)) for values in games]


def _players(
    agent: Agent, policies: list[Policy], games: list[dict], played: Mapping[str, Any]
) -> Iterator[tuple[str, str, list[Policy]]]:
    """Each row of an agent: its name, a note, and a policy for each seed.

    A point of a sweep plays its own of the `games`. Any other agent plays them all.
    """
    config = agent.config
    places = member_notes(config, agent.folder.path) if config.run.sweep and agent.folder else {}
    for point, members in config.points().items():
        trained = config.member(members[0]).rules
        swept = {name: trained[name] for name in config.run.sweep if name in trained}
        own = [game for game in games if game.items() <= swept.items()]
        for game in own or games:
            now = {**trained, **played, **game}
            named = {n: now[n] for n in swept | game if now[n] != swept.get(n)}
            label = ", played at ".join(filter(None, [point, spelled(named)])) or "agent"
            others = {n: x for n, x in trained.items() if x != now[n] and n not in swept}
            note = f"trained with {spelled(others)}" if others and agent.is_trained else ""
            players = [
                dataclasses.replace(x, env_params=x.env_params.replace(**game)) if game else x
                for x in map(policies.__getitem__, members)
            ]
            yield label, "; ".join(filter(None, [note, places.get(point)])), players


def _on_game(agent: Agent, own: Own, leader: Agent, rules: Any, settings: dict) -> list[Policy]:
    require(
        agent.config.env == leader.config.env,
        f"{agent.name} plays {agent.config.env}, and {leader.name} plays {leader.config.env}: "
        "compare agents of one game",
    )
    try:
        # Each agent plays the leader's env, whichever it was trained on.
        custom = agent.custom if agent is leader else [*own.names, *{"network"} & {*agent.custom}]
        return dataclasses.replace(agent, custom=custom).policies(own, rules, **settings)
    except UsageError as error:
        if agent is leader:
            raise
        raise UsageError(f"{agent.name} cannot play the game of {leader.name}: {error}") from None
