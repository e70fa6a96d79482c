"""One look for every plot. Figures are made without pyplot, so they need no display."""

import io
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.legend_handler import HandlerTuple

from jaxlife.storage.files import write_whole

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6A3D9A", "#8C564B")
BASELINE_STYLES = ("--", ":", "-.", (0, (8, 2)), (0, (6, 2, 1, 2, 1, 2)), (0, (1, 4)))
TITLES = {
    "return": "Return of a game",
    "length": "Lifetime (steps)",
    "wins": "Games won",
    "win_length": "Moves for a win",
    "reward_per_step": "Reward a step, in training",
    "mean_q": "Mean Q-value",
    "epsilon": "ε",
}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def font_path() -> str:
    return str(font_manager.findfont(font_manager.FontProperties()))


def drawable(text: str) -> str:
    """A character that the font lacks is written by its code, where all would be one box."""
    font = font_manager.get_font(font_path())
    is_drawn = {x: x.isprintable() and font.get_char_index(ord(x)) for x in set(text)}
    return "".join(x if is_drawn[x] else ascii(x)[1:-1] for x in text)


def literal(text: str) -> str:
    """A label that Matplotlib neither reads as maths nor hides for its leading underscore."""
    return " " * text.startswith("_") + textwrap.fill(drawable(text), 60).replace("$", r"\$")


def panels(
    columns: int, rows: int = 1, width: float = 3.6, height: float = 3.0, **shared: Any
) -> tuple[Figure, Any]:
    """A figure and its axes, row by row."""
    figure = Figure((width * columns, height * rows), dpi=130, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel()
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(alpha=0.25)
        axis.set_axisbelow(True)
    return figure, axes


def legend_below(figure: Figure, more: Mapping[str, Any] = {}, title: str | None = None) -> None:
    """One legend for all axes, in as many columns as fit. `more` adds marks, or tuples of them."""
    entries: dict[str, Any] = {}
    for axis in figure.axes:
        handles, labels = axis.get_legend_handles_labels()
        for label, handle in zip(labels, handles, strict=True):
            entries.setdefault(label, handle)
    entries |= more
    look = {"title": title, "frameon": False, "handler_map": {tuple: HandlerTuple(None)}}
    for columns in range(min(len(entries), 6), 0, -1):
        legend = figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, **look
        )
        width, height = (side / figure.dpi for side in legend.get_window_extent().size)
        if width <= figure.get_figwidth() - 0.2 or columns == 1:
            figure.set_size_inches(
                max(figure.get_figwidth(), width + 0.2), figure.get_figheight() + height
            )
            return
        legend.remove()


def title(name: str) -> str:
    return TITLES.get(name) or literal(name.replace("_", " ").capitalize())


def as_bytes(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind)
    return content.getvalue()


def saved(figure: Figure, path: Path | None) -> Figure:
    if path:
        write_whole(path, as_bytes(figure, path.suffix[1:].lower()))
    return figure
