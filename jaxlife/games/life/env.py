"""Life as a gymnax env."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

from jaxlife.errors import require
from jaxlife.games.base import Game
from jaxlife.games.life import patterns, study
from jaxlife.games.life.baselines import SCRIPTS
from jaxlife.games.life.conv import ConvKernel
from jaxlife.games.life.drawing import PICTURE_KEY, draw_life
from jaxlife.games.life.networks import NETWORKS
from jaxlife.games.life.packed import PackedKernel
from jaxlife.games.life.search import best_action
from jaxlife.games.life.settings import (
    TIME_LIMIT,
    LifeAids,
    LifeNetworkSettings,
    LifeNumbers,
    LifeSettings,
)
from jaxlife.games.life.symmetry import mean_of_all_views, reflect_at_random
from jaxlife.settings.checking import checked
from jaxlife.settings.play import Search


@struct.dataclass
class LifeState(environment.EnvState):
    cells: jax.Array
    """In the kernel's own layout: read it with `env.board`."""


@struct.dataclass
class LifeParams(LifeNumbers, environment.EnvParams):  # type: ignore[misc]  # Flax freezes it
    pass


class Life(Game):
    """Keep the community, a small square in the middle of a Game of Life, alive.

    Observation: the central sight window, `uint8[sight, sight]` of 0 and 1.
    Action: which cell of the community to flip, row by row. One generation follows.
    Reward: the community's live cells, or `-area * horizon / (1 + t)` when there are none.
    Ending: `terminated` when there are none, `truncated` at `max_steps_in_episode`.
    Info: `population`, the community's live cells.
    """

    settings: LifeSettings
    params_class = LifeParams
    causes = ("limit", "extinction")
    networks, scripts, study = NETWORKS, SCRIPTS, study
    also_compared = ("length",)
    endings: ClassVar = {"extinction": "The community died out"}
    brushes: ClassVar = {"glider": [(-1, 0), (0, 1), (1, -1), (1, 0), (1, 1)]}
    picture_key = PICTURE_KEY

    def __init__(
        self, max_steps_in_episode: int = TIME_LIMIT, pattern: Any = None, **settings: Any
    ) -> None:
        """With `pattern`, an array of cells, every game starts from it, centred on the board."""
        super().__init__(checked(LifeSettings, settings), max_steps_in_episode)
        kernel = PackedKernel if self.settings.kernel == "packed" else ConvKernel
        self.kernel = kernel(self.settings)
        self.first_board = (
            None if pattern is None else patterns.centred(pattern, self.settings.size)
        )

    def _identity(self) -> tuple:
        return *super()._identity(), self.first_board is None or self.first_board.tobytes()

    def start(self, seed: jax.Array, params: LifeParams) -> LifeState:
        if self.first_board is not None:
            return self.state_from_board(self.first_board)
        return LifeState(jnp.int32(0), self.kernel.random(seed, jnp.float32(params.density)))

    def advance(
        self, seed: jax.Array, state: LifeState, action: jax.Array, params: LifeParams
    ) -> tuple[LifeState, jax.Array, jax.Array, dict[str, jax.Array]]:
        cells = self.kernel.evolve(self.kernel.flip(state.cells, *self.cell_of(action)))
        time = state.time + 1
        population = self.kernel.population(cells)
        extinct = population == 0
        penalty = -self.num_actions * jnp.float32(params.horizon) / (1 + time)
        reward = jnp.where(extinct, penalty, population)
        return LifeState(time, cells), reward, extinct, {"population": population}

    def get_obs(self, state: LifeState, params: Any = None, key: Any = None) -> jax.Array:
        return self.kernel.window(state.cells)

    def is_terminated(self, state: LifeState, params: LifeParams) -> jax.Array:
        return (self.kernel.population(state.cells) == 0) & (state.time > 0)

    def cell_of(self, action: Any) -> tuple[Any, Any]:
        """The row and column that `action` flips."""
        side = self.settings.community
        corner = (self.settings.size - side) // 2
        return corner + action // side, corner + action % side

    def board(self, state: LifeState) -> jax.Array:
        return self.kernel.unpack(state.cells)

    def evolve(self, board: chex.Array) -> jax.Array:
        """One generation of a `[size, size]` board."""
        return self.kernel.unpack(self.kernel.evolve(self.state_from_board(board).cells))

    def state_from_board(self, board: chex.Array) -> LifeState:
        """A new game on a `[size, size]` board, whose non-zero cells are alive."""
        board, size = jnp.asarray(board), self.settings.size
        require(
            board.shape == (size, size),
            f"the board has shape {board.shape}, but this env's is {size}×{size}: "
            "pass a square board, and its side as `size` to `make`",
        )
        return LifeState(jnp.int32(0), self.kernel.pack((board != 0).astype(jnp.uint8)))

    def augmentation(self, aids: LifeAids) -> Callable | None:
        return functools.partial(reflect_at_random, self.settings) if aids.symmetry else None

    def values_in_play(self, values: Callable, network: LifeNetworkSettings) -> Callable:
        viewing = functools.partial(mean_of_all_views, self.settings, values)
        return viewing if network.all_views else values

    def searcher(self, search: Search, reward_scale: float) -> Callable:
        sight = self.settings.sight
        require(sight <= 32, f"search holds a row in 32 bits: sight ({sight}) must be 32 or less")
        return functools.partial(best_action, self.settings, search, reward_scale)

    def to_portable(self, state: LifeState) -> dict[str, Any]:
        """Each row as `numpy.packbits` gives it, whatever the kernel."""
        board = jnp.packbits(self.board(state), axis=1, bitorder="little")
        return {"time": state.time, "board": board}

    def from_portable(self, stored: dict[str, Any]) -> LifeState:
        board = jnp.unpackbits(stored["board"], 1, self.settings.size, bitorder="little")
        return LifeState(stored["time"], self.kernel.pack(board))

    def render(self, state: LifeState, params: Any = None, action: int | None = None) -> np.ndarray:
        flipped = None if action is None else self.cell_of(action)
        return draw_life(np.asarray(self.board(state)), self.settings, flipped)

    def layout(self) -> dict[str, Any]:
        game, (rows, columns) = self.settings, self.cell_of(np.arange(self.num_actions))
        sides = {"sight": game.sight, "community": game.community, "action_columns": game.community}
        return {"kind": "life", "action_cells": (rows * game.size + columns).tolist()} | sides

    def with_cells(self, state: LifeState, places: Any, alive: bool) -> LifeState:
        """`state`, with the cells at these rows and columns set. They wrap round the board."""
        board = np.array(_board(self, state))
        board[*(np.reshape(places, (-1, 2)).astype(int) % len(board)).T] = alive
        return state.replace(cells=_state_from_board(self, board).cells)

    def pattern_in(self, content: bytes, name: str) -> np.ndarray:
        return patterns.cells_in(content, name, self.settings.size)

    @property
    def name(self) -> str:
        return "jaxlife/Life-v0"

    @property
    def action_names(self) -> tuple[str, ...]:
        """The row and column within the community."""
        return tuple(f"{r},{c}" for r, c in np.ndindex((self.settings.community,) * 2))

    @property
    def num_actions(self) -> int:
        return self.settings.community**2

    def observation_space(self, params: Any = None) -> spaces.Box:
        return spaces.Box(0, 1, (self.settings.sight,) * 2, jnp.uint8)


_board, _state_from_board = (
    jax.jit(x, static_argnums=0) for x in (Life.board, Life.state_from_board)
)
