import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlife
from jaxlife.agents import evaluation
from jaxlife.agents.loading import shipped_agents
from jaxlife.agents.policy import random_policy
from jaxlife.agents.statistics import interval, share_interval, written
from jaxlife.agents.task import build_task
from jaxlife.dqn.observations import observation_of
from jaxlife.games.life.networks import LifeNetwork
from jaxlife.primitives import hosts
from jaxlife.settings.agent import NetworkSettings
from jaxlife.storage.folder import RunFolder
from tests import references
from tests.helpers import QUICK, assert_close, assert_same, batched_reset, keys
from tests.probes import Table, TableEnv


def test_random_life_matches_the_reference_figures():
    games = jaxlife.evaluate_policy(jaxlife.load_policy("life-random"), 5000).games
    assert games["length"].mean() == pytest.approx(44, abs=2.5)
    assert games["return"].mean() == pytest.approx(-206, abs=45)
    assert (games["length"] <= 5).mean() == pytest.approx(0.069, abs=0.015)
    dense = jaxlife.evaluate_policy(jaxlife.load_policy("life-random", density=0.8), 5000).games
    assert (dense["length"] <= 5).mean() == pytest.approx(0.967, abs=0.012)


def test_planners_value_what_the_real_game_does():
    one, two = (jaxlife.load_policy(f"life-{depth}-step") for depth in ("one", "two"))
    windows = (
        np.random.default_rng(0).random((4, 20, 20)) < np.c_[[0.1, 0.2, 0.4, 0.7]][..., None]
    ).astype(np.uint8)

    def count(window, *actions):
        game = references.Life(window)
        return [max(0, game.step(action)[0]) for action in actions][-1]

    for window in windows:
        now = np.array([count(window, a) for a in range(16)])
        then = np.array([max(count(window, a, b) for b in range(16)) for a in range(16)])
        assert_same(jax.jit(one.q_values)(window), now)
        assert_same(
            jax.jit(two.q_values)(window),
            np.select([now == 0, then == 0], [-2, -1], now / 2 + then),
        )


def test_the_greedy_snake_is_safe_first_and_hungry_second():
    policy, random = jax.jit(jaxlife.load_policy("snake-greedy")), np.random.default_rng(0)
    game, key = references.Snake(6, [(0, 0)]), jax.random.key(0)
    while safe := [action for action in range(3) if not game.is_blocked(game.ahead(action))]:
        action = int(policy(key, np.uint8(game.features())))
        distances = {a: references.distance(game.ahead(a), game.food()) for a in safe}
        assert distances[action] == min(distances.values())
        free = sorted(game.free_cells() - {game.ahead(action)})
        spot = free[random.integers(len(free))]
        game.step(action, lambda _, spot=spot: spot)
    assert game.score >= 4


@pytest.mark.parametrize("episodes", [1, 300, 9000])
def test_evaluation_plays_whole_games_and_does_not_favour_short_ones(episodes):
    # A fair coin chooses a game of 1 step or of 100.
    env = TableEnv([[(-1, 0), (1, 0)], [(1, 1), (1, 1)]])
    games = jaxlife.evaluate_policy(random_policy(env, env.default_params), episodes).games
    assert len(games["length"]) == episodes
    assert set(zip(games["length"], games["return"], strict=True)) <= {(1, 0), (100, 99)}
    assert abs((games["length"] == 100).mean() - 0.5) <= 2 / episodes**0.5


def test_intervals_are_students():
    assert interval([1, 2, 3]) == pytest.approx({"mean": 2, "ci95": 4.3027 / 3**0.5}, rel=1e-4)
    assert interval([7]) == {"mean": 7, "ci95": None}


def test_a_loaded_policy_is_the_trained_one_and_works_under_jit_and_vmap(life_run):
    policy = jaxlife.load_policy(life_run.folder)
    assert RunFolder(life_run.folder).record().config == life_run.config
    assert (policy.env, policy.env_params) == (life_run.policy.env, life_run.policy.env_params)
    assert_same(policy.weights, life_run.policy.weights)
    obs, _ = batched_reset(policy.env, policy.env_params, 0, 20)
    actions = jax.jit(jax.vmap(policy))(keys(0, 20), obs)
    assert_same(actions, jax.jit(policy.actor.values)(policy.weights, obs).argmax(1))


def test_a_run_with_the_users_objects_asks_for_them_again(tmp_path):
    objects = {"env": TableEnv([[(-1, 0), (-1, 1)]]), "network": Table(2)}
    run = jaxlife.train_agent(out=tmp_path, **QUICK | {"final_games": 0}, **objects)
    with pytest.raises(jaxlife.UsageError, match="`network=`"):
        jaxlife.load_policy(tmp_path, env=objects["env"])
    assert_same(jaxlife.load_policy(tmp_path, **objects).weights, run.policy.weights)
    assert_same(jaxlife.resume_training(tmp_path, **objects).policy.weights, run.policy.weights)


def network_of(*args, **settings):
    task = build_task(jaxlife.configure(*args, **settings))
    one = observation_of(task.env, task.params)
    return task.network, jnp.zeros((2, *one.shape), one.dtype)


@pytest.mark.parametrize(
    ("env", "preset", "count"),
    [
        ("life", "cnn", 2112),
        ("life", "nn-a", 26_704),
        ("life", "nn-b", 60_624),
        ("life", "nn-c", 26_704),
        ("life", "nn-d", 60_624),
        ("snake", "classic", 7683),
    ],
)
def test_presets_have_the_published_number_of_weights(env, preset, count):
    network, batch = network_of(env, preset)
    assert (
        sum(w.size for w in jax.tree.leaves(jax.eval_shape(network.init, jax.random.key(0), batch)))
        == count
    )


@pytest.mark.parametrize("architecture", ["dense-conv", "cnn", "afterstate"])
def test_lifes_networks_value_each_action_of_each_board_apart(architecture):
    network, _ = network_of("life", architecture=architecture, hidden=(4, 4), crop=8)
    boards = np.random.default_rng(0).integers(2, size=(3, 20, 20), dtype=np.uint8)
    boards[2] = boards[0]
    values, _ = jax.jit(network.init_with_output)(jax.random.key(0), boards)
    assert values.shape == (3, 16)
    assert_close(values[0], values[2])
    assert abs(values[0] - values[1]).max() > 1e-3


def test_the_studys_sigmoid_network_by_hand():
    task = build_task(jaxlife.configure("life", "nn-b", crop=6))
    random = np.random.default_rng(0)
    weights = jax.tree.map(lambda w: np.float32(random.normal(0, 0.3, w.shape)), task.weight_shapes)
    windows = random.integers(2, size=(7, 20, 20), dtype=np.uint8)
    x = 1 / (1 + np.exp(-windows[:, 7:13, 7:13].reshape(7, -1).astype(float)))
    for layer in weights["params"].values():
        x = 1 / (1 + np.exp(-(x @ layer["kernel"] + layer["bias"])))
    assert_close(task.actor.legal_values(weights, windows), x)


@pytest.mark.parametrize(
    ("side", "stride", "padding", "channels"),
    [(5, 4, "SAME", 3), (3, 2, "SAME", 14), (3, 3, "VALID", 3), (3, 1, "VALID", 14)],
)
def test_a_normed_convolution_and_its_gradients_are_those_of_xla_and_flax(
    side, stride, padding, channels
):
    """3 channels make a short row, and 14 a long one."""

    class OneLayer(LifeNetwork):
        def outputs(self, x):
            return self.convolve(x, 4, side, stride, padding)

    def reference(weights, x):
        layer, layout = weights["params"]["Dense_0"], ("NHWC", "HWIO", "NHWC")
        kernel = layer["kernel"].reshape(side, side, channels, 4)
        y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, None, layout)
        norm = {"params": weights["params"]["LayerNorm_0"]}
        return nn.LayerNorm().apply(norm, y + layer["bias"])

    @functools.partial(jax.jit, static_argnums=0)
    def with_gradients(function, *inputs):
        with jax.default_matmul_precision("highest"):
            y, backward = jax.vjp(function, *inputs)
            return jax.tree.leaves([y, backward(jnp.cos(y))])

    network = OneLayer(NetworkSettings(activation="linear", layer_norm=True), 1, ())
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 9, 10, channels)).astype(np.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), x)
    weights = jax.tree.map(lambda w: random.normal(0, 0.1, w.shape).astype(np.float32), shapes)
    found, wanted = (with_gradients(f, weights, x) for f in (network.apply, reference))
    for ours, theirs in zip(found, wanted, strict=True):
        assert_close(ours, theirs, 1e-3)


@pytest.mark.parametrize(
    ("name", "changes", "measure", "least"),
    [
        ("life-best", {"max_steps_in_episode": 100}, "return", 750),
        ("life-unaided", {"max_steps_in_episode": 100}, "length", 85),
        ("snake-best", {"max_steps_in_episode": 1000}, "score", 35),
        ("snake-unaided", {"max_steps_in_episode": 1000}, "score", 20),
    ],
)
def test_shipped_agents_play_well_and_were_made_by_their_presets(name, changes, measure, least):
    assert (
        jaxlife.evaluate_policy(jaxlife.load_policy(name, **changes), 16).means()[measure] > least
    )
    folder = shipped_agents()[name]
    config = RunFolder(folder).record().config
    preset = jaxlife.configure(*name.split("-"), seed=config.run.seed)
    rate = preset.learner.learning_rate
    assert config.learner.learning_rate == pytest.approx(rate, rel=1e-3)
    assert config.replace(learning_rate=rate) == preset
    assert (folder / "weights.safetensors").stat().st_size < 2_000_000

    # As coarse as a TPU's products at their coarsest.
    policy = jaxlife.load_policy(name, **changes)
    coarse = build_task(RunFolder(folder).record().config.replace(precision="bfloat16"))
    rounded = dataclasses.replace(policy, actor=coarse.actor)
    assert jaxlife.evaluate_policy(rounded, 16).means()[measure] > least


def test_a_policy_asks_for_full_precision_on_any_device():
    policy = jaxlife.load_policy("life-unaided")
    program = jax.jit(policy.q_values).lower(np.zeros((20, 20), np.uint8)).as_text()
    assert program.count("precision = [HIGHEST, HIGHEST]") == program.count("dot_general") > 0


def test_one_afterstates_value_is_that_among_all():
    network, _ = network_of("life")
    boards = np.random.default_rng(0).integers(2, size=(16, 20, 20), dtype=np.uint8)
    values, weights = jax.jit(network.init_with_output)(jax.random.key(0), boards)
    one = jax.jit(functools.partial(network.apply, method="values_of"))(
        weights, boards, np.arange(16)
    )
    assert_close(one, np.diag(values))


def test_a_game_is_the_same_however_many_are_played_beside_it(monkeypatch):
    few = jaxlife.evaluate_policy("life-random", 5, seed=3).games
    monkeypatch.setattr(evaluation, "CPU_LANES", 2)
    many = jaxlife.evaluate_policy("life-random", 150, seed=3).games
    assert_same(few, {name: values[:5] for name, values in many.items()})
    assert len(set(many["return"])) > 140
    for cores in (1, 7):
        monkeypatch.setattr(hosts, "cores", lambda cores=cores: cores)
        assert_same(jaxlife.evaluate_policy("life-random", 150, seed=3).games, many)


def test_a_policy_takes_a_batch_and_names_a_wrong_shape(life_run):
    policy = life_run.policy
    obs, _ = batched_reset(policy.env, policy.env_params, 0, 6)
    one_by_one = jax.jit(jax.vmap(policy))(keys(0, 6), obs)
    assert_same(jax.jit(policy)(jax.random.PRNGKey(0), obs.reshape(2, 3, 8, 8)).ravel(), one_by_one)
    for wrong in (np.zeros((20, 20)), np.zeros(8), {"window": obs}, "board"):
        with pytest.raises(jaxlife.UsageError, match=r"shape \(8, 8\)"):
            policy(jax.random.key(0), wrong)
    with pytest.raises(jaxlife.UsageError, match="a list is no agent"):
        jaxlife.evaluate_policy([policy])


@pytest.mark.parametrize(
    ("figure", "text"),
    [
        (("return", 0.04, 0.0), "0.0400 ± 0.0000"),
        (("return", 4266.14, 4.71), "4266.1 ± 4.7"),
        (("return", -3e-12, None), "-3.00e-12"),
        (("wins", 0.991, 0.008), "99.1% ± 0.8"),
    ],
)
def test_a_figure_is_written_with_its_digits(figure, text):
    assert written(*figure) == text


def test_winning_every_game_still_leaves_an_interval():
    assert share_interval(np.ones(1000, bool)) == pytest.approx(
        {"mean": 1, "ci95": 0.00383}, abs=1e-5
    )


def test_with_all_views_a_reflected_window_has_reflected_values():
    policy = jaxlife.load_policy("life-unaided")
    window = np.random.default_rng(0).integers(2, size=(20, 20), dtype=np.uint8)
    plain, reflected = jax.jit(policy.q_values)(np.stack([window, window.T])).reshape(2, 4, 4)
    assert_close(plain, reflected.T)
    assert abs(plain - plain.T).max() > 0.01


def test_the_closing_evaluation_plays_other_games_than_those_watched_in_training(life_run):
    (closing,), last = life_run.evaluations, life_run.metrics[-1]
    assert len(closing.games["return"]) == last["eval_games"]
    assert closing.means()["return"] != last["eval_return"]


def test_a_flax_that_is_too_old_for_jax_is_named_with_the_command(monkeypatch):
    def removed(*_):
        raise AttributeError("module 'jax.core' has no attribute 'get_opaque_trace_state'")

    monkeypatch.setattr("flax.core.tracers.current_trace", removed)
    with pytest.raises(jaxlife.UsageError, match=r"too old for jax.*pip install --upgrade flax"):
        jaxlife.load_policy("life-best")
