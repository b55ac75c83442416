"""The tensors whose pointers an extension has taken, and their emulated addresses."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch

from warplab.compiler.kernel import CompiledKernel
from warplab.ptx.parser import parse
from warplab.runtime.cudart.arguments import parameters
from warplab.runtime.cudart.context import Context
from warplab.runtime.device.staging import Staging
from warplab.runtime.extensions.device_arrays import array_behind
from warplab.runtime.torch_cuda import placement

_MOST_VIEWS = 1024
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
_FLOATS = {2: torch.float16, 4: torch.float32}


@dataclass(frozen=True)
class View:
    """Of its type, only the size matters, and whether the pattern of unset memory is a NaN."""

    offset: int
    itemsize: int
    is_floating: bool
    shape: Sequence[int]
    strides: Sequence[int]

    def of(self, storage: Any) -> torch.Tensor:
        types = _INTEGERS | _FLOATS if self.is_floating else _INTEGERS
        tensor = torch.empty(0, dtype=types[self.itemsize], device=storage.device)
        return tensor.set_(storage, self.offset, self.shape, self.strides)


def is_on_device(storage: Any) -> bool:
    """With no emulated cuda device, as in a notebook, CPU tensors stand for the GPU's."""
    return placement.holds_cuda(storage) or not placement.state.is_offered


@contextmanager
def unobserved() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class Pointers:
    def __init__(self) -> None:
        self._views: WeakKeyDictionary[Any, dict[int, View]] = WeakKeyDictionary()
        """For each storage, by their first bytes' offsets."""

    def note(self, storage: Any, view: View) -> None:
        views = self._views.setdefault(storage, {})
        views[view.offset * view.itemsize] = view
        if len(views) > _MOST_VIEWS:
            del views[next(iter(views))]

    def storage_at(self, address: int) -> Any:
        """A pointer to the end of one counts too, unless another begins there."""
        found = [each for each in self._views if 0 <= address - each.data_ptr() <= each.nbytes()]
        return max(found, key=lambda each: (each.data_ptr(), each.nbytes()), default=None)

    def staged(self, context: Context, staging: Staging, address: int, name: str) -> int:
        """The emulated address for a pointer into a tensor. Any other number is unchanged."""
        if (storage := self.storage_at(address)) is None:
            return address
        if (array := array_behind(storage)) is not None:
            return staging(array, name)[0] + address - storage.data_ptr()
        if not is_on_device(storage):
            raise context.mistake(
                f"is given {name}, which is in a CPU tensor",
                "\nThe GPU cannot reach the host's memory. Move the tensor first, with .cuda(), and"
                " let the extension say so: TORCH_CHECK(x.is_cuda()).",
            )
        offset, views = address - storage.data_ptr(), self._views[storage]
        start = max((each for each in views if each <= offset), default=min(views))
        view = views[start]
        if shift := (offset - start) // view.itemsize:
            name = f"({name} {'-' if shift > 0 else '+'} {abs(shift)})"
        return staging(view.of(storage), name)[0] + offset - start

    def arguments(
        self, context: Context, staging: Staging, kernel: CompiledKernel, values: Sequence[bytes]
    ) -> list[bytes]:
        """With each pointer into a tensor replaced, also inside a struct such as an accessor."""
        result = list(map(bytearray, values))
        for value, (name, _), offsets in zip(
            result, parameters(kernel), _words(kernel), strict=True
        ):
            found = [at for at in offsets if self.storage_at(_word(value, at)) is not None]
            for at in found:
                own = name if len(found) == 1 else f"({name}'s pointer {found.index(at) + 1})"
                address = self.staged(context, staging, _word(value, at), own)
                value[at : at + 8] = address.to_bytes(8, "little")
        return list(map(bytes, result))


def _word(value: bytearray, at: int) -> int:
    return int.from_bytes(value[at : at + 8], "little")


@cache
def _words(kernel: CompiledKernel) -> list[list[int]]:
    """Where each parameter can have a pointer. An int and its padding may look like one."""
    loads = re.findall(r"ld\.param\S*\.[bsuf](\d+)\s[^;]*\[([\w$]+)\+?(\d*)\]", kernel.build.ptx)
    wide = {(name, int(at or 0)) for bits, name, at in loads if bits == "64"}
    narrow = {(name, int(at or 0)) for _, name, at in loads} - wide
    return [
        [at for at in range(0, each.size - 7, 8) if (each.name, at) not in narrow]
        for each in parse(kernel.build.ptx).functions[kernel.entry].parameters
    ]
