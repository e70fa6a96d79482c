import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxlife.dqn import schedules
from jaxlife.settings.agent import LearnerSettings


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    envs=st.sampled_from([1, 3, 100, 4096, 65536]),
    update_every=st.sampled_from([1, 7, 512, 10_000]),
    target_every=st.sampled_from([1, 3, 1000]),
    near=st.sampled_from([0, 2**31, 2**32, 2**45]),
)
def test_the_devices_clock_keeps_time_with_the_hosts_count(envs, update_every, target_every, near):
    learner = LearnerSettings(
        num_envs=envs,
        update_every=update_every,
        target_every=target_every,
        buffer_size=1000,
        learning_starts=5,
    )
    first = max(0, near // envs - 5)
    clock, updates = schedules.clock_at(learner, first * envs, 0, 0, 0), 0
    for ticks in range(1, 13):
        clock, due = schedules.tick(learner, clock)
        updates += int(due)
        assert due == 0 or clock.filled > learner.n_step
        assert clock == schedules.clock_at(learner, (first + ticks) * envs, 0, 0, ticks)
    if near:
        assert abs(updates - 12 * envs / update_every) < 1


def test_the_ring_fills_when_the_envs_do_not_divide_it():
    learner = LearnerSettings(num_envs=30, buffer_size=1000)
    clock = schedules.clock_at(learner, 30 * 35, 0, 0, 0)
    assert (learner.replay_rows, clock.filled, clock.head) == (34, 34, 1)


def test_epsilon_and_the_learning_rate_fall_linearly():
    s = LearnerSettings(
        epsilon_start=0.9,
        epsilon_end=0.1,
        epsilon_fraction=0.5,
        learning_rate=2,
        final_learning_share=0.25,
    )
    assert [schedules.epsilon(s, s, p, 0) for p in (0, 0.25, 0.5, 1)] == pytest.approx(
        [0.9, 0.5, 0.1, 0.1]
    )
    assert [schedules.learning_rate(s, p) for p in (0, 0.5, 1)] == [2, 1.25, 0.5]


def test_epsilon_by_games_is_the_snake_studys():
    s = LearnerSettings(epsilon_start=100 / 201, epsilon_end=0, epsilon_games=100)
    for games in (0, 37, 100, 500):
        assert schedules.epsilon(s, s, 0.9, games) == pytest.approx(max(0, 100 - games) / 201)
