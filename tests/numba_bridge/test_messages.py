import linecache

import numpy as np
import pytest
from numba import cuda, float32

import warplab as wl
from support.faults import fault


def helper(value):
    return value


def define(folder, source):
    path = folder / "lab.py"
    path.write_text(source)
    linecache.checkcache()
    names = {"cuda": cuda, "np": np, "float32": float32, "helper": helper}
    exec(compile(source, str(path), "exec"), names)
    return names["kernel"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("A[n / 2, 0] = 1", "//"),
        ("A[0, 0] = A[0, n / 2]", "//"),
        ("A[0, 0, 0] = 1", "as many axes"),
        ("A[0, 0] = A[0]", "as many axes"),
        ("A[0, 0] = n[0]", "not an array"),
        ("A[0, 0] = missing", "missing"),
        ("A[0, 0] = helper(n)", "@cuda.jit"),
        ("A[0, 0] = cuda.threadidx.x", "threadidx"),
        ("A[0, 0] = cuda.threadIdx", ".x"),
        ("s = cuda.shared.array(n, float32)", "constant"),
        ("s = np.zeros(4); A[0, 0] = s[n]", "cuda.local.array"),
        ("s = [1, 2]; A[0, 0] = s[n]", "cuda.local.array"),
        ("x, y = cuda.grid(1)", "cuda.grid"),
        ("A[0, 0] = sum(k for k in range(n))", "kernel"),
        ("return n", "returns nothing"),
    ],
)
def test_typing_errors_quote_the_line(tmp_path, line, expected):
    kernel = define(tmp_path, f"@cuda.jit\ndef kernel(A, n):\n    A[1, 1] = 2\n    {line}\n")
    message = fault(wl.CompileError, lambda: kernel[1, 1](np.zeros((2, 2)), 1), expected, line)
    assert len(message) < 400 and "Literal" not in message and "$" not in message


@pytest.mark.parametrize("signature", ["", '"void(float64[:])"'])
@pytest.mark.parametrize("device_signature", ["", '"float64(float64[:])", '])
def test_an_error_in_a_device_function(tmp_path, signature, device_signature):
    source = (
        f"@cuda.jit({device_signature}device=True)\ndef first(x):\n    return x[0.5]\n"
        f"@cuda.jit({signature})\ndef kernel(x):\n    x[0] = first(x)\n"
    )
    fault(wl.CompileError, lambda: define(tmp_path, source)[1, 1](np.zeros(1)), "return x[0.5]")


def test_source_that_is_in_no_file():
    names = {"cuda": cuda}
    exec("@cuda.jit\ndef kernel(x, i):\n    x[i] = 1\n", names)
    launch, x = names["kernel"][1, 1], np.zeros(2)
    fault(wl.CompileError, lambda: launch(x, 0.5), "line 3")
    fault(wl.OutOfBoundsError, lambda: launch(x, 2), "x[2]", "line 3")
    launch(x, 1)
    assert x.tolist() == [0, 1]


def test_too_much_shared_memory():
    @cuda.jit
    def kernel(x):
        tile = cuda.shared.array(20000, float32)
        tile[x[0]] = 1
        x[0] = tile[x[1]]

    fault(wl.CompileError, lambda: kernel[1, 1](np.zeros(2, int)), "80,000 bytes", "49,152")


def test_an_assertion_in_a_debug_kernel(tmp_path):
    body = "    assert x[0] > 0, 'x must be positive'\n    x[1] = 1\n"
    kernel = define(tmp_path, "@cuda.jit(debug=True, opt=False)\ndef kernel(x):\n" + body)
    fault(
        wl.KernelError,
        lambda: kernel[1, 1](np.zeros(2)),
        "AssertionError: x must be positive",
        "line 3",
    )
    kernel[1, 1](x := np.array([1.0, 0]))
    assert x[1] == 1
