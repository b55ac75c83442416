import math

import pytest

import warplab as wl
from mutants import sizes
from support.kernels.fed_matmuls import assert_verdict, fed_matmul
from warplab.answers import mma

LARGER_PROBLEMS = {
    "feeding.one_mma": sizes.ONE_SIZE,
    "feeding.one_ldmatrix": sizes.ONE_SIZE,
    "feeding.one_tile": sizes.ONE_SIZE,
    "feeding.patch": (sizes.half_matmul, sizes.SIXTEENS),
    "feeding.swizzled": (sizes.half_matmul, sizes.SIXTEENS),
    "feeding.prefetch": (sizes.half_matmul, sizes.SIXTEENS),
    "matmul.mma": (sizes.half_matmul, sizes.SIXTEENS),
}

OVER = "right, but over budget"
IN_TURN = "STEPS { LOAD(at) SAVE(0) SYNC READ(0) MULTIPLY SYNC }"
AHEAD = "LOAD(0) STEPS { SAVE(0) SYNC LOAD(at + 16) READ(0) MULTIPLY SYNC }"
DOUBLE = "LOAD(0) SAVE(0) STEPS { LOAD(at + 16) SYNC READ(s & 1) MULTIPLY SAVE(~s & 1) }"


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        ("feeding.flops_per_wavefront", lambda r, c: 2 * r * c * 16 / ((r + c) * 16 / 64)),
        ("feeding.layout", lambda lane, i: [(lane >> 2) | (i & 2) << 2, (lane & 3) << 1 | i & 1]),
        ("feeding.wavefronts", lambda row_bytes: math.gcd(row_bytes // 16, 8)),
        ("feeding.swizzle", lambda row, piece, n: (piece + row // max(1, 8 // n)) % n),
    ],
)
def test_another_formula_passes(exercise, answer):
    assert_verdict(exercise, answer, "passed")


@pytest.mark.parametrize(
    ("exercise", "answer", "advice"),
    [
        ("feeding.flops_per_wavefront", lambda r, c: r * c / (r + c), "128 bytes"),
        ("feeding.layout", lambda t, i: (t % 4 * 2 + i % 2, t // 4 + i // 2 * 8), "row first"),
        ("feeding.layout", lambda t, i: (t // 4 + i % 2 * 8, t % 4 * 2 + i // 2), "side by side"),
        ("feeding.wavefronts", lambda size: math.gcd(size // 16, 8) - 1, "the first one too"),
        ("feeding.wavefronts", lambda size: min(size, 128) // 16, "modulo 128"),
        ("feeding.swizzle", lambda row, piece, n: piece, "both row 0 and row 1"),
        ("feeding.swizzle", lambda row, piece, n: piece ^ row, "outside its row"),
        ("feeding.swizzle", lambda row, piece, n: piece ^ row % n, "both row 0 and row 4"),
        ("feeding.swizzle", lambda row, piece, n: piece | row % n, "overwrites piece 0"),
        ("feeding.swizzle", lambda row, piece, n: (piece + row / 1) % n, "must be an int"),
        ("feeding.swizzle", lambda row, piece: piece, "TypeError"),
    ],
)
def test_a_mistaken_formula_is_explained(exercise, answer, advice):
    assert_verdict(exercise, answer, "failed", advice)


def one_warp(body, parameters="const half* A, const half* B, float* C"):
    source = f"""extern "C" __global__ void one({parameters}) {{
        int t = threadIdx.x, g = t >> 2, p = (t & 3) << 1;
        {body}
    }}"""
    kernel = wl.RawKernel(mma.INSTRUCTIONS + source, "one")
    return lambda *arrays: kernel((1,), (32,), arrays)


def one_mma(first, second):
    return one_warp(f"""
        half2 b = __halves2half2(B[{first}], B[{second}]);
        float c[4] = {{}};
        mma_8(c, ((const unsigned*)A)[t], ((const unsigned*)A)[32 + t], *(unsigned*)&b);
        ((float2*)C)[t] = make_float2(c[0], c[1]);
        ((float2*)C)[32 + t] = make_float2(c[2], c[3]);""")


def test_one_mma():
    assert_verdict("feeding.one_mma", one_mma("p * 8 + g", "p * 8 + 8 + g"), "passed")
    assert_verdict("feeding.one_mma", one_mma("2 * t", "2 * t + 1"), "failed", "down a column")
    assert_verdict(
        "feeding.one_mma", one_mma("p * 8 + 8 + g", "p * 8 + g"), "failed", "lower index"
    )


def one_ldmatrix(load):
    body = f"""__shared__ int4 pieces[32];
        pieces[t] = ((const int4*)X)[t];
        __syncwarp();
        unsigned r[4] = {{}};
        {load};
        for (int i = 0; i < 4; ++i) ((float2*)held)[4 * t + i] = __half22float2(*(half2*)&r[i]);"""
    return one_warp(body, "const half* X, float* held")


@pytest.mark.parametrize(
    ("piece", "status", "phrase"),
    [
        ("(t & 15) << 1 | t >> 4", "passed", "It loads with ldmatrix"),
        ("(t % 8 + t / 16 * 8) * 2 + t / 8 % 2", "failed", "bottom left quarter"),
        ("0", "failed", "a piece of its own"),
        ("t", "failed", "memory order"),
    ],
)
def test_one_ldmatrix(piece, status, phrase):
    answer = one_ldmatrix(f"ldmatrix(r, (half*)&pieces[{piece}])")
    assert_verdict("feeding.one_ldmatrix", answer, status, phrase)


def test_given_code_that_writes_is_not_a_start():
    assert_verdict("feeding.one_ldmatrix", one_ldmatrix(""), "not started", "no ldmatrix")


@pytest.mark.parametrize(
    ("load", "status", "phrase"),
    [("ldmatrix_trans", "passed", "100"), ("ldmatrix", "failed", "with ldmatrix_trans")],
)
def test_one_tile(load, status, phrase):
    answer = one_warp(f"""__shared__ int4 pieces[64];
        pieces[t] = ((const int4*)A)[t], pieces[32 + t] = ((const int4*)B)[t];
        __syncwarp();
        unsigned a[4], b[4];
        ldmatrix(a, (half*)&pieces[t % 16 * 2 + t / 16]);
        {load}(b, (half*)&pieces[32 + t % 16 * 2 + t / 16]);
        for (int j = 0; j < 2; ++j) {{
            float c[4] = {{}};
            mma_8(c, a[2], a[3], b[2 * j + 1]);
            mma_8(c, a[0], a[1], b[2 * j]);
            for (int i = 0; i < 4; ++i) C[(g + i / 2 * 8) * 16 + 8 * j + p + i % 2] = c[i];
        }}""")
    assert_verdict("feeding.one_tile", answer, status, phrase)


def test_conflicts_pass_the_patch_and_fail_the_swizzle():
    unpadded = fed_matmul(IN_TURN, pad=0)
    assert_verdict("feeding.patch", unpadded, "passed")
    assert_verdict("feeding.swizzled", unpadded, OVER, "different banks")


def test_padding_does_for_a_swizzle_but_loading_in_turn_is_no_prefetch():
    assert_verdict("feeding.swizzled", fed_matmul(IN_TURN), "passed")
    assert_verdict("feeding.prefetch", fed_matmul(IN_TURN), OVER, "before you multiply")


def test_a_prefetch_with_two_barriers_is_not_yet_double_buffered():
    assert_verdict("feeding.prefetch", fed_matmul(AHEAD), "passed")
    assert_verdict("matmul.mma", fed_matmul(AHEAD), OVER, "more than one barrier")


def test_another_double_buffer_passes():
    assert_verdict("matmul.mma", fed_matmul(DOUBLE), "passed")


def test_one_barrier_with_one_buffer_is_a_race():
    assert_verdict("matmul.mma", fed_matmul(AHEAD.replace("SYNC }", "}")), "failed", "RaceError")


@pytest.mark.parametrize(
    ("exercise", "replacements", "advice"),
    [
        ("feeding.patch", {"a, warp_top() +": "a,", "row, warp_left() +": "row,"}, "first patch"),
        ("feeding.prefetch", {"start + STEP": "start"}, "Fetch for the next step"),
        ("matmul.mma", {"held = fetch(job, start": "Held next = fetch(job, start"}, "Assign to"),
    ],
)
def test_a_slip_in_the_whole_matmul_is_named(exercise, replacements, advice):
    source = f"""{mma.PARTS} extern "C" __global__ void
    slip(const half* A, const half* B, float* C, int m, int n, int k) {{
        __shared__ Tiles tiles;
        Job job = job_of(A, B, m, n, k);
        float total[4][8][4] = {{}};
        Held held = fetch(job, 0);
        for (int start = 0; start < k; start += STEP) {{
            stash(tiles, held);
            __syncthreads();
            held = fetch(job, start + STEP);
            multiply(total, tiles);
            __syncthreads();
        }}
        store(C, total, job);
    }}"""
    for right, wrong in replacements.items():
        source = source.replace(right, wrong)
    kernel = wl.RawKernel(source, "slip")
    assert_verdict(exercise, lambda *arrays: mma.launch(kernel, *arrays), "failed", advice)
