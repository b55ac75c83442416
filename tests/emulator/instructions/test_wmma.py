import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import warplab as wl
from support.kernels.small_kernels import BFLOAT16, run, use_gpu
from warplab.compiler.sass import disassemble
from warplab.emulator.instructions.tensor_cores.fragments import fragment
from warplab.ptx.parser import parse

PRELUDE = "#include <mma.h>\nusing namespace nvcuda::wmma;\n"
PITCH = 256
"""Elements in a line of every matrix here: more than any tile has, and aligned for every type."""
LINES = 32
WIDE_SHAPES = [(16, 16, 16), (32, 8, 16), (8, 32, 16)]


@dataclass(frozen=True)
class Kind:
    element: str
    stored_as: str
    dtype: object
    total: str
    total_dtype: str
    shapes: tuple
    values: range
    packed_bits: int = 0

    def layouts(self):
        """Whether A, B, C and D are row-major. Each pair of A and B, and of C and D, occurs."""
        pairs = list(itertools.product((True, False), repeat=2))
        return [((True, False) if self.packed_bits else pair) + pair for pair in pairs]


SMALL, PACKED = range(-4, 5), "experimental::precision::"
KINDS = {
    "f16-f16": Kind("half", "half", "f2", "half", "f2", WIDE_SHAPES, SMALL),
    "f16-f32": Kind("half", "half", "f2", "float", "f4", WIDE_SHAPES, range(-99, 99)),
    "s8": Kind("signed char", "signed char", "i1", "int", "i4", WIDE_SHAPES, range(-128, 128)),
    "u8": Kind("unsigned char", "unsigned char", "u1", "int", "i4", WIDE_SHAPES, range(256)),
    "bf16": Kind("__nv_bfloat16", "__nv_bfloat16", BFLOAT16, "float", "f4", WIDE_SHAPES, SMALL),
    "tf32": Kind("precision::tf32", "float", "f4", "float", "f4", [(16, 16, 8)], range(-999, 999)),
    "f64": Kind("double", "double", "f8", "double", "f8", [(8, 8, 4)], range(-(10**6), 10**6)),
    "s4": Kind(PACKED + "s4", "char", "u1", "int", "i4", [(8, 8, 32)], range(-8, 8), 4),
    "u4": Kind(PACKED + "u4", "char", "u1", "int", "i4", [(8, 8, 32)], range(16), 4),
    "b1": Kind(PACKED + "b1", "char", "u1", "int", "i4", [(8, 8, 128)], range(2), 1),
}
NEEDS_AMPERE = ("bf16", "tf32", "f64")


def product_kernel(name, kind, shape, layout):
    a, b, c, d = ("row_major" if is_row else "col_major" for is_row in layout)
    sides = "{}, {}, {}".format(*shape)
    multiply = "bmma_sync" if kind.packed_bits == 1 else "mma_sync"
    return f"""
extern "C" __global__ void {name}(const {kind.stored_as}* A, const {kind.stored_as}* B,
                                  const {kind.total}* C, {kind.total}* D) {{
    fragment<matrix_a, {sides}, {kind.element}, {a}> a;
    fragment<matrix_b, {sides}, {kind.element}, {b}> b;
    fragment<accumulator, {sides}, {kind.total}> c, d;
    load_matrix_sync(a, A, {PITCH});
    load_matrix_sync(b, B, {PITCH});
    load_matrix_sync(c, C, {PITCH}, mem_{c});
    {multiply}(d, a, b, c);
    store_matrix_sync(D, d, {PITCH}, mem_{d});
}}"""


def products(kind):
    cases = {
        f"product_{number}": case
        for number, case in enumerate(itertools.product(kind.shapes, kind.layouts()))
    }
    source = PRELUDE + "".join(product_kernel(name, kind, *case) for name, case in cases.items())
    return [(wl.RawKernel(source, name), *case) for name, case in cases.items()]


def in_memory(matrix, is_row_major, dtype, packed_bits=0):
    lines = matrix if is_row_major else matrix.T
    padded = np.zeros((LINES, PITCH), np.int64)
    padded[: len(lines), : lines.shape[1]] = lines
    if packed_bits:
        parts = padded.reshape(LINES, -1, 8 // packed_bits) % 2**packed_bits
        padded = (parts << np.arange(0, 8, packed_bits)).sum(axis=2)
    return padded.astype(dtype)


def operands(kind, shape, layout):
    """Whole numbers, so that every order of summing gives exactly the same product."""
    (m, n, k), rng = shape, np.random.default_rng(0)
    low, high = kind.values.start, kind.values.stop
    a, b, c = (rng.integers(low, high, sides) for sides in ((m, k), (k, n), (m, n)))
    d = c + ((a[:, :, None] ^ b).sum(axis=1) if kind.packed_bits == 1 else a @ b)
    inputs = [in_memory(x, layout[i], kind.dtype, kind.packed_bits) for i, x in enumerate((a, b))]
    return (*inputs, *(in_memory(x, layout[i], kind.total_dtype) for i, x in ((2, c), (3, d))))


@pytest.mark.parametrize("name", KINDS)
def test_every_shape_and_layout_gives_the_product(name):
    use_gpu("A100" if name in NEEDS_AMPERE else "T4")
    for kernel, shape, layout in products(KINDS[name]):
        *inputs, expected = operands(KINDS[name], shape, layout)
        result = np.zeros_like(expected)
        kernel((1,), (32,), (*inputs, result))
        np.testing.assert_array_equal(result, expected, err_msg=f"{shape} {layout}")


@pytest.mark.parametrize(
    ("name", "gpu"),
    [(name, "A100" if name in NEEDS_AMPERE else "T4") for name in KINDS]
    + [("f16-f32", "A100"), ("s8", "A100")],
)
def test_a_fragment_takes_the_same_requests_as_in_the_machine_code(name, gpu):
    use_gpu(gpu)
    emulated, compiled = {}, {}
    for kernel, shape, layout in products(KINDS[name]):
        build = kernel.compiled_for(wl.current_gpu().compute_capability).build
        function = parse(build.ptx).functions[kernel.name]
        moves = [i for i in function.body if i.opcode == "wmma"]
        for move in (move for move in moves if "mma" not in move.modifiers):
            held = fragment(move.modifiers[1], shape, move.modifiers[-1], function.architecture)
            requests = held.requests("row" in move.modifiers)
            key = shape, layout, move.spelling
            emulated[key] = [cells.shape[1] * held.bits // 8 for cells in requests]
            compiled[key] = [
                machine.access_bytes
                for machine in disassemble(build.cubin)[kernel.name]
                if machine.ptx_line == move.ptx_line
                and machine.opcode in ("LD", "LDG", "ST", "STG")
            ]
    assert len(emulated) == 16 * len(KINDS[name].shapes)
    assert emulated == compiled


@pytest.mark.parametrize("gpu", ["T4", "A100"])
def test_a_fragment_in_shared_memory_conflicts_unless_its_rows_are_padded(gpu):
    use_gpu(gpu)
    body = """
    __shared__ __align__(32) half staged[16 * 72];
    for (int i = t; i < 16 * 72; i += 32) staged[i] = 1;
    __syncwarp();
    load_matrix_sync(a, staged, pitch);
    fill_fragment(b, 1);
    """

    def wavefronts(pitch):
        arguments = {"prelude": PRELUDE, "pitch": np.int32(pitch), "C": np.zeros(256, "f4")}
        profile = wl.profile(lambda: run(FRAGMENTS + body + MULTIPLY + STORE, **arguments))
        return profile.counters["shared_load_wavefronts"]

    # Four tiles of eight rows. With rows 128 bytes apart, all eight lie in the same banks.
    assert (wavefronts(72), wavefronts(64)) == (4, 4 * 8)


FRAGMENTS = """
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, row_major> b;
    fragment<accumulator, 16, 16, 16, float> c;
    fill_fragment(c, 0.0f);
"""
MULTIPLY = "mma_sync(c, a, b, c);"
STORE = "store_matrix_sync(C, c, 16, mem_row_major);"


def tiles(count=1):
    rng = np.random.default_rng(1)
    A, B = rng.integers(-9, 9, (2, count, 16, 16)).astype(np.float16)
    return {"A": A, "B": B, "C": np.zeros((count, 16, 16), np.float32)}


def test_each_warp_of_each_block_has_its_own_fragments_in_shared_memory():
    arrays = tiles(6)
    body = """
    __shared__ __align__(32) half staged[3][16][24];
    __shared__ __align__(32) float total[3][256];
    int warp = threadIdx.x / 32, lane = t % 32, tile = t / 32 * 256;
    for (int i = lane; i < 256; i += 32) staged[warp][i / 16][i % 16] = A[tile + i];
    __syncwarp();
    load_matrix_sync(a, staged[warp][0], 24);
    load_matrix_sync(b, B + tile, 16);
    mma_sync(c, a, b, c);
    store_matrix_sync(total[warp], c, 16, mem_col_major);
    __syncwarp();
    for (int i = lane; i < 256; i += 32) C[tile + i] = total[warp][i % 16 * 16 + i / 16];
    """
    run(FRAGMENTS + body, prelude=PRELUDE, grid=2, block=96, **arrays)
    np.testing.assert_array_equal(arrays["C"], arrays["A"].astype("f4") @ arrays["B"])


def test_a_generic_pointer_may_be_shared_in_one_warp_and_global_in_another():
    arrays = tiles(2)
    body = """
    __shared__ __align__(32) half staged[256];
    for (int i = t; i < 256; i += 64) staged[i] = A[256 + i];
    __syncthreads();
    load_matrix_sync(a, t < 32 ? A : staged, 16);
    load_matrix_sync(b, B + t / 32 * 256, 16);
    C += t / 32 * 256;
    """
    run(FRAGMENTS + body + MULTIPLY + STORE, prelude=PRELUDE, block=64, **arrays)
    np.testing.assert_array_equal(arrays["C"], arrays["A"].astype("f4") @ arrays["B"])


def test_fragments_can_be_changed_element_by_element():
    arrays = tiles()
    body = """
    load_matrix_sync(a, A, 16);
    fill_fragment(b, 3);
    for (int i = 0; i < a.num_elements; i++) a.x[i] = a.x[i] + half(1);
    mma_sync(c, a, b, c);
    for (int i = 0; i < c.num_elements; i++) c.x[i] = fmaxf(2 * c.x[i], 0);
    """
    run(FRAGMENTS + body + STORE, prelude=PRELUDE, **arrays)
    product = (arrays["A"].astype("f4") + 1) @ np.full((16, 16), 3)
    np.testing.assert_array_equal(arrays["C"], np.maximum(2 * product, 0))


def test_tf32_keeps_ten_bits_of_each_input():
    use_gpu("A100")
    A = np.random.default_rng(2).uniform(1, 2, (16, 8)).astype("f4")
    C = np.zeros((16, 16), "f4")
    body = """
    fragment<matrix_a, 16, 16, 8, precision::tf32, row_major> a;
    fragment<matrix_b, 16, 16, 8, precision::tf32, row_major> b;
    fragment<accumulator, 16, 16, 8, float> c;
    fill_fragment(c, 0.0f);
    load_matrix_sync(a, A, 8);
    load_matrix_sync(b, B, 16);
    for (int i = 0; i < a.num_elements; i++) a.x[i] = __float_to_tf32(a.x[i]);
    """
    run(body + MULTIPLY + STORE, prelude=PRELUDE, A=A, B=np.eye(8, 16, dtype="f4"), C=C)
    np.testing.assert_array_equal(C[:, :8], np.floor(A.astype("f8") * 1024 + 0.5) / 1024)


@pytest.mark.parametrize("saturates", [False, True])
def test_a_byte_matrix_is_walked_a_tile_at_a_time_and_its_sums_wrap_or_saturate(saturates):
    A, B = np.random.default_rng(3).integers(0, 128, (2, 16, 48), dtype=np.int8)
    C = np.zeros((16, 16), np.int32)
    body = """
    fragment<matrix_a, 16, 16, 16, signed char, row_major> a;
    fragment<matrix_b, 16, 16, 16, signed char, col_major> b;
    fragment<accumulator, 16, 16, 16, int> c;
    fill_fragment(c, 2147283000);
    for (int k = 0; k < 48; k += 16) {
        load_matrix_sync(a, A + k, 48);
        load_matrix_sync(b, B + k, 48);
        mma_sync(c, a, b, c, saturates);
    }"""
    run(body + STORE, prelude=PRELUDE, A=A, B=B, C=C, saturates=np.int32(saturates))
    exact = A.astype("i8") @ B.T + 2147283000
    assert exact.min() < 2**31 < exact.max()
    np.testing.assert_array_equal(C, exact.clip(max=2**31 - 1) if saturates else exact.astype("i4"))


HALF_SET = """
    __shared__ __align__(32) half staged[256];
    __shared__ __align__(32) float total[256];
    for (int i = t; i < 128; i += 32) staged[i] = A[i];
    __syncwarp();
    load_matrix_sync(a, staged, 16);
    load_matrix_sync(b, B, 16);
    mma_sync(c, a, b, c);
    store_matrix_sync(total, c, 16, mem_row_major);
    __syncwarp();
    for (int i = t; i < 16 * rows; i += 32) C[i] = total[i];
"""


def test_an_unset_row_spoils_only_its_own_row_of_the_product():
    arrays = tiles()
    run(FRAGMENTS + HALF_SET, prelude=PRELUDE, rows=np.int32(8), **arrays)
    expected = arrays["A"][0, :8].astype("f4") @ arrays["B"][0]
    np.testing.assert_array_equal(arrays["C"][0, :8], expected)
    with pytest.raises(wl.UninitializedError, match=r"staged\[1[2-9]\d\]"):
        run(FRAGMENTS + HALF_SET, prelude=PRELUDE, rows=np.int32(9), **arrays)


GUARDED = f"""{FRAGMENTS}
    if (t >= lanes) return;
    load_matrix_sync(a, A + start + t * step, pitch);
    load_matrix_sync(b, B, 16);
    {MULTIPLY} {STORE}
"""


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"start": 4}, wl.MisalignedError, "multiple of 32 bytes"),
        ({"pitch": 20}, wl.MisalignedError, "leading dimension is 20"),
        ({"step": 16}, wl.BarrierError, "another pointer"),
        ({"lanes": 31}, wl.BarrierError, "thread 31 does not make this call"),
        ({"block": 48, "lanes": 48}, wl.BarrierError, "ends in part of a warp"),
        ({"start": 800}, wl.OutOfBoundsError, "reads A"),
    ],
)
def test_a_misused_fragment_is_a_fault_at_the_learners_line(change, error, message):
    scalars = {"start": 0, "pitch": 16, "step": 0, "lanes": 32} | change
    block = scalars.pop("block", 32)
    scalars = {name: np.int32(value) for name, value in scalars.items()}
    with pytest.raises(error, match=message) as raised:
        run(GUARDED, prelude=PRELUDE, block=block, **tiles(4), **scalars)
    assert "load_matrix_sync(a, A + start" in str(raised.value)


def test_an_accumulator_that_is_never_filled_is_reported():
    body = FRAGMENTS.replace("fill_fragment(c, 0.0f);", "")
    body += "load_matrix_sync(a, A, 16); load_matrix_sync(b, B, 16);"
    with pytest.raises(wl.UninitializedError):
        run(body + MULTIPLY + STORE, prelude=PRELUDE, **tiles())
