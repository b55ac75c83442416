"""A script that runs one command, stops it at a limit, and leaves none of its processes alive.

It reads its orders as a line of JSON, and prints how the command ended. If its input closes, the
grader has gone. It imports nothing of warplab, so that it is small and starts at once.
"""

import ctypes
import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

POLL_SECONDS = 0.05
POLLS_PER_CENSUS = 3
TAIL_BYTES = 2000
ENTRY_BYTES = 4096
"""The least that a file counts for, so that a flood of empty ones is output too."""
_PR_SET_CHILD_SUBREAPER = 36


def remove_folder(folder: Path) -> None:
    """Unlike shutil.rmtree, these cope with any depth and with folders that were made read-only."""
    for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        subprocess.run([*command, "--", folder], stderr=subprocess.DEVNULL)


def _sizes(folder: str) -> Iterator[float]:
    folders = [folder]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        yield max(entry.stat(follow_symlinks=False).st_size, ENTRY_BYTES)
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            # What cannot be measured could hold anything.
            yield float("inf")


def _folder_bytes(folder: str, enough: float = float("inf")) -> float:
    total = 0.0
    for size in _sizes(folder):
        total += size
        if total > enough:
            break
    return total


def _nameless_bytes(processes: list[psutil.Process]) -> int:
    """In files that are open, and deleted or in memory."""
    sizes = {}
    for process in processes:
        with suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as entries:
            for entry in entries:
                with suppress(OSError):
                    if not (file := entry.stat()).st_nlink:
                        sizes[file.st_dev, file.st_ino] = file.st_blocks * 512
    return sum(sizes.values())


def _resident_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def _own_bytes(process: psutil.Process) -> int:
    """Pages that forked processes share count once between them. This is slow to find out."""
    with suppress(psutil.Error):
        return process.memory_full_info().pss
    return _resident_bytes(process)


def _threads(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return process.num_threads()
    return 0


def _descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


class Supervisor:
    def __init__(self, orders: dict[str, Any]) -> None:
        self.orders = orders
        self.room = orders["output_bytes"] + _folder_bytes(orders["folder"])
        self.deadline = time.monotonic() + orders["seconds"]
        self.printed, self.tail = 0, b""
        self.status: int | None = None
        self.processes: list[psutil.Process] = []
        self.output, theirs = os.pipe()
        self.child = subprocess.Popen(
            orders["command"],
            env=orders["environment"],
            stdin=subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
        )

    def watch(self) -> str | None:
        """The limit that was passed, if any."""
        polls = 0
        while self.status is None:
            if not self._listen(POLL_SECONDS):
                return "abandoned"
            self._reap()
            if polls % POLLS_PER_CENSUS == 0 or self.status is not None:
                self.processes = _descendants()
                if self._has_too_many_processes():
                    return "too many processes"
                if self._has_written_too_much():
                    return "too much output"
            if self._holds_too_much_memory():
                return "out of memory"
            if self.status is None and time.monotonic() > self.deadline:
                return "timeout"
            polls += 1
        self._listen(0.002)
        return None

    def end_all(self) -> None:
        while self._reap():
            for process in _descendants():
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.005)

    def _listen(self, seconds: float) -> bool:
        """Take what the command prints for so long. False if the grader has gone."""
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            ready, _, _ = select.select([0, self.output], [], [], left)
            if 0 in ready:
                return False
            if ready:
                text = os.read(self.output, 1 << 16)
                self.printed += len(text)
                self.tail = (self.tail + text)[-TAIL_BYTES:]
        return True

    def _reap(self) -> bool:
        """Whether any process is left."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.child.pid and self.status is None:
                    self.status = self.child.returncode = os.waitstatus_to_exitcode(ended[1])
            return True
        return False

    def _has_too_many_processes(self) -> bool:
        return bool(
            len(self.processes) > self.orders["processes"]
            or sum(map(_threads, self.processes)) > self.orders["threads"]
        )

    def _has_written_too_much(self) -> bool:
        left = self.room - self.printed - _nameless_bytes(self.processes)
        return bool(_folder_bytes(self.orders["folder"], left) > left)

    def _holds_too_much_memory(self) -> bool:
        return all(
            sum(map(measure, self.processes)) > self.orders["memory_bytes"]
            for measure in (_resident_bytes, _own_bytes)
        )


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    # Orphans come to this process, so that one which leaves its session is still found.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # If the whole machine runs short, the kernel ends this job rather than the grader.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    supervisor = Supervisor(orders)
    try:
        limit = supervisor.watch()
    finally:
        supervisor.end_all()
    if limit == "abandoned":
        remove_folder(orders["job_folder"])
        return
    tail = supervisor.tail.decode(errors="replace")
    print(json.dumps({"limit": limit, "status": supervisor.status, "tail": tail}))


if __name__ == "__main__":
    main()
