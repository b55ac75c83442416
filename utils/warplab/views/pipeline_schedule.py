"""A pipeline's stages against time, and so its bubble."""

from warplab.model.pipeline_schedule import Schedule
from warplab.model.timing import format_seconds
from warplab.views.drawing.canvas import (
    GREY,
    HATCHED,
    MARGIN,
    ORANGE,
    PAPER,
    SKY,
    WIDTH,
    Canvas,
    Picture,
)
from warplab.wording import counted

_LEFT, _ROW, _LETTERS = 76, 28, 72


def schedule_picture(schedule: Schedule, seconds: float | None = None) -> Picture:
    """For a schedule in seconds. Pictures with the same `seconds` have the same scale."""
    canvas, span = Canvas(), max(seconds or 0, schedule.length)
    micro_batches = len({slot.micro_batch for slot in schedule.slots})
    title = (
        f"{counted(schedule.stages, 'stage')}, micro-batches: {micro_batches}. Predicted:"
        f" {format_seconds(schedule.length, 2)}, idle for {schedule.idle_share:.0%} of it"
    )
    top = canvas.heading(title, "The numbers are micro-batches.")
    scale = (WIDTH - _LEFT - 2 * MARGIN) / span
    rows = [["."] * round(_LETTERS * schedule.length / span) for _ in range(schedule.stages)]
    for stage in range(schedule.stages):
        canvas.text(_LEFT - 8, top + (stage + 0.5) * _ROW, f"stage {stage}", 12, GREY, "end")
        canvas.box(_LEFT, top + stage * _ROW, schedule.length * scale, _ROW, HATCHED, PAPER, 2)
    for stage, direction, index, start, end in schedule.slots:
        x, y, width = _LEFT + start * scale, top + stage * _ROW, (end - start) * scale
        canvas.box(x, y, width, _ROW, SKY if direction == "forward" else ORANGE, PAPER, 2)
        if width > 7 * len(str(index)):
            canvas.text(x + width / 2, y + _ROW / 2, index, 11, anchor="middle")
        first, last = (round(_LETTERS * time / span) for time in (start, end))
        rows[stage][first:last] = direction[0].upper() * (last - first)

    y = top + schedule.stages * _ROW + 4
    canvas.line([(_LEFT, y), (_LEFT + span * scale, y)], GREY)
    for tick in range(5):
        x = _LEFT + span * scale * tick / 4
        canvas.line([(x, y), (x, y + 4)], GREY)
        label = format_seconds(span * tick / 4, 2) if tick else "0 s"
        canvas.text(x, y + 14, label, 11, GREY, "middle")
    canvas.legend(_LEFT, y + 42, [(SKY, "forward"), (ORANGE, "backward"), (HATCHED, "idle")])
    text = "\n".join(f"stage {stage} {''.join(row)}" for stage, row in enumerate(rows))
    return canvas.finish(y + 60, title, text)
