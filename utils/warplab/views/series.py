"""A few named series of numbers against one axis."""

from collections.abc import Mapping, Sequence

import numpy as np

from warplab.views.drawing import charts
from warplab.views.drawing.canvas import Picture
from warplab.views.drawing.colours import BLUE, GREEN, INK, ORANGE, RED

# Wide lines first, so that a series which lies on an earlier one hides little of it.
# Thin lines of blue and green look alike, so only one of those is solid.
STYLES = [(ORANGE, 5, "-"), (BLUE, 2, "-"), (INK, 2, "--"), (RED, 2, "-"), (GREEN, 2, "--")]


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
    names = list(series)

    def draw(axes: charts.Axes) -> None:
        lines = [
            axes.plot(across[kept], ys[kept], color=colour, lw=weight, ls=dashes, clip_on=False)[0]
            for ys, kept, (colour, weight, dashes) in zip(table, drawn, STYLES, strict=False)
        ]
        if "x" in log:
            charts.log_axis(axes, "x", across[drawn.any(axis=0)])
        if "y" in log:
            charts.log_axis(axes, "y", table[drawn])
        axes.set_xlabel(x_label + " (logarithmic)" * ("x" in log))
        axes.set_ylabel(y_label + " (logarithmic)" * ("y" in log))
        charts.legend(axes, zip(lines, names, strict=True), loc="upper left", bbox_to_anchor=(1, 1))

    text = "\n".join(
        f"{name}: from {_rounded(ys[0], digits)} to {_rounded(ys[-1], digits)}"
        for name, ys in zip(names, table, strict=True)
    )
    alt = f"{title}: {y_label} against {x_label}."
    return charts.chart(title, charts.Plot(draw, 330), text=text, alt=alt)
