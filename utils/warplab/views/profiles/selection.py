"""Find what a picture is asked to show, or say what there is to choose from."""

import numbers
from collections.abc import Iterable, Sequence

from warplab.ptx.program import SourceLine
from warplab.runtime.device.emulation import LaunchProfile
from warplab.runtime.timing.profiling import Profile

MAX_LISTED = 24


def listed(items: Iterable[object]) -> str:
    names = [str(item) for item in items]
    if len(names) > MAX_LISTED:
        names[MAX_LISTED - 2 : -2] = [f"... {len(names) - MAX_LISTED} more ..."]
    return ", ".join(names) or "none"


def chosen_launches(profile: Profile, launch: int | str | None) -> Sequence[LaunchProfile]:
    """All, the one at a position, or those of the kernel with a name."""
    if not isinstance(profile, Profile):
        raise TypeError(
            f"A picture is drawn from what wl.profile returns, not a {type(profile).__name__}."
        )
    launches = profile.launches
    if launch is None:
        return launches
    if isinstance(launch, numbers.Integral) and -len(launches) <= int(launch) < len(launches):
        return [launches[int(launch)]]
    if named := [each for each in launches if each.name == launch]:
        return named
    names = listed(f"{number} ({each.name})" for number, each in enumerate(launches))
    raise ValueError(f"There is no launch {launch!r}. The launches: {names}.")


def longest(profile: Profile, launch: int | str | None) -> LaunchProfile:
    return max(chosen_launches(profile, launch), key=lambda each: each.predicted.seconds)


def launch_name(profile: Profile, launch: LaunchProfile) -> str:
    if len(profile.launches) == 1:
        return launch.name
    number = next(n for n, each in enumerate(profile.launches) if each is launch)
    return f"{launch.name} (launch {number})"


def require_line(launch: LaunchProfile, line: int, lines: Iterable[SourceLine | None]) -> None:
    known = sorted({each.number for each in lines if each})
    if line not in known:
        raise ValueError(f"{launch.name} has no code on line {line!r}. Its lines: {listed(known)}.")
