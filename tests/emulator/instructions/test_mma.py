"""mma.sync, ldmatrix, stmatrix and movmatrix, against the formulas in the PTX ISA."""

import numpy as np
import pytest

import warplab as wl
from support.kernels.small_kernels import BFLOAT16, run, use_gpu

GROUP, PLACE = np.divmod(np.arange(32), 4)


def places(matrix, k, is_tf32):
    """Each element's row and column, by lane: "Matrix Fragments for mma.m16n8k4", k8 and k16."""
    if matrix == "c":
        return [(GROUP + 8 * (i >= 2), PLACE * 2 + (i & 1)) for i in range(4)]
    if is_tf32 and matrix == "a":
        return [(GROUP + 8 * (i in (1, 3)), PLACE + 4 * (i >= 2)) for i in range(k // 2)]
    if is_tf32:
        return [(PLACE + 4 * i, GROUP) for i in range(k // 4)]
    if matrix == "a":
        lower = (2, 3, 6, 7)
        return [
            (GROUP + 8 * (i in lower), PLACE * 2 + (i & 1) + 8 * (i >= 4)) for i in range(k // 2)
        ]
    return [(PLACE * 2 + (i & 1) + 8 * (i >= 2), GROUP) for i in range(k // 4)]


def held(matrices, where, dtype):
    """[thread, register], from one matrix for each warp."""
    elements = np.stack([matrices[:, row, column] for row, column in where], axis=-1)
    return np.ascontiguousarray(elements.astype(dtype)).view("u4").reshape(32 * len(matrices), -1)


def vector(first, count):
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def operands(constraint, array, count):
    return ", ".join(f'"{constraint}"({array}[t * {count} + {i}])' for i in range(count))


DTYPES = {"f16": "f2", "bf16": BFLOAT16, "tf32": "f4", "f32": "f4"}


@pytest.mark.parametrize(
    ("k", "element", "total"),
    [(k, *types) for k in (8, 16) for types in (("f16", "f32"), ("f16", "f16"), ("bf16", "f32"))]
    + [(4, "tf32", "f32"), (8, "tf32", "f32")],
)
def test_mma_follows_the_documented_layout(k, element, total):
    use_gpu("A100")
    rng, is_tf32 = np.random.default_rng(0), element == "tf32"
    A, B, C = (rng.integers(-8, 9, (4, *sides)) for sides in ((16, k), (k, 8), (16, 8)))
    a = held(A, places("a", k, is_tf32), DTYPES[element])
    b = held(B, places("b", k, is_tf32), DTYPES[element])
    c, expected = (held(x, places("c", k, is_tf32), DTYPES[total]) for x in (C, A @ B + C))
    na, nb, nc = a.shape[1], b.shape[1], c.shape[1]
    run(
        f'asm("mma.sync.aligned.m16n8k{k}.row.col.{total}.{element}.{element}.{total}'
        f' {vector(0, nc)}, {vector(nc, na)}, {vector(nc + na, nb)}, {vector(0, nc)};"'
        f" : {operands('+r', 'c', nc)} : {operands('r', 'a', na)}, {operands('r', 'b', nb)});",
        grid=2,
        block=64,
        a=a,
        b=b,
        c=c,
    )
    np.testing.assert_array_equal(c.view(DTYPES[total]), expected.view(DTYPES[total]))


def ldmatrix(count, pointer, trans=""):
    outputs = ", ".join(f'"=r"(r[{i}])' for i in range(count))
    return (
        f'asm volatile("ldmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 {vector(0, count)},'
        f' [%{count}];" : {outputs} : "r"((unsigned)__cvta_generic_to_shared({pointer})));'
    )


def stmatrix(count, pointer, trans=""):
    inputs = ", ".join(f'"r"(r[{i}])' for i in range(count))
    return (
        f'asm volatile("stmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 [%0],'
        f' {vector(1, count)};" :: "r"((unsigned)__cvta_generic_to_shared({pointer})), {inputs}'
        ' : "memory");'
    )


TILE = """
__shared__ __align__(16) unsigned short tile[64][8];
unsigned r[4] = {};
int lane = threadIdx.x % 32;
"""
FILL = "for (int i = threadIdx.x; i < 512; i += blockDim.x) tile[i / 8][i % 8] = i;"
KEEP = "for (int i = 0; i < 4; i++) out[t * 4 + i] = r[i];"


def fragments(rows, count, trans):
    """[thread, register, half]: what a warp holds of the matrices whose rows its lanes name."""
    matrices = rows.reshape(-1, 4, 8, 8)[:, :count]
    pairs = [(GROUP, 2 * PLACE + half)[:: -1 if trans else 1] for half in range(2)]
    halves = np.stack([matrices[:, :, row, column] for row, column in pairs], axis=-1)
    return halves.swapaxes(1, 2).reshape(-1, count, 2)


@pytest.mark.parametrize("trans", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix_and_stmatrix_follow_the_documented_layout(count, trans):
    use_gpu("H100")
    order = np.random.default_rng(1).permutation(64).astype("i4")
    out, copy = np.zeros((64, 4), "u4"), np.zeros((64, 8), "u2")
    run(
        f"{TILE} {FILL} __syncthreads(); {ldmatrix(count, 'tile[order[t]]', trans)} {KEEP}"
        f"__syncthreads(); {stmatrix(count, 'tile[t]', trans)} __syncthreads();"
        "for (int i = 0; i < 8; i++) copy[t * 8 + i] = tile[t][i];",
        block=64,
        order=order,
        out=out,
        copy=copy,
    )
    tile = np.arange(512).reshape(64, 8)
    loaded = out.view("u2").reshape(64, 4, 2)[:, :count]
    np.testing.assert_array_equal(loaded, fragments(tile[order], count, trans))
    is_stored = np.arange(64)[:, None] % 32 < 8 * count
    np.testing.assert_array_equal(copy, np.where(is_stored, tile[order], tile))


def test_movmatrix_transposes():
    matrices = np.arange(128, dtype="u2").reshape(2, 8, 8)
    words = matrices.copy().view("u4")
    run('asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(w[t]));', block=64, w=words)
    np.testing.assert_array_equal(words.view("u2"), matrices.swapaxes(1, 2))


def load_tile(access, fill=FILL, barrier="__syncthreads();", keep=KEEP, block=32):
    run(f"{TILE}\n{fill}\n{barrier}\n{access}\n{keep}", block=block, out=np.zeros(256, "u4"))


@pytest.mark.parametrize(
    ("wrong", "right", "error", "words"),
    [
        ("&tile[lane][4]", "&tile[lane][0]", wl.MisalignedError, "multiple of 8 elements"),
        ("tile[lane + 33]", "tile[lane + 32]", wl.OutOfBoundsError, "lanes 0 to 31 points at"),
    ],
)
def test_a_bad_row_is_explained(wrong, right, error, words):
    load_tile(ldmatrix(4, right))
    with pytest.raises(error, match=words):
        load_tile(ldmatrix(4, wrong))


def test_only_turing_needs_valid_addresses_in_the_spare_lanes():
    load_tile(ldmatrix(1, "tile[lane % 8 * 8]"))
    with pytest.raises(wl.OutOfBoundsError, match="lane % 8"):
        load_tile(ldmatrix(1, "tile[lane * 8]"))
    use_gpu("A100")
    load_tile(ldmatrix(1, "tile[lane * 8]"))


MMA = """float d[4] = {}; asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
    " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
    : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(r[0]), "r"(r[1]), "r"(r[2]));"""


@pytest.mark.parametrize("call", [ldmatrix(1, "tile[lane]"), MMA], ids=["ldmatrix", "mma"])
def test_the_whole_warp_must_take_part(call):
    load_tile(f"if (t < 32) {{ {call} }}", block=64)
    with pytest.raises(wl.BarrierError, match="thread 8 does not make this call"):
        load_tile(f"if (t < 8) {{ {call} }}", block=64)


def test_races_are_seen():
    use_gpu("H100")
    with pytest.raises(wl.RaceError):
        load_tile(ldmatrix(4, "tile[lane]"), barrier="")
    load_tile("r[0] = tile[31 - lane][0];", fill=stmatrix(4, "tile[lane]"))
    with pytest.raises(wl.RaceError):
        load_tile("r[0] = tile[31 - lane][0];", fill=stmatrix(4, "tile[lane]"), barrier="")


@pytest.mark.parametrize(
    ("hole", "trans", "spoiled"),
    [
        ("i == 3 * 8 + 1", "", "row == 3"),
        ("i == 3 * 8 + 1", ".trans", "row == 1"),
        ("i == 21 * 8 + 2", "", "column == 5"),
    ],
)
def test_an_unset_element_spoils_its_row_or_column_alone(hole, trans, spoiled):
    def keep(condition):
        load_tile(
            ldmatrix(4, "tile[lane]", trans) + MMA,
            fill=FILL.replace("tile[", f"if (!({hole})) tile["),
            keep="for (int i = 0; i < 4; i++) {"
            " int row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;"
            f" if ({condition}) out[t * 4 + i] = d[i]; }}",
        )

    keep(f"!({spoiled})")
    with pytest.raises(wl.UninitializedError, match="reads tile"):
        keep(spoiled)


@pytest.mark.parametrize(
    ("count", "trans", "element", "wavefronts"),
    [
        # Measured on a T4, 8 times the ideal: alexarmbr.github.io, l1_wavefronts_source_view.png.
        (2, "", "lane % 16 * 64", 16),
        (1, ".trans", "lane % 8 * 128", 8),
        # Measured on an RTX 4090, as 1 for each matrix: spatters.github.io, kernel-2b-conflict.png.
        (4, "", "lane % 16 * 64 + (lane / 16 ^ lane % 8) * 8", 4),
        (2, "", "lane % 8 * 64 + (lane / 8 % 2 ^ lane % 8) * 8", 2),
        # By the same rule. Lanes that ask in pairs would halve an ordinary load's.
        (4, "", "lane % 8 * 8", 4),
        (4, "", "lane / 2 * 8", 4),
    ],
)
def test_each_matrix_has_wavefronts_of_its_own(count, trans, element, wavefronts):
    fill = (
        "__shared__ __align__(16) short wide[1024]; for (int i = t; i < 1024; i += 32) wide[i] = i;"
    )
    profile = wl.profile(lambda: load_tile(ldmatrix(count, f"wide + {element}", trans), fill=fill))
    assert profile.counters["shared_load_requests"] == 1
    assert profile.counters["shared_load_wavefronts"] == wavefronts
    assert profile.counters["bank_conflicts"] == wavefronts - count
