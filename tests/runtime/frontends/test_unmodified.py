"""`warplab run` and `pytest --warplab`, on programs that never mention warplab."""

import subprocess
import sys

import pytest

KERNELS = """
import numpy as np
from numba import cuda

@cuda.jit("void(float64[:])")
def double(x):
    x[cuda.grid(1)] *= 2

def doubled(threads=4):
    double[1, threads](x := np.arange(4.0))
    return x.tolist()
"""
ITSELF = """
import sys, __main__
print(__name__, __file__, __main__.__file__, sys.argv, sys.path[0])
sys.exit(3)
"""
CHILD = """
import multiprocessing
from numba import cuda
from kernels import doubled

def work():
    return doubled(), cuda.get_current_device().name

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(work(), pool.apply_async(work).get(100))
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)

    def run(*arguments, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        command = [sys.executable, "-W", "ignore", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("program", [["itself.py"], ["-m", "itself"]])
def test_a_program_sees_what_python_would_give_it(python, program):
    arguments = [*program, "--gpu", "mine", "-h", "--", "-m"]
    expected = python(*arguments, itself=ITSELF)
    ran = python("-m", "warplab", "run", *arguments)
    assert (ran.returncode, ran.stdout) == (3, expected.stdout)
    assert ran.stderr.startswith("warplab: emulating the T4")


def test_kernels_run_in_the_program_and_in_its_children(python):
    ran = python("-m", "warplab", "run", "--gpu", "A100", "child.py", child=CHILD)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("([0.0, 2.0, 4.0, 6.0], 'A100 (emulated)')") == 2


def test_a_fault_is_short(python):
    ran = python("-m", "warplab", "run", "bad.py", bad="import kernels\nkernels.doubled(5)")
    assert ran.returncode == 1 and "Traceback" not in ran.stderr
    assert "OutOfBoundsError: " in ran.stderr and "x[cuda.grid(1)] *= 2" in ran.stderr


def test_the_programs_own_error_has_pythons_traceback(python):
    expected = python("bad.py", bad="int('x')")
    ran = python("-m", "warplab", "run", "bad.py")
    assert ran.returncode == 1 and ran.stderr.partition("\n")[2] == expected.stderr


@pytest.mark.parametrize("program", [["absent.py"], ["-m", "absent"]])
def test_a_missing_program_gets_one_line(python, program):
    ran = python("-m", "warplab", "run", *program)
    (line,) = [line for line in ran.stderr.splitlines() if "emulating" not in line]
    assert ran.returncode != 0 and line.startswith("warplab: ") and "absent" in line


def test_pytest_finds_the_faulty_kernel(python):
    tests = "def test_good(): assert doubled() == [0, 2, 4, 6]\ndef test_bad(): doubled(5)"
    files = {"conftest": "import kernels", "test_it": f"from kernels import doubled\n{tests}"}
    ran = python("-m", "pytest", "--warplab", "--warplab-gpu", "L4", **files)
    for expected in ("emulating the L4", "OutOfBoundsError", "1 failed, 1 passed"):
        assert expected in ran.stdout


def test_pytest_without_the_option_loads_nothing(python):
    test = """import sys
def test():
    assert "warplab_pytest" in sys.modules and not {"warplab", "numba"} & set(sys.modules)"""
    assert "1 passed" in python("-m", "pytest", test_it=test).stdout


def test_pytest_refuses_an_unknown_gpu(python):
    ran = python("-m", "pytest", "--warplab", "--warplab-gpu=abacus")
    assert ran.returncode == pytest.ExitCode.USAGE_ERROR and "abacus" in ran.stderr
