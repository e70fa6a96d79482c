"""Whole games as one HTML file."""

import base64
import collections
import gzip
import html
import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jaxlife.agents import playback, showing
from jaxlife.agents.policy import Policy
from jaxlife.errors import require
from jaxlife.settings.checking import Count, Whole, checked
from jaxlife.storage.files import output_path, write_whole
from jaxlife.viewer.page import page
from jaxlife.viewer.scenes import Camera

MOST_NUMBERS = 2**25  # in all frames together, which a browser must hold in memory
NUMBERS_IN_A_FRAME = 32  # about, beside its changes and Q-values
LARGE_BOARD = 2**13  # cells or pixels


@dataclass
class _Options:
    games: Count
    seed: Whole
    last: Count | None


@dataclass(frozen=True)
class Replay:
    """What `replay_games` gives. A notebook shows it in the cell."""

    html: str = field(repr=False)
    """The whole page."""

    def _repr_html_(self) -> str:
        look = 'title="Replay" width="100%" height="760" style="border: 0"'
        return f'<iframe {look} srcdoc="{html.escape(self.html)}"></iframe>'


def replay_games(
    policies: Any,
    out: str | os.PathLike | None = None,
    *,
    games: int = 1,
    seed: int = 0,
    last: int | None = None,
    lost: bool = False,
) -> Replay:
    """Record games for the browser, as `jaxlife watch --out game.html` does.

    Args:
        policies: A policy, a `Run`, a folder or a name; or a dict of them, by title.
        out: An `.html` file to write.
        games: Games for each. They are the first that an evaluation with `seed` plays.
        seed: Chooses the games.
        last: Keep only so many closing moves.
        lost: Pick games that the agent loses.

    Returns:
        The replay.
    """
    path = None if out is None else output_path(out, ".html")
    checked(_Options, {"games": games, "seed": seed, "last": last})
    named = showing.titled(policies, games)
    chosen = list(showing.chosen_games(named, games, seed, lost))
    if any(Camera(policy).count_cells() > LARGE_BOARD for policy in named.values()):
        # A few frames of a large board fill the limit, so they are counted before any is kept.
        collections.deque(_record_frames(chosen, seed, last), maxlen=0)
    records = []
    for (index, camera), frames in itertools.groupby(
        _record_frames(chosen, seed, last), lambda x: x[:2]
    ):
        title, _, game = chosen[index]
        kept = [frame | {"changes": frame["changes"].tolist()} for *_, frame in frames]
        about = camera.about(title) | {"title": title + f", game {game}" * (games > 1 or lost)}
        records.append({"about": about, "frames": kept})
    packed = gzip.compress(json.dumps(records, separators=(",", ":")).encode(), 6, mtime=0)
    call = f'await showReplay(root, "{base64.b64encode(packed).decode()}")'
    replay = Replay(page(" and ".join(named), call))
    if path:
        write_whole(path, replay.html.encode())
    return replay


def _record_frames(
    chosen: list[tuple[str, Policy, int]], seed: int, last: int | None
) -> Iterator[tuple[int, Camera, dict[str, Any]]]:
    """Yield each frame of the `chosen` episodes, after its episode's index and camera."""
    number_count = 0
    for index, (_, policy, game) in enumerate(chosen):
        camera, moments = Camera(policy), playback.moments_of(policy, seed, game)
        for moment in playback.ending(moments, last) if last else moments:
            frame = camera.frame(moment)
            number_count += (
                NUMBERS_IN_A_FRAME + len(frame["changes"]) + len(frame.get("values", ()))
            )
            require(
                number_count <= MOST_NUMBERS,
                f"this replay would hold more than the {MOST_NUMBERS:,} numbers that a page may: "
                "use fewer games or a smaller one, or keep only the last moves",
            )
            yield index, camera, frame
