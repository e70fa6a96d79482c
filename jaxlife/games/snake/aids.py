"""Snake as it is practised: a head start, small boards and a coach. No evaluation plays this."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.wrappers.purerl import GymnaxWrapper

from jaxlife.games.snake import rules, streets
from jaxlife.games.snake.rules import SnakeParams, SnakeState
from jaxlife.games.snake.settings import SnakeAids
from jaxlife.primitives.hashing import random_shares, seed_of
from jaxlife.primitives.kernels import settled
from jaxlife.primitives.sparse import replace_where

FULLEST = 0.97  # share of the open cells that a head start may fill
TIME_FOR_A_CELL = 0.4  # of the time that a cell earns: as in real play, so the timer looks usual
# Thousands of envs that start together soon hold no short snake, and the network would forget how
# a game begins. So some games first repeat their opening, about 50 times.
REHEARSING, OPENING_LENGTH, REPEATS_AGAIN = 0.1, 4, 0.98
COUNTERS = 2**30 + np.arange(3)  # far from those of the game's own draws


class PracticeState(NamedTuple):
    game: SnakeState
    goal: jax.Array  # the length up to which it grows unfed; 0 in a real game
    rehearses: jax.Array
    tail_moved: jax.Array  # on the last move, leaving a cell that holds nothing
    edge_stamp: jax.Array  # of the last move along the board's edge
    unplayed: jax.Array  # what the game's clock shows beyond the moves made


class Practice(GymnaxWrapper):
    """Adds `coaching`, a reward for the learner alone, to `info`; and `head_start`, which marks
    each game that is not the real one."""

    def __init__(self, env: Any, aids: SnakeAids) -> None:
        super().__init__(env)
        self.aids = aids
        self.has_small_boards = aids.small_boards > 0 and self.settings.spare_rings > 0

    def reset(self, key: jax.Array, params: SnakeParams) -> tuple[jax.Array, PracticeState]:
        obs, game = self._env.reset(key, params)
        if self.has_small_boards:  # an env keeps its board's size for the whole run
            chosen, share = random_shares(seed_of(key), COUNTERS[-1] + np.arange(1, 3))
            rings = 1 + (share * self.settings.spare_rings).astype(jnp.int32)
            game = rules.start(
                self.settings, seed_of(key), rings * (chosen < self.aids.small_boards)
            )
            obs = self._env.get_obs(game, params)
        return obs, PracticeState(
            game, *self._plan(key), jnp.bool_(False), *jnp.zeros(2, jnp.int32)
        )

    def step(
        self, key: jax.Array, state: PracticeState, action: jax.Array, params: SnakeParams
    ) -> tuple:
        turn = rules.turn_of(action)
        chance = random_shares(seed_of(key), COUNTERS)[2]
        is_rehearsed = state.rehearses & (state.game.length > OPENING_LENGTH)
        before = self._resized(state, turn, chance, is_rehearsed, params)
        # A head start moves the clock for the timer's sake, and must not use up the time limit.
        unplayed = state.unplayed + before.time - state.game.time
        later = params.replace(max_steps_in_episode=params.max_steps_in_episode + unplayed)
        obs, game, reward, terminated, truncated, info = self._env.step(key, before, action, later)
        ended = terminated | truncated
        is_small = self.has_small_boards & (before.margin > 0)
        if self.has_small_boards:
            start = functools.partial(rules.start, self.settings)
            game = replace_where(ended & is_small, game, start, seed_of(key), before.margin)
            obs = self._env.get_obs(game, params)
        on_edge = ~rules.is_inside(self.settings, game.margin + 1, game.row, game.column)
        edge_stamp = jnp.where(on_edge, game.tail_stamp + game.length - 1, state.edge_stamp)
        goal, rehearses = self._plan(key)
        goes_on = is_rehearsed & (chance > REPEATS_AGAIN)
        after = PracticeState(
            game,
            goal=jnp.where(ended, goal, state.goal),
            rehearses=jnp.where(ended, rehearses, state.rehearses & ~goes_on),
            tail_moved=~ended & (game.score == before.score),
            edge_stamp=jnp.where(ended, 0, edge_stamp),
            unplayed=jnp.where(ended, 0, unplayed),
        )
        fine = self._fine(state, turn) + self.aids.poison_fine * (info["score"] < before.score)
        info |= {"coaching": -fine, "head_start": (state.goal > 0) | is_small}
        return obs, after, reward, terminated, truncated, info

    def _plan(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A new game's `goal`, and whether it `rehearses`."""
        chosen, share, _ = random_shares(seed_of(key), COUNTERS)
        goal = 1 + (FULLEST * self.settings.size**2 * jnp.sqrt(share)).astype(jnp.int32)
        head_start = self.aids.head_start
        return jnp.where(chosen < head_start, goal, 0), chosen < head_start * REHEARSING

    def _resized(
        self,
        state: PracticeState,
        turn: jax.Array,
        chance: jax.Array,
        is_rehearsed: jax.Array,
        params: SnakeParams,
    ) -> SnakeState:
        """By `chance`, the snake gets back the cell that its tail has just left, as if it had fed.
        At the end of a rehearsal it loses all but its head."""
        settings, game = self.settings, state.game
        taken = settings.obstacles + settings.foods + settings.poisons
        room = FULLEST * ((settings.size - 2 * game.margin) ** 2 - taken) - game.length
        # It slows down as the board fills, to leave the policy time to close its gaps.
        grows = chance < self.aids.head_start_growth * jnp.minimum(
            1, 2 * room / (room + game.length)
        )
        entered = rules.stamp_at(settings, game, *rules.target(game, turn))
        grows &= state.tail_moved & (entered != game.tail_stamp - 1) & ~state.rehearses
        goal = state.goal
        if self.has_small_boards:
            goal = goal * (settings.size - 2 * game.margin) ** 2 // settings.size**2
        grows &= (game.length < goal) & (room >= 1)
        # Or XLA works all this out again for each value that follows from it.
        gain = settled(jnp.where(is_rehearsed, 1 - game.length, grows))
        moves = jnp.round(TIME_FOR_A_CELL * params.timer).astype(jnp.int32)
        return game.replace(
            tail_stamp=game.tail_stamp - gain,
            length=game.length + gain,
            score=game.score + gain,
            time=jnp.where(is_rehearsed, 0, game.time + gain * moves),
        )

    def _fine(self, state: PracticeState, turn: jax.Array) -> jax.Array:
        game, settings = state.game, self.settings
        splits = streets.splits(settings, game, turn, state.edge_stamp >= game.tail_stamp)
        # A short snake soon moves out of the way, so its shortcuts are worth taking.
        fill = game.length / (settings.size - 2 * game.margin) ** 2
        split_fine = self.aids.split_fine * splits * jnp.minimum(1, 2 * fill) ** 2
        return jnp.where(streets.is_along(game, turn), split_fine, self.aids.street_fine)
