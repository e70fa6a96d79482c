"""What a game should look like in the viewer, worked out with the env alone."""

import jax
import numpy as np

from jaxlife.agents.tables import game_key, move_keys


def boards_after(env, seed, game, actions):
    """The board at the start, and after each action, of an evaluation's game."""
    key, step = game_key(seed, game), jax.jit(env.step)
    states = [env.reset(key)[1]]
    for moves, action in enumerate(actions):
        states.append(step(move_keys(key, np.int32(moves))[1], states[-1], action)[1])
    return [np.asarray(env.board(state)).ravel() for state in states]


def cells_after(frames, size):
    """As the page puts them together."""
    cells, boards = np.zeros(size, int), []
    for frame in frames:
        cells[frame["changes"][::2]] ^= np.array(frame["changes"][1::2], int)
        boards.append(cells.copy())
    return boards
