"""Allocate and free memory of every kind, and answer questions about pointers."""

import ctypes
from dataclasses import dataclass, field

from cuda.bindings.runtime import cudaError_t

from warplab.emulator.memory.footprint import Extent
from warplab.errors import LaunchError
from warplab.runtime.cudart.allocations import DEVICE, MANAGED, PINNED, REGISTERED, Allocation
from warplab.runtime.cudart.context import Context, CudaError, api, host_bytes, invalid_value, store
from warplab.runtime.cudart.properties import TEXTURE_ALIGNMENT, require_device
from warplab.runtime.cudart.streams import stream_of, synchronize_device

CPU, NOWHERE = -1, -2
"""cudaCpuDeviceId and cudaInvalidDeviceId"""
_MEMORY_TYPES = {PINNED: 1, REGISTERED: 1, DEVICE: 2, MANAGED: 3}
_FREED_BY = {DEVICE: "cudaFree", MANAGED: "cudaFree", PINNED: "cudaFreeHost"}
_THRESHOLD, _RESERVED, _RESERVED_HIGH, _USED, _USED_HIGH = range(4, 9)


@dataclass
class Pool:
    """It keeps nothing back, so it has reserved as much as is in use."""

    max_size: int = 0
    attributes: dict[int, int] = field(
        default_factory=lambda: {n: int(n < _THRESHOLD) for n in range(1, _USED_HIGH + 1)}
    )

    def use(self, size: int) -> None:
        for now, highest in ((_RESERVED, _RESERVED_HIGH), (_USED, _USED_HIGH)):
            self.attributes[now] += size
            self.attributes[highest] = max(self.attributes[highest], self.attributes[now])


def allocate(context: Context, kind: str, result: int, size: int) -> Allocation | None:
    store(result, 0)
    if not size:
        return None
    device, thread = context.device, context.thread
    try:
        allocation = context.allocations.allocate(
            device, kind, size % 2**64, thread.call, thread.line
        )
    except LaunchError as error:
        cause = (
            str(error) if size > 0 else f"the size is negative, {size:,}. Has an int overflowed?"
        )
        raise CudaError(cudaError_t.cudaErrorMemoryAllocation, cause) from None
    if kind == DEVICE and allocation.region:
        allocation.region.version = 0  # the host cannot write to it
    device.stream_races.checks_default_stream |= kind != DEVICE
    store(result, allocation.address)
    return allocation


@api("cudaMalloc")
def malloc(context: Context, result: int, size: int) -> None:
    allocate(context, DEVICE, result, size)


@api("cudaMallocPitch", "cudaMalloc3D")
def malloc_pitch(context: Context, result: int, pitch: int, width: int, rows: int) -> None:
    store(pitch, width := width + -width % TEXTURE_ALIGNMENT)
    allocate(context, DEVICE, result, width * rows)


@api("cudaMallocManaged")
def malloc_managed(context: Context, result: int, size: int, flags: int) -> None:
    if flags not in (1, 2):
        raise invalid_value("its flag must be cudaMemAttachGlobal or cudaMemAttachHost")
    allocate(context, MANAGED, result, size)


@api("cudaMallocHost", "cudaHostAlloc")
def malloc_host(context: Context, result: int, size: int, flags: int = 0) -> None:
    if flags >> 3:
        raise invalid_value(f"{flags} is not one of its flags")
    if allocation := allocate(context, PINNED, result, size):
        allocation.flags = flags


def _to_free(context: Context, address: int, function: str) -> Allocation:
    allocation = context.allocations.near(address)
    if not allocation or allocation.kind == REGISTERED or allocation.made_by.startswith("__"):
        raise context.mistake(
            "is given a pointer that CUDA did not allocate",
            "\nMemory from malloc needs free, and memory from new needs delete.",
        )
    if allocation.freed:
        raise context.mistake("frees memory that is already freed", allocation.history)
    if offset := address - allocation.address:
        problem = f"is given a pointer {offset:,} bytes from the start of an allocation"
        raise context.mistake(problem, allocation.history)
    if (right := _FREED_BY[allocation.kind]) != function:
        raise context.mistake(
            f"is given {allocation.kind} memory, which needs {right}", allocation.history
        )
    return allocation


def release(context: Context, allocation: Allocation) -> None:
    if allocation.pool:
        allocation.pool.use(-allocation.size)
    context.guards.forget(allocation)
    context.allocations.release(context.device, allocation, context.thread.line)


@api("cudaFree", "cudaFreeHost")
def free(context: Context, address: int) -> None:
    if address:
        allocation = _to_free(context, address, context.thread.call)
        synchronize_device(context)
        release(context, allocation)


def _queue(context: Context, name: str, stream: int, allocation: Allocation) -> None:
    """Other streams must be ordered against it, as against a write to all of the memory."""
    uses = [("store", Extent(allocation.address, allocation.end))]
    context.device.stream_races.queue(name, stream, uses)


@api("cudaMallocAsync", "cudaMallocFromPoolAsync")
def malloc_async(context: Context, result: int, size: int, stream: int, handle: int = 0) -> None:
    handle = handle or context.settings.get("pool") or _default_pool(context)
    pool, stream = context.held(handle, Pool), stream_of(context, stream)
    if 0 < pool.max_size < pool.attributes[_USED] + size:
        cause = f"the pool is limited to {pool.max_size:,} bytes"
        raise CudaError(cudaError_t.cudaErrorMemoryAllocation, cause)
    if allocation := allocate(context, DEVICE, result, size):
        allocation.pool = pool
        pool.use(size)
        _queue(context, "its allocation", stream, allocation)


@api("cudaFreeAsync")
def free_async(context: Context, address: int, stream: int) -> None:
    if address:
        allocation = _to_free(context, address, "cudaFree")
        _queue(context, "its release", stream_of(context, stream), allocation)
        release(context, allocation)


def _default_pool(context: Context) -> int:
    if Pool not in context.settings:
        context.settings[Pool] = context.new_handle(Pool())
    return int(context.settings[Pool])


@api("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool")
def get_pool(context: Context, result: int, device: int) -> None:
    require_device(device)
    chosen = context.thread.call == "cudaDeviceGetMemPool" and context.settings.get("pool")
    store(result, chosen or _default_pool(context))


@api("cudaDeviceSetMemPool")
def set_pool(context: Context, device: int, handle: int) -> None:
    require_device(device)
    context.held(handle, Pool)
    context.settings["pool"] = handle


@api("cudaMemPoolCreate")
def create_pool(context: Context, result: int, is_plain: int, device: int, max_size: int) -> None:
    if not is_plain:
        raise context.refusal("pools that are shared between processes or are not on the device")
    require_device(device)
    store(result, context.new_handle(Pool(max_size)))


@api("cudaMemPoolDestroy")
def destroy_pool(context: Context, handle: int) -> None:
    if handle == _default_pool(context):
        raise invalid_value("the default pool cannot be destroyed")
    context.destroy(handle, Pool)
    if context.settings.get("pool") == handle:
        del context.settings["pool"]


@api("cudaMemPoolTrimTo")
def trim_pool(context: Context, handle: int) -> None:
    context.held(handle, Pool)


@api("cudaMemPoolGetAttribute", "cudaMemPoolSetAttribute")
def pool_attribute(context: Context, handle: int, attribute: int, value: int) -> None:
    attributes = context.held(handle, Pool).attributes
    kind = ctypes.c_int if attribute < _THRESHOLD else ctypes.c_uint64
    is_get = context.thread.call == "cudaMemPoolGetAttribute"
    if attribute not in attributes or not value or (attribute in (_RESERVED, _USED) and not is_get):
        raise invalid_value(f"it cannot take the attribute {attribute}")
    if is_get:
        store(value, attributes[attribute], kind)
    elif attribute in (_RESERVED_HIGH, _USED_HIGH):
        attributes[attribute] = attributes[_USED]
    else:
        attributes[attribute] = kind.from_address(value).value


@api("cudaMemGetInfo")
def memory_info(context: Context, free: int, total: int) -> None:
    pinned = {each.region for each in context.allocations.live.values() if each.kind == PINNED}
    on_host = pinned | {each.region for each in context.allocations.registered.values()}
    left = context.device.free_bytes() + sum(region.size for region in on_host if region)
    for result, size in ((free, max(left, 0)), (total, int(context.device.gpu.dram_gb * 2**30))):
        if result:
            store(result, size)


def require_host_buffer(context: Context, address: int, size: int, verb: str) -> None:
    """As far as its size can be known: from malloc or new, a symbol, or its frame on the stack."""
    if not address:
        raise context.mistake(f"{verb} a null pointer", "\nDid its allocation fail, or never run?")
    if (room := context.stand_in.warplab_room_at(address, size)) == 0:
        raise context.mistake(
            f"{verb} an address that is in no allocation", "\nIs the pointer set?"
        )
    if room < size:
        raise context.mistake(
            f"{verb} {size:,} bytes of host memory, and the buffer has at most {room:,}",
            "\nSizes are in bytes. Is a sizeof missing where the buffer is allocated?",
        )


@api("cudaHostRegister")
def register(context: Context, address: int, size: int, flags: int) -> None:
    if flags >> 2:
        raise context.refusal("cudaHostRegisterIoMemory or cudaHostRegisterReadOnly")
    if not address or size <= 0:
        raise invalid_value("the pointer is null or the size is 0")
    allocations, thread = context.allocations, context.thread
    if any(address < a.end and a.address < address + size for a in allocations.registered.values()):
        status = cudaError_t.cudaErrorHostMemoryAlreadyRegistered
        raise CudaError(status, "some of the memory is registered already")
    if allocations.near(address):
        raise invalid_value("the memory is CUDA's own")
    require_host_buffer(context, address, size, "pins")
    new = Allocation(REGISTERED, address, size, thread.call, thread.line, None, flags)
    allocations.registered[address] = new
    context.device.stream_races.checks_default_stream = True


@api("cudaHostUnregister")
def unregister(context: Context, address: int) -> None:
    if not (allocation := context.allocations.registered.pop(address, None)):
        status = cudaError_t.cudaErrorHostMemoryNotRegistered
        raise CudaError(status, "cudaHostRegister was not given this pointer")
    synchronize_device(context)
    if region := allocation.region:
        allocation.region = None
        context.device.unmap(region)


def device_pointer(context: Context, allocation: Allocation, address: int) -> int:
    """Only registered memory has another address on the device."""
    if allocation.kind != REGISTERED or not allocation.address <= address < allocation.end:
        return address
    if not allocation.region:
        allocation.region = context.device.map(host_bytes(allocation.address, allocation.size))
    return allocation.region.base + address - allocation.address


def host_pointer(allocation: Allocation | None, address: int) -> int:
    mapping = allocation and allocation.kind == REGISTERED and allocation.region
    if allocation and mapping and not allocation.address <= address < allocation.end:
        return allocation.address + address - mapping.base
    return address


def _of_kind(context: Context, address: int, *kinds: str) -> Allocation:
    allocation = context.allocations.near(address)
    if allocation and allocation.freed:
        raise context.mistake("is given memory that has been freed", allocation.history)
    if not allocation or allocation.kind not in kinds:
        raise invalid_value(f"the pointer is not to {kinds[0]} memory")
    return allocation


@api("cudaHostGetDevicePointer")
def get_device_pointer(context: Context, result: int, address: int, flags: int) -> None:
    if flags:
        raise invalid_value("its flags must be 0")
    store(result, device_pointer(context, _of_kind(context, address, PINNED, REGISTERED), address))


@api("cudaHostGetFlags")
def get_host_flags(context: Context, result: int, address: int) -> None:
    store(result, _of_kind(context, address, PINNED, REGISTERED).flags, ctypes.c_int)


@api("cudaPointerGetAttributes")
def pointer_attributes(context: Context, address: int, *results: int) -> None:
    allocation = context.allocations.near(address)
    host = host_pointer(allocation, address)
    if allocation and not allocation.freed and allocation.address <= host < allocation.end:
        on_device = device_pointer(context, allocation, address)
        values = _MEMORY_TYPES[allocation.kind], 0, on_device, host * (allocation.kind != DEVICE)
    elif not allocation and context.device.memory.find(address):
        values = _MEMORY_TYPES[DEVICE], 0, address, 0
    else:
        values = 0, NOWHERE, 0, address
    kinds = ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64
    for result, value, kind in zip(results, values, kinds, strict=True):
        store(result, value, kind)


def _managed(context: Context, address: int, size: int) -> Allocation:
    allocation = _of_kind(context, address, MANAGED)
    if not 0 <= size <= allocation.end - address:
        problem = f"is given {size:,} bytes, and the allocation has {allocation.end - address:,}"
        raise context.mistake(problem, allocation.history)
    return allocation


@api("cudaMemPrefetchAsync")
def prefetch(context: Context, address: int, size: int, place: int, stream: int) -> None:
    """The time model has no page faults for it to save."""
    stream_of(context, stream)
    require_device(0 if place == CPU else place)
    _managed(context, address, size).advice["prefetched"] = range(address, address + size), place


@api("cudaMemAdvise")
def advise(context: Context, address: int, size: int, advice: int, place: int) -> None:
    if not 1 <= advice <= 6:
        raise invalid_value(f"there is no advice {advice}")
    require_device(0 if place == CPU or advice <= 2 else place)
    key = ("read mostly", "preferred", f"accessed by {place}")[(advice - 1) // 2]
    pages = range(address, address + size * (advice % 2))
    _managed(context, address, size).advice[key] = pages, place


@api("cudaMemRangeGetAttribute")
def range_attribute(context: Context, result: int, room: int, *words: int) -> None:
    attribute, address, size = words
    advice = _managed(context, address, size).advice
    if not 1 <= attribute <= 4 or any(0 < len(p) < size for p, _ in advice.values()):
        raise context.refusal("this attribute of a range, or advice that differs within a range")
    places = {key: place for key, (pages, place) in advice.items() if address in pages}
    values = [
        [int("read mostly" in places)],
        [places.get("preferred", NOWHERE)],
        [place for key, place in places.items() if key.startswith("accessed")],
        [places.get("prefetched", NOWHERE)],
    ][attribute - 1]
    for slot in range(room // 4):
        store(result + 4 * slot, values[slot] if slot < len(values) else NOWHERE, ctypes.c_int)


@api("cudaStreamAttachMemAsync")
def attach(context: Context, stream: int, address: int, size: int) -> None:
    """The host and the device can use managed memory at once, so it is only a hint."""
    stream_of(context, stream)
    _managed(context, address, size)
