"""The kernels that a program registers, and their launches."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

from warplab.compiler.kernel import CompiledKernel
from warplab.compiler.programs.kernels import kernel_of
from warplab.emulator.launch import Dim3
from warplab.errors import UnsupportedError
from warplab.hardware.gpus import Capability
from warplab.numba_bridge.launches import Stage
from warplab.ptx.parser import parse
from warplab.runtime.backend import submit
from warplab.runtime.cudart.context import Context, api

_FATBIN_HEADER_BYTES = 16


@api("__cudaRegisterFatBinary")
def register_module(context: Context, handle: int, address: int) -> None:
    # The header holds the length, so comparing it first keeps the second read within bounds.
    header = ctypes.string_at(address, _FATBIN_HEADER_BYTES)
    for unit in reversed(context.units):
        fatbin = unit.fatbin
        if fatbin.startswith(header) and ctypes.string_at(address, len(fatbin)) == fatbin:
            context.modules[handle] = unit
            return
    raise UnsupportedError("the program has device code that was not built from its sources.")


@api("__cudaRegisterFunction")
def register_kernel(context: Context, module: int, stub: int, entry: int) -> None:
    context.kernels[stub] = context.modules[module], ctypes.string_at(entry).decode()


@dataclass(frozen=True)
class HostLaunch:
    """A launch whose arguments are bytes already."""

    kernel: CompiledKernel
    grid: Dim3
    block: Dim3
    arguments: list[bytes]
    shared_bytes: int
    stream: int
    max_dynamic_shared: int | None = None

    @property
    def name(self) -> str:
        return self.kernel.name

    def compile(self, capability: Capability) -> CompiledKernel:
        return self.kernel

    def pack(self, kernel: CompiledKernel, stage: Stage) -> list[bytes]:
        return self.arguments

    def run_on_gpu(self, grid: Sequence[int], block: Sequence[int]) -> None:
        raise UnsupportedError("this code was built for the emulator. Build it again for the GPU.")


@api("cudaLaunchKernel")
def launch_kernel(context: Context, stub: int, *words: int) -> None:
    gx, gy, gz, bx, by, bz, pointers, shared_bytes, stream = words
    kernel = kernel_of(*context.kernels[stub])
    parameters = parse(kernel.build.ptx).functions[kernel.entry].parameters
    addresses = (ctypes.c_int64 * len(parameters)).from_address(pointers)
    arguments = [ctypes.string_at(a, p.size) for a, p in zip(addresses, parameters, strict=True)]
    grid, block = (gx, gy, gz), (bx, by, bz)
    submit(HostLaunch(kernel, grid, block, arguments, shared_bytes, stream))


@api("cudaDeviceSynchronize")
def synchronize_device(context: Context) -> None:
    context.device.clock.synchronize()
