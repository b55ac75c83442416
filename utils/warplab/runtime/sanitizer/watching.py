"""Apply the sanitizer's options to one launch."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from warplab import errors
from warplab.compiler.cpp_faults import explain
from warplab.compiler.kernel import CompiledKernel
from warplab.emulator.tolerance import Tolerance, tolerance
from warplab.runtime.sanitizer.journal import Fault, current_options, record, record_error

# Not their subclasses, such as the emulator's time limit or a Numba kernel's own exception.
_END_ONLY_THE_LAUNCH = (
    errors.KernelError,
    errors.OutOfBoundsError,
    errors.MisalignedError,
    errors.UninitializedError,
    errors.RaceError,
    errors.BarrierError,
    errors.HangError,
    errors.DeviceAssertError,
)


@contextmanager
def watching(kernel: CompiledKernel, is_profiled: bool = False) -> Iterator[None]:
    """A profile needs a launch that ran to its end, so a fault that ends one is always raised."""
    if (options := current_options()) is None:
        yield
        return
    allowed = Tolerance(kernel.name, options.keeps_going, options.accepted_places, is_profiled)
    token, last = tolerance.set(allowed), None
    try:
        yield
    except errors.KernelError as fault:
        if is_profiled or not options.keeps_going or type(fault) not in _END_ONLY_THE_LAUNCH:
            raise
        last = fault
    finally:
        tolerance.reset(token)
        for noted, lines, accepted_by in allowed.found.values():
            explain(error := copy(noted), kernel)
            places = [{"file": f or None, "line": n, "text": text} for f, n, text in lines]
            kind = type(error).__name__
            record(options, Fault(kind, kernel.name, places, str(error), None, list(accepted_by)))
    if last:
        record_error(last, kernel.name, "launch")
