"""How several totals divide among the same parts."""

from typing import TYPE_CHECKING

from warplab.views.drawing.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALE_GREEN,
    PALE_GREY,
    PALE_ORANGE,
    PAPER,
    SKY,
    Canvas,
    Picture,
)
from warplab.wording import percent

if TYPE_CHECKING:
    import pandas as pd

_COLOURS = (BLUE, ORANGE, SKY, PALE_GREEN, PALE_GREY, PALE_ORANGE)
_LEFT, _LENGTH, _ROW, _LABEL = 250, 610, 36, 34


def share_picture(table: "pd.DataFrame", title: str) -> Picture:
    """A bar for each column, divided among the rows."""
    if not 0 < len(table) <= len(_COLOURS):
        raise ValueError(f"A bar has 1 to {len(_COLOURS)} parts, and there are {len(table)} rows.")
    canvas, lines = Canvas(), []
    y = canvas.heading(title)
    for quantity, amounts in table.items():
        shares, x = amounts / (amounts.sum() or 1), float(_LEFT)
        canvas.text(_LEFT - 10, y + 14, quantity, anchor="end")
        for colour, share in zip(_COLOURS, shares, strict=False):
            canvas.box(x, y, width := share * _LENGTH, 28, colour, GREY, 0.5)
            if width >= _LABEL:
                ink = PAPER if colour == BLUE else INK
                canvas.text(x + width / 2, y + 14, percent(share), 12, ink, "middle")
            x += width
        lines.append(f"{quantity}: " + ", ".join(f"{p} {percent(s)}" for p, s in shares.items()))
        y += _ROW
    canvas.legend(_LEFT, y + 12, list(zip(_COLOURS, map(str, table.index), strict=False)))
    return canvas.finish(y + 32, title, "\n".join(lines))
