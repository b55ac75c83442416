"""The pictures of lab 26: curves against a count that doubles, and requests in a batch's slots."""

import math
from collections.abc import Mapping, Sequence

from warplab.model.timing import significant
from warplab.views.drawing.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALE_GREY,
    PALE_ORANGE,
    SKY,
    WIDTH,
    Canvas,
    Picture,
)
from warplab.wording import percent

LEFT, RIGHT, HEIGHT, ROW = 90, WIDTH - 40, 240, 24
COLOURS = (BLUE, ORANGE, GREEN)


def curves_picture(
    title: str,
    across: str,
    up: str,
    curves: Mapping[str, Mapping[int, float]],
    is_logarithmic: bool = True,
) -> Picture:
    """The first curve has dots and values, and the others are dashed. `across` is logarithmic."""
    counts = sorted({count for curve in curves.values() for count in curve})
    values = [value for curve in curves.values() for value in curve.values()]
    if len(counts) < 2 or counts[0] <= 0 or len(curves) > len(COLOURS):
        raise ValueError("It takes up to three curves, over two or more counts above 0.")
    if is_logarithmic and min(values) <= 0:
        raise ValueError("A logarithmic axis needs values above 0.")
    canvas = Canvas()
    axes = "Both axes are logarithmic" if is_logarithmic else "The bottom axis is logarithmic"
    top = canvas.heading(title, f"{axes}: equal steps are equal factors.") + 34
    canvas.text(16, top - 28, up, 12)
    canvas.legend(LEFT + 160, top - 28, list(zip(COLOURS, curves, strict=False)))

    if is_logarithmic:
        low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
        ticks = [10.0**power for power in range(low, high + 1)]
    else:
        step = 10.0 ** math.floor(math.log10(max(values) or 1))
        ticks = [step * number for number in range(int(max(values) / step) + 2)]
    scale = math.log if is_logarithmic else float

    def place(count: float, value: float) -> tuple[float, float]:
        right = math.log(count / counts[0]) / math.log(counts[-1] / counts[0])
        above = (scale(value) - scale(ticks[0])) / (scale(ticks[-1]) - scale(ticks[0]))
        return LEFT + 24 + (RIGHT - LEFT - 48) * right, top + HEIGHT * (1 - above)

    for tick in ticks:
        y = place(counts[0], tick)[1]
        canvas.line([(LEFT, y), (RIGHT, y)])
        canvas.text(LEFT - 8, y, f"{tick:,g}", 12, GREY, "end")
    for colour, curve in zip(COLOURS, curves.values(), strict=False):
        points = [place(count, curve[count]) for count in sorted(curve)]
        canvas.line(points, colour, 2, dashed=colour != BLUE)
    first = next(iter(curves.values()))
    for count, value in first.items():
        x, y = place(count, value)
        canvas.dot(x, y, 5, BLUE)
        canvas.label(x + 6, y + (16 if y < top + HEIGHT - 24 else -16), _figure(value))
        canvas.text(x, top + HEIGHT + 16, f"{count:,}", 12, GREY, "middle")
    canvas.text((LEFT + RIGHT) / 2, top + HEIGHT + 38, across, 12, INK, "middle")

    rows = [[across, *curves]]
    for count in first:
        cells = [_figure(curve[count]) if count in curve else "" for curve in curves.values()]
        rows.append([f"{count:,}", *cells])
    text = ("  ".join(c.rjust(len(h)) for c, h in zip(row, rows[0], strict=True)) for row in rows)
    return canvas.finish(top + HEIGHT + 54, title, "\n".join(text))


def _figure(value: float) -> str:
    return significant(value, 2) if value else "0"


def slots_picture(title: str, starts: Sequence[int], lengths: Sequence[int], steps: int) -> Picture:
    """A row for each slot, with a bar for each request. The axis has at least `steps` steps."""
    if len(starts) != len(lengths) or not len(lengths):
        raise ValueError("It takes a start and a length for each of one or more requests.")
    free: list[int] = []
    bars = []
    for start, number in sorted((start, number) for number, start in enumerate(starts)):
        slot = next((slot for slot, at in enumerate(free) if at <= start), len(free))
        free[slot : slot + 1] = [start + lengths[number]]
        bars.append((slot, start, number))
    used = percent(sum(lengths) / (max(free) * len(free)))
    title = f"{title}: {max(free):,} steps, with the slots {used} full"

    canvas, steps = Canvas(), max(steps, *free)
    top, scale = (
        canvas.heading(title, "Each bar is a request. Grey is idle."),
        (RIGHT - LEFT) / steps,
    )
    for slot in range(len(free)):
        canvas.text(LEFT - 10, top + ROW * (slot + 0.5), f"slot {slot}", 12, INK, "end")
        canvas.box(LEFT, top + ROW * slot + 2, max(free) * scale, ROW - 4, PALE_GREY)
    for slot, start, number in bars:
        x, y, width = LEFT + start * scale, top + ROW * slot, lengths[number] * scale
        canvas.box(x, y + 2, width, ROW - 4, (SKY, PALE_ORANGE)[number % 2], GREY, 0.7)
        if width > 8 * len(str(number)):
            canvas.text(x + width / 2, y + ROW / 2, number, 11, INK, "middle")
    bottom = top + ROW * len(free) + 12
    for step in range(0, steps + 1, 10 ** len(str(max(1, steps // 20)))):
        canvas.text(LEFT + step * scale, bottom, step, 12, GREY, "middle")
    canvas.text(LEFT - 20, bottom, "step", 12, GREY, "end")
    return canvas.finish(bottom + 16, title, "")
