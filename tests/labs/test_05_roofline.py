import math

import pytest
from numba import cuda, float32

import warplab as wl
from mutants import sizes
from warplab.course.labs.lab05_roofline import exercises

LARGER_PROBLEMS = {
    "roofline.fused": (exercises._fused, sizes.LENGTHS),
    "roofline.matvec": (exercises._vector_times_matrix, [(2100, 70), (135, 2100)]),
}


def expect(verdict, message):
    assert verdict.passed == (message is None), verdict
    assert (message or "") in str(verdict)


@pytest.mark.parametrize(
    ("name", "answer", "message"),
    [
        ("bound", lambda f, b, t, g: max(f / t / 1000, b / g) * 1e-9, None),
        ("bound", lambda f, b, t, g: f / t / 1e12 + b / g / 1e9, "work at once"),
        ("bound", lambda f, b, t, g: min(f / t / 1e12, b / g / 1e9), "the shorter time"),
        ("bound", lambda f, b, t, g: max(f / t, b / g), "Mind the units"),
        ("intensity", lambda m, n, k: 0.5 / (1 / m + 1 / n + 1 / k), None),
        ("intensity", lambda m, n, k: 2 / (1 / m + 1 / n + 1 / k), "4 bytes"),
        ("intensity", lambda m, n, k: 0.25 / (1 / m + 1 / n + 1 / k), "two FLOPs"),
        ("intensity", lambda m, n, k: 0.5 / (1 / m + 1 / n), "C has to be written"),
        ("warps", lambda g, t, s, b: (g * 1e9 / s) * (t * 1e-9) / b, None),
        ("warps", lambda g, t, s, b: g * t / b, "among the SMs"),
        ("warps", lambda g, t, s, b: g * 1e9 * t / s / b, "units cancel"),
        ("warps", lambda g, t, s, b: math.ceil(g * t / s / b), "Do not round"),
    ],
)
def test_values(name, answer, message):
    expect(wl.check(f"roofline.{name}", answer), message)


@cuda.jit
def multiply_add(a, b, c, y, squares):
    for i in range(cuda.grid(1), y.size, cuda.gridsize(1)):
        y[i] = (c[i] + b[i] * a[i]) ** 2 if squares else c[i] + b[i] * a[i]


@cuda.jit
def square(y):
    for i in range(cuda.grid(1), y.size, cuda.gridsize(1)):
        y[i] *= y[i]


@pytest.mark.parametrize(
    ("squares", "afterwards", "message"),
    [(True, False, None), (False, True, "Use one kernel"), (False, False, "squared too")],
)
def test_fused(squares, afterwards, message):
    def answer(a, b, c, y):
        multiply_add[2, 64](a, b, c, y, squares)
        if afterwards:
            square[2, 64](y)

    expect(wl.check("roofline.fused", answer), message)


@cuda.jit
def sliced(x, A, y, working, first, last, waits):
    partial = cuda.shared.array((16, 16), float32)
    col, tx, ty = cuda.grid(1), cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    if col < y.size and ty < working:
        for row in range(ty, x.size, working):
            total += x[row] * A[row, col]
    partial[ty, tx] = total
    if waits:
        cuda.syncthreads()
    if ty == 0 and col < y.size:
        for other in range(first, last):
            total += partial[other, tx]
        y[col] = total


@pytest.mark.parametrize(
    ("way", "message"),
    [
        ((4, 1, 4, True), None),
        ((1, 1, 16, True), "several threads"),
        ((16, 1, 1, True), "Only every 16th row"),
        ((16, 0, 16, True), "counted twice"),
        ((16, 1, 16, False), "RaceError"),
    ],
)
def test_matvec(way, message):
    def answer(x, A, y):
        sliced[y.size // 16 + 1, (16, 16)](x, A, y, *way)

    expect(wl.check("roofline.matvec", answer), message)
