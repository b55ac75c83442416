"""A whole program behaves as its real binary would, from the command line and as a child."""

import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.manual_pages import Page
from support.notebooks import ROOT
from warplab.compiler.programs import command_line, program
from warplab.hardware import find_gpu
from warplab.runtime.frontends.program_process import run_in_child

pytestmark = pytest.mark.slow

MAIN = r"""#include <cstdio>
#include <cstdlib>
#include <omp.h>
#include <unistd.h>
__device__ int scaled(const int* x, int i);
int opterr = 7;  // libc has one too
__global__ void scale(int* x, int i) { x[0] = scaled(x, i); }
int main(int count, char** words) {
    int unused;
    if (words[1][0] == 'w') { printf("%d\n", getpid()); fflush(stdout); for (;;) sleep(1); }
    if (words[1][0] == 'c') { printf("last words\n"); *(volatile int*)8 = 1; }
    int n = 21, *x;
    scanf("%d", &n);
    cudaMalloc(&x, 4);
    cudaMemcpy(x, &n, 4, cudaMemcpyHostToDevice);
    scale<<<1, 1>>>(x, atoi(words[1]));
    cudaMemcpy(&n, x, 4, cudaMemcpyDeviceToHost);
    printf("%s %s: %d %d %d\n", words[0], words[count - 1], n, opterr, omp_get_num_threads());
    return 3;
}
"""
OTHER = "__device__ int scaled(const int* x, int i) {\n    return FACTOR * x[i];\n}\n"
BUILD = ["-O3", "-rdc=true", "main.cu", "other.cu", "-DFACTOR=2", "-fopenmp", "-lm", "-o", "app"]
RUN = [sys.executable, "-m", "warplab", "run", *BUILD]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    (folder / "main.cu").write_text(MAIN)
    (folder / "other.cu").write_text(OTHER)
    return folder


def test_input_output_arguments_and_status(folder):
    run = subprocess.run([*RUN, "0", "a b"], cwd=folder, input="5", capture_output=True, text=True)
    assert (run.stdout, run.returncode) == ("./app a b: 10 7 1\n", 3), run.stderr
    assert 'warning: variable "unused"' in run.stderr and "Emulating:" not in run.stderr
    assert sorted(os.listdir(folder)) == ["main.cu", "other.cu"]


def test_ctrl_c_ends_it_as_it_would_the_binary(folder):
    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*RUN, "wait"], cwd=folder, preexec_fn=as_in_a_terminal, **pipes) as run:
        try:
            assert int(run.stdout.readline()) == run.pid
            run.send_signal(signal.SIGINT)
            assert run.wait(30) == -signal.SIGINT
        finally:
            run.kill()


def test_a_fault_names_the_file(folder, capsys):
    assert run_in_child([*BUILD, "1"], "A100", folder=folder) == 1
    said = capsys.readouterr().err
    assert "A100" in said and "OutOfBoundsError" in said and "FACTOR * x[i];  (other.cu)" in said


def test_a_crash_ends_only_the_child_and_loses_no_output(folder, capsys):
    assert run_in_child([*BUILD, "crash"], folder=folder) == 128 + signal.SIGSEGV
    printed, said = capsys.readouterr()
    assert printed == "last words\n" and "null pointer" in said and "line 11 " in said


def test_the_stop_button_kills_the_child(folder):
    class Impatient(io.StringIO):
        def flush(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_in_child([*BUILD, "wait"], folder=folder, stdout=(printed := Impatient()))
    assert not psutil.pid_exists(int(printed.getvalue()))


def test_a_build_for_a_gpu_has_nvidias_runtime_in_it(folder, monkeypatch):
    monkeypatch.chdir(folder)
    executable, _ = program.build_for_gpu(command_line.parse(BUILD), find_gpu("T4"))
    assert b"libcuda.so" in executable.read_bytes()
    assert "libcudart" not in subprocess.check_output(["ldd", executable], text=True)
    run = subprocess.run([executable, "0"], input="5", capture_output=True, text=True)
    assert run.returncode == 3


def test_with_no_gpu_a_real_run_is_refused(folder, capsys):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert run_in_child(BUILD, on_real_gpu=True, folder=folder, environment=hidden) == 2
    assert "--real-gpu needs a GPU, but" in capsys.readouterr().err


def test_on_a_real_gpu(folder, real_gpu, capsys):
    assert run_in_child([*BUILD, "0"], on_real_gpu=True, folder=folder) == 3
    assert capsys.readouterr().out == "./app 0: 42 7 1\n"


def test_the_manuals_first_program(tmp_path, capsys):
    page = Page(ROOT / "docs/programs.md")
    (tmp_path / "vector_add.cu").write_text(page.examples("cpp")[0].code)
    example = page.examples("sh")[0]
    assert run_in_child(example.code.split()[2:], folder=tmp_path) == 0
    printed, said = capsys.readouterr()
    assert said + printed == example.output


def test_thrust_and_cub_give_right_values_and_no_fault(capsys):
    """The size is several tiles, so blocks wait for those before them."""
    names = ["transform", "reduce", "scan", "radix_sort", "merge_sort", "select", "histogram"]
    status = run_in_child([Path(__file__).with_name("device_algorithms.cu"), "12001", *names])
    printed, said = capsys.readouterr()
    assert (status, printed) == (0, "".join(f"{name} right\n" for name in names)), said
