"""The predicted clock: a timeline for the host, each stream and each engine. Nothing sleeps."""

import math
import sys
from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from warplab.errors import LaunchError
from warplab.hardware import GPU
from warplab.model.constants import COPY_SECONDS, PAGEABLE_SHARE
from warplab.runtime.device.stream_order import Progress, StreamOrder

TICKS_PER_SECOND = 10**15
"""Times are whole ticks, so that an interval does not depend on when it began."""
SMS, TO_DEVICE, TO_HOST = "SMs", "copies to the device", "copies to the host"
FIRST_LAUNCH_SECONDS = 0.3
"""Assumed: what the host spends to compile and load a kernel. It depends on the CPU and kernel."""


class Span(NamedTuple):
    """One launch or copy, with its times in seconds."""

    name: str
    engine: str
    stream: int
    start: float
    end: float


class Clock:
    def __init__(self, gpu_name: str) -> None:
        self.gpu_name = gpu_name
        self.host = 0
        self.streams: dict[int, int] = defaultdict(int)
        self.engines: dict[str, int] = defaultdict(int)
        """When each is next free."""
        self.order = StreamOrder()
        self.spans: list[Span] | None = None
        """While this is a list, all work is added to it."""
        self.copying_seconds = 0.0
        self.times_launches = False
        """Predicting a launch's time is extra work, which starts with the first event."""
        self.is_read_by_host = False
        """First launches hold up the host only from then on."""
        self.unpredicted: list[int] = []
        """When each call of cuBLAS ends. None of them has a predicted time."""
        self._has_explained = False

    def queue(
        self, stream: int, seconds: float, engine: str = SMS, share: float = 1, name: str = "copy"
    ) -> int:
        """Add work that takes `share` of an engine to a stream, and give the time when it ends.

        The default stream, 0, waits for all the blocking ones, and they for it.
        """
        apart = self.order.non_blocking
        others = () if stream in apart else (0,) if stream else self.streams.keys() - apart
        before = [self.streams[each] for each in (stream, *others)]
        start, ticks = max([self.host, *before]), round(seconds * TICKS_PER_SECOND)
        end = start + ticks
        if ticks:
            self.engines[engine] = max(start, self.engines[engine]) + round(ticks * share)
            end = max(end, self.engines[engine])
            if self.spans is not None:
                times = (end - ticks) / TICKS_PER_SECOND, end / TICKS_PER_SECOND
                self.spans.append(Span(name, engine, stream, *times))
        self.streams[stream] = end
        return end

    def queue_unpredicted(self, stream: int) -> None:
        """It takes one tick, so that it lies between the events before and after it."""
        self.unpredicted.append(self.queue(stream, 1 / TICKS_PER_SECOND, name="cuBLAS"))

    def transfer(
        self, stream: int, size: int, engine: str, is_pinned: bool, gpu: GPU, waits: bool
    ) -> None:
        """The host takes part in a copy of pageable memory, so only a pinned one can overlap."""
        rate = gpu.pcie_gbps * 1e9 * (1 if is_pinned else PAGEABLE_SHARE)
        self.copying_seconds += (seconds := COPY_SECONDS + size / rate)
        name = "up" if engine == TO_DEVICE else "down"
        end = self.queue(stream, seconds, engine, name=name)
        if waits or not is_pinned:
            self.wait_until(end)

    def hold(self, stream: int, until: int) -> None:
        self.streams[stream] = max(self.streams[stream], until)

    def wait_until(self, time: int) -> None:
        self.host = max(self.host, time)

    def is_pending(self, time: int, progress: Progress) -> bool:
        """Whether the host has yet to wait for this point in the streams' work."""
        known = self.order.host
        return time > self.host or any(n > known.get(stream, 0) for stream, n in progress.items())

    def synchronize(self, stream: int = 0) -> int:
        self.wait_until(self.queue(stream, 0))
        self.order.synchronize(stream)
        return self.host

    def occupy_host(self, seconds: float) -> None:
        self.host += round(seconds * TICKS_PER_SECOND)

    def host_seconds(self) -> float:
        if not self.is_read_by_host:
            self.times_launches = self.is_read_by_host = True
            print(
                f"wl.perf_counter() is predicted for the {self.gpu_name}, not measured. A kernel's"
                f" first launch is assumed to cost {FIRST_LAUNCH_SECONDS} s.",
                file=sys.stderr,
            )
        return self.host / TICKS_PER_SECOND

    def milliseconds_between(self, start: int, end: int) -> float:
        if max(start, end) > self.host:
            raise LaunchError(
                "the GPU has not reached the event yet, so it has no time."
                " Call its .synchronize() first."
            )
        if bisect_right(self.unpredicted, start) != bisect_right(self.unpredicted, end):
            return math.nan
        if not self._has_explained:
            self._has_explained = True
            print(
                f"Event times are predicted for the {self.gpu_name}, not measured.", file=sys.stderr
            )
        return (end - start) * 1000 / TICKS_PER_SECOND
