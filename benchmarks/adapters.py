"""Each adapter's steps beside its suite's own, with that suite's own way to reset."""

from collections.abc import Callable
from typing import Any

import jax
import tyro
from timing import time_loop

import jaxlife
from jaxlife.primitives.hashing import shares_of, split_key

ENVS = "jumanji/Game2048-v1 pgx/minatar-breakout xminigrid/MiniGrid-DoorKey-5x5"
ENVS += " craftax/Craftax-Classic-Symbolic-v1"


def own_functions(suite: str, adapter: Any) -> tuple[Callable, Callable]:
    """`reset(key)` and `step(key, carry, action)`. The carry holds a state and its observation."""
    env, params = adapter.inner, getattr(adapter, "own_params", None)
    if suite == "jumanji":
        from jumanji.wrappers import AutoResetWrapper

        env = AutoResetWrapper(env)
        return env.reset, lambda key, carry, action: env.step(carry[0], action)
    if suite == "pgx":
        from pgx.experimental import auto_reset

        step = auto_reset(env.step, env.init)
        return env.init, lambda key, state, action: step(state, action, key)
    if suite == "xminigrid":
        from xminigrid.wrappers import GymAutoResetWrapper

        env = GymAutoResetWrapper(env)
        return lambda key: env.reset(params, key), lambda key, x, a: env.step(params, x, a)
    return env.reset, lambda key, carry, action: env.step(key, carry[1], action)[:2]


def seconds(reset: Callable, step: Callable, actions: int, count: int) -> float:
    def raw_keys(key: jax.Array) -> jax.Array:
        return jax.random.key_data(split_key(key, count))

    def tick(carry: tuple) -> tuple:
        later, for_envs, for_moves = split_key(carry[0], 3)
        moves = (shares_of(for_moves, count) * actions).astype("int32")
        stepped = jax.vmap(step)(raw_keys(for_envs), carry[1], moves)
        return later, jax.tree.map(lambda new, old: new.astype(old.dtype), stepped, carry[1])

    key = jax.random.key(0)
    return time_loop(tick, (key, jax.jit(jax.vmap(reset))(raw_keys(key))), 1.0)["seconds"]


def main(envs: tuple[str, ...] = tuple(ENVS.split()), count: int = 256) -> None:
    """Print the time of a step of `count` games in random play. It needs the suites extra."""
    for name in envs:
        env = jaxlife.make(name)[0]

        def step(key: jax.Array, carry: tuple, action: jax.Array, env: Any = env) -> tuple:
            return env.step(key, carry[1], action)[:2]

        ours = seconds(env.reset, step, env.num_actions, count)
        own = seconds(*own_functions(name.partition("/")[0], env), env.num_actions, count)
        print(f"{name}: {ours * 1e6:,.0f} µs, {ours / own:.2f} times the suite's own", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
