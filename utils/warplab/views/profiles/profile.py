"""A Profile as a headline, and its source with each line's share of the time and its counts."""

import textwrap
from collections.abc import Callable
from itertools import groupby

from warplab.display import as_html, as_text
from warplab.model.counters import Amounts
from warplab.model.prediction import COPIES, POWER
from warplab.model.timing import format_seconds
from warplab.ptx.program import SourceLine
from warplab.runtime.device.emulation import LaunchProfile
from warplab.runtime.timing.profiling import Profile
from warplab.views.drawing import html
from warplab.views.drawing.colours import BLUE, GREY, SKY
from warplab.views.profiles.bottleneck import both, cause
from warplab.views.profiles.selection import longest

MAX_LAUNCHES_SHOWN = 4
NOTABLE_SHARE = 0.1
MAX_GAP_SHOWN = 3
"""Lines that cost nothing are left out where there are more than this in a row."""


def abbreviate(count: float) -> str:
    for size, suffix in ((1e12, " T"), (1e9, " G"), (1e6, " M"), (1e3, " k")):
        if count >= size:
            return f"{count / size:.3g}{suffix}"
    return f"{count:.0f}" if count else ""


def _count(name: str) -> Callable[[Amounts], str]:
    return lambda amounts: abbreviate(both(amounts, name))


def _per_request(space: str, cost: str) -> Callable[[Amounts], str]:
    def ratio(amounts: Amounts) -> str:
        requests = both(amounts, f"{space}_{{}}_requests")
        return f"{both(amounts, f'{space}_{{}}_{cost}') / requests:.1f}" if requests else ""

    return ratio


_COLUMNS: dict[str, Callable[[Amounts], str]] = {
    "global requests": _count("global_{}_requests"),
    "sectors each": _per_request("global", "sectors"),
    "shared requests": _count("shared_{}_requests"),
    "wavefronts each": _per_request("shared", "wavefronts"),
    "local requests": _count("local_{}_requests"),
    "atomics": lambda a: abbreviate(
        a.get("global_atomic_requests", 0) + a.get("shared_atomic_requests", 0)
    ),
    "float64 FLOPs": lambda amounts: abbreviate(amounts.get("fp64_flops", 0)),
    "tensor FLOPs": lambda amounts: abbreviate(amounts.get("tensor_flops", 0)),
}


def _annotated(
    launch: LaunchProfile, quoted: Callable[[str, float], object]
) -> tuple[list[str], list[list[object]], list[int]]:
    """A table of the source. `quoted` makes a line's last cell, from its text and share of time."""
    lines = {line: amounts for line, amounts in launch.work.lines.items() if line}
    columns = {name: cell for name, cell in _COLUMNS.items() if any(map(cell, lines.values()))}
    total = max(1, launch.work.counters["warp_instructions"])
    columns = {"instructions": lambda a: _percent(a.get("warp_instructions", 0) / total)} | columns
    rows: list[list[object]] = []
    for file, group in groupby(sorted(lines, key=lambda x: (x.file, x.number)), lambda x: x.file):
        costs = {line.number: lines[line] for line in group}
        text = launch.kernel.source.files[file][min(costs) - 1 : max(costs)]
        numbered = enumerate(textwrap.dedent("\n".join(text)).split("\n"), start=min(costs))
        for is_costly, members in groupby(numbered, key=lambda pair: pair[0] in costs):
            run = list(members)
            if not is_costly and len(run) > MAX_GAP_SHOWN:
                rows.append(["", "", *[""] * len(columns), quoted("...", 0)])
                continue
            for number, source in run:
                cells = [cell(costs.get(number, {})) for cell in columns.values()]
                share = launch.prediction.lines.get(SourceLine(file, number), 0)
                rows.append([number, _percent(share), *cells, quoted(source, share)])
    return ["line", "time", *columns, "source"], rows, [len(columns) + 2]


def _describe(launch: LaunchProfile) -> str:
    grid, block = ("×".join(map(str, _used(sides))) for sides in (launch.grid, launch.block))
    shared = f", {launch.shared_bytes:,} bytes of shared memory a block" * bool(launch.shared_bytes)
    return (
        f"{launch.name}: a grid of {grid}, blocks of {block}, {launch.registers} registers a"
        f" thread{shared}, occupancy {launch.occupancy:.0%}"
    )


def _used(sides: tuple[int, ...]) -> tuple[int, ...]:
    return sides if sides[2] > 1 else sides[:2] if sides[1] > 1 else sides[:1]


def _float64_note(launch: LaunchProfile) -> str | None:
    lines = {line: amounts.get("fp64_flops", 0) for line, amounts in launch.work.lines.items()}
    if not any(lines.values()) or (line := max(lines, key=lines.__getitem__)) is None:
        return None
    busy = format_seconds(launch.busy["float64 arithmetic"], 2)
    return (
        f"Line {line.number} computes in float64, whose units are busy for {busy} of the predicted"
        f" {launch.predicted.duration}. A plain 0.0 is a float64: if that is not meant, write"
        f" {'float32(0)' if launch.kernel.language == 'Numba' else '0.0f'}."
    )


def _headline(profile: Profile) -> str:
    if profile.predicted.bound == COPIES:
        return "Copies between the host and the GPU take longer than the kernels do."
    # Many short launches can outweigh the longest one.
    bound = profile.predicted.bound
    limited = (each for each in profile.launches if each.predicted.bound == bound)
    launch = max(limited, key=lambda each: each.predicted.seconds)
    if len(profile.launches) == 1:
        return cause(launch)
    repeats = sum(each.name == launch.name for each in profile.launches)
    which = f"one of {repeats:,} launches of " * (repeats > 1)
    return f"{cause(launch)[:-1]}, in {which}{launch.name}."


def _times(profile: Profile) -> list[str]:
    return [repr(timing) for timing in (profile.measured, profile.predicted) if timing]


def _shown(profile: Profile) -> list[LaunchProfile]:
    """The longest launch of each kernel and shape, for the longest few."""
    kinds: dict[object, LaunchProfile] = {}
    for launch in sorted(profile.launches, key=lambda each: -each.predicted.seconds):
        kinds.setdefault((launch.kernel, launch.grid, launch.block), launch)
    chosen = list(map(id, kinds.values()))[:MAX_LAUNCHES_SHOWN]
    return [launch for launch in profile.launches if id(launch) in chosen]


def _heading(profile: Profile, launch: LaunchProfile) -> str:
    time = f"; {launch.predicted.duration} predicted" * (len(profile.launches) > 1)
    return _describe(launch) + time


def _footnotes(profile: Profile) -> list[str]:
    notes = [note for launch in profile.launches if (note := _float64_note(launch))][:1]
    launch = longest(profile, None)
    if launch.prediction.parts[POWER] > NOTABLE_SHARE * launch.predicted.seconds:
        notes.append(
            f"The {launch.gpu.name} is predicted to slow from {launch.gpu.clock_mhz:,} to about"
            f" {round(launch.prediction.clock_mhz, -2):,.0f} MHz, to stay within its"
            f" {launch.gpu.power_watts:.0f} W."
        )
    if profile.copying_seconds:
        copying = format_seconds(profile.copying_seconds, 2)
        notes.append(f"The function's own copies to and from the host are predicted at {copying}.")
    if (hidden := len(profile.launches) - len(_shown(profile))) > 0:
        notes.append(f"See .launches for {hidden:,} more.")
    if profile.estimated:
        notes.append("The counts are estimates, scaled up from a sample of the blocks.")
        if any(launch.follows_data and not launch.work.is_complete for launch in profile.launches):
            notes.append("Addresses or branches depend on the data, so other blocks may differ.")
    return notes


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.005 else ""


@as_text.register
def _profile_text(profile: Profile) -> str:
    parts = [_headline(profile), *_times(profile)]
    for launch in _shown(profile):
        table = html.text_table(*_annotated(launch, lambda source, _: source))
        parts += [_heading(profile, launch), table]
    return "\n".join(parts + _footnotes(profile))


@as_html.register
def _profile_html(profile: Profile) -> str:
    def code(source: str, share: float) -> html.Html:
        bar = f"linear-gradient(to right,{SKY} {share:.1%},transparent {share:.1%})"
        return html.code(source, f"background:{bar}")

    parts = [html.heading(_headline(profile)), *map(html.paragraph, _times(profile))]
    for launch in _shown(profile):
        parts += [html.paragraph(_heading(profile, launch), GREY)]
        parts += [html.table(*_annotated(launch, code))]
    parts += [html.paragraph(note, GREY) for note in _footnotes(profile)]
    return html.card(BLUE, *parts)
