"""The streets, the coach, the head start, and the script that keeps to the streets."""

import itertools

import jax
import numpy as np
import pytest
import scipy.sparse.csgraph

import jaxlife
from jaxlife.dqn.replay import Steps
from jaxlife.games.snake.settings import SnakeAids
from jaxlife.runs.trainer import Trainer
from tests import references
from tests.helpers import batched_reset, batched_step, keys

SIZE = 8


def body_of(state, i):
    """Head first."""
    cells = np.flatnonzero(state.stamps[i] >= state.tail_stamp[i])
    return [divmod(int(cell), SIZE) for cell in cells[np.argsort(-state.stamps[i][cells])]]


def exits(cell):
    row, column = cell
    both = (row, column + (-1 if row % 2 else 1)), (row + (1 if column % 2 else -1), column)
    return [x for x in both if min(x) >= 0 and max(x) < SIZE]


def reachable(start, body):
    links = np.zeros((SIZE**2, SIZE**2), bool)
    for cell in set(np.ndindex(SIZE, SIZE)) - set(body):
        for other in set(exits(cell)) - set(body):
            links[cell[0] * SIZE + cell[1], other[0] * SIZE + other[1]] = True
    found = scipy.sparse.csgraph.breadth_first_order(links, start[0] * SIZE + start[1])[0]
    return {divmod(int(cell), SIZE) for cell in found}


def practise(aids, steps, choose, count=16, **settings):
    """Yields each game's body, where its move led, and what followed."""
    game, params = jaxlife.make("snake", size=SIZE, **settings)
    env, random = game.for_practice(aids), np.random.default_rng(0)
    state, step = jax.device_get(batched_reset(env, params, 0, count)[1]), batched_step(env)
    for step_keys in keys(1, steps, count):
        bodies, targets, actions = [body_of(state.game, i) for i in range(count)], [], []
        for body, heading in zip(bodies, state.game.heading, strict=True):
            turned = (references.CLOCKWISE[(heading + turn) % 4] for turn in (0, 1, 3))
            cells = [(body[0][0] + r, body[0][1] + c) for r, c in turned]
            actions.append(choose(body, cells, random))
            targets.append(cells[actions[-1]])
        _, state, rewards, ended, cut_off, info = jax.device_get(
            step(step_keys, state, np.array(actions), params)
        )
        for i in range(count):
            yield bodies[i], targets[i], state, i, rewards[i], ended[i] | cut_off[i], info


def is_whole(cell, body):
    return len(reachable(cell, body)) == SIZE**2 - len(body)


def keeping_the_free_cells_whole(body, cells, random):
    ranks = [
        (x in exits(body[0]) and x not in body, x in exits(body[0]) and is_whole(x, body))
        for x in cells
    ]
    return max(random.permutation(3), key=lambda action: ranks[action])


def test_a_head_start_does_not_run_out_a_short_timer():
    games = practise(SnakeAids(1.0, 1.0), 40, keeping_the_free_cells_whole, timer=30)
    lengths, endings = zip(*((len(body), ended) for body, *_, ended, _ in games), strict=True)
    assert max(lengths) > 25
    assert not any(endings)


def test_the_coach_fines_what_a_search_of_the_board_finds_wrong():
    def sometimes_careless(body, cells, random):
        return (
            random.integers(3)
            if random.random() < 0.06
            else keeping_the_free_cells_whole(body, cells, random)
        )

    aids, seen = SnakeAids(0.9, 0.5, street_fine=7, split_fine=3), set()
    for body, target, _, i, _, _, info in practise(aids, 100, sometimes_careless):
        fine, free = -info["coaching"][i], [x for x in exits(body[0]) if x not in body]
        on_streets = all(a in exits(b) for a, b in itertools.pairwise(body))
        if target in free and on_streets and any(is_whole(x, body) for x in free):
            splits = not is_whole(target, body)
            assert fine == pytest.approx(3 * splits * min(1, 2 * len(body) / SIZE**2) ** 2)
            seen.add(splits)
        elif target not in exits(body[0]) and min(target) >= 0 and max(target) < SIZE:
            assert fine == 7
            seen.add("against")
    assert seen == {True, False, "against"}


def test_a_head_start_grows_a_whole_snake_unpaid_and_leaves_real_games_alone():
    longest = {True: 0, False: 0}
    moves = practise(SnakeAids(0.75, 1), 90, keeping_the_free_cells_whole, count=24, timer=1000)
    for before, target, state, i, reward, ended, info in moves:
        body, is_aided = body_of(state.game, i), bool(info["head_start"][i])
        assert not ended or info["cause"][i] == 4
        assert ended or (len(body), body[0]) == (state.game.length[i], target)
        assert all(references.distance(a, b) == 1 for a, b in itertools.pairwise(body))
        assert divmod(int(state.game.items[i, 0]), SIZE) not in body
        assert reward in (0, 10)
        assert is_aided or len(body) == len(before) + (reward > 0)
        longest[is_aided] = max(longest[is_aided], len(body))
    assert longest[True] > 45 > 15 > longest[False]


def test_an_env_keeps_its_small_board_with_its_walls_and_its_food_inside():
    view = {"observation": "local", "window": 5, "foods": 2}
    game, params = jaxlife.make("snake", size=10, **view)
    env, count = game.for_practice(SnakeAids(small_boards=0.75)), 64
    obs, state = jax.device_get(batched_reset(env, params, 0, count))
    rings, step, endings = state.game.margin, batched_step(env), 0
    assert set(rings) == {0, 1, 2}
    assert 0.6 < (rings > 0).mean() < 0.9
    moves = np.zeros(count, int)
    for step_keys in keys(1, 20, count):
        places = np.stack(np.divmod(state.game.items, 10), -1)
        assert ((places >= rings[:, None, None]) & (places < 10 - rings[:, None, None])).all()
        np.testing.assert_array_equal(obs, jax.vmap(game.get_obs)(state.game))
        obs, state, _, ended, _, info = jax.device_get(
            step(step_keys, state, np.zeros(count, int), params)
        )
        # Going straight on from the middle, it meets the wall after half the side.
        moves += 1
        np.testing.assert_array_equal(ended, moves == 5 - rings)
        np.testing.assert_array_equal(info["head_start"], rings > 0)
        np.testing.assert_array_equal(state.game.margin, rings)
        moves, endings = moves * ~ended, endings + ended.sum()
    assert endings >= 4 * count


def test_a_rehearsing_snake_starts_over_from_its_head():
    game, params = jaxlife.make("snake", size=SIZE)
    env, key = game.for_practice(SnakeAids(head_start=1)), jax.random.key(0)
    state = env.reset(key, params)[1]
    stamps = np.zeros(SIZE**2, np.int32)
    stamps[32:37] = range(1, 6)
    long = state.game.replace(stamps=stamps, length=5, score=4, time=90, items=np.int32([0]))
    after = jax.jit(env.step)(key, state._replace(game=long, rehearses=np.True_), 0, params)[1].game
    assert (after.length, after.score, after.time) == (1, 0, 1)
    assert np.flatnonzero(game.board(after)).tolist() == [0, 37]


@pytest.mark.extended
def test_aids_are_declared_and_reach_no_result(tmp_path, log):
    small = {
        "size": 6,
        "num_envs": 32,
        "batch_size": 32,
        "steps": 3200,
        "learning_starts": 64,
        "hidden": (8,),
    }
    shaping = {"approach_reward": 1, "retreat_reward": -1, "head_start": 1}
    run = jaxlife.train_agent(
        "snake", out=tmp_path, evaluations=0, final_games=50, **small | shaping
    )
    assert "in training only: head_start 1.0, street_fine 30.0, split_fine 20.0" in log.text
    assert (
        "food +10, wall -30, body -30, timer -30, approach +1, retreat -1; all × 0.05" in log.text
    )
    assert {row["games"] for row in run.metrics} == {0}
    assert type(run.policy.env) is type(jaxlife.make("snake")[0])
    assert jaxlife.evaluate_policy(tmp_path, 50).summary() == run.summary()["agent"]


@pytest.mark.parametrize("size", [2, 6, pytest.param(20, marks=pytest.mark.extended)])
def test_the_cycle_script_wins_every_game(size):
    summary = jaxlife.evaluate_policy(jaxlife.load_policy("snake-cycle", size=size), 64).summary()
    assert (summary["wins"]["mean"], summary["score"]["mean"]) == (1, size**2 - 1)
    assert summary["win_length"] == summary["length"]


def test_the_learner_pays_the_coachs_fines_and_logs_only_real_games():
    small = {"size": 6, "num_envs": 32, "batch_size": 32, "buffer_size": 3200, "hidden": (8,)}
    aids = {"street_fine": 1000, "split_fine": 0, "head_start": 1, "epsilon_games": 50}
    trainer = Trainer(jaxlife.configure("snake", log_every=3200, reward_scale=1, **small | aids))
    trainer.start()
    while not (rows := trainer.advance()):
        pass
    steps = Steps.of(trainer.state.ring.steps)
    assert steps.rewards.min() <= -1000 < 0 < steps.rewards.max() <= 10
    assert steps.flags.sum() > 100
    assert (rows[0]["games"], rows[0]["return"], rows[0]["reward_per_step"]) == (0, None, None)
    assert rows[0]["epsilon"] == pytest.approx(0.002)  # any game that ends counts for this


def test_a_head_start_does_not_use_up_the_time_limit():
    moves = practise(SnakeAids(1, 1), 30, keeping_the_free_cells_whole, max_steps_in_episode=30)
    endings = [ended for *_, ended, _ in moves]
    assert endings == sorted(endings)
    assert 30 * sum(endings) == len(endings)
