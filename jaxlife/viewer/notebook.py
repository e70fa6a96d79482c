"""A live game in a notebook's cell."""

from typing import Any

from jaxlife.errors import require_extra
from jaxlife.viewer import page
from jaxlife.viewer.live import LiveGame, agent_for


def play_game(source: Any, *, seed: int = 0, **settings: Any) -> Any:
    """Play in a notebook, as `jaxlife play` does in the browser. It needs the `notebook` extra.

    Args:
        source: `snake`, `life`, an agent as for `evaluate_policy`, or an env that has `render`.
        seed: Chooses the games, which are those of an evaluation with this seed.
        **settings: Change the game or add a search, as for `load_policy`.

    Returns:
        A widget, which shows as a cell's last value.
    """
    require_extra("anywidget", "notebook", "live games in a notebook")
    import anywidget

    class Viewer(anywidget.AnyWidget):
        _esm, _css = page.script(), page.style()

    game, viewer = LiveGame(*agent_for(source, settings), seed), Viewer()
    viewer.on_msg(lambda _, message, buffers: viewer.send(game.answer(message)))
    return viewer
