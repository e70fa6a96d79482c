import jax
import numpy as np
import pytest
import scipy.ndimage
import scipy.stats

import jaxlife
from jaxlife.games.snake import bands
from jaxlife.games.snake.lookahead import flood
from jaxlife.games.snake.networks import DISTANCES
from jaxlife.games.snake.rules import Cause
from tests import references
from tests.helpers import batched_reset, batched_step, keys

ODD_REWARDS = dict(zip(references.REWARDS, (7, -1, -2, -3, -4, 0.25, 0.5, -0.75), strict=True))
ALL_VARIANTS = {"size": 8, "foods": 2, "poisons": 2, "obstacles": 3, "grow_at": (2, 4)}


def cell(number, size):
    return divmod(int(number), size) if number >= 0 else None


def new_reference(game, state, i):
    obstacles = [cell(n, game.size) for n in np.flatnonzero(state.stamps[i] == 2**31 - 1)]
    assert len(obstacles) == game.obstacles
    items = [cell(n, game.size) for n in state.items[i]]
    rewards = {name: getattr(game, name) for name in references.REWARDS}
    return references.Snake(
        game.size, items, obstacles, game.foods, game.grow_at, game.timer, **rewards
    )


def check_observation(game, reference, obs):
    if game.observation in ("local", "lookahead", "streets"):
        expected = getattr(reference, game.observation)(game.window)
        after = {"local": 0, "lookahead": 18, "streets": 4}[game.observation]
        for extra in (name for name in ("parity", "overview") if getattr(game, name)):
            expected = np.insert(expected, len(expected) - after, getattr(reference, extra)())
        np.testing.assert_allclose(obs, expected, atol=0.51)
    else:
        np.testing.assert_array_equal(obs, getattr(reference, game.observation)())


def mostly_sensible(reference, random):
    def cost(action):
        ahead = reference.ahead(action)
        return 9 * reference.is_blocked(ahead) + references.distance(ahead, reference.food())

    return random.integers(3) if random.random() < 0.08 else min(range(3), key=cost)


def play(settings, steps, choose=mostly_sensible, count=6):
    """Play beside the reference, comparing everything. Returns each game's ending and score."""
    env, params = jaxlife.make("snake", **settings)
    game, step, boards_of = env.settings, batched_step(env), jax.jit(jax.vmap(env.board))
    before_reset = jax.jit(jax.vmap(lambda *args: env.step_env(*args, params)[1].items))
    obs, state = jax.device_get(batched_reset(env, params, 0, count))
    games = [new_reference(game, state, i) for i in range(count)]
    random, endings = np.random.default_rng(0), []
    for step_keys in keys(1, steps, count):
        for reference, own_obs, board in zip(games, obs, np.asarray(boards_of(state)), strict=True):
            check_observation(game, reference, own_obs)
            np.testing.assert_array_equal(board, reference.board())
        actions = np.array([choose(reference, random) for reference in games])
        items = np.asarray(before_reset(step_keys, state, actions))
        obs, state, rewards, terminated, truncated, info = jax.device_get(
            step(step_keys, state, actions, params)
        )
        for i, reference in enumerate(games):
            reward, cause = reference.step(
                actions[i], lambda k, own=items[i]: cell(own[k], game.size)
            )
            assert (rewards[i], Cause(info["cause"][i]).name.lower()) == (reward, cause)
            assert (terminated[i], info["score"][i]) == (cause != "none", reference.score)
            assert truncated[i] == (reference.t >= params.max_steps_in_episode)
            if terminated[i] or truncated[i]:
                check_observation(game, reference, info["final_observation"][i])
                endings.append((cause, reference.score))
                games[i] = new_reference(game, state, i)
    return endings


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"observation": "coordinates", "size": 33, "max_steps_in_episode": 30},
        {"observation": "lookahead", "size": 7, "window": 3},
        {"observation": "features"} | ALL_VARIANTS | ODD_REWARDS,
        {"observation": "streets", "window": 5} | ALL_VARIANTS | {"foods": 1},
        {"observation": "grid"} | ALL_VARIANTS,
        {"observation": "lookahead", "window": 9, "overview": True, "parity": True} | ALL_VARIANTS,
        {"observation": "local", "window": 3, "overview": True, "parity": True, "size": 14},
    ],
    ids=str,
)
def test_matches_numpy_through_resets(settings):
    endings = play(settings, 150)
    assert max(score for _, score in endings) >= (1 if "max_steps_in_episode" in settings else 5)


def test_every_ending_pays_its_own_reward():
    endings = play({"size": 6, "timer": 4, "observation": "local"} | ODD_REWARDS, 200)
    assert {cause for cause, _ in endings} == {"wall", "body", "timer"}


def test_a_full_board_is_a_win():
    tour = [
        "00",
        "01",
        "02",
        "03",
        "13",
        "12",
        "11",
        "21",
        "22",
        "23",
        "33",
        "32",
        "31",
        "30",
        "20",
        "10",
    ]
    cells = [(int(row), int(column)) for row, column in tour]
    following = dict(zip(cells, cells[1:] + cells[:1], strict=True))

    def follow_the_tour(reference, _):
        return next(a for a in range(3) if reference.ahead(a) == following[reference.body[0]])

    assert set(play({"size": 4, "observation": "grid"}, 200, follow_the_tour)) == {("win", 15)}


def test_the_timer_ends_a_circling_game_and_the_limit_is_out_of_reach():
    env, params = jaxlife.make("snake")
    _, state = env.reset(jax.random.key(0), params)
    state = state.replace(items=np.zeros(1, np.int32))
    for t in range(1, 202):
        _, state, reward, terminated, _, info = env.step(jax.random.key(0), state, 1, params)
        assert terminated == (t == 201)
    assert (reward, info["cause"]) == (-5, Cause.TIMER)
    assert params.max_steps_in_episode > 100 * 400 + 1


@pytest.mark.parametrize("free_cells", [2, 30])
def test_food_is_uniform_over_the_free_cells(free_cells):
    env, params = jaxlife.make("snake", size=6)
    _, state = env.reset(jax.random.key(0), params)
    head, food = 21, 22
    others = np.random.default_rng(0).permutation(np.setdiff1d(range(36), [head, food]))
    free, body = others[:free_cells], [*others[free_cells:], head]
    stamps = np.zeros(36, np.int32)
    stamps[body] = 1 + np.arange(len(body))
    state = state.replace(stamps=stamps, length=np.int32(len(body)), items=np.int32([food]))
    _, after, *_ = jax.vmap(env.step, (0, None, None, None))(keys(0, 9000), state, 0, params)
    counts = np.bincount(after.items[:, 0], minlength=36)
    assert counts[free].sum() == 9000
    assert scipy.stats.chisquare(counts[free]).pvalue > 1e-3


def test_the_first_food_is_uniform():
    _, states = batched_reset(*jaxlife.make("snake", size=6), 0, 9000)
    counts = np.bincount(states.items[:, 0], minlength=36)
    assert counts[21] == 0
    assert scipy.stats.chisquare(np.delete(counts, 21)).pvalue > 1e-3


def test_the_most_obstacles_seal_nothing_off_at_any_stage():
    env, params = jaxlife.make("snake", size=10, obstacles=11)
    boards = np.asarray(jax.jit(jax.vmap(env.board))(batched_reset(env, params, 0, 300)[1]))
    assert len(np.unique(boards == 4, axis=0)) == 300
    for board in boards:
        assert (board == 4).sum() == 11
        for side in (10, 8, 6, 4):
            assert scipy.ndimage.label(references.centre(board, side) != 4)[1] == 1


def test_flood_fill_finds_the_connected_region_at_full_word_width():
    free = np.random.default_rng(0).random((50, 32, 32)) < 0.62
    free[:, 16, 31] = True
    words = (free << np.arange(32)).sum(2).astype(np.uint32)
    seeds = np.zeros((32, 1), np.uint32)
    seeds[16] = 1 << 31
    regions = np.asarray(jax.jit(jax.vmap(flood, (None, 0)))(seeds, words))
    for board, region in zip(free, regions, strict=True):
        labels, _ = scipy.ndimage.label(board)
        np.testing.assert_array_equal(region >> np.arange(32) & 1, labels == labels[16, 31])


def test_the_egocentric_view_turns_with_the_snake():
    def seen(cell, heading):
        plane = np.zeros((20, 20))
        plane[cell] = 1
        view = bands.sums(plane, 2, 5, heading, DISTANCES)
        assert view.sum() == 1  # each cell of the board lies in one block
        return divmod(int(view.argmax()), 13)

    rows = [seen((row, 5), 0)[0] for row in range(20)]
    assert rows == [4, 5, 6, 7, 8, 9, 10, 10, 11, 11, 11, 11, *[12] * 8]
    assert bands.areas(20, DISTANCES)[6].tolist() == [10, 4, 2, 1, 1, 1, 1, 1, 1, 1, 2, 4, 10]
    # The cell ahead of a snake that heads up, right, down or left.
    ahead = (1, 5), (2, 6), (3, 5), (2, 4)
    assert {seen(cell, heading) for heading, cell in enumerate(ahead)} == {(5, 6)}
