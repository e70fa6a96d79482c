"""Labels for the rows of tables and legends."""

import itertools
from collections.abc import Container


def make_unique_name(name: str, taken: Container[str]) -> str:
    """Return the first of `name`, `name (2)`, `name (3)`, ... that is not in `taken`."""
    candidates = itertools.chain([name], (f"{name} ({count})" for count in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)
