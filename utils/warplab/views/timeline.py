"""A predicted timeline: a row for each of the GPU's engines, and a row for each stream."""

from collections.abc import Sequence

from warplab.display import as_html, as_text
from warplab.runtime.device.clock import SMS, TO_DEVICE, TO_HOST, Span
from warplab.runtime.timeline import Timeline
from warplab.views.drawing import charts
from warplab.views.drawing.canvas import Picture
from warplab.views.drawing.colours import BLUE, GREEN, GREY, ORANGE
from warplab.wording import counted, percent

LETTERS, MOST_STREAMS = 60, 8
FILLS = {TO_DEVICE: ORANGE, SMS: BLUE, TO_HOST: GREEN}


def timeline_picture(timeline: Timeline, seconds: float | None = None) -> Picture:
    """Draw a `timeline`. Its axis is at least `seconds` long, so that two can share a scale."""
    if not isinstance(timeline, Timeline):
        raise TypeError(f"It takes the result of wl.timeline, not a {type(timeline).__name__}.")
    timing, spans = timeline.predicted, timeline.spans
    length = max(seconds or 0, timing.seconds)
    title = f"Timeline, predicted for the {timing.gpu}: {timing.duration}{timing.omission}"

    streams = list(dict.fromkeys(span.stream for span in spans if span.stream))
    names = {0: "default stream"} | {s: f"stream {n}" for n, s in enumerate(streams, 1)}
    rows = {engine: [s for s in spans if s.engine == engine] for engine in FILLS}
    for stream in list(dict.fromkeys(span.stream for span in spans))[:MOST_STREAMS]:
        rows[names[stream]] = [span for span in spans if span.stream == stream]
    busy = {e: f"{percent(timeline.busy_seconds(e) / timing.seconds)} busy" for e in FILLS}

    def draw(axes: charts.Axes) -> None:
        charts.time_axis(axes, length, "predicted time")
        charts.name_rows(axes, rows, busy.values())
        axes.axhline(len(FILLS) - 0.5, color=GREY, linewidth=1)
        for number, row in enumerate(rows.values()):
            for engine, fill in FILLS.items():
                its = [(s.start, s.end - s.start, s.name) for s in row if s.engine == engine]
                charts.bars(axes, number, its, fill)

    lines = (f"{name:>20} |{_as_letters(rows[name], length)}| {busy[name]}" for name in FILLS)
    hidden = len({span.stream for span in spans}) - MOST_STREAMS
    return charts.chart(
        title,
        charts.Plot(draw, 29 * len(rows) + 52, margins=(160, 46, 90, 6)),
        subtitle="The same work twice: by engine, and then by stream.",
        text="\n".join(lines),
        notes=[f"The rows of {counted(hidden, 'more stream')} are left out."] * (hidden > 0),
    )


def _as_letters(row: Sequence[Span], length: float) -> str:
    moments = ((letter + 0.5) * length / LETTERS for letter in range(LETTERS))
    return "".join("#" if any(s.start <= at < s.end for s in row) else " " for at in moments)


as_text.register(Timeline, lambda timeline: repr(timeline_picture(timeline)))
as_html.register(Timeline, lambda timeline: timeline_picture(timeline)._repr_html_())
