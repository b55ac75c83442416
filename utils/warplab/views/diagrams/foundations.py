"""The drawings of labs 01 to 03."""

from warplab.views.diagrams.parts import WIDTH, Matrix, drawing
from warplab.views.drawing.canvas import (
    BLUE,
    GREY,
    HATCHED,
    INK,
    MONO,
    ORANGE,
    PALE_GREEN,
    PALE_GREY,
    PALE_ORANGE,
    PAPER,
    RED,
    SKY,
    Canvas,
    Picture,
)

_BLOCK_COLOURS = (SKY, PALE_GREEN, PALE_ORANGE)


def _tile(
    canvas: Canvas, x: float, y: float, width: float, height: float, fill: str, words: str
) -> None:
    canvas.box(x, y, width, height, fill, GREY)
    lines = words.split("\n")
    for number, line in enumerate(lines):
        middle = y + height / 2 + 17 * (number - (len(lines) - 1) / 2)
        canvas.text(x + width / 2, middle, line, 12, PAPER if fill == BLUE else INK, "middle")


def _span(canvas: Canvas, left: float, right: float, y: float, colour: str) -> None:
    canvas.line([(left, y - 6), (left, y), (right, y), (right, y - 6)], colour, 2)


@drawing("host and device")
def _host_and_device() -> Picture:
    canvas = Canvas()
    canvas.text(20, 22, "The host", 14)
    for core in range(4):
        _tile(canvas, 20 + 62 * core, 40, 54, 72, PALE_ORANGE, "core")
    _tile(canvas, 20, 128, 240, 44, PALE_GREY, "host memory: NumPy's arrays")
    canvas.text(20, 194, "A CPU: a few fast cores.", 12)
    canvas.text(452, 22, "The device", 14)
    lanes = Matrix(canvas, 452, 40, 8, 32, 9)
    lanes.fill(SKY, 0, 0, 8, 32)
    lanes.rule(colour=PAPER, weight=1.5)
    _tile(canvas, 452, 128, 288, 44, PALE_GREY, "device memory: a kernel's arrays")
    canvas.text(452, 194, "A GPU: thousands of slower, simpler units.", 12)
    canvas.line([(260, 150), (452, 150)], ORANGE, 4)
    canvas.text(356, 136, "copies, over PCIe", 12, INK, "middle")
    alt = (
        "The host has a few fast cores and the device thousands of simple units. Each has its own"
        " memory, and copies between them cross a narrow link."
    )
    return canvas.picture(WIDTH, 214, alt)


@drawing("two timelines")
def _two_timelines() -> Picture:
    canvas = Canvas()
    for top, title, waits in (
        (0, "Without waiting", False),
        (160, "With cuda.synchronize()", True),
    ):
        canvas.text(20, top + 22, title, 14)
        canvas.text(20, top + 54, "host", 12, GREY)
        canvas.text(20, top + 90, "device", 12, GREY)
        _tile(canvas, 80, top + 40, 70, 28, PALE_ORANGE, "launch")
        _tile(canvas, 150, top + 76, 400, 28, BLUE, "the kernel runs")
        stop = 550 if waits else 150
        if waits:
            _tile(canvas, 150, top + 40, 400, 28, PAPER, "waits")
        _tile(canvas, stop, top + 40, 740 - stop, 28, PALE_GREY, "your next lines")
        _span(canvas, 80, stop, top + 118, INK if waits else RED)
        canvas.text(80, top + 134, "what the stopwatch sees", 12, INK if waits else RED)
    canvas.text(740, 294, "time →", 12, GREY, "end")
    alt = (
        "A launch returns before its kernel has run, so a stopwatch on the host sees only the"
        " launch. If the host waits for the device, it sees the kernel too."
    )
    return canvas.picture(WIDTH, 314, alt)


@drawing("positions")
def _positions() -> Picture:
    canvas, left, cell = Canvas(), 190, 44
    for y, name in ((34, "cuda.blockIdx.x"), (72, "cuda.threadIdx.x"), (110, "cuda.grid(1)")):
        canvas.text(20, y, name, 13, font=MONO)
    canvas.text(20, 166, "an array of 10", 13)
    for block, colour in enumerate(_BLOCK_COLOURS):
        _tile(canvas, left + 4 * cell * block, 18, 4 * cell, 32, colour, str(block))
        for thread in range(4):
            i = 4 * block + thread
            x = left + cell * i
            _tile(canvas, x, 56, cell, 32, colour, str(thread))
            _tile(canvas, x, 94, cell, 32, BLUE if i == 9 else colour, str(i))
            if i < 10:
                canvas.line([(x + cell / 2, 126), (x + cell / 2, 150)], GREY)
            fill, words = (PAPER, f"x[{i}]") if i < 10 else (HATCHED, "")
            _tile(canvas, x, 150, cell, 32, fill, words)
    note = "Thread 1 of block 2 is at 2 × 4 + 1 = 9. Positions 10 and 11 have no element."
    canvas.text(left, 206, note)
    return canvas.picture(WIDTH, 228, f"Three blocks of four threads over ten elements. {note}")


@drawing("grid stride")
def _grid_stride() -> Picture:
    canvas = Canvas()
    cells = Matrix(canvas, 20, 34, 1, 20, 36)
    canvas.text(20, 20, "An array of 20, and the thread that takes each element, in a grid of 8")
    for turn, colour in enumerate(_BLOCK_COLOURS):
        count = min(8, 20 - 8 * turn)
        cells.fill(colour, 0, 8 * turn, columns=count)
        cells.fill(BLUE, 0, 8 * turn + 2)
        left = 20 + 36 * 8 * turn
        _span(canvas, left + 3, left + 36 * count - 3, 84, GREY)
        words = f"{('first', 'second', 'third')[turn]} pass"
        canvas.text(left + 18 * count, 100, words, 12, INK, "middle")
    for i in range(20):
        cells.label(0, i, i % 8, PAPER if i % 8 == 2 else INK)
    cells.rule(colour=GREY)
    note = "Thread 2 takes elements 2, 10 and 18. Threads 4 to 7 make only two passes."
    canvas.text(20, 130, note)
    return canvas.picture(WIDTH, 152, f"Eight threads cover 20 elements in three passes. {note}")


@drawing("blocks on SMs")
def _blocks_on_sms() -> Picture:
    canvas = Canvas()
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
        _tile(canvas, 580, 70 + 36 * place, 148, 28, PALE_ORANGE, f"block {6 + place}")
    note = "Each block here has 96 threads: three warps, each drawn as a row of 32 lanes."
    canvas.text(20, 238, note)
    alt = f"Six blocks run on three SMs, and four wait for room. {note}"
    return canvas.picture(WIDTH, 260, alt)


@drawing("barrier")
def _barrier() -> Picture:
    canvas, barrier = Canvas(), 450
    for warp, arrival in enumerate((250, barrier, 340)):
        y = 40 + 38 * warp
        canvas.text(20, y + 14, f"warp {warp}", 12, GREY)
        _tile(canvas, 80, y, arrival - 80, 28, SKY, "writes its part")
        if arrival < barrier:
            _tile(canvas, arrival, y, barrier - arrival, 28, PAPER, "waits")
        _tile(canvas, barrier, y, 200 + 35 * warp, 28, PALE_GREEN, "reads any part")
    canvas.line([(barrier, 32), (barrier, 152)], INK, 3)
    canvas.text(barrier, 19, "cuda.syncthreads()", 13, INK, "middle", MONO)
    canvas.text(740, 164, "time →", 12, GREY, "end")
    alt = "Three warps write at their own pace. None passes the barrier until the last has arrived."
    return canvas.picture(WIDTH, 182, alt)
