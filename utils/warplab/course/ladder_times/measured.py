"""The ladder's times on a real GPU, in the order that heats it least.

The learner's kernel goes first, in turn with the course's kernel of that rung and with cuBLAS. The
other rungs follow from the fastest down, unless this GPU has already timed them.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import metadata
from typing import Any, Protocol

from tqdm import tqdm

from warplab.course.ladder_times.measurement_store import earlier, keep
from warplab.course.ladder_times.predicted import code_behind
from warplab.model.timing import Timing
from warplab.numba_bridge.compatibility import small_grids_allowed
from warplab.runtime.backend import current
from warplab.runtime.launch_modes import CannotMeasure
from warplab.runtime.real_gpu import nvml
from warplab.runtime.timing import cublas
from warplab.runtime.timing.cublas import Reference
from warplab.runtime.timing.timer import measure

COMPILING_SIZE = 128
"""Of the product that compiles a course's kernel. One at the full size can take seconds."""

Matrices = Callable[[int, str], tuple[Any, Any, Any]]
"""A, B and C on the device, for a size and the inputs' type."""


class Rung(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def is_included(self) -> bool: ...
    @property
    def matmul(self) -> Callable[..., object]: ...


@dataclass
class LadderTimes:
    rungs: dict[str, Timing] = field(default_factory=dict)
    references: dict[str, Reference] = field(default_factory=dict)
    yours: Timing | None = None
    why_not_yours: str | None = None


@dataclass(frozen=True)
class _Entry:
    label: str
    run: Callable[[], object]
    first_run: Callable[[], object] | None
    take: Callable[[Timing], object]
    key: object = None
    """Under which its time is kept. The learner's never is."""


@dataclass
class _Measurer:
    size: int
    matrices: Matrices
    times: LadderTimes = field(default_factory=LadderTimes)

    def _key(self, code: object, dtype: str) -> object:
        return code, nvml.gpu_uuid(), current().gpu, self.size, dtype

    def yours(self, rung: Rung, matmul: Callable[..., object]) -> _Entry:
        run = partial(matmul, *self.matrices(self.size, rung.dtype))
        return _Entry("your kernel", run, None, partial(setattr, self.times, "yours"))

    def course_kernel(self, rung: Rung, is_fresh: bool) -> _Entry | None:
        """None if there is nothing to measure."""
        if not rung.is_included:
            return None
        key = self._key(code_behind(rung.matmul), rung.dtype)
        take = partial(self.times.rungs.__setitem__, rung.name)
        if not is_fresh and (timing := earlier(key)):
            take(timing)
            return None

        def compile_it() -> None:
            with small_grids_allowed():
                rung.matmul(*self.matrices(COMPILING_SIZE, rung.dtype))

        run = partial(rung.matmul, *self.matrices(self.size, rung.dtype))
        return _Entry(rung.name, run, compile_it, take, key)

    def reference(self, dtype: str, is_fresh: bool) -> _Entry | None:
        references = self.times.references
        if dtype in references:
            return None

        def take(timing: Timing) -> None:
            references[dtype] = cublas.measured_reference(dtype, self.size, timing)

        try:
            key = self._key((code_behind(cublas.cublas_product), metadata.version("torch")), dtype)
            if not is_fresh and (timing := earlier(key)):
                take(timing)
                return None
            product = cublas.cublas_product(*self.matrices(self.size, dtype)[:2])
        except (ImportError, RuntimeError) as error:
            is_absent = isinstance(error, metadata.PackageNotFoundError)
            cause = "PyTorch is not installed" if is_absent else str(error).partition("\n")[0]
            references[dtype] = cublas.published_reference(current().gpu, dtype, cause)
            return None
        return _Entry("cuBLAS", product, None, take, key)


def measure_ladder(
    rungs: Sequence[Rung],
    size: int,
    matrices: Matrices,
    yours: Callable[..., object] | None = None,
    fresh: bool = False,
) -> LadderTimes:
    """`yours` belongs to the last rung. With `fresh`, no earlier measurement is used."""
    measurer = _Measurer(size, cache(matrices))
    # On stdout, since a notebook shows stderr in red.
    shape = "{desc} (rung {n} of {total}, {elapsed})"
    with tqdm(
        total=len(rungs), desc="Timing", file=sys.stdout, leave=False, bar_format=shape
    ) as bar:
        for rung in reversed(rungs):
            bar.update()
            own = [measurer.yours(rung, yours)] if yours and rung is rungs[-1] else []
            is_fresh = fresh or bool(own)
            wanted = (
                measurer.course_kernel(rung, is_fresh),
                measurer.reference(rung.dtype, is_fresh),
            )
            others = [entry for entry in wanted if entry]
            try:
                _time(own + others, bar)
            except CannotMeasure as reason:
                measurer.times.why_not_yours = str(reason)
                _time(others, bar)
    return measurer.times


def _time(entries: Sequence[_Entry], bar: tqdm) -> None:
    if not entries:
        return
    bar.set_description_str(f"Timing {', '.join(entry.label for entry in entries)}")
    timings = measure([entry.run for entry in entries], [entry.first_run for entry in entries])
    for entry, timing in zip(entries, timings, strict=True):
        entry.take(timing)
        if entry.key:
            keep(entry.key, timing)
