"""The diagrams of lab 27."""

from warplab.views.drawing.canvas import MONO, Canvas, Picture
from warplab.views.drawing.colours import (
    GREY,
    ORANGE,
    PALE_GREEN,
    PALE_GREY,
    PALE_ORANGE,
    PAPER,
    SKY,
)
from warplab.views.drawing.matrix import WIDTH, Matrix

_RANKS, _CELL, _ROW, _PANEL = 3, 40, 32, 138


def _ring(canvas: Canvas) -> Picture:
    lines = []
    held = [[10**rank * (chunk + 1) for chunk in range(_RANKS)] for rank in range(_RANKS)]
    sums, steps = [sum(column) for column in zip(*held, strict=True)], 2 * (_RANKS - 1)
    for step in range(steps + 1):
        left = 62 + step * _PANEL
        verb = "add" if step < _RANKS else "copy"
        caption = f"step {step}: {verb}" if step else "at the start"
        canvas.text(left, 22, caption, font=MONO)
        lines.append(f"{caption}: {held}")
        for rank, row in enumerate(held):
            for chunk, value in enumerate(row):
                x, y = left + chunk * _CELL, 40 + rank * (_ROW + 6)
                canvas.box(x, y, _CELL, _ROW, SKY if value == sums[chunk] else PALE_GREY, PAPER, 2)
                canvas.text(x + _CELL / 2, y + _ROW / 2, value, anchor="middle")
                if step < steps and chunk == (rank - step) % _RANKS:
                    canvas.box(x + 2, y + 2, _CELL - 4, _ROW - 4, stroke=ORANGE, weight=3)
        for rank in range(_RANKS):
            chunk, right = (rank - step) % _RANKS, (rank + 1) % _RANKS
            held[right][chunk] = held[rank][chunk] + held[right][chunk] * (step < _RANKS - 1)
    for rank in range(_RANKS):
        canvas.text(54, 40 + rank * (_ROW + 6) + _ROW / 2, f"rank {rank}", 12, GREY, "end")
    canvas.legend(62, 176, [(SKY, "a finished sum")])
    canvas.box(212, 170, 12, 12, stroke=ORANGE, weight=3)
    canvas.text(232, 176, "sent next, to the rank below; rank 2 sends to rank 0", 12)
    alt = (
        "Three ranks each hold three chunks. After two steps of passing a chunk on and adding it,"
        " each has one finished sum. After two more of passing and copying, each has them all."
    )
    return canvas.picture(WIDTH, 198, alt, "\n".join(lines))


def _split_mlp(canvas: Canvas) -> Picture:
    cell, x = 13, 20.0
    shapes = {"x": (3, 4), "up": (4, 12), "hidden": (3, 12), "down": (12, 4), "partial": (3, 4)}
    for (name, (rows, columns)), sign in zip(shapes.items(), "@→@→ ", strict=True):
        matrix = Matrix(canvas, x, 112 - rows * cell / 2, rows, columns, cell)
        for rank, colour in enumerate((SKY, PALE_ORANGE, PALE_GREEN)):
            if name in ("up", "hidden"):
                matrix.fill(colour, 0, 4 * rank, rows, 4)
            elif name == "down":
                matrix.fill(colour, 4 * rank, 0, 4, columns)
            elif name == "partial":
                matrix = Matrix(canvas, x, 34 + rank * 58, rows, columns, cell)
                matrix.fill(colour, 0, 0, rows, columns)
                matrix.rule()
                canvas.text(x + 2 * cell, 82 + rank * 58, "++ "[rank], anchor="middle")
        if name == "x":
            matrix.fill(PALE_GREY, 0, 0, rows, columns)
        matrix.rule()
        if name == "partial":
            canvas.text(x, 23, name, font=MONO)
        else:
            matrix.caption(name)
        x += columns * cell + 38
        canvas.text(x - 19, 112, sign, 15, anchor="middle")
    canvas.text(x - 26, 112, "= output", font=MONO)
    ranks = [(SKY, "rank 0"), (PALE_ORANGE, "rank 1"), (PALE_GREEN, "rank 2")]
    canvas.legend(20, 218, [(PALE_GREY, "every rank"), *ranks])
    alt = (
        "Each rank has a third of the columns of up, which make a third of the hidden columns, and"
        " the matching rows of down. The three partial results add up to the output."
    )
    return canvas.picture(WIDTH, 240, alt)


DIAGRAMS = {"ring all-reduce": _ring, "split mlp": _split_mlp}
