"""From the moments of a game to the frames that the page draws."""

import functools
import math
from typing import Any

import jax
import numpy as np

from jaxlife.agents import playback, showing
from jaxlife.agents.playback import Moment
from jaxlife.agents.policy import Policy
from jaxlife.agents.spaces import count_actions
from jaxlife.errors import require
from jaxlife.games import GAMES
from jaxlife.primitives.episodes import get_main_metric

MOST_CELLS = 2**20
ENDINGS = {"limit": "Reached the time limit", "win": "Won", "terminated": "Game over"}


@functools.partial(jax.jit, static_argnums=0)
def _scene(game: Any, state: Any, params: Any) -> dict[str, jax.Array]:
    return game.scene(state, params)


class Camera:
    """Follows one game. A frame holds only the cells that differ from the frame before."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.cells = policy, np.zeros((), np.uint32)
        self.game = playback.drawn_env(policy.env)
        self.is_built_in = any(type(self.game).render is x.env_class.render for x in GAMES.values())
        self.params = jax.device_put(policy.env_params) if self.is_built_in else None
        self.measure = get_main_metric(policy.env)
        self.has_values = bool(policy.weights)  # a script's numbers are not Q-values

    def about(self, title: str) -> dict[str, Any]:
        """What holds for the whole game, once it has given a frame."""
        env, (rows, columns) = self.policy.env, self.cells.shape
        names = getattr(env, "action_names", range(count_actions(env, self.policy.env_params)))
        layout = self.game.layout() if self.is_built_in else {"kind": "picture"}
        return {
            "title": title,
            "agent": title,
            "layout": layout | {"rows": rows, "columns": columns},
            "actions": [str(name) for name in names],
            "measure": self.measure,
            "has_values": self.has_values,
        }

    def count_cells(self) -> int:
        """Return the number of cells or pixels in a frame."""
        state = self.game.reset(jax.random.key(0), self.policy.env_params)[1]
        return self._look(Moment(state, {}))[0].size

    def frame(self, moment: Moment) -> dict[str, Any]:
        """Return what the page draws for `moment`. Its `changes` are a NumPy array."""
        cells, frame = self._look(moment)
        require(
            cells.size <= MOST_CELLS,
            f"the viewer shows up to {MOST_CELLS:,} cells or pixels, and this has {cells.size:,}: "
            "use a smaller game",
        )
        flipped, self.cells = (cells ^ self.cells).ravel(), cells
        changed = np.flatnonzero(flipped)
        frame["changes"] = np.stack([changed, flipped[changed]], 1).ravel()
        frame |= {"step": moment.step, "result": _rounded(moment.totals.get(self.measure, 0), 7)}
        if moment.cause:
            endings = ENDINGS | getattr(self.game, "endings", {})
            frame["ending"] = endings.get(moment.cause, f"Ended: {moment.cause}")
            is_crash = moment.cause in getattr(self.game, "crashes", ())
            return frame | ({"fatal": moment.last_action} if is_crash else {})
        values = np.asarray(moment.values).tolist()
        if illegal := [action for action, value in enumerate(values) if value == -math.inf]:
            frame["illegal"] = illegal
        if self.has_values:
            frame |= {"action": moment.action, "values": [_rounded(x, 4) for x in values]}
        return frame

    def _look(self, moment: Moment) -> tuple[np.ndarray, dict[str, Any]]:
        """A number for each cell or pixel, and whatever else the game shows."""
        if not self.is_built_in:
            picture = showing.picture_of(self.policy, jax.device_get(moment.state), None)
            return picture @ np.uint32([1, 2**8, 2**16]), {}
        scene = {n: np.asarray(x) for n, x in _scene(self.game, moment.state, self.params).items()}
        return scene.pop("cells").astype(np.uint32), {n: x.tolist() for n, x in scene.items()}


def _rounded(value: float, digits: int) -> float | None:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None
