"""What an env and a network must be. Each fault is named here, before JAX meets it."""

import inspect
from collections.abc import Mapping
from typing import Any

import flax.core
import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
from gymnax.environments.environment import Environment

from jaxlife.agents.spaces import categories_of, count_actions
from jaxlife.dqn.observations import observation_of
from jaxlife.errors import UsageError, require
from jaxlife.primitives.episodes import measures_of
from jaxlife.suites.dtypes import promote_reset_dtypes
from jaxlife.suites.five_values import FiveValues

# What logs and summaries call their own figures.
RESERVED = {
    *("return", "length", "cause", "causes", "wins", "win_length", "games", "episodes", "seeds"),
    *("seed_means", "steps", "seconds", "member", "loss", "epsilon", "reward_per_step"),
    *("steps_per_second", "mean_q", "gradient_norm", "misfits", "endings"),
}


def name_of(env: Any) -> str:
    return str(getattr(env, "name", type(env).__name__))


def check_is_env(env: Any) -> None:
    require(
        not isinstance(env, type)
        and all(hasattr(env, name) for name in ("reset", "step", "default_params", "action_space")),
        f"{env!r} is not a gymnax env: pass a name, or an instance of an `Environment` of gymnax "
        "or of a suite. gymnax.make gives it as the first of a pair",
    )


def checked_env(env: Any, params: Any) -> Any:
    """`env`, adapted if it has the older `step`."""
    name = name_of(env)
    actions = categories_of(env.action_space(params))
    require(
        actions,
        f"{name} has continuous actions, or several at once, and DQN needs one discrete action: "
        "choose an env with a Discrete action space, such as CartPole-v1",
    )
    require(actions and actions[0] == 0, f"{name}'s actions must be numbered from 0: shift them")

    def one_step() -> tuple:
        obs, state = env.reset(jax.random.key(0), params)
        return obs, state, env.step(jax.random.key(0), state, jnp.int32(0), params)

    try:
        first_obs, first_state, outcome = jax.eval_shape(one_step)
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        raise UsageError(
            f"{name} cannot be reset and stepped under `jit` ({first_line(error)}). Its state "
            "needs a field `time`, and its params `max_steps_in_episode`; `reset_env` and "
            "`step_env` must give observations and states of the same shapes and types, and may "
            "not branch in Python on an array"
        ) from error
    if len(outcome) == 5 and isinstance(outcome[4], Mapping):
        return checked_env(FiveValues(promote_reset_dtypes(env, params)), params)
    require(
        len(outcome) == 6, f"{name}.step must return six values as in gymnax, or its older five"
    )
    obs, state, reward, terminated, _, info = outcome
    for what, value in {"reward": reward, "`terminated` flag": terminated}.items():
        require(value.size == 1, f"{name}'s {what} has shape {value.shape}: return one number")
    require("final_observation" in info, f"{name}.step must give info['final_observation']")
    for what, first, later in (
        ("observation", first_obs, obs),
        ("state", first_state, state),
        ("info['final_observation']", first_obs, info["final_observation"]),
    ):
        before, after = (jax.tree.map(lambda x: x.shape, tree) for tree in (first, later))
        require(
            before == after,
            f"{name}.step gives its {what} the shape {after}, where reset gives {before}: "
            "a wrapper must change both alike",
        )
    require(
        not isinstance(getattr(env, "measures", ()), str),
        f"{name}.measures must be a tuple of names: add a comma, as in ('coins',)",
    )
    for measure in measures_of(env):
        require(measure not in RESERVED, f"a measure cannot be called {measure!r}: rename it")
        require(
            getattr(info.get(measure), "size", 0) == 1,
            f"{name} measures {measure!r}, so each step's info must hold one number of that name",
        )
    return promote_reset_dtypes(env, params)


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def has_custom_step(env: Any) -> bool:
    """Whether something other than gymnax's own code decides what outlasts a game."""
    while env is not None:
        step = getattr(type(env), "step", Environment.step)
        if not step.__module__.startswith(("gymnax.", "jaxlife.")):
            return True
        env = vars(env).get("_env")
    return False


def require_working_flax() -> None:
    """pip lets an old Flax stay beside a jax that has dropped what it calls."""
    try:
        flax.core.Scope({})
    except (AttributeError, ImportError):
        raise UsageError(
            f"flax {flax.__version__} is too old for jax {jax.__version__}, so run: "
            f"python -m pip install --upgrade flax optax orbax-checkpoint jax=={jax.__version__}"
        ) from None


def check_network(network: nn.Module, env: Any, params: Any) -> Any:
    """The shapes of the network's weights."""

    def run() -> tuple:
        batch = jax.tree.map(
            lambda x: jnp.zeros((2, *x.shape), x.dtype), observation_of(env, params)
        )
        weights = network.init(jax.random.key(0), batch)
        return weights, network.apply(weights, batch)

    try:
        weights, values = jax.eval_shape(run)
    except UsageError:
        raise
    except (flax.errors.InvalidRngError, flax.errors.ModifyScopeVariableError) as error:
        raise UsageError(
            "the network must be deterministic and keep no state: remove its dropout, and use "
            "LayerNorm in place of batch statistics"
        ) from error
    except (flax.errors.FlaxError, TypeError, ValueError) as error:
        raise UsageError(
            f"the network cannot read a batch of {name_of(env)}'s observations "
            f"({first_line(error)}): it must take that as its only argument"
        ) from error
    wanted, shape = (2, count_actions(env, params)), getattr(values, "shape", type(values))
    require(
        shape == wanted,
        f"for a batch of 2, the network gives {shape}: it must give one value for each action, "
        f"of shape {wanted}",
    )
    require(weights.get("params"), "the network has no `params` to train: give it a layer")
    return weights


def can_be_drawn(env: Any) -> bool:
    """Some of gymnax's own envs have a `render` of another kind, which takes no action."""
    return hasattr(env, "render") and "action" in inspect.signature(env.render).parameters
