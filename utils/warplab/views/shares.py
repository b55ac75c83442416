"""How several totals divide among the same parts."""

from typing import TYPE_CHECKING

from warplab.views.drawing import charts
from warplab.views.drawing.canvas import Picture
from warplab.views.drawing.colours import (
    BLUE,
    GREY,
    ORANGE,
    PALE_GREEN,
    PALE_GREY,
    PALE_ORANGE,
    SKY,
)
from warplab.wording import percent

if TYPE_CHECKING:
    import pandas as pd

_COLOURS = (BLUE, ORANGE, SKY, PALE_GREEN, PALE_GREY, PALE_ORANGE)


def share_picture(table: "pd.DataFrame", title: str) -> Picture:
    """A bar for each column, divided among the rows."""
    if not 0 < len(table) <= len(_COLOURS):
        raise ValueError(f"A bar has 1 to {len(_COLOURS)} parts, and there are {len(table)} rows.")
    shares = table / table.sum().replace(0, 1)

    def draw(axes: charts.Axes) -> None:
        axes.set(xlim=(0, 1), xlabel="share of the total")
        axes.xaxis.set_major_formatter("{x:.0%}")
        charts.name_rows(axes, shares.columns)
        for row, (_, parts) in enumerate(shares.items()):
            for fill, share, end in zip(_COLOURS, parts, parts.cumsum(), strict=False):
                words = percent(share) if share >= 0.04 else ""
                charts.bars(axes, row, [(end - share, share, words)], fill, GREY)
        charts.legend(axes, zip(_COLOURS, shares.index, strict=False))

    text = "\n".join(
        f"{quantity}: " + ", ".join(f"{part} {percent(share)}" for part, share in parts.items())
        for quantity, parts in shares.items()
    )
    return charts.chart(title, charts.Plot(draw, 36 * len(shares.columns) + 90), text=text)
