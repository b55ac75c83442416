import pytest
from numba import cuda

import warplab as wl
from mutants import sizes

LARGER_PROBLEMS = {
    "start.square": sizes.ONE_SIZE,
}


def check(value):
    value = cuda.jit(value)

    @cuda.jit
    def kernel(x, y):
        i = cuda.grid(1)
        if i < x.size:
            y[i] = value(x, i)

    return wl.check("start.square", lambda x, y: kernel[4, 256](x, y))


def test_a_power_passes():
    assert check(lambda x, i: x[i] ** 2)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda x, i: x[i] * 2, "not by 2"),
        (lambda x, i: x[i], "a copy of x"),
        (lambda x, i: x[i + 1] * x[i], "OutOfBoundsError"),
    ],
)
def test_a_mistake_is_named(value, message):
    verdict = check(value)
    assert not verdict and message in str(verdict)
