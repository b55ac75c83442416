"""Error codes, and which of them the program has looked at."""

import ctypes
from functools import cache

from cuda.bindings import runtime

from warplab.errors import KernelError
from warplab.runtime.cudart.context import Context, api, store


def _mark_checked(context: Context, status: int | None = None) -> None:
    """Those of this thread's launches, or with `status` a failed assert that has it."""
    for error, (thread, report) in list(context.unchecked.items()):
        if thread is None and status in (None, error.status):
            del context.unchecked[error]
        elif thread is context.thread and status is None:
            del context.unchecked[error]
            context.say(f"the program has been given {error.status.name}, because {report}")


@api("cudaPeekAtLastError")
def peek_at_last_error(context: Context) -> int:
    _mark_checked(context)
    error = context.sticky_error or context.thread.last_error
    return int(error.status) if error else 0


@api("cudaGetLastError")
def get_last_error(context: Context) -> int:
    status, context.thread.last_error = peek_at_last_error(context), None
    return status


@cache
def _text(function: str, status: int) -> ctypes.Array[ctypes.c_char]:
    if status not in list(runtime.cudaError_t):
        return ctypes.create_string_buffer(b"unrecognized error code")
    return ctypes.create_string_buffer(getattr(runtime, function)(runtime.cudaError_t(status))[1])


@api("cudaGetErrorString", "cudaGetErrorName")
def describe_error(context: Context, result: int, status: int) -> None:
    _mark_checked(context, status)
    store(result, ctypes.addressof(_text(context.thread.call, status)))


def mention_unchecked(context: Context, fault: BaseException) -> None:
    """A kernel that never ran is the likeliest cause of a later fault or crash."""
    reports = [report for thread, report in context.unchecked.values() if thread]
    if reports and isinstance(fault, KernelError):
        earlier = "Before this, a launch failed and the program did not check, because"
        fault.args = (f"{fault}\n{earlier} {reports[0]}",)


def report_unchecked(context: Context) -> None:
    """Give the first error of a launch that the program has not asked for to `on_fault`."""
    if not context.unchecked:
        return
    error, (thread, report) = next(iter(context.unchecked.items()))
    context.unchecked.clear()
    advice = (
        f"The kernel never ran, and the program did not check: CUDA's status was"
        f" {error.status.name}. Call cudaGetLastError() after each launch, and test the result."
        if thread
        else "The program did not check. Test the result of cudaDeviceSynchronize(), and print"
        " cudaGetErrorString() of it."
    )
    context.on_fault(type(report)(f"{report}\n{advice}"))
