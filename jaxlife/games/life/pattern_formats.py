"""The text formats of Life patterns: RLE, plaintext `.cells`, and Life 1.05 and 1.06."""

import re
import textwrap
from typing import NamedTuple

from jaxlife.games.life.settings import LARGEST_SIZE

HEADER = re.compile(
    r"x\s*=\s*(\d+)\s*,?\s*y\s*=\s*(\d+)\s*,?\s*(?:rule\s*=\s*(.*?),?)?", re.I | re.A
)
OTHER_FORMATS = {"[M2]": "macrocell", "#MCell": "MCell", "@RULE": "Golly's rule"}
CELLS = set(".Oo*Xx \t")  # the characters in a row of a plaintext pattern
Lines = list[tuple[int, str]]  # each with its number


class Pattern(NamedTuple):
    runs: list[tuple[int, int, int]]
    """The row, first column and length of each run of live cells."""
    shape: tuple[int, int]
    rule: str | None
    """As the file spells it."""


class Malformed(Exception):
    """A line's number, and the fault in it."""


def parse(text: str) -> Pattern:
    indented = [(number, line.rstrip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line.strip()) for number, line in indented]
    filled = [(number, line) for number, line in lines if line]
    body = [(number, line) for number, line in filled if line[0] not in "#!"]
    for start, name in OTHER_FORMATS.items():
        if filled and filled[0][1].startswith(start):
            raise Malformed(filled[0][0], f"this is the {name} format: save the pattern as RLE")
    if not body:
        raise Malformed(1, "it holds no pattern: give an RLE, .cells or .lif file")
    first, start = body[0]
    if (
        not re.match(r"[xX]\s*=", start)
        and (
            re.fullmatch(r"[-+]?\d+\s+[-+]?\d+", start)
            or any(re.match(r"#Life 1\.0|#P\s*[-+]?\d|#R\s*\S*/", line) for _, line in filled)
        )
        and not any("$" in line or "!" in line for _, line in body)
    ):
        rows = [indented[number - 1] for number, line in body if set(line) <= CELLS]
        return _life_1(sorted((dict(filled) | dict(_replace_spaces(rows))).items()))
    if re.fullmatch(r"[.O*\s]+", start) or all(set(line) <= CELLS for _, line in body):
        for number, line in filled:
            if re.fullmatch(r"#[#.]*\.[#.]*", line):
                raise Malformed(number, "# starts a comment: write O or * for a live cell")
        rows = indented[first - 1 : body[-1][0]]
        rows = [(number, line) for number, line in rows if not line.lstrip().startswith(("#", "!"))]
        return _plaintext(_replace_spaces(rows))
    if filled[0][1][0] == "!" and re.fullmatch(r"[.O\d]+", start):
        raise Malformed(first, "this is the dblife format: save the pattern as RLE")
    # In RLE, a line that starts with ! is no comment, but the end.
    pattern = _rle(
        [(number, line) for number, line in filled if number >= first and line[0] != "#"]
    )
    in_comments = (re.fullmatch(r"#(?:r\s+(\S+)|R\s+(\S*/\S*))", line) for _, line in filled)
    return pattern._replace(
        rule=pattern.rule or next((x[1] or x[2] for x in in_comments if x), None)
    )


def _side(number: int, value: int | str) -> int:
    digits = str(value).lstrip("0") or "0"
    if len(digits) > 9 or int(digits) > LARGEST_SIZE:
        raise Malformed(
            number, f"a pattern is at most {LARGEST_SIZE:,} cells across: use a smaller one"
        )
    return int(digits)


def _live_runs(number: int, line: str, row: int, left: int = 0) -> list[tuple[int, int, int]]:
    if other := re.search(r"[^.Oo*Xx]", line):
        raise Malformed(number, f"{other[0]!r} is no cell: write . for dead, and O or * for alive")
    return [(row, left + run.start(), len(run[0])) for run in re.finditer(r"[^.]+", line)]


def _replace_spaces(rows: Lines) -> Lines:
    """Remove the indent that all `rows` share. Further spaces are dead cells, unless dots are."""
    dedented = textwrap.dedent("\n".join(line for _, line in rows)).split("\n")
    has_dots = any("." in line for line in dedented)
    return [
        (number, line if has_dots else line.replace(" ", "."))
        for (number, _), line in zip(rows, dedented, strict=False)
    ]


def _plaintext(lines: Lines) -> Pattern:
    runs = []
    for row, (number, line) in enumerate(lines):
        _side(number, max(row + 1, len(line)))
        runs += _live_runs(number, line, row)
    return Pattern(runs, (len(lines), max(len(line) for _, line in lines)), None)


def _life_1(lines: Lines) -> Pattern:
    """Life 1.05 has blocks of rows, placed by `#P x y`. Life 1.06 has `x y` for each cell."""
    runs, rule, left, row = [], None, 0, 0
    for number, line in lines:
        if place := re.fullmatch(r"(#P)?\s*([-+]?[0-9]{1,18})\s+([-+]?[0-9]{1,18})", line):
            left, row = int(place[2]), int(place[3])
            runs += [] if place[1] else [(row, left, 1)]
        elif line.startswith("#P") and line != "#P":
            raise Malformed(number, "a block's place should read as in `#P -1 4`")
        elif line == "#N" or line.startswith("#R"):
            rule = line[2:].strip() or "B3/S23"
        elif line[0] != "#":
            runs += _live_runs(number, line, row, left)
            row += 1
    if not runs:
        return Pattern([], (1, 1), rule)
    top, left = min(row for row, _, _ in runs), min(column for _, column, _ in runs)
    runs = [(row - top, column - left, count) for row, column, count in runs]
    height, width = max(row + 1 for row, _, _ in runs), max(column + n for _, column, n in runs)
    return Pattern(runs, (_side(lines[-1][0], height), _side(lines[-1][0], width)), rule)


def _rle(lines: Lines) -> Pattern:
    """As for Golly, the closing ! may be missing, and the header's size is only the least."""
    first, header = lines[0][0], HEADER.fullmatch(lines[0][1])
    if header is None and lines[0][1][0] in "xX":
        raise Malformed(first, "the header should read as in `x = 3, y = 3, rule = B3/S23`")
    height, width = (_side(first, header[2]), _side(first, header[1])) if header else (0, 0)
    runs: list[tuple[int, int, int]] = []
    row, column, digits, lines_with_cells = 0, 0, "", set()
    # A line may break anywhere, even within a count.
    tokens = ((n, x) for n, line in lines[bool(header) :] for x in re.findall(r"[0-9]+|\S", line))
    for number, token in tokens:
        if token[0] in "0123456789":
            digits = str(_side(number, digits + token))
            continue
        count, digits = int(digits or 1), ""
        if token == "!":
            break
        if token not in "bo$.Axy" or count == 0:
            fault = "a count of 0" if count == 0 else repr(token)
            raise Malformed(number, f"{fault} is not two-state RLE: write b for dead, o for alive")
        if token == "$":
            row, column = _side(number, row + count), 0
            continue
        column = _side(number, column + count)
        lines_with_cells.add(number)
        if token not in "b.":
            runs.append((row, column - count, count))
            height, width = max(height, _side(number, row + 1)), max(width, column)
    if digits:
        raise Malformed(lines[-1][0], "the pattern is cut short, within a count")
    # Rows that are typed one to a line, without `$`, would all be read as one long row.
    if len(lines_with_cells) > 1 and row == 0 and not (header and width <= int(header[1])):
        raise Malformed(first, "in RLE each row ends with $: add those, or write . and O for cells")
    return Pattern(runs, (max(height, 1), max(width, 1)), header and header[3])
