"""The diagrams of lab 03."""

from warplab.views.drawing.canvas import MONO, Canvas, Picture
from warplab.views.drawing.colours import (
    BLUE,
    GREY,
    INK,
    PALE_GREEN,
    PALE_GREY,
    PALE_ORANGE,
    PAPER,
    SKY,
)
from warplab.views.drawing.matrix import WIDTH, Matrix, tile


def _blocks_on_sms(canvas: Canvas) -> Picture:
    canvas.text(20, 22, "A small GPU: three SMs, with room for two blocks each", 14)
    for sm in range(3):
        x = 20 + 180 * sm
        canvas.box(x, 40, 168, 176, PALE_GREY, GREY)
        canvas.text(x + 10, 55, f"SM {sm}", 12)
        for slot in range(2):
            y = 70 + 72 * slot
            canvas.box(x + 10, y, 148, 64, PAPER, GREY)
            canvas.text(x + 20, y + 13, f"block {3 * slot + sm}", 12)
            for warp in range(3):
                lanes = Matrix(canvas, x + 20, y + 27 + 12 * warp, 1, 32, 4)
                lanes.fill(BLUE, 0, 0, columns=32)
                lanes.rule(colour=PAPER)
    canvas.text(580, 55, "Waiting for room", 12)
    for place in range(4):
        tile(canvas, 580, 70 + 36 * place, 148, 28, PALE_ORANGE, f"block {6 + place}")
    note = "Each block here has 96 threads: three warps, each drawn as a row of 32 lanes."
    canvas.text(20, 238, note)
    alt = f"Six blocks run on three SMs, and four wait for room. {note}"
    return canvas.picture(WIDTH, 260, alt)


def _barrier(canvas: Canvas) -> Picture:
    barrier = 450
    for warp, arrival in enumerate((250, barrier, 340)):
        y = 40 + 38 * warp
        canvas.text(20, y + 14, f"warp {warp}", 12, GREY)
        tile(canvas, 80, y, arrival - 80, 28, SKY, "writes its part")
        if arrival < barrier:
            tile(canvas, arrival, y, barrier - arrival, 28, PAPER, "waits")
        tile(canvas, barrier, y, 200 + 35 * warp, 28, PALE_GREEN, "reads any part")
    canvas.line([(barrier, 32), (barrier, 152)], INK, 3)
    canvas.text(barrier, 19, "cuda.syncthreads()", 13, INK, "middle", MONO)
    canvas.text(740, 164, "time →", 12, GREY, "end")
    alt = "Three warps write at their own pace. None passes the barrier until the last has arrived."
    return canvas.picture(WIDTH, 182, alt)


DIAGRAMS = {"blocks on SMs": _blocks_on_sms, "barrier": _barrier}
