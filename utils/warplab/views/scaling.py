"""How a time changes with a size, on logarithmic axes."""

from collections.abc import Mapping

from warplab.model.timing import Timing, format_seconds
from warplab.views.drawing import charts
from warplab.views.drawing.canvas import Picture
from warplab.views.drawing.colours import BLUE


def scaling_picture(timings: Mapping[int, Timing], unit: str = "elements") -> Picture:
    """Draw time against size, on logarithmic axes.

    `timings` maps each size to its result from `wl.bench`. `unit` says what a size counts.
    """
    if len(timings) < 2 or not all(isinstance(t, Timing) for t in timings.values()):
        raise ValueError("It takes a dict from two or more sizes to the results of wl.bench.")
    if min(timings) <= 0 or min(timing.seconds for timing in timings.values()) <= 0:
        raise ValueError("Sizes and times must be above 0, since the axes are logarithmic.")
    origins = {timing.origin for timing in timings.values()}
    if len(origins) > 1:
        raise ValueError(f"These times cannot share a line: {', and '.join(sorted(origins))}.")

    omission = max(timing.omission for timing in timings.values())
    title = f"Time against {unit}{omission}, {origins.pop()}"
    timings = {size: timings[size] for size in sorted(timings)}

    def draw(axes: charts.Axes) -> None:
        seconds = [timing.seconds for timing in timings.values()]
        axes.plot(list(timings), seconds, "o-", color=BLUE)
        charts.log_axis(axes, "y", seconds)
        axes.yaxis.set_major_formatter(lambda tick, _: format_seconds(tick, 1))
        axes.set_ylabel("time")
        for size in charts.count_axis(axes, list(timings), unit):
            charts.label(axes, timings[size].duration, (size, timings[size].seconds), (0, 19))

    text = "\n".join(f"{size:>12,}  {timing.duration}" for size, timing in timings.items())
    subtitle = "Both axes are logarithmic: equal steps are equal factors."
    return charts.chart(title, charts.Plot(draw, 320), subtitle=subtitle, text=text)
