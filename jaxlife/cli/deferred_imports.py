"""gymnax imports seaborn for drawing that no command uses, which is a third of all import time."""

import importlib
import sys
import types
from typing import Any


class _DeferredModule(types.ModuleType):
    """Imports the real module on first use. `importlib.util.LazyLoader` cannot serve here, because
    an `import` statement counts as a use of one of its modules."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__path__":  # as `inspect` asks every module
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def defer_import(name: str) -> None:
    """Make `import name` bind a placeholder, unless that module is already imported."""
    sys.modules.setdefault(name, _DeferredModule(name))
