import numpy as np
import pytest
from numba import cuda, float32

from warplab.compiler import nvidia
from warplab.compiler.sass import disassemble
from warplab.errors import CompileError
from warplab.numba_bridge import annotations
from warplab.numba_bridge.compiling import compile_numba, rebuild_numba
from warplab.ptx.parser import parse

ARGUMENTS = (float32[:, ::1], float32[::1])


@cuda.jit
def row_sums(A, out):
    tile, t = cuda.shared.array((32, 8), float32), cuda.threadIdx.x
    for k in range(8):
        tile[t, k] = A[t, k]
    cuda.syncthreads()
    total = float32(0)
    for k in range(8):
        total += tile[31 - t, k]
    out[t] = total


def test_the_untouched_build_is_numbas_own():
    lto, _ = cuda.compile(
        row_sums.py_func, ARGUMENTS, device=False, abi="numba", cc=(7, 5), output="ltoir"
    )
    (theirs,) = disassemble(nvidia.link_cubin([lto], "75", [])[0]).values()
    (ours,) = disassemble(compile_numba(row_sums, ARGUMENTS, (7, 5)).build.cubin).values()
    assert [i.spelling for i in ours] == [i.spelling for i in theirs]


def test_resources_and_lines():
    kernel = compile_numba(row_sums, ARGUMENTS, (7, 5))
    assert kernel.shared_bytes == 32 * 8 * 4 and 0 < kernel.registers < 64
    assert "checkindex" in kernel.build.checked_ptx and "checkindex" not in kernel.build.ptx
    by_line = {i.ptx_line: i for i in parse(kernel.build.ptx).functions[kernel.entry].body}
    lines = {"LDG": "= A[t, k]", "LDS": "total += tile[31 - t, k]", "STG": "out[t] = total"}
    accesses = [i for i in disassemble(kernel.build.cubin)[kernel.entry] if i.opcode in lines]
    assert {access.opcode for access in accesses} == set(lines)
    for access in accesses:
        assert by_line[access.ptx_line].opcode in ("ld", "st")
        assert kernel.source.quote(by_line[access.ptx_line]).endswith(lines[access.opcode])


def test_the_cache_sees_constants_and_device_functions():
    def result(constant, function):
        device_function = cuda.jit(function, device=True)

        @cuda.jit
        def kernel(x):
            x[0] = device_function(constant)

        kernel[1, 1](x := np.zeros(1))
        return x[0]

    def double(value):
        return 2 * value

    assert [result(1, double), result(2, double), result(2, lambda v: -v)] == [2, 4, -2]


CELLS = [
    "import numpy as np, warplab as wl\nfrom numba import cuda\nwl.setup(backend='emulator')",
    "@cuda.jit(device=True)\ndef get(x, i):\n    return x[i]",
    "@cuda.jit\ndef kernel(x, i):\n    s = cuda.shared.array(1, np.float64)\n"
    "    s[0] = get(x, i)\n    x[0] = s[0]",
    "kernel[1, 1](np.zeros(2), 2)",
    "kernel[1, 1](np.zeros(2), 0.5)",
    "kernel[0, 1](np.zeros(2), 1)",
    "x = np.arange(2.0)\nkernel[1, 1](x, 1)\nprint(x)",
]


def test_a_notebook_shows_short_errors_and_a_new_one_hits_the_cache(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("WARPLAB_CACHE", str(tmp_path))

    def run(cells):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        return nbclient.NotebookClient(notebook, allow_errors=True).execute().cells

    def printed(cell):
        """A slow first launch also shows a progress bar, on stderr."""
        return [output.text for output in cell.outputs if output.name == "stdout"]

    *_, bounds, typing, launch, last = run(CELLS)
    for cell, line in [(bounds, "return x[i]"), (typing, "return x[i]"), (launch, "kernel[0, 1]")]:
        (shown,) = cell.outputs[-1].traceback
        assert line in shown
    assert printed(last) == ["[1. 1.]\n"]

    entries = {entry: entry.stat().st_ino for entry in tmp_path.iterdir()}
    other_kernel = "cuda.jit(lambda x: None, device=True)"
    assert printed(run([CELLS[0], other_kernel, *CELLS[1:3], CELLS[-1]])[-1]) == printed(last)
    assert entries and entries == {entry: entry.stat().st_ino for entry in tmp_path.iterdir()}


def test_an_emulated_launch_leaves_numbas_own_helpers_fit_to_link():
    def scaled(out, a, b):
        out[0] = cuda.fp16.hmul(a, b) * abs(a)

    cuda.jit(scaled)[1, 1](out := np.zeros(1, np.float16), np.float16(-2), np.float16(3))
    assert out[0] == -12
    half = cuda.types.float16
    (ptx,) = cuda.jit((half[:], half, half), lto=True)(scaled).inspect_lto_ptx().values()
    assert "mul.f16" in ptx


def test_a_check_that_older_llvmlite_wrote_on_two_lines_is_removed_whole():
    check = '  call void asm sideeffect "checkindex.i.x41 $0, $1;", "l,l"'
    operands, rest = '(i64 %".38", i64 %".48"), !dbg !60\n', "  ret void\n"
    for ir in (f"{check}\n{operands}{rest}", f"{check}{operands}{rest}"):
        joined = annotations.with_checks_on_one_line(ir)
        annotations.require_plain_checks(joined)
        assert annotations.without_checks(joined) == rest


def test_ir_that_nvvm_refuses_is_a_compile_error():
    origin = compile_numba(row_sums, ARGUMENTS, (7, 5)).origin
    with pytest.raises(CompileError, match="INVALID_IR"):
        rebuild_numba("row_sums", {**origin, "modules": ["no such instruction"]}, (7, 5))
