"""The drawings of labs 04 and 05."""

from warplab.views.diagrams.parts import WIDTH, Matrix, drawing, explained
from warplab.views.drawing.canvas import (
    BLUE,
    GREY,
    INK,
    MONO,
    ORANGE,
    PALE_GREEN,
    PALE_GREY,
    PALE_ORANGE,
    PAPER,
    SKY,
    Canvas,
    Picture,
)


@drawing("off the edge")
def _off_the_edge() -> Picture:
    canvas = Canvas()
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
            matrix.fill(ORANGE, *place)
            matrix.label(*place, mark)
    image.rule(colour=GREY)
    memory.rule(colour=GREY)
    notes = [
        "a: image[0, 5] does not exist. Its address is that of image[1, 0].",
        "b: image[2, 5] is past the whole array, in memory that is not its own.",
    ]
    for y, note in zip((49, 109), notes, strict=True):
        canvas.text(216, y, note)
    return canvas.picture(WIDTH, 236, " ".join(notes))


@drawing("running sums")
def _running_sums() -> Picture:
    canvas, values = Canvas(), [3, 1, 4, 1, 5, 2, 6, 2]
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
    notes = [
        (
            SKY,
            "Each cell adds the one 1, 2 or 4 places to\nits left, as that was before this step.",
        ),
        (PAPER, "These have no such neighbour,\nand their sums are complete."),
    ]
    return explained(canvas, 410, 272, notes)


@drawing("roof")
def _roof() -> Picture:
    canvas = Canvas()
    canvas.box(60, 20, 300, 210, SKY)
    canvas.box(360, 20, 380, 210, PALE_ORANGE)
    canvas.line([(60, 215), (360, 65), (740, 65)], INK, 2.5)
    canvas.line([(60, 20), (60, 230), (740, 230)], GREY)
    canvas.dot(360, 65, 6, INK)
    canvas.text(360, 45, "the ridge: peak ÷ bandwidth", 13, anchor="middle")
    canvas.text(730, 50, "the peak", 13, anchor="end")
    canvas.text(70, 115, "intensity × bandwidth")
    canvas.text(345, 190, "Memory-bound:", 13, anchor="end")
    canvas.text(345, 210, "move fewer bytes", 13, anchor="end")
    canvas.text(375, 190, "Compute-bound:")
    canvas.text(375, 210, "keep the arithmetic units busy")
    canvas.line([(580, 65), (580, 135)], BLUE, 1.5, dashed=True)
    canvas.dot(580, 135, 6, BLUE)
    canvas.text(592, 135, "a kernel")
    canvas.text(592, 100, "room to improve", 13, GREY)
    canvas.text(54, 28, "FLOP/s", 12, GREY, "end")
    canvas.text(
        400, 248, "intensity: FLOPs for each byte (both axes logarithmic)", 12, GREY, "middle"
    )
    alt = (
        "A roofline. Speed can rise with intensity up to the ridge, and is capped by the peak from"
        " there on. Left of the ridge a kernel is memory-bound, and right of it compute-bound."
    )
    return canvas.picture(WIDTH, 266, alt)


@drawing("memory levels")
def _memory_levels() -> Picture:
    canvas = Canvas()

    def level(x: float, y: float, width: float, height: float, colour: str, name: str) -> None:
        canvas.box(x, y, width, height, colour, GREY)
        canvas.text(x + width / 2, y + height / 2, name, 12, anchor="middle")

    for x in (20, 152, 284):
        canvas.line([(x + 60, 110), (x + 60, 130)], GREY, 3)
        canvas.box(x, 16, 120, 98, PAPER, INK)
        canvas.text(x + 60, 29, "SM", 12, anchor="middle")
        level(x + 8, 42, 104, 28, PALE_GREEN, "registers")
        level(x + 8, 76, 104, 30, SKY, "L1 and shared")
    canvas.line([(212, 166), (212, 184)], GREY, 3)
    level(20, 130, 384, 36, PALE_ORANGE, "L2")
    level(20, 184, 384, 70, PALE_GREY, "DRAM")
    notes = [
        (PALE_GREEN, "Registers hold a thread's variables."),
        (SKY, "Each SM has a small cache, L1, on the\nsame hardware as its shared memory."),
        (PALE_ORANGE, "All the SMs share a larger cache, L2."),
        (PALE_GREY, "Device arrays live in DRAM, which is\nthe largest and the slowest."),
    ]
    return explained(canvas, 440, 270, notes)


@drawing("shared columns")
def _shared_columns() -> Picture:
    canvas, colours = Canvas(), (SKY, PALE_ORANGE, PALE_GREEN)
    matrix, partial = Matrix(canvas, 20, 32, 9, 6, 22), Matrix(canvas, 200, 32, 3, 6, 22)
    y = Matrix(canvas, 200, 208, 1, 6, 22)
    for cells, caption in ((matrix, "A"), (partial, "partial"), (y, "y")):
        for row in range(cells.rows):
            cells.fill(ORANGE if cells is y else colours[row % 3], row, 2)
            cells.label(row, 2, "" if cells is y else row % 3)
        cells.caption(caption)
        cells.rule()
    canvas.line([(255, 98), (255, 208)], GREY, 1.5)
    canvas.text(263, 150, "barrier", 12, GREY)
    notes = [
        (SKY, "The thread with ty = 0 adds up rows 0, 3 and 6."),
        (PALE_ORANGE, "That with ty = 1 takes rows 1, 4 and 7,"),
        (PALE_GREEN, "and that with ty = 2 takes the rest."),
        (ORANGE, "Each leaves its sum in shared memory,\nand one of them adds the three."),
    ]
    return explained(canvas, 380, 250, notes)
