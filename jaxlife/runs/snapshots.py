"""Between the learner's state and the named, plain arrays of a checkpoint.

Every array has a leading member axis, and after it:

agent.{weights,target_weights,optimiser}.*   the network's shapes
agent.{key,ticks,games}                      a Threefry key as uint32[2], and two counts
games.{observations,returns,lengths}         [envs, ...]
games.states.*                               the fields of the env's state, after `to_portable`; a
                                             JAX key is stored as its data
ring.observations                            [rows, envs, width], as `Codec` stores them
ring.{actions,rewards,flags,*_values}        [rows, envs]; see `Steps`
ring.leads                                   [1, envs]: an env's next row is steps / num_envs plus
                                             this, modulo the rows
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxlife.agents.task import Task
from jaxlife.dqn.learner import State
from jaxlife.dqn.observations import observation_of
from jaxlife.dqn.replay import Ring, Steps
from jaxlife.games.base import Extras
from jaxlife.primitives.arrays import is_key, restore_key
from jaxlife.storage.checkpoints import Checkpoint
from jaxlife.storage.formats import by_name, from_names


def arrays_of(state: State, task: Task) -> dict[str, jax.Array]:
    stored = by_name(_portable(state, task, lambda convert, x: convert(x)))
    return {name: jax.random.key_data(x) if is_key(x) else x for name, x in stored.items()}


def _portable(state: State, task: Task, call: Callable) -> State:
    """The state in the layout above."""
    ring = state.ring._asdict()
    steps = call(_jitted(Steps.of, state.ring.leads.sharding), ring.pop("steps"))
    states = call(_converter(task, "to_portable", state), state.games.states)
    return _with_env_states(state, states)._replace(ring=ring | steps._asdict())


def state_from(checkpoint: Checkpoint, shapes: State, task: Task) -> State:
    def plain(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        data = jax.eval_shape(jax.random.key_data, x) if is_key(x) else x
        return jax.ShapeDtypeStruct(data.shape, data.dtype, sharding=x.sharding)

    template = _portable(shapes, task, lambda convert, x: convert.eval_shape(x))
    arrays = checkpoint.read({name: plain(x) for name, x in by_name(template).items()})
    stored = jax.tree.map(restore_key, template, from_names(template, arrays))
    states = _converter(task, "from_portable", shapes)(stored.games.states)
    steps = Steps(*(stored.ring.pop(name) for name in Steps._fields))
    ring = Ring(steps=_jitted(Steps.packed, shapes.ring.leads.sharding)(steps), **stored.ring)
    return _with_env_states(stored, states)._replace(ring=ring)


def stored_observations(task: Task, checkpoint: Checkpoint) -> list[Any] | None:
    """The shape and type of each part of the observation in the checkpoint's replay."""
    names = by_name({"ring": {"observations": observation_of(task.env, task.params)}})
    shapes = checkpoint.shapes()
    return [shapes[name] for name in names] if names.keys() <= shapes.keys() else None


def _with_env_states(state: State, states: Any) -> State:
    return state._replace(games=state.games._replace(states=states))


def _converter(task: Task, method: str, state: State) -> Any:
    """A built-in game stores its state in a documented layout, whatever its kernel."""
    game = task.game if task.env is task.game else None
    return _jitted(_for_all_envs(game, method), state.games.lengths.sharding)


@functools.lru_cache(maxsize=8)
def _for_all_envs(game: Extras | None, method: str) -> Callable:
    return jax.vmap(jax.vmap(getattr(game, method))) if game else lambda states: states


@functools.lru_cache(maxsize=16)
def _jitted(function: Callable, sharding: Any) -> Any:
    return jax.jit(function, out_shardings=sharding)
