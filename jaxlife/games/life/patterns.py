"""Starting Life from a pattern file."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxlife.errors import UsageError, require
from jaxlife.games.life.pattern_formats import Malformed, Pattern, parse
from jaxlife.games.life.settings import parse_rule
from jaxlife.system.text import as_text

if TYPE_CHECKING:
    import numpy as np

MOST_BYTES = 2**22


@dataclass(frozen=True)
class LifeOpening:
    pattern: Path | None = None
    """Start every game from this RLE, .cells or .lif file, under its rule or that of --rule."""

    def resolve(self, game: Any, given: Mapping[str, Any]) -> tuple[dict, dict]:
        """The settings that change, and the keywords that the env is made with."""
        if self.pattern is None:
            return {}, {}
        require("density" not in given, "a pattern replaces the random start: remove density")
        pattern, changes = _read(self.pattern), {}
        if pattern.rule and "rule" not in given:
            changes = _settings_for(pattern.rule, self.pattern)
        size = given.get("size", changes.get("size", game.size))
        _require_room(pattern.shape, size, f"the pattern in {self.pattern}")
        return changes | {"size": size}, {"pattern": _cells(pattern)}


def read_pattern(path: str | os.PathLike) -> "np.ndarray":
    """Read a Life pattern.

    Args:
        path: An RLE, `.cells`, Life 1.05 or Life 1.06 file, gzipped or not.

    Returns:
        Its cells, as `uint8[rows, columns]` of 0 and 1.
    """
    return _cells(_read(Path(path)))


def centred(cells: Any, size: int) -> "np.ndarray":
    """A board that is empty but for `cells` in its middle."""
    import numpy as np

    cells = np.asarray(cells)
    require(cells.ndim == 2, "a pattern is a 2-D array of cells, as `read_pattern` gives")
    _require_room(cells.shape, size, "the pattern")
    return np.pad(cells != 0, [((size - n) // 2, (size - n + 1) // 2) for n in cells.shape])


def _require_room(shape: tuple[int, ...], size: int, subject: str) -> None:
    require(
        max(shape) <= size,
        f"{subject} is {shape[1]} wide and {shape[0]} high, but the board is {size}×{size}: "
        f"set size to {max(shape)} or more",
    )


def _settings_for(text: str, path: Path) -> dict[str, Any]:
    """From a rule as Golly writes it, where `:T50,50` says that the board is a torus."""
    rule, _, board = text.partition(":")
    torus = re.fullmatch(r"\s*T([1-9][0-9]{0,8})(?:,\1)?\s*", board, re.I)
    require(
        torus or not board,
        f"{path} asks for the board {board}, and jaxlife's is a square torus: give `rule` to play "
        "it there all the same",
    )
    try:
        born, survives = ("".join(map(str, sorted(counts))) for counts in parse_rule(rule))
    except UsageError as error:
        raise UsageError(f"{path}: {error}; or give another as `rule`") from None
    return {"rule": f"B{born}/S{survives}"} | ({"size": int(torus[1])} if torus else {})


def _cells(pattern: Pattern) -> "np.ndarray":
    import numpy as np

    cells = np.zeros(pattern.shape, np.uint8)
    for row, column, count in pattern.runs:
        cells[row, column : column + count] = 1
    return cells


def cells_in(content: bytes, name: str, size: int) -> "np.ndarray":
    """As `read_pattern`, for a file's bytes, and a board of this `size`."""
    pattern = _parsed(io.BufferedReader(io.BytesIO(content)), name)  # type: ignore[type-var]
    _require_room(pattern.shape, size, f"the pattern in {name}")
    return _cells(pattern)


def _read(path: Path) -> Pattern:
    require(path.is_file(), f"there is no file {path}: check the path")
    with path.open("rb") as file:
        return _parsed(file, path)


def _parsed(file: Any, path: object) -> Pattern:
    is_gzip = file.peek(2).startswith(b"\x1f\x8b")
    try:
        content = (gzip.GzipFile(fileobj=file) if is_gzip else file).read(MOST_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{path} is a damaged gzip file ({error}): fetch it again") from None
    require(
        not content.startswith(b"PK\3\4"), f"{path} is a zip file: give a pattern from inside it"
    )
    require(
        len(content) <= MOST_BYTES,
        f"{path} is over the {MOST_BYTES // 2**20} MB that a pattern may take: use a smaller one",
    )
    text = as_text(content)
    require(text is not None, f"{path} is not text: give an RLE, .cells or .lif file")
    try:
        return parse(text or "")
    except Malformed as error:
        raise UsageError(f"line {error.args[0]} of {path}: {error.args[1]}") from None
