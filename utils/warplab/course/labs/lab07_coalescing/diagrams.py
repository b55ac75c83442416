"""The diagrams of lab 07."""

from warplab.views.drawing.canvas import Canvas, Picture
from warplab.views.drawing.colours import BLUE
from warplab.views.drawing.matrix import WIDTH, Matrix


def _warp_direction(canvas: Canvas) -> Picture:
    for x, caption in ((20, "row, col = cuda.grid(2)"), (400, "col, row = cuda.grid(2)")):
        block = Matrix(canvas, x, 32, 16, 16, 19)
        block.caption(caption)
        for lane in range(32):
            row, column = divmod(lane, 16)[:: -1 if x == 20 else 1]
            block.mark(BLUE, row, column, lane)
        block.rule()
    canvas.text(20, 354, "The warp runs down: 16 rows, 2 columns.")
    canvas.text(400, 354, "The warp runs across: 2 rows, 16 columns.")
    alt = "A 16 by 16 patch of C. Its first warp covers two columns, or after the swap two rows."
    return canvas.picture(WIDTH, 376, alt)


DIAGRAMS = {"warp direction": _warp_direction}
