"""Name a kernel's pointers as its source does, and explain one that leads to no device memory."""

import re
import subprocess
from collections.abc import Sequence
from functools import cache

from warplab.compiler import cpp_source
from warplab.compiler.kernel import CompiledKernel
from warplab.emulator.memory.regions import WINDOW, window_of
from warplab.ptx.parser import parse
from warplab.ptx.source import ArrayLabel
from warplab.runtime.cudart.context import Context
from warplab.runtime.cudart.memory import device_pointer

_SCALARS = {
    1: "bool|char|__nv_fp8_e4m3|__nv_fp8_e5m2",
    2: "short|__half|__nv_bfloat16",
    4: "int|float",
    8: "long|longlong|double",
}
_HOST_ADVICE = (
    "A kernel cannot use the host's ordinary memory. Allocate with cudaMalloc, copy the data there"
    " with cudaMemcpy, and pass that pointer."
)


def _itemsize(pointer: str) -> int:
    """Of what a demangled type points to. 0 for a struct, whose size the name does not give."""
    target = re.sub(r"\b(const|volatile|restrict|signed)\b| ", "", pointer).removesuffix("*")
    target = re.sub(r"^(unsigned|u)(?=char|short|int|long)", "", target.replace("unsigned", "u"))
    if target.endswith("*"):
        return 8
    for size, names in _SCALARS.items():
        if found := re.fullmatch(rf"(?:{names})([1-4]?)", target):
            return size * int(found[1] or 1)
    return 0


@cache
def parameters(kernel: CompiledKernel) -> list[tuple[str, int]]:
    """Each one's name, and the size of its elements."""
    function, source = parse(kernel.build.ptx).functions[kernel.entry], kernel.source
    count, name = len(function.parameters), kernel.name.partition("<")[0].rpartition("::")[2]
    # Of several kernels with one name, it is the last that starts before its first line.
    lines = (i.origin[-1] for i in function.body if i.origin and i.origin[-1].file in source.files)
    text = ""
    if first := next(lines, None):
        file = source.files[first.file]
        start = "\n".join(file[: first.number]).rfind("__global__")
        text = "\n".join(file)[max(start, 0) :].partition("{")[0]
    declared = cpp_source.parameters(text, name, count)
    signature = subprocess.check_output(["c++filt", kernel.entry], text=True).strip()
    while (flat := re.sub(r"<[^<>]*>", "_", signature)) != signature:
        signature = flat
    types = signature.rpartition("(")[2].removesuffix(")").split(",")
    if signature == kernel.entry:  # extern "C"
        types = [each.declaration.rpartition(each.name)[0] for each in declared]
        types = [re.sub("__restrict(__)?", "", each) for each in types]
    if len(types) != count:
        types = [""] * count
    return [(p.name, _itemsize(t) * ("*" in t)) for p, t in zip(declared, types, strict=True)]


def _pointers(kernel: CompiledKernel, arguments: Sequence[bytes]) -> list[tuple[int, str, int]]:
    """The arguments that could be pointers: each one's value, name and size of element."""
    pairs = zip(arguments, parameters(kernel), strict=True)
    return [(int.from_bytes(value, "little"), *each) for value, each in pairs if len(value) == 8]


def on_device(context: Context, arguments: Sequence[bytes]) -> list[bytes]:
    """A GPU also takes the host's own pointer to registered memory."""

    def translated(value: bytes) -> bytes:
        address = int.from_bytes(value, "little")
        allocation = context.allocations.near(address) if len(value) == 8 else None
        if not allocation:
            return value
        return device_pointer(context, allocation, address).to_bytes(8, "little")

    return list(map(translated, arguments) if context.allocations.registered else arguments)


def labels(
    context: Context, kernel: CompiledKernel, arguments: Sequence[bytes]
) -> dict[int, ArrayLabel]:
    """Each labels a whole allocation, since a kernel may index back from a pointer into one."""
    found: dict[int, ArrayLabel] = {}
    for address, name, itemsize in sorted(_pointers(kernel, arguments), key=lambda each: each[0]):
        if not (region := context.device.memory.find(address)):
            continue
        start, size = region.base, region.size
        if (own := context.allocations.near(address)) and window_of(own.address) == start:
            start, size = own.address, own.size
        offset = address - start
        if not itemsize or size % itemsize or offset % itemsize:
            label = ArrayLabel(f"the allocation of {name}" if offset else name)
        else:
            shift = f"{'-' if offset > 0 else '+'} {abs(offset) // itemsize}"
            label = ArrayLabel(
                f"({name} {shift})" if offset else name, (size // itemsize,), itemsize
            )
        found.setdefault(start, label)
    return found


def explain_stray(
    context: Context, kernel: CompiledKernel, arguments: Sequence[bytes], address: int
) -> tuple[str, str] | None:
    """What a thread has reached, and some advice."""
    allocation = context.allocations.near(address)
    is_freed = bool(allocation and allocation.freed)
    reach = WINDOW // 2 if is_freed else 2**32
    close = [each for each in _pointers(kernel, arguments) if abs(address - each[0]) < reach]
    # A small number of no pointer's type is a count.
    close = [each for each in close if each[2] or each[0] >= 2**32]
    close.sort(key=lambda each: (each[0] > address, abs(address - each[0]), not each[2]))
    start, name, itemsize = close[0] if close else (address, "", 0)
    place = f"{name}[{(address - start) // itemsize}]" if itemsize else f"through {name}"
    place = place if name else "through a pointer"
    if allocation and is_freed:
        advice = allocation.history[1:] + "\nFree memory only after the last launch that uses it."
        return f"{place}, whose memory has been freed", advice.lstrip("\n")
    if name and itemsize and not start:
        return f"{place}, but {name} is a null pointer", "Did its allocation fail, or never run?"
    if start in context.symbols:
        advice = (
            "Use the variable by its name in the kernel, or pass cudaGetSymbolAddress's result."
        )
        return f"{place}, which is the host's address for a device variable", advice
    if context.stand_in.warplab_room_at(start, 1):
        deep = " A struct or an array that holds pointers needs device pointers in it." * (not name)
        return f"{place}, which is in host memory", _HOST_ADVICE + deep
    return None
