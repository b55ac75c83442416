"""Repeat what a launch wrote, where the same launch finds the same bytes in all that it read.

The emulator is deterministic, so such a launch would take the same path, pass the same checks and
store the same values. The bytes are compared, unless their allocation's version shows no write.
"""

import weakref
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from warplab.emulator.memory.footprint import Extent, Footprint
from warplab.emulator.memory.regions import NEVER_WRITTEN, DeviceMemory, Region
from warplab.emulator.tolerance import Finding, tolerance
from warplab.ptx.program import Instruction, Module
from warplab.runtime.device.emulation import CountedCall, run_in_full
from warplab.runtime.device.kernel_call import KernelCall

MAX_BYTES = 2**29
"""Of all the copies that are kept."""
MAX_RECORDS, RECORDS_OF_A_CALL = 256, 4
NEW_CALLS_OF_A_KERNEL = 16
"""After so many without a repeat, a call is recorded only when it comes a second time."""
_REMEMBERED_CALLS = 10_000

# What has an effect, or an input, that a footprint does not show in full.
_OPCODES = {"tex", "tld4", "txq", "suld", "sust", "sured", "suq"}
_MODIFIERS = {"bulk", "cas"}
_NAMES = ("vprintf", "malloc", "free")
_REGISTERS = ("%clock", "%globaltimer")


def _is_hidden(instruction: Instruction) -> bool:
    names = [name for each in instruction.names for name in each]
    return (
        instruction.opcode in _OPCODES
        or not _MODIFIERS.isdisjoint(instruction.modifiers)
        or any(name in _NAMES or name.startswith(_REGISTERS) for name in names)
    )


@lru_cache(maxsize=256)
def is_repeatable(module: Module, entry: str) -> bool:
    """Whether loads and stores are all that passes between the kernel and the world."""
    return not any(_is_hidden(i) for f in module.reachable_from(entry) for i in f.body)


def key_of(call: KernelCall) -> Hashable:
    """Calls with the same key differ only in their stream, and in what memory holds."""
    fields = (value for name, value in vars(call).items() if name not in ("arrays", "stream"))
    allowed = tolerance.get()
    options = allowed and (allowed.keeps_going, allowed.accepted_places)
    return *fields, *call.arrays.items(), options


@dataclass(eq=False)
class _Contents:
    """What an extent of one allocation held."""

    region: "weakref.ref[Region]"
    span: slice
    used: NDArray[np.bool_] | None
    data: bytes
    unset: NDArray[np.bool_] | None
    version: int | None = None
    """The allocation's, when it was last known to hold this."""

    @classmethod
    def of(cls, extent: Extent, memory: DeviceMemory) -> "_Contents":
        region = memory.find(extent.low)
        assert region is not None
        # A copy that fills up with zeros is noted at its full width.
        span = slice(extent.low - region.base, min(extent.high - region.base, region.size))
        used = None if extent.used is None else extent.used[: span.stop - span.start]
        data = region.data[0, span].tobytes()
        return cls(weakref.ref(region), span, used, data, memory.unset(extent.low, len(data)))

    def is_allocated(self, memory: DeviceMemory) -> bool:
        return (region := self.region()) is not None and memory.find(region.base) is region

    def note_held(self) -> None:
        self.version = region.version if (region := self.region()) else None

    def is_known_held(self) -> bool:
        return self.version is not None and self.version == getattr(self.region(), "version", None)

    def is_unchanged(self, memory: DeviceMemory) -> bool:
        if not (self.is_known_held() or self._is_equal(memory)):
            return False
        self.note_held()
        return True

    def _is_equal(self, memory: DeviceMemory) -> bool:
        region = self.region()
        assert region is not None
        now = region.data[0, self.span]
        unset = memory.unset(region.base + self.span.start, now.size)
        # startswith is the one memcmp that takes any buffer.
        if unset is None and self.unset is None and self.data.startswith(now.data):
            return True
        differs = now != np.frombuffer(self.data, np.uint8)
        for flags in (unset, self.unset):
            if flags is not None:
                differs |= flags
        if unset is not None and self.unset is not None:
            differs &= ~(unset & self.unset)
        return not (differs if self.used is None else differs & self.used).any()

    def restore(self, memory: DeviceMemory) -> None:
        region = self.region()
        assert region is not None
        address, data = region.base + self.span.start, np.frombuffer(self.data, np.uint8)
        unset = self.unset
        if self.used is not None:
            data = np.where(self.used, data, region.data[0, self.span])
            around = memory.unset(address, data.size)
            if unset is not None or around is not None:
                unset = np.where(self.used, *(False if u is None else u for u in (unset, around)))
        marks = None if unset is None or not unset.any() else unset * np.uint8(NEVER_WRITTEN)
        memory.write(address, data, marks)


@dataclass(eq=False)
class Record:
    """One run of a call."""

    uses: list[tuple[str, Extent]]
    inputs: list[_Contents]
    outputs: list[_Contents]
    findings: dict[Hashable, Finding]
    """The faults that it carried on after, and its accepted races."""
    counted: CountedCall | None = None

    @property
    def size(self) -> int:
        return sum(len(each.data) for each in (*self.inputs, *self.outputs))

    def is_allocated(self, memory: DeviceMemory) -> bool:
        return all(each.is_allocated(memory) for each in (*self.inputs, *self.outputs))

    def repeat(self, memory: DeviceMemory) -> None:
        for output in [each for each in self.outputs if not each.is_known_held()]:
            output.restore(memory)
        for output in self.outputs:
            output.note_held()
        if memory.footprint:
            memory.footprint.known += self.uses
        if allowed := tolerance.get():
            allowed.found |= self.findings


class Records:
    def __init__(self) -> None:
        self._records: dict[Hashable, list[Record]] = {}
        """By call, the most recently used last."""
        self._runs: Counter[Hashable] = Counter()
        """For each call, its runs since it was last repeated; for each kernel, its new calls."""
        self._too_wide: set[Hashable] = set()

    def find(self, call: KernelCall, memory: DeviceMemory) -> Record | None:
        """A run of the same call that read what is there now."""
        key = key_of(call)
        for record in reversed(self._records.get(key, ())):
            if record.is_allocated(memory) and all(i.is_unchanged(memory) for i in record.inputs):
                self._records[key] = self._records.pop(key)
                self._runs[key] = self._runs[call.kernel] = 0
                return record
        return None

    def run(self, call: KernelCall, memory: DeviceMemory) -> Record | None:
        """Run every block, and keep a record if one is likely to be of use."""
        record = self._record(call, memory) if self._is_worth_recording(call) else None
        if record is None:
            run_in_full(call, memory)
            return None
        record.repeat(memory)
        for output in record.outputs:
            if region := output.region():
                region.forget_clear_marks()
        self._keep(key_of(call), record, memory)
        return record

    def _is_worth_recording(self, call: KernelCall) -> bool:
        """Ever more rarely while records go unused, so that a simulation pays little for them."""
        launch, key = call.for_emulator(), key_of(call)
        if call.kernel in self._too_wide or not is_repeatable(launch.module, launch.entry):
            return False
        if len(self._runs) > _REMEMBERED_CALLS:
            self._runs.clear()
        runs = self._runs[key]
        self._runs[key] += 1
        self._runs[call.kernel] += not runs
        if not runs:
            return self._runs[call.kernel] <= NEW_CALLS_OF_A_KERNEL
        return runs < RECORDS_OF_A_CALL or runs.bit_count() == 1

    def _record(self, call: KernelCall, memory: DeviceMemory) -> Record | None:
        """Leaves memory as it was, which is how it finds what the call read and then overwrote."""
        outer, memory.footprint = memory.footprint, (footprint := Footprint())
        try:
            with memory.scratch():
                run_in_full(call, memory)
                if footprint.spanned_bytes > MAX_BYTES:
                    self._too_wide.add(call.kernel)
                    return None
                # A grid's barrier is in no allocation: each launch has a new one.
                uses = [use for use in footprint.extents() if memory.find(use[1].low)]
                outputs = [_Contents.of(extent, memory) for kind, extent in uses if kind != "load"]
        finally:
            memory.footprint = outer
        constants = [r for r in memory.regions.values() if r.space == "const"]
        read = [Extent(region.base, region.base + region.size) for region in constants]
        read += [extent for kind, extent in uses if kind != "store"]
        findings = dict(allowed.found) if (allowed := tolerance.get()) else {}
        return Record(uses, [_Contents.of(extent, memory) for extent in read], outputs, findings)

    def _keep(self, key: Hashable, record: Record, memory: DeviceMemory) -> None:
        self._records[key] = [*self._records.pop(key, ()), record][-RECORDS_OF_A_CALL:]
        size = count = 0
        for each, records in reversed(list(self._records.items())):
            size, count = size + sum(r.size for r in records), count + len(records)
            is_over = each != key and (size > MAX_BYTES or count > MAX_RECORDS)
            if is_over or not records[-1].is_allocated(memory):
                del self._records[each]
