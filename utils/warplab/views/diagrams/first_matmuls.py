"""The drawings of labs 06 to 09 and 13."""

from warplab.views.diagrams.parts import WIDTH, Matrix, drawing, explained, product
from warplab.views.drawing.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALE_GREEN,
    PALE_ORANGE,
    PAPER,
    SKY,
    Canvas,
    Picture,
)


@drawing("one output")
def _one_output() -> Picture:
    canvas = Canvas()
    a, b, c = product(canvas, 6, 8, 5, 20)
    a.fill(SKY, 2, 0, columns=5)
    b.fill(PALE_ORANGE, 0, 5, rows=5)
    c.fill(GREEN, 2, 5)
    for matrix in (a, b, c):
        matrix.rule()
    notes = [
        (GREEN, "One thread owns C[2, 5]."),
        (SKY, "It walks along row 2 of A"),
        (PALE_ORANGE, "and down column 5 of B,\nmultiplying and adding as it goes."),
    ]
    return explained(canvas, 370, 300, notes)


@drawing("grid")
def _grid() -> Picture:
    canvas = Canvas()
    threads = Matrix(canvas, 20, 32, 8, 12, 24)
    threads.caption("C: 6 × 10, in blocks of 4 × 4")
    threads.fill(PALE_ORANGE, 0, 0, 8, 12)
    threads.fill(SKY, 0, 0, 6, 10)
    threads.rule(colour=PAPER)
    threads.rule(4, 4, INK, 1.6)
    notes = [
        (SKY, "60 threads have a cell of C."),
        (
            PALE_ORANGE,
            "Blocks come whole, so six of them make\n96 threads. The other 36 must do nothing.",
        ),
    ]
    return explained(canvas, 370, 244, notes)


@drawing("warp direction")
def _warp_direction() -> Picture:
    canvas = Canvas()
    for x, caption in ((20, "row, col = cuda.grid(2)"), (400, "col, row = cuda.grid(2)")):
        block = Matrix(canvas, x, 32, 16, 16, 19)
        block.caption(caption)
        for lane in range(32):
            place = divmod(lane, 16)[:: -1 if x == 20 else 1]
            block.fill(BLUE, place[0], place[1])
            block.label(place[0], place[1], lane, PAPER)
        block.rule()
    canvas.text(20, 354, "The warp runs down: 16 rows, 2 columns.")
    canvas.text(400, 354, "The warp runs across: 2 rows, 16 columns.")
    alt = "A 16 by 16 patch of C. Its first warp covers two columns, or after the swap two rows."
    return canvas.picture(WIDTH, 376, alt)


@drawing("flat offsets")
def _flat_offsets() -> Picture:
    canvas = Canvas()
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


@drawing("tiles")
def _tiles() -> Picture:
    canvas = Canvas()
    a, b, c = product(canvas, 12, 12, 12, 12)
    a.fill(SKY, 4, 0, 4, 12)
    a.fill(BLUE, 4, 4, 4, 4)
    b.fill(PALE_ORANGE, 0, 8, 12, 4)
    b.fill(ORANGE, 4, 8, 4, 4)
    c.fill(GREEN, 4, 8, 4, 4)
    for matrix in (a, b, c):
        matrix.rule()
        matrix.rule(4, 4, GREY, 1.2)
    notes = [
        (GREEN, "One block owns this tile of C."),
        (BLUE, "In its second step of three, it copies this\ntile of A into shared memory,"),
        (
            ORANGE,
            "and this tile of B. Each thread copies one\nelement of each, then uses a whole row\n"
            "of the one and a column of the other.",
        ),
    ]
    return explained(canvas, 380, 368, notes)


@drawing("patches")
def _patches() -> Picture:
    canvas = Canvas()
    a, b, c = product(canvas, 8, 8, 4, 23)
    a.fill(SKY, 0, 0, 8, 4)
    a.fill(BLUE, 2, 0, rows=2)
    b.fill(PALE_ORANGE, 0, 0, 4, 8)
    b.fill(ORANGE, 0, 4, columns=2)
    c.fill(PALE_GREEN, 0, 0, 8, 8)
    c.fill(GREEN, 2, 4, 2, 2)
    for matrix in (a, b, c):
        matrix.rule(colour=PAPER, weight=1.2)
    c.rule(2, 2, GREY, 1.2)
    notes = [
        (
            PALE_GREEN,
            "Each square is a 16 × 16 fragment.\nA block of 16 warps owns 128 × 128 of C.",
        ),
        (SKY, "For each step it copies 128 × 64 of A"),
        (PALE_ORANGE, "and 64 × 128 of B into shared memory."),
        (
            GREEN,
            "One warp owns a patch of four fragments.\nTwo fragments of A and two of B (dark)\n"
            "feed its four multiplications.",
        ),
    ]
    return explained(canvas, 370, 358, notes)
