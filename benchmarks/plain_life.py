"""Life as one would first write it: for gymnax, with its own reset, and in NumPy for Gymnasium."""

from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

SIZE, SIGHT, COMMUNITY = 50, slice(15, 35), slice(23, 27)


@struct.dataclass
class PlainState(environment.EnvState):
    board: jax.Array


def block_sums_by_rolls(board: Any, xp: Any = jnp) -> Any:
    columns = board + xp.roll(board, 1, 0) + xp.roll(board, -1, 0)
    return columns + xp.roll(columns, 1, 1) + xp.roll(columns, -1, 1)


def block_sums_by_conv(board: jax.Array) -> jax.Array:
    wrapped = jnp.pad(board, 1, mode="wrap").astype(jnp.float32)[None, None]
    return jax.lax.conv(wrapped, jnp.ones((1, 1, 3, 3)), (1, 1), "VALID")[0, 0]


def generation(board: Any, sums: Any) -> Any:
    return ((sums == 3) | ((sums == 4) & (board == 1))).astype(np.uint8)


class PlainLife(environment.Environment):
    num_actions = 16

    def __init__(self, method: str = "rolls") -> None:
        self.block_sums = {"rolls": block_sums_by_rolls, "conv": block_sums_by_conv}[method]

    @property
    def default_params(self) -> environment.EnvParams:
        return environment.EnvParams(max_steps_in_episode=500)

    def reset_env(self, key: jax.Array, params: Any) -> tuple:
        board = jax.random.bernoulli(key, 0.4, (SIZE, SIZE)).astype(jnp.uint8)
        return board[SIGHT, SIGHT], PlainState(jnp.int32(0), board)

    def step_env(self, key: jax.Array, state: PlainState, action: Any, params: Any) -> tuple:
        cell = 23 + action // 4, 23 + action % 4
        board = state.board.at[cell].set(1 - state.board[cell])
        board, time = generation(board, self.block_sums(board)), state.time + 1
        alive = board[COMMUNITY, COMMUNITY].sum(dtype=jnp.float32)
        reward = jnp.where(alive == 0, -8000 / (1 + time), alive)
        return board[SIGHT, SIGHT], PlainState(time, board), reward, alive == 0, {}

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(16)

    def observation_space(self, params: Any = None) -> spaces.Box:
        return spaces.Box(0, 1, (20, 20), jnp.uint8)


class NumpyLife(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (20, 20), np.uint8)
    action_space = gymnasium.spaces.Discrete(16)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.board, self.time = (self.np_random.random((SIZE, SIZE)) < 0.4).astype(np.uint8), 0
        return self.board[SIGHT, SIGHT].copy(), {}

    def step(self, action: int) -> tuple:
        self.board[23 + action // 4, 23 + action % 4] ^= 1
        self.board = generation(self.board, block_sums_by_rolls(self.board, np))
        self.time += 1
        alive = int(self.board[COMMUNITY, COMMUNITY].sum())
        reward = alive or -8000 / (1 + self.time)
        return self.board[SIGHT, SIGHT].copy(), reward, alive == 0, self.time >= 500, {}
