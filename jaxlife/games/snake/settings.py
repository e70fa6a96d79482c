"""Snake's settings. `SnakeNumbers` holds the traced ones, which live in `params`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from jaxlife.errors import require
from jaxlife.settings.agent import NetworkSettings
from jaxlife.settings.checking import STUDY_ONLY, Count, Fraction, Number, Whole, checked, picked

LARGEST_LOOKAHEAD = 32  # that observation holds a row of the board in one word
SMALLEST_BOARD = 6  # of those for practice


@dataclass(frozen=True)
class SnakeNumbers:
    food_reward: Number = 10.0
    """Reward for eating food."""
    wall_reward: Number = -5.0
    """Reward for hitting a wall or an obstacle."""
    body_reward: Number = -5.0
    """Reward for hitting the body."""
    timer_reward: Number = -5.0
    """Reward for running out of time."""
    poison_reward: Number = -10.0
    """Reward for eating poison."""
    survival_reward: Annotated[Number, STUDY_ONLY] = 0.0
    """Added on every step that the snake survives."""
    approach_reward: Annotated[Number, STUDY_ONLY] = 0.0
    """Added for a move toward the nearest food that does not reach it."""
    retreat_reward: Annotated[Number, STUDY_ONLY] = 0.0
    """Added for a move away from the nearest food."""
    timer: Annotated[int, Ge(1), Le(100_000)] = 100
    """The game ends on the step where t > timer × (length + 1)."""


@dataclass(frozen=True)
class SnakeSettings(SnakeNumbers):
    """Snake."""

    size: Annotated[int, Ge(2), Le(128)] = 20
    """Side of the board (when it grows, its final side)."""
    observation: Literal["features", "coordinates", "local", "grid", "lookahead", "streets"] = (
        "features"
    )
    """What the agent sees."""
    window: Annotated[int, Ge(3), Le(63)] = 9
    """Side of the window in `local`, `lookahead` and `streets`; odd."""
    parity: bool = False
    """Add to those three whether the distance to each wall is odd."""
    overview: bool = False
    """Add to those three a coarse view of the whole board."""
    foods: Count = 1
    """Foods on the board at once."""
    poisons: Whole = 0
    """Poisons on the board at once. Eating one costs a point."""
    obstacles: Whole = 0
    """Blocked cells, drawn anew for each game."""
    grow_at: tuple[Count, ...] = ()
    """Scores at which the board gains a ring of cells, until it reaches `size`."""

    @property
    def first_side(self) -> int:
        return self.size - 2 * len(self.grow_at)

    @property
    def spare_rings(self) -> int:
        """How many outer rings a small board can do without, and keep room for the items."""
        side = max(SMALLEST_BOARD, math.ceil(2 * math.sqrt(self.foods + self.poisons)))
        return 0 if self.grow_at else max(0, (self.size - side) // 2)

    @property
    def has_streets(self) -> bool:
        """Whether one-way streets lead through every cell."""
        return self.size % 2 == 0 and not self.obstacles

    def __post_init__(self) -> None:
        require(self.window % 2, f"window ({self.window}) must be odd, to centre on the head")
        require(
            self.observation != "lookahead" or self.size <= LARGEST_LOOKAHEAD,
            f"the lookahead observation holds a row in 32 bits: size ({self.size}) must be 32 or "
            "less, or choose another observation",
        )
        require(
            list(self.grow_at) == sorted(set(self.grow_at)),
            f"grow_at {self.grow_at} must list rising scores",
        )
        require(
            self.first_side >= 2,
            f"a board that grows {len(self.grow_at)} times cannot end at size {self.size}: "
            "shorten grow_at or raise size",
        )
        # An obstacle rules out at most 9 cells for the next, and so does the start.
        most_obstacles = max(0, (self.size**2 - 1) // 9)
        require(
            self.obstacles <= most_obstacles,
            f"{self.obstacles} obstacles may not fit without touching: "
            f"use at most {most_obstacles} at size {self.size}",
        )
        items = self.foods + self.poisons + self.obstacles
        for stage, score in enumerate(self.grow_at or (1,)):
            side = self.first_side + 2 * stage
            require(
                score + items <= side**2,
                f"a {side}×{side} board has no room for a snake of length {score} and {items} "
                "foods, poisons and obstacles: use fewer, grow sooner or raise size",
            )


@dataclass(frozen=True)
class SnakeNetworkSettings(NetworkSettings):
    """The Q-network."""

    architecture: Literal["mlp", "cnn", "strided-cnn", "egocentric"] = "mlp"  # type: ignore[assignment]
    """As for any env; or an MLP that sees `grid` from the head, and the far cells coarsely."""


@dataclass(frozen=True)
class SnakeAids:
    """Aids in training. Every evaluation plays the real game, without them."""

    head_start: Fraction = 0.0
    """Share of the games in which the snake also grows unfed, up to a random length."""
    head_start_growth: Fraction = 0.25
    """With a head start: the chance of growing on a move."""
    small_boards: Fraction = 0.0
    """Share of the envs that practise on a smaller board, of any side from 6 up."""
    street_fine: Annotated[float, Ge(0), Le(1e30)] = 0.0
    """Coaching: the learner's fine for a move against its one-way street."""
    split_fine: Annotated[float, Ge(0), Le(1e30)] = 0.0
    """Coaching: its fine for a move along a street that splits the free cells in two. It is
    smaller until the snake fills half the board."""
    poison_fine: Annotated[float, Ge(0), Le(1e30)] = 0.0
    """Coaching: its fine for eating poison, on top of what the game takes."""


def default_preset(chosen: Mapping[str, Any], has_pictures: bool) -> tuple[str, str]:
    game, view = checked(SnakeSettings, picked(SnakeSettings, chosen)), chosen.get("observation")
    if view in ("features", "coordinates"):
        return "short-sighted", f"the {view} observation does not show the body"
    hindrances = {
        "one-way streets need a board of even size": game.size % 2,
        "obstacles block the one-way streets": game.obstacles,
        "one-way streets lead through poison": game.poisons,
        f"the {view} observation shows no streets": view not in (None, "streets", "grid"),
    }
    reason = next((reason for reason, holds in hindrances.items() if holds), None)
    if reason is None:
        name = "coached-grid" if view == "grid" else "coached"
        return name, "one-way streets lead through every cell of this board"
    if view in ("grid", "lookahead"):
        return view, reason
    return "lookahead" if view is None and game.size <= LARGEST_LOOKAHEAD else "uncoached", reason


def idle_settings(config: Any) -> dict[str, str]:
    game, idle = config.game, {}
    if game.observation not in ("local", "lookahead", "streets"):
        for name in ("window", "parity", "overview"):
            idle[name] = f"the {game.observation} observation has no window"
    if config.network.architecture == "egocentric":
        for name in ("crop", "input_activation", "scale_inputs", "scale_by"):
            idle[name] = "the egocentric architecture makes its own view"
    if not game.poisons:
        idle["poison_reward"] = idle["poison_fine"] = "poisons is 0"
    if not game.spare_rings:
        idle["small_boards"] = "the board grows" if game.grow_at else "no smaller board has room"
    if not config.aids.head_start:
        idle["head_start_growth"] = "head_start is 0"
    return idle
