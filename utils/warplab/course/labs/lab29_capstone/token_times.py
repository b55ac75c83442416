"""Where a token's time goes, in each of lab 29's engines."""

from collections.abc import Mapping

from warplab.model.timing import format_seconds
from warplab.views.drawing import charts
from warplab.views.drawing.canvas import Picture
from warplab.views.drawing.colours import BLUE, GREY, HATCHED, ORANGE

PRODUCTS, OTHERS, LAUNCHES = "products with weights", "other kernels", "starting launches"
_FILLS = {PRODUCTS: BLUE, OTHERS: ORANGE, LAUNCHES: HATCHED}


def token_times_picture(engines: Mapping[str, Mapping[str, float]], gpu: str) -> Picture:
    """`engines` has the seconds of each part. Speeds are relative to the first."""
    times = {name: [parts[part] for part in _FILLS] for name, parts in engines.items()}
    totals = [sum(parts) for parts in times.values()]
    results = [f"{format_seconds(total, 2)}, {totals[0] / total:.1f}×" for total in totals]

    def draw(axes: charts.Axes) -> None:
        charts.time_axis(axes, max(totals), "predicted time")
        charts.name_rows(axes, times)
        for row, parts in enumerate(times.values()):
            for number, fill in enumerate(_FILLS.values()):
                charts.bars(axes, row, [(sum(parts[:number]), parts[number], "")], fill, GREY)
            charts.label(axes, results[row], (totals[row], row), (8, 0))
        charts.legend(axes, zip(_FILLS.values(), _FILLS, strict=True))

    lines = []
    for (name, parts), result in zip(engines.items(), results, strict=True):
        split = ", ".join(f"{part} {format_seconds(parts[part], 2)}" for part in _FILLS)
        lines.append(f"{name}: {result} ({split})")
    title = f"The time of one token, predicted for the {gpu}"
    return charts.chart(title, charts.Plot(draw, 32 * len(times) + 84), text="\n".join(lines))
