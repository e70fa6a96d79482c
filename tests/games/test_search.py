"""Life's beam search, against trying every line of play in NumPy."""

import functools
import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

import jaxlife
from jaxlife import compare, evaluate
from jaxlife.games.life import afterstates
from jaxlife.games.life.search import best_action
from jaxlife.games.life.settings import LifeSettings
from jaxlife.settings.play import Search
from tests.helpers import refusal

GAME = LifeSettings(size=11, sight=8, community=2)  # off centre: its corner is at 3, 3
WEIGHTS = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)
SCALE = 0.5


def after(window, action):
    """With dead cells all round."""
    window = window.copy()
    window[3 + action // 2, 3 + action % 2] ^= 1
    counts = scipy.signal.convolve2d(window, np.ones((3, 3), int), "same") - window
    return ((counts == 3) | (counts == 2) & (window == 1)).astype(np.uint8)


def worth(window, line):
    total = 0
    for made, action in enumerate(line[:-1]):
        window = after(window, action)
        if not window[3:5, 3:5].any():
            return total - 5000 * (len(line) - 1 - made)
        total += SCALE * window[3:5, 3:5].sum()
    return total + (window.ravel() @ WEIGHTS)[line[-1]]


def searched(width, depth, windows):
    def values(seen):
        return jnp.dot(seen.reshape(len(seen), -1).astype("f"), WEIGHTS, precision="highest")

    search = functools.partial(best_action, GAME, Search(width, depth), SCALE, values)
    return np.asarray(jax.jit(jax.vmap(search))(windows))


WINDOWS = (np.random.default_rng(1).random((30, 8, 8)) < 0.35).astype(np.uint8)


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_a_beam_that_holds_every_line_finds_the_best(depth):
    lines = list(itertools.product(range(4), repeat=depth))
    for window, action in zip(WINDOWS, searched(64, depth, WINDOWS), strict=True):
        worths = np.array([worth(window, line) for line in lines]).reshape(4, -1).max(1)
        assert worths[action] == pytest.approx(worths.max(), abs=0.01)


@pytest.mark.parametrize("size", [5, 32])
def test_search_wraps_a_torus_that_is_wholly_in_sight(size):
    game, random = LifeSettings(size=size, sight=size, community=2), np.random.default_rng(size)
    boards = (random.random((20, size, size)) < 0.35).astype(np.uint8)
    weights, corner = random.normal(size=(size**2, 4)).astype(np.float32), (size - 2) // 2

    def compute_values(observations):
        return jnp.dot(observations.reshape(len(observations), -1), weights, precision="highest")

    def score_action(board, action):
        board = board.copy()
        board[corner + action // 2, corner + action % 2] ^= 1
        counts = scipy.signal.convolve2d(board, np.ones((3, 3), int), "same", "wrap") - board
        board = (counts == 3) | (counts == 2) & (board == 1)
        population = board[corner : corner + 2, corner : corner + 2].sum()
        return SCALE * population + (board.ravel() @ weights).max() if population else -5000

    search = functools.partial(best_action, game, Search(4, 2), SCALE, compute_values)
    for board, action in zip(boards, jax.jit(jax.vmap(search))(boards).tolist(), strict=True):
        scores = [score_action(board, x) for x in range(4)]
        assert scores[action] == pytest.approx(max(scores), abs=0.01)


@pytest.mark.parametrize("size", [4, 5, 7])
def test_afterstates_wrap_a_small_torus(size):
    env, params = jaxlife.make("life", size=size, sight=size)
    boards = (np.random.default_rng(size).random((10, size, size)) < 0.4).astype(np.uint8)

    @jax.jit
    def count_after_two_steps(boards):
        squares = afterstates.around_community(env.settings, boards, 2)
        once = afterstates.after_each_action(env.settings, squares)
        return afterstates.population(
            env.settings, afterstates.after_each_action(env.settings, once)
        )

    def play_two_steps(board, actions):
        state = env.advance(None, env.state_from_board(board), actions[0], params)[0]
        return env.advance(None, state, actions[1], params)[3]["population"]

    pairs = np.array(list(np.ndindex(16, 16)))
    expected = jax.jit(jax.vmap(jax.vmap(play_two_steps, (None, 0)), (0, None)))(boards, pairs)
    np.testing.assert_array_equal(count_after_two_steps(boards).T.reshape(10, -1), expected)


def test_a_beam_of_one_line_plays_as_the_network_alone():
    assert (
        searched(1, 5, WINDOWS).tolist() == (WINDOWS.reshape(30, -1) @ WEIGHTS).argmax(1).tolist()
    )


@pytest.mark.extended
def test_the_search_is_named_wherever_its_result_is(life_run, capsys):
    run, search = str(life_run.folder), ["--search-width", "3", "--search-depth", "2"]
    compare.main([run, "life-one-step", "--episodes", "3", *search])
    table = capsys.readouterr().out
    assert f"{run} with search 3×2" in table and table.count("search") - run.count("search") == 1
    evaluate.main([run, "--episodes", "3", "--json", *search])
    assert json.loads(capsys.readouterr().out)["search"] == {"width": 3, "depth": 2}
    assert jaxlife.load_policy(run, search_depth=2).search == {"width": 32, "depth": 2}
    assert "search" not in jaxlife.evaluate_policy(run, 3).summary()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("life-best --search-width 16000000", "lower search_width"),
        ("life-best --search-depth 0", "search_depth is 0"),
        ("life-two-step --search-width 4", "script"),
        ("snake-best --search-width 4", "only Life"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(words, cause, capsys):
    assert cause in refusal(evaluate.main, words.split(), capsys)
