"""The same C++, built by NVRTC for the emulator and by g++ for this machine."""

import ctypes
import random
import shutil
import subprocess

import numpy as np
import pytest

from support.kernels import random_programs
from support.kernels.small_kernels import (
    C_TYPES,
    assert_identical,
    evaluate,
    random_floats,
    random_integers,
)

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")

THREADS = 192
SEEDS = (1, 2)


def on_host(folder, functions, count, inputs):
    type_ = C_TYPES[inputs[0].dtype]
    calls = "".join(f"out[{n * THREADS} + t] = f{n}(a[t], b[t], c[t]);" for n in range(count))
    source = f"""#include <math.h>
    #define FUNCTION static inline
    #define NOT_INLINED static
    {functions}
    extern "C" void run({type_}* out, {type_}* a, {type_}* b, {type_}* c) {{
        for (int t = 0; t < {THREADS}; t++) {{ {calls} }}
    }}"""
    library = folder / "functions.so"
    command = ["g++", "-w", "-shared", "-fPIC", "-ffp-contract=off", "-xc++", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    results = np.zeros((count, THREADS), inputs[0].dtype)
    ctypes.CDLL(str(library)).run(*(ctypes.c_void_p(x.ctypes.data) for x in (results, *inputs)))
    return results


def compare(folder, bodies, inputs, not_inlined=0):
    """Each body is that of a function of a, b and c. Returns both machines' results."""
    type_ = C_TYPES[inputs[0].dtype]
    functions = random_programs.HELPERS + "\n".join(
        f"{'NOT_INLINED' if n < not_inlined else 'FUNCTION'} {type_} f{n}"
        f"({type_} a, {type_} b, {type_} c) {{ {body} }}"
        for n, body in enumerate(bodies)
    )
    emulated = evaluate(
        [f"f{n}(a, b, c)" for n in range(len(bodies))],
        inputs[0].dtype,
        prelude="#define FUNCTION __device__\n#define NOT_INLINED __device__ __noinline__\n"
        + functions,
        options=("-fmad=false",),
        block=THREADS // 3,
        **dict(zip("abc", inputs, strict=True)),
    )
    return zip(
        bodies, emulated.values(), on_host(folder, functions, len(bodies), inputs), strict=True
    )


def integer_inputs(seed):
    rng = np.random.default_rng(seed)
    return [random_integers(rng, np.int64, THREADS).view(np.uint64) for _ in "abc"]


@pytest.mark.parametrize("seed", SEEDS)
def test_integer_expressions(tmp_path, seed):
    rng = random.Random(seed)
    bodies = [f"return {random_programs.integer_expression(rng, 3)};" for _ in range(100)]
    for body, emulated, expected in compare(tmp_path, bodies, integer_inputs(seed)):
        assert_identical(emulated, expected, body)


@pytest.mark.parametrize("seed", SEEDS)
def test_floating_point_expressions(tmp_path, seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    # Modest exponents keep clear of subnormal floats, which the GPU flushes and the host does not.
    inputs = [random_floats(numbers, np.float64, THREADS, exponents=6) for _ in "abc"]
    bodies = [f"return {random_programs.float_expression(rng, 3)};" for _ in range(60)]
    for body, emulated, expected in compare(tmp_path, bodies, inputs):
        assert_identical(emulated, expected, body)


@pytest.mark.parametrize("seed", SEEDS)
def test_control_flow(tmp_path, seed):
    rng, callees = random.Random(seed), ("f0", "f1")
    bodies = [
        "u64 kept[4] = {a, b, c, 1};"
        + random_programs.statements(rng, 3 if n > 1 else 1, callees=callees[:n])
        + "return a + 3 * b + 5 * c + kept[a % 4];"
        for n in range(8)
    ]
    for body, emulated, expected in compare(tmp_path, bodies, integer_inputs(seed), len(callees)):
        assert_identical(emulated, expected, body)
