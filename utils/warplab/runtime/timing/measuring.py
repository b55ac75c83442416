"""The timer's measurements, as times that say where they came from."""

from collections.abc import Sequence
from unittest.mock import patch

from warplab.model.timing import Timing
from warplab.runtime.backend import current
from warplab.runtime.timing.timer import Measurement, Run, measure_in_turn


def measure(
    runs: Sequence[Run], first_runs: Sequence[Run | None] = (), with_host: bool = False
) -> list[Timing]:
    """As `measure_in_turn`. Raises CannotMeasure if the emulator has to run one of the launches."""
    with patch.object(current(), "is_measuring", True):
        return list(map(_timing, measure_in_turn(runs, first_runs, with_host=with_host)))


def _timing(measured: Measurement) -> Timing:
    clock = measured.clock
    return Timing(
        measured.seconds,
        "measured",
        current().gpu.name,
        measured.spread,
        clock_mhz=clock.clock_mhz if clock else None,
        throttled_by=" and ".join(clock.throttled_by if clock else ()) or None,
        includes_host=measured.host_included,
    )
