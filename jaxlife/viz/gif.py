"""GIFs of games."""

import functools
import io
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np
from annotated_types import Ge, Le
from PIL import Image, ImageDraw, ImageFont

from jaxlife.agents import playback, showing
from jaxlife.agents.playback import Moment
from jaxlife.agents.policy import Policy
from jaxlife.errors import require
from jaxlife.primitives.episodes import get_main_metric
from jaxlife.settings.checking import Count, Whole, checked
from jaxlife.storage.files import output_path, write_whole
from jaxlife.system import memory
from jaxlife.viz import style

MOST_COLUMNS, MOST_FRAMES = 4, 2000
MOST_PIXELS = 2**31  # in all frames together
LEAST_WIDTH, PADDING, LINE, BARS = 280, 6, 16, 60  # pixels
FINAL_PAUSE_MS, USUAL_FPS, FPS_OF_AN_ENDING = 2000, 12.5, 2
INK, GREY, BLUE = (30, 30, 30), (175, 180, 188), (15, 70, 220)
FONT, SMALL_FONT = (ImageFont.truetype(style.font_path(), size) for size in (12, 9))


@dataclass
class _Options:
    games: Count
    seed: Whole
    frames: Annotated[int, Ge(2), Le(MOST_FRAMES)]
    fps: Annotated[float, Ge(0.1), Le(50)] | None
    last: Annotated[int, Ge(1), Le(MOST_FRAMES - 1)] | None


class _Film(NamedTuple):
    policy: Policy
    title: str
    moments: list[Moment]
    spacing: int


def caption(env: Any, moment: Moment) -> str:
    name = get_main_metric(env)
    text = f"step {moment.step}   {name} {float(moment.totals.get(name, 0)):.6g}"
    endings = {None: "", "limit": "   at the time limit", "win": "   won"}
    return text + endings.get(moment.cause, f"   ended: {moment.cause}").removesuffix(
        ": terminated"
    )


def _picture(policy: Policy, state: Any, action: int | None) -> Image.Image:
    picture = showing.picture_of(policy, state, action)
    zoom = max(1, LEAST_WIDTH // max(picture.shape[:2]))
    return Image.fromarray(picture.repeat(zoom, 0).repeat(zoom, 1))


@functools.lru_cache(maxsize=showing.MOST_GAMES)
def _title_lines(title: str) -> list[str]:
    """All of it, since two long paths may differ anywhere."""
    lines = [""]
    for character in style.drawable(title):
        if FONT.getlength(lines[-1] + character) > LEAST_WIDTH:
            lines.append("")
        lines[-1] += character
    return lines


def draw_panel(policy: Policy, title: str, moment: Moment, q_values: bool) -> Image.Image:
    board = _picture(policy, jax.device_get(moment.state), moment.action)
    lines = [*_title_lines(title), caption(policy.env, moment)]
    width, top = max(board.width, LEAST_WIDTH), LINE * len(lines) + 4
    height = top + board.height + BARS * q_values + PADDING
    panel = Image.new("RGB", (width + 2 * PADDING, height), "white")
    panel.paste(board, (PADDING, top))
    pen = ImageDraw.Draw(panel)
    pen.rectangle((PADDING - 1, top - 1, PADDING + board.width, top + board.height), outline=GREY)
    for index, line in enumerate(lines):
        pen.text((PADDING, 2 + LINE * index), line, INK, FONT)
    if q_values and moment.values is not None:
        names = getattr(policy.env, "action_names", range(len(moment.values)))
        _draw_values(pen, moment.values, moment.action, names, width, height - PADDING)
    return panel


def _draw_values(
    pen: Any, values: np.ndarray, chosen: int | None, names: Sequence, width: int, bottom: int
) -> None:
    legal = np.flatnonzero(np.isfinite(values))
    low, high, each = values[legal].min(), values[legal].max(), width / len(values)
    pen.text((PADDING, bottom - BARS + 2), f"Q of each action: {low:.3g} to {high:.3g}", INK, FONT)
    for action in legal:
        left, floor = PADDING + action * each, bottom - 13
        top = floor - 2 - 24 * (values[action] - low) / (high - low or 1)
        colour = BLUE if action == chosen else GREY
        pen.rectangle((left, top, left + max(each - 2, 0), floor), colour)
        name = style.drawable(str(names[action]))
        if action == chosen or pen.textlength(name, SMALL_FONT) < each:
            pen.text((left + each / 2 - 1, floor + 2), name, INK, SMALL_FONT, "ma")


def save_gif(
    policies: Any,
    out: str | os.PathLike,
    *,
    games: int = 1,
    seed: int = 0,
    q_values: bool = False,
    frames: int = 500,
    fps: float | None = None,
    last: int | None = None,
    lost: bool = False,
) -> Path:
    """Save a GIF of games side by side, as `jaxlife watch` does.

    Args:
        policies: A policy, a `Run`, a folder or a name; or a dict of them, by title.
        out: The `.gif` file to write.
        games: Games for each. They are the first that an evaluation with `seed` plays.
        seed: Chooses the games.
        q_values: Show the value of each action under the board.
        frames: A longer game is sped up to fit so many.
        fps: Frames a second; by default 12.5, or 2 with `last`.
        last: Show only so many closing moves, one to a frame.
        lost: Pick games that the agent loses.

    Returns:
        The path of the file.
    """
    path = output_path(out, ".gif")
    checked(_Options, {"games": games, "seed": seed, "frames": frames, "fps": fps, "last": last})
    require(
        last is None or frames == 500, "last shows every move, so frames does nothing: remove it"
    )
    named = showing.titled(policies, games)
    _require_room(list(named.values()), games * (last + 1 if last else frames))

    films = []
    for title, policy, game in showing.chosen_games(named, games, seed, lost):
        moments = playback.moments_of(policy, seed, game)
        kept = (playback.ending(moments, last), 1) if last else playback.thinned(moments, frames)
        films.append(_Film(policy, title, *kept))
    spacing = max(film.spacing for film in films)
    longest = max(film.moments[-1].step - film.moments[0].step for film in films)

    def draw(step: int) -> Image.Image:
        panels = []
        for policy, title, moments, own in films:
            is_over = moments[0].step + step >= moments[-1].step
            panels.append(
                draw_panel(policy, title, moments[-1 if is_over else step // own], q_values)
            )
        return _side_by_side(panels)

    steps, content = [*range(0, longest, spacing), longest], io.BytesIO()
    pause = 1000 / (fps or (FPS_OF_AN_ENDING if last else USUAL_FPS))
    pauses = [pause] * (len(steps) - 1) + [FINAL_PAUSE_MS]
    later = map(draw, steps[1:])
    draw(0).save(content, "GIF", save_all=True, append_images=later, duration=pauses, loop=0)
    write_whole(path, content.getvalue())
    return path


def _require_room(policies: list[Policy], frames_of_each: int) -> None:
    pixels = held = 0
    for policy in policies:
        state = playback.drawn_env(policy.env).reset(jax.random.key(0), policy.env_params)[1]
        pixels += frames_of_each * math.prod(_picture(policy, state, None).size)
        held += (frames_of_each + playback.MOVES_IN_A_CALL) * memory.bytes_of(state)
    remedy = "use a smaller game, or lower frames or games"
    require(
        pixels <= MOST_PIXELS,
        f"this GIF would have {pixels / 1e9:.1f} billion pixels in all, more than the "
        f"{MOST_PIXELS / 1e9:.1f} billion that memory is set aside for: {remedy}",
    )
    memory.require_memory(jax.local_devices()[:1], held, 2 * pixels, remedy)


def _side_by_side(panels: list[Image.Image]) -> Image.Image:
    width, height = map(max, zip(*(panel.size for panel in panels), strict=True))
    columns = min(len(panels), MOST_COLUMNS)
    frame = Image.new("RGB", (width * columns, height * math.ceil(len(panels) / columns)), "white")
    for index, panel in enumerate(panels):
        frame.paste(panel, (index % columns * width, index // columns * height))
    return frame
