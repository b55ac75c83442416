"""The time that one launch may take on the clock, with all its samples and pilot runs."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from numba.core import event

from warplab.errors import TimeLimitError

MORE_TIME = "allow more time with WARPLAB_MAX_SECONDS"


class OutOfTime(Exception):
    """Not yet a KernelError, because a pilot run ignores those and goes on with what it has."""

    details = f"The kernel may be right. Use smaller arrays, or {MORE_TIME}."


class TimeLimit(event.Listener):
    """It starts with the first instruction, and pauses while Numba compiles the emulator itself."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end: float | None = None
        self._pauses: list[float] = []

    def seconds_left(self) -> float:
        now = time.monotonic()
        self._end = self._end or now + self.seconds
        return self._end - now

    def check(self) -> None:
        if time.monotonic() > (self._end or 0) and self.seconds_left() < 0:
            raise OutOfTime

    def on_start(self, _: event.Event) -> None:
        self._pauses.append(time.monotonic())

    def on_end(self, _: event.Event) -> None:
        if len(self._pauses) == 1 and self._end:
            self._end += time.monotonic() - self._pauses[0]
        del self._pauses[-1:]


_NO_LIMIT = TimeLimit(math.inf)
_current = ContextVar("time limit", default=_NO_LIMIT)


def current_limit() -> TimeLimit:
    return _current.get()


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Inside another, it changes nothing."""
    if current_limit() is not _NO_LIMIT:
        yield
        return
    token = _current.set(limit := TimeLimit(seconds))
    try:
        with event.install_listener("numba:compiler_lock", limit):
            yield
    except OutOfTime as stop:
        raise TimeLimitError(
            f"the emulator ran out of time for this launch, after {seconds:g} s\n{stop.details}"
        ) from None
    finally:
        _current.reset(token)
