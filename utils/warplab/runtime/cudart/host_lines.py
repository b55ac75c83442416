"""The learner's line of host code that is running, from the C++ stack and the debug information."""

import ctypes
import os
import subprocess
from collections.abc import Sequence
from functools import cache

from warplab.compiler.programs.building import ObjectFile
from warplab.compiler.programs.kernels import own_source
from warplab.ptx.program import SourceLine

_MAX_FRAMES = 96
libc = ctypes.CDLL(None, use_errno=True)


class _Symbol(ctypes.Structure):
    """Dl_info"""

    _fields_ = [("file", ctypes.c_char_p), ("base", ctypes.c_int64), ("rest", ctypes.c_int64 * 2)]


class HostLine:
    """Cheap to make. As a string it is the quoted line, or empty if there is none to be found."""

    def __init__(
        self,
        libraries: dict[str, Sequence[ObjectFile]],
        crashed_at: int = 0,
        stack: Sequence[int] = (),
    ) -> None:
        """`stack` is a backtrace that was taken earlier."""
        if not stack:
            frames = (ctypes.c_int64 * _MAX_FRAMES)()
            stack = frames[: libc.backtrace(frames, _MAX_FRAMES)]
        # A return address belongs to the line after the call.
        self._addresses = [address - (address != crashed_at) for address in stack]
        self._libraries = libraries

    def __str__(self) -> str:
        for address in self._addresses:
            symbol = _Symbol()
            libc.dladdr(ctypes.c_void_p(address), ctypes.byref(symbol))
            if units := self._libraries.get(library := os.fsdecode(symbol.file or b"")):
                for file, number in _lines_at(library, address - symbol.base):
                    if quoted := _quote(units, file, number):
                        return quoted
        return ""

    def under(self, text: str) -> str:
        """The text, and then the line."""
        return f"{text}\n  {self}".rstrip()


@cache
def _lines_at(library: str, offset: int) -> list[tuple[str, int]]:
    """An inlined function's first, and then its callers'."""
    command = ["addr2line", "--inlines", f"--exe={library}", hex(offset)]
    output = subprocess.run(command, capture_output=True).stdout
    places = (os.fsdecode(line).rpartition(":") for line in output.splitlines())
    numbered = ((file, rest.partition(" ")[0]) for file, _, rest in places)
    return [(file, int(number)) for file, number in numbered if number.isdigit() and int(number)]


def _quote(units: Sequence[ObjectFile], file: str, number: int) -> str:
    for unit in units:
        for own in unit.own_files:
            if os.path.realpath(own) == os.path.realpath(file):
                return own_source(unit).quote_as_typed(SourceLine(str(own), number))
    return ""
