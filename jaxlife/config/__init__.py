"""`Config`, which holds every setting of a run."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from jaxlife.errors import require
from jaxlife.games import GameEntry, entry_of
from jaxlife.settings.agent import LearnerNumbers, LearnerSettings, NetworkSettings
from jaxlife.settings.checking import Number, checked, field_names, picked, unknown
from jaxlife.settings.run import RunSettings

CUSTOM = "custom"  # names an env or an update rule that was given as an object
OBJECTIVE_SETTINGS = "objective_settings"  # among flat settings, lists the update rule's own
COMPONENTS = "components"  # among flat settings, lists the user's objects that replace settings
MOST_MEMBERS = 1024


@dataclass
class _ObjectiveNumbers:
    objective: dict[str, Number]


def groups_of(entry: GameEntry) -> dict[str, type]:
    """The class of each of a `Config`'s groups of settings."""
    return {
        "run": RunSettings,
        "game": entry.settings,
        "network": entry.network,
        "learner": LearnerSettings,
        "aids": entry.aids,
    }


def setting_names(entry: GameEntry) -> list[str]:
    return [name for group in groups_of(entry).values() for name in field_names(group)]


def find_replaced_settings(entry: GameEntry, components: Iterable[str]) -> dict[str, str]:
    """Map each setting that one of the user's `components` replaces to that component's name."""
    outside_network = "all_views", "picture_axes"  # these act on the policy and the replay buffer
    replaced = {
        "network": [name for name in field_names(entry.network) if name not in outside_network],
        "optimizer": ["learning_rate", "final_learning_share", "radam"],
        "exploration": ["epsilon_hold", "epsilon_spread"],
        "loss": ["loss"],
    }
    return {name: component for component in components for name in replaced.get(component, ())}


def spelled(settings: Mapping[str, Any], digits: int = 12) -> str:
    """As in `gamma=0.9 hidden=64,64`."""

    def short(value: Any) -> str:
        if isinstance(value, tuple):
            return ",".join(map(str, value)) or "none"
        return f"{value:.{digits}g}" if isinstance(value, float) else str(value)

    return " ".join(f"{name}={short(value)}" for name, value in settings.items())


@dataclass(frozen=True)
class Config:
    """Every setting of a run. Names are unique across the groups, so users see them flat."""

    env: str
    preset: str
    run: RunSettings
    game: Any
    network: NetworkSettings
    learner: LearnerSettings
    aids: Any
    objective_numbers: dict[str, float] = dataclasses.field(default_factory=dict)
    """The update rule's own settings."""
    components: tuple[str, ...] = ()
    """Which of the network, optimizer, loss and exploration the user gave as objects."""

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> "Config":
        entry = entry_of(values["env"])
        replaced = find_replaced_settings(entry, values.get(COMPONENTS, ()))
        values = {n: x for n, x in values.items() if n not in replaced and n != COMPONENTS}
        own = list(values.get(OBJECTIVE_SETTINGS, ()))
        known = ["env", "preset", *setting_names(entry), *own, *[OBJECTIVE_SETTINGS] * bool(own)]
        for name in sorted(values.keys() - known):
            raise unknown(f"setting for {entry.name}:", name, known)
        parts: Any = {n: checked(g, picked(g, values)) for n, g in groups_of(entry).items()}
        numbers = checked(_ObjectiveNumbers, {"objective": {n: values[n] for n in own}}).objective
        parts |= {"objective_numbers": numbers, COMPONENTS: tuple(sorted({*replaced.values()}))}
        return cls(entry.name, values["preset"], **parts)

    def flat(self) -> dict[str, Any]:
        """All settings, by name. One that a user's object replaced is None."""
        values: dict[str, Any] = {"env": self.env, "preset": self.preset}
        for group in (self.run, self.game, self.network, self.learner, self.aids):
            values |= vars(group)
        values["sweep"] = dict(self.run.sweep)  # the only value that a caller could change
        if self.components:
            values |= dict.fromkeys(find_replaced_settings(self.entry, self.components))
            values[COMPONENTS] = self.components
        names = {OBJECTIVE_SETTINGS: tuple(self.objective_numbers)}
        return values | (names | self.objective_numbers if self.objective_numbers else {})

    @property
    def entry(self) -> GameEntry:
        return entry_of(self.env)

    def replace(self, **settings: Any) -> "Config":
        """A copy in which these settings differ, and no others."""
        return self.from_flat(self.flat() | settings)

    def member(self, index: int) -> "Config":
        """Members are numbered through each point of the sweep, the seed varying fastest."""
        point, offset = divmod(index, self.run.seeds)
        values = list(itertools.product(*self.run.sweep.values()))[point]
        swept = dict(zip(self.run.sweep, values, strict=True))
        return self.replace(**swept, seed=self.run.seed + offset, seeds=1, sweep={})

    def members(self) -> list["Config"]:
        """The config of each seed at each point of the sweep."""
        return [self.member(index) for index in range(self.member_count)]

    def points(self) -> dict[str, range]:
        """The members at each point of the sweep, by a name such as `gamma=0.9`; "" without one."""
        sweep, seeds = self.run.sweep, self.run.seeds
        names = [
            spelled(dict(zip(sweep, point, strict=True)))
            for point in itertools.product(*sweep.values())
        ]
        return {name: range(i * seeds, (i + 1) * seeds) for i, name in enumerate(names)}

    def first_members(self) -> list["Config"]:
        """The config of the first seed at each point of the sweep."""
        return [self.member(members[0]) for members in self.points().values()]

    @property
    def member_count(self) -> int:
        return self.run.seeds * math.prod(map(len, self.run.sweep.values()))

    @property
    def sweepable(self) -> list[str]:
        return [
            *field_names(LearnerNumbers),
            *field_names(self.entry.numbers),
            *self.objective_numbers,
        ]

    @property
    def rules(self) -> dict[str, Any]:
        """The settings that another agent must share, to play the same game."""
        shared = {n: x for n, x in vars(self.game).items() if n not in self.entry.view}
        return shared | {"max_steps_in_episode": self.run.max_steps_in_episode}

    def __post_init__(self) -> None:
        run, learner = self.run, self.learner
        for name, values in run.sweep.items():
            if name not in self.sweepable:
                raise unknown("setting to sweep", name, self.sweepable)
            require(
                0 < len(values) == len(set(values)),
                f"the sweep of {name} needs one or more values, all different",
            )
        require(
            self.member_count <= MOST_MEMBERS,
            f"{self.member_count} members are more than the {MOST_MEMBERS} that a run may have: "
            "use fewer seeds or sweep values",
        )
        for name in ("num_envs", "batch_size"):
            require(
                getattr(learner, name) % run.devices == 0,
                f"{name} ({getattr(learner, name)}) must be a multiple of devices ({run.devices})",
            )
