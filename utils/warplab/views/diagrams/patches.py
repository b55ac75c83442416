"""Banks, register patches and warp tiles: the drawings of labs 10 to 12."""

from collections.abc import Callable
from itertools import product as pairs

from warplab.views.diagrams.parts import WIDTH, Matrix, drawing, explained, product
from warplab.views.drawing.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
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


@drawing("skewed tiles")
def _skewed_tiles() -> Picture:
    canvas, side, cell, shown = Canvas(), 8, 25, 2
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
            memory.fill(colour, line, bank)
            memory.label(line, bank, col, PAPER if col == shown else INK)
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


@drawing("outer product")
def _outer_product() -> Picture:
    canvas = Canvas()
    a, b, c = product(canvas, 12, 12, 4, 18)
    a.fill(SKY, 4, 0, 4, 4)
    a.fill(BLUE, 4, 1, rows=4)
    b.fill(PALE_ORANGE, 0, 8, 4, 4)
    b.fill(ORANGE, 1, 8, columns=4)
    c.fill(GREEN, 4, 8, 4, 4)
    for matrix in (a, b, c):
        matrix.rule()
    c.rule(4, 4, GREY, 1.2)
    notes = [
        (GREEN, "One thread owns this patch of C,\nand keeps its 16 sums in registers."),
        (BLUE, "In its second step of four along k,\nit loads these 4 floats of A,"),
        (
            ORANGE,
            "and these 4 of B. It multiplies every\npair, and adds one product to each sum:\n"
            "8 loads for 16 multiply-adds.",
        ),
    ]
    return explained(canvas, 380, 370, notes)


@drawing("spread patch")
def _spread_patch() -> Picture:
    canvas, threads, patch = Canvas(), 4, 3
    side = threads * patch
    layouts: list[tuple[str, Callable[[int, int], int]]] = [
        ("Packed", lambda thread, i: thread * patch + i),
        ("Spread", lambda thread, i: thread + i * threads),
    ]
    for number, (name, place) in enumerate(layouts):
        tile = Matrix(canvas, 20 + 216 * number, 34, side, side, 16)
        for i, j in pairs(range(patch), repeat=2):
            tile.fill(PALE_GREEN, place(0, i), place(0, j))
        for ty, tx in pairs(range(threads), repeat=2):
            tile.fill(GREEN if ty == tx == 0 else ORANGE, place(ty, 0), place(tx, 0))
        tile.rule()
        tile.caption(name)
    notes = [
        (PALE_GREEN, "The 3 × 3 patch of one thread,\nin a block of 4 × 4 threads."),
        (GREEN, "Its first element."),
        (ORANGE, "The first elements of the other\nthreads, which they all work on\nat one time."),
    ]
    return explained(canvas, 460, 246, notes)


@drawing("warp tiles")
def _warp_tiles() -> Picture:
    canvas = Canvas()
    tile = Matrix(canvas, 20, 34, 32, 32, 10)
    tile.caption("A block's 128 × 128 of C")
    tile.fill(PALE_GREEN, 8, 16, 8, 16)
    tile.fill(SKY, 8, 16, 4, 8)
    for down, across in pairs(range(2), repeat=2):
        tile.fill(GREEN, 9 + 4 * down, 18 + 8 * across)
    tile.rule()
    tile.rule(8, 16, GREY, 1.6)
    notes = [
        (PAPER, "Each small square is 4 × 4 elements:\na float4 of A times a float4 of B."),
        (PALE_GREEN, "Each of the 8 warps owns a warp tile\nof 32 × 64 elements."),
        (SKY, "Its lanes stand 4 down and 8 across,\non a square each: 16 × 32 elements."),
        (
            GREEN,
            "That pattern repeats over the warp tile.\nOne lane's four squares, 16 rows and\n"
            "32 columns apart, are its 8 × 8 patch.",
        ),
    ]
    return explained(canvas, 380, 374, notes)


@drawing("prefetch")
def _prefetch() -> Picture:
    canvas, fetch, stash, multiply = Canvas(), 70, 14, 110

    def bar(x: float, y: float, width: float, colour: str, words: str = "") -> None:
        canvas.box(x, y, width, 24, colour, GREY)
        canvas.text(x + width / 2, y + 12, words, 12, anchor="middle")

    for y, name, is_early in ((34, "In turn", False), (118, "Prefetched", True)):
        canvas.text(20, y + 24, name)
        x = 120
        for step in range(3):
            if is_early and step:
                bar(x - multiply, y, fetch, PALE_ORANGE, f"fetch {step}")
            else:
                bar(x, y, fetch, PALE_ORANGE, f"fetch {step}")
                x += fetch
            bar(x, y + 24, stash, BLUE)
            bar(x + stash, y + 24, multiply, PALE_GREEN, f"multiply {step}")
            x += stash + multiply
    canvas.text(120, 18, "time →", 12, GREY)
    legend = [(PALE_ORANGE, "loads on their way"), (BLUE, "stash"), (PALE_GREEN, "arithmetic")]
    canvas.legend(120, 196, legend)
    alt = (
        "Three steps of one block. In turn, each multiplication waits for its fetch. Prefetched,"
        " each fetch but the first runs during the multiplication before it."
    )
    return canvas.picture(WIDTH, 220, alt)
