"""Predict what `triton.testing.do_bench` would measure."""

import math
from collections.abc import Callable

from warplab.runtime.backend import current
from warplab.runtime.device.clock import TICKS_PER_SECOND
from warplab.runtime.device.launch_profiler import LaunchProfiler, Strategy
from warplab.runtime.torch_cuda import streams
from warplab.runtime.torch_cuda.placement import say_once
from warplab.runtime.torch_cuda.unfinished import allowing_reads, note_unfinished

SECONDS_IN_FULL = 1
"""Less than wl.bench allows itself, since a benchmark is run at many sizes."""


def predicted_milliseconds(function: Callable[[], object]) -> float:
    """It is called once. As on a GPU, its effects stay, where every block could be run."""
    session, before = current(), streams.operations.copy()
    device = session.device
    assert device
    profiler = LaunchProfiler(session.gpu, Strategy.FULL_WHILE_QUICK, SECONDS_IN_FULL)
    say_once(
        f"do_bench's times are predicted for the {session.gpu.name}, not measured. It calls the"
        " function once, and runs only a sample of a large launch's blocks."
    )
    start = device.clock.synchronize()
    with device.tensors.watching() as unchanged, session.profiling(profiler), allowing_reads():
        profiler.call(function, ())
        results = [each for each in profiler.unfinished_storages if not unchanged(each)]
    seconds = (device.clock.synchronize() - start) / TICKS_PER_SECOND
    note_unfinished(results)
    if own := streams.operations - before:
        kernels = " wl.bench predicts the time of its kernels alone." * bool(profiler.launches)
        say_once(
            "do_bench gives nan for a function with PyTorch's own operations"
            f" ({streams.some_of(own)}), since those have no predicted time.{kernels}"
        )
    elif not profiler.launches:
        say_once("do_bench gives nan for a function that launches no kernel.")
    elif profiler.caveat:
        say_once(f"do_bench's time may be wrong: {profiler.caveat}.")
    return math.nan if own or not profiler.launches else 1000 * seconds
