"""Instructions run with the layouts, descriptors and wrappers of NVIDIA's CuTe headers.

The kernels use CuTe's traits directly, since its tiled algorithms take minutes to compile.
"""

import importlib.metadata
import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest

from support.kernels.bare_ptx import run_ptx
from support.kernels.small_kernels import BFLOAT16, use_gpu
from support.kernels.tensor_forms import DENSE, bits_of, unpacked
from warplab.compiler.cache import cached_text
from warplab.compiler.nvidia import cpp_to_ptx

TEMPLATES = """
#include <cute/tensor.hpp>
using namespace cute;
using GMMA::Major;
using GMMA::ScaleIn;

// A thread's part of a column-major matrix, by a layout from (thread, value) to position.
template <class Layout, class T, class Registers> struct Part {
    static constexpr int count = size<1>(Layout{});
    Registers words;
    __device__ Part(T* matrix) {
        for (int v = 0; v < count; v++) ((T*)words)[v] = matrix[Layout{}(threadIdx.x, v)];
    }
    __device__ void store(T* matrix) {
        for (int v = 0; v < count; v++) matrix[Layout{}(threadIdx.x, v)] = ((T*)words)[v];
    }
};
template <class Registers> using Each = make_int_sequence<extent<Registers>::value>;

template <class Op, class T, class Total> __device__ void warp_product(T* A, T* B, Total* C) {
    using Traits = MMA_Traits<Op>;
    using RA = typename Op::ARegisters;
    using RB = typename Op::BRegisters;
    using RC = typename Op::CRegisters;
    Part<typename Traits::ALayout, T, RA> a(A);
    Part<typename Traits::BLayout, T, RB> b(B);
    Part<typename Traits::CLayout, Total, RC> c(C);
    detail::explode(Op::fma, c.words, Each<RC>{}, a.words, Each<RA>{}, b.words, Each<RB>{},
                    c.words, Each<RC>{});
    c.store(C);
}

template <class Layout> __device__ void tabulate(int* positions) {
    for (int v = 0; v < size<1>(Layout{}); v++) {
        positions[threadIdx.x * 32 + v] = Layout{}(threadIdx.x, v);
    }
}
template <class Op> __device__ void layouts(int* positions) {
    tabulate<typename MMA_Traits<Op>::CLayout>(positions);
    tabulate<typename MMA_Traits<Op>::ALayout>(positions + 1024);
    tabulate<typename MMA_Traits<Op>::BLayout>(positions + 2048);
}

// Copies 128 lines of 64 to a tile, and describes its four steps along K.
template <Major major, class Atom>
__device__ __noinline__ void place(uint16_t* matrix, uint16_t* shared, uint64_t* descriptors) {
    auto tile = make_tensor(make_smem_ptr(shared), tile_to_shape(Atom{}, Shape<_128, _64>{}));
    #pragma unroll 1
    for (int k = 0; k < 64; k++) tile(threadIdx.x, k) = matrix[k * 128 + threadIdx.x];
    auto steps = make_tensor(tile.data(), composition(tile.layout(), Shape<_128, _16>{}));
    for (int k = 0; k < 4; k++) {
        auto step = make_tensor(tile.data() + tile.layout()(0, 16 * k), steps.layout());
        descriptors[k] = GMMA::make_gmma_desc<major>(step);
    }
}

// A in shared memory has 128 lines too, of which the product uses the first 64.
template <class Op, Major major_a, class AtomA, Major major_b, class AtomB, class Total>
__device__ void warpgroup_product(uint16_t* A, uint16_t* B, Total* C) {
    using RA = typename Op::ARegisters;
    using RC = typename Op::CRegisters;
    __shared__ __align__(1024) uint16_t tile_a[128 * 64], tile_b[128 * 64];
    uint64_t a[4], b[4];
    place<major_a, AtomA>(A, tile_a, a);
    place<major_b, AtomB>(B, tile_b, b);
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    Part<typename MMA_Traits<Op>::CLayout, Total, RC> c(C);
    #pragma unroll 1
    for (int k = 0; k < 4; k++) {
        RA held;
        if constexpr (extent<RA>::value == 1) {
            held[0] = a[k];
        } else {
            for (int v = 0; v < 8; v++) {
                int position = typename MMA_Traits<Op>::ALayout{}(threadIdx.x, v);
                ((uint16_t*)held)[v] = A[(16 * k + position / 64) * 128 + position % 64];
            }
            for (auto& word : held) warpgroup_fence_operand(word);
        }
        GMMA::ScaleOut adds[] = {GMMA::ScaleOut::One};
        for (auto& word : c.words) warpgroup_fence_operand(word);
        warpgroup_arrive();
        detail::explode(Op::fma, held, Each<RA>{}, b + k, seq<0>{}, c.words, Each<RC>{},
                        adds, seq<0>{});
        warpgroup_commit_batch();
        warpgroup_wait<0>();
        for (auto& word : c.words) warpgroup_fence_operand(word);
    }
    c.store(C);
}

// Each element holds its own position by the source's layout, which counts bits.
template <class Op> __device__ void move(int* found, int* expected) {
    using Traits = Copy_Traits<Op>;
    using From = typename Op::SRegisters;
    using To = typename Op::DRegisters;
    __shared__ uint128_t rows[32];
    From from;
    To to;
    constexpr bool loads = is_same_v<From, uint128_t[1]>, stores = is_same_v<To, uint128_t[1]>;
    auto source = loads ? (decltype(+from))(rows + threadIdx.x) : from;
    auto target = stores ? (decltype(+to))(rows + threadIdx.x) : to;
    for (int v = 0; v < sizeof(From) / 2; v++) {
        ((uint16_t*)source)[v] = typename Traits::SrcLayout{}(threadIdx.x, 16 * v) / 16;
    }
    __syncwarp();
    detail::CallCOPY<Op> call;
    detail::explode(call, source, Each<From>{}, target, Each<To>{});
    __syncwarp();
    if (stores && threadIdx.x >= 2 * sizeof(From)) return;
    for (int v = 0; v < sizeof(To) / 2; v++) {
        found[threadIdx.x * 8 + v] = ((uint16_t*)target)[v];
        expected[threadIdx.x * 8 + v] = typename Traits::DstLayout{}(threadIdx.x, 16 * v) / 16;
    }
}
"""
DTYPES = {"F16": "f2", "BF16": BFLOAT16, "TF32": "f4", "F32": "f4"}
BITS = {2: "uint16_t", 4: "uint32_t"}

WARP_PRODUCTS = [
    "SM75_16x8x8_F32F16F16F32_TN",
    *(
        f"SM80_16x8x{k}_{types}_TN"
        for k in (8, 16)
        for types in ("F16F16F16F16", "F32F16F16F32", "F32BF16BF16F32")
    ),
    *(f"SM80_16x8x{k}_F32TF32TF32F32_TN" for k in (4, 8)),
]
NARROW_PRODUCTS = {
    "SM{}_{}x{}x{}_{}{}_TN".format(
        80 if form.types.startswith("s32") else 89,
        *form.sides,
        form.types.replace(".", "").upper(),
        form.types[:3].upper(),
    ): form
    for form in DENSE
    if bits_of(form.types.split(".")[1]) <= 8
}
MOVES = [
    f"{family}_{shape}"
    for family, name in (("SM75", "LDSM"), ("SM90", "STSM"))
    for count in (1, 2, 4)
    for shape in (f"U32x{count}_{name}_N", f"U16x{2 * count}_{name}_T")
]
WARPGROUP_PRODUCTS = {
    atom: ("64x128x16_F32F16F16_SS", atom, atom, "")
    for major in ("K", "MN")
    for atom in (f"{major}_{mode}" for mode in ("INTER", "SW32", "SW64", "SW128"))
} | {
    "a_in_registers": ("64x64x16_F16F16F16_RS", "K_INTER", "MN_SW64", ""),
    "negated_a": ("64x32x16_F32BF16BF16_SS", "MN_SW32", "K_SW128", ", ScaleIn::Neg"),
    "negated_b": ("64x8x16_F32BF16BF16_RS", "K_INTER", "K_SW64", ", ScaleIn::One, ScaleIn::Neg"),
}


def described(operation):
    """M, N, K, and the types of the inputs and of the total, from CuTe's name for it."""
    found = re.search(r"(\d+)x(\d+)x(\d+)_(F16|F32)(F16|BF16|TF32)", operation)
    return *map(int, found.groups()[:3]), np.dtype(DTYPES[found[5]]), np.dtype(DTYPES[found[4]])


def product_kernel(name, operation, call):
    element, total = (BITS[dtype.itemsize] for dtype in described(operation)[3:])
    parameters = f"{element}* A, {element}* B, {total}* C"
    return f'extern "C" __global__ void run_{name}({parameters}) {{ {call}(A, B, C); }}\n'


@pytest.fixture(scope="module")
def ptx():
    """One compilation, so that the headers are read once."""
    source = TEMPLATES
    for name in WARP_PRODUCTS:
        source += product_kernel(name, name, f"warp_product<{name}>")
    for name in NARROW_PRODUCTS:
        source += f'extern "C" __global__ void run_{name}(int* a) {{ layouts<{name}>(a); }}'
    for name in MOVES:
        source += f'extern "C" __global__ void run_{name}(int* a, int* b) {{ move<{name}>(a, b); }}'
    for name, (operation, *atoms, signs) in WARPGROUP_PRODUCTS.items():
        a, b = (f"Major::{atom.split('_')[0]}" for atom in atoms)
        atom_a, atom_b = (f"GMMA::Layout_{atom}_Atom<uint16_t>" for atom in atoms)
        chosen = f"SM90_{operation}<{a}, {b}{signs}>, {a}, {atom_a}, {b}, {atom_b}"
        source += product_kernel(name, operation, f"warpgroup_product<{chosen}>")
    package = Path(importlib.util.find_spec("cutlass_library").origin).parent
    options = ["-std=c++17", "-default-device", f"-I{package / 'source' / 'include'}"]
    key = source, options, importlib.metadata.version("nvidia-cutlass")
    return cached_text(key, lambda: cpp_to_ptx(source, "90a", options))


def multiply(ptx, name, operation, threads, lines_a, lines_b, k):
    """What the kernel added to C, and A @ B."""
    m, n, _, element, total = described(operation)
    rng = np.random.default_rng(0)
    A, B, C = (rng.integers(-4, 5, shape) for shape in ((k, lines_a), (k, lines_b), (n, m)))
    result = C.astype(total)
    run_ptx(ptx, f"run_{name}", (1,), threads, (A.astype(element), B.astype(element), result))
    return (result - C).T, A.T[:m] @ B[:, :n]


@pytest.mark.parametrize("name", WARP_PRODUCTS)
def test_mma(ptx, name):
    np.testing.assert_array_equal(*multiply(ptx, name, name, 32, *described(name)[:3]))


@pytest.mark.parametrize("name", NARROW_PRODUCTS)
def test_mma_of_bytes_and_nibbles(ptx, name):
    """CuTe says which element each lane holds, and NumPy multiplies."""
    form, tables = NARROW_PRODUCTS[name], np.zeros((3, 32, 32), np.int32)
    run_ptx(ptx, f"run_{name}", (1,), 32, (tables,))
    if name.startswith("SM80_16x8x32_S32U4"):
        # CUTLASS 4.2's B layout for it repeats positions. The 8×8×32 product has the same B.
        smaller = np.zeros_like(tables)
        run_ptx(ptx, "run_SM80_8x8x32_S32S4U4S32_TN", (1,), 32, (smaller,))
        tables[2] = smaller[2]
    (m, n, k), types, registers = form.sides, form.types.split("."), form.random_registers(32)

    def matrix(which):
        held = unpacked(registers[which], types[which])
        order = tables[which, :, : held.shape[1]].argsort(axis=None)
        return held.ravel()[order].reshape([(n, m), (k, m), (k, n)][which])

    expected = matrix(0) + matrix(2).T @ matrix(1)
    expected = expected.clip(-(2**31), 2**31 - 1) if form.saturates else expected.astype(np.int32)
    use_gpu("L4")
    form.kernel()((1,), (32,), registers)
    np.testing.assert_array_equal(matrix(0), expected)


@pytest.mark.parametrize("name", WARPGROUP_PRODUCTS)
def test_wgmma(ptx, name):
    operation, _, _, signs = WARPGROUP_PRODUCTS[name]
    added, product = multiply(ptx, name, operation, 128, 128, 128, 64)
    np.testing.assert_array_equal(added, -product if signs else product)


@pytest.mark.parametrize("name", MOVES)
def test_ldmatrix_and_stmatrix(ptx, name):
    found, expected = np.full((2, 256), -1, np.int32)
    run_ptx(ptx, f"run_{name}", (1,), 32, (found, expected))
    np.testing.assert_array_equal(found, expected)
    assert found.max() >= 63
