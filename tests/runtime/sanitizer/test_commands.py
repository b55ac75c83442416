"""--keep-going, for `warplab run` and for pytest."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

import warplab as wl
from support.kernels.whole_program import SOURCE, SQUARES
from warplab.runtime.cells.program import Program

pytestmark = pytest.mark.slow

KERNELS = """import numpy as np
from numba import cuda

@cuda.jit
def spill(x):
    x[cuda.grid(1)] = 1

def filled():
    spill[1, 8](x := np.zeros(4))
    return x.sum()
"""
PARENT = """import os, subprocess, sys, kernels
subprocess.run([sys.executable, "-c", "import kernels; kernels.filled()"], check=True)
print(kernels.filled(), flush=True)
os._exit(0)
"""
PROGRAM = """#include <cstdio>
__global__ void largest(int* best, int step) {
    if ((int)threadIdx.x > best[0]) atomicMax(best, (int)threadIdx.x);
    if (step) best[1 + threadIdx.x * step] = 1;
}
int main(int count, char**) {
    int *best, result;
    cudaMalloc(&best, 8);
    for (int i = 0; i < 5; ++i) {
        cudaMemset(best, 0, 8);
        largest<<<1, 64>>>(best, count - 1);
    }
    cudaMemcpy(&result, best, 4, cudaMemcpyDeviceToHost);
    printf("%d\\n", result);
}
"""


@pytest.fixture
def run(tmp_path):
    tests = "import kernels\ndef test_it(): assert kernels.filled() == 4"
    texts = {"kernels.py": KERNELS, "parent.py": PARENT, "a.cu": PROGRAM, "test_it.py": tests}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)

    def run(words):
        command = [sys.executable, "-W", "ignore", "-m", *words.split()]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        print(ran.stdout, ran.stderr)
        return ran, json.loads((tmp_path / "r.json").read_text())

    return run


def test_a_script_and_its_child(run):
    ran, report = run("warplab run --keep-going --report r.json parent.py")
    assert (ran.returncode, ran.stdout, ran.stderr.count("OutOfBoundsError: ")) == (1, "4.0\n", 1)
    assert [(f["count"], f["lines"][0]["line"]) for f in report["faults"]] == [(2, 6)]


@pytest.mark.parametrize(("argument", "counts"), [("", []), ("spill", [5])])
def test_a_cpp_program_with_an_accepted_race(run, argument, counts):
    ran, report = run(f"warplab run --report r.json --accept-race a.cu:3 a.cu {argument}")
    assert (ran.returncode, ran.stdout) == (len(counts), "63\n")
    assert [fault["count"] for fault in report["faults"]] == counts
    assert [(r["count"], r["accepted_by"]) for r in report["accepted_races"]] == [(5, ["a.cu:3"])]


def test_the_check_of_a_program_accepts_no_race():
    racing = SOURCE.replace("x[i] *= x[i];", "x[i] *= x[i] + (x[0] < 0);  // warplab: accept race")
    exercise = replace(SQUARES, must_report=(), needs_kernels=False)
    with wl.keep_going():
        assert "RaceError" in str(exercise.judge(Program({"cell.cu": racing})))


def test_pytest(run):
    ran, report = run("pytest --warplab --keep-going --warplab-report r.json")
    assert ran.returncode == 1 and "1 passed" in ran.stdout and "x[4]" in ran.stdout
    assert [fault["test"] for fault in report["faults"]] == ["test_it.py::test_it"]
