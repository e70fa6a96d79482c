"""The settings of the Q-network and of the learner."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Le

from jaxlife.errors import require
from jaxlife.settings.checking import STUDY_ONLY, Count, Fraction, Number, Positive, Whole

Activation = Literal["relu", "sigmoid", "linear"]


@dataclass(frozen=True)
class NetworkSettings:
    """The Q-network."""

    architecture: Literal["mlp", "cnn", "strided-cnn"] = "mlp"
    """An MLP; one that first reads each picture with a 3×3 convolution; or with a 4×4 one at
    every second cell, which is a quarter of the work and is never normalised."""
    hidden: tuple[Count, ...] = (128, 128)
    """The number of units in each hidden layer (of channels, in a convolution)."""
    crop: Count | None = None
    """Side of the central square of a picture that the network reads; None reads all."""
    picture_axes: Literal["auto", "channels-first", "channels-last", "format-2"] = "auto"
    """Where a picture has its channels or frames; auto tells by its shape. Runs that were stored
    in format 1 or 2 keep the reading that they were trained with."""
    scale_inputs: bool = True
    """Bring the observation to a size of about 1."""
    scale_by: Literal["bounds", "play"] = "bounds"
    """Divide whole numbers by the env's declared bound, or standardise every input by what a
    short spell of random play shows."""
    one_hot: bool = True
    """Give a `Discrete` observation, and a suite's codes, one input for each of their values."""
    activation: Activation = "relu"
    """Applied after each hidden layer."""
    input_activation: Annotated[Activation, STUDY_ONLY] = "linear"
    """Applied to the observation."""
    output_activation: Annotated[Activation, STUDY_ONLY] = "linear"
    """Applied to the Q-values."""
    layer_norm: bool = False
    """Normalise each hidden layer."""
    he_init: bool = False
    """Start the hidden layers from He's weights, which have twice the variance of the usual."""
    start_at_zero: bool = False
    """Start the last layer, and so all Q-values, at 0. Random ones can drown small rewards."""
    dueling: bool = False
    """Output a state value plus centred advantages."""
    bins: Annotated[int, Ge(2), Le(1024)] | None = None
    """Output a histogram of so many bins for each action, whose mean is its Q-value. The hl_gauss
    objective needs one, and takes 51 unless you say otherwise."""
    largest_value: Positive = 100.0
    """With bins: they span minus this to this, and are narrowest near 0. A target beyond the centre
    of an outermost bin stops the run."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Type of the layers' values. Weights and Q-values stay float32."""


@dataclass(frozen=True)
class LearnerNumbers:
    """The learner's traced settings, which a sweep can vary within one compiled program."""

    learning_rate: Positive = 1e-3
    """How far each update moves the weights: Adam's step size, at the start of the run."""
    final_learning_share: Fraction = 1.0
    """The step size falls linearly to this share of itself."""
    gamma: Fraction = 0.99
    """The discount: a reward counts this much less for each step that it lies ahead."""
    epsilon_start: Fraction = 1.0
    """Chance of a random action at the start."""
    epsilon_end: Fraction = 0.05
    """Chance of a random action once it has fallen."""
    epsilon_fraction: Fraction = 0.2
    """Share of the run over which ε falls linearly."""
    polyak: Fraction = 1.0
    """Polyak averaging: the share of the way that the target network moves; 1 copies."""
    reward_scale: Positive = 1.0
    """The learner multiplies rewards by this. Reported returns keep the game's own."""
    penalty_scale: Positive = 1.0
    """The learner also multiplies a negative reward that ends a game by this."""
    penalty_warmup: Annotated[float, Ge(0), Le(1e30)] = 0.0
    """That factor rises from 1 over so many env steps. A heavy penalty from the start can teach
    an agent to do nothing but survive."""
    reward_floor: Number = -1e30
    """The learner raises lower rewards to this, before it scales them."""
    reward_ceiling: Number = 1e30
    """The learner lowers higher rewards to this, before it scales them."""
    priority_exponent: Fraction = 1.0
    """With candidates: a step's chance follows its TD error to this power."""
    priority_correction: Fraction = 0.5
    """With candidates: how far the loss undoes that bias, from not at all (0) to fully (1)."""
    max_gradient_norm: Positive = 1e30
    """Longer gradients are shortened to this."""


@dataclass(frozen=True)
class LearnerSettings(LearnerNumbers):
    """The DQN."""

    num_envs: Count = 4096
    """Games played side by side. More make better use of a GPU."""
    batch_size: Count = 512
    """Transitions in one gradient update."""
    update_every: Count = 512
    """Env steps, summed over all envs, for each gradient update."""
    buffer_size: Count = 500_000
    """Transitions in replay; raised if needed, so that each env has 8 + n_step rows."""
    learning_starts: Whole = 10_000
    """Env steps before the first update."""
    target_every: Count = 1
    """Gradient updates for each update of the target network."""
    target_network: bool = True
    """Bootstrap from a slower copy of the network, and not from the network itself."""
    n_step: Annotated[int, Ge(1), Le(256)] = 1
    """n-step returns: rewards summed before the target bootstraps from a Q-value."""
    td_lambda: Fraction = 1.0
    """Below 1, targets are λ-returns: a mix of the returns of 1 to n_step steps."""
    stored_targets: bool = False
    """Bootstrap only from the Q-values that were stored when the agent acted. That saves a pass
    through the network, and suits a small buffer, in which they are still fresh."""
    candidates: Annotated[int, Ge(1), Le(64)] = 1
    """Prioritised replay: draw each batch from this many times its size. 1 is uniform replay."""
    anneal_bias: bool = False
    """Remove two biases that speed up early learning. priority_correction rises to 1 over the first
    half of the run, and in the second half an n-step return ends before any exploratory action."""
    at_time_limit: Literal["auto", "bootstrap", "terminate"] = "auto"
    """Whether the target of a truncated step bootstraps from the final observation, or is only the
    reward. auto terminates if the observation shows how much time is left."""
    pack_replay: bool = True
    """Store observations that hold only 0 and 1 as bits."""
    double: bool = False
    """Double DQN: the online network picks the next action, and the target network values it."""
    objective: Literal["dqn", "advantage_learning", "munchausen", "hl_gauss", "custom"] = "dqn"
    """The update rule. Its own numbers become flags too. `custom` marks a function from Python."""
    loss: Literal["squared", "huber"] = "squared"
    """Loss on the TD error."""
    radam: bool = False
    """Use RAdam, whose first steps are more cautious, in place of Adam."""
    epsilon_hold: Annotated[int, Ge(1), Le(100_000)] = 1
    """The envs keep a random action for 1 up to this many steps, which finds distant rewards."""
    epsilon_spread: Annotated[float, Ge(1), Le(100)] = 1.0
    """The envs raise ε to powers from 1 / this to this, so that some explore and some get far."""
    epsilon_games: Annotated[Count | None, STUDY_ONLY] = None
    """Let ε fall over this many finished games, in place of epsilon_fraction."""

    def __post_init__(self) -> None:
        require(
            self.buffer_size >= self.batch_size,
            f"buffer_size ({self.buffer_size}) is too small for batch_size ({self.batch_size}): "
            "raise the one or lower the other",
        )
        require(
            self.reward_floor <= self.reward_ceiling,
            f"reward_floor ({self.reward_floor}) must not exceed reward_ceiling",
        )

    @property
    def replay_rows(self) -> int:
        return max(-(-self.buffer_size // self.num_envs), 8 + self.n_step)

    @property
    def warmup_rows(self) -> int:
        """Steps of each env before the first update."""
        return max(-(-self.learning_starts // self.num_envs), self.n_step + 1)
