"""What the functions of torch.cuda and torch.accelerator answer for the emulated device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from warplab.errors import UnsupportedError
from warplab.hardware import WARP_SIZE
from warplab.hardware.gpus import DEFAULT_SHARED_LIMIT
from warplab.runtime.backend import current_gpu
from warplab.runtime.torch_cuda import generators, streams
from warplab.runtime.torch_cuda.placement import names_cuda, state, total_bytes, use_device


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    regs_per_multiprocessor: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    L2_cache_size: int
    clock_rate: int
    shared_memory_per_block: int = DEFAULT_SHARED_LIMIT
    warp_size: int = WARP_SIZE
    is_integrated: int = 0
    is_multi_gpu_board: int = 0


def _select(device: Any = None) -> None:
    if not (device is None or (isinstance(device, int) and device < 0) or names_cuda(device)):
        raise ValueError(f"Expected a cuda device, but got: {device}")


def get_device_properties(device: Any = None) -> DeviceProperties:
    _select(device)
    use_device()
    gpu = current_gpu()
    return DeviceProperties(
        f"{gpu.name} (emulated)",
        *gpu.compute_capability,
        total_bytes(),
        gpu.sms,
        gpu.max_warps * WARP_SIZE,
        gpu.registers_per_sm,
        gpu.shared_per_block_kib * 1024,
        gpu.shared_per_sm_kib * 1024,
        int(gpu.l2_mib * 2**20),
        gpu.clock_mhz * 1000,
    )


def get_device_capability(device: Any = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


class Device:
    """torch.cuda.device, the context manager."""

    def __init__(self, device: Any) -> None:
        _select(device)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass


def _about_device(answer: Callable[[], Any]) -> Callable[..., Any]:
    def query(device: Any = None) -> Any:
        _select(device)
        return answer()

    return query


def _memory_stats() -> dict[str, int]:
    figures = {"current": state.memory.allocated, "peak": state.memory.peak}
    kinds = ("allocated", "active", "reserved")
    return {f"{kind}_bytes.all.{name}": size for kind in kinds for name, size in figures.items()}


def _seed(seed: int) -> None:
    generators.default.manual_seed(int(seed))


def _nothing(*_: object, **__: object) -> None:
    pass


@contextmanager
def _range(*_: object, **__: object) -> Iterator[None]:
    yield


def refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise UnsupportedError(f"the emulated cuda device does not support {what}.")

    return refuse


# Nothing is cached, so what is reserved is what is allocated.
_COMMON: dict[str, Any] = {
    "is_available": lambda: True,
    "device_count": lambda: 1,
    "current_stream": streams.current_stream,
    "set_stream": streams.set_stream,
    "synchronize": streams.synchronize,
    "empty_cache": _nothing,
    "memory_allocated": _about_device(lambda: state.memory.allocated),
    "memory_reserved": _about_device(lambda: state.memory.allocated),
    "max_memory_allocated": _about_device(lambda: state.memory.peak),
    "max_memory_reserved": _about_device(lambda: state.memory.peak),
    "memory_stats": _about_device(_memory_stats),
    "reset_peak_memory_stats": _about_device(state.memory.reset_peak),
    "reset_accumulated_memory_stats": _select,
}
_free_and_total = _about_device(lambda: (total_bytes() - state.memory.allocated, total_bytes()))

ACCELERATOR = _COMMON | {
    "current_accelerator": lambda check_available=False: torch.device("cuda"),
    "current_device_index": lambda: 0,
    "set_device_index": _select,
    "device_index": Device,
    "get_memory_info": _free_and_total,
}

_REFUSED = """memory_summary memory_snapshot memory_usage device_memory_used utilization temperature
    power_draw clock_rate cudart current_blas_handle caching_allocator_alloc list_gpu_processes
    set_per_process_memory_fraction set_sync_debug_mode"""
_GRAPHS = ("graph", "graph_pool_handle", "make_graphed_callables")

CUDA = _COMMON | {
    "init": use_device,
    "is_initialized": lambda: state.is_used,
    "_initialized": True,  # else torch.utils.checkpoint does not save the generator's state
    "current_device": lambda: 0,
    "set_device": _select,
    "device": Device,
    "device_of": lambda _: Device(None),
    "get_device_properties": get_device_properties,
    "get_device_capability": get_device_capability,
    "get_device_name": lambda device=None: get_device_properties(device).name,
    "get_arch_list": lambda: ["sm_{}{}".format(*current_gpu().compute_capability)],
    "is_bf16_supported": lambda including_emulation=True: (
        including_emulation or get_device_capability()[0] >= 8
    ),
    "is_tf32_supported": lambda: get_device_capability()[0] >= 8,
    "is_current_stream_capturing": lambda: False,
    "Stream": streams.Stream,
    "ExternalStream": streams.ExternalStream,
    "Event": streams.Event,
    "stream": streams.stream,
    "default_stream": streams.default_stream,
    "ipc_collect": _nothing,
    "mem_get_info": _free_and_total,
    "reset_max_memory_allocated": _about_device(state.memory.reset_peak),
    "default_generators": (generators.default,),
    "manual_seed": _seed,
    "manual_seed_all": _seed,
    "seed": generators.default.seed,
    "seed_all": generators.default.seed,
    "initial_seed": generators.default.initial_seed,
    "get_rng_state": _about_device(generators.default.get_state),
    "get_rng_state_all": lambda: [generators.default.get_state()],
    "set_rng_state": lambda new_state, device=None: generators.default.set_state(new_state),
    "set_rng_state_all": lambda new_states: generators.default.set_state(*new_states),
    # What is left of torch.cuda calls this first, and would blame PyTorch's build or the driver.
    "_lazy_init": refusal("this call"),
    **{name: refusal(f"torch.cuda.{name}") for name in _REFUSED.split()},
    **{name: refusal(f"CUDA graphs (torch.cuda.{name})") for name in _GRAPHS},
}

NVTX = {"range": _range} | dict.fromkeys(
    ("range_push", "range_pop", "range_start", "range_end", "mark"), _nothing
)
PROFILER = {"profile": _range, "start": _nothing, "stop": _nothing}
