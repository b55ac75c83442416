"""Catch `kernel[grid, block](...)`, and flatten its arguments as Numba's ABI does."""

import math
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
from numba import cuda
from numba.cuda import decorators, types
from numba.cuda.args import ArgHint, In
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.errors import normalize_kernel_dimensions

from warplab.compiler.kernel import CompiledKernel
from warplab.definitions.frozen import note_definition
from warplab.definitions.reading import function_in
from warplab.errors import KernelError, LaunchError, UnsupportedError, without_internals
from warplab.hardware.gpus import Capability
from warplab.numba_bridge.allocation_statistics import count_allocations_of
from warplab.numba_bridge.arrays import (
    is_device_array,
    record_as_array,
    require_contiguous,
    require_real,
)
from warplab.numba_bridge.compatibility import also, warn_of_host_array, warn_of_small_grid
from warplab.numba_bridge.compiling import compile_numba, forget, linked_files, lower
from warplab.numba_bridge.introspection import OVERLOADS, note_launch
from warplab.numba_bridge.messages import compile_error, is_compile_failure
from warplab.numba_bridge.out_of_date import forget_builds, note_build, to_launch
from warplab.numba_bridge.signatures import declared_types
from warplab.numba_bridge.tensors import for_real_gpu, is_tensor, layout_of, stream_for

_CONFIGURE = CUDADispatcher.configure
_INITIALISE = CUDADispatcher.__init__
_RECOMPILE = CUDADispatcher.recompile


class Stage(Protocol):
    after_copy_back: list[Callable[[], object]]
    """What an extension of Numba wants called once the kernel has run."""

    def __call__(self, array: Any, name: str, copy_back: bool = True) -> tuple[int, Any]:
        """Put an array in emulated memory. Gives its address, and an array with its layout."""


@dataclass(frozen=True)
class NumbaLaunch:
    kernel: Any
    grid: Any
    block: Any
    stream: Any
    shared_bytes: Any
    arguments: tuple[Any, ...]
    named: Mapping[str, Any] = field(default_factory=dict)
    max_dynamic_shared = None

    @property
    def name(self) -> str:
        return str(self.kernel.py_func.__name__)

    @property
    def _names(self) -> list[str]:
        code = self.kernel.py_func.__code__
        return list(code.co_varnames[: code.co_argcount])

    def _types(self) -> tuple[Any, ...]:
        names = self._names
        if self.named:
            raise LaunchError(f"a kernel takes arguments by position: drop {min(self.named)}=")
        if len(names) != len(self.arguments):
            problem = (
                f"{self.name} takes {len(names)} arguments ({', '.join(names)}),"
                f" but the launch passes {len(self.arguments)}"
            )
            raise also(LaunchError(problem), TypeError())
        given = tuple(map(self._type_of, names, self.arguments))
        return given if self.kernel._can_compile else declared_types(self.kernel, given)

    def _type_of(self, name: str, value: Any) -> Any:
        if value is None:
            raise LaunchError(f"{name} is None. Did the function that made it return nothing?")
        if is_tensor(value):
            return self._tensor_type(name, value)
        if type(value) is tuple and any(map(is_tensor, value)):
            items = [self._type_of(f"{name}[{at}]", item) for at, item in enumerate(value)]
            return types.BaseTuple.from_types(items)
        try:
            if isinstance(value, list | dict | set | str):
                raise ValueError(name)
            if isinstance(value, np.ndarray) and value.dtype.hasobject:
                raise ValueError(name)
            return self.kernel.typeof_pyval(value)
        except Exception as error:
            if not isinstance(error, ValueError) and not is_compile_failure(error):
                raise
            what = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else ""
            problem = (
                f"{name} is {what or f'a {type(value).__name__}'}, which a kernel cannot take."
                " Pass a NumPy or device array of numbers, or a number"
            )
            raise also(LaunchError(problem), error) from None

    def _tensor_type(self, name: str, tensor: Any) -> Any:
        layout = layout_of(tensor, name)
        try:
            element = self._type_of(name, np.empty(0, layout.dtype)).dtype
        except LaunchError:
            raise LaunchError(
                f"{name} is a tensor of {tensor.dtype}, which Numba has no arrays of. Pass"
                f" {name}.view(torch.uint8), or write the kernel in C++"
            ) from None
        return types.Array(element, len(layout.shape), layout.order)

    def compile(self, capability: Capability) -> CompiledKernel:
        argument_types = self._types()
        compiled = compile_numba(self.kernel, argument_types, capability)
        note_launch(self.kernel, argument_types)
        return compiled

    def pack(self, kernel: CompiledKernel, stage: Stage) -> list[bytes]:
        count_allocations_of(kernel)
        typed = zip(self._types(), self.arguments, self._names, strict=True)
        return [part for argument in typed for part in self._flatten(*argument, stage)]

    def _flatten(self, type_: Any, value: Any, name: str, stage: Stage) -> Iterator[bytes]:
        for extension in reversed(self.kernel.extensions or ()):
            type_, value = extension.prepare_args(
                type_, value, stream=self.stream, retr=stage.after_copy_back
            )
        copy_back = not isinstance(value, In)
        value = value.value if isinstance(value, ArgHint) else value

        if isinstance(type_, types.Array):
            if not (is_device_array(value) or is_tensor(value)) and cuda.is_cuda_array(value):
                # As in Numba, this waits for the work that the array's library has queued.
                value = cuda.as_cuda_array(value)
            address, array = stage(value, name, copy_back)
            if isinstance(array, np.ndarray) and not is_device_array(array):
                warn_of_host_array()
            fields = (0, 0, array.size, array.dtype.itemsize, address, *array.shape, *array.strides)
            yield from (np.int64(number).tobytes() for number in fields)
        elif isinstance(type_, types.Record):
            value = record_as_array(value) if isinstance(value, np.void) else value
            yield np.int64(stage(value, name, copy_back)[0]).tobytes()
        elif isinstance(type_, types.BaseTuple):
            for position, (item_type, item) in enumerate(zip(type_, value, strict=True)):
                yield from self._flatten(item_type, item, f"{name}[{position}]", stage)
        elif isinstance(type_, types.EnumMember):
            yield from self._flatten(type_.dtype, value.value, name, stage)
        else:
            yield from _scalar(type_, value, name)

    def run_on_gpu(self, grid: Sequence[int], block: Sequence[int]) -> None:
        argument_types = self._types()
        arguments = tuple(map(_without_tensors, self.arguments, self._names))
        items = (item for x in self.arguments for item in (x if type(x) is tuple else (x,)))
        stream = stream_for(items, self.stream)
        for name, value in zip(self._names, arguments, strict=True):
            require_real(value, name)
            if isinstance(value, np.ndarray):
                require_contiguous(value, name)
        try:
            _CONFIGURE(self.kernel, grid, block, stream, self.shared_bytes)(*arguments)
        except Exception as error:
            if is_compile_failure(error):
                raise compile_error(error, self.kernel.py_func, argument_types) from None
            raise


def is_numba_kernel(value: object) -> bool:
    return isinstance(value, CUDADispatcher)


def _without_tensors(value: Any, name: str) -> Any:
    if type(value) is tuple:
        return tuple(_without_tensors(item, f"{name}[{at}]") for at, item in enumerate(value))
    return for_real_gpu(value, name) if is_tensor(value) else value


def _scalar(type_: Any, value: Any, name: str) -> list[bytes]:
    if isinstance(type_, types.Integer | types.CPointer):
        if isinstance(value, float | np.floating | complex):
            problem = f"{name} is declared {type_}, and {value} is not an integer"
            raise also(LaunchError(problem), TypeError(problem))
        bits = getattr(type_, "bitwidth", 64)
        return [(int(value) % 2**bits).to_bytes(bits // 8, "little")]
    if isinstance(type_, types.Complex):
        return [_scalar(type_.underlying_float, part, name)[0] for part in (value.real, value.imag)]
    if isinstance(type_, types.Float):
        return [np.dtype(type_.name).type(value).tobytes()]
    if isinstance(type_, types.Boolean):
        return [bytes([bool(value)])]
    if isinstance(value, np.datetime64 | np.timedelta64):
        return [value.tobytes()]
    raise UnsupportedError(f"{name} has the type {type_}, which Numba cannot pass to a kernel.")


def _with_short_errors(compile_: Callable[..., Any]) -> Callable[..., Any]:
    """With a signature, @cuda.jit compiles at once. Numba's own callers need Numba's errors."""

    def compile_eagerly(kernel: Any, argument_types: Any, *rest: Any, **options: Any) -> Any:
        is_decorating = sys._getframe(1).f_globals is vars(decorators)
        try:
            compiled = compile_(kernel, argument_types, *rest, **options)
        except Exception as error:
            if is_decorating and is_compile_failure(error):
                raise compile_error(error, kernel.py_func, argument_types) from None
            raise
        files = partial(linked_files, compiled.library)
        note_build(kernel, tuple(compiled.signature.args), None, files)
        if is_decorating:
            _read_globals_now(kernel, argument_types)
        return compiled

    return compile_eagerly


def _define(kernel: Any, *arguments: Any, **options: Any) -> None:
    _INITIALISE(kernel, *arguments, **options)
    if sys._getframe(1).f_globals is vars(decorators) and (function := function_in(kernel)):
        note_definition(function)


def _recompile(kernel: Any) -> None:
    forget_builds(kernel)
    _RECOMPILE(kernel)
    forget(kernel)
    for argument_types in kernel.overloads:
        _read_globals_now(kernel, argument_types)


def _read_globals_now(kernel: Any, argument_types: Sequence[Any]) -> None:
    """Numba has just frozen them, so our build must too. A launch reports any error."""
    if not kernel.targetoptions.get("device"):
        with suppress(KernelError):
            lower(kernel, tuple(argument_types), cuda.get_current_device().compute_capability)


@dataclass(eq=False)
class _Configured:
    """`kernel[grid, block]`, with the attributes of Numba's own."""

    handle: Callable[[NumbaLaunch], None]
    dispatcher: Any
    written: tuple[Any, Any]
    """The grid and the block, as a message should quote them."""
    stream: Any
    sharedmem: Any
    griddim: tuple[int, ...] = ()
    blockdim: tuple[int, ...] = ()
    pre_launch_callbacks: list[Callable[[Any, Any], object]] = field(default_factory=list)

    def __call__(self, *arguments: Any, **named: Any) -> None:
        shape = *self.written, self.stream, self.sharedmem
        launch = NumbaLaunch(self.dispatcher, *shape, arguments, named)
        with without_internals():
            if (current := to_launch(self.dispatcher, launch._types)) is not self.dispatcher:
                launch = NumbaLaunch(current, *shape, arguments, named)
            for callback in self.pre_launch_callbacks:
                callback(self.dispatcher.compile(launch._types()), self)
            self.handle(launch)

    def __getstate__(self) -> object:
        if self.pre_launch_callbacks:
            raise pickle.PicklingError(
                "Cannot pickle configured launches with pre-launch callbacks"
            )
        return vars(self)


@cache
def catch_launches(handle: Callable[[NumbaLaunch], None]) -> None:
    """From now on, every launch goes to `handle`."""

    def configure(
        kernel: Any, griddim: Any = None, blockdim: Any = None, stream: Any = 0, sharedmem: Any = 0
    ) -> Callable[..., None]:
        launch = _Configured(handle, kernel, (griddim, blockdim), stream, sharedmem)
        with without_internals():
            try:
                launch.griddim, launch.blockdim = normalize_kernel_dimensions(griddim, blockdim)
            except (TypeError, ValueError) as theirs:
                # Numba refuses these before the call. Our launch does too, and explains more.
                try:
                    launch()
                except LaunchError as ours:
                    raise also(ours, theirs) from None
                raise
        warn_of_small_grid(math.prod(launch.griddim))
        return launch

    def index(kernel: Any, configuration: Any) -> Callable[..., None]:
        is_complete = isinstance(configuration, tuple | list) and 2 <= len(configuration) <= 4
        with without_internals():
            return configure(kernel, *configuration) if is_complete else configure(kernel)

    def call(kernel: Any, *arguments: Any, **named: Any) -> None:
        with without_internals():
            configure(kernel)(*arguments, **named)

    CUDADispatcher.compile = _with_short_errors(CUDADispatcher.compile)
    CUDADispatcher.compile_device = _with_short_errors(CUDADispatcher.compile_device)
    CUDADispatcher.__init__ = _define
    CUDADispatcher.recompile = _recompile
    CUDADispatcher.overloads = OVERLOADS
    CUDADispatcher.configure = configure
    CUDADispatcher.__getitem__ = index
    CUDADispatcher.__call__ = call
