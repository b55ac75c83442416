"""Stand in for Triton's driver, its launcher of compiled kernels, and its benchmarks."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn, Protocol
from unittest.mock import patch

import wrapt

from warplab.errors import LaunchError, UnsupportedError, without_internals
from warplab.hardware import GPU, MAX_THREADS, WARP_SIZE
from warplab.hardware.gpus import Capability
from warplab.triton_bridge.compiling import TritonBuild, build_of
from warplab.triton_bridge.launches import TritonCall

BUS_BITS = 1024
"""The GPU table has only the product of the memory's width and clock. This keeps that product."""
RETURN_MODES = ("min", "max", "mean", "median", "all")


class Emulation(Protocol):
    def gpu(self) -> GPU: ...
    def launch(self, call: TritonCall) -> Any: ...
    def milliseconds(self, function: Callable[[], object]) -> float: ...


def stand_in(triton: Any, emulation: Emulation, stack: ExitStack) -> None:
    """Until `stack` closes. The driver asks torch.cuda, as Triton's own does."""
    driver, testing = _Driver(emulation), triton.testing

    def do_bench(
        fn: Callable[[], object],
        warmup: float = 25,
        rep: float = 100,
        grad_to_none: Any = None,
        quantiles: Any = None,
        return_mode: str = "mean",
    ) -> Any:
        if return_mode not in RETURN_MODES:
            raise ValueError(f"return_mode is {return_mode!r}, and must be one of {RETURN_MODES}")
        for tensor in grad_to_none or ():
            tensor.grad = None
        return testing._summarize_statistics([emulation.milliseconds(fn)], quantiles, return_mode)

    def do_bench_cudagraph(fn: Callable[[], object], rep: float = 20, *args: Any, **kw: Any) -> Any:
        return do_bench(fn, 0, rep, *args, **kw)

    def load(kernel: Any) -> None:
        _load(kernel, emulation)

    def refuse_profiler(proton: Any) -> None:
        if triton.runtime.driver._active is driver:
            refuse = _refusal("Proton, which needs CUPTI. Use warplab run --profile")
            stack.enter_context(patch.object(proton, "start", refuse))

    cublas = triton._C.libtriton.nvidia.cublas
    for patcher in (
        patch.object(cublas, "CublasLt", _refusal("Triton's CublasLt. Use torch.matmul")),
        patch.multiple(triton.runtime.driver, _default=driver, _active=driver),
        patch.multiple(testing, do_bench=do_bench, do_bench_cudagraph=do_bench_cudagraph),
        patch.object(triton.compiler.CompiledKernel, "_init_handles", load),
    ):
        stack.enter_context(patcher)
    wrapt.register_post_import_hook(refuse_profiler, "triton.profiler")


def _refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise UnsupportedError(f"the emulator does not support {what}.")

    return refuse


class _Driver:
    def __init__(self, emulation: Emulation) -> None:
        self._emulation, self.utils = emulation, self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UnsupportedError(f"the emulator does not have {name} of Triton's driver.")

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        major, minor = self._emulation.gpu().compute_capability
        return GPUTarget("cuda", 10 * major + minor, WARP_SIZE)

    def get_device_interface(self) -> Any:
        import torch

        return torch.cuda

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: Any) -> None:
        self.get_device_interface().set_device(device)

    def get_current_stream(self, device: Any = None) -> int:
        return int(self.get_device_interface().current_stream(device).cuda_stream)

    def get_device_capability(self, device: Any = None) -> Any:
        return self.get_device_interface().get_device_capability(device)

    def get_device_properties(self, device: Any) -> dict[str, int]:
        self.set_current_device(device)
        gpu = self._emulation.gpu()
        return {
            "max_shared_mem": gpu.shared_per_block_kib * 1024,
            "max_num_regs": gpu.registers_per_sm,
            "multiprocessor_count": gpu.sms,
            "warpSize": WARP_SIZE,
            "sm_clock_rate": gpu.clock_mhz * 1000,
            # In kHz, with two transfers in a cycle.
            "mem_clock_rate": round(gpu.dram_peak_gbps * 1e6 * 8 / (2 * BUS_BITS)),
            "mem_bus_width": BUS_BITS,
        }

    def get_benchmarker(self) -> Any:
        from triton.testing import do_bench

        return do_bench

    def set_printf_fifo_size(self, size: int) -> None:
        """The emulator prints every line."""


@dataclass(frozen=True)
class _CompiledCall(TritonCall):
    """`compiled[grid](...)`, which takes every argument, and is specialised on none of them."""

    compiled: Any = None

    @cached_property
    def bound(self) -> dict[str, Any]:
        names = self.function.arg_names
        if len(self.args) != len(names):
            raise LaunchError(
                f"a compiled kernel takes all its arguments, constants too: ({', '.join(names)})."
                f" {self.name} is given {len(self.args)}"
            )
        return dict(zip(names, self.args, strict=True))

    def build(self, capability: Capability) -> TritonBuild:
        if (arch := self.compiled.metadata.target.arch) != 10 * capability[0] + capability[1]:
            raise LaunchError(f"{self.name} was compiled for another GPU ({arch})")
        return build_of(self.compiled)

    def run_hooks(self) -> None:
        pass


def _load(kernel: Any, emulation: Emulation) -> None:
    from triton import OutOfResources

    if not hasattr(kernel.src, "fn"):
        raise UnsupportedError("the emulator cannot load a Triton kernel from a file of IR.")
    build, gpu = build_of(kernel), emulation.gpu()
    # Registers are given to a warp 8 for each lane at a time.
    warps = gpu.registers_per_sm // (-(-kernel.n_regs // 8) * 8 * WARP_SIZE)
    kernel.n_max_threads = min(MAX_THREADS, warps * WARP_SIZE)
    if build.shared_bytes > (limit := gpu.shared_per_block_kib * 1024):
        raise OutOfResources(build.shared_bytes, limit, "shared memory")
    if build.threads > kernel.n_max_threads:
        raise OutOfResources(build.threads, kernel.n_max_threads, "threads")
    kernel._run = partial(_run, kernel, emulation)


def _run(kernel: Any, emulation: Emulation, *given: Any) -> None:
    """Between the stream and the arguments come a handle, two kinds of metadata and two hooks."""
    grid, stream, args = given[:3], given[3], given[9:]
    call = _CompiledCall(kernel.src.fn, grid, args, {}, False, kernel.run, stream, kernel)
    with without_internals():
        emulation.launch(call)
