"""The pictures of lab 26: curves against a count that doubles, and requests in a batch's slots."""

from collections.abc import Mapping, Sequence

from warplab.model.timing import significant
from warplab.views.drawing import charts
from warplab.views.drawing.canvas import Picture
from warplab.views.drawing.colours import BLUE, GREEN, GREY, ORANGE, PALE_GREY, PALE_ORANGE, SKY
from warplab.wording import percent

STYLES = ((BLUE, "o-"), (ORANGE, "--"), (GREEN, ":"))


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
    if len(counts) < 2 or counts[0] <= 0 or len(curves) > len(STYLES):
        raise ValueError("It takes up to three curves, over two or more counts above 0.")
    if is_logarithmic and min(values) <= 0:
        raise ValueError("A logarithmic axis needs values above 0.")
    curves = {name: dict(curve) for name, curve in curves.items()}
    first = next(iter(curves.values()))

    def draw(axes: charts.Axes) -> None:
        lines = [
            axes.plot(
                sorted(curve), [curve[n] for n in sorted(curve)], marks, color=colour, clip_on=False
            )[0]
            for curve, (colour, marks) in zip(curves.values(), STYLES, strict=False)
        ]
        axes.set_ylabel(up)
        if is_logarithmic:
            charts.log_axis(axes, "y", values)
        else:
            axes.set_ylim(min(0, *values), 1.1 * max(values) or 1)
        for count in charts.count_axis(axes, sorted(first), across):
            is_low = axes.transData.transform((count, first[count]))[1] < axes.bbox.y0 + 30
            offset = (0, 18) if is_low else (6, -15)
            charts.label(axes, _figure(first[count]), (count, first[count]), offset)
        charts.legend(axes, zip(lines, curves, strict=True))

    rows = [[across, *curves]]
    for count in first:
        cells = [_figure(curve[count]) if count in curve else "" for curve in curves.values()]
        rows.append([f"{count:,}", *cells])
    text = ("  ".join(c.rjust(len(h)) for c, h in zip(row, rows[0], strict=True)) for row in rows)
    which = "Both axes are logarithmic" if is_logarithmic else "The bottom axis is logarithmic"
    subtitle = f"{which}: equal steps are equal factors."
    return charts.chart(title, charts.Plot(draw, 340), subtitle=subtitle, text="\n".join(text))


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
        bars.append((slot, start, lengths[number], number))
    used = percent(sum(lengths) / (max(free) * len(free)))
    title = f"{title}: {max(free):,} steps, with the slots {used} full"

    def draw(axes: charts.Axes) -> None:
        axes.set(xlim=(0, max(steps, *free)), xlabel="step")
        axes.locator_params(axis="x", integer=True)
        charts.name_rows(axes, (f"slot {slot}" for slot in range(len(free))))
        for slot in range(len(free)):
            charts.bars(axes, slot, [(0, max(free), "")], PALE_GREY)
            for parity, fill in enumerate((SKY, PALE_ORANGE)):
                spans = [(at, n, str(i)) for s, at, n, i in bars if (s, i % 2) == (slot, parity)]
                charts.bars(axes, slot, spans, fill, GREY)

    plot = charts.Plot(draw, 24 * len(free) + 52, margins=(80, 46, 36, 6))
    return charts.chart(title, plot, subtitle="Each bar is a request. Grey is idle.")
