"""Where the time of a Life training step goes, beside the floor that the hardware sets.

Each part runs alone in a compiled loop, so the parts need not add up exactly to the whole.
"""

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from timing import machine, next_row, time_loop, training_rate

import jaxlife
from jaxlife.dqn import schedules
from jaxlife.primitives.episodes import Outcome
from jaxlife.primitives.hashing import seed_of
from jaxlife.primitives.sparse import replace_where
from jaxlife.runs.trainer import Trainer

SECONDS = 0.2
RANDOM_LIFETIME = 44


def matrix_product_rate() -> float:
    """Floating-point operations a second, on a shape that suits the hardware."""
    x, w = jnp.ones((4096, 512)), jnp.eye(512)
    return 2 * x.size * len(w) / time_loop(lambda x: x @ w, x, SECONDS)["seconds"]


def main(
    preset: str = "nn-c", num_envs: int = 4096, batch_size: int = 512, update_every: int = 512
) -> None:
    """Print nanoseconds for each env step, by part."""
    config = jaxlife.configure(
        "life", preset, num_envs=num_envs, batch_size=batch_size, update_every=update_every
    )
    trainer = Trainer(config)
    trainer.start()
    next_row(trainer)
    learner, env, params = trainer.learner, trainer.task.env, trainer.task.params
    (agent, games, ring), numbers = jax.tree.map(
        lambda x: np.asarray(x)[0], (trainer.state, trainer.numbers)
    )
    clock, key = schedules.clock_at(config.learner, trainer.steps, 0, 0, 0), jax.random.key(0)

    def sample(ring, key):
        """Only what the usual rule reads."""
        return learner.sample(ring, key, clock, numbers)._replace(first_step=None)

    batch = jax.jit(sample)(jax.device_put(ring), key)
    ended, nothing = np.arange(num_envs) % RANDOM_LIFETIME == 0, np.zeros(num_envs, np.int32)
    values = np.zeros((num_envs, env.num_actions), np.float32)

    def reset(states):
        return jax.vmap(lambda e, s, k: replace_where(e, s, env.start, seed_of(k), params))(
            ended, states, jax.random.split(key, num_envs)
        )

    def write(ring, seen):
        cut_off = np.arange(num_envs) % params.max_steps_in_episode == 0
        outcome = Outcome(values[:, 0], ended, cut_off, {"final_observation": seen}, {})
        return learner.store(ring, ring.leads[0, 0], seen, values, nothing, outcome, numbers), seen

    def cost(function, *inputs):
        """`function` may not lift its inputs out of the loop, since they pass through the carry."""
        carry = inputs, jax.jit(function)(*inputs)
        return time_loop(lambda c: (c[0], function(*c[0])), carry, SECONDS)["seconds"]

    def in_place(function, carry):
        return time_loop(function, carry, SECONDS)["seconds"]

    def flops(function, *inputs):
        return jax.jit(function).lower(*inputs).cost_analysis()["flops"]

    def act(weights, seen):
        return learner.act(key, jnp.uint32(0), seen, learner.q_values(weights, seen), 0.05)

    gradient, rate = jax.jit(learner.gradient)(agent, batch, numbers)[0], matrix_product_rate()
    rule = in_place(jax.vmap(env.kernel.evolve), games.states.cells)
    for_all_envs = {
        "rule": (rule, rule),
        "reset (1 env in 44)": (in_place(reset, games.states), 0),
        "observation": (cost(jax.vmap(env.get_obs), games.states), 0),
        "acting": (
            cost(act, agent.weights, games.observations),
            flops(act, agent.weights, games.observations) / rate,
        ),
        "replay write": (in_place(lambda c: write(*c), (ring, games.observations)), 0),
    }
    for_one_update = {
        "sampling": (
            cost(sample, ring, key),
            0,
        ),
        "gradient": (
            cost(learner.gradient, agent, batch, numbers),
            flops(learner.gradient, agent, batch, numbers) / rate,
        ),
        "optimiser": (
            in_place(
                lambda c: (learner.update(*c, 0.0, 1e-6, 0.1, numbers), c[1]), (agent, gradient)
            ),
            0,
        ),
    }
    parts = {name: np.array(x) * 1e9 / num_envs for name, x in for_all_envs.items()}
    parts |= {name: np.array(x) * 1e9 / update_every for name, x in for_one_update.items()}
    parts["sum"] = sum(parts.values())
    parts["whole step"] = 1e9 / training_rate(config, 2**16)["steps_per_second"], parts["sum"][1]

    print(f"{machine()['device']}; matrix products at {rate / 1e9:.0f} GFLOP/s")
    print(f"{'ns for each env step':<22}{'measured':>10}{'floor':>10}")
    for name, (measured, floor) in parts.items():
        print(f"{name:<22}{measured:>10.0f}{f'{floor:.0f}' if floor else '':>10}")


if __name__ == "__main__":
    tyro.cli(main)
