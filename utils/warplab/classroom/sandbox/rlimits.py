"""A script: `rlimits.py USER TASKS FILE_BYTES PROGRAM...` sets the kernel's limits, and runs it.

There is none on address space, of which PyTorch and the emulator reserve far more than they touch.
"""

import os
import resource
import sys


def _lower(kind: int, value: int) -> None:
    _, hard = resource.getrlimit(kind)
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(kind, (value, value))


def main() -> None:
    user, tasks, file_bytes = map(int, sys.argv[1:4])
    _lower(resource.RLIMIT_NPROC, tasks)
    _lower(resource.RLIMIT_FSIZE, file_bytes)
    _lower(resource.RLIMIT_NOFILE, 1024)
    _lower(resource.RLIMIT_CORE, 0)
    if user:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    os.chdir(os.environ.get("HOME", "/"))
    os.execv(sys.argv[4], sys.argv[4:])


if __name__ == "__main__":
    main()
