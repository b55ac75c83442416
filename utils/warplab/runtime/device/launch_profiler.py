"""Profile each launch of a function, and notice when a sample of its blocks would mislead."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import numpy as np

from warplab.emulator.memory.provenance import control_windows, writable_windows
from warplab.emulator.memory.regions import Bytes, DeviceMemory
from warplab.emulator.partial_runs.pilot_runs import blocks_depend_on_each_other
from warplab.emulator.sampling import ALWAYS_WHOLE
from warplab.errors import KernelError, LaunchError
from warplab.hardware import GPU
from warplab.model.locality import L2
from warplab.numba_bridge.arrays import is_device_array
from warplab.numba_bridge.tensors import read_storage
from warplab.runtime.device.emulation import (
    LaunchProfile,
    profile_call,
    seconds_in_full,
    within_max_seconds,
)
from warplab.runtime.device.host_lookahead import Event, LookAhead, leads_to_a_launch
from warplab.runtime.device.kernel_call import KernelCall

if TYPE_CHECKING:
    from warplab.runtime.device.torch_observer import TorchObserver

SECONDS_IN_FULL = 10
"""How long launches may run in full, where that is needed, although a sample was asked for."""
MAX_MISLED_LAUNCHES = 1000
"""A loop that waits for a result which no sample gives would never end."""
NAMED_OPERATIONS = 3


class NeedsResults(BaseException):
    """Ends a sampled call so that it can start again. The function must not catch it."""


class Strategy(Enum):
    """Which blocks of a launch the emulator runs, and what is done if a sample would mislead."""

    FULL = auto()
    SAMPLE = auto()
    """A sample that would mislead leaves a caveat."""
    SAMPLE_OR_RESTART = auto()
    """It raises NeedsResults instead."""
    FULL_WHILE_QUICK = auto()
    """Every block, until SECONDS_IN_FULL are used up."""
    SAMPLE_BESIDE_GPU = auto()
    """The real GPU runs the launch as well, so every result is finished."""
    SAMPLE_INSTEAD_OF_GPU = auto()
    """The real GPU runs nothing, so its arrays get no results."""


@dataclass
class LaunchProfiler:
    """The arguments say how launches run. The other fields are what it has found so far."""

    gpu: GPU
    strategy: Strategy
    quick_seconds: float | None = None
    """In place of SECONDS_IN_FULL."""

    launches: list[LaunchProfile] = field(default_factory=list, init=False)
    caveat: str | None = field(default=None, init=False)
    host_is_misled: bool = field(default=False, init=False)
    """Whether the function has copied back something that a sample left unfinished."""
    _staged: set[int] = field(default_factory=set, init=False)
    """The allocations that hold a copy of an array which is kept elsewhere."""
    _host_originals: dict[int, Bytes] = field(default_factory=dict, init=False)
    """The arrays that they are copies of, for the coming launch."""
    _unfinished: set[int] = field(default_factory=set, init=False)
    _unfinished_on_host: dict[int, Bytes] = field(default_factory=dict, init=False)
    """What Python can read with no copy, by its address there."""
    _may_read: bool = field(default=False, init=False)
    _may_stop_early: bool = field(default=False, init=False)
    """Whether what has misled the host can decide that there is no further launch."""
    _misled_launches: int = field(default=0, init=False)
    _look_ahead: LookAhead | None = field(default=None, init=False)
    _torch: "TorchObserver | None" = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.l2 = L2(self.gpu)
        self.sample = self.strategy is not Strategy.FULL
        self._is_gpu_idle = self.strategy is Strategy.SAMPLE_INSTEAD_OF_GPU
        is_quick = self.strategy is Strategy.FULL_WHILE_QUICK
        self._seconds_left = (self.quick_seconds or SECONDS_IN_FULL) if is_quick else 0.0

    def call(self, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        """Call the function, and follow what it does between its launches too."""
        with ExitStack() as stack:
            if "torch" in sys.modules:
                from warplab.runtime.device.torch_observer import TorchObserver

                self._torch = TorchObserver(self._mislead)
                stack.enter_context(self._torch.observing())
            self._look_ahead = LookAhead(sys._getframe())
            stack.callback(setattr, self, "_look_ahead", None)
            stack.callback(self._unfinished_on_host.clear)
            fn(*args)
        if self.host_is_misled and self._may_stop_early:
            self._add_caveat(
                "whether the function launches again may depend on its kernels' results"
            )

    @property
    def host_may_have_read(self) -> bool:
        """Whether an unfinished result can be the cause of an error in the function."""
        return self.host_is_misled or self._may_read

    @property
    def unfinished_storages(self) -> list[Any]:
        """Of the tensors that a sample has left unfinished, or that come from such."""
        return list(self._torch.unfinished) if self._torch else []

    @property
    def left_out(self) -> str | None:
        if not (self._torch and (operations := self._torch.operations)):
            return None
        names = list(dict.fromkeys(operations))
        some = ", ".join(names[:NAMED_OPERATIONS]) + ", ..." * (len(names) > NAMED_OPERATIONS)
        count = "operation" if len(operations) == 1 else f"{len(operations):,} operations"
        return f"PyTorch's own {count} ({some})"

    @within_max_seconds()
    def profile(
        self,
        call: KernelCall,
        memory: DeviceMemory,
        mapped: Mapping[int, Bytes],
        storages: Mapping[int, Any],
    ) -> LaunchProfile:
        """`mapped` and `storages` give the allocations that are host memory or a tensor's."""
        launch, on_host = call.for_emulator(), {**mapped, **self._host_originals}
        self._host_originals = {}
        if self._look_ahead:
            self._look_ahead.note_launch()
        if self._torch:
            self._torch.launches += 1
            # PyTorch may have overwritten an unfinished result, or computed others from it.
            self._unfinished -= storages.keys()
            self._unfinished |= {at for at, s in storages.items() if s in self._torch.unfinished}
        # Which of the copies stands for an unfinished array cannot be told.
        staged = self._staged if self._unfinished & self._staged else set()
        doubtful = self._unfinished | staged
        if self.strategy is Strategy.SAMPLE_BESIDE_GPU:
            doubtful = set()  # the real GPU has finished them
        name = call.kernel.name
        if self.host_is_misled:
            self._add_caveat(f"{name} is launched after a result was copied to the host")
            self._count_misled_launch()
        elif not doubtful.isdisjoint(control_windows(launch)):
            self._add_caveat(f"where {name} goes depends on an earlier launch's results")

        sample = self.sample
        if self._seconds_left and (seconds := seconds_in_full(launch, memory)) < self._seconds_left:
            sample, self._seconds_left = False, self._seconds_left - seconds
        is_partial = sample and launch.blocks > ALWAYS_WHOLE
        if is_partial and blocks_depend_on_each_other(launch.module.functions[launch.entry]):
            self._add_caveat(f"the blocks of {call.kernel.name} depend on one another")
        try:
            profile = profile_call(call, memory, self.gpu, self.l2, sample=sample)
        except KernelError as error:
            if self.caveat:
                error.args = (f"{error.args[0]}\nThis may be no real fault: {self.caveat}.",)
            raise
        self.launches.append(profile)
        if profile.work.may_lack_long_blocks and not self.caveat:
            self.caveat = (
                f"the data decide how long each block of {call.kernel.name} runs, and there are too"
                " many blocks to search for the longest"
            )

        targets = [access.target for access in profile.work.accesses]
        read = {target.base for target in targets if target.kind != "store"}
        if not profile.work.is_complete or read & doubtful or self._is_gpu_idle:
            written = {t.base for t in targets if t.kind != "load" and t.space == "global"}
            if not profile.work.is_complete:
                # The blocks that set a flag may be among those that were left out.
                written |= writable_windows(launch)
            self._unfinished |= written
            if self.strategy is not Strategy.SAMPLE_BESIDE_GPU:
                tensors = [storages[at] for at in written & storages.keys()]
                self._leave_on_host([on_host[at] for at in written & on_host.keys()], tensors)
        if self._unfinished_on_host or self._is_gpu_idle:
            self._look_for_reads(call.kernel.name)
        return profile

    def _leave_on_host(self, arrays: list[Bytes], storages: list[Any]) -> None:
        if self._torch:
            self._torch.unfinished.update(storages)
        # Only a storage that has been shared with NumPy cannot be resized.
        shared = [read_storage(s) for s in storages if s.device.type == "cpu" and not s.resizable()]
        if self._look_ahead:
            self._unfinished_on_host |= {each.ctypes.data: each for each in (*arrays, *shared)}

    def _look_for_reads(self, name: str) -> None:
        def is_unfinished(array: Any) -> bool:
            if self._is_gpu_idle and is_device_array(array):
                return True
            # The emulator sees every copy from a device array of its own.
            if not isinstance(array, np.ndarray):
                return False
            return any(np.may_share_memory(array, a) for a in self._unfinished_on_host.values())

        events = self._look_ahead.events(is_unfinished) if self._look_ahead else []
        self._may_read |= Event.READ in events
        if leads_to_a_launch(events, Event.READ):
            self._add_caveat(
                f"the function may read the results of {name} before it launches again"
            )
            self._count_misled_launch()

    def _count_misled_launch(self) -> None:
        self._misled_launches += 1
        if self._misled_launches > MAX_MISLED_LAUNCHES:
            raise LaunchError(
                f"the function is still launching after {len(self.launches):,} launches, and may be"
                " waiting for a result that a sample of the blocks never gives. Use smaller arrays,"
                " which can be worked out in full, or time a fixed number of launches"
            )

    @property
    def keeps_results(self) -> bool:
        """Whether the latest launch's results go back to the NumPy arrays that it was given."""
        return not self.sample or self.launches[-1].work.is_complete

    def note_staged(self, address: int, original: Bytes) -> None:
        self._staged.add(address)
        self._host_originals[address] = original

    def note_copy(self, destination: int | None, source: int) -> None:
        """Of allocations. A `destination` of None is the host."""
        if source in self._unfinished and destination is None:
            self._mislead()
        elif source in self._unfinished and destination:
            self._unfinished.add(destination)

    def _mislead(self) -> None:
        events = self._look_ahead.events(lambda _: False) if self._look_ahead else []
        # A copy that was still on its way has misled nobody.
        self._may_stop_early &= self.host_is_misled
        self._may_stop_early |= leads_to_a_launch(events, Event.CHOICE)
        self.host_is_misled = True

    def _add_caveat(self, reason: str) -> None:
        if self.strategy is Strategy.SAMPLE_OR_RESTART:
            raise NeedsResults
        self.caveat = self.caveat or f"{reason}, and only a sample of those was worked out"
