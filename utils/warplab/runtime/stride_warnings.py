"""Notice a view whose layout a kernel seems to ignore. A C++ or Triton pointer has no strides.

Whether a kernel means its array to be column-major cannot be proved, so this only warns. It goes
by which of the kernel's integers the array's addresses are computed from.
"""

import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from warplab.compiler.kernel import CompiledKernel
from warplab.emulator.analysis.dependence import fed_by, feeding
from warplab.numba_bridge.tensors import is_tensor
from warplab.ptx.parser import parse
from warplab.ptx.program import Function, names_in
from warplab.runtime.backend import current
from warplab.runtime.device.call_site import calling_line
from warplab.runtime.device.staging import is_array
from warplab.runtime.recording import is_recording

Named = Sequence[tuple[str, Any]]
Build = Callable[[], tuple[CompiledKernel, Named]]
"""Gives a kernel, and the name and value of each parameter of its PTX."""

_STRIDE = re.compile(r"stride|pitch|step|lead|(^|_)ld", re.IGNORECASE)
_TILE = re.compile(r"block|tile", re.IGNORECASE)


@dataclass(frozen=True)
class _Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    itemsize: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The stride and the side of each that has several elements."""
        return [axis for axis in zip(self.strides, self.shape, strict=True) if axis[1] > 1]

    @property
    def is_row_major(self) -> bool:
        return not self.size or not _unexpected_strides(self.axes)

    @property
    def is_permuted(self) -> bool:
        steps = [abs(stride) for stride, _ in self.axes if stride]
        return steps != sorted(steps, reverse=True)

    @property
    def has_gaps(self) -> bool:
        return bool(_unexpected_strides(sorted(self.axes, reverse=True)))


def _unexpected_strides(axes: list[tuple[int, int]]) -> list[int]:
    """Those that a row-major array with these sides would not have."""
    sides = [side for _, side in axes]
    return [step for at, (step, _) in enumerate(axes) if step != math.prod(sides[at + 1 :])]


def _layout(array: Any) -> _Layout:
    if is_tensor(array):
        is_plain = str(array.layout) == "torch.strided" and not array.is_nested
        return _Layout(tuple(array.shape), array.stride(), array.itemsize) if is_plain else _NONE
    if not hasattr(array, "strides") or not (size := array.dtype.itemsize):
        return _NONE
    return _Layout(tuple(array.shape), tuple(step // size for step in array.strides), size)


_NONE = _Layout((), (), 0)


def warn_of_ignored_layouts(owner: object, arguments: Named, build: Build) -> None:
    """Once for each argument of `owner`, which is the kernel as the learner holds it."""
    layouts = {name: _layout(value) for name, value in arguments if is_array(value)}
    if all(layout.is_row_major for layout in layouts.values()):
        return
    settled = vars(owner).setdefault("_warplab_layouts", set())
    lengths = {n for each in layouts.values() for n in (*each.shape, *each.strides)}
    telling = [pair for pair in arguments if isinstance(pair[1], Integral) and pair[1] in lengths]
    if (signature := (*layouts.items(), *telling)) in settled:
        return
    settled.add(signature)
    values = dict(arguments)
    for name, layout in layouts.items():
        if layout.is_row_major or (name, layout.is_permuted) in settled:
            continue
        if is_recording():
            # An exercise hands out column-major arrays on purpose, and judges the result.
            settled.add((name, layout.is_permuted))
        elif not _emulator_checks(name, layout, values):
            kernel, parameters = build()
            others = [each for other, each in layouts.items() if other != name]
            if _is_ignored(
                layout, others, _integers(name, kernel, parameters, values), values[name]
            ):
                settled.add((name, layout.is_permuted))
                print(_warning(kernel.name, name, layout, values[name]), file=sys.stderr)


def _emulator_checks(name: str, layout: _Layout, values: Mapping[str, Any]) -> bool:
    """It reports an access to a gap, which leaves no doubt."""
    is_passed_once = sum(value is values[name] for value in values.values()) == 1
    is_forward = all(stride > 0 for stride, _ in layout.axes)
    return current().is_emulated and is_passed_once and is_forward and not layout.is_permuted


def _is_ignored(
    layout: _Layout, others: list[_Layout], integers: Mapping[str, int], array: Any
) -> bool:
    unexpected = [step for step in _unexpected_strides(layout.axes) if step != 1]
    stride = min(unexpected, key=abs, default=1)
    given = [name for name, n in integers.items() if n in (stride, stride * layout.itemsize)]
    if given and layout.is_permuted and stride == layout.axes[-1][1]:
        # In a square matrix, the stride of a column is also the length of a row.
        host = getattr(array, "host_original", array)
        is_made_so = isinstance(host, np.ndarray) and host.flags.owndata
        return not (is_made_so or 1 in integers.values() or any(map(_STRIDE.search, given)))
    if given:
        return False
    if layout.has_gaps or not set(integers.values()).isdisjoint(side for _, side in layout.axes):
        return True
    # It goes through the elements as they lie. That is right unless it pairs them with others.
    paired = {layout.size, *(side for _, side in layout.axes)}
    return any(other.size in paired and other.axes != layout.axes for other in others)


def _integers(
    array: str, kernel: CompiledKernel, parameters: Named, values: Mapping[str, Any]
) -> dict[str, int]:
    """The arguments that may go into the array's addresses. Those that are compiled in may."""
    function = parse(kernel.build.ptx).functions[kernel.entry]
    slots = {name: at.name for (name, _), at in zip(parameters, function.parameters, strict=True)}
    used = _in_addresses_with(function, slots[array]) if array in slots else None
    return {
        name: int(value)
        for name, value in values.items()
        if isinstance(value, Integral) and not isinstance(value, bool)
        if (not used or slots[name] in used if name in slots else not _TILE.search(name))
    }


def _in_addresses_with(function: Function, pointer: str) -> frozenset[str]:
    """Empty if only a device function uses the pointer."""
    # What is loaded through the pointer is data.
    derived = fed_by((i for i in function.body if not i.addresses or i.space == "param"), [pointer])
    addresses = (a for i in function.body if i.space != "param" for a in i.addresses)
    return feeding(function, derived.intersection(n for a in addresses for n in names_in(a)))


def _warning(kernel: str, name: str, layout: _Layout, array: Any) -> str:
    kind = "is transposed or column-major" if layout.is_permuted else "is not contiguous"
    copy = ".contiguous()" if is_tensor(array) else "ascontiguousarray"
    return (
        f"warplab: {name} {kind}: it has shape {layout.shape} and strides {layout.strides}, in"
        f" elements. {kernel} gets only its address, and does not seem to use those strides.\n"
        f"  {calling_line()}\n"
        "If the kernel takes it for row-major, it uses the wrong elements. Pass a row-major copy,"
        f" from {copy}, or pass the strides and index with them."
    )
