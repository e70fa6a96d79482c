"""Update rules. Each gives a loss for every transition of a batch, and any figures to log.

One of your own has the same arguments, and may call these. The learner takes the gradient with
respect to `weights`, and applies the importance weights.
"""

from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
from annotated_types import Gt, Le
from jax.scipy.stats import norm

from jaxlife.dqn.networks import get_bin_values, values_taken
from jaxlife.dqn.observations import only_legal, value_of
from jaxlife.dqn.replay import Transitions
from jaxlife.settings.checking import Fraction, NonNegative, Positive

Loss = Callable[[jax.Array, jax.Array], jax.Array]  # predictions, targets -> a loss for each
Result = tuple[jax.Array, dict[str, jax.Array]]
LOSSES: dict[str, Loss] = {"squared": optax.squared_error, "huber": optax.huber_loss}


def td_targets(
    apply: Callable, weights: Any, target_weights: Any, batch: Transitions, double: bool = False
) -> jax.Array:
    """The rewards, and then the best value that follows. With `double`, the online network picks
    that action (van Hasselt et al., 2016)."""
    following = batch.next_observations
    values = only_legal(apply(target_weights, following), following)
    if double:
        best = value_of(values, only_legal(apply(weights, following), following).argmax(1))
    else:
        best = values.max(1)
    # A network may itself give every action -inf, where none is legal. And where every discount
    # is 0, as with `stored_targets`, the compiler sees from this that it need not run the network.
    counts = (best != -jnp.inf) & (batch.discounts > 0)
    return batch.returns + batch.discounts * jnp.where(counts, best, 0)


def dqn(
    apply: Callable,
    weights: Any,
    target_weights: Any,
    batch: Transitions,
    loss: Loss = optax.squared_error,
    double: bool = False,
) -> Result:
    """Mnih et al., 2015: move the value of the action taken toward its target."""
    targets = td_targets(apply, weights, target_weights, batch, double)
    return loss(values_taken(apply, weights, batch.observations, batch.actions), targets), {}


def advantage_learning(
    apply: Callable,
    weights: Any,
    target_weights: Any,
    batch: Transitions,
    loss: Loss = optax.squared_error,
    double: bool = False,
    *,
    alpha: Fraction = 0.9,
    largest_gap: NonNegative = 0.3,
) -> Result:
    """Bellemare et al., 2016: also take `alpha` times an action's gap to the best off its target.
    That widens the gaps, so that noise in the values less often changes the choice."""
    values = only_legal(apply(target_weights, batch.observations), batch.observations)
    gaps = jnp.minimum(values.max(1) - value_of(values, batch.actions), largest_gap)
    batch = batch._replace(returns=batch.returns - alpha * gaps)
    return dqn(apply, weights, target_weights, batch, loss, double)[0], {"action_gap": gaps}


def munchausen(
    apply: Callable,
    weights: Any,
    target_weights: Any,
    batch: Transitions,
    loss: Loss = optax.squared_error,
    *,
    alpha: Fraction = 0.9,
    temperature: Positive = 0.03,
    largest_gap: NonNegative = 1.0,
) -> Result:
    """Vieillard et al., 2020: advantage learning with a soft maximum. An action's gap is then its
    log-probability under a softmax policy, times minus the `temperature`."""

    def values_and_best(observations: Any) -> tuple[jax.Array, jax.Array]:
        values = only_legal(apply(target_weights, observations), observations)
        return values, temperature * jax.nn.logsumexp(values / temperature, 1)

    values, best = values_and_best(batch.observations)
    gaps = jnp.minimum(best - value_of(values, batch.actions), largest_gap)
    following = values_and_best(batch.next_observations)[1]
    targets = batch.returns - alpha * gaps + batch.discounts * following
    predictions = values_taken(apply, weights, batch.observations, batch.actions)
    return loss(predictions, targets), {"action_gap": gaps}


def hl_gauss(
    apply: Callable,
    weights: Any,
    target_weights: Any,
    batch: Transitions,
    double: bool = False,
    *,
    smoothing: Annotated[float, Gt(0), Le(16)] = 0.75,
) -> Result:
    """Farebrother et al., 2024: classify in place of regressing. The target becomes a histogram of
    a Gaussian that is `smoothing` bins wide, and the loss is the cross-entropy."""
    logits, edges = apply(weights, batch.observations, method="histograms")
    targets = td_targets(apply, weights, target_weights, batch, double)
    bin_values = get_bin_values(edges)
    taken = jax.vmap(value_of, (2, None), 1)(logits, batch.actions)
    losses = optax.softmax_cross_entropy(taken, make_histograms(targets, bin_values, smoothing))
    return losses, {"clipped_targets": abs(targets) > bin_values[-1]}


def make_histograms(targets: jax.Array, bin_values: Any, smoothing: Any) -> jax.Array:
    """Return histograms `[batch, bins]` whose means under `bin_values[bins]` are `targets[batch]`.

    The bins widen away from 0, so a Gaussian that is centred on a target has a larger mean, and
    bootstrapping would compound that bias. Each target is therefore a mixture of the two Gaussians,
    `smoothing` bins wide and centred on adjacent bins, whose means enclose it.
    """
    count = len(bin_values)
    offsets = jnp.arange(count + 1) - 0.5 - jnp.arange(count)[:, None]
    gaussians = jnp.diff(norm.cdf(offsets / smoothing))
    # One-hot histograms at both ends extend the range of means to the outermost bins.
    basis = (
        (gaussians / gaussians.sum(1, keepdims=True)).at[[0, -1], :].set(jnp.eye(count)[[0, -1], :])
    )
    means = (basis * bin_values).sum(1)
    # The fractional index of each target among the means.
    indices = jnp.clip((targets[:, None] - means[:-1]) / jnp.diff(means), 0, 1).sum(1)
    mixture = jnp.maximum(1 - abs(indices[:, None] - jnp.arange(count)), 0)
    return jnp.matmul(mixture, basis, precision="highest")


BUILT_IN: dict[str, Callable] = {
    x.__name__: x for x in (dqn, advantage_learning, munchausen, hl_gauss)
}
