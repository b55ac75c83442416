"""Explain a signal that a program's host code gets."""

import ctypes
import signal

from warplab.errors import HostError, KernelError, RaceError
from warplab.runtime.cudart.allocations import DEVICE
from warplab.runtime.cudart.context import Context
from warplab.runtime.cudart.host_lines import HostLine

_VERBS = ("uses", "reads", "writes")
CAUSES = {
    signal.SIGSEGV: "it used memory that it does not have",
    signal.SIGBUS: "it used memory that it does not have",
    signal.SIGFPE: "it divided an integer by zero, or the division overflowed",
    signal.SIGILL: "it reached code that the compiler took to be impossible to reach",
    signal.SIGTRAP: "it reached code that the compiler took to be impossible to reach",
    signal.SIGABRT: "it called abort(), as a failed assert or an uncaught exception does",
}
_NULL_BYTES, _STACK_BYTES = 1 << 20, 1 << 16


class CrashError(HostError):
    """The program got a signal. `exit_status` is what a shell would give."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + number


def explain_signal(context: Context, number: int, address: int, *words: int) -> KernelError | None:
    """None if the access can be tried again, because another thread has waited in the meantime."""
    access, counter, stack, registers, count = words
    line, verb = HostLine(context.libraries, counter), _VERBS[access]
    cause = CAUSES[signal.Signals(number)]
    if number == signal.SIGSEGV:
        if guarded := context.guards.at(address):
            guard, operation = guarded
            return RaceError(
                line.under(
                    f"the host {verb} {guard.allocation.kind} memory that the GPU may still be"
                    f" {'writing' if guard.kind == 'store' else 'reading'}"
                )
                + f"\n{operation.described(guard.kind)}\nThat work only joins a queue. The host"
                " must wait for it first, with cudaDeviceSynchronize, cudaStreamSynchronize or"
                " cudaEventSynchronize."
            )
        # x86 does not report an address of more than 48 bits, but a register still holds it.
        held = (ctypes.c_int64 * count).from_address(registers)
        for suspect in [address] if address else [value for value in held if value >> 48 > 0]:
            own = context.allocations.near(suspect)
            if own and own.freed:
                problem = f"the host {verb} {own.kind} memory that has been freed"
                return HostError(line.under(problem) + own.history)
            if own and own.kind != DEVICE:
                if own.address <= suspect < own.end:
                    return None
                problem = f"the host {verb} byte {suspect - own.address:,} of {own.kind} memory"
                advice = "\nCUDA's own functions must free it, and not free or delete."
                more = own.history + advice * (-16 <= suspect - own.address < 0)
                return HostError(line.under(f"{problem} that has {own.size:,}") + more)
            if own or context.device.memory.find(suspect):
                return HostError(
                    line.under(f"the host {verb} device memory")
                    + (own.history if own else "")
                    + "\nOnly kernels can use it. Copy it with cudaMemcpy, or allocate it with"
                    " cudaMallocManaged. To free it, call cudaFree."
                )
        if access and 0 <= address < _NULL_BYTES:
            cause = "it used a null pointer"
        elif abs(address - stack) < _STACK_BYTES:
            cause = "its stack is full. Is a local array very large, or does a recursion never end?"
    problem = f"the program crashed with {signal.Signals(number).name}, because {cause}"
    return CrashError(line.under(problem), number)
