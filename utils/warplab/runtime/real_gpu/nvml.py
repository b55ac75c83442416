"""The real GPU's clock, and what holds it down, from the NVIDIA Management Library."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from numba import cuda


@dataclass(frozen=True)
class Reading:
    clock_mhz: int
    """Of the SMs."""
    throttled_by: tuple[str, ...] = ()


def gpu_uuid() -> str:
    """NVML numbers the GPUs differently from CUDA, so they are matched by this."""
    return str(cuda.get_current_device().uuid)


@cache
def _handle(uuid: str) -> Any:
    import pynvml

    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(uuid)


def read(uuid: str) -> Reading | None:
    """None where NVML does not tell, as for a slice of a GPU or in some containers."""
    import pynvml

    causes = {
        "power": pynvml.nvmlClocksEventReasonSwPowerCap
        | pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
        "heat": pynvml.nvmlClocksEventReasonSwThermalSlowdown
        | pynvml.nvmlClocksEventReasonHwThermalSlowdown,
    }
    try:
        clock_mhz = pynvml.nvmlDeviceGetClockInfo(_handle(uuid), pynvml.NVML_CLOCK_SM)
        # Its newer name, with "Event", is missing from the first drivers for CUDA 12.
        bits = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(_handle(uuid))
    except pynvml.NVMLError:
        return None
    named = tuple(cause for cause, mask in causes.items() if bits & mask)
    is_slowed = bits & pynvml.nvmlClocksEventReasonHwSlowdown
    return Reading(clock_mhz, named or (("a hardware slowdown",) if is_slowed else ()))


def summarise(readings: Sequence[Reading]) -> Reading | None:
    """The median clock, and every cause that was seen."""
    if not readings:
        return None
    causes = {cause for reading in readings for cause in reading.throttled_by}
    return Reading(statistics.median_low(r.clock_mhz for r in readings), tuple(sorted(causes)))
