"""The diagrams of lab 28."""

from warplab.views.drawing.canvas import MONO, Canvas, Picture
from warplab.views.drawing.colours import (
    BLUE,
    GREY,
    HATCHED,
    INK,
    ORANGE,
    PALE_GREEN,
    PALE_GREY,
    PALE_ORANGE,
    PAPER,
    RED,
    SKY,
)
from warplab.views.drawing.matrix import WIDTH, Matrix, explained

_PITCH, _SIDE = 66, 42


def _systolic_array(canvas: Canvas) -> Picture:
    left, top = 236, 34
    for row in range(3):
        y = top + row * _PITCH
        for column in range(3):
            x = left + column * _PITCH
            canvas.box(x, y, _SIDE, _SIDE, PALE_GREY, GREY)
            canvas.text(x + _SIDE / 2, y + _SIDE / 2, f"W{row}{column}", 13, INK, "middle", MONO)
            across, down = x + _SIDE / 2, y + _SIDE / 2
            canvas.arrow([(x - _PITCH + _SIDE, down), (x - 2, down)], ORANGE, 2)
            canvas.arrow([(across, y + _SIDE), (across, y + _PITCH - 2)], BLUE, 2)
        for sample in range(2):
            x = left - 68 - 46 * (row + sample)
            canvas.box(x, y + 6, _SIDE, 30, PALE_ORANGE)
            canvas.text(x + _SIDE / 2, y + _SIDE / 2, f"X{sample}{row}", 13, INK, "middle", MONO)
    for cycle in range(4):
        canvas.text(left - 47 - 46 * cycle, 22, cycle, 12, GREY, "middle")
    canvas.text(left - 18, 22, "← the cycle in which it enters", 12, GREY)
    for column in range(3):
        x, y = left + column * _PITCH, top + 3 * _PITCH
        canvas.box(x, y, _SIDE, 30, SKY)
        canvas.text(x + _SIDE / 2, y + 15, f"Y·{column}", 13, INK, "middle", MONO)
    notes = {
        PALE_GREY: "Each cell keeps one weight.",
        PALE_ORANGE: "Inputs move one cell right in a cycle.\nEach row starts one cycle later.",
        SKY: "Sums move one cell down in a cycle,\nand leave as the columns of Y.",
    }
    return explained(canvas, 450, 280, notes)


def _lost_work(canvas: Canvas) -> Picture:
    x = 20.0
    work, save = (PALE_GREEN, 130), (BLUE, 14)
    for fill, length in (work, save, work, save, (HATCHED, 80), (ORANGE, 40), work, save, work):
        canvas.box(x, 44, length, 40, fill, PAPER, 2)
        x += length
        if fill == HATCHED:
            canvas.line([(x, 32), (x, 92)], RED, 3)
            canvas.text(x, 20, "a failure", 13, RED, "middle")
    canvas.text(85, 64, "interval", 13, INK, "middle")
    canvas.text(20, 100, "time →", 12, GREY)
    meanings = [(PALE_GREEN, "work that is kept"), (BLUE, "saving"), (HATCHED, "work that is lost")]
    canvas.legend(20, 128, [*meanings, (ORANGE, "restarting")])
    alt = (
        "A run works for an interval and saves, over and over. A failure loses the work since the"
        " last save, and the time to restart."
    )
    return canvas.picture(WIDTH, 150, alt)


def _check_bits(canvas: Canvas) -> Picture:
    words = {"stored: 2 ^ 3 ^ 4 ^ 5 = 0, four ones": "00111100"}
    words["read: 2 ^ 3 ^ 4 ^ 5 ^ 6 = 6, five ones"] = "00111110"
    for n, (caption, bits) in enumerate(words.items()):
        word = Matrix(canvas, 20, 34 + 100 * n, 1, 8, 40)
        word.caption(caption)
        for position, bit in enumerate(bits):
            word.fill(SKY if position in (0, 1, 2, 4) else PALE_GREY, 0, position)
            if n and position == 6:
                word.fill(ORANGE, 0, position)
            word.label(0, position, bit)
            canvas.text(40 + 40 * position, word.y + 52, position, 12, GREY, "middle")
        word.rule()
    notes = {
        PALE_GREY: "Data bits, above their positions.",
        SKY: "Check bits make the XOR of the ones'\npositions 0, and their number even.",
        ORANGE: "A flipped bit gives its position away.",
    }
    return explained(canvas, 420, 204, notes)


DIAGRAMS = {"systolic array": _systolic_array, "lost work": _lost_work, "check bits": _check_bits}
