"""What a run leaves in global memory, to compare it with another run."""

from collections.abc import Callable

import numpy as np

from warplab.emulator.launch import Launch
from warplab.emulator.memory.footprint import Footprint
from warplab.emulator.memory.regions import DeviceMemory, window_of

Results = dict[tuple[int, int], bytes]
"""The contents of each span of addresses that was written to."""


def stored_by(run: Callable[[], object], memory: DeviceMemory) -> Results:
    outer, footprint = memory.footprint, Footprint()
    memory.footprint = footprint
    try:
        run()
    finally:
        memory.footprint = outer
    written = (extent for kind, extent in footprint.extents() if kind != "load")
    return {(e.low, e.high): memory.read(e.low, e.high - e.low).tobytes() for e in written}


def first_difference(launch: Launch, one: Results, other: Results) -> str | None:
    """The name of an element that both wrote to, and left different."""
    for span in sorted(one.keys() & other.keys()):
        differs = np.frombuffer(one[span], np.uint8) != np.frombuffer(other[span], np.uint8)
        address = span[0] + int(differs.argmax())
        starts = [a for a in launch.arrays if a <= address and window_of(a) == window_of(address)]
        if differs.any() and starts:
            return launch.arrays[max(starts)].element_at(address - max(starts))
    return None
