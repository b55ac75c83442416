"""What `warplab run --profile` prints: one profile for each kernel and configuration."""

from collections.abc import Hashable
from dataclasses import dataclass

from warplab.model.timing import format_seconds
from warplab.runtime.device.emulation import LaunchProfile
from warplab.runtime.timing.profiling import Profile
from warplab.wording import counted

_DOUBT = "its addresses or branches depend on data, which an earlier sampled launch may have spoilt"


@dataclass
class _Group:
    longest: LaunchProfile
    launches: int = 0
    sampled: int = 0
    seconds: float = 0
    is_doubtful: bool = False

    def text(self, all_seconds: float) -> str:
        launch, count = self.longest, self.launches
        heading = f"== {launch.name}: {count:,} launch{'es' * (count > 1)}"
        heading += f", {format_seconds(self.seconds, 2)} predicted{' in all' * (count > 1)}"
        if self.seconds < all_seconds:
            heading += f", {self.seconds / all_seconds:.0%} of the kernels' time"
        if self.sampled:
            which = "" if self.sampled == count else f"{self.sampled:,} "
            heading += f"; {which}ONLY SAMPLED, with no results"
        caveat = _DOUBT if self.is_doubtful else None
        profile = Profile([launch], estimated=not launch.work.is_complete, caveat=caveat)
        return f"{heading}.{' This is the longest.' * (count > 1)}\n{profile!r}"


class Report:
    def __init__(self) -> None:
        self._groups: dict[Hashable, _Group] = {}

    def add(self, launch: LaunchProfile, is_sampled: bool, is_doubtful: bool) -> None:
        key = launch.kernel, launch.grid, launch.block, launch.shared_bytes, launch.gpu.name
        group = self._groups.setdefault(key, _Group(launch))
        group.launches += 1
        group.sampled += is_sampled
        group.seconds += launch.predicted.seconds
        group.is_doubtful |= is_doubtful
        if launch.predicted.seconds > group.longest.predicted.seconds:
            group.longest = launch

    def text(self, cublas_calls: int) -> str:
        """In the order of their first launches."""
        if not self._groups:
            return "warplab: the program launched no kernel, so there is no profile."
        seconds = sum(group.seconds for group in self._groups.values())
        title = "\nwarplab: the profile of each kernel. Its times are predicted, not measured."
        if cublas_calls:
            title += f" They leave out {counted(cublas_calls, 'call')} of cuBLAS."
        return "\n\n".join([title, *(group.text(seconds) for group in self._groups.values())])
