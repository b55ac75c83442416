"""The diagrams of lab 10."""

from collections.abc import Callable
from itertools import product as pairs

from warplab.views.drawing.canvas import Canvas, Picture
from warplab.views.drawing.colours import BLUE, GREY, PALE_GREY, PAPER, RED, SKY
from warplab.views.drawing.matrix import WIDTH, Matrix


def _skewed_tiles(canvas: Canvas) -> Picture:
    side, cell, shown = 8, 25, 2
    layouts: list[tuple[str, Callable[[int, int], int], str]] = [
        ("row * 8 + col", lambda row, col: row * side + col, "Plain: all in one bank."),
        ("row * 9 + col", lambda row, col: row * (side + 1) + col, "Padded: one in each bank."),
        (
            "row * 8 + (col ^ row)",
            lambda row, col: row * side + (col ^ row),
            "Swizzled: one in each bank.",
        ),
    ]
    for number, (formula, offset, outcome) in enumerate(layouts):
        lines = offset(side - 1, side - 1) // side + 1
        memory = Matrix(canvas, 50 + 240 * number, 58, lines, side, cell)
        memory.fill(PALE_GREY, 0, 0, lines, side)
        for row, col in pairs(range(side), repeat=2):
            line, bank = divmod(offset(row, col), side)
            colour = (BLUE if number else RED) if col == shown else SKY if row % 2 else PAPER
            memory.mark(colour, line, bank, col)
        memory.rule()
        canvas.text(memory.x, 20, formula, 14)
        for bank in range(side):
            canvas.text(memory.x + (bank + 0.5) * cell, 46, bank, 11, GREY, "middle")
        canvas.text(memory.x, 302, outcome)
    canvas.text(44, 46, "bank", 11, GREY, "end")
    notes = [
        "An 8 × 8 tile in a memory of 8 banks. Each element shows its column. Column 2 is dark.",
        "The tile's rows are white and pale blue by turns. Padding is grey.",
    ]
    for line, note in enumerate(notes):
        canvas.text(50, 332 + 19 * line, note, 12, GREY)
    return canvas.picture(WIDTH, 372, " ".join([notes[0], *(each[2] for each in layouts)]))


DIAGRAMS = {"skewed tiles": _skewed_tiles}
