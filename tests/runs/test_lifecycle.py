"""Random sequences of all that can happen to a run folder."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import jaxlife
from jaxlife.errors import Stopped
from jaxlife.runs.evaluator import Evaluator
from jaxlife.storage.folder import RunFolder
from tests.helpers import rows_in, without_timings
from tests.probes import Table, TableEnv

_random = np.random.default_rng(0)
MOVES = np.stack([_random.integers(-1, 6, (6, 3)), _random.normal(size=(6, 3))], -1)
OWN = {"env": TableEnv(MOVES), "network": Table(3)}
# A high rate that never falls makes the results wander, so the best weights are not the last.
RUN = {"steps": 640, "num_envs": 8, "batch_size": 8, "update_every": 8, "buffer_size": 80}
RUN |= {"learning_starts": 16, "n_step": 1, "candidates": 1, "learning_rate": 1.0}
RUN |= {"final_learning_share": 1, "max_steps_in_episode": 7, "log_every": 80}
RUN |= {"checkpoint_every": 240, "evaluations": 4, "evaluation_games": 2, "final_games": 2}
OPTIONS = st.fixed_dictionaries(
    {"keep_best": st.booleans(), "seed": st.integers(0, 9)},
    optional={"sweep": st.just({"gamma": (0.5, 0.9)})},
)
NAMES = st.sampled_from(["run", "hidden=[8]", "a\\b", "é *?", "gs:", "x.__lock", "-n", "a'b\n"])
# What breaks in, and at which row, evaluation or write.
MISHAPS = st.tuples(st.sampled_from([None, "row", "evaluation", "kill"]), st.integers(0, 12))


class Killed(BaseException):
    pass


def agents_in(folder):
    """The weights of each member, as bytes; None if they cannot be read."""
    run = RunFolder(folder)
    stored = [x.weights_if_any() for x in run.agents(run.record().config.member_count)]
    return tuple(x and b"".join(array.tobytes() for array in x.arrays.values()) for x in stored)


class RunFolders(RuleBasedStateMachine):
    """Beside the folder stands a twin, which gets the same orders and no mishap."""

    def __init__(self):
        super().__init__()
        self.root, self.count = Path(tempfile.mkdtemp()), itertools.count()

    def teardown(self):
        shutil.rmtree(self.root)

    def begin(self, name, mishap, **options):
        self.folder, self.twin = (self.root / str(next(self.count)) / name for _ in "ab")
        self.finished, self.is_exact, self.lengthened_at = set(), True, 0
        self.start = lambda out, **more: jaxlife.train_agent(
            out=out, progress=False, **OWN | RUN | options | more
        )
        self.start(self.twin)
        self.attempt(mishap)

    def attempt(self, mishap, **changes):
        """A kill is a copy of the folder, taken in the middle of a write."""
        kind, calls = mishap[0], itertools.count()

        def at(moment, function, every=1):
            def interrupted(*args):
                if kind == moment and next(calls) == mishap[1] // every:
                    if moment == "kill":
                        shutil.copytree(self.folder, self.root / "killed")
                        raise Killed
                    os.kill(os.getpid(), signal.SIGINT)
                return function(*args)

            return interrupted

        with (
            contextlib.suppress(Stopped, Killed),
            mock.patch.object(os, "fsync", at("kill", lambda _: None)),
            mock.patch.object(
                Evaluator, "next_finished", at("evaluation", Evaluator.next_finished, 3)
            ),
        ):
            # Without a callback, training goes on while evaluations are played.
            more = {"callback": at("row", lambda _: None, 2) if kind == "row" else None}
            if RunFolder(self.folder).holds_run:
                jaxlife.resume_training(self.folder, progress=False, **OWN | more | changes)
            else:
                self.start(self.folder, **more)
            self.check_the_end()
        if (self.root / "killed").exists():
            shutil.rmtree(self.folder)
            (self.root / "killed").rename(self.folder)

    def check_the_end(self):
        self.finished.add(agents_in(self.folder))
        assert None not in agents_in(self.folder)
        assert (self.folder / "evaluation.json").exists()
        if self.is_exact:
            assert agents_in(self.folder) == agents_in(self.twin)
            assert without_timings(rows_in(self.folder)) == without_timings(rows_in(self.twin))

    def sound_checkpoints(self):
        return [x for x in RunFolder(self.folder).checkpoints() if x.is_sound()]

    @initialize(name=NAMES, options=OPTIONS, mishap=MISHAPS)
    def train(self, name, options, mishap):
        self.begin(name, mishap, **options)

    @rule(mishap=MISHAPS)
    def resume(self, mishap):
        self.attempt(mishap)

    @precondition(lambda self: self.sound_checkpoints())
    @rule(mishap=MISHAPS)
    def lengthen(self, mishap):
        steps = RunFolder(self.folder).record().config.run.steps
        self.lengthened_at = self.sound_checkpoints()[-1].steps
        self.is_exact &= self.lengthened_at == steps
        if self.is_exact:
            jaxlife.resume_training(self.twin, steps=steps + 320, progress=False, **OWN)
        self.attempt(mishap, steps=steps + 320)
        self.is_exact &= RunFolder(self.folder).record().config.run.steps > steps

    @precondition(lambda self: len(self.sound_checkpoints()) > 1)
    @rule()
    def damage_the_newest_checkpoint(self):
        *_, before, newest = self.sound_checkpoints()
        (newest.path / "state/_METADATA").write_text("")
        self.is_exact &= before.steps >= self.lengthened_at

    @precondition(lambda self: self.finished and self.is_whole())
    @rule(deletes=st.booleans(), lengthens=st.booleans())
    def lose_the_weights(self, deletes, lengthens):
        path = sorted(x for x in self.folder.rglob("weights.*") if "earlier" not in x.parts)[-1]
        path.unlink() if deletes else path.write_bytes(path.read_bytes()[:-1] + b"\x7f")
        self.lengthen((None, 0)) if lengthens else self.attempt((None, 0))

    def is_whole(self):
        steps = RunFolder(self.folder).record().config.run.steps
        return (
            self.sound_checkpoints()[-1].steps == steps and agents_in(self.folder) in self.finished
        )

    @precondition(lambda self: self.finished)
    @rule(name=NAMES, options=OPTIONS, mishap=MISHAPS)
    def fine_tune(self, name, options, mishap):
        source, before = self.folder, agents_in(self.folder)
        self.begin(name, mishap, init_from=RunFolder(source).agents(len(before))[0].path, **options)
        assert agents_in(source) == before

    @invariant()
    def no_finished_agent_is_lost_and_labels_are_true(self):
        if not RunFolder(self.folder).holds_run:
            return
        folders = [self.folder, *self.folder.glob("earlier/*")]
        assert self.finished <= set(map(agents_in, folders))
        for folder in folders[:1] + folders[1:][-1:]:
            run = RunFolder(folder)
            agents = run.agents(run.record().config.member_count)
            stored = [x.weights_if_any() for x in agents]
            played = [x and greedy_return(*x.arrays.values()) for x in stored]
            for weights, result in zip(stored, played, strict=True):
                assert not weights or weights.result in (None, pytest.approx(result, abs=1e-5))
            if (folder / "evaluation.json").exists():
                summary = json.loads((folder / "evaluation.json").read_text())
                names = run.record().config.points()
                claimed = [summary[name or "agent"]["return"]["mean"] for name in names]
                assert claimed == pytest.approx(played, abs=1e-5)


def greedy_return(table):
    place, total = 0, 0.0
    for _ in range(RUN["max_steps_in_episode"]):
        following, reward = MOVES[place, table[place].argmax()]
        place, total = int(following), total + reward
        if place < 0:
            break
    return total


@pytest.mark.parametrize(
    "examples",
    [3, pytest.param(12, marks=pytest.mark.extended), pytest.param(80, marks=pytest.mark.slow)],
)
def test_no_sequence_of_mishaps_loses_an_agent_or_changes_a_bit(examples, monkeypatch):
    monkeypatch.setattr("jaxlife.api.launching._curves", lambda _: b"")
    seeded = settings(
        max_examples=examples,
        stateful_step_count=4 if examples < 10 else 8,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(RunFolders, settings=seeded)
