"""Fingerprints of the objects that a user gave to a run, which its directory cannot store.

A fingerprint is a hash of what the object computes: its StableHLO, constants included. Renaming or
reformatting a function keeps it. Another library version may lower the same code differently, so
then only the objects' names can be compared.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxlife.agents.spaces import count_actions
from jaxlife.agents.task import Task
from jaxlife.config.own import Own
from jaxlife.dqn.observations import observation_of
from jaxlife.dqn.replay import Transitions
from jaxlife.storage.formats import get_library_versions

Fingerprints = dict[str, dict[str, str]]  # for each component: `name`, `versions` and `hash`
BATCH_SIZE = 6


def compute_fingerprints(task: Task, own: Own, names: list[str]) -> Fingerprints:
    """Return the fingerprint of each of the components of `own` that `names` lists."""
    versions = _hash_text(repr(get_library_versions()))
    programs = _describe_programs(task, own) if names else {}
    return {
        name: {
            "name": _get_name(getattr(own, name)),
            "versions": versions,
            "hash": _hash_program(*programs[name]),
        }
        for name in names
    }


def find_changed_components(stored: Mapping[str, dict], current: Fingerprints) -> list[str]:
    """Return the names of the components that are in both, and differ."""

    def has_changed(old: dict[str, str], new: dict[str, str]) -> bool:
        field = "hash" if old["versions"] == new["versions"] else "name"
        return old[field] != new[field]

    return [name for name in current if name in stored and has_changed(stored[name], current[name])]


def _describe_programs(task: Task, own: Own) -> dict[str, tuple]:
    """Map each component to a function that calls it as training does, and to its arguments."""
    key, env, params = jax.eval_shape(jax.random.key, 0), task.bare_env, task.params
    weights, scalar = task.weight_shapes, jax.ShapeDtypeStruct((), jnp.float32)

    def describe_batch(dtype: Any, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((BATCH_SIZE, *shape), dtype)

    observation, action_count = observation_of(task.env, params), count_actions(env, params)
    observations = jax.tree.map(lambda x: describe_batch(x.dtype, *x.shape), observation)
    floats, legal = describe_batch(jnp.float32), describe_batch(bool, action_count)
    fields: Any = observations, describe_batch(jnp.int32), floats, floats, observations, floats
    batch = Transitions(*fields)._replace(legal=legal, next_legal=legal)

    def step_env(key: jax.Array, action: jax.Array, params: Any) -> tuple:
        first_observation, state = env.reset(key, params)
        return first_observation, env.step(key, state, action, params)

    def update_params(params: Any, gradient: Any, loss: jax.Array) -> tuple:
        optimizer = optax.with_extra_args_support(own.optimizer)
        return optimizer.update(gradient, optimizer.init(params), params, value=loss)

    def compute_losses(weights: Any, target_weights: Any, batch: Any, numbers: dict) -> Any:
        return own.objective(task.network.apply, weights, target_weights, batch, **numbers)[0]

    numbers = dict.fromkeys(task.config.objective_numbers, scalar)
    return {
        "env": (step_env, key, np.int32(0), params),
        "env_params": (lambda: jax.tree.map(np.asarray, jax.tree.leaves(own.env_params)),),
        "network": (task.network.apply, weights, observations),
        "optimizer": (update_params, weights["params"], weights["params"], scalar),
        "loss": (own.loss, floats, floats),
        "exploration": (own.exploration, key, describe_batch(jnp.float32, action_count), scalar),
        "objective": (compute_losses, weights, weights, batch._replace(first_step=batch), numbers),
    }


def _hash_program(function: Callable, *arguments: Any) -> str:
    traced = jax.jit(lambda *inputs: function(*inputs), keep_unused=True).trace(*arguments)
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    # JAX's caches decide the names and the order of functions, and how often one is repeated.
    lines = re.sub(r'@("[^"]*"|[\w.]+)', "@", text).splitlines()[1:-1]
    functions = {function.strip() for function in "\n".join(lines).split("func.func")}
    return _hash_text("".join(sorted(functions)))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _get_name(component: Any) -> str:
    function = getattr(component, "func", component)  # of a functools.partial
    return getattr(function, "__name__", type(function).__name__)
