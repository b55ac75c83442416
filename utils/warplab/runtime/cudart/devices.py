"""Choose, configure and reset the one emulated GPU."""

import ctypes

from cuda.bindings.runtime import cudaError_t, cudaLimit

from warplab.emulator.memory.layout import module_variables
from warplab.emulator.memory.regions import HEAP_BYTES
from warplab.ptx.parser import parse
from warplab.runtime.cudart.allocations import host_bytes
from warplab.runtime.cudart.context import Context, CudaError, api, invalid_value, store
from warplab.runtime.cudart.memory import release, unregister
from warplab.runtime.cudart.properties import PCI_BUS_ID, attributes, require_device
from warplab.runtime.cudart.streams import synchronize_device

_MAP_HOST = 8
_DEFAULT_LIMITS = {
    cudaLimit.cudaLimitStackSize: 1024,
    cudaLimit.cudaLimitPrintfFifoSize: 1 << 20,
    cudaLimit.cudaLimitMallocHeapSize: HEAP_BYTES,
    cudaLimit.cudaLimitDevRuntimeSyncDepth: 2,
    cudaLimit.cudaLimitDevRuntimePendingLaunchCount: 2048,
    cudaLimit.cudaLimitMaxL2FetchGranularity: 64,
    cudaLimit.cudaLimitPersistingL2CacheSize: 0,
}


@api("cudaGetDeviceCount", "cudaGetDevice", "cudaChooseDevice")
@api("cudaRuntimeGetVersion", "cudaDriverGetVersion")
def give_number(context: Context, result: int, number: int) -> None:
    store(result, number, ctypes.c_int)


@api("cudaSetDevice", "cudaInitDevice")
def set_device(context: Context, device: int) -> None:
    require_device(device)


@api("cudaDeviceCanAccessPeer")
def can_access_peer(context: Context, result: int, device: int, peer: int) -> None:
    require_device(device or peer)
    store(result, 0, ctypes.c_int)


@api("cudaDeviceEnablePeerAccess", "cudaDeviceDisablePeerAccess")
def peer_access(context: Context) -> None:
    raise CudaError(cudaError_t.cudaErrorInvalidDevice, "the emulated GPU is the only one")


@api("cudaDeviceGetPCIBusId")
def pci_bus_id(context: Context, result: int, room: int, device: int) -> None:
    require_device(device)
    if not result or room <= len(PCI_BUS_ID):
        raise invalid_value(f"the text needs {len(PCI_BUS_ID) + 1} characters")
    ctypes.memmove(result, PCI_BUS_ID, len(PCI_BUS_ID) + 1)


@api("cudaSetDeviceFlags", "cudaDeviceSetCacheConfig", "cudaDeviceSetSharedMemConfig")
def set_hint(context: Context, value: int, highest: int) -> None:
    """These change how the host waits, and how L1 is divided, but no result."""
    if not 0 <= value <= highest:
        raise invalid_value(f"it cannot take {value}")
    context.settings[context.thread.call] = value


@api("cudaGetDeviceFlags", "cudaDeviceGetCacheConfig")
def get_hint(context: Context, result: int) -> None:
    call = context.thread.call
    always = _MAP_HOST * (call == "cudaGetDeviceFlags")
    store(result, context.settings.get(call.replace("Get", "Set"), 0) | always, ctypes.c_int)


@api("cudaDeviceGetSharedMemConfig")
def bank_size(context: Context, result: int) -> None:
    store(result, 1, ctypes.c_int)  # four bytes, whatever was asked for


@api("cudaProfilerStart", "cudaProfilerStop", "cudaCtxResetPersistingL2Cache")
def change_nothing(context: Context) -> None:
    """As on a GPU with no profiler attached, and with nothing that persists in L2."""


def _limit(limit: int) -> int:
    if limit not in _DEFAULT_LIMITS:
        raise CudaError(cudaError_t.cudaErrorUnsupportedLimit, f"there is no limit {limit}")
    return _DEFAULT_LIMITS[limit]


@api("cudaDeviceGetLimit")
def get_limit(context: Context, result: int, limit: int) -> None:
    store(result, context.settings.get(("limit", limit), _limit(limit)))


@api("cudaDeviceSetLimit")
def set_limit(context: Context, limit: int, value: int) -> None:
    _limit(limit)
    if limit == cudaLimit.cudaLimitMallocHeapSize:
        if not 0 <= value <= context.device.free_bytes():
            raise CudaError(cudaError_t.cudaErrorMemoryAllocation, "the heap does not fit")
        context.device.memory.heap_bytes = value
    elif limit == cudaLimit.cudaLimitPersistingL2CacheSize:
        value = min(value, attributes(context.device.gpu)["MaxPersistingL2CacheSize"])
    context.settings["limit", limit] = value


@api("cudaDeviceReset", "cudaThreadExit")
def reset_device(context: Context) -> None:
    synchronize_device(context)
    memory, allocations = context.device.memory, context.allocations
    for address in list(allocations.registered):
        unregister(context, address)
    for allocation in list(allocations.live.values()):
        if allocation.address not in context.symbols:
            release(context, allocation)
    for unit in context.modules.values():
        memory.module_variables.pop(parse(unit.build.ptx), None)
    # A __managed__ variable keeps its address, and gets its first value again.
    for address, (unit, name) in context.symbols.items():
        if managed := allocations.live.get(address):
            assert managed.region
            variables = module_variables(parse(unit.build.ptx), memory)
            host_bytes(address, managed.size)[:] = variables[name].data[0, : managed.size]
            variables[name] = managed.region
    memory.heap, memory.heap_bytes = {}, HEAP_BYTES
    context.handles.update(dict.fromkeys(context.handles, context.thread.line))
    memory.images.clear()
    context.settings.clear()
    context.sticky_error = context.thread.last_error = None
