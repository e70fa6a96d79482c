"""Objects that are kept for later runs in this process, so that JAX finds their programs again."""

import functools
from collections.abc import Callable, Hashable


@functools.lru_cache(maxsize=128)
def _get_slot(key: Hashable) -> list:
    return []


def get_or_create[T](key: Hashable | None, name: Hashable, create: Callable[[], T]) -> T:
    """Return what `create()` gave for an equal `key` and `name`. A `key` of None shares nothing."""
    slot = [] if key is None else _get_slot((key, name))
    if not slot:
        slot.append(create())
    return slot[0]
