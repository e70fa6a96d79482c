"""The pieces of a report: text, tables, figures, and the files of its numbers."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.figure import Figure

from jaxlife.storage.files import Owner, as_json
from jaxlife.viz import style

REPORT, RESULTS, TABLE = "report.md", "results.json", "results.csv"
SIGNATURE = "results.json has these numbers, and games/ every game."
QUICK_WARNING = "**Quick mode: these agents barely trained, and the numbers mean nothing.**"


def text(words: str) -> str:
    """A user's words, safe from being read as Markdown, HTML, maths or an emoji's name."""
    return re.sub(r"[\\`*_\[\]<>|#&$~^{}@]|:(?=\S)", r"\\\g<0>", " ".join(words.split()))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def saved_figure(owner: Owner, experiment: str, kind: str, figure: Figure) -> str:
    for suffix in ("png", "pdf"):
        owner.write(f"figures/{experiment}-{kind}.{suffix}", style.as_bytes(figure, suffix))
    return f"![{kind}](figures/{experiment}-{kind}.png)"


def _escape_formula(cell: Any) -> Any:
    """Return `cell`, after an apostrophe if it is text that a spreadsheet would evaluate."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell)
    return f"'{cell}" if is_formula else cell


def write_all(owner: Owner, parts: list[str], numbers: Any, rows: list[dict[str, Any]]) -> None:
    sheet = io.StringIO()
    writer = csv.DictWriter(sheet, list(rows[0]))
    writer.writeheader()
    writer.writerows({name: _escape_formula(x) for name, x in row.items()} for row in rows)
    owner.write(RESULTS, as_json(numbers))
    owner.write(TABLE, sheet.getvalue().encode())
    owner.write(REPORT, ("\n\n".join(filter(None, parts)) + "\n").encode())
