"""What a time is the time of, so that the same call can be made again and its result examined."""

from collections.abc import Callable, Iterable
from typing import Any

from warplab.compiler.kernel import CompiledKernel
from warplab.emulator.launch import Dim3

LaunchKey = tuple[str, int, Dim3, Dim3]


def launch_key(kernel: CompiledKernel, grid: Dim3, block: Dim3) -> LaunchKey:
    return kernel.entry, hash(kernel.build.ptx), grid, block


class TimedCall:
    """It keeps no argument, so a list of timings holds on to no memory of the GPU's."""

    def __init__(
        self,
        function: Callable[..., object],
        arguments: Iterable[Any],
        launches: Iterable[LaunchKey] = (),
    ) -> None:
        self.function = function
        self.shapes = tuple(tuple(each.shape) for each in arguments if getattr(each, "ndim", 0))
        """Of the arguments that are arrays."""
        self.launches = frozenset(launches)
        """Empty if they were only measured, and not looked at."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled or copied Timing leaves it behind, since a lambda cannot be pickled."""
        return type(None), ()
