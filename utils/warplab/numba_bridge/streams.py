"""Numba's streams and events, on the predicted clock."""

import asyncio
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from warplab.errors import LaunchError, without_internals
from warplab.numba_bridge.device import Device, one_call_at_a_time, standing_in


def _clock_in_use(maker: Device) -> Any:
    """A stream or an event outlives the device that made it, when wl.setup() is called again."""
    return (standing_in[-1] if standing_in else maker).clock


class Stream:
    _numbers = itertools.count(3)

    def __init__(self, device: Device, number: int | None = None) -> None:
        self._device = device
        self.external = number is not None and number != 0
        self.handle = next(self._numbers) if number is None else number

    def __int__(self) -> int:
        return self.handle

    def __repr__(self) -> str:
        return f"<Emulated CUDA stream {self.handle}>"

    def synchronize(self) -> None:
        with one_call_at_a_time, without_internals():
            _clock_in_use(self._device).synchronize(self.handle)

    @contextmanager
    def auto_synchronize(self) -> Iterator["Stream"]:
        yield self
        self.synchronize()

    def add_callback(self, callback: Callable[[Any, int, Any], object], arg: Any = None) -> None:
        # The stream's work is already done, whatever the predicted clock says.
        with one_call_at_a_time:
            _clock_in_use(self._device).order.synchronize(self.handle)
        callback(self, 0, arg)

    def async_done(self) -> Any:
        self.synchronize()
        future = asyncio.get_running_loop().create_future()
        future.set_result(self)
        return future


class Event:
    """Reads the predicted clock."""

    def __init__(self, device: Device) -> None:
        self._device, self._clock, self._time = device, device.clock, 0
        self._clock.times_launches, self._is_recorded = True, False
        self._progress: Any = {}
        self._has_said_no = False

    def record(self, stream: Any = 0) -> None:
        with one_call_at_a_time:
            self._clock = _clock_in_use(self._device)
            self._clock.times_launches = self._is_recorded = True
            self._time = self._clock.queue(int(stream or 0), 0)
            self._progress = self._clock.order.reach(int(stream or 0))
            self._has_said_no = False

    def query(self) -> bool:
        """No at first, so that it is no wait. Then yes, since polling takes time too."""
        if self._clock.is_pending(self._time, self._progress) and not self._has_said_no:
            self._has_said_no = True
            return False
        self.synchronize()
        return True

    def synchronize(self) -> None:
        self._clock.wait_until(self._time)
        with one_call_at_a_time, without_internals():
            self._clock.order.wait_for(self._progress)

    def wait(self, stream: Any = 0) -> None:
        with one_call_at_a_time:
            self._clock.hold(int(stream or 0), self._time)
            self._clock.order.hold(int(stream or 0), self._progress)

    def elapsed_time(self, end: "Event") -> float:
        with without_internals():
            if not (self._is_recorded and end._is_recorded):
                raise LaunchError("an event has no time until you call its .record().")
            return float(self._clock.milliseconds_between(self._time, end._time))
