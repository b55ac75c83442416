"""A view whose layout a C++ or Numba kernel ignores is reported, and a right kernel is not."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import cpp, fault
from support.stubbed_gpu import gpu_array, stubbed_gpu
from warplab.runtime.recording import ArraySpec, record

PARAMETERS = "const float* x, float* y, int rows, int cols, int ld"
ROW_MAJOR, COLUMN_MAJOR, WITH_STRIDE = "row * cols + col", "col * rows + row", "row * ld + col"


def copier(index):
    body = f"int row = blockIdx.x, col = threadIdx.x;\ny[row * cols + col] = x[{index}];"
    return cpp(body, PARAMETERS)


def copy(kernel, x, ld=0, y=None):
    y = np.zeros(x.shape, np.float32) if y is None else y
    kernel(x.shape[:1], x.shape[1:], (x, y, *x.shape, ld))
    return y


def matrix(rows, cols):
    return np.arange(rows * cols, dtype=np.float32).reshape(rows, cols)


def in_cupy(values):
    return pytest.importorskip("cupy").asarray(values)


on_device = pytest.mark.parametrize("convert", [cuda.to_device, in_cupy])
anywhere = pytest.mark.parametrize("convert", [np.asarray, cuda.to_device, in_cupy])


@anywhere
@pytest.mark.parametrize("shape", [(3, 5), (4, 4)])
@pytest.mark.parametrize("index", [ROW_MAJOR, "blockIdx.x * blockDim.x + threadIdx.x"])
def test_a_transposed_view_taken_for_row_major_is_named_once(convert, shape, index, capsys):
    kernel = copier(index)
    for _ in range(2):
        copy(kernel, convert(matrix(*shape).T))
    said = capsys.readouterr().err
    assert said.count("x is transposed or column-major") == 1 and "kernel(x.shape" in said


@anywhere
def test_column_major_on_purpose(convert, capsys):
    for index, shape in [(COLUMN_MAJOR, (3, 5)), ("col * ld + row", (4, 4))]:
        x = matrix(*shape).T
        assert (copy(copier(index), convert(x), ld=len(x)) == x).all()
    x = np.asfortranarray(matrix(4, 4))
    assert (copy(copier(COLUMN_MAJOR), x) == x).all()
    assert not capsys.readouterr().err


def test_a_kernel_that_an_exercise_gave_column_major_arrays_is_left_alone(capsys):
    kernel = copier(COLUMN_MAJOR)
    specs = [ArraySpec("x", (3, 5), "float32", "F"), ArraySpec("y", (3, 5), "float32")]
    record(lambda x, y: copy(kernel, x, y=y), specs)
    copy(kernel, cuda.to_device(matrix(4, 4).T))
    assert not capsys.readouterr().err


def test_where_the_layout_does_not_matter(capsys):
    x = matrix(3, 5).T
    y, total = np.zeros_like(x), np.zeros(1, np.float32)
    cpp("y[threadIdx.x] = 2 * x[threadIdx.x];", "float* x, float* y")((1,), (15,), (x, y))
    cpp("atomicAdd(y, x[threadIdx.x]);", "float* x, float* y")((1,), (15,), (x, total))
    assert (y == 2 * x).all() and total == x.sum() and not capsys.readouterr().err


@on_device
def test_an_access_to_a_gap_is_a_fault(convert, capsys):
    x = convert(matrix(3, 8))[:, 2:7]
    fault(wl.OutOfBoundsError, lambda: copy(copier(ROW_MAJOR), x), "gap", "strides (8, 1)")
    for index in (WITH_STRIDE, "row * 8 + col"):
        assert (copy(copier(index), x, ld=8) == matrix(3, 8)[:, 2:7]).all()
    assert not capsys.readouterr().err


def test_a_view_that_spans_its_whole_allocation():
    x = in_cupy(matrix(5, 4))[::2]
    fault(wl.OutOfBoundsError, lambda: copy(copier(ROW_MAJOR), x), "gap")


@pytest.mark.parametrize(
    ("strides", "right", "words"),
    [((32, 4), WITH_STRIDE, "not contiguous"), ((4, 12), COLUMN_MAJOR, "transposed")],
)
def test_on_the_way_to_a_real_gpu(strides, right, words, capsys):
    with stubbed_gpu(lambda *_, **__: None):
        x, y = gpu_array(4096, (3, 5), strides=strides), gpu_array(8192, (3, 5))
        copy(copier(right), x, 8, y)
        assert not capsys.readouterr().err
        copy(copier(ROW_MAJOR), x, 8, y)
        assert words in capsys.readouterr().err


ROWS = "void(float32[:, ::1], float32[:, ::1])"


@pytest.mark.parametrize("signatures", [ROWS, [ROWS, "void(int32[:, ::1], int32[:, ::1])"]])
@pytest.mark.parametrize(
    "make",
    [
        lambda: matrix(4, 4).T,
        lambda: cuda.to_device(matrix(4, 8))[:, :4],
        lambda: in_cupy(matrix(4, 4)).T,
        lambda: in_cupy(matrix(4, 8))[:, ::2],
        lambda: pytest.importorskip("torch").tensor(matrix(4, 4)).T,
    ],
)
def test_a_numba_signature_that_promises_row_major(signatures, make):
    @cuda.jit(signatures)
    def kernel(x, y):
        y[0, 1] = x[0, 1]

    fault(wl.LaunchError, lambda: kernel[1, 1](make(), matrix(4, 4)), "layout", "row-major copy")
