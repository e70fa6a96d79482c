"""The one way in which a request to stop is heard: Ctrl-C, SIGTERM, or a closed terminal."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from jaxlife.errors import Stopped

BACKGROUND = "jaxlife background"


class Listener:
    """Raises `Stopped` as soon as a signal comes, except while that is `deferred`."""

    def __init__(self) -> None:
        self.heard, self._defers = 0, False

    def __call__(self, number: int, _: Any) -> None:
        self.heard = number
        if not self._defers:
            self.check()

    def check(self) -> None:
        if self.heard:
            raise Stopped("stopped", self.heard)

    @contextlib.contextmanager
    def deferred(self, defers: bool = True) -> Iterator[None]:
        """For work that must not be left half done. The caller looks at `heard` afterwards."""
        before, self._defers = self._defers, defers
        try:
            yield
        finally:
            self._defers = before


@contextlib.contextmanager
def listening() -> Iterator[Listener]:
    listener, numbers = Listener(), [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Python lets only the main thread handle signals
    before = {number: signal.signal(number, listener) for number in numbers}
    try:
        yield listener
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def in_background[T](work: Callable[[], T]) -> "Future[T]":
    """Start long work that Python cannot interrupt, such as compiling. Waiting for its `result`
    can be interrupted, and leaves it behind. Python waits for it before it exits: a compiler that
    is still at work would abort the process."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=BACKGROUND).start()
    return future


def has_work_in_background() -> bool:
    return any(thread.name == BACKGROUND for thread in threading.enumerate())
