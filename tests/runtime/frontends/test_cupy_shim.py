import subprocess
import sys

import cupy as cp
import numpy as np
import pytest
from numba import cuda

import warplab as wl

SOURCE = """
extern "C" __global__ void axpy(const float* x, float* y, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"""


def axpy(x, y, a=np.float32(2), n=None):  # noqa: B008
    cp.RawKernel(SOURCE, "axpy")((4,), (32,), (x, y, a, x.size if n is None else n))


def test_a_cupy_program_runs_as_written():
    x = cp.arange(100, dtype=cp.float32).reshape(10, 10)
    y = cp.ones_like(x)
    start, end = cp.cuda.Event(), cp.cuda.Event()
    with cp.cuda.Device(0), cp.cuda.Stream() as stream:
        start.record()
        axpy(x, y)
        end.record()
    stream.synchronize()
    cp.cuda.Stream.null.synchronize()
    cp.cuda.runtime.deviceSynchronize()
    assert isinstance(y, cp.ndarray)
    assert cp.cuda.get_elapsed_time(start, end) > 0
    np.testing.assert_array_equal(cp.asnumpy(y), 2 * np.arange(100).reshape(10, 10) + 1)
    cp.testing.assert_array_equal(y[0, :2], [1, 3])


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.zeros((3, 4), xp.int16),
        lambda xp: xp.full((2, 3), 7.5, order="F"),
        lambda xp: xp.zeros_like(xp.eye(3), dtype=xp.float16),
        lambda xp: xp.array([[1, 2], [3, 4]], dtype=xp.uint8, ndmin=3),
        lambda xp: xp.linspace(0, 1, 5).astype(xp.float32),
        lambda xp: xp.arange(24).reshape(2, 3, 4)[1, ::-1, 1:3],
        lambda xp: xp.arange(12).reshape(3, 4).T.ravel(),
        lambda xp: xp.ascontiguousarray(xp.arange(12).reshape(3, 4).T),
        lambda xp: xp.arange(6, dtype=xp.int32).view(xp.uint8)[4:].copy(),
        lambda xp: xp.zeros((0, 3)),
        lambda xp: xp.asarray(3.5),
    ],
)
def test_arrays_and_views_agree_with_numpy(make):
    np.testing.assert_array_equal(make(cp).get(), make(np), strict=True)


def test_writes_reach_views_and_not_copies():
    array = cp.zeros((3, 4))
    copy, column = array.copy(), array[:, 1]
    column.set(np.arange(3.0))
    array[2, 2:] = 9
    assert array.tolist() == [[0, 0, 0, 0], [0, 1, 0, 0], [0, 2, 9, 9]]
    assert (float(array[2, 1]), copy.get().any()) == (2, False)


def test_random_arrays_have_their_type_and_repeat_with_a_seed():
    drawn = []
    for _ in range(2):
        cp.random.seed(1)
        drawn.append(cp.random.rand(4, 5, dtype=cp.float32).get())
    assert (drawn[0].shape, drawn[0].dtype, len(np.unique(drawn))) == ((4, 5), np.float32, 20)
    assert cp.random.default_rng(0).integers(5, size=7).shape == (7,)


def test_numba_and_cupy_share_an_array():
    @cuda.jit
    def number(out):
        out[cuda.threadIdx.x] = cuda.threadIdx.x

    ours, theirs = cp.empty((4, 2), cp.float32), cuda.to_device(np.ones(4, np.float32))
    number[1, 4](ours[:, 1])
    axpy(ours[:, 1].copy(), cp.asarray(theirs))
    assert theirs.copy_to_host().tolist() == [1, 3, 5, 7]


def test_a_cupy_answer_can_be_checked():
    kernel = cp.RawKernel(SOURCE.replace("+=", "="), "axpy")

    def scale(x, y, factor):
        arguments = cp.asarray(x), cp.asarray(y), cp.float32(factor), x.size
        kernel((x.size // 64 + 1,), (64,), arguments)

    assert wl.check("cpp.scale", scale).passed
    assert not wl.check("cpp.scale", lambda x, y, f: cp.asarray(y).set(cp.asnumpy(x) * f)).passed


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (wl.OutOfBoundsError, r"x\[100\]", lambda: {"n": 101}),
        (wl.UninitializedError, r"y\[0\]", lambda: {"y": cp.empty(100, cp.float32)}),
        (wl.LaunchError, r"np\.float32\(2\.0\)", lambda: {"a": 2.0}),
        (wl.LaunchError, "array of float64", lambda: {"y": cp.ones(100)}),
        (wl.LaunchError, r"cupy\.asarray\(y\)", lambda: {"y": np.ones(100, np.float32)}),
    ],
)
def test_faults_are_found_in_cupys_arrays(error, message, change):
    arguments = {"x": cp.ones(100, cp.float32), "y": cp.ones(100, cp.float32)}
    with pytest.raises(error, match=message):
        axpy(**arguments | change())


@pytest.mark.parametrize(
    "operation",
    [
        lambda a: a + 1,
        lambda a: 2 * a,
        lambda a: a @ a,
        lambda a: a == a,
        lambda a: a.sum(),
        lambda a: a[[0, 1]],
        lambda a: np.sqrt(a),
        lambda a: cp.exp(a),
        lambda a: cp.allclose(a, a),
        lambda a: cp.linalg.norm(a),
        lambda a: cp.random.shuffle(a),
        lambda a: cp.ElementwiseKernel("T x", "T y", "y = x")(a),
        lambda a: cp.cuda.runtime.memGetInfo(),
    ],
)
def test_anything_else_says_that_it_needs_a_gpu(operation):
    with pytest.raises(wl.UnsupportedError, match="needs a real GPU"):
        operation(cp.ones((2, 2)))


def test_it_is_no_kinder_than_cupy_about_implicit_copies():
    with pytest.raises(TypeError, match=r"\.get\(\)"):
        np.asarray(cp.ones(2))


def test_cupy_may_be_imported_after_setup():
    script = "import warplab; warplab.setup(backend='emulator'); import cupy; print(cupy.ones(2))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("[1. 1.]\n")
