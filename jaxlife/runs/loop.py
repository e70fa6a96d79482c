"""The host loop: between compiled calls it logs, saves and listens for a stop."""

import collections
import contextlib
import errno
import logging
import math
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

from jaxlife.config.own import Own
from jaxlife.errors import Stopped, TrainingError, require
from jaxlife.primitives import hosts
from jaxlife.runs.evaluator import Evaluator
from jaxlife.runs.keeper import Keeper
from jaxlife.runs.progress import Progress, describe_learning
from jaxlife.runs.results import Run, advice
from jaxlife.runs.trainer import Trainer
from jaxlife.storage.checkpoints import Checkpoint, best_name, waiting_name
from jaxlife.storage.folder import RunWriter
from jaxlife.storage.formats import Record, Weights, by_name, from_names
from jaxlife.storage.metrics import Row, with_additions
from jaxlife.system import stops

CHECKPOINT_SECONDS = 60
CALLBACK_ENDED = 1000  # the number of no signal

Callback = Callable[[Row], object]
RECOVERY_HINT = "There is no `out` to save to, but jaxlife.get_interrupted_run() returns the run."
logger = logging.getLogger("jaxlife")
_interrupted_runs: collections.deque[Run] = collections.deque(maxlen=1)


def get_interrupted_run() -> Run:
    """Recover the latest run without `out` that Ctrl-C or an exception ended.

    Returns:
        The run with its weights and metrics so far, and no closing evaluation. The exception that
        ended it holds it too, as `run`.
    """
    require(_interrupted_runs, "no run without `out` has been interrupted in this process")
    return _interrupted_runs[0]


class Loop:
    """One stretch of a run, from its start or a checkpoint to its end or a stop."""

    def __init__(
        self,
        trainer: Trainer,
        record: Record,
        writer: RunWriter | None,
        callback: Callback | None,
        shows_progress: bool,
        draw: Callable[[Run], bytes],
    ) -> None:
        self.trainer, self.config, self.writer, self.draw = trainer, trainer.config, writer, draw
        leads = hosts.is_leader()
        self.files = writer if leads else None
        self.callback, self.shows_progress = callback if leads else None, shows_progress and leads
        self.evaluator = Evaluator(trainer)
        self.unlogged: list[Row] = []  # they wait for their own evaluation, or for an earlier one
        if trainer.checkpoint:
            self._take_up(trainer.checkpoint)
        elif self.config.run.init_from and self.config.run.keep_best:
            self._ask_for_evaluation()  # the weights that it starts from may be the best
        with self._writing():
            self.keeper = Keeper(trainer, record, self.files)
            self.rows = self._rows_so_far()
        self.saved_steps = trainer.steps if trainer.checkpoint else -1
        self.saved_time = time.monotonic()
        self.interruption: BaseException | None = None

    def _take_up(self, checkpoint: Checkpoint) -> None:
        """The evaluations that had not ended when it was saved, and the rows that waited."""
        task, counters = self.trainer.task, checkpoint.counters
        self.unlogged = counters.get("unlogged", []) if self.files else []
        for steps in counters.get("waiting", ()) if self.files else ():
            self.evaluator.waiting[steps] = [
                task.policy(from_names(task.weight_shapes, checkpoint.waiting(steps, i).arrays), x)
                for i, x in enumerate(self.trainer.members)
            ]

    def _rows_so_far(self) -> list[Row]:
        if not self.files:
            return []
        rows = [row for row in self.files.folder.rows() if row["steps"] <= self.trainer.steps]
        # Some may have been logged after the checkpoint, and a kill may have come between members.
        counts = collections.Counter(row["steps"] for row in rows)
        self.unlogged = [x for x in self.unlogged if counts[x["steps"]] < self.config.member_count]
        rows = [
            row for row in rows if not self.unlogged or row["steps"] < self.unlogged[0]["steps"]
        ]
        self.files.keep_only(rows)
        return rows

    def finish(self) -> Run:
        """Train to the end. After any failure, `get_interrupted_run` gives the agent so far."""
        try:
            return self._train_and_evaluate()
        except BaseException as error:
            if self.writer is None:
                with contextlib.suppress(RuntimeError):  # no finite weights are left
                    _interrupted_runs.append(self._as_run())
                    error.run = _interrupted_runs[0]  # type: ignore[attr-defined]
                    if not isinstance(error, Stopped):
                        error.add_note(RECOVERY_HINT)
            raise

    def _train_and_evaluate(self) -> Run:
        trainer = self.trainer
        with stops.listening() as self.listener:
            with self.listener.deferred(), contextlib.closing(self.evaluator):
                if self.config.run.init_from:
                    self._save()  # the weights that it starts from may not be there to read again
                stop = self._train()
                self._save()
            if self.interruption and not isinstance(self.interruption, StopIteration):
                raise self.interruption
            if stop not in (0, CALLBACK_ENDED):
                self._write_curves(self._as_run())
                raise self._stopped(f"at step {trainer.steps:,}", stop)
            if self.config.run.seconds and not trainer.updates:
                raise TrainingError(
                    "the time ran out before the first update, so nothing was learned: "
                    "raise seconds, or lower learning_starts"
                )
            try:
                self.listener.check()
                return self._close()
            except KeyboardInterrupt as error:
                number = getattr(error, "signal", signal.SIGINT)
                raise self._stopped("in the closing evaluation", number) from None

    def _train(self) -> int:
        """Returns why it stopped early: a signal's number, or `CALLBACK_ENDED`."""
        trainer, timetable = self.trainer, self.trainer.timetable
        bar = Progress(trainer.progress) if self.shows_progress else None
        evaluated = timetable.evaluations_by(trainer.ticks, trainer.seconds)
        with self._not_ours():
            for line in describe_learning(trainer) if bar and trainer.progress < 1 else ():
                logger.info("%s", line)
        rows: list[Row] = []
        with contextlib.closing(bar) if bar else contextlib.nullcontext():
            while True:
                self._collect_evaluations()
                logged = self._log()
                with self._not_ours():
                    if bar:
                        bar.show_evaluations(logged)
                        bar.show(trainer, rows)
                # The processes must stop together, to save together.
                if (stop := int(hosts.largest(self._reason_to_stop()))) or trainer.progress == 1:
                    return stop
                if self._checkpoint_is_due():
                    self._save()
                rows = trainer.advance()
                self.unlogged += rows
                due = timetable.evaluations_by(trainer.ticks, trainer.seconds)
                if rows and due > evaluated:
                    evaluated = due
                    self._ask_for_evaluation()

    def _reason_to_stop(self) -> int:
        if self.listener.heard or not self.interruption:
            return self.listener.heard
        return CALLBACK_ENDED if isinstance(self.interruption, StopIteration) else signal.SIGTERM

    @contextlib.contextmanager
    def _not_ours(self) -> Iterator[None]:
        """If a callback, an env or the terminal fails, the run is saved before that is raised.

        Any of them may also hang, so a stop breaks in here at once.
        """
        try:
            with contextlib.suppress(Stopped), self.listener.deferred(False):
                yield
        except BaseException as error:
            self.interruption = self.interruption or error

    def _ask_for_evaluation(self) -> None:
        if hosts.is_leader():
            self.evaluator.waiting[self.trainer.steps] = self.trainer.policies()

    def _collect_evaluations(self) -> None:
        # A callback may end the run, so it must see each row before training goes on.
        waits = self.callback is not None or self.trainer.progress == 1
        while self.evaluator.waiting:
            finished = None
            with self._not_ours():
                self.listener.check()
                finished = self.evaluator.next_finished(waits)
            if finished is None:
                return
            steps, evaluations = finished
            rows = [row for row in self.unlogged if row["steps"] == steps]
            for row, evaluation in zip(rows, evaluations, strict=False):
                row |= {f"eval_{name}": x for name, x in evaluation.means().items()}
                row["eval_games"] = self.config.run.evaluation_games
            with self._writing():
                self.keeper.offer(steps, self.evaluator.waiting.pop(steps), evaluations)

    def _log(self) -> list[Row]:
        """Logs the rows that wait no more, and returns them."""
        first_waiting = min(self.evaluator.waiting, default=math.inf)
        rows = [row for row in self.unlogged if row["steps"] < first_waiting]
        self.unlogged = self.unlogged[len(rows) :]
        copies = [dict(row) for row in rows]
        with self._not_ours():
            for copy in copies if self.callback else ():
                self.callback(copy)  # type: ignore[misc]
        logged = list(map(with_additions, rows, copies))
        self.rows += logged
        if self.files and rows:
            with self._writing():
                self.files.append_rows(logged)
        return rows

    def _checkpoint_is_due(self) -> bool:
        if every := self.config.run.checkpoint_every:
            return self.trainer.steps // every > max(self.saved_steps, 0) // every
        return hosts.largest(time.monotonic() - self.saved_time) >= CHECKPOINT_SECONDS

    def _save(self) -> None:
        policies = self.trainer.policies()
        with self._writing():
            if self.writer and self.trainer.steps > self.saved_steps:
                arrays, counters = self.trainer.snapshot()
                counters |= {"unlogged": self.unlogged, "waiting": list(self.evaluator.waiting)}
                weights = {best_name(index): x for index, x in self.keeper.best.items()}
                for steps, waiting in self.evaluator.waiting.items():
                    for index, policy in enumerate(waiting):
                        weights[waiting_name(steps, index)] = Weights(
                            by_name(policy.weights), steps
                        )
                self.writer.save(arrays, counters, weights)
            self.keeper.offer(self.trainer.steps, policies)
        self.saved_steps, self.saved_time = self.trainer.steps, time.monotonic()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self.files is None or not self.files.owner.is_in_place:
                raise
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, None)
            raise TrainingError(
                f"could not write to {self.files.shown} ({error}). Finished checkpoints are kept: "
                f"{'make room on the disk' if is_full else 'mend that'}, then go on with: "
                f"{self.files.shown.resume_command}"
            ) from error

    def _as_run(self, **results: Any) -> Run:
        folder = self.writer.shown.path if self.writer else None
        policies, custom = self.keeper.policies(), self.keeper.record.custom
        components = Own(**{name: getattr(self.trainer.own, name) for name in custom})
        return Run(
            self.config,
            folder,
            self.rows,
            policies,
            custom=custom,
            _components=components,
            **results,
        )

    def _write_curves(self, run: Run) -> None:
        if self.files and self.rows:
            picture = self.draw(run)
            with self._writing():
                self.files.write_curves(picture)

    def _close(self) -> Run:
        run, games = self._as_run(), self.config.run.final_games
        if games and hosts.is_leader():
            if self.shows_progress:
                logger.info("playing %s closing games", f"{games:,}")
            evaluations, random_play = self.evaluator.closing(run.policies)
            run = self._as_run(evaluations=evaluations, random_play=random_play)
            if self.shows_progress and (remedies := advice(run)):
                logger.warning("%s", remedies)
            if self.files and self.keeper.is_stored:
                with self._writing():
                    self.files.write_evaluation(run.summary())
        self._write_curves(run)
        hosts.wait_for_all()
        return run

    def _stopped(self, when: str, number: int) -> Stopped:
        kept = RECOVERY_HINT
        if self.writer:
            kept = f"Saved; go on with: {self.writer.shown.resume_command}"
        return Stopped(f"stopped {when}. {kept}", number)
