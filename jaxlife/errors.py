"""The errors that commands show as one message, without a traceback."""

import importlib.util


class UsageError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class TrainingError(RuntimeError):
    """A run that cannot go on. The message says what was kept and what to do next."""


class Stopped(KeyboardInterrupt):
    """Ctrl-C or another signal ended the work. The message says what was saved."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def require(condition: object, message: str) -> None:
    """Raise a `UsageError` unless `condition` holds."""
    if not condition:
        raise UsageError(message)


def require_extra(package: str, extra: str, purpose: str) -> None:
    require(
        importlib.util.find_spec(package),
        f"{purpose} need the {extra} extra. In jaxlife's checkout, run `./install.sh {extra}`, "
        f"or in another environment: pip install '.[{extra}]'",
    )
