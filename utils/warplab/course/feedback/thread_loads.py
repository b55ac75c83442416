"""Whether the work is shared out, or left to a few threads."""

import numpy as np

from warplab.course.budgets import Requirement
from warplab.runtime.device.emulation import LaunchProfile


def _most_floats(launch: LaunchProfile) -> float:
    trace = launch.trace
    loads = [sweep for sweep in trace.sweeps if sweep.kind == "load"]
    by_block = (
        sum((sweep.row(block) >= 0) * len(sweep.shifts) * sweep.size / 4 for sweep in loads)
        for block in trace.blocks
    )
    return max((float(np.max(floats)) for floats in by_block), default=0)


def most_for_one_thread(launch: LaunchProfile, base: int, allowed: float) -> int:
    """The bytes of the array at `base` that the busiest traced thread uses. 0 if surely allowed."""
    sweeps = [sweep for sweep in launch.trace.sweeps if sweep.base == base and not sweep.is_bulk]
    if sum(len(sweep.shifts) * sweep.size for sweep in sweeps) <= allowed:
        return 0
    accesses = {
        block: sum((sweep.row(block) >= 0) * len(sweep.shifts) for sweep in sweeps)
        for block in launch.trace.blocks
    }
    block = max(accesses, key=lambda each: np.max(accesses[each]))
    thread = int(np.argmax(accesses[block]))
    used = (
        np.add.outer(sweep.used_by(block, slice(thread, thread + 1)), np.arange(sweep.size))
        for sweep in sweeps
    )
    return len(np.unique(np.concatenate([each.ravel() for each in used])))


def no_thread_reads_more_than(floats: int, advice: str) -> Requirement:
    """From global and shared memory. Launches run in turn, so their busiest threads add up."""
    return Requirement(
        lambda profile: sum(map(_most_floats, profile.launches)) <= floats,
        f"The work is shared out: no thread reads more than {floats} numbers.",
        f"Some thread reads more than {floats} numbers, one after another. {advice}",
    )
