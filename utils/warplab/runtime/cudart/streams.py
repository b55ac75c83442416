"""Streams, their callbacks, and events on the predicted clock."""

import ctypes
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from cuda.bindings.runtime import cudaError_t

from warplab.runtime.cudart.context import Context, CudaError, api, invalid_value, store
from warplab.runtime.device.stream_order import Progress

LEGACY, PER_THREAD = 1, 2
NON_BLOCKING, DISABLE_TIMING, INTERPROCESS = 1, 2, 4
GREATEST_PRIORITY = -5
CALLBACK_SECONDS, STUCK_SECONDS = 0.5, 60
_ATTRIBUTE_BYTES = 64
_ACCESS_POLICY, _PRIORITY = 1, 8
_HINTS = (_ACCESS_POLICY, 3, _PRIORITY, 9, 10)
"""The attributes that a stream can have. They change only times."""


@dataclass
class Stream:
    flags: int = 0
    priority: int = 0
    attributes: dict[int, bytes] = field(default_factory=dict)


@dataclass
class Event:
    flags: int
    time: int | None = None
    progress: Progress = field(default_factory=dict)


def stream_of(context: Context, handle: int) -> int:
    """The emulated device's number for a program's stream, which is now ready for more work."""
    if handle == PER_THREAD or (not handle and context.stand_in.warplab_is_per_thread()):
        thread = context.thread
        if not isinstance(context.handles.get(thread.own_stream), Stream):
            thread.own_stream = context.new_handle(Stream())
        handle = thread.own_stream
    elif handle not in (0, LEGACY):
        context.held(handle, Stream)
    _finish_callbacks(context)
    return 0 if handle == LEGACY else handle


def _stream(context: Context, handle: int) -> Stream:
    number = stream_of(context, handle)
    stream: Stream = context.handles.get(number) or context.settings.setdefault(Stream, Stream())
    return stream


@api("cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority")
def create_stream(context: Context, result: int, flags: int = 0, priority: int = 0) -> None:
    if flags not in (0, NON_BLOCKING):
        raise invalid_value(f"{flags} is not a stream's flag")
    handle = context.new_handle(Stream(flags, min(0, max(priority, GREATEST_PRIORITY))))
    if flags:
        context.device.clock.order.non_blocking.add(handle)
        context.device.stream_races.checks_default_stream = True
    store(result, handle)


@api("cudaStreamDestroy")
def destroy_stream(context: Context, handle: int) -> None:
    if handle in (0, LEGACY, PER_THREAD):
        status = cudaError_t.cudaErrorInvalidResourceHandle
        raise CudaError(status, "the default stream cannot be destroyed")
    context.destroy(handle, Stream)


@api("cudaDeviceGetStreamPriorityRange")
def priority_range(context: Context, least: int, greatest: int) -> None:
    for result, priority in ((least, 0), (greatest, GREATEST_PRIORITY)):
        if result:
            store(result, priority, ctypes.c_int)


@api("cudaStreamGetFlags")
def stream_flags(context: Context, handle: int, result: int) -> None:
    store(result, _stream(context, handle).flags, ctypes.c_int)


@api("cudaStreamGetPriority")
def stream_priority(context: Context, handle: int, result: int) -> None:
    store(result, _stream(context, handle).priority, ctypes.c_int)


@api("cudaStreamGetId")
def stream_id(context: Context, handle: int, result: int) -> None:
    store(result, stream_of(context, handle) or LEGACY)


@api("cudaStreamGetDevice", "cudaStreamIsCapturing")
def stream_zero(context: Context, handle: int, result: int) -> None:
    """There is one device, and no capture can begin."""
    stream_of(context, handle)
    store(result, 0, ctypes.c_int)


@api("cudaStreamSetAttribute", "cudaStreamGetAttribute")
def stream_attribute(context: Context, handle: int, attribute: int, value: int) -> None:
    stream = _stream(context, handle)
    if attribute not in _HINTS or not value:
        raise invalid_value(f"a stream has no attribute {attribute}")
    if context.thread.call == "cudaStreamSetAttribute":
        stream.attributes[attribute] = ctypes.string_at(value, _ATTRIBUTE_BYTES)
        if attribute == _PRIORITY:
            stream.priority = min(0, max(ctypes.c_int.from_address(value).value, GREATEST_PRIORITY))
    elif attribute == _PRIORITY:
        store(value, stream.priority, ctypes.c_int)
    else:
        held = stream.attributes.get(attribute, bytes(_ATTRIBUTE_BYTES))
        ctypes.memmove(value, held, _ATTRIBUTE_BYTES)


@api("cudaStreamCopyAttributes")
def copy_attributes(context: Context, target: int, source: int) -> None:
    _stream(context, target).attributes = dict(_stream(context, source).attributes)


@api("cudaStreamSynchronize")
def synchronize_stream(context: Context, handle: int) -> None:
    context.device.clock.synchronize(stream_of(context, handle))


@api("cudaDeviceSynchronize", "cudaThreadSynchronize")
def synchronize_device(context: Context) -> None:
    _finish_callbacks(context)
    clock = context.device.clock
    for stream in (0, *clock.order.non_blocking):
        clock.synchronize(stream)


def _wait_for(context: Context, time: int, progress: Progress) -> None:
    _finish_callbacks(context)
    context.device.clock.wait_until(time)
    context.device.clock.order.wait_for(progress)


def _query(context: Context, handle: int, time: int, progress: Progress) -> int:
    """No at first, so that it is no wait. Then yes, since polling takes time too."""
    state = time, dict(progress)
    if (
        context.device.clock.is_pending(time, progress)
        and context.settings.get(("queried", handle)) != state
    ):
        context.settings["queried", handle] = state
        return int(cudaError_t.cudaErrorNotReady)
    _wait_for(context, time, progress)
    return 0


@api("cudaStreamQuery")
def query_stream(context: Context, handle: int) -> int:
    stream, clock = stream_of(context, handle), context.device.clock
    return _query(context, stream, clock.queue(stream, 0), clock.order.reach(stream))


@api("cudaLaunchHostFunc")
def launch_host_function(context: Context, handle: int, function: int, data: int) -> None:
    call = ctypes.CFUNCTYPE(None, ctypes.c_int64)(function)
    _call_back(context, handle, lambda: call(data))


@api("cudaStreamAddCallback")
def add_callback(context: Context, handle: int, function: int, data: int, flags: int) -> None:
    if flags:
        raise invalid_value("its flags must be 0")
    call = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int, ctypes.c_int64)(function)
    _call_back(context, handle, lambda: call(handle, 0, data))


def _call_back(context: Context, handle: int, call: Callable[[], object]) -> None:
    """On a thread of its own, as in CUDA, since it may need a lock that the caller holds."""

    def run() -> None:
        context.thread.is_callback = True
        call()
        del context.threads[threading.get_native_id()]

    # It may tell any other thread that the stream's work is over.
    context.device.clock.order.synchronize(stream_of(context, handle))
    context.callbacks.append(thread := threading.Thread(target=run, daemon=True))
    thread.start()
    thread.join(CALLBACK_SECONDS)


def _finish_callbacks(context: Context) -> None:
    while context.callbacks:
        (thread := context.callbacks.pop()).join(STUCK_SECONDS)
        if thread.is_alive():
            raise context.refusal(
                f"work that is queued while a callback waits. One has run for {STUCK_SECONDS} s"
            )


@api("cudaEventCreate", "cudaEventCreateWithFlags")
def create_event(context: Context, result: int, flags: int = 0) -> None:
    if flags & INTERPROCESS:
        raise context.refusal("cudaEventInterprocess")
    if flags >> 3:
        raise invalid_value(f"{flags} is not an event's flag")
    context.device.clock.times_launches |= not flags & DISABLE_TIMING
    store(result, context.new_handle(Event(flags)))


@api("cudaEventDestroy")
def destroy_event(context: Context, handle: int) -> None:
    context.destroy(handle, Event)


@api("cudaEventRecord", "cudaEventRecordWithFlags")
def record_event(context: Context, handle: int, stream: int, flags: int = 0) -> None:
    if flags:
        raise context.refusal("cudaEventRecordExternal")
    event, clock = context.held(handle, Event), context.device.clock
    stream = stream_of(context, stream)
    # It is queued work itself: even an idle GPU has not reached it when this call returns.
    event.time, event.progress = clock.queue(stream, 0), clock.order.add(stream)


@api("cudaEventQuery")
def query_event(context: Context, handle: int) -> int:
    event = context.held(handle, Event)
    return _query(context, handle, event.time or 0, event.progress)


@api("cudaEventSynchronize")
def synchronize_event(context: Context, handle: int) -> None:
    event = context.held(handle, Event)
    _wait_for(context, event.time or 0, event.progress)


@api("cudaStreamWaitEvent")
def wait_for_event(context: Context, stream: int, handle: int, flags: int) -> None:
    if flags:
        raise context.refusal("cudaEventWaitExternal")
    event, clock = context.held(handle, Event), context.device.clock
    stream = stream_of(context, stream)
    clock.hold(stream, event.time or 0)
    clock.order.hold(stream, event.progress)


@api("cudaEventElapsedTime")
def elapsed_time(context: Context, result: int, first: int, second: int) -> None:
    start, end = context.held(first, Event), context.held(second, Event)
    bad_handle, clock = cudaError_t.cudaErrorInvalidResourceHandle, context.device.clock
    if start.time is None or end.time is None:
        raise CudaError(bad_handle, "an event has no time until cudaEventRecord is called")
    if (start.flags | end.flags) & DISABLE_TIMING:
        raise CudaError(bad_handle, "an event was made with cudaEventDisableTiming")
    if any(clock.is_pending(each.time or 0, each.progress) for each in (start, end)):
        cause = "the GPU has not reached the event yet. Call cudaEventSynchronize first"
        raise CudaError(cudaError_t.cudaErrorNotReady, cause)
    store(result, clock.milliseconds_between(start.time, end.time), ctypes.c_float)
