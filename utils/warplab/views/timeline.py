"""A predicted timeline: a row for each of the GPU's engines, and a row for each stream."""

import math
from collections.abc import Sequence

from warplab.display import as_html, as_text
from warplab.model.timing import format_seconds
from warplab.runtime.device.clock import SMS, TO_DEVICE, TO_HOST, Span
from warplab.runtime.timeline import Timeline
from warplab.views.drawing.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PAPER,
    WIDTH,
    Canvas,
    Picture,
)
from warplab.wording import counted, percent

LEFT, RIGHT, ROW, LETTERS = 160, WIDTH - 84, 26, 60
MOST_STREAMS = 8
STYLES = {TO_DEVICE: (ORANGE, INK), SMS: (BLUE, PAPER), TO_HOST: (GREEN, PAPER)}


def timeline_picture(timeline: Timeline, seconds: float | None = None) -> Picture:
    """`seconds` is the least length of the time axis, so that two pictures can share a scale."""
    if not isinstance(timeline, Timeline):
        raise TypeError(f"It takes the result of wl.timeline, not a {type(timeline).__name__}.")
    timing, spans = timeline.predicted, timeline.spans
    length = max(seconds or 0, timing.seconds)
    title = f"Timeline, predicted for the {timing.gpu}: {timing.duration}{timing.omission}"
    canvas = Canvas()
    top = canvas.heading(title, "The same work twice: by engine, and then by stream.") + 6

    streams = list(dict.fromkeys(span.stream for span in spans if span.stream))
    names = {0: "default stream"} | {s: f"stream {n}" for n, s in enumerate(streams, 1)}
    rows = {engine: [s for s in spans if s.engine == engine] for engine in STYLES}
    for stream in list(dict.fromkeys(span.stream for span in spans))[:MOST_STREAMS]:
        rows[names[stream]] = [span for span in spans if span.stream == stream]
    bottom = top + ROW * len(rows) + 14
    _axis(canvas, top, bottom, length)

    lines = []
    for number, (name, row) in enumerate(rows.items()):
        y = top + ROW * number + 14 * (name not in STYLES)
        canvas.text(LEFT - 10, y + ROW / 2, name, 12, INK, "end")
        for span in row:
            fill, ink = STYLES[span.engine]
            x, width = (
                (RIGHT - LEFT) * part / length for part in (span.start, span.end - span.start)
            )
            canvas.box(LEFT + x, y + 3, max(width, 1), ROW - 6, fill, PAPER, min(1, width / 6))
            if width > 7 * len(span.name) + 6:
                canvas.text(LEFT + x + width / 2, y + ROW / 2, span.name, 11, ink, "middle")
        if name in STYLES:
            share = f"{percent(timeline.busy_seconds(name) / timing.seconds)} busy"
            canvas.text(RIGHT + 8, y + ROW / 2, share, 12, GREY)
            lines.append(f"{name:>20} |{_as_letters(row, length)}| {share}")
    hidden = len({span.stream for span in spans}) - MOST_STREAMS
    notes = [f"The rows of {counted(hidden, 'more stream')} are left out."] * (hidden > 0)
    return canvas.finish(bottom + 36, title, "\n".join(lines), notes)


def _axis(canvas: Canvas, top: float, bottom: float, length: float) -> None:
    power = 10.0 ** math.floor(math.log10(length / 8))
    step = next(power * n for n in (1, 2, 5, 10) if length / (power * n) <= 8)
    for number in range(int(length / step) + 1):
        x = LEFT + (RIGHT - LEFT) * number * step / length
        canvas.line([(x, top), (x, bottom)])
        label = format_seconds(number * step, 2) if number else "0"
        canvas.text(x, bottom + 12, label, 12, GREY, "middle")


def _as_letters(row: Sequence[Span], length: float) -> str:
    moments = ((letter + 0.5) * length / LETTERS for letter in range(LETTERS))
    return "".join("#" if any(s.start <= at < s.end for s in row) else " " for at in moments)


as_text.register(Timeline, lambda timeline: repr(timeline_picture(timeline)))
as_html.register(Timeline, lambda timeline: timeline_picture(timeline)._repr_html_())
