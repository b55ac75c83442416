"""The diagrams of lab 21."""

import math
from itertools import product as pairs

from warplab.views.drawing.canvas import MONO, Canvas, Picture
from warplab.views.drawing.colours import (
    BLUE,
    GREY,
    HATCHED,
    INK,
    ORANGE,
    PALE_GREY,
    PALE_ORANGE,
    PAPER,
    SKY,
)
from warplab.views.drawing.matrix import WIDTH, Matrix, explained

_TILES = [((1, 2), (10, 20)), ((4, 3), (30, 40))]
"""Scores and values."""


def _online_softmax(canvas: Canvas) -> Picture:
    names = ["scores", "values", "largest", "shrink", "weights", "total", "weighted"]
    for row, name in enumerate(names):
        canvas.text(96, 58 + 27 * row, name, 13, GREY, "end")
    largest, total, weighted, lines = -math.inf, 0.0, 0.0, []
    for number, (scores, values) in enumerate(_TILES):
        new = max(largest, *scores)
        shrink, weights = math.exp(largest - new), [math.exp(score - new) for score in scores]
        added = sum(weight * value for weight, value in zip(weights, values, strict=True))
        new_total, new_weighted = shrink * total + sum(weights), shrink * weighted + added
        column = [
            ", ".join(map(str, scores)),
            ", ".join(map(str, values)),
            f"{new}",
            f"exp({largest} - {new}) = {shrink:.3f}",
            ", ".join(f"{weight:.2f}" for weight in weights),
            f"{shrink:.3f} × {total:.2f} + {sum(weights):.2f} = {new_total:.2f}",
            f"{shrink:.3f} × {weighted:.1f} + {added:.1f} = {new_weighted:.1f}",
        ]
        left = 110 + 320 * number
        canvas.text(left + 10, 24, f"Tile {number + 1}", 14)
        canvas.box(left, 43, 305, 56, PALE_GREY)
        canvas.box(left, 99, 305, 138, SKY)
        canvas.box(left, 126, 305, 27, PALE_ORANGE)
        for row, words in enumerate(column):
            canvas.text(left + 10, 58 + 27 * row, words, 13, font=MONO)
        said = "; ".join(f"{name} {words}" for name, words in zip(names, column, strict=True))
        lines.append(f"Tile {number + 1}: {said}.")
        largest, total, weighted = new, new_total, new_weighted
    outcome = (
        f"The output is weighted / total = {weighted / total:.1f}, as from one softmax of all four"
        " scores."
    )
    canvas.text(110, 260, outcome)
    alt = f"One query absorbs two tiles of two keys each. {outcome}"
    return canvas.picture(WIDTH, 282, alt, "\n".join(lines))


def _causal_tiles(canvas: Canvas) -> Picture:
    side, tile, own = 24, 4, 16
    scores = Matrix(canvas, 84, 36, side, side, 11)
    scores.fill(HATCHED, 0, 0, side, side)
    for top in range(0, side, tile):
        scores.fill(PAPER, top, 0, tile, top + tile)
    scores.fill(SKY, own, 0, tile, 2 * tile)
    scores.fill(BLUE, own, 2 * tile, tile, tile)
    for query, key in pairs(range(side), repeat=2):
        if key > query and key // tile == query // tile:
            scores.fill(ORANGE, query, key)
    scores.rule(tile, tile, GREY)
    canvas.box(scores.x, scores.y + own * 11, (own + tile) * 11, tile * 11, stroke=INK, weight=2.5)
    canvas.text(scores.x, 22, "keys →", 12, GREY)
    canvas.text(scores.x - 8, 46, "queries ↓", 12, GREY, "end")
    canvas.text(scores.x - 8, scores.y + (own + tile / 2) * 11, "one block", 12, INK, "end")
    notes = {
        BLUE: "The only scores that this block holds now.",
        SKY: "Absorbed and forgotten. For each query, only\nlargest, total and weighted remain.",
        ORANGE: "In a tile on the diagonal, these are worked\nout, and then hidden.",
        HATCHED: "Tiles that are wholly hidden are skipped.",
    }
    return explained(canvas, 385, 320, notes)


def _scores_in_registers(canvas: Canvas) -> Picture:
    shown = 6
    scores = Matrix(canvas, 76, 52, 16, 16, 20)
    for row, column in pairs(range(16), repeat=2):
        lane = row % 8 * 4 + column % 8 // 2
        if lane // 4 == shown // 4:
            scores.fill(BLUE if lane == shown else SKY, row, column)
        scores.label(row, column, lane, PAPER if lane == shown else INK)
    scores.rule(1, 2)
    scores.rule(16, 8, INK, 1.5)
    for j in range(2):
        canvas.text(scores.x + 160 * j + 80, 18, f"s[{j}]", 13, anchor="middle", font=MONO)
    for place in range(16):
        canvas.text(scores.x + 20 * place + 10, 42, place, 10, GREY, "middle")
        canvas.text(scores.x - 6, scores.y + 20 * place + 10, place, 10, GREY, "end")
    canvas.text(scores.x - 6, 42, "key", 11, GREY, "end")
    canvas.text(scores.x - 24, scores.y + 10, "query", 11, GREY, "end")
    notes = {
        PAPER: "Two fragments of scores. Each cell\nshows the lane that holds it.",
        BLUE: "In s[0], lane 6 has keys 4 and 5:\nelements 0 and 1 for query 1, and\n"
        "elements 2 and 3 for query 9.",
        SKY: "The rest of those two rows is in\nlanes 4, 5 and 7.",
    }
    return explained(canvas, 430, 390, notes)


DIAGRAMS = {
    "online softmax": _online_softmax,
    "causal tiles": _causal_tiles,
    "scores in registers": _scores_in_registers,
}
