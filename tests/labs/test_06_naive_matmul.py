"""Lab 06's smaller kernels, in another language than its solutions'."""

import pytest

import warplab as wl
from mutants import sizes
from warplab.course import problems
from warplab.course.labs.lab06_naive_matmul import exercises

LARGER_PROBLEMS = {
    "naive.outer": (exercises._outer, sizes.IMAGES),
    "naive.matvec": (exercises._matvec, [(140_001, 3), (530, 700)]),
    "matmul.naive": (problems.matmul, sizes.ANY),
}


def answer(body, sides):
    source = f"""extern "C" __global__ void k(const float* a, const float* b,
                                             float* out, int m, int n) {{
        int i = blockIdx.x * 96 + threadIdx.x;
        {body}
    }}"""
    kernel = wl.RawKernel(source, "k")

    def launch(a, b, out):
        kernel((out.size // 96 + 1,), (96,), (a, b, out, *sides(a, out)))

    return launch


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if (i < m * n) out[i] = a[i / n] * b[i % n];", "naive.outer: passed"),
        ("if (i < m * n) out[i] = a[i % n] * b[i / n];", "It is transposed"),
        ("out[i] = a[i / n] * b[i % n];", "OutOfBoundsError"),
    ],
)
def test_outer(body, message):
    assert message in str(wl.check("naive.outer", answer(body, lambda a, out: out.shape)))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("sum += a[i * n + j] * b[j]", "naive.matvec: passed"),
        ("sum = a[i * n + j] * b[j]", "Only the last term counts"),
        ("sum += a[j * n + i] * b[j]", "Are the indices of A swapped?"),
    ],
)
def test_matvec(step, message):
    body = f"if (i >= m) return; float sum = 0; for (int j = 0; j < n; ++j) {step}; out[i] = sum;"
    assert message in str(wl.check("naive.matvec", answer(body, lambda a, out: a.shape)))
