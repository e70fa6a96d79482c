"""Runs that earlier releases stored. 0.1.0 wrote the Life run, 0.2.0 the rest of format 1,
0.3.0 those of format 2, and 0.4.0 those of format 3."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxlife
from jaxlife.dqn.observations import observation_of
from tests.helpers import assert_close, assert_same, differ, files_in, rows_in
from tests.probes import Quiz, Table, channels_first_quiz

STORED = Path(__file__).parent


def test_a_finished_run_opens_whole(tmp_path):
    run = shutil.copytree(STORED / "format-1-life", tmp_path / "run")
    stored, rows = jaxlife.load_policy(run), rows_in(run)
    resumed = jaxlife.resume_training(run)  # it had finished, so this only reads the checkpoint
    assert_same(resumed.policy.weights, stored.weights)
    assert resumed.metrics == rows
    assert rows[-1]["steps"] == 6400
    for name in ("config.json", "weights.safetensors", "metrics.jsonl"):
        assert files_in(run)[Path(name)] == (STORED / "format-1-life" / name).read_bytes()


OPTIMIZER = optax.partition(
    {"train": optax.adam(1e-3), "freeze": optax.set_to_zero()},
    lambda tree: {name: "freeze" if name == "Dense_0" else "train" for name in tree},
)
STOPPED = {
    "format-1-snake": {},
    "format-1-discrete": {},
    "format-1-channels-first": {"env": channels_first_quiz()},
    "format-2-snake": {},
    "format-2-cropped": {"env": channels_first_quiz()},  # saved in a folder called hidden=[4]
    "format-2-optimiser": {"env": channels_first_quiz(with_card=True), "optimizer": OPTIMIZER},
    "format-3-snake": {},
    "format-3-histograms": {},
    "format-3-network": {"env": Quiz(), "network": Table(2)},
}


@pytest.mark.suites
def test_stored_run_on_a_dict_of_xminigrid_keeps_its_inputs(tmp_path):
    import xminigrid
    from xminigrid.wrappers import DirectionObservationWrapper

    env = DirectionObservationWrapper(xminigrid.make("MiniGrid-Empty-5x5")[0])
    assert_acts_as_stored("format-3-direction", {"env": env})
    run = shutil.copytree(STORED / "format-3-direction", tmp_path / "run")
    resumed = jaxlife.resume_training(run, env=env)
    assert resumed.metrics[-1]["steps"] == 640
    assert_same(jaxlife.load_policy(run, env=env).weights, resumed.policy.weights)


@pytest.mark.parametrize("name", STOPPED)
def test_a_stored_agent_acts_as_it_did(name):
    assert_acts_as_stored(name, STOPPED[name])


def assert_acts_as_stored(name, components):
    then = json.loads((STORED / f"{name}.json").read_text())
    policy = jaxlife.load_policy(STORED / name, **components)
    observations = then["observations"]
    if "discrete" not in name and name != "format-1-snake":  # the later files list each part
        structure = jax.tree.structure(observation_of(policy.env, policy.env_params))
        observations = jax.tree.unflatten(structure, map(np.array, observations))
    assert_close(policy.q_values(observations), np.array(then["q_values"]), 1e-5)


@pytest.mark.parametrize("name", STOPPED)
@pytest.mark.extended
def test_a_stopped_run_goes_on(name, tmp_path):
    run, own = shutil.copytree(STORED / name, tmp_path / "run"), STOPPED[name]
    stored, resumed = jaxlife.load_policy(run, **own), jaxlife.resume_training(run, **own)
    assert [row["steps"] for row in resumed.metrics] == [160, 320, 480, 640]
    assert resumed.config.run.keep_best or differ(resumed.policy.weights, stored.weights)
    assert_close(resumed.policy.weights, stored.weights, 0.1 if "optimizer" in own else 0.05)
    assert json.loads((run / "config.json").read_text())["format_version"] == 4

    # The older checkpoint, still in its format, leads to the same end.
    shutil.rmtree(run / "checkpoints/640")
    assert_same(jaxlife.resume_training(run, **own).policy.weights, resumed.policy.weights)


def test_a_missing_setting_is_never_given_todays_default(copy):
    record = json.loads((copy / "config.json").read_text())
    for name in record["settings"]:
        rest = {key: x for key, x in record["settings"].items() if key != name}
        (copy / "config.json").write_text(json.dumps(record | {"settings": rest}))
        with pytest.raises(jaxlife.UsageError, match=f"no entry '{name}'"):
            jaxlife.load_policy(copy)
