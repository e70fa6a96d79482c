"""What a finished run gives back, and its summary."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxlife.agents.loading import Agent
from jaxlife.agents.policy import Policy
from jaxlife.agents.statistics import Evaluation, Summary, as_table, interval, summarise
from jaxlife.config import Config, spelled
from jaxlife.config.own import Own
from jaxlife.errors import require
from jaxlife.settings.checking import picked
from jaxlife.storage.folder import RunFolder
from jaxlife.storage.metrics import Row


@dataclass(frozen=True)
class Run:
    """What training gives."""

    config: Config
    """Its settings."""
    folder: Path | None
    """Where it is saved."""
    metrics: list[Row]
    """The rows of `metrics.jsonl`."""
    policies: list[Policy]
    """One for each member, in the order of `config.members()`."""
    evaluations: list[Evaluation] = field(default_factory=list)
    """The closing evaluation of each member; empty if `final_games` is 0."""
    random_play: dict[str, Evaluation] = field(default_factory=dict)
    """Random play of each different game that the members play."""
    custom: Sequence[str] = ()
    """The parts that were given as objects, and so are not in `config`."""
    _components: Own = Own()

    @property
    def policy(self) -> Policy:
        """That of a run with one member."""
        require(len(self.policies) == 1, "this run has several members: use `policies`, or `best`")
        return self.policies[0]

    @property
    def best_member(self) -> int:
        """The number of the member that did best in the closing evaluation. With several members,
        that plays episodes which no `seed` of `evaluate_policy` gives."""
        require(self.evaluations, "only the closing evaluation ranks members: set final_games")
        return int(np.argmax([evaluation.merit() for evaluation in self.evaluations]))

    @property
    def best(self) -> Policy:
        """That member's policy."""
        return self.policies[self.best_member]

    def summary(self) -> dict[str, Summary]:
        """Means with 95% intervals: for each point of the sweep, best first, and random play."""
        if not self.evaluations:
            return {}
        points = self.config.points().items()
        agents = {
            name or "agent": [self.evaluations[i] for i in members] for name, members in points
        }
        return ranked(agents) | {name: own.summary() for name, own in self.random_play.items()}

    def make_agent(self) -> Agent:
        name = str(self.folder or f"{self.config.env} {self.config.preset}")
        folder = RunFolder(self.folder) if self.folder else None
        weights = [policy.weights for policy in self.policies]
        return Agent(name, self.config, folder, self.custom, is_run=True, weights=weights)

    def table(self) -> str:
        return as_table(
            self.summary(), member_notes(self.config, self.folder), len(self.policies) == 1
        )

    def __repr__(self) -> str:
        return self.table() or f"Run({self.config.env}, folder={self.folder})"


def ranked(points: Mapping[str, Sequence[Evaluation]]) -> dict[str, Summary]:
    """The summary of each group of seeds, best first."""
    order = sorted(points, key=lambda name: -np.mean([own.merit() for own in points[name]]))
    return {name: summarise(points[name]) for name in order}


def member_notes(config: Config, folder: Path | None) -> dict[str, str]:
    """Where the members of each point are."""
    if config.member_count == 1:
        return {}
    places = RunFolder(folder or "").agents(config.member_count)
    return {
        name or "agent": "in " + ", ".join(str(places[index]) for index in members)
        for name, members in config.points().items()
    }


def _random_name(config: Config, member: Config) -> str:
    swept = picked(config.entry.numbers, config.run.sweep)
    return f"random {spelled({n: member.rules[n] for n in swept})}".strip()


def different_games(config: Config, policies: Sequence[Policy]) -> dict[str, Policy]:
    """A policy for each game that the members play, by the name of its random play."""
    pairs = zip(config.members(), policies, strict=True)
    return {_random_name(config, member): policy for member, policy in pairs}


def advice(run: Run) -> str | None:
    """What to try, if no member is clearly better than random play of its own game."""
    for member, evaluation in zip(run.config.members(), run.evaluations, strict=True):
        random = run.random_play[_random_name(run.config, member)]
        own, other = (interval(next(iter(x.figures().values()))) for x in (evaluation, random))
        if own["mean"] - other["mean"] > math.hypot(own["ci95"] or 0, other["ci95"] or 0):
            return None
    remedies = ["train for longer, with a larger --steps"]
    if not run.config.entry.is_game:
        remedies += [
            "if one observation does not show all that matters, give it a memory, with --frames "
            + str(max(8, 2 * run.config.run.frames)),
            "if rewards are rare, explore for longer, with --epsilon-fraction 0.5",
            "if rewards are far from 1 in size, bring them near it, with --reward-scale",
        ]
    remedies += ["if the loss keeps rising in curves.png, lower --learning-rate"]
    return "\n  - ".join(["this agent is not clearly better than random play. To try:", *remedies])
