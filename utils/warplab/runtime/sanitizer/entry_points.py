"""The sanitizer around a block of Python, and around the whole of `warplab run`."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from warplab.errors import KernelError
from warplab.runtime.sanitizer.journal import record_error
from warplab.runtime.sanitizer.report import Report, reporting


@contextmanager
def keep_going(
    accept_races: Sequence[str] = (), report: str | os.PathLike[str] | None = None
) -> Iterator[Report]:
    """Inside this block, the emulator prints each distinct fault once, and carries on.

    If there was any, the end of the block raises a KernelError that lists them. `accept_races` has
    the lines of known races, each as "FILE:LINE" or "KERNEL:LINE". `report` names a JSON file to
    write. Checks of exercises ignore all this.
    """
    with reporting(True, accept_races, report, prints=True) as found:
        try:
            yield found
        except KernelError as fault:
            record_error(fault)
            raise
        found.is_complete = True
    if found.faults:
        raise KernelError(found.summary().removeprefix("warplab: "))
    if found.accepted_races or found.unused_acceptances:
        print(found.summary(), file=sys.stderr)


_never_closed = ExitStack()


def supervise(keeps_going: bool, places: Sequence[str], path: str | None) -> int | None:
    """Fork. The child gets None, and runs the program. The parent gets the exit status.

    So the report is written however the program ends: by exit(), by os._exit or by a crash.
    """
    with ExitStack() as stack:
        report = stack.enter_context(reporting(keeps_going, places, path, prints=True))
        sys.stdout.flush()
        if not (child := os.fork()):
            _never_closed.push(stack.pop_all())
            return None
        status = _wait_for(child)
        report.is_complete = status == 0
    print(report.summary(), file=sys.stderr)
    return 1 if report.faults else status


def _wait_for(child: int) -> int:
    # A terminal sends Ctrl-C to both processes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: os.kill(child, received))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        print(f"warplab: the program ended by {signal.Signals(-status).name}", file=sys.stderr)
    return status if status >= 0 else 128 - status
