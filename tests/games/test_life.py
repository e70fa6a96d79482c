import jax
import numpy as np
import pytest

import jaxlife
from jaxlife.games.life.settings import LifeSettings
from jaxlife.games.life.symmetry import mean_of_all_views, reflect_at_random
from tests import references
from tests.helpers import assert_same, batched_reset, batched_step, keys


@pytest.mark.parametrize(
    ("kernel", "size", "sight", "community"),
    [
        ("packed", 50, 20, 4),
        ("conv", 50, 20, 4),
        ("packed", 30, 30, 2),
        ("packed", 31, 31, 3),
        ("packed", 32, 7, 2),
        ("packed", 33, 20, 4),
        ("packed", 64, 61, 4),
        ("packed", 97, 64, 5),
        ("packed", 3, 3, 3),
    ],
)
def test_matches_numpy_through_resets_and_time_limits(kernel, size, sight, community):
    env, params = jaxlife.make("life", kernel=kernel, size=size, sight=sight, community=community)
    params = params.replace(max_steps_in_episode=5, horizon=70.0, density=0.25)
    step, boards_of = batched_step(env), jax.jit(jax.vmap(env.board))
    obs, state = batched_reset(env, params, 0, 12)
    games = [references.Life(board, community, sight, 5, 70) for board in boards_of(state)]
    random, endings = np.random.default_rng(size), set()
    for t in range(25):
        np.testing.assert_array_equal(obs, [game.observation() for game in games])
        actions = random.integers(community**2, size=12)
        obs, state, *outcome = step(keys(t + 1, 12), state, actions, params)
        (rewards, terminated, truncated, info), boards = jax.device_get((outcome, boards_of(state)))
        for i, game in enumerate(games):
            reward, *flags = game.step(actions[i])
            assert rewards[i] == pytest.approx(reward, rel=1e-6)
            assert [terminated[i], truncated[i]] == flags
            np.testing.assert_array_equal(info["final_observation"][i], game.observation())
            if any(flags):
                endings.add(tuple(flags))
                games[i] = references.Life(boards[i], community, sight, 5, 70)
            np.testing.assert_array_equal(boards[i], games[i].board)
    assert (True, False) in endings
    assert size == 3 or (False, True) in endings


@pytest.mark.parametrize("kernel", ["packed", "conv"])
@pytest.mark.parametrize(
    ("rule", "born", "survives"),
    [
        ("s23/b36", (3, 6), (2, 3)),
        ("B2/S", (2,), ()),
        ("B02468/S1357", (0, 2, 4, 6, 8), (1, 3, 5, 7)),
        ("b1357s02468", (1, 3, 5, 7), (0, 2, 4, 6, 8)),
    ],
)
def test_life_like_rules(kernel, rule, born, survives):
    env, _ = jaxlife.make("life", size=61, rule=rule, kernel=kernel)
    # Density rises down the board, so every neighbour count occurs.
    board = (np.random.default_rng(0).random((61, 61)) < np.linspace(0, 1, 61)[:, None]).astype(
        np.uint8
    )
    expected = references.life_generation(board, born, survives)
    np.testing.assert_array_equal(jax.jit(env.evolve)(board), expected)


def test_a_glider_goes_round_the_torus():
    env, _ = jaxlife.make("life", size=33)
    board = np.zeros((33, 33), np.uint8)
    board[:3, :3] = [[0, 1, 0], [0, 0, 1], [1, 1, 1]]
    after = jax.jit(lambda n: jax.lax.fori_loop(0, n, lambda _, b: env.evolve(b), board))
    np.testing.assert_array_equal(after(4), np.roll(board, (1, 1), (0, 1)))
    np.testing.assert_array_equal(after(4 * 33), board)


def test_kernels_draw_the_same_boards():
    boards = []
    for kernel in ("packed", "conv"):
        env, params = jaxlife.make("life", kernel=kernel)
        boards.append(jax.jit(jax.vmap(env.board))(batched_reset(env, params, 0, 12)[1]))
    assert_same(*boards)


def test_extinction_at_the_limit_sets_both_flags_and_pays():
    env, params = jaxlife.make("life", max_steps_in_episode=1)
    state = env.state_from_board(np.zeros((50, 50)))
    _, _, reward, terminated, truncated, _ = env.step(jax.random.key(0), state, 5, params)
    assert (reward, terminated, truncated) == (-4000, True, True)


@pytest.mark.parametrize("density", [0.0, 0.003, 0.2, 0.4, 0.5, 0.93, 1.0])
def test_cells_are_independent_with_the_given_density(density):
    env, params = jaxlife.make("life")
    # Consecutive seeds differ in a bit or two: the hardest case for a hash.
    seeds = jax.vmap(jax.random.key)(np.arange(2000))
    _, states = jax.vmap(env.reset, (0, None))(seeds, params.replace(density=density))
    boards = np.asarray(jax.jit(jax.vmap(env.board))(states), float)
    if density in (0, 1):
        assert (boards == density).all()
        return
    z = (boards - density) / np.sqrt(density * (1 - density))
    assert abs(z.mean()) < 4.5 / np.sqrt(z.size)
    assert z.mean(0).std() == pytest.approx(1 / np.sqrt(2000), rel=0.07)
    assert z.mean((1, 2)).std() == pytest.approx(1 / 50, rel=0.07)
    for axis in range(3):
        for shift in (1, 2, 30):
            assert abs((z * np.roll(z, shift, axis)).mean()) < 5 / np.sqrt(z.size)


def test_a_board_of_the_wrong_shape_is_refused():
    with pytest.raises(jaxlife.UsageError, match="50×50"):
        jaxlife.make("life")[0].state_from_board(np.zeros((20, 20)))


@pytest.mark.parametrize(("size", "community", "symmetries"), [(10, 4, 8), (9, 3, 8), (9, 4, 2)])
def test_reflected_transitions_obey_the_rules_and_cover_each_symmetry(size, community, symmetries):
    settings = LifeSettings(size=size, sight=size, community=community)
    board = (np.random.default_rng(0).random((size, size)) < 0.4).astype(np.uint8)
    count = 100
    actions = np.arange(count) % community**2
    games = [references.Life(board.copy(), community, size) for _ in actions]
    rewards = [game.step(action)[0] for game, action in zip(games, actions, strict=True)]
    batch = np.stack([board] * count), actions, np.stack([game.board for game in games])
    reflected = jax.device_get(reflect_at_random(settings, jax.random.key(0), *batch))
    for before, action, after, reward in zip(*reflected, rewards, strict=True):
        game = references.Life(before.copy(), community, size)
        assert game.step(action)[0] == reward
        np.testing.assert_array_equal(game.board, after)
    assert len(np.unique(reflected[0], axis=0)) == symmetries


@pytest.mark.parametrize(("sight", "turns"), [(8, 4), (7, 1)])
def test_the_mean_of_all_views_is_that_of_numpys_rotations(sight, turns):
    game, random = LifeSettings(sight=sight), np.random.default_rng(0)
    weights = random.normal(size=(sight**2, 16))
    windows = random.integers(2, size=(3, sight, sight))

    def values(weights, windows):
        return (windows.reshape(len(windows), -1) @ weights) ** 2

    def turned_back(windows, turn):
        found = values(weights, np.rot90(windows, turn, (1, 2)))
        return np.rot90(found.reshape(3, 4, 4), -turn, (1, 2))

    views = [turned_back(windows, turn) for turn in range(turns)]
    views += [turned_back(windows.swapaxes(1, 2), turn).swapaxes(1, 2) for turn in range(turns)]
    with jax.default_matmul_precision("highest"):
        found = mean_of_all_views(game, values, weights, windows)
    np.testing.assert_allclose(found, np.mean(views, 0).reshape(3, 16), rtol=1e-3)
