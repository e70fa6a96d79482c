"""What a reproduction has to train and to play. Nothing that is already done is done again."""

import functools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxlife import envs
from jaxlife.agents.loading import RANDOM, Agent, baseline_agent
from jaxlife.agents.task import build_env, build_task
from jaxlife.api.launching import launch, resume_training
from jaxlife.config import Config, spelled
from jaxlife.config.own import Own
from jaxlife.planning.resolving import Plan
from jaxlife.storage.files import Owner
from jaxlife.storage.folder import RunFolder
from jaxlife.storage.metrics import rows_of
from jaxlife.studies.games import GAMES_FOLDER, games_of
from jaxlife.studies.plan import Study, trial_name
from jaxlife.system import memory
from jaxlife.viz.curves import Curve
from jaxlife.viz.measured import Measured

RUNS_FOLDER = "runs"
logger = logging.getLogger("jaxlife")


@dataclass(frozen=True)
class Work:
    plan: Study
    wanted: list[str]
    """The trials to train. Any other that is already trained is reported too."""
    quick: bool
    owner: Owner

    @functools.cached_property
    def plans(self) -> dict[str, Plan]:
        """Of the trials to report."""
        plans = {name: self.plan.plan(name, self.quick) for name in self.plan.trials}
        return {n: x for n, x in plans.items() if n in self.wanted or self._is_trained(n, x.config)}

    @functools.cached_property
    def configs(self) -> dict[str, Config]:
        return {name: plan.config for name, plan in self.plans.items()}

    def untrained(self) -> list[Config]:
        return [x for name, x in self.configs.items() if not self._is_trained(name, x)]

    def outcomes(self) -> dict[str, Measured]:
        outcomes = {n: self._agent(i, n, progress=True) for i, n in enumerate(self.configs, 1)}
        for baseline in self.plan.baselines:
            outcomes |= self._baseline(baseline)
        return outcomes | {trial_name(env, RANDOM): self._random(env) for env in self.plan.envs}

    def do_a_share(self) -> None:
        """Take each piece of the work that no other process of this owner has taken. The longest
        go first, so that all end at about the same time."""
        names = sorted(self.configs, key=lambda name: -_effort(self.configs[name]))
        for place, name in enumerate(names, 1):
            if self.owner.claim(name):
                self._agent(place, name, progress=False)
        for baseline in self.plan.baselines:
            for name, rules in self._games_for(baseline).items():
                if self.owner.claim(name):
                    games_of(baseline_agent(baseline), rules, self.plan, self.owner, name)
        for env in self.plan.envs:
            if self.owner.claim(trial_name(env, RANDOM)):
                self._random(env)

    def _run(self, name: str) -> RunFolder:
        return RunFolder(self.owner.shown / RUNS_FOLDER / name)

    def _is_trained(self, name: str, config: Config) -> bool:
        run = self._run(name)
        if not run.holds_run or not (rows := run.rows()):
            return False
        weights = [agent.weights_if_any() for agent in run.agents(config.member_count)]
        budget, last = config.run, rows[-1]
        unit = "seconds" if budget.seconds else "steps"
        return last[unit] >= getattr(budget, unit) and all(
            x and (x.steps in (None, last["steps"]) or x.result is not None) for x in weights
        )

    def _agent(self, place: int, name: str, progress: bool) -> Measured:
        (config, own, _), run = self.plans[name], self._run(name)
        if not self._is_trained(name, config):
            logger.info("agent %d of %d: %s", place, len(self.configs), name)
            self.owner.remove(Path(GAMES_FOLDER, f"{name}.npz"))
            if run.holds_run:
                resume_training(run.path, progress=progress, **vars(own))
            else:
                launch(self.plans[name], run.path, None, progress)
        rules, test_own = self.plan.get_test_env(name)
        agent = Agent(name, config, run, test_own.names, True, run.record().first_version)
        games = games_of(agent, rules, self.plan, self.owner, name, test_own)
        curve = Curve(rows_of(run.rows(), range(config.run.seeds)), config.learner.num_envs)
        changed = {n: x for n, x in config.rules.items() if x != rules[n]}
        changed |= {"env_params": "its own"} if own.env_params is not test_own.env_params else {}
        return Measured(build_env(config, own)[0], games, curve, spelled(changed))

    def _random(self, env: str) -> Measured:
        name = next(name for name in self.plans if self.plan.trials[name].env == env)
        rules, own = self.plan.get_test_env(name)
        agent, own = baseline_agent(RANDOM, self.configs[name].env), Own(own.env, own.env_params)
        games = games_of(agent, rules, self.plan, self.owner, trial_name(env, RANDOM), own)
        return Measured(build_env(agent.config.replace(**rules), own)[0], games, None)

    def _games_for(self, baseline: str) -> dict[str, Any]:
        """A baseline plays each agent's game. These are their rules, by the name of their file."""
        games = {repr(config.rules): config.rules for config in self.configs.values()}.values()
        return {baseline + f" {i + 1}" * (i > 0): rules for i, rules in enumerate(games)}

    def _baseline(self, baseline: str) -> dict[str, Measured]:
        """Games that differ in nothing reported count as one."""
        outcomes: dict[str, Measured] = {}
        games = self._games_for(baseline)
        for name, rules in games.items():
            played = games_of(baseline_agent(baseline), rules, self.plan, self.owner, name)
            outcome = Measured(envs.make(self.plan.env or "")[0], played, None)
            if all(outcome.statistics() != other.statistics() for other in outcomes.values()):
                differs = [f"{key}={x}" for key, x in rules.items() if x != games[baseline][key]]
                outcomes[" ".join([baseline, *differs])] = outcome
        return outcomes


def _effort(config: Config) -> float:
    """In proportion to the arithmetic of an MLP's updates."""
    samples = config.run.steps * config.learner.batch_size / config.learner.update_every
    return samples * memory.bytes_of(build_task(config).weight_shapes)
