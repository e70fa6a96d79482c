"""Pgx's games for one player. They have no time limit."""

from typing import Any

import jax
import pgx

from jaxlife.errors import require
from jaxlife.suites.base import Adapter, Move

ONE_PLAYER = "DQN plays alone: choose pgx/2048, or a MinAtar game such as pgx/minatar-breakout"


class Env(Adapter):
    def __init__(self, env: Any, params: Any = None) -> None:
        require(params is None, "a Pgx env has no params: remove env_params")
        require(env.num_players == 1, f"{env.id} has {env.num_players} players, and {ONE_PLAYER}")
        super().__init__(env, jax.eval_shape(env.init, jax.random.key(0)).legal_action_mask.size)

    def begin(self, key: jax.Array) -> tuple[Any, Any]:
        return _parted(self.inner.init(key))

    def move(self, key: jax.Array, state: Any, action: jax.Array) -> Move:
        state = self.inner.step(state.replace(observation=self.inner.observe(state)), action, key)
        return Move(*_parted(state), state.rewards, state.terminated, state.truncated)


def _parted(state: Any) -> tuple[dict[str, jax.Array], Any]:
    """The observation, and the state without its copy of that."""
    seen = {"observation": state.observation, "legal_action_mask": state.legal_action_mask}
    return seen, state.replace(observation=None)


def names() -> list[str]:
    return [*pgx.available_envs(), "bridge_bidding"]


def make(name: str) -> Env:
    require(name != "bridge_bidding", f"{name} has 4 players and data to download. {ONE_PLAYER}")
    return Env(pgx.make(name))
