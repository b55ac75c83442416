"""`import warplab` loads next to nothing, and a program still gets all that it would have."""

import pydoc
import subprocess
import sys

import pytest

import warplab


def printed_by(script):
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.mark.parametrize("module", ["", ".ptx.parser", ".hardware", ".course.catalogue"])
def test_the_light_parts_load_no_numba(module):
    loaded = printed_by(f"import sys, warplab{module}; dir(warplab); print(*sys.modules)").split()
    assert {"numba", "cupy", "triton", "warplab._public"}.isdisjoint(loaded)


def test_the_names_can_be_listed():
    assert set(warplab.__all__) <= set(dir(warplab))
    assert "run_workers(function" in pydoc.render_doc(warplab, renderer=pydoc.plaintext)
    with pytest.raises(AttributeError, match="'warplab' has no attribute 'profil'"):
        warplab.profil  # noqa: B018


def test_a_part_is_an_attribute_and_the_doctors_package_does_not_hide_the_function():
    script = """
import warplab.doctor.packages, warplab as wl
print(wl.hardware.find_gpu("T4").name, callable(wl.doctor))
from warplab import *
print(doctor is wl.doctor, setup.__name__)
"""
    assert printed_by(script).split() == ["T4", "True", "True", "setup"]


def test_a_result_shows_itself_with_no_public_name_in_use():
    script = """
from warplab.runtime.cuda_cpp.raw_kernel import RawKernel
from warplab.runtime.timing.profiling import profile
kernel = RawKernel('extern "C" __global__ void nothing() {}', "nothing")
print(profile(lambda: kernel((1,), (32,), ()), gpu="A100"))
"""
    assert "object at 0x" not in (text := printed_by(script)) and "nothing" in text


@pytest.mark.parametrize("order", ["warplab, cupy, triton", "cupy, triton, numba.cuda, warplab"])
def test_the_hooks_work_in_any_order_of_imports(order):
    script = f"""
import {order}
print(type(vars(triton.JITFunction)["run"]).__name__)
warplab.setup(backend="emulator")
print(cupy.ones(2))
"""
    lines = printed_by(script).splitlines()
    assert (lines[0], lines[-1]) == ("FunctionWrapper", "[1. 1.]")


def test_a_notebook_is_followed_from_the_import():
    script = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("import warplab")
print("run_code" in vars(shell))
"""
    assert printed_by(script).split() == ["True"]
