"""What each trick for a CPU gains, on the work that it was made for.

Both programs are compiled in one process, and timed in turns. A trick that gains under a tenth on
every jax that we support should be deleted.
"""

import functools
import statistics
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import tyro
from features import in_turns
from timing import machine, next_row

import jaxlife
from jaxlife.primitives import compiling
from jaxlife.runs.trainer import Trainer

WIDE = {"num_envs": 4096, "batch_size": 512, "update_every": 512, "buffer_size": 500_000}
# The arguments of `configure`, and the steps to time at once.
WORK = {
    "Life": ({"env": "life"}, 2**17),
    "Life's nn-c, 4,096 envs": ({"env": "life", "preset": "nn-c", **WIDE}, 2**17),
    "Life's unaided": ({"env": "life", "preset": "unaided"}, 2**15),
    "Life's nn-b, 3 seeds": ({"env": "life", "preset": "nn-b", "seeds": 3}, 2**14),
    "Snake's classic, 3 seeds": ({"env": "snake", "preset": "classic", "seeds": 3}, 2**13),
}


def plain_fields(words: list, fields: list[tuple]) -> jax.Array:
    columns = [
        ((words[word].astype(jnp.uint32) >> place) & (2**width - 1)).astype(jnp.int32) * factor
        for word, place, width, factor in fields
    ]
    return jnp.stack(columns, 1).astype(jnp.float32)


# Each trick's work, and the patch that puts the plain code in its place.
TRICKS: dict[str, tuple[str, Any]] = {
    "settled afterstates": ("Life", mock.patch("jaxlife.games.life.networks.settled", lambda x: x)),
    "_fields": ("Life", mock.patch("jaxlife.games.life.networks._fields", plain_fields)),
    "512-bit vectors": ("Life", mock.patch.dict(compiling.CPU_OPTIONS, clear=True)),
    "unpacking apart": (
        "Life's nn-c, 4,096 envs",
        mock.patch("jaxlife.games.life.packed.apart", lambda f, *args: f(*args)),
    ),
    "scattered_rows": (
        "Life's nn-c, 4,096 envs",
        mock.patch("jaxlife.dqn.codec.scattered_rows", lambda table, *places: table[places]),
    ),
    "our own gradient": ("Life's unaided", mock.patch("jaxlife.dqn.layers._product", jnp.matmul)),
    "banded convolution": ("Life's unaided", mock.patch("jaxlife.dqn.layers.SHORT_ROW", 0)),
    "of_bits": (
        "Life's nn-b, 3 seeds",
        mock.patch("jaxlife.dqn.networks.of_bits", lambda f, bits: f(bits.astype(jnp.float32))),
    ),
    "in_turn": (
        "Snake's classic, 3 seeds",
        mock.patch("jaxlife.dqn.parallel.in_turn", lambda f: f),
    ),
}
ROUNDS = 7


def started(work: str) -> Trainer:
    arguments, steps = WORK[work]
    jax.clear_caches()
    config = jaxlife.configure(**arguments).replace(
        steps=2**40, log_every=steps, epsilon_fraction=0
    )
    trainer = Trainer(config)
    trainer.start()
    while next_row(trainer)["loss"] is None:
        pass
    next_row(trainer)
    return trainer


def gymnasium_steps() -> Callable[[], None]:
    import gymnasium

    import jaxlife.envs
    import jaxlife.gym

    jaxlife.gym._programs_for.cache_clear()
    envs = gymnasium.make_vec("jaxlife/Life-v0", 16)
    envs.reset(seed=0)
    actions = envs.action_space.sample()

    def steps() -> None:
        for _ in range(1000):
            envs.step(actions)

    return steps


def main(tricks: tuple[str, ...] = tuple(TRICKS)) -> None:
    """Print how many times as fast each trick makes its work."""
    print(", ".join(f"{name} {value}" for name, value in machine().items()))
    with_tricks = functools.cache(started)
    for name in tricks:
        work, without = TRICKS[name]
        trainers = [with_tricks(work)]
        with without:
            trainers.append(started(work))
        rates = [[next_row(x)["steps_per_second"] for x in trainers] for _ in range(ROUNDS)]
        print(f"{name:<22}{work:<28}{statistics.median(a / b for a, b in rates):.2f}", flush=True)

    inline = gymnasium_steps()
    with mock.patch("jaxlife.gym.Inline", jax.jit):
        plain = gymnasium_steps()
    ours, theirs = in_turns(inline, plain)
    print(f"{'Inline':<22}{'16 Gymnasium envs':<28}{theirs / ours:.2f}")

    def unbundled() -> None:
        with mock.patch("jaxlife.primitives.bundles.LARGE", 0):
            apart()

    with mock.patch("jaxlife.primitives.bundles.LARGE", 0):
        apart = gymnasium_steps()
    ours, theirs = in_turns(inline, unbundled)
    print(f"{'bundles':<22}{'16 Gymnasium envs':<28}{theirs / ours:.2f}")


if __name__ == "__main__":
    tyro.cli(main)
