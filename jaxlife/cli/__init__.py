"""What the commands share: errors without tracebacks, the compile cache, and the games' flags."""

import atexit
import contextlib
import dataclasses
import gc
import logging
import os
import re
import sys
import typing
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import platformdirs
import tyro

from jaxlife.cli.deferred_imports import defer_import
from jaxlife.errors import Stopped, TrainingError, UsageError
from jaxlife.games import GAMES
from jaxlife.settings.checking import picked
from jaxlife.settings.play import Search
from jaxlife.system import stops

Switch = tyro.conf.FlagCreatePairsOff[bool]  # a flag with no --no- twin
FLAT_FLAGS: Any = (tyro.conf.OmitArgPrefixes,)
CACHE_BYTES = 2**29
UNREADABLE_ENTRY = r"Error reading persistent compilation cache entry for '([\w.<>-]+)'"


@contextlib.contextmanager
def command() -> Iterator[None]:
    """Wrap a command's body, before it imports JAX."""
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", dict)(errors="replace")  # not every terminal has an ε
    defer_import("seaborn")
    logger = logging.getLogger("jaxlife")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    try:
        with stops.listening(), _compile_cache(), _rare_collections():
            yield
            sys.stdout.flush()
    except (UsageError, TrainingError, OSError) as error:
        _leave(f"error: {error}", 2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt as stop:
        _leave(str(stop) or "stopped", 128 + (stop.signal if isinstance(stop, Stopped) else 2))


def _leave(message: str, status: int) -> None:
    try:
        print(message, file=sys.stderr, flush=True)
        sys.stdout.flush()
    except OSError:  # nothing reads them any more, and Python would complain of that as it exits
        os._exit(status)
    if stops.has_work_in_background():
        os._exit(status)  # a usual exit would wait for it
    sys.exit(status)


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Imports and tracing make millions of lasting objects, which Python would search for garbage
    again and again, and once more as it exits: a fifth of a short command."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextlib.contextmanager
def _compile_cache() -> Iterator[None]:
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # the user's may hold other programs' too
        os.environ["JAX_COMPILATION_CACHE_DIR"] = platformdirs.user_cache_dir(
            "jaxlife", version="xla"
        )
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    folder = Path(os.environ["JAX_COMPILATION_CACHE_DIR"])

    def mend(message: Any, *details: Any) -> None:
        # JAX never replaces an entry, but writes one that is missing once it has compiled.
        if found := re.match(UNREADABLE_ENTRY, str(message)):
            for entry in folder.glob(f"{found[1]}-*-cache"):
                entry.unlink(missing_ok=True)
        else:
            show(message, *details)

    with warnings.catch_warnings():
        show, warnings.showwarning = warnings.showwarning, mend  # type: ignore[assignment]
        warnings.filterwarnings("always", UNREADABLE_ENTRY)
        yield


def _game_flags() -> list[tuple[str, Any, None]]:
    kinds: dict[str, Any] = {"max_steps_in_episode": int}
    games = {"max_steps_in_episode": ["Any env"]}
    for entry in GAMES.values():
        for name, kind in typing.get_type_hints(entry.settings).items():
            kinds[name] = kind
            games.setdefault(name, []).append(entry.name.title())
    return [
        (name, Annotated[kind | None, tyro.conf.arg(help=", ".join(games[name]))], None)
        for name, kind in kinds.items()
    ]


GameChanges: Any = dataclasses.make_dataclass(
    "GameChanges",
    _game_flags(),
    bases=tuple({entry.opening: 0 for entry in GAMES.values()}),
    namespace={"__doc__": "Change the game. None is as trained; `train --help-all` explains each."},
    frozen=True,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Playing:
    """The flags of every command that plays games."""

    seed: int = 0
    """Chooses the games."""
    search_width: int | None = None
    """Life: play by a beam search that keeps so many lines. With only a depth, this is 32."""
    search_depth: int | None = None
    """Life: play by a beam search that looks so many moves ahead. With only a width, this is 8."""
    game: GameChanges = dataclasses.field(default_factory=GameChanges)

    def settings(self) -> dict[str, Any]:
        """Those that were typed, as `load_policy` takes them."""
        values = vars(self.game) | picked(Search, vars(self))
        return {name: x for name, x in values.items() if x is not None}


def parse(flags: type, name: str, argv: list[str] | None) -> Any:
    return tyro.cli(flags, prog=f"jaxlife {name}", args=argv, config=FLAT_FLAGS)
