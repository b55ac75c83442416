"""A pipeline's stages against time, and so its bubble."""

from warplab.model.pipeline_schedule import Schedule
from warplab.model.timing import format_seconds
from warplab.views.drawing import charts
from warplab.views.drawing.canvas import Picture
from warplab.views.drawing.colours import HATCHED, ORANGE, SKY
from warplab.wording import counted

_LETTERS = 72
_FILLS = {"forward": SKY, "backward": ORANGE}


def schedule_picture(schedule: Schedule, seconds: float | None = None) -> Picture:
    """For a schedule in seconds. Pictures with the same `seconds` have the same scale."""
    span = max(seconds or 0, schedule.length)
    micro_batches = len({slot.micro_batch for slot in schedule.slots})
    title = (
        f"{counted(schedule.stages, 'stage')}, micro-batches: {micro_batches}. Predicted:"
        f" {format_seconds(schedule.length, 2)}, idle for {schedule.idle_share:.0%} of it"
    )

    def draw(axes: charts.Axes) -> None:
        charts.time_axis(axes, span, "predicted time")
        charts.name_rows(axes, (f"stage {stage}" for stage in range(schedule.stages)))
        for stage in range(schedule.stages):
            charts.bars(axes, stage, [(0, schedule.length, "")], HATCHED)
            for direction, fill in _FILLS.items():
                slots = (s for s in schedule.slots if (s.stage, s.direction) == (stage, direction))
                spans = [(s.start, s.end - s.start, str(s.micro_batch)) for s in slots]
                charts.bars(axes, stage, spans, fill)
        charts.legend(axes, zip((*_FILLS.values(), HATCHED), (*_FILLS, "idle"), strict=True))

    rows = [["."] * round(_LETTERS * schedule.length / span) for _ in range(schedule.stages)]
    for stage, direction, _, start, end in schedule.slots:
        first, last = (round(_LETTERS * time / span) for time in (start, end))
        rows[stage][first:last] = direction[0].upper() * (last - first)
    text = "\n".join(f"stage {stage} {''.join(row)}" for stage, row in enumerate(rows))
    plot = charts.Plot(draw, 32 * schedule.stages + 74, margins=(80, 46, 36, 28))
    return charts.chart(title, plot, subtitle="The numbers are micro-batches.", text=text)
