"""However an env lays its observation out, it is read as its plain twin is."""

import collections
import itertools

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import spaces
from gymnax.wrappers.purerl import GymnaxWrapper
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import jaxlife
from jaxlife.agents import survey
from jaxlife.agents.task import build_task
from jaxlife.config import Config
from jaxlife.config.own import Own
from jaxlife.dqn.observations import only_legal
from tests.helpers import QUICK, assert_close, assert_same, mean_of
from tests.probes import Quiz, channels_first_quiz

FIELDS = "action_mask", "card", "picture"
Named = collections.namedtuple("Named", FIELDS)
Struct = struct.dataclass(type("Struct", (), {"__annotations__": dict.fromkeys(FIELDS, jax.Array)}))
NESTINGS = {
    "dict": dict,
    "named tuple": Named,
    "dataclass": Struct,
    "nested": lambda **parts: {"agent": Named(**parts)},
}
MASKS = {
    "bool": lambda legal: legal,
    "int": np.int32,
    "float": np.float32,
    "additive": lambda legal: np.float32(np.where(legal, 0, -1e9)),
    "logarithm": lambda legal: np.float32(np.where(legal, 0, -np.inf)),
    "signs": lambda legal: np.int8(np.where(legal, 1, -1)),
}
LEGAL = np.bool_([[1, 0, 1], [1, 1, 1]])


class ThreeActions(Quiz):
    num_actions = 3


def seen_without_play(env, parts):
    """The survey of a quiz, whose two cards are all that it shows."""
    arrays = zip(*map(jax.tree.leaves, env.cards), strict=True)
    both = [np.float64(part.plain(np.stack(x))) for part, x in zip(parts, arrays, strict=True)]
    return [
        survey.Seen(x.mean(0), x.std(0), x.min(0), x.max(0), np.isin(x, (0, 1)).all(0))
        for x in both
    ]


def inputs_of(env, **network):
    """What reaches the network's first layers after a trip through replay, and what is legal."""
    task = build_task(Config.from_flat({"env": "custom", "preset": "default"} | network), Own(env))
    surveyed = survey.Survey(task)
    surveyed.seen = seen_without_play(env, task.parts)
    codec, weights = surveyed.codec(), surveyed.first_weights()

    class Inputs(type(task.network)):
        def outputs(self, observations):
            arrays = [self.inputs(x, i) for i, x in enumerate(jax.tree.leaves(observations))]
            return jnp.concatenate([x.reshape(2, -1) for x in arrays], 1)

    @jax.jit
    def read(batch):
        batch = codec.decode(codec.encode(batch))
        inputs = Inputs(task.network.settings, 3, task.parts).apply(weights, batch)
        return inputs, only_legal(jnp.zeros((2, 3)), batch) == 0

    return read(jax.tree.map(lambda *x: np.stack(x), *env.cards))


@settings(derandomize=True, deadline=None, max_examples=30, database=None, phases=[Phase.generate])
@given(
    shape=st.sampled_from([(6, 6, 3), (5, 7, 2), (4, 4, 9), (10, 10, 4, 3), (8, 6, 1)]),
    place=st.integers(0, 23),
    dtype=st.sampled_from([np.uint8, np.int32, np.float32, np.float16]),
    scales=st.lists(st.sampled_from([1, 2, 255]), min_size=12, max_size=12),
    nesting=st.sampled_from(list(NESTINGS)),
    mask=st.sampled_from(list(MASKS)),
    library=st.sampled_from([spaces, gymnasium.spaces]),
    network=st.fixed_dictionaries(
        {"architecture": st.sampled_from(["mlp", "cnn"]), "crop": st.sampled_from([None, 3])}
    ),
    scale_by=st.sampled_from(["play", "bounds"]),
)
def test_any_layout_is_read_as_its_plain_twin(
    shape, place, dtype, scales, nesting, mask, library, network, scale_by
):
    # Rows stay before columns, and frames before channels.
    orders = [x for x in itertools.permutations(range(len(shape))) if x.index(0) < x.index(1)]
    orders = [x for x in orders if len(x) == 3 or x.index(2) < x.index(3)]
    order, first = orders[place % len(orders)], 5 * (library is not spaces)
    cells = np.random.default_rng(0).integers(2, size=shape)
    pictures = np.stack([cells, 1 - cells])
    high = np.broadcast_to(np.resize(scales, shape[2:]), shape)
    if scale_by == "bounds":  # floats are taken as they are
        dtype = np.int32 if np.issubdtype(dtype, np.floating) else dtype
    network |= {"scale_by": scale_by}

    cards = [
        {"action_mask": LEGAL[i], "card": np.int32(i), "picture": np.int32(pictures[i])}
        for i in (0, 1)
    ]
    declared = {"card": spaces.Discrete(2), "picture": spaces.Box(0, 1, shape, int)}
    plain = ThreeActions(cards, spaces.Dict(declared))

    high = high.transpose(order).astype(dtype)
    cards = [
        NESTINGS[nesting](
            action_mask=MASKS[mask](LEGAL[i]),
            card=np.int32(first + i),
            picture=high * pictures[i].transpose(order).astype(dtype),
        )
        for i in (0, 1)
    ]
    card = library.Discrete(2, start=first) if first else library.Discrete(2)
    box = library.Box(np.float32(0 * high), np.float32(high), high.shape, np.float32)
    space = library.Dict({"card": card, "picture": box})
    odd = ThreeActions(cards, library.Dict({"agent": space}) if nesting == "nested" else space)

    (inputs, legal), wanted = (inputs_of(env, **network) for env in (odd, plain))
    assert_same(legal, LEGAL)
    if scale_by == "play" and network["architecture"] == "mlp":
        # Values other than 0 and 1 are also centred, which a layer's bias can undo.
        inputs, wanted = (
            np.sign(x[0] - x[1]) * (abs(x) <= 1.01).all(0) for x in (inputs, wanted[0])
        )
        assert_same(inputs, wanted)
    else:
        assert_close(inputs, wanted[0], 1e-6)


@pytest.mark.parametrize(("shape", "axis"), [((5, 6, 7), 0), ((6, 7, 10), 2), ((6, 6, 6), 0)])
def test_channels_keep_their_own_scale_where_the_shape_does_not_tell_their_axis(shape, axis):
    cells = np.ones(shape, np.float32)
    np.moveaxis(cells, axis, 0)[1:] = 255
    env = ThreeActions([cells, 0 * cells])
    inputs, _ = inputs_of(env, architecture="cnn", scale_by="play")
    assert_close(inputs[0], np.ones(cells.size))


def test_frames_of_features_keep_a_scale_for_each_feature():
    frames = np.float32([[1e4, 1e-3] * 10] * 4)
    env = ThreeActions([frames, 2 * frames])
    assert_close(abs(inputs_of(env, scale_by="play")[0]), np.ones((2, 80)), 1e-3)


class OwnDiscrete:
    n = 2


class WithOwnDiscrete(Quiz):
    def action_space(self, params):
        return OwnDiscrete()


class WithOurNamesInInfo(Quiz):
    def step_env(self, key, state, action, params):
        *outcome, _ = super().step_env(key, state, action, params)
        return *outcome, {"coaching": -5 * outcome[2], "head_start": True}


FRAMES = np.float32(np.random.default_rng(0).random((2, 4, 10, 10, 3)) < 0.3)


@pytest.mark.parametrize(
    "env",
    [
        channels_first_quiz(),
        pytest.param(Quiz(FRAMES), marks=pytest.mark.extended),
        pytest.param(WithOwnDiscrete(), marks=pytest.mark.extended),
        WithOurNamesInInfo(),
    ],
    ids=["channels first", "frames", "its own Discrete", "coaching in its info"],
)
def test_a_quiz_is_learned_with(env):
    run = jaxlife.train_agent(env, **QUICK | {"learning_rate": 0.003})
    assert (mean_of(run), run.metrics[-1]["games"]) == (1, 512)
    assert run.config.network.architecture == ("strided-cnn" if np.ndim(env.cards) > 2 else "mlp")


class NoMoveAtTheEnd(Quiz):
    def step_env(self, key, state, action, params):
        obs, *rest = super().step_env(key, state, action, params)
        return obs | {"action_mask": jnp.zeros(2, bool)}, *rest


class SelfMasking(nn.Module):
    floor: float

    @nn.compact
    def __call__(self, seen):
        values = nn.Dense(2, kernel_init=nn.initializers.zeros)(seen["card"])
        return values + jnp.maximum(jnp.log(seen["action_mask"]), self.floor)


@pytest.mark.parametrize("floor", [-np.inf, pytest.param(-1e9, marks=pytest.mark.extended)])
def test_a_network_may_apply_the_mask_itself_though_no_last_move_is_legal(floor):
    cards = [{"card": card, "action_mask": np.ones(2, bool)} for card in np.eye(2)]
    env = NoMoveAtTheEnd(cards, ends=False)
    run = jaxlife.train_agent(env, network=SelfMasking(floor), **QUICK)
    assert_close(run.policy.q_values(cards[0]), np.float32([0.1, 0]), 0.01)


class Doubling(GymnaxWrapper):
    def reset(self, key, params):
        obs, state = self._env.reset(key, params)
        return jnp.stack([obs, obs]), state

    def step(self, key, state, action, params):
        obs, *rest = self._env.step(key, state, action, params)
        return jnp.stack([obs, obs]), *rest


class Timeless(Quiz):
    def reset_env(self, key, params):
        return jnp.zeros(1), jnp.int32(0)

    def step_env(self, key, state, action, params):
        return jnp.zeros(1), state, 0.0, False, {}


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (Doubling(Quiz()), r"final_observation'\] the shape \(1,\), where reset gives \(2, 1\)"),
        (Timeless(), "needs a field `time`"),
        (Quiz([{x: {"action_mask": np.ones(2)} for x in "ab"}] * 2), "several action masks"),
        (Quiz([Named(np.ones(3), 0, 0)] * 2), "one value for each action"),
        ("Taxi-v4", r"Gymnasium's are not(?!.*(Pendulum|Reacher)).*CartPole-v1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_env_that_cannot_be_read_is_refused_by_name(env, cause):
    with pytest.raises(jaxlife.UsageError, match=cause):
        jaxlife.train_agent(env)
