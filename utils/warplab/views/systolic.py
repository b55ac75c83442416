"""What the cells of a small systolic array hold, cycle by cycle."""

from collections.abc import Sequence

import numpy as np

from warplab.views.drawing.canvas import MARGIN, MONO, WIDTH, Canvas, Picture
from warplab.views.drawing.colours import GREY, INK, PALE_GREY, PALE_ORANGE, PAPER

CELL, GAP, LARGEST = 62, 30, 8


def systolic_picture(
    weights: np.ndarray, states: Sequence[tuple[np.ndarray, np.ndarray]]
) -> Picture:
    """`states` has the cells' inputs and sums after each cycle."""
    if weights.ndim != 2 or max(weights.shape) > LARGEST:
        raise ValueError(f"The weights must be a matrix of at most {LARGEST} × {LARGEST}.")
    if not states or any(np.shape(part) != weights.shape for state in states for part in state):
        raise ValueError("Each cycle needs its inputs and its sums, in the shape of the weights.")
    title = f"A systolic array of {weights.shape[0]} × {weights.shape[1]} cells, after each cycle"
    canvas, lines = Canvas(), []
    top = canvas.heading(title, "A cell shows its input × its weight, and its sum beneath.") + 24
    wide, tall = weights.shape[1] * CELL + GAP, len(weights) * CELL + GAP + 8
    abreast = (WIDTH - MARGIN) // wide
    for cycle, (inputs, sums) in enumerate(states):
        left, upper = MARGIN + cycle % abreast * wide, top + cycle // abreast * tall
        canvas.text(left, upper - 11, f"cycle {cycle}", font=MONO)
        for (row, column), weight in np.ndenumerate(weights):
            x, y, value = left + column * CELL, upper + row * CELL, inputs[row, column]
            canvas.box(x, y, CELL, CELL, PALE_ORANGE if value else PALE_GREY, PAPER, 3)
            product, total = f"{value:.3g} × {weight:.3g}", f"{sums[row, column]:.3g}"
            canvas.text(x + CELL / 2, y + 20, product, 12, INK if value else GREY, "middle")
            canvas.text(x + CELL / 2, y + 42, total, 15, INK if value else GREY, "middle")
        leaving = " ".join(f"{total:.3g}" for total in sums[-1])
        lines.append(f"cycle {cycle}: {np.count_nonzero(inputs)} busy, bottom row {leaving}")
    canvas.legend(MARGIN, upper + tall - 16, [(PALE_ORANGE, "busy"), (PALE_GREY, "its input is 0")])
    return canvas.finish(upper + tall + 4, title, "\n".join(lines))
