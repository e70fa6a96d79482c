"""The settings of how a trained agent plays."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Le


@dataclass(frozen=True)
class Search:
    search_width: Annotated[int, Ge(1), Le(2**24)] = 32
    """Lines of play that are kept."""
    search_depth: Annotated[int, Ge(1), Le(500)] = 8
    """Moves in each."""
