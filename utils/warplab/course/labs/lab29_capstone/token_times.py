"""Where a token's time goes, in each of lab 29's engines."""

from collections.abc import Mapping

from warplab.model.timing import format_seconds
from warplab.views.drawing.canvas import BLUE, GREY, HATCHED, MARGIN, ORANGE, Canvas, Picture

PRODUCTS, OTHERS, LAUNCHES = "products with weights", "other kernels", "starting launches"
_FILLS = {PRODUCTS: BLUE, OTHERS: ORANGE, LAUNCHES: HATCHED}
_LEFT, _LONGEST, _ROW = 150, 600, 32


def token_times_picture(engines: Mapping[str, Mapping[str, float]], gpu: str) -> Picture:
    """`engines` has the seconds of each part. Speeds are relative to the first."""
    canvas, title = Canvas(), f"The time of one token, predicted for the {gpu}"
    y = canvas.heading(title) + 6
    totals = [sum(parts.values()) for parts in engines.values()]
    scale, lines = _LONGEST / max(totals), []
    for (name, parts), seconds in zip(engines.items(), totals, strict=True):
        canvas.text(_LEFT - 10, y, name, anchor="end")
        x: float = _LEFT
        for part, fill in _FILLS.items():
            canvas.box(x, y - 11, parts[part] * scale, 22, fill, GREY, 0.5)
            x += parts[part] * scale
        result = f"{format_seconds(seconds, 2)}, {totals[0] / seconds:.1f}×"
        canvas.text(x + 8, y, result)
        split = ", ".join(f"{part} {format_seconds(parts[part], 2)}" for part in _FILLS)
        lines.append(f"{name}: {result} ({split})")
        y += _ROW
    canvas.legend(MARGIN, y + 2, [(fill, part) for part, fill in _FILLS.items()])
    return canvas.finish(y + 22, title, "\n".join(lines))
