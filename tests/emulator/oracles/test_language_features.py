"""C++ as people write it: calls, structs, every kind of memory, printf and assert."""

import ctypes
import math

import numpy as np
import pytest

import warplab as wl
from support.kernels.small_kernels import assert_all_identical, evaluate, run

T = np.arange(96, dtype=np.int32)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_recursion_to_a_different_depth_in_each_thread():
    prelude = """
    __device__ __noinline__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
    __device__ __noinline__ void count(int n, int* total) {
        int mine[2] = {n, n};
        if (n) count(n - 1, mine + n % 2);
        *total += mine[0] + mine[1];
    }"""
    expected = {
        "fib(x % 9)": [fibonacci(x % 9) for x in T],
        "[&] { int total = 0; count(x % 7, &total); return total; }()": T % 7 * (T % 7 + 1),
    }
    assert_all_identical(expected, "i4", prelude=prelude, block=32, x=T)


def test_endless_recursion_is_a_fault():
    prelude = "__device__ __noinline__ int f(int n) { return n < 0 ? 0 : f(n + 1) % 7 + n; }"
    with pytest.raises(wl.KernelError, match="deep"):
        evaluate(["f(x)"], "i4", prelude=prelude, x=T)


def test_function_pointers_and_virtual_functions():
    prelude = """
    __device__ int twice(int x) { return 2 * x; }
    __device__ int square(int x) { return x * x; }
    __device__ int negate(int x) { return -x; }
    __device__ int (*table[])(int) = {twice, square, negate};
    struct Shape { int side; __device__ virtual int size() { return side; } };
    struct Cube : Shape { __device__ int size() override { return side * side * side; } };
    __device__ __noinline__ int size_of(Shape* shape) { return shape->size(); }
    __device__ int either(int x) {
        Shape line; Cube cube; line.side = cube.side = x;
        return size_of(x % 2 ? &cube : &line);
    }"""
    expected = {
        "table[x % 3](x)": np.choose(T % 3, [2 * T, T * T, -T]),
        "either(x)": np.where(T % 2, T**3, T),
    }
    assert_all_identical(expected, "i4", prelude=prelude, block=48, x=T)


def test_a_function_pointer_can_be_stored_by_one_kernel_and_called_by_another():
    source = """
    __device__ int (*chosen)(int);
    __device__ int triple(int x) { return 3 * x; }
    extern "C" __global__ void choose() { chosen = triple; }
    extern "C" __global__ void use(int* x) { x[threadIdx.x] = chosen(x[threadIdx.x]); }"""
    x, use = T.copy(), wl.RawKernel(source, "use")
    with pytest.raises(wl.OutOfBoundsError, match="pointer to no function"):
        use((1,), (len(x),), (x,))
    wl.RawKernel(source, "choose")((1,), (1,), ())
    use((1,), (len(x),), (x,))
    np.testing.assert_array_equal(x, 3 * T)


def test_structs_and_small_types_are_passed_and_returned():
    prelude = """
    struct Mixed { char tag; double weight; short parts[3]; float3 place; };
    __device__ __noinline__ Mixed make(int x) {
        return {char(-x), x / 4.0, {short(x), short(2 * x), short(-3 * x)}, {1, float(x), 3}};
    }
    __device__ __noinline__ double read(Mixed m, int i) {
        m.parts[i] += 1;
        return m.tag + m.weight + m.parts[i] + m.place.y;
    }
    template <class Small> __device__ __noinline__ Small narrow(Small x, bool flip) {
        return flip ? -x : x;
    }
    __device__ __noinline__ int4 turn(int4 v) { return {v.y, v.z, v.w, v.x}; }"""
    expected = {
        "read(make(x), x % 3)": T / 4 + np.choose(T % 3, [T, 2 * T, -3 * T]) + 1,
        "narrow<signed char>(x * 3, x & 1)": np.where(T & 1, -3 * T, 3 * T).astype("i1"),
        "narrow<unsigned short>(x, true)": (-T).astype("u2"),
        "turn(make_int4(1, 2, x, 4)).y": T,
    }
    assert_all_identical(expected, "f8", prelude=prelude, x=T)


def test_a_struct_argument_can_be_indexed_and_pointed_to():
    source = """
    struct Table { short offset; int values[5]; };
    __device__ __noinline__ int at(const Table& table, int i) { return table.values[i]; }
    extern "C" __global__ void kernel(Table table, const __grid_constant__ Table fixed, int* out) {
        int t = threadIdx.x;
        out[t] = table.values[t % 5] + table.offset + at(fixed, t % 3);
    }"""
    table = np.array([(-7, [3, 1, 4, 15, 9])], np.dtype([("", "i2"), ("v", "i4", 5)], align=True))
    out = np.zeros_like(T)
    wl.RawKernel(source, "kernel")((1,), (len(T),), (table, table, out))
    np.testing.assert_array_equal(out, table["v"][0, T % 5] - 7 + table["v"][0, T % 3])


def test_variables_of_the_module_have_their_initial_values():
    prelude = """
    __constant__ float weights[5] = {0.5f, -1.5f, 2};
    __constant__ double scale = -0.25;
    __device__ short grid[2][2] = {{1, -2}, {-3, 4}};
    __device__ short* corner = &grid[1][0];
    __device__ const float* second = weights + 1;
    __device__ const char* words[] = {"ab", "cd"};
    struct __attribute__((packed)) Odd { char tag; short* to; };
    __device__ Odd odd = {1, &grid[0][1]};
    struct Entry { int key; short* to; float weight; };
    __device__ Entry entries[2] = {{5, grid[0], 1.5f}, {-6, grid[1], 2.5f}};
    __device__ int zeros[4];"""
    expected = {
        "weights[x % 5] * scale": np.array([0.5, -1.5, 2, 0, 0])[T % 5] * -0.25,
        "corner[x % 2]": np.where(T % 2, 4, -3),
        "*second": -1.5,
        "words[x % 2][1]": np.where(T % 2, ord("d"), ord("b")),
        "*odd.to": -2,
        "entries[x % 2].key * *entries[x % 2].to * entries[x % 2].weight": np.where(T % 2, 45, 7.5),
        "zeros[x % 4]": 0,
    }
    assert_all_identical(expected, "f8", prelude=prelude, x=T)


def test_a_device_variable_lasts_from_one_launch_to_the_next():
    seen = np.zeros((2, 1), np.int32)
    for out in seen:
        run("if (t == 0) out[0] = launches++;", prelude="__device__ int launches = 4;", out=out)
    assert seen[1] == seen[0] + 1


def test_one_pointer_reaches_every_space():
    out = np.zeros((2, len(T)), np.int32)
    prelude = """
    __constant__ int fixed[1] = {-1};
    __device__ __noinline__ int read(const int* p) { return *p; }
    __device__ __noinline__ int space(const int* p) {
        return __isGlobal(p) + 2 * __isShared(p) + 4 * __isLocal(p) + 8 * __isConstant(p);
    }"""
    body = """
    extern __shared__ int dynamic[];
    __shared__ int fixed_size[48];
    int own = 3 * t;
    dynamic[threadIdx.x] = 2 * t, fixed_size[threadIdx.x] = 5 * t;
    const int* places[] = {in + t, dynamic + threadIdx.x, &own, fixed, fixed_size + threadIdx.x};
    out[t] = read(places[t % 5]), out[96 + t] = space(places[t % 5]);"""
    run(body, prelude=prelude, grid=2, block=48, shared=48 * 4, out=out, **{"in": T})
    np.testing.assert_array_equal(out[0], np.choose(T % 5, [T, 2 * T, 3 * T, -1, 5 * T]))
    np.testing.assert_array_equal(out[1], np.choose(T % 5, [1, 2, 4, 8, 2]))


def test_vector_types_and_a_sorted_local_array():
    values = np.random.default_rng(0).integers(-128, 128, (32, 16), dtype=np.int8)
    out = np.zeros((32, 16), np.float32)
    body = """
    union { int4 whole; signed char bytes[16]; char4 quads[4]; } v;
    v.whole = __ldg((int4*)values + t);
    for (int i = 1; i < 16; i++)
        for (int j = i; j > 0 && v.bytes[j - 1] > v.bytes[j]; j--) {
            signed char larger = v.bytes[j - 1]; v.bytes[j - 1] = v.bytes[j]; v.bytes[j] = larger;
        }
    for (int i = 0; i < 4; i++) {
        char4 q = v.quads[i];
        ((float4*)out)[4 * t + i] = make_float4(q.x, q.y, q.z, q.w);
    }"""
    run(body, values=values, out=out)
    np.testing.assert_array_equal(out, np.sort(values))


def test_a_loop_with_two_entrances_and_a_dense_switch():
    cases = "".join(f"case {n}: y = y * {n + 2} % 1009 + (x >> {n % 5}); break;" for n in range(40))
    prelude = f"""
    __device__ int tangled(int x) {{
        int steps = 0;
        if (x & 1) goto odd;
        even: x /= 2, steps += 1;
        odd: steps += 100;
        if (x > 2) {{ x -= 1; goto even; }}
        return steps;
    }}
    __device__ int table(int x) {{ int y = x; switch (x) {{ {cases} }} return y; }}"""

    def tangled(x):
        x, steps = (x, 100) if x & 1 else (x // 2, 101)
        while x > 2:
            x, steps = (x - 1) // 2, steps + 101
        return steps

    expected = {
        "tangled(x)": [tangled(x) for x in T],
        "table(x)": np.where(T < 40, T * (T + 2) % 1009 + (T >> T % 5), T),
    }
    assert_all_identical(expected, "i4", prelude=prelude, x=T)


def test_threads_come_together_again_after_a_loop_and_a_call():
    prelude = """
    __device__ __noinline__ int halve(int x) { while (x > 3) x /= 2; return x; }
    __device__ __noinline__ int neighbour(int x) { return __shfl_xor_sync(~0u, x, 1); }"""
    out = np.zeros((2, 32), np.int32)
    body = """
    int x = t % 3 ? halve(t) : t;
    out[t] = __popc(__activemask()) + 100 * x;
    out[32 + t] = t % 2 ? neighbour(t) + 100 : -neighbour(2 * t);"""
    run(body, prelude=prelude, out=out)
    lane = np.arange(32)
    halved = [x >> max(0, x.bit_length() - 2) if x % 3 else x for x in range(32)]
    np.testing.assert_array_equal(out[0], 32 + 100 * np.array(halved))
    np.testing.assert_array_equal(out[1], np.where(lane % 2, 2 * (lane ^ 1) + 100, -(lane ^ 1)))


PRINTS = [
    ("%d %5i|%-5d|%+d %05d % d", (-3, 42, 42, 7, -42, 5)),
    ("%u %x %#X %o %#o %#x", (-1, 255, 255, 8, 8, 0)),
    ("%hd %hu %hhd %c%3c %%", (70000, -1, 200, 65, 66)),
    ("%.3d %8.3d|%08.3d|%.0d|%+u", (5, -5, 5, 0, 5)),
    ("%d %lld %llx %lu", (1, -(2**40), 2**40, 2**41)),
    ("%f %.2e %g %10.3f %G %#.0f", (1.5, 12345.678, 1e-7, -2.25, 1e20, 3.0)),
    ("%f %08f %E", (math.inf, -math.inf, math.inf)),
    ("%a %A %.2a %a", (1.5, 0.3, 0.3, 0.0)),
    ("%s|%6s|%-6s|%.2s", ("one", "two", "six", "ten")),
    ("%*d|%*d|%.*f", (5, 1, -5, 2, 2, math.pi)),
    ("no values", ()),
]


def test_printf_agrees_with_the_c_library(capsys):
    def in_cpp(value):
        if isinstance(value, float) and math.isinf(value):
            return f"{math.copysign(1, value)} / zero"
        return f'"{value}"' if isinstance(value, str) else repr(value)

    def in_c(value):
        if isinstance(value, str):
            return value.encode()
        return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_longlong(value)

    expected, buffer = [], ctypes.create_string_buffer(200)
    for template, values in PRINTS:
        ctypes.CDLL(None).snprintf(buffer, len(buffer), template.encode(), *map(in_c, values))
        expected.append(buffer.value.decode())
    calls = (", ".join([f'"{template}\\n"', *map(in_cpp, values)]) for template, values in PRINTS)
    run("\n".join(f"printf({call});" for call in calls), block=1, zero=np.float64(0))
    assert capsys.readouterr().out.splitlines() == expected


def test_only_the_threads_that_reach_printf_print(capsys):
    run('if (t % 20 == 3) printf("%d:%.1f\\n", t, t / 2.0f);', grid=2)
    assert sorted(capsys.readouterr().out.split()) == sorted(
        f"{t}:{t / 2}" for t in range(3, 64, 20)
    )


def test_assert_names_the_thread_and_the_condition():
    run("assert(t < limit);", limit=np.int32(32))
    with pytest.raises(wl.KernelError, match=r"thread 20 fails assert\(t < limit\)"):
        run("assert(t < limit);", limit=np.int32(20))


@pytest.mark.parametrize(
    "statement",
    [
        "out[t] = tex2Dgather<int4>(cudaTextureObject_t(out[0]), t, t).x;",
        'asm("{ .shared .b32 x[4]; mov.u32 %0, x[1]; }" : "=r"(out[t]));',
        'asm volatile("pmevent 1;");',
        'asm volatile("mov.u32 %0, %%pm0;" : "=r"(out[t]));',
        'asm volatile("{ .reg .v2 .b32 v; mov.b32 v.x, 1; mov.b32 %0, v.x; }" : "=r"(out[t]));',
    ],
)
def test_what_is_not_emulated_is_refused_only_if_a_thread_reaches_it(statement):
    body, out = f"if (wanted) {{\n{statement}\n}} else out[t] = t;", np.zeros(32, np.int32)
    run(body, out=out, wanted=np.int32(0))
    np.testing.assert_array_equal(out, np.arange(32))
    with pytest.raises(wl.UnsupportedError) as raised:
        run(body, out=out, wanted=np.int32(1))
    assert statement in str(raised.value)
