"""The settings of a run."""

from dataclasses import dataclass, field
from typing import Annotated

from annotated_types import Ge, Le

from jaxlife.settings.checking import Count, Positive, Steps, Whole

GameCount = Annotated[int, Ge(0), Le(10_000_000)]


@dataclass(frozen=True)
class RunSettings:
    """The run."""

    steps: Steps = 1_000_000
    """How long to train: moves, summed over all envs and rounded up to a whole move of each."""
    seconds: Positive | None = None
    """Train for this long instead of for `steps`; schedules then follow the clock."""
    seed: Whole = 0
    """Decides all chance in training. The same seed repeats a run."""
    seeds: Count = 1
    """Train this many agents at once, from seed, seed + 1 and so on, to see how much is luck."""
    sweep: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """Train every combination of these values side by side, in one program, as in
    `--sweep gamma=0.9,0.99 density=0.2,0.4`."""
    devices: Count = 1
    """Devices that share the envs, the replay and each batch."""
    max_steps_in_episode: Count | None = None
    """The game's time limit; None keeps the game's own."""
    frames: Annotated[int, Ge(1), Le(256)] = 1
    """Let the agent see the last so many observations and actions, for a game that needs memory."""
    log_every: Steps | None = None
    """Env steps for each row of metrics; None takes a hundredth of the run, at most 4,194,304."""
    checkpoint_every: Steps | None = None
    """Env steps between checkpoints; None saves once a minute."""
    evaluations: Whole = 10
    """Greedy evaluations during training. They are evenly spaced, but the sixth to eighth that you
    ask for go near the start, where most is learned."""
    evaluation_games: Annotated[GameCount, Ge(1)] = 256
    """Games in each of those."""
    final_games: GameCount = 1000
    """Games in the closing evaluation; 0 skips it."""
    keep_best: bool = False
    """Keep the weights of the best greedy evaluation, and not the last."""
    init_from: str | None = None
    """Start from the weights of this run or shipped agent, with its network and observation."""
