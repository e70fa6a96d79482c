"""Q-networks. One maps observations `[batch, ...]` to Q-values `[batch, actions]`."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlife.dqn.layers import Dense, padded
from jaxlife.dqn.observations import Part, value_of
from jaxlife.errors import require
from jaxlife.primitives.kernels import of_bits
from jaxlife.settings.agent import NetworkSettings

INPUTS = "inputs"  # the Flax collection that holds how inputs are standardised
LARGEST_SIDE = 24
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": nn.relu,
    "sigmoid": nn.sigmoid,
    "linear": lambda x: x,
}


class QNetwork(nn.Module):
    """An MLP or a CNN, and the parts that a game's own networks share: they override `outputs`."""

    settings: NetworkSettings
    num_actions: int
    parts: tuple[Part, ...]

    @nn.compact
    def __call__(self, observations: Any, *more: Any, as_logits: bool = False) -> jax.Array:
        values = self.outputs(observations, *more).astype(jnp.float32)
        if self.settings.bins and not as_logits:
            values = (nn.softmax(values) * get_bin_values(self._edges())).sum(2)
        return values if as_logits else ACTIVATIONS[self.settings.output_activation](values)

    def histograms(self, observations: Any) -> tuple[jax.Array, np.ndarray]:
        """With `bins`: logits `[batch, actions, bins]`, and the `symlog` of the bins' edges."""
        require(self.settings.bins, "this rule needs a histogram for each action: set bins")
        return self(observations, as_logits=True), self._edges()

    @nn.nowrap
    def _edges(self) -> np.ndarray:
        top = np.log1p(self.settings.largest_value)
        return np.linspace(-top, top, (self.settings.bins or 1) + 1, dtype=np.float32)

    def outputs(self, observations: Any) -> jax.Array:
        hidden, features = self.settings.hidden, []
        is_cnn = self.settings.architecture != "mlp"
        for index, values in enumerate(jax.tree.leaves(observations)):
            x = self.inputs(values, index)
            if is_cnn and self.parts[index].picture_axes:
                x = self.picture(x, hidden[0])
            features.append(x.reshape(len(x), -1))
        x = jnp.concatenate(features, 1)
        return self.head(self.mlp(x, hidden[1:] if is_cnn else hidden))

    @nn.nowrap
    def inputs(self, values: jax.Array, index: int = 0) -> jax.Array:
        """One part of the observation: scaled, cropped, and with its channels last."""
        part, precision = self.parts[index], self.settings.precision
        if part.categories:
            places = part.in_view(values).astype(jnp.int32) - part.categories.start
            return jax.nn.one_hot(places, len(part.categories), dtype=precision)
        activation = ACTIVATIONS[self.settings.input_activation]
        if part.is_binary and activation is nn.sigmoid and not part.is_standardised:
            return of_bits(activation, values[:, *part.window]).astype(precision)
        x = part.plain(values).astype(jnp.float32)
        if part.is_standardised:
            shift = self.variable(INPUTS, f"shift_{index}", jnp.zeros, part.shape, jnp.float32)
            scale = self.variable(INPUTS, f"scale_{index}", jnp.ones, part.shape, jnp.float32)
            x = (x - shift.value) * scale.value
        return activation(part.in_view(x * np.float32(part.scale))).astype(precision)

    @nn.nowrap
    def picture(self, x: jax.Array, channels: int) -> jax.Array:
        """One convolution, after as many strided ones as bring a large picture down to size."""
        x = x.reshape(*x.shape[:3], -1)
        is_strided = self.settings.architecture == "strided-cnn"
        while max(x.shape[1:3]) > LARGEST_SIDE and min(x.shape[1:3]) > 6:
            x = self.convolve(x, -(-channels // 2) if is_strided else channels, stride=2)
        if not is_strided:
            return self.convolve(x, channels)
        x = padded(x, *((0, side % 2) for side in x.shape[1:3]))
        return ACTIVATIONS[self.settings.activation](self.hidden_layer(channels, 4, 2)(x))

    @nn.nowrap
    def convolve(
        self, x: jax.Array, channels: int, side: int = 3, stride: int = 1, padding: str = "VALID"
    ) -> jax.Array:
        require(
            padding == "SAME" or min(x.shape[1:3]) >= side,
            f"the picture is too small for the {self.settings.architecture} network: "
            "raise sight or crop, or use fewer hidden layers",
        )
        pads = lax.padtype_to_pads(x.shape[1:3], (side, side), (stride, stride), padding)
        x = padded(x, *pads)
        return self.activate(self.hidden_layer(channels, side, stride)(x))

    @nn.nowrap
    def hidden_layer(self, width: int, side: int = 0, stride: int = 1) -> Dense:
        first = (
            nn.initializers.he_normal if self.settings.he_init else nn.initializers.lecun_normal
        )()
        return Dense(width, self.settings.precision, side, stride, first)

    @nn.nowrap
    def dense(self, x: jax.Array, width: int) -> jax.Array:
        return Dense(width, self.settings.precision)(x)

    @nn.nowrap
    def activate(self, x: jax.Array) -> jax.Array:
        if self.settings.layer_norm:
            x = nn.LayerNorm(dtype=self.settings.precision)(x)
        return ACTIVATIONS[self.settings.activation](x)

    @nn.nowrap
    def mlp(self, x: jax.Array, widths: Sequence[int]) -> jax.Array:
        for width in widths:
            x = self.activate(self.hidden_layer(width)(x))
        return x

    @nn.nowrap
    def head(self, x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), -1)
        count, bins = self.settings.dueling + self.num_actions, self.settings.bins
        # Random shares of a histogram's outer bins would make huge values.
        is_zero = bins or self.settings.start_at_zero
        first = nn.initializers.zeros if is_zero else nn.initializers.lecun_normal()
        outputs = Dense(count * (bins or 1), self.settings.precision, kernel_init=first)(x)
        outputs = outputs.reshape(len(x), count, bins) if bins else outputs
        if not self.settings.dueling:
            return outputs
        outputs = outputs.astype(jnp.float32)
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(1, keepdims=True)


def get_bin_values(edges: np.ndarray) -> np.ndarray:
    """Return the Q-value of each bin, from `edges[bins + 1]` on the scale sign(x) log(1 + |x|)."""
    centres = (edges[1:] + edges[:-1]) / 2
    return np.sign(centres) * np.expm1(abs(centres))


def values_taken(apply: Callable, weights: Any, observations: Any, actions: Any) -> jax.Array:
    """The Q-value of one action for each observation. Some networks can skip the others'."""
    network = getattr(apply, "__self__", None)
    if isinstance(network, QNetwork) and hasattr(network, "values_of"):
        return apply(weights, observations, actions, method="values_of")
    values = value_of(apply(weights, observations).astype(jnp.float32), actions)
    # A row of replay that holds only a final observation has any action, even an illegal one.
    return jnp.where(values == -jnp.inf, 0, values)
