"""The trainers and envs that peers.py compares. It runs one task of this file in each process.

Equal settings: the study's 400-64-16 network on the whole window, plain DQN, batches of 512, and
the same number of updates for each env step. All get the reward shaping that suits Life.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

BATCH, BUFFER, WARMUP, TARGET_EVERY = 512, 65_536, 4096, 16_384  # the last two in env steps
GAMMA, RATE, EPSILON, FLOOR, SCALE = 0.9, 2e-3, 0.05, -24, 0.1
EXPLORATION_STEPS, CHUNK, GAMES = 100_000, 32_768, 256
ENV_COUNTS = {"jaxlife": (1024, 4096), "rejax": (256, 1024), "sb3": (64,)}

# Train for one chunk; and evaluate the greedy policy.
Trainer = tuple[Callable[[], Any], Callable[[], float]]


def lifetime(values: Callable, weights: Any) -> Callable[[], float]:
    """Every trainer is judged on the same games. `weights()` gives the current ones."""
    import jaxlife
    from jaxlife.agents.policy import Actor, Policy

    actor, game = Actor(values), jaxlife.make("life")
    return lambda: jaxlife.evaluate_policy(Policy(actor, weights(), *game), GAMES).means()["length"]


def ours(config: Any) -> Trainer:
    from timing import next_row

    from jaxlife.runs.trainer import Trainer

    trainer = Trainer(config.replace(log_every=CHUNK, evaluations=0))
    trainer.start()
    return lambda: next_row(trainer), lifetime(
        trainer.task.network.apply, lambda: trainer.policies()[0].weights
    )


def jaxlife_dqn(envs: int, update_every: int) -> Trainer:

    import jaxlife

    sizes = {
        "num_envs": envs,
        "batch_size": BATCH,
        "update_every": update_every,
        "buffer_size": BUFFER,
    }
    timing = {
        "steps": 10**9,
        "learning_starts": WARMUP,
        "target_every": TARGET_EVERY // update_every,
    }
    rewards = {"gamma": GAMMA, "reward_floor": FLOOR, "reward_scale": SCALE}
    rates = {
        "learning_rate": RATE,
        "final_learning_share": 1,
        "epsilon_end": EPSILON,
        "epsilon_fraction": EXPLORATION_STEPS / 10**9,
    }
    settings = sizes | timing | rewards | rates
    return ours(jaxlife.configure("life", "nn-c", **settings))


def rejax_dqn(envs: int, update_every: int) -> Trainer:
    import jax
    from gymnax.wrappers import LegacyStepAPIWrapper
    from plain_life import PlainLife
    from rejax import DQN

    from jaxlife.primitives import compiling

    class Shaped(PlainLife):
        def step_env(self, *args: Any) -> tuple:
            obs, state, reward, *rest = super().step_env(*args)
            return obs, state, reward.clip(FLOOR) * SCALE, *rest

    class Wrapper(LegacyStepAPIWrapper):
        def __deepcopy__(self, memo: Any) -> Any:  # Rejax copies its env, which this cannot survive
            return self

    # Rejax updates at least once for each step of its envs, so fewer envs take several steps.
    updating_every = max(1, update_every // envs)
    dqn = DQN.create(
        env=Wrapper(Shaped()),
        agent_kwargs={"activation": "relu"},
        num_envs=envs,
        num_epochs=max(1, envs // update_every),
        batch_size=BATCH,
        buffer_size=BUFFER,
        fill_buffer=WARMUP,
        learning_rate=RATE,
        gamma=GAMMA,
        ddqn=False,
        polyak=0.0,
        target_update_freq=TARGET_EVERY,
        eps_end=EPSILON,
        total_timesteps=10 * EXPLORATION_STEPS,  # it explores for a tenth
    )
    dqn = dqn.replace(agent=dqn.agent.clone(hidden_layer_sizes=(64,)))
    state = jax.tree.map(
        jax.numpy.array, dqn.init_state(jax.random.PRNGKey(0))
    )  # unshared, to donate
    idle = dqn.replace(num_epochs=0)

    def cycle(_: Any, state: Any) -> Any:
        if updating_every > 1:
            state = jax.lax.fori_loop(
                1, updating_every, lambda _, s: idle.train_iteration(s), state
            )
        return dqn.train_iteration(state)

    cycles = CHUNK // envs // updating_every

    @jax.jit(donate_argnums=0, compiler_options=compiling.options())  # the same as ours
    def chunk(state: Any) -> Any:
        return jax.lax.fori_loop(0, cycles, cycle, state)

    def train() -> None:
        nonlocal state
        state = jax.block_until_ready(chunk(state))

    return train, lifetime(dqn.agent.apply, lambda: state.q_ts.params)


def sb3_dqn(envs: int, update_every: int) -> Trainer:
    import gymnasium
    from plain_life import NumpyLife
    from stable_baselines3 import DQN
    from stable_baselines3.common.vec_env import DummyVecEnv

    def shaped() -> gymnasium.Env:
        return gymnasium.wrappers.TransformReward(NumpyLife(), lambda r: max(r, FLOOR) * SCALE)

    dqn = DQN(
        "MlpPolicy",
        DummyVecEnv([shaped] * envs),
        policy_kwargs={"net_arch": [64]},
        train_freq=max(1, update_every // envs),
        gradient_steps=max(1, envs // update_every),
        batch_size=BATCH,
        buffer_size=BUFFER,
        learning_starts=WARMUP,
        learning_rate=RATE,
        gamma=GAMMA,
        target_update_interval=TARGET_EVERY,
        seed=0,
    )
    dqn.exploration_schedule = lambda _: max(EPSILON, 1 - dqn.num_timesteps / EXPLORATION_STEPS)

    def values(weights: list, windows: Any) -> Any:
        hidden = (windows.reshape(len(windows), -1) @ weights[0].T + weights[1]).clip(0)
        return hidden @ weights[2].T + weights[3]

    return (
        lambda: dqn.learn(CHUNK, reset_num_timesteps=False),
        lifetime(values, lambda: [w.detach().numpy() for w in dqn.q_net.parameters()]),
    )


TRAINERS = {"jaxlife": jaxlife_dqn, "rejax": rejax_dqn, "sb3": sb3_dqn}


def rates(name: str, update_every: int) -> dict[int, int]:
    results = {}
    for envs in ENV_COUNTS[name]:
        train, _ = TRAINERS[name](envs, update_every)
        times = []
        for _ in range(4):
            started = time.perf_counter()
            train()
            times.append(time.perf_counter() - started)
        results[envs] = round(CHUNK / statistics.median(times[1:]))
    return results


def learn(name: str, patience: float) -> list[tuple[float, float]]:
    """Greedy lifetimes, each with its time on a clock that stops for evaluations."""
    import jaxlife

    started, chunks = time.time(), float("inf")
    if name in TRAINERS:
        train, evaluate = TRAINERS[name](1024 if name == "jaxlife" else 256, 256)
    else:
        config = jaxlife.configure("life", name)
        (train, evaluate), chunks = ours(config), config.run.steps // CHUNK
    curve, paused = [(started, 0.0)], 0.0
    while time.time() - paused < started + patience and curve[-1][1] < 400 and chunks > 0:
        until = time.time() + 1
        while time.time() < until:
            train()
            chunks -= 1
        reached = time.time()
        curve.append((reached - paused, evaluate()))
        paused += time.time() - reached
    return curve


def jumanji_rate(envs: int) -> int:
    """The better of its two ways to reset a batch."""
    import jax
    from jumanji import wrappers
    from jumanji.environments import Snake
    from timing import time_loop

    def rate(env: Any) -> float:
        def body(carry: tuple) -> tuple:
            key, move_key = jax.random.split(carry[0])
            state, step = env.step(carry[1], jax.random.randint(move_key, (envs,), 0, 4))
            return key, state, step.observation.grid

        state, first = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), envs))
        return (
            envs
            / time_loop(body, (jax.random.key(1), state, first.observation.grid), 0.1)["seconds"]
        )

    snake = Snake(20, 20)
    ways = (
        wrappers.VmapAutoResetWrapper(snake),
        wrappers.VmapWrapper(wrappers.AutoResetWrapper(snake)),
    )
    return round(max(map(rate, ways)))


def snakes() -> dict[str, dict[int, float]]:
    import gymnax
    from timing import gymnax_rate

    import jaxlife

    ours, misc = (
        jaxlife.make("snake", observation="grid"),
        gymnax.make("Snake-misc", height=20, width=20),
    )
    return {
        "jaxlife, grid": {n: gymnax_rate(*ours, n, 0.2)["steps_per_second"] for n in (1024, 4096)},
        "gymnax": {n: gymnax_rate(*misc, n, 0.2)["steps_per_second"] for n in (16, 64, 256)},
        "jumanji": {n: jumanji_rate(n) for n in (64, 256, 1024)},
    }


if __name__ == "__main__":
    task, *arguments = json.loads(sys.argv[1])
    print(json.dumps({"rates": rates, "learn": learn, "snakes": snakes}[task](*arguments)))
