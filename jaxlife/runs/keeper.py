"""Which weights a run keeps as its agent: the newest, or with `keep_best` the best."""

import logging

import jax

from jaxlife.agents.policy import Policy
from jaxlife.agents.statistics import Evaluation
from jaxlife.runs.trainer import Trainer
from jaxlife.storage.folder import RunWriter
from jaxlife.storage.formats import Record, Weights, by_name, from_names

logger = logging.getLogger("jaxlife")


class Keeper:
    def __init__(self, trainer: Trainer, record: Record, files: RunWriter | None) -> None:
        self.trainer, self.record, self.files = trainer, record, files
        self.kept: list[Weights | None] = [None] * len(trainer.members)
        if files:
            self.kept = files.stored_weights(record)

    def recover(self) -> None:
        """Write again any weights that were lost, from the checkpoint's copy."""
        checkpoint, keeps_best = self.trainer.checkpoint, self.trainer.config.run.keep_best
        assert checkpoint and self.files
        for index in sorted({*range(len(self.kept))} - self.best.keys()) if keeps_best else ():
            if best := checkpoint.best(index):
                self._keep(index, best)
            elif any("eval_games" in row for row in self.files.folder.rows()):
                logger.warning("the best weights so far are lost: keeping the best from here on")
        if any(x is None or (x.steps or 0) < self.trainer.steps for x in self.kept):
            self.offer(self.trainer.steps, self.trainer.policies())

    @property
    def best(self) -> dict[int, Weights]:
        """Of each member that has been chosen by an evaluation."""
        return {index: x for index, x in enumerate(self.kept) if x and x.result is not None}

    def offer(
        self, steps: int, policies: list[Policy], evaluations: list[Evaluation] | None = None
    ) -> None:
        for index, policy in enumerate(policies):
            weights = Weights(by_name(jax.device_get(policy.weights)), steps)
            if evaluations and self.trainer.config.run.keep_best:
                weights = weights._replace(result=evaluations[index].merit())
            if self._replaces(weights, self.kept[index]):
                self._keep(index, weights)

    def _keep(self, index: int, weights: Weights) -> None:
        if self.files:
            self.files.write_agent(self.record, index, weights)
        self.kept[index] = weights

    def _replaces(self, new: Weights, old: Weights | None) -> bool:
        if old is None:
            return True
        if old.result is not None:
            return new.result is not None and (new.result, new.steps) > (old.result, old.steps)
        # A run that fell back to an earlier checkpoint must first catch up with its own weights.
        is_finished = self.trainer.progress == 1 and self.trainer.steps == new.steps != old.steps
        return new.result is not None or is_finished or (new.steps or 0) > (old.steps or 0)

    @property
    def is_stored(self) -> bool:
        """Whether `policies` are the weights in the folder."""
        return all(map(self._is_current, self.kept))

    def _is_current(self, weights: Weights | None) -> bool:
        return bool(weights and (weights.result is not None or weights.steps == self.trainer.steps))

    def policies(self) -> list[Policy]:
        task, newest = self.trainer.task, self.trainer.policies()
        return [
            task.policy(from_names(policy.weights, kept.arrays), member)
            if kept and self._is_current(kept)
            else policy
            for policy, kept, member in zip(newest, self.kept, self.trainer.members, strict=True)
        ]
