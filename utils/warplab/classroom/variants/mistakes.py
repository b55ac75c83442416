"""The usual wrong answers to a variant, as formulas of the lab's own A (m × k) and B (k × n)."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from warplab.classroom.variants.rungs import EPILOGUES, Epilogue, Layout, Variant
from warplab.course.problems import MISREAD_SQUARES, Formula, Problem

_STEPS = (1, 8, 16, 32, 64)
"""Along k, of the loops inside which an epilogue is recognised."""


def mistakes_of(variant: Variant, plain: Problem) -> dict[str, Formula]:
    """Advice for each, the likeliest first."""
    (m, k), (_, n) = (array.shape for array in plain.inputs)
    epilogue, early = variant.epilogue, "Apply it once, to the finished sum."
    # Only a square matrix has the shape of its transpose.
    found = dict(_misreadings(variant, is_square=m == n == k > 1))
    if k > 1:
        found[f"The epilogue is applied to each term. {early}"] = partial(_on_terms, epilogue)
    for step in (step for step in _STEPS if step < k):
        where = "each term" if step == 1 else f"every {step} terms"
        advice = f"The epilogue is applied inside the loop along k, after {where}. {early}"
        found[advice] = partial(_on_running_sum, epilogue, step)
    for advice, formula in plain.mistakes.items():
        # The lab's own advice on transposes would name the wrong matrices.
        if advice not in MISREAD_SQUARES:
            found[advice] = lambda a, b, formula=formula: epilogue.apply(formula(a, b))
    return found


def _misreadings(variant: Variant, is_square: bool) -> Iterator[tuple[str, Formula]]:
    layout, wanted = variant.layout, variant.epilogue
    flips = ("", "A", "B", "C", "AB", "AC", "BC", "ABC") if is_square else ("",)
    others = [epilogue for epilogue in EPILOGUES if epilogue != wanted]
    for flipped, applied in product(flips, (None, wanted, *others)):
        advice = [_about_matrix(matrix, layout) for matrix in flipped]
        # B @ A is (A.T @ B.T).T, so swapping the arguments looks like turning all three.
        if set("ABC") - set(flipped) in (set(), set(layout.turned)):
            advice.append("Or have A and B changed places?")
        advice += _about_epilogue(applied, wanted)
        if flipped == layout.turned and applied is None:
            advice.insert(0, "It is the plain product, which answers the lab but not your variant.")
        if advice:
            yield " ".join(advice), partial(_misread, flipped, applied)


def _about_matrix(matrix: str, layout: Layout) -> str:
    used = "written" if matrix == "C" else "read"
    if layout.transposes(matrix):
        return f"{matrix} is not {used} transposed, and your variant needs it to be."
    if layout.is_column_major(matrix):
        return f"{matrix} is {used} as row-major, and in your variant it is column-major."
    return f"{matrix} is {used} transposed, but your variant leaves it as it is in the lab."


def _about_epilogue(applied: Epilogue | None, wanted: Epilogue) -> list[str]:
    if applied == wanted:
        return []
    finding = f"The epilogue is {applied.name}, not yours" if applied else "The epilogue is missing"
    return [f"{finding}: for each sum s, store {wanted.words}."]


def _misread(flipped: str, applied: Epilogue | None, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    sums = (a.T if "A" in flipped else a) @ (b.T if "B" in flipped else b)
    sums = sums.T if "C" in flipped else sums
    return applied.apply(sums) if applied else sums


def _on_terms(epilogue: Epilogue, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(sum(epilogue.apply(np.outer(x, y)) for x, y in zip(a.T, b, strict=True)))


def _on_running_sum(epilogue: Epilogue, step: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    total = np.zeros((len(a), b.shape[1]))
    # Squaring again and again overflows, as it does in the kernel.
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(b), step):
            total = epilogue.apply(total + a[:, start : start + step] @ b[start : start + step])
    return total
