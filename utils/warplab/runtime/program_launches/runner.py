"""Decide how each launch of a program runs: in full, from a record, or as a sample."""

import math
import sys
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from functools import lru_cache

import numpy as np

from warplab.emulator.launch import Launch
from warplab.emulator.memory.provenance import writable_windows
from warplab.emulator.memory.regions import DeviceMemory
from warplab.emulator.state.time_registers import say_once
from warplab.emulator.time_limit import MORE_TIME
from warplab.errors import KernelError, TimeLimitError
from warplab.ptx.program import Module
from warplab.runtime.backend import current, whenever_emulating
from warplab.runtime.device.emulated import EmulatedDevice
from warplab.runtime.device.emulation import (
    CountedCall,
    LaunchProfile,
    TooLargeError,
    max_seconds,
    rough_duration,
    seconds_by_rates,
)
from warplab.runtime.device.kernel_call import KernelCall
from warplab.runtime.program_launches.report import Report
from warplab.runtime.program_launches.reuse import Record, Records, is_repeatable, key_of

SAMPLE_ABOVE_SECONDS = 5
"""With --sample, a launch that would take longer than this to emulate is sampled."""
FILLER = 0x7F
"""3.4e38 as a float. A NaN would pass the usual check, which is `fabs(a - b) > tolerance`."""
SAMPLED_STATUS = 3
_KEPT_COUNTS = 64
_SAMPLE_ADVICE = "`warplab run --sample` predicts its time from a few blocks, and gives no results."


class ProgramRunner:
    def __init__(self, profile: bool = False, sample: bool = False) -> None:
        """The arguments are those options of `warplab run`."""
        self._report = Report() if profile or sample else None
        self._may_sample, self._has_sampled = sample, False
        self._records = Records()
        self._counts: dict[Hashable, CountedCall] = {}
        """Of calls whose counts do not depend on what memory holds."""

    def install(self) -> None:
        """For the emulated GPU in use, and any that `wl.setup` makes later."""

        def take_over(until_left: ExitStack) -> None:
            device = current().device
            assert device is not None
            until_left.enter_context(device.launching_through(self))

        whenever_emulating(take_over)

    def finish(self, status: int) -> int:
        """Print the profiles. Gives the exit status, in place of the program's own `status`."""
        if self._report:
            sys.stdout.flush()
            device = current().device
            cublas_calls = len(device.clock.unpredicted) if device else 0
            print(self._report.text(cublas_calls), file=sys.stderr, flush=True)
        if not self._has_sampled:
            return status
        print(
            "\nwarplab: some launches were only sampled, so the program's results are not real."
            " If it printed that a check passed or failed, that says nothing about its kernels:"
            " check them at a smaller size, without --sample."
            + f" For this reason, the exit status is {SAMPLED_STATUS} and not 0."
            * (not status),
            file=sys.stderr,
            flush=True,
        )
        return status or SAMPLED_STATUS

    def __call__(self, device: EmulatedDevice, call: KernelCall) -> None:
        try:
            self._launch(device, call.on(device.gpu))
        except TooLargeError as refusal:
            # Not a LaunchError, which a program may take for the GPU's answer and carry on.
            raise TimeLimitError(self._refusal(call, refusal.seconds)) from None
        except KernelError as fault:
            if isinstance(fault, TimeLimitError) and not self._may_sample:
                fault.args = (f"{fault.args[0]}\nIf the kernel is right, {_SAMPLE_ADVICE}",)
            elif self._has_sampled:
                doubt = "This may be no real fault, since a sampled launch left no real results."
                fault.args = (f"{fault.args[0]}\n{doubt}",)
            raise

    def _launch(self, device: EmulatedDevice, call: KernelCall) -> None:
        memory = device.memory
        record = self._records.find(call, memory)
        if not (self._report or device.clock.times_launches):
            self._run(call, memory, record)
            return
        counted = (record and record.counted) or self._counts.get(key_of(call))
        if not (counted := counted or _sample(device, call)):
            whole = CountedCall(call, memory, device.gpu, sample=False, prints=True)
            self._note(device, call, whole.profile(device.l2), is_sampled=False)
            return
        profile = counted.profile(device.l2)
        self._keep_counts(call, counted, profile)

        seconds = seconds_by_rates(counted.launch, counted.counts) if self._may_sample else 0
        is_sampled = seconds > min(SAMPLE_ABOVE_SECONDS, max_seconds())
        if not is_sampled:
            try:
                if record := self._run(call, memory, record):
                    record.counted = counted
            except TimeLimitError:
                # The estimate is too low for a few threads with long loops.
                if not (is_sampled := self._may_sample):
                    raise
        self._note(device, call, profile, is_sampled)
        if is_sampled:
            self._leave_no_results(counted.launch, profile, memory)

    def _note(
        self, device: EmulatedDevice, call: KernelCall, profile: LaunchProfile, is_sampled: bool
    ) -> None:
        if self._report:
            self._report.add(profile, is_sampled, self._has_sampled and profile.follows_data)
        elif profile.caveat:
            say_once(f"the predicted time of {profile.name} is unreliable: {profile.caveat}.")
        device.queue_launch(call, profile)

    def _run(self, call: KernelCall, memory: DeviceMemory, record: Record | None) -> Record | None:
        if not record:
            return self._records.run(call, memory)
        record.repeat(memory)
        return record

    def _keep_counts(self, call: KernelCall, counted: CountedCall, profile: LaunchProfile) -> None:
        launch, key = counted.launch, key_of(call)
        if key in self._counts or not _has_only_arguments(launch.module, launch.entry):
            return
        if not profile.follows_data:
            self._counts[key] = counted
        if len(self._counts) > _KEPT_COUNTS:
            del self._counts[next(iter(self._counts))]

    def _leave_no_results(
        self, launch: Launch, profile: LaunchProfile, memory: DeviceMemory
    ) -> None:
        """What an earlier launch left there could pass for this one's results."""
        targets = (access.target for access in profile.work.accesses)
        written = {t.base for t in targets if t.kind != "load" and t.space == "global"}
        for region in filter(None, map(memory.find, written | writable_windows(launch))):
            memory.write(region.base, np.broadcast_to(np.uint8(FILLER), region.size))
        if not self._has_sampled:
            self._has_sampled = True
            sys.stdout.flush()
            print(
                f"warplab: only a sample of {profile.name} ran, to predict its time. Each array"
                f" that it writes now holds the byte {FILLER:#x} throughout (3.4e38 as a float)."
                " From here on, the program's results and its own checks mean nothing.",
                file=sys.stderr,
                flush=True,
            )

    def _refusal(self, call: KernelCall, seconds: float) -> str:
        blocked = "A sample of its blocks fails, perhaps because they wait for each other."
        return (
            f"this launch of {call.kernel.name} is too large to emulate: its"
            f" {math.prod(call.grid):,} blocks would take about {rough_duration(seconds)}, and the"
            f" limit is {max_seconds():g} s\nThe kernel may be right. Use smaller sizes to see its"
            f" results, or {MORE_TIME}. {blocked if self._may_sample else _SAMPLE_ADVICE}"
        )


def _sample(device: EmulatedDevice, call: KernelCall) -> CountedCall | None:
    """None at a fault, which may only mean that the blocks wait for each other."""
    with device.memory.scratch(), suppress(KernelError):
        return CountedCall(call, device.memory, device.gpu, sample=True, prints=False)
    return None


@lru_cache(maxsize=256)
def _has_only_arguments(module: Module, entry: str) -> bool:
    """Whether all the global memory that the kernel reads comes by way of its arguments."""
    functions = module.reachable_from(entry)
    scopes = [module.variables, *(function.variables for function in functions)]
    outside = {n for s in scopes for n, v in s.items() if v.space in ("global", "const")}
    names = (name for f in functions for i in f.body for each in i.names for name in each)
    return is_repeatable(module, entry) and outside.isdisjoint(names)
