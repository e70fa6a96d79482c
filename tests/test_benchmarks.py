"""The benchmarks' own code runs. Nothing here is timed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_gpu_plan_counts_a_real_training_program(monkeypatch):
    """A CPU stands in for the card. CI also runs it with the GPU's own compiler."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    import gpu_plan

    monkeypatch.setattr(gpu_plan, "absent_card", lambda: jax.devices("cpu")[0])
    counts, _ = gpu_plan.plan("Catch-bsuite", "pqn", 128, moves=32)
    assert counts["launches_in_evaluations"] > 32 and counts["env_operations_per_step"] > 50
    assert counts["launches"] > counts["launches_in_a_tick"] > 10
    assert counts["waits_between_ticks"] == 1
    assert counts["operations_per_step"] > 2 * 128 * 128  # acting alone, in its widest layer


def test_only_gathers_and_scatters_of_single_values_are_counted(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from hlo import scalar_moves

    def moves(table, places):
        single = jax.jit(lambda table: table[places, places])
        rows = table.at[places].set(table[places + 1])
        return rows.at[places, places].set(single(table) + single(rows))

    assert scalar_moves(jax.jit(moves).lower(np.eye(4), np.arange(3)).as_text()) == 3


def test_the_peers_lambda_returns_by_hand(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from pqn import lambda_returns

    rewards, next_values = np.float32([[1, 2, 3, 4], [10, 20, 30, 40]])
    found = lambda_returns(rewards, np.array([0, 1, 0, 0], bool), next_values, 0.5, 0.25)
    last = 4 + 0.5 * 40
    wanted = [1 + 0.5 * (0.75 * 10 + 0.25 * 2), 2, 3 + 0.5 * (0.75 * 30 + 0.25 * last), last]
    assert found.tolist() == wanted


@pytest.mark.extended
def test_the_accelerator_check_runs_on_a_cpu(tmp_path):
    out = tmp_path / "a.json"
    command = [sys.executable, BENCHMARKS / "check_accelerator.py", "--small", "--out", out]
    own = {n: x for n, x in os.environ.items() if n not in ("XLA_FLAGS", "JAX_NUM_CPU_DEVICES")}
    subprocess.run(command, check=True, env=own)
    assert [stage["passed"] for stage in json.loads(out.read_text()).values()] == [True] * 4
