"""One rank: joins the group, calls the function, and reports what happens."""

import io
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.distributed as dist

from .collective_hooks import own_line, report_collectives, socket_bytes
from .pickling import pack


class _Printed(io.TextIOBase):
    def __init__(self, report: Callable[[str, Any], None]) -> None:
        self._report = report

    def write(self, text: str) -> int:
        self._report("printed", text)
        return len(text)


def work(rank: int, job: dict[str, Any], server: Connection) -> None:
    lock = threading.RLock()

    def report(kind: str, details: Any) -> None:
        with lock:
            server.send_bytes(pickle.dumps((kind, details)))

    sys.stdout = sys.stderr = _Printed(report)
    try:
        report("returned", _call(rank, job, report))
    except BaseException as error:
        frames = reversed(list(traceback.walk_tb(error.__traceback__)))
        message = "".join(traceback.format_exception_only(error)).strip()
        report("raised", (message, own_line(frames, job["libraries"])))
    # Leaving now would break the others' connections, and bury the first error under theirs.
    while True:
        signal.pause()


def _call(rank: int, job: dict[str, Any], report: Callable[[str, Any], None]) -> Any:
    function, arguments = pickle.loads(job["call"])
    gpu = torch.device("cuda", rank) if job["backend"] == "nccl" else None
    if gpu:
        torch.cuda.set_device(gpu)
        arguments = _moved(arguments, gpu)
    store = dist.FileStore(job["store"], job["workers"])
    dist.init_process_group(
        job["backend"], store=store, rank=rank, world_size=job["workers"], device_id=gpu
    )
    dist.barrier()
    report_collectives(report, job["libraries"])
    before = None if gpu else socket_bytes()
    result = function(*arguments)
    after = None if gpu else socket_bytes()
    if gpu:
        torch.cuda.synchronize()
    written = None if before is None or after is None else after - before
    return pack(result, job["libraries"]), written


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().to(device).requires_grad_(value.requires_grad)
    if isinstance(value, torch.nn.Module):
        return value.to(device)
    if type(value) in (list, tuple):
        return type(value)(_moved(item, device) for item in value)
    if type(value) is dict:
        return {key: _moved(item, device) for key, item in value.items()}
    return value
