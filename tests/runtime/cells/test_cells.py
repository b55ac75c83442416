"""%%cuda cells, in a real IPython shell."""

import sys

import numpy as np
import pytest

import warplab as wl
from support.kernels.whole_program import SOURCE
from support.shell import open_notebook
from warplab.definitions.cuda_cells import kernels_in, read_cell
from warplab.runtime.cells import cell, program

KERNELS = """

%%cuda -c "-DSTEP=$step"
__global__ void add(float* x) { x[threadIdx.x] += STEP; }
template <int N> __global__ void fill(float* x) { x[threadIdx.x] = N; }
"""


@pytest.fixture
def screen(request, tmp_path, monkeypatch):
    with open_notebook(getattr(request, "param", "jupyterlab"), tmp_path, monkeypatch) as screen:
        screen.run("setup", "wl.setup(backend='emulator'); step = 2; x = np.ones(4, np.float32)")
        yield screen
    for remembered in (cell.default_options, program.shared_files):
        remembered.clear()


def test_kernels_become_callables_whose_faults_have_the_cells_lines(screen):
    screen.run("kernels", KERNELS)
    x = screen.run("use", "fill.of(5)((1,), (4,), (x,)); add((1,), (4,), (x,)); x")
    assert x.tolist() == [7] * 4
    with pytest.raises(wl.OutOfBoundsError, match=r"line 4 +__global__ void add"):
        screen.run("beyond", "add((1,), (5,), (x,))")
    with pytest.raises(wl.CompileError, match=r"line 4 +__global__ void add.*oops"):
        screen.edit("kernels", "STEP; ", "oops; ")
    with pytest.raises(wl.CompileError):
        screen.run("use")


@pytest.mark.parametrize("screen", ["jupyterlab", "colab", "terminal"], indirect=True)
def test_what_was_made_from_an_edited_cell_is_out_of_date(screen):
    screen.run("text", "%%cuda --source TEXT\n__global__ void one(float* x) { x[0] = 1; }")
    screen.run("kernel", "one = wl.RawKernel(TEXT, 'one')")
    screen.run("timing", "wl.bench(lambda x: one((1,), (1,), (x,)), x)")
    screen.edit("text", "= 1", "= 2")
    with pytest.raises(wl.OutOfDateError, match="TEXT has changed since one was made"):
        screen.run("timing")


@pytest.mark.slow
def test_a_program_runs_and_a_fault_fails_its_cell_on_the_cells_line(screen, capsys):
    capsys.readouterr()
    screen.run("program", f"%%cuda --name squares --args 4\n{SOURCE}")
    assert capsys.readouterr() == ("sum = 14\n", "")
    screen.run("again", "squares(2, stdin='3 4', profile=True)")
    printed = "".join(capsys.readouterr())
    assert "sum = 25" in printed and "predicted" in printed
    with pytest.raises(wl.CellError, match="status 1"):
        screen.edit("program", "if (i < n) x", "x")
    printed = "".join(capsys.readouterr())
    assert "line 9   x[i] *= x[i];" in printed and "Traceback" not in printed


@pytest.mark.slow
def test_nvcc4jupyters_groups_and_defaults(screen, capsys):
    screen.run("load", "%load_ext nvcc4jupyter\nfrom nvcc4jupyter import set_defaults")
    screen.run("flags", "set_defaults(compiler_args='-DBASE=40')")
    screen.run("header", '%%cuda_group_save -g shared -n "two.h"\nconst int TWO = 2;')
    main = '#include <cstdio>\n#include "two.h"\nint main() { printf("%d", BASE + TWO); abort(); }'
    screen.run("main", f"%%cuda_group_save --group g --name main.cu\n{main}")
    with pytest.raises(wl.CellError, match="status 134"):
        screen.run("run", '%cuda_group_run -g "g"')
    printed = capsys.readouterr()
    assert "42" in printed.out and "SIGABRT" in printed.err
    screen.run("delete", "%cuda_group_delete -g g")
    with pytest.raises(wl.CellError, match="the group 'g' has no source"):
        screen.run("run")


def test_the_older_plugins_cells_and_empty_ones(screen, tmp_path, capsys):
    screen.run("load", "%load_ext nvcc_plugin\n%load_ext warplab")
    screen.run("saved", "%%cuda --name add.cu\nint main() {}")
    assert (tmp_path / "src/add.cu").read_text() == "\nint main() {}\n"
    screen.run("stub", "%%cu --name answer\n// int main() {}")
    assert "no main function yet" in capsys.readouterr().out
    assert "nvcc4jupyter" in sys.modules


def test_a_script_gets_the_same_values():
    first, second = wl.cuda_cell(r"""%%cuda
namespace a { __global__ void first(int* x) { *x = 1; } }
extern "C" __global__ void __launch_bounds__(32) second(int* x) { *x += 2; }
""")
    first((1,), (1,), (x := np.zeros(1, np.int32),))
    second((1,), (1,), (x,))
    assert x[0] == 3


def test_only_real_kernels_are_found():
    code = """// __global__ void a() {}
    #define K(n) __global__ void n() {}
    namespace x::y { namespace { struct S {}; static __global__ void pass() {} } }
    __global__ __launch_bounds__(f(2), 1) void b() { printf("__global__ void c() { int main("); }"""
    assert kernels_in(code) == {"pass_": "x::y::pass", "b": "b"}
    assert read_cell(f"%%cuda\n{code}").kind == "kernels"


def test_options_as_nvcc4jupyter_takes_them():
    options = read_cell('%%cuda -p -c "-O3" -l nsys -a --section SpeedOfLight\n').options
    wanted = {"compiler-args": "-O3", "profiler-args": "--section SpeedOfLight"}
    assert options == {"profile": "", "profiler": "nsys", **wanted}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cuda -O3", 'Give nvcc its flags as -c "-O3"'),
        ("cuda --args", "needs a value"),
        ("cuda --args '1", "never closed"),
        ("cuda --name 3d", "cannot be the name"),
        ("cuda --profile", "has no main function"),
        ("cuda_group_save -n a.cu", "needs --group"),
        ("cuda_group_save -g g -n ../a.cu", "not the name of a source"),
    ],
)
def test_a_wrong_option_is_named(line, message):
    with pytest.raises(wl.CellError, match=message):
        wl.cuda_cell(f"%%{line}\n")
