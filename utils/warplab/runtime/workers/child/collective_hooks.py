"""Report each message and collective of this rank, and each wait for one."""

import os
import socket
import struct
import traceback
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

_OPERATIONS = {
    "send": "send",
    "recv": "recv",
    "recv_anysource": "recv",
    "allreduce": "all_reduce",
    "allreduce_coalesced": "all_reduce",
    "allgather": "all_gather",
    "allgather_coalesced": "all_gather",
    "all_gather_single": "all_gather",
    "_allgather_base": "all_gather",
    "reduce_scatter": "reduce_scatter",
    "reduce_scatter_single": "reduce_scatter",
    "_reduce_scatter_base": "reduce_scatter",
    "alltoall": "all_to_all",
    "alltoall_base": "all_to_all",
    "all_to_all_single": "all_to_all",
    **{name: name for name in ("broadcast", "reduce", "gather", "scatter", "barrier")},
}
"""ProcessGroup's methods, through which the functions of torch.distributed go."""

_TCP_COUNTS = struct.Struct("144xI52xQQ")
"""Of Linux's struct tcp_info: the bytes not yet sent, sent, and sent again."""


def own_line(
    innermost_first: Iterable[tuple[FrameType, int]], libraries: tuple[str, ...]
) -> tuple[str, int] | None:
    """The file and line of the first frame that is no library's."""
    for frame, line in innermost_first:
        if not frame.f_code.co_filename.startswith((*libraries, "<frozen", "<string>")):
            return frame.f_code.co_filename, line
    return None


def report_collectives(report: Callable[[str, Any], None], libraries: tuple[str, ...]) -> None:
    numbers, is_gloo = count(), dist.get_backend() == "gloo"
    pending: weakref.WeakKeyDictionary[Any, tuple[int, Any]] = weakref.WeakKeyDictionary()

    def reporting(kind: str, method: Any) -> Any:
        def post(group: Any, *args: Any, **options: Any) -> Any:
            number, place = next(numbers), own_line(traceback.walk_stack(None), libraries)
            report("posted", {**_describe(kind, group, args), "place": place})
            work = method(group, *args, **options)
            if work is not None:
                # gloo abandons a message whose handle is gone, and its peer then waits for ever.
                at_risk = is_gloo and kind in ("send", "recv")
                dropped = weakref.finalize(work, report, "dropped", number) if at_risk else None
                pending[work] = number, dropped
            return work

        return post

    def wait(work: Any, *args: Any, **options: Any) -> Any:
        number, dropped = pending.pop(work, (None, None))
        if dropped:
            dropped.detach()
        report("waiting", number)
        try:
            return plain_wait(work, *args, **options)
        finally:
            report("waiting", None)

    for name, kind in _OPERATIONS.items():
        if method := getattr(dist.ProcessGroup, name, None):
            setattr(dist.ProcessGroup, name, reporting(kind, method))
    plain_wait, dist.Work.wait = dist.Work.wait, wait


def _describe(kind: str, group: Any, args: tuple[Any, ...]) -> dict[str, Any]:
    members = tuple(dist.get_process_group_ranks(group))
    found = {"kind": kind, "members": members, "size": _size(args[:1]), "peer": None, "tag": 0}
    if kind in ("send", "recv"):
        found["tag"] = args[-1]
        if len(args) == 3:
            if args[1] not in range(len(members)):
                raise ValueError(f"There is no rank {args[1]}. They are 0 to {len(members) - 1}.")
            found["peer"] = members[args[1]]
            if found["peer"] == dist.get_rank() and dist.get_backend(group) == "gloo":
                raise ValueError(f"Rank {found['peer']} cannot exchange a message with itself.")
    return found


def _size(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(_size, value))
    return value.nbytes if isinstance(value, torch.Tensor) else 0


def socket_bytes() -> int | None:
    """What this process has written to its TCP connections, if the system keeps count."""
    total = 0
    for name in os.listdir("/proc/self/fd"):
        # Most descriptors are not TCP sockets.
        with suppress(OSError):
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            with socket.socket(fileno=os.dup(int(name))) as connection:
                info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_COUNTS.size)
            if len(info) < _TCP_COUNTS.size:
                return None
            queued, sent, repeated = _TCP_COUNTS.unpack(info)
            total += queued + sent - repeated
    return total
