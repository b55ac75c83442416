"""Recognise the parts of a CPU tensor that nothing has written, as after torch.empty.

PyTorch's allocator can fill all new memory with a pattern. That covers every way to make such a
tensor, and its copies, and leaves PyTorch's functions as they are for its compilers to trace.
"""

import ctypes
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import wrapt
from numpy.typing import NDArray

from warplab.emulator.memory.regions import Bytes

PATTERN = 0x7FEDBEEF
"""From PyTorch's c10/core/impl/alloc_cpu.cpp. As a float32 it is a NaN."""

_wanted_by: list[ExitStack] = []


def mark_new_tensors(stack: ExitStack) -> None:
    """From now, or from when PyTorch is imported, until `stack` closes."""
    _wanted_by.append(stack)
    stack.callback(_set_allocator)
    stack.callback(_wanted_by.remove, stack)
    wrapt.register_post_import_hook(_set_allocator, "torch")


def _set_allocator(_: object = None) -> None:
    if torch := sys.modules.get("torch"):
        library = ctypes.CDLL(str(Path(torch.__path__[0], "lib", "libc10.so")))
        fills = ctypes.c_bool.in_dll(library, "FLAGS_caffe2_cpu_allocator_do_junk_fill")
        fills.value = bool(_wanted_by)


def unset_bytes(data: Bytes, is_nan: bool) -> NDArray[np.bool_] | None:
    """Of a storage; None if there are none. `is_nan` if the pattern is no number in its type."""
    is_pattern = data[: data.size // 4 * 4].view(np.uint32) == PATTERN
    if not is_pattern.any():
        return None
    if not is_nan and len(is_pattern) > 1:
        # One integer can have that value by chance, but hardly two neighbours.
        padded = np.pad(is_pattern, 1)
        is_pattern &= padded[:-2] | padded[2:]
    return np.pad(is_pattern.repeat(4), (0, data.size % 4))
