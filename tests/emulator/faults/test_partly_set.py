"""Words of which only some bits were written."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import cpp, fault, run_cpp

STRUCTS = [
    "struct S { char a; int b; };",
    "struct S { short a; double b; };",
    "struct S { int a; long long b; };",
    "struct S { double a; char b; };",
    "struct __align__(16) S { int a; int b; };",
    "struct __align__(8) S { char a; short b; };",
    "struct S { unsigned a : 7; unsigned b : 6; };",
]
PLACES = {
    "shared": "__shared__ S s[8]; FILL(s[t], t); __syncthreads();\nout[t] = s[7 - t];",
    "local": "S s[8];\n#pragma unroll 1\nfor (int i = 0; i < blockDim.x; i++) { FILL(s[i], i); }\n"
    "out[t] = s[7 - t];",
    "registers": "S s; FILL(s, 7 - t); out[t] = s;",
}


def copy_structs(struct, body, fill):
    """Copies eight structs to global memory, and reads their fields in a second launch."""
    before, memory = f"{struct}\n#define FILL(s, i) {fill}", cuda.device_array(128, np.uint8)
    cpp(f"int t = threadIdx.x; {body}", "S* out", before)((1,), (8,), (memory,))
    read = cpp("int t = threadIdx.x; y[t] = in[t].a + 100 * in[t].b;", "S* in, int* y", before)
    read((1,), (8,), (memory, y := np.zeros(8, np.int32)))
    return y


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("struct", STRUCTS)
def test_padding_may_be_copied_but_a_forgotten_field_is_found(struct, place):
    y = copy_structs(struct, PLACES[place], "s.a = i; s.b = 2")
    assert (y == 207 - np.arange(8)).all()
    if place != "registers":
        fault(wl.UninitializedError, lambda: copy_structs(struct, PLACES[place], "s.a = i"))


def test_the_unset_part_of_a_copied_vector_stays_unset():
    body = """__shared__ float4 s[8]; int t = threadIdx.x;
        s[t].x = s[t].y = s[t].z = t; __syncthreads();
        float4 v = s[7 - t]; CHANGE; ((float4*)y)[t] = v;"""
    y = cuda.to_device(np.zeros((8, 4), np.float32))
    cpp(body.replace("CHANGE", "v.x *= 2"), "float* y")((1,), (8,), (y,))
    assert (y.copy_to_host()[:, 2] == np.arange(8)[::-1]).all()
    assert np.isnan(y.copy_to_host()[:, 3]).all()
    faulty = cpp(body.replace("CHANGE", "v.w *= 2"), "float* y")
    fault(wl.UninitializedError, lambda: faulty((1,), (8,), (y,)), "s[7]")


@pytest.mark.parametrize("value", ["pair", "__hmul2(pair, __float2half2_rn(1))"])
def test_only_the_written_half_of_a_pair_may_be_used(value):
    body = f"""__shared__ __align__(4) half s[128]; s[2 * t] = t; __syncthreads();
        half2 pair = ((half2*)s)[63 - t];
        y[t] = __WHICH2float({value});"""
    before = "#include <cuda_fp16.h>"
    faulty = body.replace("WHICH", "high")
    fault(wl.UninitializedError, lambda: run_cpp(faulty, before=before), "pair = ")
    assert (run_cpp(body.replace("WHICH", "low"), before=before)[1] == np.arange(64)[::-1]).all()


@pytest.mark.parametrize("use", ["y[t] = FIELD;", "if (FIELD == -2) y[t] = -2;"])
def test_only_the_written_bit_fields_may_be_used(use):
    body = """struct Bits { int low : 3, middle : 4, high : 9; }; __shared__ Bits s[64];
        s[t].middle = x[0] - 3; __syncthreads();\n"""
    for field in ("low", "high"):
        faulty = body + use.replace("FIELD", f"s[63 - t].{field}")
        fault(wl.UninitializedError, lambda faulty=faulty: run_cpp(faulty, 2), "nothing has")
    assert (run_cpp(body + use.replace("FIELD", "s[63 - t].middle"), 2)[1][:64] == -2).all()


@pytest.mark.parametrize("value", ["v & 255", "v << 8", "(unsigned char)v", "v | 1", "1 << v"])
def test_a_few_unset_bits_spoil_a_result(value):
    body = f"""__shared__ int s[64]; if (t < SET) s[t] = 1; __syncthreads();
        int v = s[63 - t];
        y[t] = {value};"""
    fault(wl.UninitializedError, lambda: run_cpp(body.replace("SET", "63")), "s[63]")
    assert run_cpp(body.replace("SET", "64"))[1].all()


def test_printing_an_unset_value(capsys):
    body = """__shared__ float s[4]; if (t < SET) s[t] = t; __syncthreads();
        float v = s[3 - t];
        printf("%d %.0f,", t, v);"""
    run_cpp(body.replace("SET", "4"), threads=4)
    assert capsys.readouterr().out == "0 3,1 2,2 1,3 0,"
    faulty = body.replace("SET", "3")
    fault(wl.UninitializedError, lambda: run_cpp(faulty, threads=4), "s[3]", "v = s[", "printed at")
