"""Update rules, against targets worked out by hand and envs whose values are known."""

import math

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax
from scipy.stats import norm

import jaxlife
from jaxlife import objectives, train
from jaxlife.dqn.networks import get_bin_values
from jaxlife.dqn.replay import Transitions
from jaxlife.errors import Stopped, TrainingError
from tests.dqn.test_learner import CHAIN, DEVICES, FORK, PROBE, learn, q_table
from tests.helpers import assert_close, assert_same, signal_at, without_timings
from tests.probes import Table, TableEnv

ONLINE, TARGET = np.float32([[1, 2, 3], [7, 1, 8]]), np.float32([[4, 3.9, 9], [3, 6, 9]])


def seen(place, *masks):
    return {"place": np.full(len(masks), place), "action_mask": np.array(masks, bool)}


# An ordinary or cut-off step, one with a mask on both sides, an ending, and one to a dead end.
BATCH = Transitions(
    observations=seen(0, [1, 1, 1], [1, 1, 0], [1, 1, 0], [1, 1, 1]),
    actions=np.array([0, 1, 0, 2]),
    returns=np.float32([1, 1, 2, 0]),
    discounts=np.float32([0.5, 0.5, 0, 0.5]),
    next_observations=seen(1, [1, 1, 1], [1, 1, 0], [1, 1, 1], [0, 0, 0]),
    weights=np.ones(4),
)


def look_up(table, observations):
    return jnp.asarray(table)[observations["place"]]


def targets_of(rule, **options):
    return rule(look_up, ONLINE, TARGET, BATCH, lambda _, targets: targets, **options)[0]


@pytest.mark.parametrize(
    ("double", "targets"), [(False, [5.5, 4, 2, 4.5]), (True, [5.5, 2.5, 2, 4.5])]
)
def test_dqn_by_hand(double, targets):
    assert targets_of(objectives.dqn, double=double).tolist() == targets
    errors = np.array(targets) - [1, 2, 1, 3]
    for loss, wanted in (
        ("squared", errors**2),
        ("huber", np.where(errors > 1, errors - 0.5, errors**2 / 2)),
    ):
        losses, _ = objectives.dqn(look_up, ONLINE, TARGET, BATCH, objectives.LOSSES[loss], double)
        assert_close(losses, wanted)


def test_advantage_learning_by_hand():
    found = targets_of(objectives.advantage_learning, alpha=0.5, largest_gap=2)
    assert_close(found, np.array([5.5 - 2 / 2, 4 - 0.1 / 2, 2, 4.5]))


def test_munchausen_by_hand_and_at_zero_temperature():
    def soft(*values):
        return 2 * math.log(sum(math.exp(x / 2) for x in values))

    wanted = [
        1 - 0.5 * 3 + 0.5 * soft(3, 6, 9),
        1 - 0.5 * (soft(4, 3.9) - 3.9) + 0.5 * soft(3, 6),
        2 - 0.5 * (soft(4, 3.9) - 4),
        0 - 0.5 * (soft(4, 3.9, 9) - 9) + 0.5 * soft(3, 6, 9),
    ]
    numbers = {"alpha": 0.5, "largest_gap": 3}
    assert_close(targets_of(objectives.munchausen, temperature=2, **numbers), np.array(wanted))
    cold = targets_of(objectives.munchausen, temperature=1e-3, **numbers)
    assert_close(cold, targets_of(objectives.advantage_learning, **numbers))


@pytest.mark.parametrize("smoothing", [0.01, 0.75, 4])
def test_histogram_targets_have_the_target_as_their_mean(smoothing):
    bin_values = get_bin_values(np.linspace(-4.6, 4.6, 52, dtype=np.float32))
    targets = np.float32([0, 0.01, -0.3, 1, 9.9, 12, -50, 89, bin_values[0]])
    histograms = np.asarray(objectives.make_histograms(targets, bin_values, smoothing))
    assert (histograms >= 0).all()
    assert_close(histograms.sum(1), np.ones(len(targets)))
    assert_close(histograms @ bin_values, targets, 1e-3)
    assert_close(histograms[0], np.diff(norm.cdf(np.arange(52), 25.5, smoothing)))


def test_hl_gauss_by_hand():
    edges = np.linspace(-2.2, 2.2, 7)
    logits = np.random.default_rng(0).normal(size=(4, 3, 6))

    def apply(table, observations, method=None):
        return (logits, edges) if method else look_up(table, observations)

    losses, figures = objectives.hl_gauss(apply, ONLINE, TARGET, BATCH, smoothing=1e-3)
    bin_values = np.expm1([1.1 / 3, 1.1, 5.5 / 3])
    for row, target in enumerate([5.5, 4, 2, 4.5]):  # without smoothing, a target is two-hot
        probabilities = [np.interp(target, bin_values, one_hot) for one_hot in np.eye(3)]
        expected = -(probabilities * log_softmax(logits[row, BATCH.actions[row]])[3:]).sum()
        assert losses[row] == pytest.approx(expected, rel=1e-4)
    assert figures["clipped_targets"].tolist() == [True, False, False, False]


@pytest.mark.extended
def test_hl_gauss_solves_a_corridor_without_inflating_its_values():
    corridor = [[(max(i - 1, 0), 0), (i + 1, 0) if i < 10 else (-1, 1)] for i in range(11)]
    settings = {"objective": "hl_gauss", "steps": 200_000, "evaluations": 0, "final_games": 1}
    run = jaxlife.train_agent(TableEnv(corridor), **settings)
    assert run.evaluations[0].means()["return"] == 1
    assert_close(q_table(run.policy)[:, 1] / 0.1, 0.99 ** np.arange(10, -1, -1), 0.01)


@pytest.mark.parametrize("objective", ["hl_gauss", pytest.param("dqn", marks=pytest.mark.extended)])
def test_value_beyond_the_bins_stops_the_run(objective):
    settings = PROBE | {"hidden": (16,), "bins": 51, "progress": False}
    with pytest.raises(TrainingError, match="largest_value"):
        jaxlife.train_agent(TableEnv([[(-1, 200), (-1, 400)]]), objective=objective, **settings)


@pytest.mark.parametrize(
    ("objective", "name", "value"),
    [
        ("munchausen", "temperature", 0),
        ("munchausen", "temperature", -1),
        ("advantage_learning", "largest_gap", -1),
        ("advantage_learning", "alpha", 1.5),
        ("hl_gauss", "smoothing", 0),
    ],
)
def test_objective_number_out_of_range_is_refused_by_name(objective, name, value):
    for settings in ({name: value}, {"sweep": {name: (0.5, value)}}):
        with pytest.raises(jaxlife.UsageError, match=f"{name} is {value}"):
            jaxlife.configure("snake", objective=objective, **settings)


def test_advantage_learning_widens_the_gaps_by_what_theory_says_for_each_swept_alpha():
    # The best values stay 2 and 4, and each gap grows by 1 / (1 - alpha).
    run = learn(FORK, objective="advantage_learning", largest_gap=99, sweep={"alpha": (0, 0.5)})
    for policy, wanted in zip(run.policies, ([[2, 1], [-2, 4]], [[2, 0], [-8, 4]]), strict=True):
        assert_close(q_table(policy), np.array(wanted), 0.1)
    assert [row["action_gap"] for row in run.metrics[-2:]] == pytest.approx([4 / 3, 8 / 3], rel=0.2)


@pytest.mark.extended
def test_munchausen_finds_the_same_gaps_when_it_is_cold():
    run = learn(FORK, objective=objectives.munchausen, alpha=0.5, largest_gap=99)
    assert_close(q_table(run.policy), np.array([[2, 0], [-8, 4]]), 0.1)
    assert (run.config.learner.objective, run.custom) == ("munchausen", ["env", "network"])


def test_hl_gauss_finds_the_values_through_a_time_limit():
    settings = PROBE | {"hidden": (16,), "max_steps_in_episode": 3, "progress": False}
    run = jaxlife.train_agent(TableEnv([[(1, -5)], [(1, 1)]]), objective="hl_gauss", **settings)
    assert_close(q_table(run.policy), np.array([[-4], [2]]), 0.15)


def test_mean_q_and_the_gradients_norm_are_logged():
    frozen = {"learning_rate": 1e-30, "polyak": 1, "log_every": 12_000}
    run = learn([[(-1, 3)]], **frozen)
    value, row = q_table(run.policy).item(), run.metrics[-1]
    assert (row["mean_q"], row["gradient_norm"]) == pytest.approx((value, 2 * (3 - value)), 1e-4)


def one_step(apply, weights, target_weights, batch, *, bonus=0.0):
    """Ignores all but the first step, whose reward it raises."""
    first = batch.first_step._replace(returns=batch.first_step.returns + bonus)
    figures = {"legal": batch.legal.sum(1) + batch.next_legal.sum(1), "twice": 2 * bonus}
    return objectives.dqn(apply, weights, target_weights, first)[0], figures


def test_a_users_rule_is_recorded_swept_logged_and_resumed_exactly(tmp_path):
    settings = {"objective": one_step, "sweep": {"bonus": (0, 1)}, "n_step": 3, "steps": 12_000}
    settings |= {"candidates": 4, "devices": DEVICES, "log_every": 1200, "learning_rate": 0.1}
    unbroken = learn(CHAIN, **settings)
    assert_close(
        [q_table(x).ravel() for x in unbroken.policies],
        [np.array([4, 6, 8]), np.array([5.75, 7.5, 9])],
        0.05,
    )
    assert [(row["legal"], row["twice"]) for row in unbroken.metrics[-2:]] == [(2, 0), (2, 2)]

    with pytest.raises(Stopped):
        learn(CHAIN, out=tmp_path, callback=signal_at(2400), **settings)
    own = {"env": TableEnv(CHAIN), "network": Table(1)}
    with pytest.raises(jaxlife.UsageError, match="`objective=`"):
        jaxlife.resume_training(tmp_path, **own)
    resumed = jaxlife.resume_training(tmp_path, objective=one_step, **own)
    assert without_timings(resumed.metrics) == without_timings(unbroken.metrics)
    assert_same(
        jaxlife.load_policy(tmp_path / "members/1", **own).weights, unbroken.policies[1].weights
    )
    lines = jaxlife.plot_runs([tmp_path], measure="twice").axes[0].lines
    assert {line.get_label()[-7:]: line.get_ydata()[-1] for line in lines} == {
        "bonus=0": 0,
        "bonus=1": 2,
    }


def test_a_built_in_rules_numbers_are_flags():
    given = train.parse(
        ["--objective", "munchausen", "--temperature", "0.1", "--sweep", "alpha=0.5,0.9"]
    )[1]
    config = jaxlife.configure(**given)
    assert config.member(1).objective_numbers == {
        "alpha": 0.9,
        "temperature": 0.1,
        "largest_gap": 1,
    }
    assert jaxlife.configure(**config.member(1).flat()) == config.member(1)
    with pytest.raises(jaxlife.UsageError, match="unknown setting"):
        jaxlife.configure(temperature=0.1)


def zeros(batch):
    return jnp.zeros_like(batch.returns)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"objective": lambda apply, weights, batch: 0}, "It is called as"),
        ({"objective": lambda a, w, t, batch: zeros(batch)}, "a dict of figures"),
        ({"objective": lambda a, w, t, batch: (zeros(batch).mean(), {})}, "a loss for each"),
        ({"objective": lambda a, w, t, batch: (zeros(batch), {"loss": 1.0})}, "cannot be called"),
        ({"objective": lambda a, w, t, batch: (zeros(batch), {"x": batch.legal})}, "one number"),
        ({"objective": lambda a, w, t, batch, *, gamma=1: 0}, "gamma is already a setting"),
        ({"objective": lambda a, w, t, batch, *, mine: 0}, "needs mine"),
        ({"objective": lambda a, w, t, batch, *, n=3: jnp.zeros(n)}, "cannot set a shape"),
        ({"objective": one_step, "bonus": "much"}, "bonus is 'much'"),
        ({"objective": one_step, "double": True}, "double would have no effect"),
        ({"objective": one_step, "loss": optax.log_cosh}, "loss would have no effect"),
        ({"objective": "custom"}, "`objective=`"),
        ({"objective": "hl_gauss", "env": "life", "preset": "default"}, "no histograms"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_rule_is_refused_in_words(settings, cause):
    with pytest.raises(jaxlife.UsageError, match=cause):
        jaxlife.train_agent(**{"env": "snake", "preset": "classic"} | settings)
