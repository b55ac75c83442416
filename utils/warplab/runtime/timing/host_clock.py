"""A stopwatch on the host that means the same on both backends."""

import time

from warplab.runtime.backend import current


def perf_counter() -> float:
    """`time.perf_counter()` on a GPU, and the host's predicted time on the emulator, in seconds.

    The predicted time moves only while the host waits for the GPU or for a copy, and by an assumed
    cost at a kernel's first launch. Python's own time, and the emulator's, are no part of it.
    """
    device = current().device
    return device.clock.host_seconds() if device else time.perf_counter()
