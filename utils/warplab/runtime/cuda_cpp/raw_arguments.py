"""Check a C++ kernel's arguments against its parameters. CuPy would pass their bytes unchecked."""

import numbers
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from warplab.compiler import cpp_source
from warplab.compiler.cpp_source import Parameter
from warplab.compiler.kernel import CompiledKernel
from warplab.emulator.memory.tensor_maps import MAP_BYTES
from warplab.errors import LaunchError
from warplab.numba_bridge.arrays import is_device_array, require_contiguous
from warplab.numba_bridge.tensors import is_tensor, layout_of, require_packed
from warplab.ptx.parser import parse
from warplab.ptx.program import Variable
from warplab.runtime.cuda_cpp.tensor_map import TensorMap
from warplab.runtime.device.staging import is_array


@dataclass(frozen=True)
class Argument:
    name: str
    array: Any = None
    """For a pointer."""
    value: bytes = b""
    """For anything else."""
    tensor_map: TensorMap | None = None
    """With `array`, for a map of it in place of a pointer."""


@lru_cache(maxsize=128)
def _declarations(kernel: CompiledKernel, code: str) -> list[tuple[Parameter, Variable]]:
    slots = parse(kernel.build.ptx).functions[kernel.entry].parameters
    return list(zip(cpp_source.parameters(code, kernel.name, len(slots)), slots, strict=True))


def bind(kernel: CompiledKernel, code: str, values: Any) -> list[Argument]:
    if not isinstance(values, tuple | list):
        raise LaunchError("the arguments go in one tuple, as in kernel(grid, block, (x, y))")
    declared = _declarations(kernel, code)
    if len(values) != len(declared):
        names = ", ".join(parameter.name for parameter, _ in declared)
        raise LaunchError(
            f"{kernel.name} takes {len(declared)} arguments ({names}),"
            f" but the launch passes {len(values)}"
        )
    return [_bind(*pair, value) for pair, value in zip(declared, values, strict=True)]


def _bind(parameter: Parameter, slot: Variable, value: Any) -> Argument:
    if isinstance(value, TensorMap):
        return _bind_map(parameter, slot, value)
    if "CUtensorMap" in parameter.declaration:
        raise _mismatch(parameter, value, "Pass wl.tensor_map(array, box)")
    is_pointer = parameter.is_pointer
    if is_pointer is None:
        is_pointer = slot.type in ("u64", "b64") and (is_array(value) or value is None)
    if not is_pointer:
        return Argument(parameter.name, value=_by_value(parameter, slot, value))
    if value is None:
        return Argument(parameter.name, value=bytes(8))
    if not is_array(value):
        raise _mismatch(parameter, value, "Pass a NumPy or device array, or a tensor")
    if is_tensor(value):
        return _bind_tensor(parameter, value)
    if isinstance(value, np.ndarray):
        require_contiguous(value, parameter.name)
    elif is_device_array(value) and value.size > 1 and _skips_elements(value):
        raise LaunchError(
            f"{parameter.name} is a view with gaps between its elements, and a pointer carries no"
            " strides. Pass the whole array, and index it in the kernel"
        )
    wanted, given = parameter.dtype, getattr(value, "dtype", None)
    if wanted is not None and isinstance(given, np.dtype) and not _can_alias(given, wanted):
        raise _mismatch(parameter, value, f"Make the array with dtype={_in_python(wanted)}")
    return Argument(parameter.name, array=value)


def _bind_tensor(parameter: Parameter, tensor: Any) -> Argument:
    name, wanted = parameter.name, parameter.dtype
    given = layout_of(tensor, name).dtype
    require_packed(tensor, name, "a pointer carries no strides")
    if wanted is not None and not _can_alias(given, wanted):
        raise _mismatch(parameter, tensor, f"Make the tensor with dtype=torch.{wanted}")
    return Argument(name, array=tensor)


def _bind_map(parameter: Parameter, slot: Variable, value: TensorMap) -> Argument:
    if slot.size != MAP_BYTES or slot.align % 64:
        raise LaunchError(
            f"{parameter.name} is declared `{parameter.declaration}` but is given a tensor map."
            f" Declare it `const __grid_constant__ CUtensorMap {parameter.name}`, after"
            " `struct alignas(64) CUtensorMap { char opaque[128]; };`"
        )
    # Messages and pictures are about the array: that of A_map is called A.
    name = re.sub(r"(?<=\w)_map$|^map_(?=\w)", "", parameter.name)
    if isinstance(value.array, np.ndarray):
        require_contiguous(value.array, name)
    return Argument(name, array=value.array, tensor_map=value)


def _skips_elements(array: Any) -> bool:
    """Gaps between rows are ordinary: the kernel is told the leading dimension."""
    steps = (stride for side, stride in zip(array.shape, array.strides, strict=True) if side > 1)
    return array.dtype.itemsize not in steps


def _can_alias(given: np.dtype, wanted: np.dtype) -> bool:
    """Bytes, records, pairs and a change of sign are ordinary ways to view an array in C++."""
    if given == wanted or given.names or (wanted.itemsize == 1 and wanted.kind in "iu"):
        return True
    if given.kind == "c":
        return given.itemsize == 2 * wanted.itemsize and wanted.kind == "f"
    is_plain = wanted.kind in "iu" or wanted.isbuiltin == 2
    return given.itemsize == wanted.itemsize and given.kind in "iu" and is_plain


def _in_python(dtype: np.dtype) -> str:
    return f"{'ml_dtypes' if dtype.isbuiltin == 2 else 'np'}.{dtype}"


def _by_value(parameter: Parameter, slot: Variable, value: Any) -> bytes:
    value = getattr(value, "host_original", value)  # bench moves every array to the device
    wanted = parameter.dtype
    if wanted is None and slot.type != "b8":
        # A typedef: the PTX gives its size, and whether it is a float if it says f32 or f64.
        is_float = slot.type[0] == "f" or (
            slot.type[0] == "b" and isinstance(value, float | np.floating)
        )
        wanted = np.dtype(f"{'f' if is_float else 'i'}{slot.size}")
    is_number = isinstance(value, numbers.Number | np.bool_)

    if is_number and wanted is not None and wanted.kind in "iub":
        if not isinstance(value, numbers.Integral | np.bool_):
            raise _mismatch(
                parameter, value, f"Pass a whole number, such as np.{wanted}({int(value.real)})"
            )
        if isinstance(value, np.generic) and value.itemsize < slot.size:
            raise _mismatch(parameter, value, f"Pass np.{wanted}({value})")
        bits = 8 * slot.size
        highest = 2 ** (bits - 1 if parameter.dtype is not None and wanted.kind == "i" else bits)
        if not -(2 ** (bits - 1)) <= int(value) < highest:
            raise _mismatch(parameter, value, f"{value} does not fit in {bits} bits")
        return (int(value) % 2**bits).to_bytes(slot.size, "little")

    given = np.asarray(value) if is_number or isinstance(value, np.ndarray | np.generic) else None
    if given is not None and given.nbytes == slot.size:
        is_struct = slot.type == "b8" and not is_number
        if wanted is None or is_struct or given.dtype == wanted:
            return given.tobytes()
    if wanted is None:
        raise _mismatch(parameter, value, f"Pass a NumPy array or record of {slot.size} bytes")
    example = f"{_in_python(wanted)}({value if is_number else '...'})"
    raise _mismatch(parameter, value, f"Pass {example}")


def _mismatch(parameter: Parameter, value: Any, way_out: str) -> LaunchError:
    if isinstance(value, np.generic):
        given = f"a {_in_python(value.dtype)}"
    elif is_array(value):
        given = f"{'a tensor' if is_tensor(value) else 'an array'} of {value.dtype}"
    else:
        given = f"a Python {type(value).__name__}"
    return LaunchError(
        f"{parameter.name} is declared `{parameter.declaration}` but is given {given}, whose bytes"
        f" the kernel would misread. {way_out}"
    )
