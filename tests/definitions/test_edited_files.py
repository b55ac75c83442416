"""Headers and modules that change under a kernel, with no notebook."""

import importlib
import sys

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from warplab.compiler.headers import own_headers
from warplab.course.catalogue import COURSE
from warplab.course.checking.check import judge, passes
from warplab.numba_bridge.kernel_copies import KernelCopy

KERNEL = '\nextern "C" __global__ void k(int* y) { *y = V; }'


def judged(launch):
    wl.profile(launch, y := np.zeros(1, np.int32))
    return y[0]


def plain(launch):
    launch(y := np.zeros(1, np.int32))
    return y[0]


def launcher(kernel):
    return lambda y: kernel((1,), (1,), (y,))


@pytest.mark.parametrize(
    ("include", "option"),
    [
        ('#include "DIR/v.h"', None),
        ("#include <DIR/v.h>", None),
        ('#define H "DIR/v.h"\n#include H', None),
        ("# /* which */ include \\\n <DIR/v.h>", None),
        ("#include <DIR/outer.h>", None),
        ("#include <outer.h>", "-IDIR"),
        ("#include <v.h>", "--include-path=DIR"),
        ("", "--pre-include=DIR/v.h"),
    ],
)
def test_an_edited_header(tmp_path, include, option):
    (tmp_path / "outer.h").write_text('#include "v.h"\n')
    code = include.replace("DIR", str(tmp_path)) + KERNEL
    options = (option.replace("DIR", str(tmp_path)),) if option else ()
    kept = launcher(wl.RawKernel(code, "k", options))
    for value in (1, 2):
        (tmp_path / "v.h").write_text(f"#define V {value}\n")
        assert plain(launcher(wl.RawKernel(code, "k", options))) == value
        assert judged(kept) == value


def test_the_toolkits_headers_are_not_the_learners(tmp_path):
    assert not own_headers('#include <mma.h>\n#include "cuda_fp16.h"\n// #include what you need')
    assert not own_headers('#include "/dev/zero"')


def test_an_edited_file_that_numba_links(tmp_path, capsys):
    header, linked = tmp_path / "v.h", tmp_path / "linked.cu"
    source = f'#include "{header}"\nextern "C" __device__ int get(int* r) {{ *r = V; return 0; }}'
    linked.write_text(source)
    get = cuda.declare_device("get", "int32()")

    def kernel(y):
        y[0] = get()

    kept = cuda.jit(link=[str(linked)])(kernel)[1, 1]
    for value in (1, 2):
        header.write_text(f"#define V {value}\n")
        assert plain(cuda.jit(link=[str(linked)])(kernel)[1, 1]) == judged(kept) == value
    linked.write_text(source.replace("= V", "= -V"))
    assert (judged(kept), plain(kept)) == (-2, 1)
    assert "the C++ that it links" in capsys.readouterr().err


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """A module of the learner's, with a constant, an array and a device function."""
    (tmp_path / "settings_of_mine.py").write_text(
        "import numpy as np\nfrom numba import cuda\nV, DEEP, TABLE = 1, 0, np.zeros(1, np.int32)\n"
        "@cuda.jit(device=True)\ndef inner():\n    return DEEP\n"
        "@cuda.jit(device=True)\ndef outer():\n    return inner()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("settings_of_mine")
    del sys.modules["settings_of_mine"]


@pytest.mark.parametrize("signature", [None, "void(int32[::1])"])
def test_a_modules_attributes_and_a_closure(settings, signature):
    extra = 0

    @cuda.jit(signature)
    def kernel(y):
        y[0] = settings.V + settings.outer() + settings.TABLE[0] + extra

    assert judged(kernel[1, 1]) == 1
    settings.V = 2
    assert judged(kernel[1, 1]) == 2
    settings.DEEP = 10
    assert judged(kernel[1, 1]) == 12
    settings.TABLE[0] = 100
    assert judged(kernel[1, 1]) == 112
    extra = 1000
    assert (judged(kernel[1, 1]), plain(kernel[1, 1])) == (1112, 1)


def test_a_kernel_that_reads_an_arrays_length_ignores_its_elements(capsys):
    data = np.zeros(3)

    @cuda.jit
    def kernel(y):
        y[0] = data.shape[0]

    for data[0] in (1, 2):
        assert plain(kernel[1, 1]) == 3
    assert "out of date" not in capsys.readouterr().err
    data = np.zeros(4)
    assert judged(kernel[1, 1]) == 4


def test_kernels_that_a_loop_makes_keep_their_own_values(capsys):
    kernels = []
    for value in (1, 2):

        @cuda.jit("void(int32[::1])")
        def kernel(y):
            y[0] = value  # noqa: B023

        kernels.append(kernel[1, 1])
    assert [*map(judged, kernels), *map(plain, kernels)] == [1, 2, 1, 2]
    assert "out of date" not in capsys.readouterr().err


def test_numbas_own_build_of_a_copy_has_the_current_device_functions(settings):
    """That build is the one which a real GPU gets."""

    def kernel(y):
        y[0] = settings.outer()

    def constant_in(dispatcher):
        (ptx,) = dispatcher.inspect_asm().values()
        return "12345" in ptx

    cuda.jit("void(int32[::1])")(kernel)
    settings.DEEP = 12345
    again = cuda.jit("void(int32[::1])")(kernel)
    assert not constant_in(again) and constant_in(KernelCopy.of(again))


def test_a_gpu_measures_the_current_kernel(real_gpu, settings):
    @cuda.jit
    def kernel(y):
        y[0] = settings.outer()

    y = cuda.to_device(np.zeros(1, np.int32))
    for settings.DEEP in (1, 2):
        assert wl.bench(kernel[1, 1], y).kind == "measured"
        assert y.copy_to_host()[0] == settings.DEEP


def test_a_pass_is_not_remembered_for_a_kernel_whose_constant_has_changed(settings):
    @cuda.jit
    def kernel(x, y):
        i = cuda.grid(1)
        if i < x.size:
            y[i] = x[i] * x[i] + np.float32(settings.DEEP)

    def square(x, y):
        kernel[-(-x.size // 256), 256](x, y)

    assert judge(exercise := COURSE.exercise("start.square"), square)
    settings.DEEP = 1
    assert not passes("start.square", square) and judge(exercise, square).status == "failed"
    settings.DEEP = 0
    assert passes("start.square", square)
