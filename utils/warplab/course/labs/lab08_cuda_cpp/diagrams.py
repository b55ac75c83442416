"""The diagrams of lab 08."""

from warplab.views.drawing.canvas import Canvas, Picture
from warplab.views.drawing.colours import BLUE, GREY, INK, PALE_GREEN, PALE_ORANGE, PAPER, SKY
from warplab.views.drawing.matrix import WIDTH, Matrix


def _flat_offsets(canvas: Canvas) -> Picture:
    matrix, memory = Matrix(canvas, 20, 32, 3, 5, 30), Matrix(canvas, 270, 62, 1, 15, 30)
    matrix.caption("X: 3 × 5")
    memory.caption("the same numbers in memory")
    for row, colour in enumerate((SKY, PALE_ORANGE, PALE_GREEN)):
        matrix.fill(colour, row, 0, columns=5)
        memory.fill(colour, 0, 5 * row, columns=5)
    matrix.fill(BLUE, 2, 1)
    memory.fill(BLUE, 0, 11)
    for offset in range(15):
        colour = PAPER if offset == 11 else INK
        matrix.label(offset // 5, offset % 5, offset, colour)
        memory.label(0, offset, offset, colour)
    matrix.rule(colour=GREY)
    memory.rule(colour=GREY)
    note = "X[2, 1] comes after two whole rows and one more element: offset 11."
    canvas.text(270, 114, note)
    return canvas.picture(
        WIDTH, 140, f"A matrix of 3 rows and 5 columns, laid out row by row. {note}"
    )


DIAGRAMS = {"flat offsets": _flat_offsets}
