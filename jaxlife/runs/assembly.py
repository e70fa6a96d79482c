"""From a task, and the user's own parts, to a `Learner`."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnax.environments.environment import Environment

from jaxlife import objectives
from jaxlife.agents.contract import RESERVED, first_line
from jaxlife.agents.spaces import count_actions
from jaxlife.agents.task import Task, with_frames
from jaxlife.config import CUSTOM, Config
from jaxlife.config.own import Own
from jaxlife.dqn import replay, schedules
from jaxlife.dqn.batches import Sampler
from jaxlife.dqn.codec import Codec
from jaxlife.dqn.learner import Learner
from jaxlife.dqn.networks import get_bin_values
from jaxlife.dqn.observations import observation_of
from jaxlife.errors import UsageError, require
from jaxlife.games.base import Game
from jaxlife.primitives.episodes import NO_LIMIT, measures_of

PARTS = {
    "optimizer": "an optax transformation, such as optax.adam(1e-3)",
    "loss": "a function from predictions and targets to a loss for each",
    "exploration": "a function from a key, Q-values [envs, actions] and ε to each env's action",
}


def assemble(task: Task, own: Own, codec: Codec, is_limit_terminal: bool) -> Learner:
    config, game, actions = task.config, task.game, count_actions(task.env, task.params)
    own.require(config.components, "this config")
    _check_parts(own, actions, task.weight_shapes)
    practice = game.for_practice(config.aids)
    require(
        practice is None or task.bare_env is game,
        "these aids cannot reach through a wrapper: turn them off, or use a subclass",
    )
    size = config.learner.batch_size // config.run.devices
    sampler = Sampler(config.learner, codec, size, actions, game.augmentation(config.aids))
    objective = _objective(config, own)
    if config.network.bins and config.learner.objective != "hl_gauss":
        objective = functools.partial(_report_saturation, objective)
    is_usual = config.learner.objective == "dqn" and not config.network.bins
    return Learner(
        task.env if practice is None else with_frames(practice, config),
        actions,
        task.network,
        codec,
        config.learner,
        sampler,
        objective,
        () if is_usual else _figures_of(objective, task, sampler),
        config.run.devices,
        can_truncate=not _always_ends_by_itself(task),
        is_limit_terminal=is_limit_terminal,
        is_aided=practice is not None,
        optimizer=own.optimizer,
        exploration=own.exploration,
    )


def validate_task(task: Task, own: Own) -> None:
    """Raise `UsageError` if no learner can be assembled. This traces, but compiles nothing."""
    structure = jax.tree.structure(observation_of(task.env, task.params))
    assemble(task, own, Codec(jax.tree.unflatten(structure, task.parts)), is_limit_terminal=False)


def _objective(config: Config, own: Own) -> Callable:
    settings = config.learner
    if settings.objective == CUSTOM:
        own.require(["objective"], "this config")
        return own.objective
    rule = objectives.BUILT_IN[settings.objective]
    options = {"loss": own.loss or objectives.LOSSES[settings.loss], "double": settings.double}
    taken = inspect.signature(rule).parameters
    return functools.partial(rule, **{name: x for name, x in options.items() if name in taken})


def _report_saturation(
    objective: Callable, apply: Callable, weights: Any, target: Any, batch: Any, /, **numbers: Any
) -> Any:
    """Add `clipped_targets` to the metrics of an `objective` that regresses a histogram's mean.

    That mean cannot pass the outermost bin, so it saturates there if its targets lie beyond.
    """
    result = objective(apply, weights, target, batch, **numbers)
    if not (isinstance(result, tuple) and isinstance(result[-1], dict)):
        return result  # the caller names what is wrong with it
    edges = apply(weights, batch.observations, method="histograms")[1]
    largest = abs(apply(weights, batch.observations)).max(1)
    return result[0], {"clipped_targets": largest > 0.99 * get_bin_values(edges)[-1]} | result[-1]


def _figures_of(objective: Callable, task: Task, sampler: Sampler) -> tuple[str, ...]:
    """Try the rule on the shapes of a batch, so that a wrong one is refused before any work."""
    settings, shape = task.config.learner, (sampler.size,)

    def trial(weights: Any, numbers: dict) -> Any:
        ring, clock = replay.empty(sampler.codec, 1, 1), schedules.clock_at(settings, 0, 0, 0, 0)
        batch = sampler(ring, jax.random.key(0), clock, settings)
        return objective(task.network.apply, weights, weights, batch, **numbers)

    try:
        numbers = jax.tree.map(np.float32, task.config.objective_numbers)
        result = jax.eval_shape(trial, task.weight_shapes, numbers)
    except UsageError:
        raise
    except Exception as error:
        cause = first_line(error)
        raise UsageError(
            f"the objective fails ({type(error).__name__}: {cause}). It is called as `objective("
            "apply, weights, target_weights, batch, **numbers)`, and its keyword-only numbers are "
            "arrays, which cannot set a shape or decide an `if`"
        ) from error
    losses, figures = result if isinstance(result, tuple) and len(result) == 2 else (None, None)
    require(
        getattr(losses, "shape", None) == shape and isinstance(figures, dict),
        "the objective must return a loss for each transition, and a dict of figures, which may "
        "be empty",
    )
    for name, figure in (figures or {}).items():
        is_free = name not in {*RESERVED, *measures_of(task.env)}
        require(
            is_free and re.fullmatch(r"(?!eval_)\w+", str(name)) and isinstance(name, str),
            f"a figure cannot be called {name!r}: give it one word that no other figure has",
        )
        require(
            getattr(figure, "shape", None) in ((), shape),
            f"the figure {name} must be one number, or one for each transition",
        )
    return tuple(figures or ())


def _always_ends_by_itself(task: Task) -> bool:
    if task.bare_env is not task.game:
        return False
    kind: Any = type(task.game)
    is_usual = kind.is_truncated is Environment.is_truncated and kind.step is Game.step
    return is_usual and task.params.max_steps_in_episode >= NO_LIMIT


def _check_parts(own: Own, actions: int, weights: Any) -> None:
    key, batch = jax.eval_shape(lambda: jax.random.key(0)), jax.ShapeDtypeStruct((5,), jnp.float32)
    values, epsilon = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((5, actions), ()))

    def optimised(params: Any) -> Any:
        optimizer = optax.with_extra_args_support(own.optimizer)
        return optimizer.update(params, optimizer.init(params), params, value=jnp.float32(0))[0]

    params = weights["params"]
    # For each part: how it is called, with what, and the shapes that it must give.
    trials: dict[str, tuple] = {
        "optimizer": (optimised, [params], params),
        "loss": (own.loss, [batch, batch], batch),
        "exploration": (own.exploration, [key, values, epsilon], batch),
    }
    for name in trials.keys() & own.names:
        (function, arguments, wanted), description = trials[name], PARTS[name]
        try:
            result = jax.eval_shape(function, *arguments)
        except (TypeError, ValueError, AttributeError, LookupError) as error:
            cause = first_line(error)
            raise UsageError(f"{name} must be {description}; this one fails: {cause}") from error
        require(
            jax.tree.map(jnp.shape, result) == jax.tree.map(jnp.shape, wanted),
            f"{name} must be {description}; this one gives another shape",
        )
