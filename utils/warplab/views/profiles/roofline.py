"""Kernels under their GPU's roofline: FLOPs a second against FLOPs for each byte moved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from warplab.hardware import GPU
from warplab.model.timing import Timing, significant
from warplab.runtime.device.emulation import LaunchProfile
from warplab.runtime.timing.profiling import Profile
from warplab.views.drawing.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    LETTER_WIDTH,
    MARGIN,
    ORANGE,
    PALE_GREY,
    PAPER,
    SANS,
    Canvas,
    Picture,
)
from warplab.views.profiles.selection import launch_name, longest
from warplab.views.profiles.times import measured_notes
from warplab.wording import percent, shortened

LEFT, PLOT_WIDTH, PLOT_HEIGHT, KEY_LEFT = 84, 590, 320, 692
BAR_LEFT, BAR_WIDTH = 230, 470
STROKES = {"DRAM": (INK, 2.0, False), "L2": (GREEN, 1.5, True)}


def _peaks(gpu: GPU) -> dict[str, tuple[str, float]]:
    """For each pipe, its counter and its TFLOP/s."""
    return {
        "float32": ("fp32_flops", gpu.fp32_tflops),
        "float64": ("fp64_flops", gpu.fp64_tflops),
        "tensor": ("tensor_flops", gpu.tensor_tflops),
        # As in the time model: a pair of float16s takes one float32 lane.
        "float16 (assumed)": ("fp16_flops", 2 * gpu.fp32_tflops),
    }


@dataclass(frozen=True)
class Point:
    number: int
    name: str
    launch: LaunchProfile
    pipe: str
    """The one that its FLOPs keep busy for longest."""
    flops: float
    peak: float
    measured: Timing | None

    def intensity(self, level: str) -> float:
        prediction = self.launch.prediction
        moved = prediction.dram_bytes if level == "DRAM" else prediction.l2_bytes
        return self.flops / moved if moved else math.inf

    def tflops(self, timing: Timing) -> float:
        return self.flops / timing.seconds / 1e12

    @property
    def timings(self) -> list[Timing]:
        return [self.launch.predicted, *filter(None, [self.measured])]


def _bandwidths(gpu: GPU) -> dict[str, float]:
    return {"DRAM": gpu.dram_gbps, "L2": gpu.l2_gbps}


def _point(number: int, profile: Profile, launch: int | str | None) -> Point:
    chosen = longest(profile, launch)
    counters, peaks = chosen.work.counters, _peaks(chosen.gpu)
    pipe = max(peaks, key=lambda pipe: counters[peaks[pipe][0]] / (peaks[pipe][1] or math.inf))
    timing = profile.measured
    if timing and (len(profile.launches) > 1 or timing.gpu != chosen.gpu.name):
        timing = None
    counter, peak = peaks[pipe]
    name = launch_name(profile, chosen)
    return Point(number, name, chosen, pipe, counters[counter], peak, timing)


def roofline(*profiles: Profile, launch: int | str | None = None) -> Picture:
    """Each profile's launch, numbered from 1, under the roofs of the pipes that they use."""
    if not profiles:
        raise TypeError("roofline needs at least one profile.")
    points = [_point(number, each, launch) for number, each in enumerate(profiles, start=1)]
    gpu = points[0].launch.gpu
    if len(names := sorted({point.launch.gpu.name for point in points})) > 1:
        raise ValueError(f"A roofline is of one GPU, and these are of {' and '.join(names)}.")
    plotted = [point for point in points if point.flops]
    kinds = "predicted and measured" if any(point.measured for point in points) else "predicted"
    title = f"The {gpu.name}'s roofline, with {kinds} speeds"
    if not plotted:
        title = f"No FLOPs to put on a roofline: the {kinds} use of the {gpu.name}'s DRAM instead"

    canvas = Canvas()
    y = canvas.heading(title)
    if plotted:
        y = _draw_plot(canvas, y + 4, gpu, plotted)
    if len(plotted) < len(points):
        y = _draw_bars(canvas, y, gpu, [point for point in points if not point.flops])
    notes = [_describe(point, gpu) for point in points]
    for point, profile in zip(points, profiles, strict=True):
        if not point.measured:
            notes += [
                f"{note} That is not drawn for {point.number}." for note in measured_notes(profile)
            ]
    if any(point.measured for point in points):
        notes.append("Only the time of a measured speed is measured. Its bytes are predicted.")
    return canvas.finish(y, title, "", notes)


def _digits(value: float, timing: Timing) -> str:
    return significant(value, 3 if timing.kind == "measured" else 2)


def _describe(point: Point, gpu: GPU) -> str:
    start = f"{point.number}. {point.name}:"
    if not point.flops:
        rates = (
            f"{_digits(point.launch.prediction.dram_bytes / t.seconds / 1e9, t)} GB/s {t.kind}"
            for t in point.timings
        )
        return (
            f"{start} no FLOPs. It moves {' and '.join(rates)}, where DRAM sustains"
            f" {gpu.dram_gbps:,.0f}. Predicted to be limited by {point.launch.predicted.bound}."
        )
    roofs = {f"the {point.pipe} peak": point.peak} | {
        f"the {level} slope": point.intensity(level) * gbps / 1e3
        for level, gbps in _bandwidths(gpu).items()
    }
    roof = min(roofs, key=roofs.__getitem__)
    speeds = (
        f"{_digits(point.tflops(t), t)} TFLOP/s {t.kind},"
        f" {percent(point.tflops(t) / roofs[roof])} of its roof"
        for t in point.timings
    )
    per_byte = (
        f"{significant(point.intensity(level), 2)} FLOPs a byte of {level}"
        if math.isfinite(point.intensity(level))
        else f"no {level} traffic"
        for level in _bandwidths(gpu)
    )
    return (
        f"{start} {'; '.join(speeds)}, which is {roof}. Predicted: {', '.join(per_byte)}; limited"
        f" by {point.launch.predicted.bound}."
    )


@dataclass(frozen=True)
class Axes:
    top: float
    across: range
    up: range
    """The powers of ten that each covers."""

    def place(self, intensity: float, tflops: float) -> tuple[float, float]:
        x = min(1, (math.log10(intensity) - self.across[0]) / (len(self.across) - 1))
        y = (math.log10(tflops) - self.up[0]) / (len(self.up) - 1)
        return LEFT + x * PLOT_WIDTH, self.top + (1 - y) * PLOT_HEIGHT


def _decades(values: Sequence[float]) -> range:
    powers = [math.log10(value) for value in values if math.isfinite(value)]
    return range(math.floor(min(powers) - 0.15), math.ceil(max(powers) + 0.15) + 1)


def _power(exponent: int) -> str:
    if -4 < exponent < 5:
        return f"{10.0**exponent:,g}"
    return "10" + str(exponent).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def _draw_plot(canvas: Canvas, top: float, gpu: GPU, points: list[Point]) -> float:
    peaks, slopes = {point.pipe: point.peak for point in points}, _bandwidths(gpu)
    ridges = [peak * 1e3 / gbps for peak in peaks.values() for gbps in slopes.values()]
    intensities = [point.intensity(level) for point in points for level in slopes]
    speeds = [point.tflops(timing) for point in points for timing in point.timings]
    axes = Axes(
        top,
        _decades([*intensities, min(ridges) / 2, max(ridges) * 2]),
        _decades([*speeds, *peaks.values(), min(peaks.values()) / 10]),
    )
    _draw_axes(canvas, axes)

    highest, right = max(peaks.values()), LEFT + PLOT_WIDTH
    for level, gbps in slopes.items():
        start = max(10.0 ** axes.across[0], 10.0 ** axes.up[0] * 1e3 / gbps)
        ends = axes.place(start, start * gbps / 1e3), axes.place(highest * 1e3 / gbps, highest)
        canvas.line(ends, *STROKES[level])
    label_y = -math.inf
    for pipe, peak in sorted(peaks.items(), key=lambda item: -item[1]):
        (l2_x, y), (x, _) = (axes.place(peak * 1e3 / slopes[s], peak) for s in ("L2", "DRAM"))
        canvas.line([(l2_x, y), (x, y)], *STROKES["L2"])
        canvas.line([(x, y), (right, y)], *STROKES["DRAM"])
        label_y = max(y, label_y + 14)
        canvas.text(right + 8, label_y, f"{pipe}: {peak:.3g} TFLOP/s", 12)

    _draw_points(canvas, axes, points)
    _draw_key(canvas, top + PLOT_HEIGHT, gpu, any(point.measured for point in points), label_y)
    return max(top + PLOT_HEIGHT + 62, label_y + 150)


def _draw_points(canvas: Canvas, axes: Axes, points: list[Point]) -> None:
    # What a label must keep clear of: the left end, the right end and the height of each.
    taken: list[tuple[float, float, float]] = []
    for point in points:
        ridge, roof = axes.place(point.peak * 1e3 / point.launch.gpu.l2_gbps, point.peak)
        taken.append((ridge, LEFT + PLOT_WIDTH, roof - 3))
    for point in points:
        speed = point.tflops(point.launch.predicted)
        ends = axes.place(point.intensity("L2"), speed), axes.place(point.intensity("DRAM"), speed)
        canvas.line(ends, GREY, 0.7)
        canvas.dot(*ends[0], 4, PAPER, GREEN)
        taken.append((ends[0][0] - 5, ends[1][0], ends[0][1]))
    markers = [
        (point, timing.kind, *axes.place(point.intensity("DRAM"), point.tflops(timing)))
        for point in points
        for timing in point.timings
    ]
    for _, kind, x, y in markers:
        _draw_marker(canvas, x, y, kind)
        taken.append((x - 6, x + 6, y))
    for point, _, x, y in markers:
        words = shortened(f"{point.number}. {point.name}", 20)
        words += f" ({point.pipe})" * any(other.pipe != point.pipe for other in points)
        wide = 11 * LETTER_WIDTH[SANS] * len(words)
        left, height = min(x + 10, LEFT + PLOT_WIDTH - wide - 4), y
        while any(a < left + wide and left < b and abs(height - at) < 12 for a, b, at in taken):
            height += 3
        taken.append((left, left + wide, height))
        if height > y + 6:
            canvas.line([(x, y + 6), (min(x + 8, left + wide), height - 4)], GREY, 0.7)
        canvas.label(left, height, words, 11)


def _draw_axes(canvas: Canvas, axes: Axes) -> None:
    bottom = axes.top + PLOT_HEIGHT
    for power in axes.across:
        x, _ = axes.place(10.0**power, 1)
        canvas.line([(x, axes.top), (x, bottom)], PALE_GREY)
        canvas.text(x, bottom + 12, _power(power), 11, GREY, "middle")
    for power in axes.up:
        _, y = axes.place(1, 10.0**power)
        canvas.line([(LEFT, y), (LEFT + PLOT_WIDTH, y)], PALE_GREY)
        canvas.text(LEFT - 6, y, _power(power), 11, GREY, "end")
    canvas.box(LEFT, axes.top, PLOT_WIDTH, PLOT_HEIGHT, stroke=GREY)
    canvas.text(LEFT + 6, axes.top + 12, "TFLOP/s", 12, GREY)
    canvas.text(LEFT + PLOT_WIDTH / 2, bottom + 32, "FLOPs for each byte moved", 12, GREY, "middle")


def _draw_marker(canvas: Canvas, x: float, y: float, kind: str) -> None:
    if kind == "measured":
        canvas.box(x - 5, y - 5, 10, 10, ORANGE, INK)
    else:
        canvas.dot(x, y, 6, BLUE)


def _draw_key(canvas: Canvas, bottom: float, gpu: GPU, has_measured: bool, below: float) -> None:
    x, y = KEY_LEFT, max(bottom - 90, below + 30)
    for level, gbps in _bandwidths(gpu).items():
        ends = (x - 8, y), (x + 10, y)
        canvas.line(ends, *STROKES[level])
        canvas.text(x + 16, y, f"{level} sustains {gbps:,.0f} GB/s", 11)
        y += 20
    canvas.dot(x, y, 4, PAPER, GREEN)
    canvas.text(x + 16, y, "predicted, by L2 bytes", 11)
    for kind in ("predicted", "measured")[: 1 + has_measured]:
        y += 20
        _draw_marker(canvas, x, y, kind)
        canvas.text(x + 16, y, f"{kind}, by DRAM bytes", 11)


def _draw_bars(canvas: Canvas, y: float, gpu: GPU, points: list[Point]) -> float:
    bars = [
        (point, timing, point.launch.prediction.dram_bytes / timing.seconds / 1e9)
        for point in points
        for timing in point.timings
    ]
    scale = BAR_WIDTH / max(gpu.dram_gbps, *(gbps for _, _, gbps in bars))
    for point, timing, gbps in bars:
        canvas.text(MARGIN, y + 8, shortened(f"{point.number}. {point.name}", 30), 12)
        canvas.box(BAR_LEFT, y, gpu.dram_gbps * scale, 16, PALE_GREY)
        fill = ORANGE if timing.kind == "measured" else BLUE
        canvas.box(BAR_LEFT, y, max(1, gbps * scale), 16, fill)
        words = f"{_digits(gbps, timing)} GB/s {timing.kind}"
        canvas.text(BAR_LEFT + BAR_WIDTH + 10, y + 8, words, 12)
        y += 22
    canvas.text(BAR_LEFT, y + 4, "0", 11, GREY)
    limit = f"DRAM sustains {gpu.dram_gbps:,.0f} GB/s"
    canvas.text(BAR_LEFT + gpu.dram_gbps * scale, y + 4, limit, 11, GREY, "end")
    return y + 30
