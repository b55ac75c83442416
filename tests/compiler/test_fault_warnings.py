"""A fault comes with the compiler's warning that explains it."""

import pytest

import warplab as wl
from support.faults import cpp, run_cpp

UNRELATED = "__device__ int unused(int i) { if (i = 2) return i / 0; }"


@pytest.mark.parametrize("body", ["int* p; *p = 1;", "int* p;\nint* q = p + t;\n*q = 1;"])
def test_a_trap_has_its_own_warning_and_not_the_first(body):
    with pytest.raises(wl.KernelError) as caught:
        run_cpp(body, before=UNRELATED)
    assert str(caught.value).count("The compiler warns") == 1
    assert 'variable "p" is used before' in str(caught.value)


def test_a_check_shows_it_too():
    parameters = "const float* x, float* y, float factor, int n"
    kernel = cpp("float* p; *p = x[0];", parameters, before=UNRELATED)

    def scale(x, y, factor):
        kernel((1,), (1,), (x, y, x.dtype.type(factor), x.size))

    assert 'variable "p" is used before' in str(wl.check("cpp.scale", scale))


def test_a_trap_that_the_source_does_not_have_is_explained():
    with pytest.raises(wl.KernelError, match="pointer that is null"):
        run_cpp("int* p = 0; *p = 1;")
    with pytest.raises(wl.KernelError) as caught:
        run_cpp("__trap();")
    assert "compiler" not in str(caught.value)
