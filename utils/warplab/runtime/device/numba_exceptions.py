"""Exceptions from a Numba kernel with debug=True, which leaves them in global variables."""

import numpy as np

from warplab.compiler.kernel import CompiledKernel
from warplab.emulator.launch import Dim3, Launch
from warplab.emulator.memory.regions import DeviceMemory
from warplab.errors import KernelError


def report_raised(kernel: CompiledKernel, launch: Launch, memory: DeviceMemory) -> None:
    variables = memory.module_variables.get(launch.module, {})

    def take(name: str) -> int:
        if (region := variables.get(f"{kernel.entry}__{name}__")) is None:
            return 0
        cell = region.data.view(np.int32)[0]
        value, cell[0] = int(cell[0]), 0
        return value

    def number(place: list[int], sides: Dim3) -> int:
        x, y, z = place
        return (z * sides[1] + y) * sides[0] + x

    if code := take("errcode"):
        thread, block = ([take(register + axis) for axis in "xyz"] for register in ("tid", "ctaid"))
        who = (
            f"{launch.thread_name(number(thread, launch.block))}"
            f" of {launch.block_name(number(block, launch.grid))}"
        )
        if code in kernel.raises:
            raise kernel.raises[code](who, thread, block)
        raise KernelError(f"{who} raises an exception")
