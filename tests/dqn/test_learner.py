import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlife
from jaxlife.config import Config
from jaxlife.config.own import Own
from jaxlife.dqn import replay, schedules
from jaxlife.dqn.learner import Numbers
from jaxlife.dqn.networks import QNetwork
from jaxlife.dqn.observations import Part
from jaxlife.dqn.tally import Tally
from jaxlife.errors import TrainingError
from jaxlife.runs.trainer import Trainer
from jaxlife.settings.agent import NetworkSettings
from tests.helpers import TINY_LIFE, assert_close, assert_same, differ, keys
from tests.probes import Table, TableEnv

PROBE = {
    "steps": 24_000,
    "num_envs": 16,
    "batch_size": 64,
    "update_every": 16,
    "buffer_size": 1000,
    "learning_starts": 64,
    "learning_rate": 0.03,
    "gamma": 0.5,
    "epsilon_end": 1.0,
    "epsilon_hold": 1,
    "n_step": 1,
    "candidates": 1,
    "anneal_bias": False,
    "reward_scale": 1,
    "evaluations": 0,
    "final_games": 0,
}
DEVICES = min(2, jax.device_count())
FORK = [[(1, 0), (-1, 1)], [(-1, -2), (-1, 4)]]
CHAIN = [[(1, 1)], [(2, 2)], [(-1, 8)]]


def q_table(policy):
    return np.array([policy.q_values(row) for row in np.eye(len(policy.env.rewards))])


def trainer_of(moves, **settings):
    env, config = TableEnv(moves), {"env": "custom", "preset": "default"} | PROBE | settings
    return Trainer(Config.from_flat(config), Own(env, network=Table(env.num_actions)))


def learn(moves, **settings):
    env = TableEnv(moves)
    usual = {name: x for name, x in PROBE.items() if name not in settings.get("sweep", ())}
    return jaxlife.train_agent(
        env, network=Table(env.num_actions), progress=False, **usual | settings
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"double": False, "loss": "squared", "polyak": 1.0, "target_every": 25},
        {"double": True, "loss": "huber", "polyak": 0.1, "devices": DEVICES, "candidates": 4},
    ],
    ids=str,
)
def test_finds_the_optimal_values_from_random_play(settings):
    assert_close(q_table(learn(FORK, **settings).policy), np.array([[2, 1], [-2, 4]]), 0.02)


def test_the_built_in_network_finds_them_too():
    run = jaxlife.train_agent(TableEnv(FORK), hidden=(16,), progress=False, **PROBE)
    assert_close(q_table(run.policy), np.array([[2, 1], [-2, 4]]), 0.05)


@pytest.mark.parametrize(("n_step", "limit"), [(1, 2), (4, 3)])
def test_a_time_limit_is_not_death_and_the_next_game_is_not_bootstrapped_from(n_step, limit):
    # Place 1 pays 1 for ever, so it is worth 2; the start, where each new game begins, far less.
    run = learn([[(1, -5)], [(1, 1)]], n_step=n_step, max_steps_in_episode=limit)
    assert_close(q_table(run.policy), np.array([[-4], [2]]), 0.02)
    assert (run.metrics[-1]["return"], run.metrics[-1]["length"]) == (limit - 6, limit)


def test_stored_targets_bootstrap_through_a_time_limit_from_the_last_observation():
    fresh = {"stored_targets": True, "buffer_size": 256, "n_step": 2}
    run = learn([[(1, -5)], [(1, 1)]], max_steps_in_episode=2, **fresh)
    assert_close(q_table(run.policy), np.array([[-4], [2]]), 0.02)


@pytest.mark.extended
def test_the_pqn_preset_finds_the_values_of_a_chain():
    settings = {"gamma": 0.5, "reward_scale": 1, "steps": 40_000, "learning_rate": 1e-3}
    quiet = {"evaluations": 0, "final_games": 0, "progress": False}
    run = jaxlife.train_agent(TableEnv(CHAIN), "pqn", **settings | quiet)
    assert_close(q_table(run.policy), np.array([[4], [6], [8]]), 0.05)


def test_n_step_returns_stop_at_the_end_and_rewards_are_shaped_only_for_learning():
    sweep = {
        "reward_scale": (1, 0.5),
        "reward_floor": (-9, 1.5),
        "reward_ceiling": (9, 4),
        "gamma": (0.5, 0.9),
    }
    run = learn(CHAIN, n_step=2, sweep=sweep, loss="huber")
    for member, policy in zip(run.config.members(), run.policies, strict=True):
        s = member.learner
        a, b, c = np.clip([1, 2, 8], s.reward_floor, s.reward_ceiling) * s.reward_scale
        expected = [[a + s.gamma * b + s.gamma**2 * c], [b + s.gamma * c], [c]]
        assert_close(q_table(policy), np.array(expected), 0.02)
    assert {row["return"] for row in run.metrics} == {11}
    assert np.mean([row["reward_per_step"] for row in run.metrics]) == pytest.approx(11 / 3)


def test_only_a_penalty_that_ends_the_game_gets_the_penalty_scale():
    moves = [[(1, -1), (-1, 1)], [(-1, -2), (-1, 4)]]
    assert_close(q_table(learn(moves, penalty_scale=1.5).policy), np.array([[1, 1], [-3, 4]]), 0.02)


def test_targets_come_from_the_target_network_unless_there_is_none():
    # A Polyak share of 0 keeps it as it began, so the first step is valued by those weights.
    trainer = trainer_of(CHAIN, polyak=0, learning_rate=0.1, final_learning_share=0, steps=8000)
    trainer.start()
    first = q_table(trainer.policies()[0])
    while trainer.progress < 1:
        trainer.advance()
    expected = [1 + first[1] / 2, 2 + first[2] / 2, [8]]
    assert_close(q_table(trainer.policies()[0]), np.array(expected), 0.02)
    alone = learn(CHAIN, target_network=False, n_step=2, td_lambda=0.5)
    assert_close(q_table(alone.policy), np.array([[4], [6], [8]]), 0.03)


def test_priorities_reach_the_learners_batches():
    for candidates, share in ((1, 1 / 16), (16, 1)):
        learner = trainer_of(CHAIN, candidates=candidates, batch_size=512).learner
        ring = replay.empty(learner.codec, learner.settings.replay_rows, 16)
        ring = ring._replace(steps=ring.steps.at[:, 3].set(replay.Steps(0, 100, 0, 0, 0).packed()))
        clock = schedules.clock_at(learner.settings, 1600, 0, 0, 0)
        batch = jax.jit(learner.sample)(ring, jax.random.key(0), clock, Numbers())
        assert (batch.returns == 100).mean() == pytest.approx(share, abs=0.03)


def test_under_a_plain_jit_each_update_is_as_long_as_the_falling_rate_says():
    # The error never changes its sign, and under a Huber loss Adam then moves by the rate itself.
    trainer = trainer_of([[(-1, 1000)]], loss="huber", learning_starts=0)
    learner, params = trainer.learner, trainer.task.params
    numbers = Numbers(learning_rate=1.0, final_learning_share=0.25)
    state, run = jax.jit(learner.init)(np.uint32([0, 1]), params), jax.jit(learner.run)
    tally, values = Tally(*jnp.zeros((2, len(learner.tallied)))), []
    for tick in range(6):
        clock = schedules.clock_at(learner.settings, 16 * tick, 0, 0.2, tick)
        state, tally = run(state, tally, numbers, params, clock, 1)
        values += [x.item() for x in jax.tree.leaves(state.agent.weights)]
    assert np.diff(values) == pytest.approx([0.85, 0.7, 0.55, 0.4, 0.25], rel=1e-3)
    assert dict(zip(learner.tallied, tally.sums.tolist(), strict=True))["games"] == 96


def test_a_tally_goes_on_counting_where_a_float32_sum_stops():
    tally = Tally(jnp.float32([2**24]), jnp.float32([0]))
    assert jax.lax.fori_loop(0, 1000, lambda _, t: t.add([1.0]), tally).sums == 2**24 + 1000


def test_epsilon_is_the_chance_of_a_random_action():
    run = learn([[(-1, 0), (-1, 1)]], sweep={"epsilon_end": (0, 0.5, 1)})
    returns = np.array([row["return"] for row in run.metrics]).reshape(-1, 3)[-40:].mean(0)
    assert returns == pytest.approx([1, 0.75, 0.5], abs=0.02)


def test_epsilon_can_follow_the_games_finished():
    run = learn(CHAIN, epsilon_games=3000, epsilon_end=0.0, devices=DEVICES)
    games = np.cumsum([row["games"] for row in run.metrics])
    assert [row["epsilon"] for row in run.metrics] == pytest.approx(
        np.maximum(0, 1 - games / 3000), abs=1e-6
    )


def test_the_target_network_moves_when_and_as_far_as_it_should():
    sweep = {"polyak": (0.25,), "max_gradient_norm": (1e30, 1e-12)}
    trainer = trainer_of(FORK, sweep=sweep, target_every=3, log_every=16, learning_starts=0)
    trainer.start()
    first = target = jax.device_get(trainer.state.agent.weights)
    for updates in range(8):  # the first step of the envs earns none
        trainer.advance()
        agent = jax.tree.map(np.array, trainer.state.agent)
        if updates and updates % 3 == 0:
            target = jax.tree.map(lambda t, w: 0.75 * t + 0.25 * w, target, agent.weights)
        assert_close(agent.target_weights, target, 1e-6)
    free, clipped = abs(jax.tree.leaves(agent.weights)[0] - jax.tree.leaves(first)[0]).max((1, 2))
    assert clipped < free / 100


def test_a_loss_that_turns_nan_stops_the_run():
    with pytest.raises(TrainingError, match=r"NaN.*learning_rate"):
        learn(FORK, loss="squared", reward_scale=1e30)


def test_network_options_compute_what_they_say():
    settings = NetworkSettings(
        hidden=(5,), input_activation="sigmoid", layer_norm=True, dueling=True
    )
    network, x = (
        QNetwork(settings, 3, (Part((4, 4), float, scale=0.5, window=(slice(1, 3),) * 2),)),
        np.random.default_rng(0).normal(size=(4, 4, 4)),
    )
    weights = jax.jit(network.init)(jax.random.key(0), x)
    first, last = (np.asarray(weights["params"][f"Dense_{i}"]["kernel"]) for i in range(2))
    hidden = 1 / (1 + np.exp(-x[:, 1:3, 1:3].reshape(4, 4) / 2)) @ first
    outputs = (
        np.maximum((hidden - hidden.mean(1, keepdims=True)) / hidden.std(1, keepdims=True), 0)
        @ last
    )
    expected = outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdims=True)
    with jax.default_matmul_precision("highest"):
        assert_close(jax.jit(network.apply)(weights, x), expected, 1e-3)


def test_bfloat16_computes_coarsely_but_keeps_float32_weights():
    x = np.random.default_rng(0).normal(size=(4, 9))
    fine, coarse = (
        QNetwork(NetworkSettings(precision=p), 3, (Part((9,), float),))
        for p in ("float32", "bfloat16")
    )
    weights = jax.jit(coarse.init)(jax.random.key(0), x)
    assert_same(weights, jax.jit(fine.init)(jax.random.key(0), x))
    values = [jax.jit(network.apply)(weights, x) for network in (fine, coarse)]
    assert values[1].dtype == np.float32
    assert differ(*values)
    assert_close(*values, 0.05)


def test_symmetry_reaches_the_learners_batches():
    board = np.random.default_rng(0).integers(2, size=(1, 8, 8), dtype=np.uint8)
    for symmetry, boards_seen in ((False, 1), (True, 8)):
        settings = TINY_LIFE | {"symmetry": symmetry, "batch_size": 128}
        learner = Trainer(jaxlife.configure(**settings)).learner
        ring = replay.empty(learner.codec, learner.settings.replay_rows, TINY_LIFE["num_envs"])
        ring = ring._replace(observations=ring.observations | learner.codec.encode(board))
        clock = schedules.clock_at(learner.settings, 640, 0, 0, 0)
        batch = jax.jit(learner.sample)(ring, jax.random.key(0), clock, Numbers())
        assert len(np.unique(batch.observations, axis=0)) == boards_seen


@pytest.mark.parametrize("hold", [1, 16])
def test_each_env_holds_its_random_draws_for_its_own_spell_and_epsilon_stays_true(hold):
    learner, ticks = (
        trainer_of(FORK, epsilon_hold=hold, num_envs=5).learner,
        np.arange(16_000, dtype=np.uint32),
    )
    key, prefer_first = jax.random.key(5), np.float32([[1, 0]] * 5)
    actions = np.array(
        jax.vmap(lambda tick: learner.act(key, tick, None, prefer_first, 0.6))(ticks)
    )
    assert_close(actions.mean(0), np.full(5, 0.3), 0.05)
    spells = [np.gcd.reduce(1 + np.flatnonzero(np.diff(own))) for own in actions.T]
    assert spells == ([1, 2, 4, 8, 16] if hold == 16 else [1] * 5)
    assert abs(np.corrcoef(actions.T) - np.eye(5)).max() < 0.1


def test_a_spread_gives_each_env_its_own_epsilon():
    learner = trainer_of(FORK, epsilon_spread=8, num_envs=3).learner
    act = jax.vmap(lambda key: learner.act(key, 0, None, np.float32([[1, 0]] * 3), 0.5))
    assert_close(2 * act(keys(0, 40_000)).mean(0), 0.5 ** np.array([1 / 4, 1, 4]), 0.02)


def test_lambda_returns_bootstrap_from_the_best_action_and_not_the_one_taken():
    # Play is random. Half of the first step's target is the best value that follows, 4, and half
    # the mean reward that followed, 1.
    run = learn(FORK, n_step=2, td_lambda=0.5, loss="squared", final_learning_share=0)
    assert_close(q_table(run.policy), np.array([[0.5 * (4 + 1) / 2, 1], [-2, 4]]), 0.1)


def test_in_training_an_env_holds_its_random_action_for_its_spell():
    trainer = trainer_of(FORK, epsilon_hold=16, log_every=16 * 60)
    trainer.start()
    while not trainer.advance():
        pass
    changes = np.count_nonzero(
        np.diff(replay.Steps.of(trainer.state.ring.steps).actions[0, :60], axis=0), axis=0
    )
    assert changes[0] > 15
    assert changes[-1] <= 4


def test_the_penalty_scale_rises_from_1_over_its_warm_up():
    trainer = trainer_of([[(-1, -2)]], penalty_scale=9, penalty_warmup=64, log_every=96)
    trainer.start()
    while not trainer.advance():
        pass
    assert replay.Steps.of(trainer.state.ring.steps).rewards[0, :6, 0].tolist() == [
        -2,
        -6,
        -10,
        -14,
        -18,
        -18,
    ]
