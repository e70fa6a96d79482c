import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlife.dqn import replay
from jaxlife.dqn.codec import Codec
from jaxlife.dqn.observations import Part

ROWS, ENVS, GAMMA = 7, 3, 0.5
CODEC = Codec(Part((2,), np.int32))


def naive_transition(rows, start, n):
    """From a plain list of an env's (name, reward, ending); a final observation has no reward."""
    total = 0.0
    for steps, (name, reward, terminated) in enumerate(rows[start : start + n + 1]):
        if reward is None or steps == n:
            return total, GAMMA**steps, name
        total += GAMMA**steps * reward
        if terminated:
            return total, 0.0, None
    raise AssertionError("the window ran past the newest row")


@pytest.mark.parametrize("n", [1, 3])
def test_matches_a_naive_buffer_across_endings_and_the_write_head(n):
    random, ring = np.random.default_rng(n), replay.empty(CODEC, ROWS, ENVS)
    history = [[] for _ in range(ENVS)]

    @jax.jit
    def write(ring, t, rewards, terminated, cut_off):
        # Each observation names its step and its env; a final one, its step plus 1000.
        seen, zeros = jnp.stack([jnp.full(ENVS, t), jnp.arange(ENVS)], 1), jnp.zeros(ENVS)
        steps = replay.Steps(10 * t + jnp.arange(ENVS), rewards, terminated, zeros, zeros)
        ring = replay.write(ring, t % ROWS, seen, steps)
        return replay.write_final(ring, t % ROWS, cut_off, seen.at[:, 0].add(1000), zeros)

    @jax.jit
    def sample(ring, seed, head, filled):
        places = replay.sample(ring, jax.random.key(seed), head, filled, 256, n)
        windows = replay.windows_from(ring, *places, n, GAMMA)
        return replay.transitions(ring, CODEC, windows)

    for t in range(40):
        rewards, ending = random.normal(size=ENVS), random.choice(3, ENVS, p=[0.5, 0.2, 0.3])
        for env, rows in enumerate(history):
            rows += [(t, rewards[env], ending[env] == 1)]
            rows += [(1000 + t, None, False)] * int(ending[env] == 2)
        ring, filled = write(ring, t, rewards, ending == 1, ending == 2), min(t + 1, ROWS)
        if filled <= n:
            continue
        batch = jax.device_get(sample(ring, t, (t + 1) % ROWS, filled))
        starts = {
            (rows[start][0], env): start
            for env, rows in enumerate(history)
            for start in range(len(rows) - filled, len(rows) - n)
        }
        assert set(map(tuple, batch.observations)) == starts.keys()
        for (name, env), action, total, discount, following, usable in zip(*batch[:6], strict=True):
            assert usable == (name < 1000)
            if usable:
                expected = naive_transition(history[env], starts[name, env], n)
                assert (action, discount) == (10 * name + env, expected[1])
                assert total == pytest.approx(expected[0], abs=1e-5)
                assert expected[2] is None or tuple(following) == (expected[2], env)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((20, 20), np.uint8), ((11,), bool), ((3, 3, 3), np.int32)]
)
def test_binary_observations_take_one_bit_each_in_numpys_order(shape, dtype):
    codec = Codec(Part(shape, dtype, is_packed=True))
    observations = np.random.default_rng(0).integers(2, size=(5, *shape)).astype(dtype)
    stored = jax.jit(codec.encode)(observations)
    np.testing.assert_array_equal(
        stored, np.packbits(observations.reshape(5, -1), 1, "little"), strict=True
    )
    np.testing.assert_array_equal(jax.jit(codec.decode)(stored), observations, strict=True)


@pytest.mark.parametrize(("exponent", "correction"), [(1, 1), (0.5, 0.5), (0, 0)])
def test_priorities_follow_the_td_error_at_the_time_of_acting(exponent, correction):
    # Targets 1 + 0.5 * 4, 1 + 0.5 * 4 and (terminal) 1; the last is only a final observation.
    steps = replay.Steps(
        actions=0,
        rewards=jnp.ones((2, 4)),
        flags=jnp.uint8([[0, 0, replay.TERMINATED, replay.FINAL], [0, 0, 0, 0]]),
        chosen_values=jnp.float32([[2, 7, -8, 50], [0, 0, 0, 0]]),
        best_values=jnp.float32([[99] * 4, [4] * 4]),
    )
    ring = replay.empty(CODEC, 2, 4)._replace(steps=steps.packed())
    places = replay.sample(ring, jax.random.key(0), 0, 2, 20_000, 1)
    candidates = replay.windows_from(ring, *places, 1, GAMMA)
    chosen = replay.prioritise(ring, jax.random.key(1), candidates, 5000, exponent, correction)
    priorities = np.array([1.0, 4, 9]) ** exponent
    shares = priorities / priorities.sum()
    assert np.bincount(chosen.envs) / 5000 == pytest.approx(shares, abs=0.02)
    np.testing.assert_allclose(
        chosen.weights, (0.25 / shares[chosen.envs]) ** correction, rtol=0.03
    )


def test_lambda_returns_match_hand_computed_ones():
    # Rewards 1, 2, 4 and stored values 8, 16, 32; a game goes on, dies on its second step, or is
    # cut off after it. With γ = ½ and λ = ¼, G = r + ½ (¾ V' + ¼ G').
    steps = replay.Steps(
        actions=0,
        chosen_values=0,
        rewards=jnp.float32([[1] * 3, [2] * 3, [4] * 3, [99] * 3]),
        flags=jnp.uint8([[0, 0, 0], [0, replay.TERMINATED, 0], [0, 0, replay.FINAL], [0, 0, 0]]),
        best_values=jnp.float32([[8] * 3, [16] * 3, [32] * 3, [99] * 3]),
    )
    ring = replay.empty(CODEC, 4, 3)._replace(steps=steps.packed())
    windows = replay.windows_from(ring, jnp.zeros(3, int), jnp.arange(3), 3, GAMMA, 0.25)
    assert windows.returns.tolist() == [1 + 6 + (2 + 12 + 4 / 8) / 8, 1 + 6 + 2 / 8, 1 + 6 + 2 / 8]
    assert windows.discounts.tolist() == [1 / 128, 0, 1 / 16]
    assert windows.lengths.tolist() == [3, 2, 2]


def test_greedy_only_segment_ends_before_an_exploratory_or_untrained_action():
    # Env 0 is always greedy, env 1 explores on its third step, and env 2 has only zero Q-values.
    chosen, best = np.float32([[5, 5, 0], [5, 5, 0], [5, 4, 0], [5, 5, 0]]), np.float32([5, 5, 0])
    steps = replay.Steps(0, 1, 0, chosen, best).packed()
    ring, start, envs = replay.Ring(None, steps, None), np.zeros(3, np.int32), np.arange(3)
    for greedy_only, lengths in ((False, [3, 3, 3]), (True, [3, 2, 1])):
        segments = replay.windows_from(ring, start, envs, 3, 0.5, greedy_only=np.bool_(greedy_only))
        assert segments.lengths.tolist() == lengths
        assert segments.discounts.tolist() == [0.5**length for length in lengths]
        assert segments.returns.tolist() == [2 - 2 * 0.5**length for length in lengths]
