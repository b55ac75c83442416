"""Error codes."""

import ctypes
from functools import cache

from cuda.bindings import runtime

from warplab.runtime.cudart.context import Context, api, store


@api("cudaPeekAtLastError")
def peek_at_last_error(context: Context) -> int:
    return int(context.last_error.status) if context.last_error else 0


@api("cudaGetLastError")
def get_last_error(context: Context) -> int:
    status, context.last_error = peek_at_last_error(context), None
    return status


@cache
def _description(status: int) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(runtime.cudaGetErrorString(runtime.cudaError_t(status))[1])


@api("cudaGetErrorString")
def get_error_string(context: Context, result: int, status: int) -> None:
    store(result, ctypes.addressof(_description(status)))
