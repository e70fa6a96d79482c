"""Envs and networks that users bring: what they declare is a hint, and each fault is named."""

import types

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnax.environments import spaces
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper
from PIL import Image

import jaxlife
from jaxlife.api.launching import plan_run
from jaxlife.config.own import Own
from jaxlife.errors import TrainingError
from jaxlife.games import GAMES
from jaxlife.runs.trainer import Trainer
from jaxlife.system import memory
from tests.helpers import QUICK, assert_same, mean_of
from tests.probes import Quiz

Snake = GAMES["snake"].env_class
PICTURES = np.float32(np.random.default_rng(0).random((2, 6, 7, 2)) < 0.3)
QUIZZES = {
    "shows more than it declares": Quiz(np.int32([[0] * 9, [2] * 9]), spaces.Box(0, 1, (9,), int)),
    "declares far more than it shows": Quiz(np.int32([[0], [1]]), spaces.Box(0, 2**30, (1,), int)),
    "is only ever cut off": Quiz(ends=False),
    "shows a Discrete": Quiz(np.int32([500, 501]), spaces.Discrete(1000)),
    "shows huge and tiny numbers": Quiz([[1e6, 1e-6], [1e6, 2e-6]]),
    "shows a picture": Quiz(PICTURES, spaces.Box(0, 1, (6, 7, 2))),
    "shows a dict": Quiz([{"a": 1.0, "b": x} for x in np.int32([[3], [4]])]),
    "pays an array": Quiz(pay=np.ones(1)),
}


@pytest.mark.parametrize("name", QUIZZES)
@pytest.mark.extended
def test_a_quiz_is_learned_though_it(name):
    assert mean_of(jaxlife.train_agent(QUIZZES[name], gamma=0.5, **QUICK)) == 1


def trainer_for(env, **settings):
    return Trainer(*plan_run(env, None, Own(), settings)[:2])


def test_the_default_network_and_replay_suit_the_observation():
    picture = trainer_for(QUIZZES["shows a picture"])
    assert picture.config.network.architecture == "strided-cnn"
    assert picture.shapes.ring.observations.shape[-1] == 11
    grey = trainer_for(Quiz(PICTURES / 2, spaces.Box(0, 1, (6, 7, 2))))
    assert grey.shapes.ring.observations.dtype == np.float32
    assert jaxlife.configure("snake", observation="grid").network.architecture == "egocentric"
    assert jaxlife.configure("CartPole-v1").network.architecture == "mlp"


@pytest.mark.parametrize("shape", [(84, 84, 3), (3, 12, 12), (5, 30)])
def test_the_cnn_reads_any_picture(shape):
    task = trainer_for(
        Quiz(np.ones((2, *shape))), architecture="cnn", scale_inputs=False, buffer_size=256
    ).task
    assert max(w.size for w in jax.tree.leaves(task.weight_shapes)) < 2_000_000
    assert task.weight_shapes["params"]["Dense_0"]["kernel"].shape[0] == (
        27 if len(shape) == 3 else 9
    )


class Late(Quiz):
    """Shows `late` once it is answered rightly 20 times running, which random play never does."""

    def __init__(self, cards, space, late):
        super().__init__(cards, space, extra=lambda: jnp.int32(0))
        self.late = late

    @property
    def default_params(self):
        return super().default_params.replace(max_steps_in_episode=100)

    def step_env(self, key, state, action, params):
        obs, after, reward, _, info = super().step_env(key, state, action, params)
        obs = jnp.where(after.time >= 20, self.late, obs).astype(obs.dtype)
        return obs, after, reward, reward == 0, info


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (Late(np.int32([[0] * 9, [1] * 9]), spaces.Box(0, 1, (9,), int), 2), "Late.*bound of 1"),
        (Late(np.int32([0, 1]), spaces.Discrete(2), 2), r"Late.*Discrete\(2\)"),
        (Late([[0.0], [1.0]], None, np.nan), "Late gave an observation with NaN"),
        (Quiz(pay=np.nan), "Quiz gave a reward that is NaN"),
    ],
    ids=["bits", "categories", "observation", "reward"],
)
@pytest.mark.extended
def test_a_value_that_cannot_be_learned_from_is_blamed_on_the_env(env, cause):
    with pytest.raises(TrainingError, match=cause):
        jaxlife.train_agent(env, **QUICK)


class Masked(Quiz):
    """Only the action that matches the card, and a third that pays nothing, are legal."""

    num_actions = 3

    def __init__(self):
        super().__init__([{"action_mask": mask} for mask in np.bool_([[1, 0, 1], [0, 1, 1]])])

    def step_env(self, key, state, action, params):
        obs, after, reward, ends, info = super().step_env(key, state, action, params)
        return obs, after, jnp.where(obs["action_mask"][action], reward, 1e6), ends, info


@pytest.mark.parametrize("exploration", [None, lambda key, q, epsilon: q.argmin(1)])
def test_no_illegal_action_is_ever_taken(exploration):
    run = jaxlife.train_agent(Masked(), exploration=exploration, **QUICK)
    assert max(row["reward_per_step"] for row in run.metrics) <= 1
    assert mean_of(run) == 1
    assert run.summary()["random"]["return"]["mean"] == pytest.approx(0.5, abs=0.12)


class Normalised(nn.Module):
    is_frozen: bool = True
    dropout: float = 0
    outputs: int = 2

    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=self.is_frozen)(nn.Dense(8)(x))
        return nn.Dense(self.outputs)(nn.Dropout(self.dropout, deterministic=False)(x))


def test_only_params_are_trained():
    run = jaxlife.train_agent(Quiz(), network=Normalised(), **QUICK)
    assert_same(
        run.policy.weights["batch_stats"], {"BatchNorm_0": {"mean": np.zeros(8), "var": np.ones(8)}}
    )
    assert mean_of(run) == 1


def quiz_with(**attributes):
    return type("Odd", (Quiz,), attributes)()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"network": Normalised(is_frozen=False)}, "keep no state"),
        ({"network": Normalised(dropout=0.5)}, "deterministic"),
        ({"network": Normalised(outputs=3)}, r"of shape \(2, 2\)"),
        ({"network": Normalised}, "instance of a Flax module"),
        ({"network": Normalised(), "hidden": (3,)}, "hidden would have no effect"),
        ({"optimizer": optax.adam}, "an optax transformation"),
        ({"optimizer": optax.adam(1), "learning_rate": 1}, "learning_rate would have no effect"),
        ({"loss": lambda a, b: (a - b).mean()}, "a loss for each"),
        ({"exploration": lambda key, q: q}, "each env's action"),
        ({"env": Quiz}, "not a gymnax env"),
        ({"env": (Quiz(), None)}, "first of a pair"),
        ({"env": Quiz(pay=np.ones(2))}, r"reward has shape \(2,\)"),
        ({"env": Quiz([[0.0], [np.nan]])}, "Quiz gave an observation with NaN"),
        ({"env": Quiz([{"action_mask": np.ones(3, bool)}] * 2)}, "one value for each action"),
        ({"env": quiz_with(measures=("coins",))}, "info must hold one number"),
        ({"env": quiz_with(measures="coins")}, "add a comma"),
        ({"env": quiz_with(measures=("loss",))}, "rename it"),
        ({"env": Snake(size=10), "size": 12}, "made with 10"),
        ({"env": LogWrapper(Snake()), "head_start": 0.5}, "through a wrapper"),
        ({"env": jaxlife.configure("life"), "preset": "best"}, "already holds its preset"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_in_words(arguments, cause):
    with pytest.raises(jaxlife.UsageError, match=cause):
        jaxlife.train_agent(**{"env": Quiz()} | arguments)


def test_an_env_that_never_counts_its_steps_is_not_played_for_ever():
    class Timeless(Quiz):
        def step_env(self, key, state, action, params):
            return self.get_obs(state), state, jnp.float32(0), jnp.bool_(False), {}

    with pytest.raises(jaxlife.UsageError, match=r"add 1 to `state\.time`"):
        jaxlife.evaluate_policy(jaxlife.load_policy("random", env=Timeless()), 2)


class MySnake(Snake):
    pass


@pytest.mark.parametrize(
    "env", [MySnake(size=6), LogWrapper(Snake(size=6))], ids=["subclass", "wrapper"]
)
@pytest.mark.extended
def test_a_subclass_or_a_wrapper_is_still_its_game(env, tmp_path):
    run = jaxlife.train_agent(
        env, "best", out=tmp_path / "run", hidden=(8,), **QUICK | {"final_games": 8}
    )
    assert (run.config.env, run.config.game.size) == ("snake", 6)
    assert {"score", "wins"} <= run.summary()["agent"].keys()
    policy = jaxlife.load_policy(tmp_path / "run", env=env)
    with Image.open(jaxlife.save_gif(policy, tmp_path / "a.gif", frames=5)) as image:
        assert image.n_frames > 1


def test_a_wrapper_that_reshapes_the_observation_gets_a_network_for_that():
    config = plan_run(FlattenObservationWrapper(jaxlife.make("life")[0]), None, Own(), {})[0]
    assert (config.env, config.network.architecture) == ("custom", "mlp")


def test_a_keyword_wins_over_env_params_and_the_config_says_what_is_played(life_run):
    params = jaxlife.make("life")[1].replace(density=0.7, horizon=9.0)
    trainer = Trainer(*plan_run("life", None, Own(env_params=params), {"density": 0.1})[:2])
    policy = jaxlife.load_policy(life_run.folder, env_params=params, density=0.1)
    script = jaxlife.load_policy("life-one-step", env_params=params, density=0.1)
    for played in (trainer.config.game, trainer.task.params, policy.env_params, script.env_params):
        assert (played.density, played.horizon) == (0.1, 9)


def test_a_containers_limit_counts_and_a_device_need_not_know_its_own(tmp_path, monkeypatch):
    for name, text in {
        "max": "5000",
        "current": "3000",
        "stat": "anon 1\ninactive_file 500\n",
    }.items():
        (tmp_path / f"memory.{name}").write_text(text)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    assert memory.free_on_host() == 2500
    for stats in (None, {}, {"bytes_limit": 2**40}):
        device = types.SimpleNamespace(platform="gpu", memory_stats=lambda stats=stats: stats)
        memory.require_memory([device], 2**40, 2500, "")
    with pytest.raises(jaxlife.UsageError, match="on each device"):
        memory.require_memory([device], 2**41, 0, "")


@pytest.mark.extended
def test_frozen_lake_is_learned_from_its_discrete_observation():
    assert mean_of(jaxlife.train_agent("FrozenLake-misc", evaluations=0)) > 0.65
