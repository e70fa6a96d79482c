"""Whatever a run is doing, it can be stopped, and go on."""

import itertools
import os
import signal
import threading

import jax
import jax.numpy as jnp
import optax
import pytest

import jaxlife
from jaxlife.agents.evaluation import Request, evaluate_together, seating_for
from jaxlife.errors import Stopped
from jaxlife.primitives.pacing import Pacer
from jaxlife.runs import evaluator
from jaxlife.runs.trainer import Trainer
from jaxlife.storage.folder import RunFolder
from jaxlife.system import stops
from tests.helpers import QUICK, TINY_LIFE, assert_same, signal_at, without_timings
from tests.probes import Quiz


def test_a_stop_in_the_middle_of_a_long_row_changes_nothing(tmp_path, monkeypatch):
    settings = TINY_LIFE | {
        "log_every": 10**8,
        "checkpoint_every": None,
        "evaluations": 0,
        "final_games": 0,
    }
    unbroken, advance = jaxlife.train_agent(**settings), Trainer.advance

    def advance_and_stop(trainer):
        if trainer.ticks > 5:
            os.kill(os.getpid(), signal.SIGTERM)
        return advance(trainer)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(Trainer, "advance", advance_and_stop)
        jaxlife.train_agent(out=tmp_path, **settings)
    assert 0 < RunFolder(tmp_path).checkpoints()[-1].steps < 6400
    resumed = jaxlife.resume_training(tmp_path)
    assert_same(resumed.policy.weights, unbroken.policy.weights)
    assert without_timings(resumed.metrics) == without_timings(unbroken.metrics)


def test_calls_grow_to_a_second_and_no_further():
    pacer, lengths = Pacer(), []
    for seconds_a_round in (1e-3,) * 5 + (0.1, 5):
        pacer.note(pacer.rounds, pacer.rounds * seconds_a_round)
        lengths.append(pacer.rounds)
    assert lengths == [8, 64, 512, 1000, 1000, 10, 1]


def test_neither_training_nor_a_stop_waits_for_an_evaluation(life_run, tmp_path, monkeypatch):
    advance = Trainer.advance

    def advance_and_stop(trainer):
        if trainer.steps == 5120:
            os.kill(os.getpid(), signal.SIGTERM)
        return advance(trainer)

    with monkeypatch.context() as patch, pytest.raises(Stopped, match="at step 5,760"):
        patch.setattr(evaluator, "evaluate_together", lambda *args: args[-1].wait(60))
        patch.setattr(Trainer, "advance", advance_and_stop)
        jaxlife.train_agent(out=tmp_path, **TINY_LIFE)
    assert RunFolder(tmp_path).rows()[-1]["steps"] == 2560  # the next waits for its evaluation
    assert RunFolder(tmp_path).checkpoints()[-1].counters["waiting"] == [3200]
    resumed = jaxlife.resume_training(tmp_path)
    assert without_timings(resumed.metrics) == without_timings(life_run.metrics)
    assert RunFolder(tmp_path).rows() == resumed.metrics


def test_a_stop_does_not_wait_for_a_callback(tmp_path):
    def hanging(row):
        os.kill(os.getpid(), signal.SIGINT)
        raise AssertionError("the stop was put off")

    with pytest.raises(Stopped, match="at step 640"):
        jaxlife.train_agent(out=tmp_path, callback=hanging, **TINY_LIFE)


def test_a_stop_does_not_wait_for_the_compiler():
    over = threading.Event()

    def compiling():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        over.wait()

    with pytest.raises(Stopped), stops.listening():
        stops.in_background(compiling).result()
    over.set()


@pytest.mark.parametrize("error", [ConnectionError("no tracker"), StopIteration()], ids=repr)
def test_a_callback_that_raises_leaves_the_run_saved(error, life_run, tmp_path):
    def callback(row):
        if row["steps"] == 1280:
            raise error

    if isinstance(error, StopIteration):
        run = jaxlife.train_agent(out=tmp_path, callback=callback, **TINY_LIFE)
        assert (run.metrics[-1]["steps"], len(run.evaluations)) == (1280, 1)
    else:
        with pytest.raises(ConnectionError, match="no tracker"):
            jaxlife.train_agent(out=tmp_path, callback=callback, **TINY_LIFE)
    assert RunFolder(tmp_path).checkpoints()[-1].steps == 1280
    assert_same(jaxlife.resume_training(tmp_path).policy.weights, life_run.policy.weights)


@pytest.mark.extended
def test_any_state_and_the_users_own_parts_resume_exactly(tmp_path):
    def odd_state():
        keys = jax.random.key(1), jax.random.split(jax.random.key(2, impl="rbg"))
        numbers = jnp.zeros((0, 2)), jnp.bfloat16(1.5), True, 3, None
        return {"a.b": keys, "a": {"b": numbers}, "c/d e": {4: jnp.uint16(7)}}

    own = {
        "env": Quiz(extra=odd_state),
        "optimizer": optax.chain(
            optax.add_noise(1e-4, 0.5, 0), optax.rmsprop(optax.linear_schedule(0.01, 0, 300))
        ),
        "loss": optax.log_cosh,
        "exploration": lambda key, values, epsilon: jax.random.categorical(key, values / epsilon),
    }
    settings = {name: x for name, x in QUICK.items() if name != "learning_rate"}
    unbroken = jaxlife.train_agent(**own, **settings)
    assert unbroken.summary()["agent"]["return"]["mean"] == 1
    with pytest.raises(Stopped):
        jaxlife.train_agent(out=tmp_path, callback=signal_at(1024), **own, **settings)
    with pytest.raises(jaxlife.UsageError, match="`optimizer=`"):
        jaxlife.resume_training(tmp_path, env=own["env"])
    assert_same(jaxlife.resume_training(tmp_path, **own).policy.weights, unbroken.policy.weights)
    assert_same(jaxlife.load_policy(tmp_path, env=own["env"]).weights, unbroken.policy.weights)


def test_the_best_weights_outlast_a_stop_in_their_evaluation_and_the_loss_of_their_file(
    tmp_path, monkeypatch
):
    # A rate that never falls makes the results wander, so the best are not the last.
    wild = {"keep_best": True, "evaluations": 10, "learning_rate": 0.3, "final_learning_share": 1}
    unbroken = jaxlife.train_agent(**TINY_LIFE | wild)
    results = [row["eval_return"] for row in unbroken.metrics if "eval_return" in row]
    assert len(results) == 10 and max(results) > results[-1]
    request = Request(unbroken.policy, 20, evaluator.PERIODIC_SEED)
    assert evaluate_together([request], seating_for(unbroken.policy, 20))[0].merit() == max(results)

    def stopping_at_the_best(*args):
        evaluations = evaluate_together(*args)
        if evaluations[0].merit() == max(results):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            args[-1].wait(60)  # until the run has abandoned it
        return evaluations

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(evaluator, "evaluate_together", stopping_at_the_best)
        jaxlife.train_agent(out=tmp_path, **TINY_LIFE | wild)
    for _ in range(2):
        run = jaxlife.resume_training(tmp_path)
        assert without_timings(run.metrics) == without_timings(unbroken.metrics)
        assert_same(jaxlife.load_policy(tmp_path).weights, unbroken.policy.weights)
        (tmp_path / "weights.safetensors").unlink()


@pytest.mark.extended
def test_a_new_run_starts_from_anothers_weights_and_then_needs_it_no_more(copy, life_run, tmp_path):
    brief = {
        name: x for name, x in TINY_LIFE.items() if name not in ("env", "size", "sight", "hidden")
    }
    with pytest.raises(Stopped):
        jaxlife.train_agent(
            init_from=copy,
            out=tmp_path / "new",
            density=0.2,
            learning_rate=1e-30,
            callback=signal_at(640),
            **brief,
        )
    copy.rename(tmp_path / "gone")
    run = jaxlife.resume_training(tmp_path / "new")
    assert_same(
        run.policy.weights["params"]["Dense_0"], life_run.policy.weights["params"]["Dense_0"]
    )
    assert (run.config.game.size, run.config.game.density) == (12, 0.2)
    assert run.metrics[0]["epsilon"] == pytest.approx(run.config.learner.epsilon_end)


def test_what_a_callback_adds_is_logged_and_can_be_plotted(tmp_path):
    def callback(row):
        row |= {"mine": jnp.float32(row.pop("steps")), "note": "text", "where": tmp_path}

    run = jaxlife.train_agent(out=tmp_path, callback=callback, **TINY_LIFE)
    assert RunFolder(tmp_path).rows() == run.metrics
    assert all(row["mine"] == row["steps"] and row["note"] == "text" for row in run.metrics)
    (line,) = jaxlife.plot_runs([tmp_path], measure="mine").axes[0].lines
    assert list(line.get_ydata()) == list(line.get_xdata())


def test_steps_take_over_smoothly_from_a_budget_of_time(tmp_path):
    settings = TINY_LIFE | {"seconds": 1000, "evaluations": 0, "epsilon_fraction": 0.5}
    with pytest.raises(Stopped):
        jaxlife.train_agent(out=tmp_path, callback=signal_at(3200), **settings)
    with pytest.raises(Stopped):
        jaxlife.resume_training(tmp_path, steps=9600, callback=signal_at(4480))
    epsilons = [row["epsilon"] for row in jaxlife.resume_training(tmp_path).metrics]
    assert (epsilons[4] > 0.95, epsilons[-1]) == (True, pytest.approx(0.02))
    assert all(0 <= a - b < 0.21 for a, b in itertools.pairwise(epsilons))


@pytest.mark.extended
def test_optimisers_get_the_loss_and_the_tree_of_params_itself():
    def labels(params):
        return {name: name == "Dense_0" for name in params}

    plateau = optax.chain(optax.adam(0.01), optax.contrib.reduce_on_plateau(patience=1000))
    optimizer = optax.partition({False: plateau, True: optax.set_to_zero()}, labels)
    settings = {name: x for name, x in QUICK.items() if name != "learning_rate"}
    settings["layer_norm"] = False
    params = jaxlife.train_agent(Quiz(), optimizer=optimizer, **settings).policy.weights["params"]
    assert [bool(layer["bias"].any()) for layer in params.values()] == [False, True, True]
