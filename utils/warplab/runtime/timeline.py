"""wl.timeline: when each copy and launch of a function runs, on the predicted clock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from warplab.definitions.judging import timing_current_definitions
from warplab.display import Displayable
from warplab.hardware import GPUChoice
from warplab.model.timing import Timing
from warplab.runtime.backend import resolve_gpu
from warplab.runtime.device.clock import TICKS_PER_SECOND, Span
from warplab.runtime.device.emulated import EmulatedDevice
from warplab.runtime.frontends.cupy_shim import patching
from warplab.runtime.timing.profiling import profile, require_function


@dataclass(frozen=True, repr=False)
class Timeline(Displayable):
    spans: Sequence[Span]
    predicted: Timing

    def busy_seconds(self, engine: str) -> float:
        """How long the engine has at least one thing to do."""
        busy = reached = 0.0
        for start, end in sorted((s.start, s.end) for s in self.spans if s.engine == engine):
            busy += max(0, end - max(start, reached))
            reached = max(reached, end)
        return busy


@timing_current_definitions
def timeline(fn: Callable[..., object], *args: Any, gpu: GPUChoice | None = None) -> Timeline:
    """Call `fn` with `args`, and return a Timeline: when each copy and launch would run on `gpu`.

    `gpu` is as in `wl.setup`, and defaults to the GPU in use. It is always emulated, with new
    memory, so `fn` must make the device arrays, pinned arrays and streams that it uses.
    """
    device = _OwnDevice(resolve_gpu(gpu))
    spans: list[Span] = []
    device.clock.spans = spans
    began = 0.0

    def run(*given: Any) -> None:
        # A profile may start the function again.
        nonlocal began
        spans.clear()
        began = device.clock.host / TICKS_PER_SECOND
        fn(*given)

    require_function(fn)
    run.__name__ = getattr(fn, "__name__", "the function")
    with patching.using(device):
        predicted = profile(run, *args, gpu=device.gpu, sample=True).predicted
    shifted = [span._replace(start=span.start - began, end=span.end - began) for span in spans]
    return Timeline(shifted, predicted)


class _OwnDevice(EmulatedDevice):
    foreign_array = "{name} was made outside the function. wl.timeline needs it to be made inside"
