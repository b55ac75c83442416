"""How a time changes with a size, on logarithmic axes."""

import math
from collections.abc import Mapping

from warplab.model.timing import Timing, format_seconds
from warplab.views.drawing.canvas import BLUE, GREY, INK, WIDTH, Canvas, Picture

LEFT, RIGHT, HEIGHT, INSET = 90, WIDTH - 30, 240, 40
LABEL_WIDTH = 72


def scaling_picture(timings: Mapping[int, Timing], unit: str = "elements") -> Picture:
    """`timings` has the result of `wl.bench` for each size, and `unit` says what a size counts."""
    if len(timings) < 2 or not all(isinstance(t, Timing) for t in timings.values()):
        raise ValueError("It takes a dict from two or more sizes to the results of wl.bench.")
    if min(timings) <= 0 or min(timing.seconds for timing in timings.values()) <= 0:
        raise ValueError("Sizes and times must be above 0, since the axes are logarithmic.")
    origins = {timing.origin for timing in timings.values()}
    if len(origins) > 1:
        raise ValueError(f"These times cannot share a line: {', and '.join(sorted(origins))}.")

    omission = max(timing.omission for timing in timings.values())
    title = f"Time against {unit}{omission}, {origins.pop()}"
    canvas, sizes = Canvas(), sorted(timings)
    top = canvas.heading(title, "Both axes are logarithmic: equal steps are equal factors.") + 8
    powers = [math.log10(timings[size].seconds) for size in sizes]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1

    def height(power: float) -> float:
        return top + HEIGHT * (high - power) / (high - low)

    for power in range(low, high + 1):
        canvas.line([(LEFT, height(power)), (RIGHT, height(power))])
        canvas.text(LEFT - 8, height(power), format_seconds(10.0**power, 1), 12, GREY, "end")
    scale = (RIGHT - LEFT - 2 * INSET) / math.log(sizes[-1] / sizes[0])
    points = [
        (LEFT + INSET + scale * math.log(size / sizes[0]), height(power))
        for size, power in zip(sizes, powers, strict=True)
    ]
    canvas.line(points, BLUE, 2)
    labelled = -math.inf
    for size, (x, y) in zip(sizes, points, strict=True):
        canvas.dot(x, y, 5, BLUE)
        if x - labelled >= LABEL_WIDTH:
            labelled = x
            canvas.label(x, y - 17, timings[size].duration, anchor="middle")
            canvas.text(x, top + HEIGHT + 16, f"{size:,}", 12, GREY, "middle")
    canvas.text((LEFT + RIGHT) / 2, top + HEIGHT + 38, unit, 12, INK, "middle")
    rows = (f"{size:>12,}  {timings[size].duration}" for size in sizes)
    return canvas.finish(top + HEIGHT + 54, title, "\n".join(rows))
