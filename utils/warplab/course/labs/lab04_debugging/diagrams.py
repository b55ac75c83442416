"""The diagrams of lab 04."""

from warplab.views.drawing.canvas import MONO, Canvas, Picture
from warplab.views.drawing.colours import BLUE, GREY, ORANGE, PALE_GREEN, PALE_GREY, PAPER, SKY
from warplab.views.drawing.matrix import WIDTH, Matrix, explained


def _off_the_edge(canvas: Canvas) -> Picture:
    image, memory = Matrix(canvas, 20, 34, 3, 5, 30), Matrix(canvas, 20, 172, 1, 24, 30)
    image.caption("image, 3 × 5")
    memory.caption("memory")
    memory.fill(PALE_GREY, 0, 15, columns=9)
    for row, colour in enumerate((SKY, PALE_GREEN, SKY)):
        image.fill(colour, row, 0, columns=5)
        memory.fill(colour, 0, 5 * row, columns=5)
        canvas.text(95 + 150 * row, 216, f"row {row}", 12, GREY, "middle")
    canvas.text(605, 216, "another array, or nothing", 12, GREY, "middle")
    for row, mark in ((0, "a"), (2, "b")):
        for matrix, place in ((image, (row, 5)), (memory, (0, 5 * row + 5))):
            matrix.mark(ORANGE, *place, mark)
    image.rule(colour=GREY)
    memory.rule(colour=GREY)
    notes = [
        "a: image[0, 5] does not exist. Its address is that of image[1, 0].",
        "b: image[2, 5] is past the whole array, in memory that is not its own.",
    ]
    for y, note in zip((49, 109), notes, strict=True):
        canvas.text(216, y, note)
    return canvas.picture(WIDTH, 236, " ".join(notes))


def _running_sums(canvas: Canvas) -> Picture:
    values = [3, 1, 4, 1, 5, 2, 6, 2]
    for line, step in enumerate((0, 1, 2, 4)):
        cells = Matrix(canvas, 84, 20 + 66 * line, 1, 8, 34)
        canvas.text(16, cells.y + 17, f"step {step}" if step else "x", 13, font=MONO)
        if step:
            values = [v + (values[t - step] if t >= step else 0) for t, v in enumerate(values)]
            cells.fill(SKY, 0, step, columns=8 - step)
            for t in range(step, 8):
                ends = [(101 + 34 * (t - step), cells.y - 32), (101 + 34 * t, cells.y)]
                canvas.line(ends, BLUE)
        cells.rule(colour=GREY)
        for t, value in enumerate(values):
            cells.label(0, t, value)
    notes = {
        SKY: "Each cell adds the one 1, 2 or 4 places to\nits left, as that was before this step.",
        PAPER: "These have no such neighbour,\nand their sums are complete.",
    }
    return explained(canvas, 410, 272, notes)


DIAGRAMS = {"off the edge": _off_the_edge, "running sums": _running_sums}
