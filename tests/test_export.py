"""ONNX files give the policy's Q-values. These need the `onnx` extra."""

import re

import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxlife
from jaxlife import export
from jaxlife.agents.loading import shipped_agents
from jaxlife.agents.playback import some_observations
from jaxlife.api import exporting
from tests.agents.test_frames import HiddenQuiz
from tests.helpers import QUICK, refusal
from tests.probes import Quiz
from tests.test_docs import ROOT

BRIEF = QUICK | {"steps": 1024, "final_games": 0, "n_step": 2, "candidates": 4}
TRAINED = {
    "vectors": {"env": "CartPole-v1"},
    "pictures": {"env": "Breakout-MinAtar"},
    "masked dict": {"env": HiddenQuiz()},
    "frames and histograms": {"env": HiddenQuiz(), "frames": 2, "objective": "hl_gauss"},
    "life": {"env": "life"},
}


@pytest.mark.onnx
@pytest.mark.parametrize("name", [*shipped_agents(), *TRAINED])
def test_the_file_gives_the_policys_values_for_a_batch_of_any_size(name, tmp_path):
    import onnxruntime

    if name in TRAINED:
        policy = jaxlife.train_agent(**BRIEF | TRAINED[name]).policy
    else:
        policy = jaxlife.load_policy(name)
    session = onnxruntime.InferenceSession(jaxlife.export_onnx(policy, tmp_path / "a.onnx"))
    seen = jax.tree.map(lambda x: x[-7:], some_observations(policy, games=3, moves=150))
    inputs = dict(zip((x.name for x in session.get_inputs()), jax.tree.leaves(seen), strict=True))
    np.testing.assert_allclose(session.run(None, inputs)[0], policy.q_values(seen), 0, 1e-4)


@pytest.mark.onnx
def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export.main(["life-unaided", "--out", "agent.onnx"])
    names = {}
    exec(
        re.search(r"```py\n(.*?)```", (ROOT / "docs/playing.md").read_text("utf-8"), re.S)[1], names
    )
    wanted = jaxlife.load_policy("life-unaided").q_values(names["windows"])
    np.testing.assert_allclose(names["q_values"], wanted, 0, 1e-4)


class CallsPython(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(jax.pure_callback(np.sin, x, x, vmap_method="sequential"))


@pytest.mark.onnx
def test_nothing_is_saved_that_cannot_be_converted_or_is_wrong(tmp_path, monkeypatch, capsys):
    out = tmp_path / "a.onnx"
    with pytest.raises(jaxlife.UsageError, match=r"cannot be converted .*callback"):
        jaxlife.export_onnx(jaxlife.train_agent(Quiz(), network=CallsPython(), **BRIEF), out)
    assert "script" in refusal(export.main, ["snake-cycle", "--out", out], capsys)
    run = exporting._run
    monkeypatch.setattr("jaxlife.api.exporting._run", lambda *args: run(*args) + 0.01)
    assert "differ by more than" in refusal(export.main, ["snake-best", "--out", out], capsys)
    assert not out.exists()


def test_without_the_extra_the_command_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "pip install '.[onnx]'" in refusal(export.main, ["snake-best"], capsys)
