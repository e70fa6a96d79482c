"""A run in memory: the compiled learner, its state, and the count of steps. No files here."""

import dataclasses
import functools
import re
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import numpy as np

from jaxlife.agents.contract import name_of
from jaxlife.agents.policy import Policy
from jaxlife.agents.survey import Survey, misfit_message
from jaxlife.agents.task import build_task
from jaxlife.config import Config
from jaxlife.config.own import Own
from jaxlife.dqn import parallel, schedules
from jaxlife.dqn.learner import Numbers, State
from jaxlife.dqn.tally import Tally
from jaxlife.errors import TrainingError, require
from jaxlife.primitives import hosts
from jaxlife.primitives.arrays import stacked
from jaxlife.primitives.compiling import compiling
from jaxlife.primitives.pacing import Pacer
from jaxlife.primitives.sharing import get_or_create
from jaxlife.runs import snapshots
from jaxlife.runs.assembly import assemble
from jaxlife.runs.timetable import Timetable
from jaxlife.settings.agent import LearnerNumbers
from jaxlife.settings.checking import field_names, picked
from jaxlife.storage.checkpoints import Checkpoint
from jaxlife.storage.formats import Record
from jaxlife.storage.metrics import Row
from jaxlife.system import memory


def _scale_epsilon_fraction(numbers: Numbers, record: Record) -> Numbers:
    """Return `numbers` with ε's fall ending at the same step as before the run was lengthened."""
    fraction, start = numbers.epsilon_fraction, record.schedule_origin[1]
    if record.epsilon_ratio == 1 or fraction <= start:
        return numbers
    scaled = start + (fraction - start) * record.epsilon_ratio
    return dataclasses.replace(numbers, epsilon_fraction=scaled)


class Trainer:
    """Building one checks the config against the machine, and allocates nothing large."""

    state: State
    _row_seconds: float

    def __init__(
        self,
        config: Config,
        own: Own = Own(),
        checkpoint: Checkpoint | None = None,
        first_weights: Any = None,
        devices: list[Any] | None = None,
        record: Record | None = None,
    ) -> None:
        """It will `start` from `checkpoint`, or else from `first_weights` or new ones. A resumed
        run gives its stored `record`."""
        self.config, self.members, self.checkpoint = config, config.members(), checkpoint
        schedule = record or Record(config, [])
        self.timetable = Timetable(config, schedule.schedule_origin)
        self.own, self.task = own, build_task(config, own)
        self.mesh = parallel.make_mesh(devices or hosts.choose_devices(config.run.devices))
        stored = snapshots.stored_observations(self.task, checkpoint) if checkpoint else None
        survey = Survey(self.task)
        if record is None:
            survey.validate_wrappers()
        is_limit_terminal = record.is_limit_terminal if record else survey.is_limit_terminal()
        self.learner = assemble(self.task, own, survey.codec(stored), is_limit_terminal)
        if first_weights is None and checkpoint is None:
            first_weights = survey.first_weights()

        # Only what a sweep varies differs between members, but every number is traced.
        numbers = [
            Numbers(**picked(Numbers, vars(x.learner)), own=x.objective_numbers)
            for x in self.members
        ]
        numbers = [_scale_epsilon_fraction(x, schedule) for x in numbers]
        self.numbers = jax.tree.map(np.float32, stacked(numbers))
        self.env_params = stacked([self.task.params_for(member) for member in self.members])
        keys = np.array([[0, member.run.seed] for member in self.members], np.uint32)
        require(
            config.learner.num_envs * len(self.members) <= 2**30,
            f"{config.learner.num_envs} envs for each member cannot fit in memory: lower num_envs",
        )
        init, self._run_members, self._epsilon = get_or_create(
            self.task.sharing_key, self._describe_programs(), self._jit_programs
        )
        self._first = keys, self.env_params, first_weights
        self._init = init.trace(*self._first)
        self.shapes = parallel.placed(self._init.out_info, self.mesh)

        self._require_memory(working=0)

        self.ticks, self.seconds = 0, 0.0
        self._pacer, self._seconds_per_tick = Pacer(), 0.0
        self._begin_row()

    def _describe_programs(self) -> Hashable:
        """Return all that is static in the training programs, beside the task's `sharing_key`."""
        learner, traced = self.learner, field_names(LearnerNumbers)
        settings = tuple(x for name, x in vars(learner.settings).items() if name not in traced)
        packing = tuple(part.is_packed for part in jax.tree.leaves(learner.codec.parts))
        endings = learner.can_truncate, learner.is_limit_terminal
        return settings, self.config.aids, packing, endings, self.mesh

    def _jit_programs(self) -> tuple[Any, Any, Any]:
        learner, mesh = self.learner, self.mesh
        epsilon = jax.jit(functools.partial(schedules.epsilon, learner.settings))
        return parallel.init_members(learner, mesh), parallel.run_members(learner, mesh), epsilon

    @property
    def steps(self) -> int:
        return self.ticks * self.config.learner.num_envs

    @property
    def progress(self) -> float:
        return self.timetable.progress(self.ticks, self.seconds)

    @property
    def updates(self) -> int:
        return schedules.updates_done(self.config.learner, self.steps)

    @property
    def steps_per_second(self) -> float:
        return self.config.learner.num_envs / (self._seconds_per_tick or np.inf)

    def traced(self) -> Any:
        """The training program, ready to be lowered for any platform."""
        return self._run_members.trace(self.shapes, *self._arguments(1))

    def _arguments(self, ticks: int) -> tuple:
        clock = self.timetable.clock(self.ticks, self.seconds, self._seconds_per_tick)
        return self._tally, self.numbers, self.env_params, clock, np.int32(ticks)

    def start(self, meanwhile: Callable[["Trainer"], None] = lambda _: None) -> None:
        """Compile, and make or load the state."""
        init = None if self.checkpoint else compiling(self._init)
        run = compiling(self.traced())
        meanwhile(self)
        self._run = run.result()
        self.memory = self._run.memory_analysis()
        self._require_memory(getattr(self.memory, "temp_size_in_bytes", 0))
        if self.checkpoint:
            self._restore(self.checkpoint)
        elif init:
            self.state = init.result()(*self._first)
        self._last_reading = time.perf_counter()

    def _require_memory(self, working: int) -> None:
        held, devices = memory.bytes_of(self.shapes), self.mesh.local_devices
        remedy = "lower buffer_size, num_envs, batch_size or seeds"
        memory.require_memory(devices, held + working, len(devices) * held, remedy)  # to save it

    def advance(self) -> list[Row]:
        """Train for about a second at most. If that ends a row, return each member's."""
        timetable, pacer = self.timetable, self._pacer
        to_row = timetable.ticks_to_next_row(self.ticks)
        wait = timetable.seconds_to_next_row(self.seconds)
        to_learning = self.config.learner.warmup_rows - 1 - self.ticks
        ticks = min(to_row, pacer.rounds, to_learning if to_learning > 0 else to_row)
        if self._seconds_per_tick:
            ticks = int(min(ticks, wait / self._seconds_per_tick + 1))

        started = time.perf_counter()
        self.state, tally = self._run(self.state, *self._arguments(ticks))
        self._tally = jax.device_get(tally)
        now = time.perf_counter()
        elapsed, passed = hosts.largest(now - started), hosts.largest(now - self._last_reading)
        self.ticks, self.seconds = self.ticks + ticks, self.seconds + passed
        self._last_reading = now
        self._row_seconds, self._seconds_per_tick = self._row_seconds + elapsed, elapsed / ticks
        pacer.note(ticks, elapsed)
        if ticks == to_learning:  # a tick that learns may take a hundred times as long
            self._pacer = Pacer()

        self._require_sound()
        return self._end_row() if ticks == to_row or passed >= wait or self.progress == 1 else []

    def _sums(self) -> dict[str, np.ndarray]:
        return dict(zip(self.learner.tallied, self._tally.sums.T.astype(float), strict=True))

    def _require_sound(self) -> None:
        sums = self._sums()
        if sums["misfits"].any():
            raise self._failure(
                misfit_message(self.task.env, jax.tree.leaves(self.learner.codec.parts))
            )
        for name in sums.keys() - {"mean_q", *self.learner.of_updates}:
            if not np.isfinite(sums[name]).all():
                what = re.sub("total |_per_step", "", name).replace("return", "reward")
                raise self._failure(
                    f"{name_of(self.task.env)} gave a {what} that is NaN or infinite: mend the env"
                )
        self._require_finite("loss", sums["loss"])
        if self.config.network.bins and sums["clipped_targets"].any():
            raise self._failure(
                "a Q-value's target lies beyond the outermost of the bins, which span "
                f"±{self.config.network.largest_value:g}: start again with a larger largest_value, "
                "or a smaller reward_scale"
            )

    def _require_finite(self, name: str, values: np.ndarray) -> None:
        if not (is_finite := np.isfinite(values).reshape(len(self.members), -1).all(1)).all():
            member = f" of member {is_finite.argmin()}" if len(self.members) > 1 else ""
            raise self._failure(
                f"the {name}{member} became NaN or infinite: start again with a lower "
                "learning_rate or reward_scale, or with a max_gradient_norm"
            )

    def _failure(self, cause: str) -> TrainingError:
        return TrainingError(
            f"{cause}. Training stopped by step {self.steps:,}; earlier checkpoints are kept"
        )

    def _begin_row(self) -> None:
        self._tally = Tally(
            *np.zeros((2, len(self.members), len(self.learner.tallied)), np.float32)
        )
        self._row_start, self._row_seconds = self.steps, 0.0

    def _end_row(self) -> list[Row]:
        settings, sums, steps = self.config.learner, self._sums(), self.steps - self._row_start
        updates = self.updates - schedules.updates_done(settings, self._row_start)
        games = jax.device_get(self.state.agent.games)
        clock = self.timetable.clock(self.ticks, self.seconds, 0)
        share = np.float32(1 if self.progress == 1 else clock.origin + clock.ticks * clock.pace)
        epsilons = np.asarray(self._epsilon(self.numbers, share.clip(0), games))
        rows = []
        for index in range(len(self.members)):
            own = {name: float(values[index]) for name, values in sums.items()}
            row: Row = {"steps": self.steps, "seconds": round(self.seconds, 3)}
            row |= {"member": index} if len(self.members) > 1 else {}
            row["steps_per_second"] = round(steps / self._row_seconds)
            row["reward_per_step"] = own["reward_per_step"] / own["steps"] if own["steps"] else None
            row["games"] = round(own["games"])
            for name in (name for name in own if name.startswith("total ")):
                row[name.removeprefix("total ")] = (
                    own[name] / row["games"] if row["games"] else None
                )
            for name in self.learner.of_updates:
                row[name] = own[name] / updates if updates and np.isfinite(own[name]) else None
            row["mean_q"] = own["mean_q"] / steps if np.isfinite(own["mean_q"]) else None
            rows.append(row | {"epsilon": float(epsilons[index])})
        self._begin_row()
        return rows

    def policies(self) -> list[Policy]:
        """Each member's current policy. The weights are copies, which outlive the next call."""
        weights = jax.device_get(self.state.agent.weights)
        for array in jax.tree.leaves(weights):
            self._require_finite("weights", array)
        return [
            self.task.policy(jax.tree.map(lambda w, i=index: np.array(w[i]), weights), member)
            for index, member in enumerate(self.members)
        ]

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arrays and the counters of a checkpoint. The counters hold the unfinished row."""
        row = {"start": self._row_start, "seconds": self._row_seconds}
        row["tally"] = dict(
            zip(self.learner.tallied, np.transpose(self._tally).tolist(), strict=True)
        )  # type: ignore[assignment]
        counters = {"steps": self.steps, "seconds": self.seconds, "row": row}
        return snapshots.arrays_of(self.state, self.task), counters

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.state = snapshots.state_from(checkpoint, self.shapes, self.task)
        counters: Mapping[str, Any] = checkpoint.counters
        self.ticks, self.seconds = self.timetable.ticks_for(counters["steps"]), counters["seconds"]
        self._begin_row()
        if (row := counters.get("row")) and list(row["tally"]) == list(self.learner.tallied):
            self._tally = Tally(*np.array(list(row["tally"].values()), np.float32).T)
            self._row_start, self._row_seconds = row["start"], row["seconds"]
