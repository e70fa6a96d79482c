"""Giving a trained agent its game's search."""

import dataclasses

import jax

from jaxlife.agents.policy import Actor
from jaxlife.agents.task import Task
from jaxlife.dqn.observations import observation_of
from jaxlife.games.base import Extras
from jaxlife.settings.play import Search
from jaxlife.system import memory

TRIAL_WIDTH = 16


def searching_actor(task: Task, search: Search, reward_scale: float) -> Actor:
    game = task.game if task.env is task.game and task.game.is_unchanged else Extras()
    searcher = game.searcher(search, reward_scale)
    needed = _bytes_for_a_line(task) * search.search_width
    memory.require_memory(jax.local_devices()[:1], needed, 0, "lower search_width")
    return dataclasses.replace(task.actor, search=search, searcher=searcher)


def _bytes_for_a_line(task: Task) -> int:
    """The network's working memory for one observation, and what each action leads to."""
    one = observation_of(task.env, task.params)
    batch = jax.ShapeDtypeStruct((TRIAL_WIDTH, *one.shape), one.dtype)
    program = jax.jit(task.actor.legal_values).lower(task.weight_shapes, batch).compile()
    working = getattr(program.memory_analysis(), "temp_size_in_bytes", 0) // TRIAL_WIDTH
    return working + task.env.num_actions * memory.bytes_of(one)
