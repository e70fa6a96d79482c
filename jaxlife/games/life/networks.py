"""Q-networks that use the layout of Life's sight window."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxlife.dqn.networks import QNetwork
from jaxlife.games.life import afterstates
from jaxlife.games.life.settings import LifeNetworkSettings, LifeSettings
from jaxlife.primitives.kernels import settled


class LifeNetwork(QNetwork):
    game: LifeSettings = LifeSettings()


class StudyCnn(LifeNetwork):
    """The study's own; `hidden` does not apply."""

    def outputs(self, observations: jax.Array) -> jax.Array:
        x = self.convolve(self.inputs(observations)[..., None], 4, 5, 4, "SAME")
        x = self.convolve(self.convolve(x, 8, 3, 2, "SAME"), 16, 3, 3)
        return self.head(self.mlp(x.reshape(len(x), -1), [16]))


class DenseConv(LifeNetwork):
    """The study's proposal: a dense layer that draws an 8×8 picture of `hidden[0]` channels, and
    a convolution for each further width."""

    def outputs(self, observations: jax.Array) -> jax.Array:
        first, *rest = self.settings.hidden or (1,)
        x = self.inputs(observations).reshape(len(observations), -1)
        x = self.mlp(x, [8 * 8 * first]).reshape(len(x), 8, 8, first)
        for channels in rest:
            x = self.convolve(x, channels)
        return self.head(x)


class Cnn(LifeNetwork):
    """One unstrided 3×3 convolution of `hidden[0]` channels, the reach of the rule. Both the
    output and a dense layer for each further width read it."""

    def outputs(self, observations: jax.Array) -> jax.Array:
        channels, *rest = self.settings.hidden or (1,)
        x = self.convolve(self.inputs(observations)[..., None], channels)
        values, x = self.head(x), x.reshape(len(x), -1)
        return values + self.head(self.mlp(x, rest)) if rest else values


class Afterstate(LifeNetwork):
    """One MLP values the board that each action leads to. With two `plies` it values the boards
    after each pair of actions instead, and an action is worth the best of its pairs.

    It is given computed knowledge of the rules: those boards, and the populations that the next
    action could reach from each.
    """

    settings: LifeNetworkSettings

    def values_of(self, observations: jax.Array, actions: jax.Array) -> jax.Array:
        """Only one action's value for each observation: a sixteenth of the work, to learn from."""
        return self(observations, actions)[:, 0]

    def outputs(self, observations: jax.Array, actions: jax.Array | None = None) -> jax.Array:
        game, plies = self.game, self.settings.plies
        margin = max(1, ((self.settings.crop or game.sight - 2 * plies) - game.community) // 2)
        squares = afterstates.around_community(game, observations, margin + plies)
        after = afterstates.after_each_action(game, squares)  # [side, actions, batch]
        if actions is not None:
            after = jnp.take_along_axis(after, actions[None, None], 1, mode="promise_in_bounds")
        if plies == 1:
            return self.value(after).T
        now, later = afterstates.population(game, after), afterstates.after_each_action(game, after)
        facts = jnp.stack([now / 4, now == 0], -1).astype(self.settings.precision)
        return (jnp.where(now > 0, self.value(later).max(0), 0) + self.dense(facts, 1)[..., 0]).T

    @nn.nowrap
    def value(self, squares: jax.Array) -> jax.Array:
        """From `[side, ...]` to `[...]`."""
        game, boards = self.game, settled(squares).reshape(len(squares), -1)
        now = afterstates.population(game, boards)
        best, total = afterstates.next_populations(game, boards)

        side, rows = len(boards), 32 // len(boards)  # that fit in a word
        words = [
            sum(row << side * place for place, row in enumerate(boards[first : first + rows]))
            for first in range(0, side, rows)
        ]
        cells = [
            (row // rows, row % rows * side + column, 1, 1)
            for row, column in np.ndindex(side, side)
        ]
        counts, first = now | best * 2**10 | (now == 0) * 2**20 | (best == 0) * 2**21, len(words)
        words += [counts, total]
        facts = [
            (first, 0, 10, 1 / 4),
            (first, 10, 10, 1 / 4),
            (first + 1, 0, 30, 1 / (4 * game.community**2)),
        ]
        facts += [(first, 20, 1, 1), (first, 21, 1, 1)]
        x, summary = (
            _fields(words, own).astype(self.settings.precision) for own in (cells + facts, facts)
        )
        values = self.dense(self.mlp(x, self.settings.hidden), 1) + self.dense(summary, 1)
        return values.reshape(squares.shape[1:])


def _fields(words: list, fields: list[tuple]) -> jax.Array:
    """`[boards, fields]`, each given by its word, its first bit, its number of bits and a factor.

    One formula for all inputs is several times as fast on a CPU as joining arrays of each kind.
    """
    sources, places, widths = np.array([field[:3] for field in fields], np.uint32).T
    chosen = sum(
        jnp.where(sources == index, words[index].astype(jnp.uint32)[:, None], 0)
        for index in set(sources.tolist())
    )
    return ((chosen >> places) & (2**widths - 1)).astype(jnp.int32) * np.float32(
        [field[3] for field in fields]
    )


NETWORKS = {
    "study-cnn": StudyCnn,
    "dense-conv": DenseConv,
    "cnn": Cnn,
    "afterstate": Afterstate,
}
