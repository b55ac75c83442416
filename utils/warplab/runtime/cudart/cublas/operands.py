"""The matrices and scalars of one cuBLAS call, with the checks that a kernel's accesses get."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warplab.emulator.memory.footprint import Extent
from warplab.emulator.memory.regions import NEVER_WRITTEN, Region
from warplab.errors import (
    HostError,
    KernelError,
    MisalignedError,
    OutOfBoundsError,
    UninitializedError,
)
from warplab.runtime.cudart.allocations import DEVICE
from warplab.runtime.cudart.context import Context, host_bytes
from warplab.runtime.cudart.memory import require_host_buffer
from warplab.runtime.cudart.streams import stream_of
from warplab.runtime.device.call_site import calling_line
from warplab.runtime.sanitizer.journal import carry_on_after

Array = NDArray[Any]
COLUMN_MAJOR = (
    "cuBLAS stores a matrix column by column, so its leading dimension is the distance from one"
    " column to the next, and at least its number of rows."
)
_NO_TIME = (
    "cuBLAS's results are computed on the CPU, and it has no predicted time. The time between two"
    " events is NaN if a cuBLAS call lies between them."
)


def fault(kind: type[KernelError], problem: str, advice: str = "") -> KernelError:
    line = calling_line()
    return kind("\n".join(filter(None, [problem, line and f"  {line}", advice])))


@dataclass(frozen=True)
class Operand:
    """Elements in device memory. `steps` are the distances along each axis, in elements."""

    name: str
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    steps: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def reach(self) -> tuple[int, int]:
        """The lowest address, and the end of the highest element."""
        ends = [(n - 1) * step for n, step in zip(self.shape, self.steps, strict=True)]
        low, high = sum(min(0, end) for end in ends), sum(max(0, end) for end in ends) + 1
        return self.address + low * self.dtype.itemsize, self.address + high * self.dtype.itemsize

    def within(self, span: Array, as_bytes: bool = False) -> Array:
        """A view of `span`, which has one item for each byte of the reach."""
        size = self.dtype.itemsize
        steps, offset = [step * size for step in self.steps], self.address - self.reach[0]
        if as_bytes:
            return np.ndarray((*self.shape, size), span.dtype, span.data, offset, (*steps, 1))
        return np.ndarray(self.shape, self.dtype, span.data, offset, steps)

    def extent(self) -> Extent:
        (low, high), dense = self.reach, 1
        for step, count in sorted(zip(map(abs, self.steps), self.shape, strict=True)):
            if count > 1 and step != dense:
                used = np.zeros(high - low, bool)
                self.within(used, as_bytes=True)[...] = True
                return Extent(low, high, used)
            dense *= count
        return Extent(low, high)

    def transposed(self, is_wanted: bool = True) -> "Operand":
        if not is_wanted:
            return self
        (*batch, rows, columns), (*stride, down, across) = self.shape, self.steps
        return replace(self, shape=(*batch, columns, rows), steps=(*stride, across, down))


class Call:
    """Reads its operands and writes its results, and then takes its place in a stream."""

    def __init__(self, context: Context, name: str, stream: int, on_device: bool) -> None:
        """`on_device` tells where the scalars are."""
        self.name, self._on_device = name.removesuffix("_v2"), on_device
        self._context, self._stream = context, stream_of(context, stream)
        self._device, self._memory = context.device, context.device.memory
        self._uses: list[tuple[str, Extent]] = []

    def require(self, is_met: bool, problem: str, advice: str = "") -> None:
        if not is_met:
            raise fault(HostError, f"{self.name} {problem}", advice)

    def is_transposed(self, operation: int) -> bool:
        self.require(0 <= operation <= 2, f"got {operation} in place of CUBLAS_OP_N or CUBLAS_OP_T")
        return operation > 0

    def matrix(
        self,
        name: str,
        address: int,
        dtype: DTypeLike,
        rows: int,
        columns: int,
        ld: int,
        op: int = 0,
    ) -> Operand:
        """`rows` and `columns` are those after the operation `op`."""
        self.require(min(rows, columns) >= 0, f"got {rows} × {columns} as the size of {name}")
        stored = (columns, rows) if self.is_transposed(op) else (rows, columns)
        problem = f"got {ld} as the leading dimension of {name}, which has {stored[0]} rows"
        self.require(ld >= max(1, stored[0]), problem, COLUMN_MAJOR)
        return Operand(name, address, np.dtype(dtype), stored, (1, ld)).transposed(op > 0)

    def vector(self, name: str, address: int, dtype: DTypeLike, count: int, step: int) -> Operand:
        """With a negative step, BLAS starts from the far end."""
        first = address + max(0, (1 - count) * step) * np.dtype(dtype).itemsize
        return Operand(name, first, np.dtype(dtype), (max(0, count),), (step,))

    def scalar(self, name: str, address: int, dtype: DTypeLike) -> Any:
        if self._on_device:
            return self.read(self.vector(name, address, dtype, 1, 1))[0]
        return self._on_host(name, address, dtype)[0]

    def give(self, address: int, value: Any, dtype: DTypeLike) -> None:
        """Finish with one number as the result. If that goes to the host, the host waits."""
        if self._on_device:
            self.finish((self.vector("the result", address, dtype, 1, 1), value))
            return
        self._on_host("the result", address, dtype)[0] = value
        self.finish()
        self._device.clock.synchronize(self._stream)

    def read(self, operand: Operand, advice: str = "") -> Array:
        """A view, so it must be used before anything is written."""
        if not operand.size:
            return np.zeros(operand.shape, operand.dtype)
        region, (low, high) = self._region(operand, "reads"), operand.reach
        values = operand.within(region.data[0, low - region.base : high - region.base])
        if (unset := self._memory.unset(low, high - low)) is not None:
            flags = operand.within(unset, as_bytes=True).any(axis=-1)
            if flags.any():
                index = ", ".join(map(str, np.unravel_index(flags.argmax(), flags.shape)[-2:]))
                problem = f"{self.name} reads {operand.name}[{index}], which nothing has written"
                carry_on_after(fault(UninitializedError, problem, advice))
                values = np.where(flags, operand.dtype.type(0), values)
        self._uses.append(("load", operand.extent()))
        return values

    def require_apart(self, result: Operand, *inputs: Operand) -> None:
        for operand in inputs:
            if result.size and operand.size and self._memory.find(result.address):
                is_near = operand.reach[0] < result.reach[1] and result.reach[0] < operand.reach[1]
                self.require(
                    not is_near or result.extent().first_shared(operand.extent()) is None,
                    f"writes {result.name} over {operand.name}, which it is still reading",
                    "Give the result an array of its own.",
                )

    def finish(self, *results: tuple[Operand, Any]) -> None:
        for operand, values in results:
            if operand.size:
                self._write(operand, values)
        device = self._device
        device.stream_races.queue(self.name, self._stream, self._uses[::-1])
        device.l2.make_room(sum(extent.high - extent.low for _, extent in self._uses))
        device.clock.queue_unpredicted(self._stream)
        self._context.say(_NO_TIME)

    def _write(self, operand: Operand, values: Any) -> None:
        self._region(operand, "writes")
        extent, (low, high), marks = operand.extent(), operand.reach, None
        data = np.empty(high - low, np.uint8)
        if extent.used is not None:
            is_apart = extent.used.sum() == operand.size * operand.dtype.itemsize
            self.require(is_apart, f"writes elements of {operand.name} twice", "Check its stride.")
            data = self._memory.read(low, high - low)
            if (unset := self._memory.unset(low, high - low)) is not None:
                marks = (unset & ~extent.used) * np.uint8(NEVER_WRITTEN)
        operand.within(data)[...] = values
        self._memory.write(low, data, marks)
        self._uses.append(("store", extent))

    def _region(self, operand: Operand, verb: str) -> Region:
        doing, (low, high) = f"{self.name} {verb} {operand.name}", operand.reach
        if (region := self._memory.find(operand.address)) is None:
            raise self._stray(doing, operand.address)
        start, size = region.base, region.size
        # Small allocations of managed memory may share a region.
        if (own := self._context.allocations.near(operand.address)) and own.region is region:
            start, size = own.address, own.size
        if low < start or high > start + size:
            raise fault(
                OutOfBoundsError,
                f"{doing} from byte {low - start:,} up to byte {high - start:,} of an"
                f" allocation of {size:,} bytes",
                "Check its sizes, type and stride." + f" {COLUMN_MAJOR}" * (len(operand.shape) > 1),
            )
        if operand.address % operand.dtype.itemsize:
            raise fault(MisalignedError, f"{doing} at an address that does not suit its type")
        return region

    def _on_host(self, name: str, address: int, dtype: DTypeLike) -> Array:
        allocation, size = self._context.allocations.near(address), np.dtype(dtype).itemsize
        self.require(
            not allocation or allocation.kind != DEVICE,
            f"needs {name} in host memory, and got a device pointer",
            "For scalars on the device, call cublasSetPointerMode with CUBLAS_POINTER_MODE_DEVICE.",
        )
        require_host_buffer(self._context, address, size, f"looks for {name} in")
        return host_bytes(address, size).view(dtype)

    def _stray(self, doing: str, address: int) -> KernelError:
        if (allocation := self._context.allocations.near(address)) and allocation.freed:
            problem = f"{doing}, whose memory has been freed"
            return fault(OutOfBoundsError, problem, allocation.history[1:])
        problem = f"{doing}, which is {'not in device memory' if address else 'a null pointer'}"
        return fault(OutOfBoundsError, problem, "It needs a pointer that cudaMalloc has given.")
