"""The diagrams of lab 20."""

from warplab.views.drawing.canvas import Canvas, Picture
from warplab.views.drawing.colours import BLUE, GREY, ORANGE, PALE_GREY, PAPER, SKY
from warplab.views.drawing.matrix import WIDTH, tile


def _fusion(canvas: Canvas) -> Picture:
    names = ["max", "subtract", "exp", "sum", "divide"]
    for top, title in ((0, "Five kernels"), (150, "One kernel")):
        canvas.text(20, top + 20, title)
        tile(canvas, 20, top + 106, 720, 28, PALE_GREY, "global memory")
    canvas.box(30, 184, 700, 44, SKY, GREY)
    for place, name in enumerate(names):
        x = 40 + 144 * place
        tile(canvas, x, 40, 104, 32, SKY, name)
        canvas.arrow([(x + 36, 106), (x + 36, 72)], BLUE)
        if name not in ("max", "sum"):
            canvas.arrow([(x + 68, 72), (x + 68, 106)], ORANGE)
        tile(canvas, x, 190, 104, 32, PAPER, name)
        if place:
            canvas.arrow([(x - 40, 206), (x, 206)])
    canvas.arrow([(76, 256), (76, 228)], BLUE)
    canvas.arrow([(684, 228), (684, 256)], ORANGE)
    meanings = [(BLUE, "up: the matrix is read"), (ORANGE, "down: it is written")]
    canvas.legend(20, 308, [*meanings, (GREY, "across: it stays in registers")])
    alt = (
        "As five kernels, softmax reads the matrix five times and writes it three times. As one, it"
        " reads it once, passes it from step to step in registers, and writes it once."
    )
    return canvas.picture(WIDTH, 330, alt)


DIAGRAMS = {"fusion": _fusion}
