"""A few named series of numbers against one axis."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from warplab.views.drawing.canvas import BLUE, GREEN, GREY, INK, ORANGE, RED, WIDTH, Canvas, Picture

LEFT, RIGHT, HEIGHT = 80, WIDTH - 220, 260
# Wide lines first, so that a series which lies on an earlier one hides little of it.
# Thin lines of blue and green look alike, so only one of those is solid.
STYLES = [(ORANGE, 5, False), (BLUE, 2, False), (INK, 2, True), (RED, 2, False), (GREEN, 2, True)]


def _axis(values: np.ndarray, is_log: bool) -> tuple[Callable[[float], float], list[float]]:
    """The share of the axis at which a value lies, and round values to mark."""
    measure = math.log10 if is_log else float
    low, high = measure(values.min()), measure(values.max())
    if is_log:
        low, high = math.floor(low), max(math.ceil(high), math.floor(low) + 1)
        ticks = [10.0**power for power in range(low, high + 1, (high - low) // 9 + 1)]
    else:
        rough = ((high - low) or 1) / 6
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first = math.floor(low / step)
        ticks = [n * step for n in range(first, max(first + 1, math.ceil(high / step)) + 1)]
        low, high = ticks[0], ticks[-1]
    return lambda value: (measure(value) - low) / (high - low), ticks


def _rounded(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):g}"


def series_picture(
    title: str,
    xs: Sequence[float],
    series: Mapping[str, Sequence[float]],
    x_label: str,
    y_label: str,
    log: str = "",
    digits: int = 2,
) -> Picture:
    """Values that cannot be drawn are left out.

    `log` names the logarithmic axes, as in "xy", and `digits` is for the plain-text form.
    """
    if not 0 < len(series) <= len(STYLES) or any(len(ys) != len(xs) for ys in series.values()):
        raise ValueError(f"It takes 1 to {len(STYLES)} series, each with a value for every x.")
    across, table = np.array(xs, float), np.array(list(series.values()), float)
    drawn = (
        np.isfinite(table) & ((table > 0) | ("y" not in log)) & ((across > 0) | ("x" not in log))
    )
    if not drawn.any():
        raise ValueError("None of the values is finite and, on a logarithmic axis, above 0.")
    x_share, x_ticks = _axis(across[drawn.any(axis=0)], "x" in log)
    y_share, y_ticks = _axis(table[drawn], "y" in log)

    canvas = Canvas()
    top = canvas.heading(title, y_label + ", on a logarithmic axis" * ("y" in log)) + 4
    bottom = top + HEIGHT

    def place(x: float, y: float) -> tuple[float, float]:
        return LEFT + (RIGHT - LEFT) * x_share(x), bottom - HEIGHT * y_share(y)

    for tick in y_ticks:
        _, y = place(x_ticks[0], tick)
        canvas.line([(LEFT, y), (RIGHT, y)])
        canvas.text(LEFT - 8, y, f"{tick:g}", 12, GREY, "end")
    for tick in x_ticks:
        x, _ = place(tick, y_ticks[0])
        canvas.line([(x, bottom), (x, bottom + 5)], GREY)
        canvas.text(x, bottom + 16, f"{tick:g}", 12, GREY, "middle")
    canvas.text((LEFT + RIGHT) / 2, bottom + 38, x_label, 12, INK, "middle")
    lines = []
    for n, (name, ys, kept) in enumerate(zip(series, table, drawn, strict=True)):
        canvas.line(list(map(place, across[kept], ys[kept])), *STYLES[n])
        y = top + 10 + 24 * n
        canvas.line([(RIGHT + 16, y), (RIGHT + 46, y)], *STYLES[n])
        canvas.text(RIGHT + 54, y, name, 12)
        lines.append(f"{name}: from {_rounded(ys[0], digits)} to {_rounded(ys[-1], digits)}")
    return canvas.finish(bottom + 54, f"{title}: {y_label} against {x_label}", "\n".join(lines))
