"""The drawings of labs 18 and 20."""

from warplab.views.diagrams.parts import WIDTH, Matrix, drawing, explained
from warplab.views.drawing.canvas import (
    BLUE,
    GREY,
    HATCHED,
    INK,
    MONO,
    ORANGE,
    PALE_GREY,
    PALE_ORANGE,
    PAPER,
    SKY,
    Canvas,
    Picture,
)


def _step(canvas: Canvas, x: float, y: float, width: float, name: str, colour: str) -> None:
    canvas.box(x, y - 16, width, 32, colour, GREY)
    canvas.text(x + width / 2, y, name, 12, anchor="middle")


@drawing("attention")
def _attention() -> Picture:
    canvas, words = Canvas(), ["the", "cat", "ate", "its", "food"]
    weights = [[100], [30, 70], [10, 60, 30], [5, 80, 5, 10], [5, 20, 50, 15, 10]]
    scores = Matrix(canvas, 110, 56, len(words), len(words), 40)
    for row, word in enumerate(words):
        canvas.text(100, 76 + 40 * row, word, anchor="end", font=MONO)
        canvas.text(130 + 40 * row, 44, word, anchor="middle", font=MONO)
        scores.fill(HATCHED, row, row + 1, 1, len(words) - row - 1)
        scores.fill(PALE_ORANGE if word == "its" else SKY, row, 0, 1, row + 1)
        for column, weight in enumerate(weights[row]):
            canvas.text(130 + 40 * column, 76 + 40 * row, f"{weight / 100:.2f}", 12, INK, "middle")
    scores.rule()
    canvas.text(210, 20, "keys", 12, GREY, "middle")
    canvas.text(12, 156, "queries", 12, GREY)
    notes = [
        (SKY, "A row is one token's weights, after softmax.\nThese are made up, but add up to 1."),
        (PALE_ORANGE, 'The result for "its" is mostly the value\nof "cat".'),
        (HATCHED, "A token may not look at those that\ncome after it."),
    ]
    return explained(canvas, 370, 276, notes)


@drawing("transformer block")
def _transformer_block() -> Picture:
    canvas = Canvas()
    halves = [
        ("Attention: tokens look at each other", "width → 3 × width", "attention", "width → width"),
        ("The MLP: each token alone", "width → hidden", "GELU", "hidden → width"),
    ]
    for y, (title, widening, middle, narrowing) in zip((84, 214), halves, strict=True):
        canvas.text(20, y - 62, title)
        canvas.text(20, y, "x", 14, font=MONO)
        steps = [
            ("layer norm", PALE_GREY, ""),
            ("linear", SKY, widening),
            (middle, PALE_ORANGE if middle == "attention" else PALE_GREY, ""),
            ("linear", SKY, narrowing),
            ("add", PALE_GREY, ""),
        ]
        for place, (name, colour, note) in enumerate(steps):
            x = 70 + 130 * place
            canvas.arrow([(x - 34, y), (x, y)])
            _step(canvas, x, y, 96, name, colour)
            canvas.text(x + 48, y + 30, note, 11, GREY, "middle")
        canvas.arrow([(48, y), (48, y - 38), (638, y - 38), (638, y - 16)])
        canvas.arrow([(686, y), (720, y)])
        canvas.text(726, y, "x", 14, font=MONO)
    kinds = [(SKY, "a matmul with weights"), (PALE_ORANGE, "two matmuls and a softmax")]
    canvas.legend(20, 282, [*kinds, (PALE_GREY, "no matmul")])
    alt = (
        "A transformer block has two halves. Each is a layer norm, a linear layer, a middle step"
        " and another linear layer, whose result is added to x. The middle step is attention in the"
        " first half, and GELU in the second."
    )
    return canvas.picture(WIDTH, 304, alt)


@drawing("fusion")
def _fusion() -> Picture:
    canvas, names = Canvas(), ["max", "subtract", "exp", "sum", "divide"]
    for top, title in ((0, "Five kernels"), (150, "One kernel")):
        canvas.text(20, top + 20, title)
        canvas.box(20, top + 106, 720, 28, PALE_GREY, GREY)
        canvas.text(380, top + 120, "global memory", 12, anchor="middle")
    canvas.box(30, 184, 700, 44, SKY, GREY)
    for place, name in enumerate(names):
        x = 40 + 144 * place
        _step(canvas, x, 56, 104, name, SKY)
        canvas.arrow([(x + 36, 106), (x + 36, 72)], BLUE)
        if name not in ("max", "sum"):
            canvas.arrow([(x + 68, 72), (x + 68, 106)], ORANGE)
        _step(canvas, x, 206, 104, name, PAPER)
        if place:
            canvas.arrow([(x - 40, 206), (x, 206)])
    canvas.arrow([(76, 256), (76, 228)], BLUE)
    canvas.arrow([(684, 228), (684, 256)], ORANGE)
    meanings = [(BLUE, "up: the matrix is read"), (ORANGE, "down: it is written")]
    canvas.legend(20, 308, [*meanings, (GREY, "across: it stays in registers")])
    alt = (
        "As five kernels, softmax reads the matrix five times and writes it three times. As one, it"
        " reads it once, passes it from step to step in registers, and writes it once."
    )
    return canvas.picture(WIDTH, 330, alt)
