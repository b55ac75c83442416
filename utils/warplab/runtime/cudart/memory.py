"""Allocations and copies."""

import numpy as np
from cuda.bindings.runtime import cudaError_t

from warplab.errors import LaunchError
from warplab.runtime.cudart.context import Context, CudaError, api, host_bytes, store


@api("cudaMalloc")
def malloc(context: Context, result: int, size: int) -> None:
    try:
        region = context.device.allocate(size % 2**64)
    except LaunchError as error:
        raise CudaError(cudaError_t.cudaErrorMemoryAllocation, str(error)) from None
    context.allocations[region.base] = region
    store(result, region.base)


@api("cudaFree")
def free(context: Context, address: int) -> None:
    if address and not context.allocations.pop(address, None):
        raise CudaError(cudaError_t.cudaErrorInvalidValue, "cudaMalloc did not give this pointer")


@api("cudaMemset")
def memset(context: Context, address: int, value: int, size: int) -> None:
    with context.device.within():
        context.device.upload(address, np.full(size, value % 256, np.uint8), 0)


@api("cudaMemcpy")
def memcpy(context: Context, target: int, source: int, size: int, kind: int) -> None:
    device = context.device
    match bool(device.memory.find(target)), bool(device.memory.find(source)):
        case True, True:
            device.copy(target, source, size, 0)
        case True, False:
            device.upload(target, host_bytes(source, size), 0)
        case False, True:
            device.download_into(host_bytes(target, size), source, 0)
        case _:
            host_bytes(target, size)[:] = host_bytes(source, size)
