"""A run's greedy evaluations. One program plays them all, in a thread beside the training."""

import threading
import time
from concurrent.futures import Future

from jaxlife.agents.evaluation import (
    Request,
    Seating,
    evaluate_together,
    prepare_evaluation,
    seating_for,
)
from jaxlife.agents.policy import Policy
from jaxlife.agents.statistics import Evaluation
from jaxlife.primitives import hosts
from jaxlife.runs.results import different_games
from jaxlife.runs.trainer import Trainer
from jaxlife.system import stops

# Evaluations that select weights or a member use seeds past the range that a user can give, so
# that the winner is never tested on the episodes that selected it.
PERIODIC_SEED, SELECTION_SEED = 2**31, 2**31 + 1
MOST_WAITING = 64  # policies, past which training waits for their evaluations
PATIENCE = 2.0  # seconds for which an accelerator gathers policies, to play them side by side


def agent_of(trainer: Trainer) -> tuple[Policy, Seating]:
    """A policy with only the shapes of its weights, and the seating that suits all its games."""
    task, run, members = trainer.task, trainer.config.run, len(trainer.members)
    agent = Policy(task.actor, task.weight_shapes, task.env, task.params_for(trainer.members[0]))
    # A product's rounding depends on its batch, so the closing games get the lanes that they would
    # in `evaluate_policy`.
    lanes = max(run.final_games, run.evaluation_games if run.evaluations else 1)
    return agent, seating_for(agent, lanes, members * max(run.evaluations, 2))


def prepare_evaluations(trainer: Trainer) -> None:
    """Start to compile. On a GPU, that is most of a short run."""
    if hosts.is_leader() and (trainer.config.run.evaluations or trainer.config.run.final_games):
        prepare_evaluation(*agent_of(trainer))


class Evaluator:
    def __init__(self, trainer: Trainer) -> None:
        self.config, self.seating = trainer.config, agent_of(trainer)[1]
        self.waiting: dict[int, list[Policy]] = {}
        """Each member's policy, by the step that it is from. The oldest come first."""
        self._group: list[int] = []  # the steps of those that were started last
        self._results: Future = Future()
        self._abandoned, self._last_start = threading.Event(), time.monotonic()

    def next_finished(self, waits: bool) -> tuple[int, list[Evaluation]] | None:
        """The oldest step that is `waiting`, and its members' results; None if it is not over."""
        oldest, members = next(iter(self.waiting)), self.config.member_count
        waits = waits or len(self.waiting) * members > MOST_WAITING
        if oldest not in self._group and not self._start(is_urgent=waits):
            return None
        if not (waits or self._results.done()):
            return None
        start = self._group.index(oldest) * members
        return oldest, self._results.result()[start : start + members]

    def _start(self, is_urgent: bool) -> bool:
        tables, games = self.seating.tables, self.config.run.evaluation_games
        if tables > 1 and time.monotonic() < self._last_start + PATIENCE and not is_urgent:
            return False
        self._group, self._last_start = list(self.waiting)[:tables], time.monotonic()
        policies = [policy for steps in self._group for policy in self.waiting[steps]]
        requests = [Request(policy, games, PERIODIC_SEED) for policy in policies]
        arguments = requests, self.seating, self._abandoned
        self._results = stops.in_background(lambda: evaluate_together(*arguments))
        return True

    def closing(self, policies: list[Policy]) -> tuple[list[Evaluation], dict[str, Evaluation]]:
        """Each member's, and that of random play of each different game."""
        games, named = self.config.run.final_games, different_games(self.config, policies)
        seed = SELECTION_SEED if len(policies) > 1 else 0
        requests = [Request(policy, games, seed) for policy in policies]
        requests += [Request(policy, games, seed, True) for policy in named.values()]
        results = evaluate_together(requests, self.seating)
        return results[: len(policies)], dict(zip(named, results[len(policies) :], strict=True))

    def close(self) -> None:
        self._abandoned.set()
