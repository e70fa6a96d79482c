"""Real processes: killed at random, and training together."""

import os
import random
import signal
import socket
import subprocess
import sys
import time

import pytest
from safetensors.numpy import load_file

import jaxlife
from jaxlife.storage.folder import RunFolder
from tests.helpers import TINY_LIFE, assert_same, flags, rows_in, several_devices, without_timings

TRAIN = [sys.executable, "-m", "jaxlife.train"]


@pytest.mark.extended
def test_a_command_killed_at_random_moments_ends_as_an_unbroken_one(tmp_path, kills=2):
    settings = TINY_LIFE | {"steps": 12_800 * (1 + kills)}
    unbroken, run = jaxlife.train_agent(**settings), tmp_path / "run"
    command, moments = [*TRAIN, *flags(settings), "--out", run], random.Random(0)
    for kill in range(kills):
        process = subprocess.Popen(command)
        # Wait until it is well under way, so that the kill meets a chunk, a row or a save.
        while not any(row["steps"] > 12_800 * kill + 3200 for row in rows_in(run)):
            assert process.poll() is None
            time.sleep(0.01)
        time.sleep(moments.uniform(0, 0.1))
        process.kill()
        assert process.wait() == -9
        command = [*TRAIN, "--resume", run]
    subprocess.run(command, check=True)
    assert_same(jaxlife.load_policy(run).weights, unbroken.policy.weights)
    assert without_timings(rows_in(run)) == without_timings(unbroken.metrics)


ONE_OF_TWO = """
import sys
from jaxlife import train
launch, given = train.parse(sys.argv[2:])
train.join_other_hosts(launch)
import jaxlife, safetensors.numpy, jax
from jaxlife.storage.formats import by_name
jaxlife.train_agent(out=launch.out, **given)
weights = jax.device_get(jaxlife.resume_training(launch.out).policy.weights)
safetensors.numpy.save_file(by_name(weights), sys.argv[1] + "/weights.safetensors")
"""


@pytest.mark.extended
@several_devices
def test_two_processes_train_one_agent(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = TINY_LIFE | {"devices": 2}
    shared = flags(settings | {"coordinator": address, "num_processes": 2, "out": tmp_path / "run"})
    own = [tmp_path / name for name in "ab"]
    processes = []
    for index, folder in enumerate(own):
        folder.mkdir()
        command = [sys.executable, "-c", ONE_OF_TWO, folder, *shared, "--process-id", str(index)]
        processes.append(
            subprocess.Popen(
                command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "1", "JAX_PLATFORMS": "cpu"}
            )
        )
    try:
        assert [process.wait(240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for folder in own:
        assert_same(*(load_file(x / "weights.safetensors") for x in (folder, tmp_path / "run")))
    in_one_process = jaxlife.train_agent(**settings)
    assert without_timings(rows_in(tmp_path / "run")) == without_timings(in_one_process.metrics)


@pytest.mark.extended
def test_a_process_that_waits_for_the_others_hears_sigterm(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    place = {"coordinator": "{}:{}".format(*address), "num_processes": 2, "process_id": 0}
    process = subprocess.Popen([*TRAIN, *flags(place), "--out", tmp_path / "run"])
    try:
        for _ in range(600):
            with socket.socket() as caller:
                if caller.connect_ex(address) == 0:
                    break
            time.sleep(0.1)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    finally:
        process.kill()


@pytest.mark.extended
def test_a_run_whose_output_is_no_longer_read_is_saved(tmp_path):
    command = [
        *TRAIN,
        *flags(TINY_LIFE | {"steps": 10**9, "evaluations": 10**6}),
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(120) == 1
    assert RunFolder(tmp_path).checkpoints()[-1].steps >= rows_in(tmp_path)[-1]["steps"]


@pytest.mark.extended
def test_a_damaged_entry_of_the_compile_cache_is_mended(tmp_path):
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def evaluate():
        command = [sys.executable, "-m", "jaxlife", "evaluate", "life-random", "--episodes", "4"]
        return subprocess.run(command, env=os.environ | cache, capture_output=True, check=True)

    first = evaluate()
    (entry,) = tmp_path.glob("jit_play_tables-*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    second = evaluate()
    assert (second.stdout, second.stderr) == (first.stdout, b"")
    assert entry.stat().st_size > 1000


@pytest.mark.extended
def test_gymnasiums_subprocesses_work_if_spawned_and_say_so_if_forked():
    code = """
import gymnasium, jaxlife.envs
def first(context):
    options = {"vectorization_mode": "async", "vector_kwargs": {"context": context}}
    return gymnasium.make_vec("jaxlife/Snake-v0", 1, **options).reset(seed=0)[0]
print(first("spawn").shape)
first("fork")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=240)
    assert done.stdout == "(1, 11)\n"
    assert "context='spawn'" in done.stderr.partition("UsageError")[2]


@pytest.mark.extended
def test_an_error_while_tracing_ends_the_process_with_that_error():
    code = """
import jaxlife
def loss(predictions, targets):
    assert len(targets) == 5, "my own fault"
    return predictions - targets
jaxlife.train_agent("snake", loss=loss, obstacles=9)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=240)
    assert (done.returncode, "\nAssertionError: my own fault\n" in done.stderr) == (1, True)
