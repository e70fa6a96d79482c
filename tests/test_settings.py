"""Every setting acts as typed, or is refused."""

import functools
import hashlib
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest
from gymnax.environments import spaces

import jaxlife
from jaxlife.config import setting_names
from jaxlife.games import GAMES
from jaxlife.storage.folder import RunFolder
from tests.helpers import without_timings
from tests.probes import Quiz, TableEnv, channels_first_quiz

BRIEF = {"steps": 1024, "num_envs": 16, "batch_size": 16, "update_every": 16, "buffer_size": 256}
BRIEF |= {
    "learning_starts": 32,
    "hidden": (4,),
    "log_every": 512,
    "evaluations": 0,
    "final_games": 0,
}
TABLE = TableEnv([[(1, 1), (-1, -3)], [(0, 30), (1, -2)]])
PARTS = Quiz(
    [
        {"card": np.int32(i), "board": np.full((5, 5), 2 + i, np.int32), "bits": np.full(9, i > 0)}
        for i in (0, 1)
    ],
    spaces.Dict({"card": spaces.Discrete(2), "board": spaces.Box(0, 9, (5, 5), int)}),
)
SNAKE = {"env": "snake", "size": 6, "window": 3, "timer": 5, "poisons": 1, "observation": "streets"}
SNAKE |= {"steps": 4096, "head_start": 0.9, "split_fine": 1}
# For each setting: a run, and a value that must change what that run does.
CHANGES = [
    (
        {"env": TABLE, "n_step": 2},
        {
            "steps": 2048,
            "seconds": 0.2,
            "seed": 1,
            "seeds": 2,
            "sweep": {"gamma": (0.5,)},
            "devices": 2,
        }
        | {"max_steps_in_episode": 1, "log_every": 256, "checkpoint_every": 512, "evaluations": 1}
        | {"final_games": 3, "hidden": (5,), "activation": "sigmoid", "input_activation": "sigmoid"}
        | {
            "output_activation": "sigmoid",
            "layer_norm": False,
            "dueling": False,
            "precision": "bfloat16",
        }
        | {"learning_rate": 0.1, "final_learning_share": 1, "gamma": 0.5, "epsilon_start": 0.1}
        | {
            "epsilon_end": 0.9,
            "epsilon_fraction": 1,
            "polyak": 1,
            "reward_scale": 2,
            "penalty_scale": 2,
        }
        | {
            "reward_floor": 0,
            "reward_ceiling": 0,
            "priority_exponent": 0.1,
            "priority_correction": 0,
        }
        | {
            "max_gradient_norm": 1e-3,
            "num_envs": 8,
            "batch_size": 8,
            "update_every": 8,
            "buffer_size": 512,
        }
        | {"learning_starts": 512, "target_every": 9, "target_network": False, "n_step": 3}
        | {"td_lambda": 0.5, "candidates": 2, "loss": "huber", "epsilon_games": 5}
        | {"epsilon_hold": 9, "epsilon_spread": 3, "objective": "munchausen", "bins": 5}
        | {"frames": 2, "he_init": True, "radam": True, "stored_targets": True}
        | {"start_at_zero": False},
    ),
    ({"env": TABLE, "penalty_scale": 9}, {"penalty_warmup": 512}),
    ({"env": TABLE, "objective": "hl_gauss"}, {"largest_value": 300}),
    (
        {
            "env": "life",
            "evaluations": 12,
            "evaluation_games": 8,
            "learning_rate": 1.0,
            "final_learning_share": 1,
            "max_steps_in_episode": 30,
        },
        {"evaluation_games": 9, "keep_best": True},
    ),
    (
        {"env": PARTS},
        {
            "architecture": "cnn",
            "crop": 3,
            "scale_inputs": False,
            "scale_by": "bounds",
            "one_hot": False,
            "pack_replay": False,
        },
    ),
    (
        {"env": "life", "size": 10, "sight": 8},
        {
            "density": 0.1,
            "horizon": 1,
            "size": 12,
            "sight": 4,
            "community": 2,
            "rule": "B2/S",
            "symmetry": True,
            "plies": 2,
        },
    ),
    (
        {"env": "life", "hidden": (64, 64), "crop": 8},
        {"init_from": "life-best"},
    ),
    (
        SNAKE,
        {
            f"{name}_reward": 0.5
            for name in (
                "food",
                "wall",
                "timer",
                "poison",
                "survival",
                "approach",
                "retreat",
            )
        }
        | {
            "timer": 2,
            "observation": "local",
            "window": 5,
            "foods": 2,
            "poisons": 2,
            "obstacles": 1,
            "grow_at": (2,),
        }
        | {
            "head_start": 0.2,
            "head_start_growth": 1,
            "street_fine": 1,
            "split_fine": 9,
            "poison_fine": 1,
            "parity": True,
            "overview": True,
        },
    ),
    (SNAKE | {"size": 8}, {"small_boards": 0.5}),
    ({"env": channels_first_quiz()}, {"picture_axes": "channels-last"}),
    (SNAKE | {"foods": 20, "timer": 100}, {"body_reward": 0.5}),
    ({"env": "life", "size": 10, "sight": 8}, {"double": True}),
    (
        {"env": "life", "size": 10, "sight": 8, "max_steps_in_episode": 3, "candidates": 2},
        {"at_time_limit": "terminate", "anneal_bias": True},
    ),
    ({"env": "life", "evaluations": 1, "max_steps_in_episode": 30}, {"all_views": True}),
]
RUNS = [base for base, _ in CHANGES]


def test_the_table_of_changes_covers_every_setting():
    everything = {name for entry in GAMES.values() for name in setting_names(entry)}
    # The kernels must agree, and tests of their own hold them to that.
    assert {name for _, changes in CHANGES for name in changes} == everything - {"kernel"}
    assert (
        type(jaxlife.load_policy("life-random", kernel="conv").env.kernel).__name__ == "ConvKernel"
    )


def trace_of(settings):
    """All that a run leaves, apart from its record of the settings."""
    with tempfile.TemporaryDirectory() as folder:
        run = jaxlife.train_agent(out=folder, progress=False, **BRIEF | settings)
        saved = [
            (
                x.steps,
                x.shapes()["ring.actions"].shape,
                x.shapes().get("ring.observations.bits", np.zeros(0)).shape,
            )
            for x in RunFolder(folder).checkpoints()
        ]
        names = sorted(path.name for path in Path(folder).iterdir())
    weights = b"".join(
        np.asarray(x).tobytes() for x in jax.tree.leaves([p.weights for p in run.policies])
    )
    return hashlib.sha256(weights).digest(), without_timings(run.metrics), saved, names


@functools.cache
def unchanged(index):
    first = trace_of(RUNS[index])
    assert first == trace_of(RUNS[index])
    return first


@pytest.mark.extended
@pytest.mark.parametrize(
    ("index", "name"), [(i, name) for i, x in enumerate(CHANGES) for name in x[1]]
)
def test_a_setting_changes_the_run(index, name, monkeypatch):
    monkeypatch.setattr("jaxlife.api.launching._curves", lambda _: b"")
    assert trace_of(RUNS[index] | {name: CHANGES[index][1][name]}) != unchanged(index)


@pytest.mark.parametrize(
    "settings",
    [
        {"dueling": True},
        {"input_activation": "sigmoid"},
        {"crop": 7},
        {"priority_exponent": 0.5},
        {"td_lambda": 0.5},
        {"init_from": "life-best", "epsilon_fraction": 0.9},
        {"num_envs": 1, "epsilon_hold": 8},
        {"num_envs": 1, "epsilon_spread": 2},
        {"epsilon_fraction": 0, "epsilon_start": 0.5},
        {"env": "Breakout-MinAtar", "polyak": 0.5},
        {"one_hot": False},
        {"hidden": (), "layer_norm": True},
        {"target_network": False, "double": True},
        {"sweep": {"priority_correction": (0, 1)}},
        {"sweep": {"gamma": (0.5, 0.9)}, "gamma": 0.7},
        {"keep_best": True, "evaluations": 0},
        {"architecture": "mlp", "crop": 21},
        {"preset": "cnn", "hidden": (3,)},
        {"env": "snake", "poison_reward": 1},
        {"env": "snake", "head_start": 0, "head_start_growth": 1},
        {"env": "snake", "preset": "classic", "window": 5},
        {"env": "snake", "preset": "classic", "overview": True},
        {"env": "snake", "grow_at": (3,), "small_boards": 0.5},
        {"env": "snake", "preset": "classic", "epsilon_fraction": 0.5},
    ],
    ids=str,
)
def test_a_setting_that_would_do_nothing_is_refused(settings):
    name = "|".join([*settings, *settings.get("sweep", ())])
    with pytest.raises(jaxlife.UsageError, match=f"^({name}) "):
        jaxlife.train_agent(**settings)
