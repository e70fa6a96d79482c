"""What a run says on stderr, and the callback that feeds TensorBoard."""

import itertools
import sys
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxlife.agents.statistics import spoken, written
from jaxlife.config.effects import idle_settings
from jaxlife.dqn.learner import weighed
from jaxlife.primitives.episodes import is_detail_metric
from jaxlife.runs.trainer import Trainer
from jaxlife.settings.agent import LearnerNumbers
from jaxlife.storage.metrics import Row

LINE_EVERY = 0.05  # of the run, where there is no terminal


def describe_learning(trainer: Trainer) -> list[str]:
    """How what the learner is taught differs from the game that it is judged on."""
    task = trainer.task
    config, lines = task.config.member(0), []
    if trainer.learner.is_limit_terminal and config.learner.at_time_limit == "auto":
        lines.append("the observation shows the time left, so the time limit is terminal")
    learner, usual, idle = config.learner, config.entry.aids(), idle_settings(config)
    aids = {n: x for n, x in vars(config.aids).items() if x != getattr(usual, n) and n not in idle}
    if aids:
        lines.append(f"aids, in training only: {', '.join(f'{n} {x}' for n, x in aids.items())}")
    rewards = task.game.named_rewards(config.game)
    parts = [f"{name} {float(weighed(size, ends, learner)):+g}" for name, size, ends in rewards]
    if not rewards:
        parts = ["the game's own"]
        changes = {
            "reward_floor": "at least {:g}",
            "reward_ceiling": "at most {:g}",
            "penalty_scale": "a penalty that ends a game × {:g}",
        }
        for name, words in changes.items():
            if (value := getattr(learner, name)) != getattr(LearnerNumbers, name):
                parts.append(words.format(value))
    if learner.penalty_warmup:
        lines.append(f"penalties grow to their full size over {learner.penalty_warmup:,.0f} steps")
    whose = "the first member's" if task.config.run.sweep else "the learner's"
    return [*lines, f"{whose} rewards: {', '.join(parts)}; all × {learner.reward_scale:g}"]


def _means(rows: list[Row], names: list[str], prefix: str = "") -> list[str]:
    """Over the members."""
    values = {n: [row[prefix + n] for row in rows if row[prefix + n] is not None] for n in names}
    return [f"{spoken(n)} {written(n, float(np.mean(x)))}" for n, x in values.items() if x]


class Progress:
    """A bar in a terminal or a notebook, and plain lines anywhere else.

    It shows greedy play of whole games. A mean over the games that happened to end in training
    would favour the short ones.
    """

    def __init__(self, done: float) -> None:
        self.plain = not (sys.stderr.isatty() or "ipykernel" in sys.modules)
        layout = "{percentage:3.0f}% {bar:8} {desc}"
        self.bar = tqdm(
            total=1.0, initial=done, disable=self.plain, bar_format=layout, dynamic_ncols=True
        )
        self.done, self.greedy, self.training = done, [""], [""]

    def show(self, trainer: Trainer, rows: list[Row]) -> None:
        if not (rows or trainer.progress > self.done):
            return
        if rows:
            self.training = _means(rows, ["reward_per_step", "loss", "epsilon"])
        done = trainer.progress
        left = tqdm.format_interval(trainer.seconds * (1 - done) / done) + " left"
        rate = tqdm.format_sizeof(trainer.steps_per_second) + " steps/s"
        line = ", ".join(filter(None, [*self.greedy, left, rate, *self.training]))
        self.bar.set_description_str(line, refresh=False)
        self.bar.update(done - self.done)
        if self.plain and int(done / LINE_EVERY) > int(self.done / LINE_EVERY):
            print(f"{done:4.0%} {trainer.steps:,} steps, {line}", file=sys.stderr)
        self.done = done

    def show_evaluations(self, rows: list[Row]) -> None:
        evaluated = (row for row in rows if "eval_games" in row)
        for steps, group in itertools.groupby(evaluated, lambda row: row["steps"]):
            own = list(group)
            names = [n.removeprefix("eval_") for n in own[0] if n.startswith("eval_")][:-1]
            figures = _means(own, [n for n in names if not is_detail_metric(n)], "eval_")
            games = f"({own[0]['eval_games'] * len(own):,} games)"
            self.greedy = [f"greedy {', '.join(figures[:2])} {games}"]
            tqdm.write(f"     greedy at {steps:,} steps: {', '.join(figures)} {games}", sys.stderr)

    def close(self) -> None:
        self.bar.close()


class TensorBoard:
    """A callback that writes every figure of each row into `folder`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.writer: Any = None

    def __call__(self, row: Row) -> None:
        if self.writer is None:  # not before the first row, so a refused run leaves no folder
            from tensorboardX import SummaryWriter

            # A resumed run repeats steps: this makes TensorBoard drop the earlier values.
            self.writer = SummaryWriter(str(self.folder), purge_step=row["steps"])
        suffix = f"/{row['member']}" if "member" in row else ""
        for name, value in row.items():
            if isinstance(value, int | float) and name not in ("steps", "member"):
                self.writer.add_scalar(name + suffix, value, row["steps"])
        self.writer.flush()
