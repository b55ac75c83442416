"""The one timer, for our kernels and for cuBLAS alike.

A run is queued behind a flush of L2, a delay and an event. If the GPU has not reached that event
when the function returns, the GPU never waited for Python, and the events bracket only its own
work. Any other run is thrown away, and the next gets a longer delay.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import cuda

from warplab.model.timing import Timing
from warplab.runtime.backend import current
from warplab.runtime.real_gpu import nvml
from warplab.runtime.timing import timer_kernels

WARM_UP_SECONDS = 0.1
MEASURE_SECONDS = 0.3
MIN_RUNS, MAX_RUNS = 5, 100
ENOUGH_SECONDS = 1.0
"""Runs that add up to this are not repeated, however few they are. More would only heat the GPU."""
SHORTEST_DELAY, FIRST_DELAY, LONGEST_DELAY = 2.0**-11, 2.0**-8, 2.0**-1
"""Windows resets a GPU whose kernel runs for 2 s. Powers of two, so that launches repeat."""
MAX_MISSES = 3
IDLE_SECONDS = 1e-4
"""It takes less than this to synchronise with a GPU that has nothing left to do."""

WAITS = "the function waits for the GPU, or fills its queue"
SIDE_STREAM = "the function leaves work on a stream that events on the default one do not wait for"
ASKED = "the launches were timed as Python makes them"

Run = Callable[[], object]


class Instruments:
    """All that the timer asks of the GPU and the host."""

    def __init__(self) -> None:
        self._gpu, self._uuid = current().gpu, nvml.gpu_uuid()
        self._zeros = timer_kernels.flush_buffer(self._gpu)
        self.event: Callable[[], Any] = cuda.event
        self.synchronize: Callable[[], None] = cuda.synchronize
        self.delay: Callable[[float], None] = timer_kernels.delay
        self.now: Callable[[], float] = time.perf_counter
        self.sleep: Callable[[float], None] = time.sleep
        # So that they are compiled and loaded before the warm-up's time starts.
        self.flush_l2()
        self.delay(SHORTEST_DELAY)

    def flush_l2(self) -> None:
        timer_kernels.flush_l2(self._zeros, self._gpu)

    def read_clock(self) -> nvml.Reading | None:
        return nvml.read(self._uuid)


@dataclass
class Series:
    """The runs of one function."""

    run: Run
    gpu: Instruments
    delay: float = FIRST_DELAY
    host_included: str | None = None
    """Why the times include Python's own, if they do."""
    times: list[float] = field(default_factory=list)
    readings: list[nvml.Reading] = field(default_factory=list)

    def prepare(self, first: Run) -> None:
        """Compile, and look for work that the events would miss. One slow call could be chance."""
        if self._outlasts_event(first) and self._outlasts_event(self.run):
            self.host_included = SIDE_STREAM

    def _outlasts_event(self, run: Run) -> bool:
        self.gpu.synchronize()
        run()
        (end := self.gpu.event()).record()
        end.synchronize()
        reached = self.gpu.now()
        self.gpu.synchronize()
        return self.gpu.now() - reached > IDLE_SECONDS

    def time_once(self) -> None:
        misses = 0
        while self.host_included is None:
            was_longest = self.delay == LONGEST_DELAY
            if self._time_behind_delay():
                return
            if (misses := misses + 1) == MAX_MISSES or was_longest:
                self.host_included = WAITS
                self.forget()
        self._time_from_idle()

    def _time_behind_delay(self) -> bool:
        """False if the GPU may have had to wait for the host."""
        gpu, start, end = self.gpu, self.gpu.event(), self.gpu.event()
        gpu.flush_l2()
        gpu.delay(self.delay)
        began = gpu.now()
        start.record()
        self.run()
        end.record()
        is_queued, queueing = not start.query(), gpu.now() - began
        wanted = 2 * (queueing if is_queued else max(queueing, self.delay))
        self.delay = min(2.0 ** math.ceil(math.log2(max(wanted, SHORTEST_DELAY))), LONGEST_DELAY)
        if is_queued:
            self._collect(start, end)
        gpu.synchronize()
        return is_queued

    def _time_from_idle(self) -> None:
        """With no delay, during which another stream could work before the first event."""
        gpu, start, end = self.gpu, self.gpu.event(), self.gpu.event()
        gpu.flush_l2()
        gpu.synchronize()
        start.record()
        self.run()
        gpu.synchronize()
        end.record()
        self._collect(start, end)

    def _collect(self, start: Any, end: Any) -> None:
        """The clock is read while the GPU works, since it throttles only then."""
        start.synchronize()
        pause, is_done = 1e-4, False
        while not is_done:
            self.readings += filter(None, [self.gpu.read_clock()])
            self.gpu.sleep(pause)
            pause, is_done = min(2 * pause, 0.01), end.query()
        end.synchronize()
        self.times.append(start.elapsed_time(end) / 1000)

    def forget(self) -> None:
        self.times.clear()
        self.readings.clear()

    @property
    def has_enough(self) -> bool:
        return len(self.times) >= MAX_RUNS or sum(self.times) >= ENOUGH_SECONDS

    def timing(self) -> Timing:
        lower, median, upper = map(float, np.percentile(self.times, [25, 50, 75]))
        clock = nvml.summarise(self.readings)
        return Timing(
            median,
            "measured",
            current().gpu.name,
            spread=upper - lower if len(self.times) >= 3 else None,
            clock_mhz=clock.clock_mhz if clock else None,
            throttled_by=" and ".join(clock.throttled_by if clock else ()) or None,
            includes_host=self.host_included,
        )


def measure_in_turn(
    runs: Sequence[Run],
    first_runs: Sequence[Run | None] = (),
    instruments: Instruments | None = None,
    with_host: bool = False,
) -> list[Series]:
    """Time the functions in turn, so that all meet the same clock, and each run from a cold L2.

    A function's first run compiles it, and is not timed. `first_runs` may give cheaper ones.
    `with_host` leaves out the delay, so that the slower of Python and the GPU sets the time.
    """
    gpu = instruments or Instruments()
    every = [Series(run, gpu, host_included=ASKED if with_host else None) for run in runs]
    for series, first in zip(every, [*first_runs, *[None] * len(runs)], strict=False):
        series.prepare(first or series.run)

    def take_turns(seconds: float, least_runs: int) -> None:
        until = gpu.now() + seconds
        while waiting := [series for series in every if not series.has_enough]:
            if gpu.now() >= until and all(len(each.times) >= least_runs for each in waiting):
                return
            for series in waiting:
                series.time_once()

    take_turns(WARM_UP_SECONDS, 1)
    for series in every:
        # The clock rises within a small part of so long a run.
        if min(series.times) < WARM_UP_SECONDS:
            series.forget()
    take_turns(MEASURE_SECONDS * len(every), MIN_RUNS)
    return every


def measure(
    runs: Sequence[Run], first_runs: Sequence[Run | None] = (), with_host: bool = False
) -> list[Timing]:
    """As `measure_in_turn`. Raises CannotMeasure if the emulator has to run one of the launches."""
    with current().measuring():
        return [each.timing() for each in measure_in_turn(runs, first_runs, with_host=with_host)]
