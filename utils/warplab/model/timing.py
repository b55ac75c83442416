"""A time that says where it came from."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Timing:
    """A time, as `wl.bench` returns it.

    `seconds`, `kind`, `gpu`: the time, "measured" or "predicted", and the GPU's name.
    `call`: the call that was timed, whose result a goal verifies.

    For a prediction:
    `bound`: the name of the bottleneck.
    `caveat`: why the time may be far off, if a sample could not be trusted.
    `left_out`: work that the function would do on a GPU, and that is not in this time.

    For a measurement:
    `spread`: the distance between the quartiles, in seconds.
    `clock_mhz`, `throttled_by`: the SMs' clock from NVML, and what lowered it, such as "power".
    `includes_host`: why Python's own time is part of the time, if it is.
    `measured_at`: its `time.time()`, if it was kept from an earlier call.
    """

    seconds: float
    kind: Literal["measured", "predicted"]
    gpu: str
    spread: float | None = None
    bound: str | None = None
    caveat: str | None = None
    left_out: str | None = None
    call: Any = field(default=None, compare=False)
    clock_mhz: int | None = None
    throttled_by: str | None = None
    includes_host: str | None = None
    measured_at: float | None = None

    @property
    def duration(self) -> str:
        """A prediction gets two digits, which is more than it deserves."""
        return format_seconds(self.seconds, 3 if self.kind == "measured" else 2)

    @property
    def origin(self) -> str:
        return origin(self.kind, self.gpu)

    @property
    def omission(self) -> str:
        """Words to put straight after the number, or nothing."""
        return f" without {self.left_out}" if self.left_out else ""

    @property
    def age(self) -> str:
        """Empty unless it was kept from an earlier call."""
        if self.measured_at is None:
            return ""
        minutes = max(1, round((time.time() - self.measured_at) / 60))
        return f"{minutes} min ago" if minutes < 120 else f"{round(minutes / 60)} h ago"

    def _as_measured(self) -> str:
        details = ["too few runs for a spread"]
        if self.spread is not None:
            details = ["median", f"spread {format_seconds(self.spread, 2)}"]
        if self.clock_mhz:
            throttling = f", throttled by {self.throttled_by}" if self.throttled_by else ""
            details.append(f"{self.clock_mhz:,} MHz{throttling}")
        when = f"{self.origin} {self.age}".rstrip()
        host = f". Python's time is included: {self.includes_host}" if self.includes_host else ""
        return f"{self.duration}, {when} ({'; '.join(details)}){host}"

    def __repr__(self) -> str:
        if self.kind == "measured":
            return self._as_measured()
        caveat = f". Unreliable: {self.caveat}" if self.caveat else ""
        return f"{self.duration}{self.omission}, {self.origin}; limited by {self.bound}{caveat}"


def origin(kind: str, gpu: str) -> str:
    return f"{'measured on' if kind == 'measured' else 'predicted for'} the {gpu}"


def significant(value: float, digits: int) -> str:
    """Rounded, and never with an exponent above 0.0001."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if rounded >= 10 ** (digits - 1) else f"{rounded:#.{digits}g}"


def format_seconds(seconds: float, digits: int) -> str:
    rounded = float(f"{seconds:.{digits}g}")
    unit, size = ("s", 1) if rounded >= 1 else ("ms", 1e-3) if rounded >= 1e-3 else ("µs", 1e-6)
    return f"{significant(rounded / size, digits)} {unit}"
