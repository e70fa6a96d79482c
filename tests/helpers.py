import os
import signal

import jax
import numpy as np
import pytest

from jaxlife.storage.folder import RunFolder

TINY_LIFE = {
    "env": "life",
    "size": 12,
    "sight": 8,
    "hidden": (16,),
    "num_envs": 32,
    "batch_size": 32,
    "update_every": 48,
    "buffer_size": 1000,
    "learning_starts": 64,
    "n_step": 2,
    "target_every": 3,
    "max_steps_in_episode": 20,
    "steps": 6400,
    "log_every": 640,
    "checkpoint_every": 1600,
    "evaluations": 2,
    "evaluation_games": 20,
    "final_games": 20,
}

several_devices = pytest.mark.skipif(
    jax.default_backend() != "cpu" and jax.device_count() < 4,
    reason="needs four devices, which JAX_PLATFORMS=cpu simulates",
)


def flags(settings):
    words = []
    for name, value in settings.items():
        words += [
            "--" + name.replace("_", "-"),
            *map(str, value if isinstance(value, tuple) else [value]),
        ]
    return words


def keys(seed, *shape):
    return jax.random.split(jax.random.key(seed), shape)


def batched_reset(env, params, seed, count):
    return jax.vmap(env.reset, (0, None))(keys(seed, count), params)


def batched_step(env):
    return jax.jit(jax.vmap(env.step, (0, 0, 0, None)))


def assert_same(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


def assert_close(a, b, tolerance=1e-4):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=tolerance), a, b)


def differ(a, b):
    return not all(jax.tree.leaves(jax.tree.map(np.array_equal, a, b)))


def without_timings(rows):
    return [
        {k: v for k, v in row.items() if k not in ("seconds", "steps_per_second")} for row in rows
    ]


# A few hundred updates: enough for a quiz.
QUICK = {
    "steps": 4096,
    "num_envs": 16,
    "batch_size": 32,
    "update_every": 16,
    "buffer_size": 512,
    "learning_starts": 32,
    "learning_rate": 0.01,
    "n_step": 1,
    "candidates": 1,
    "log_every": 512,
    "evaluations": 0,
    "final_games": 200,
    "progress": False,
}


def mean_of(run, name="return"):
    return run.summary()["agent"][name]["mean"]


def rows_in(folder):
    return RunFolder(folder).rows()


def files_in(folder):
    """Every file's bytes, to see that nothing changed."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def signal_at(steps, number=signal.SIGINT):
    def callback(row):
        if row["steps"] == steps:
            os.kill(os.getpid(), number)

    return callback


def refusal(main, words, capsys):
    with pytest.raises(SystemExit) as stop:
        main([str(word) for word in words])
    assert stop.value.code == 2
    return capsys.readouterr().err
