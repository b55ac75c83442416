"""One kernel for any form of mma.sync or mma.sp, which takes its registers straight from arrays."""

import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import warplab as wl

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
    "s32": np.int32,
}
ORDERED_NIBBLES = [0b0100, 0b1000, 0b1001, 0b1100, 0b1101, 0b1110]


def bits_of(type_):
    return 4 if type_ in ("s4", "u4") else 8 * np.dtype(DTYPES[type_]).itemsize


def random_words(rng, type_, threads, count):
    """Floats are small whole numbers, so that no sum is rounded. Some totals will overflow."""
    if type_[0] not in "su":
        values = rng.integers(-4, 5, (threads, count * 32 // bits_of(type_)))
        return values.astype(DTYPES[type_]).view(np.uint32)
    words = rng.integers(0, 2**32, (threads, count), np.uint32)
    if type_ == "s32":
        words[::3] = 2**31 - 1 + rng.integers(0, 2, words[::3].shape)
    return words


@dataclass(frozen=True)
class Form:
    shape: str
    types: str
    """Of the total, A and B, such as "f32.e4m3.e5m2"."""
    sparsity: str = ""
    selector: int = 0
    saturates: bool = False

    def __str__(self):
        head = ".".join(filter(None, ["mma", self.sparsity, "sync.aligned", self.shape, "row.col"]))
        return f"{head}{'.satfinite' * self.saturates}.{self.types}.{self.types.split('.')[0]}"

    @property
    def sides(self):
        return tuple(map(int, re.findall(r"\d+", self.shape)))

    @property
    def registers(self):
        """How many a lane has of C, A and B."""
        m, n, k = self.sides
        sizes = m * n, m * k // (2 if self.sparsity else 1), k * n
        types = self.types.split(".")
        return [size * bits_of(type_) // 1024 for size, type_ in zip(sizes, types, strict=True)]

    def kernel(self, turns=1):
        """Its arrays are [thread, register], and E is [thread]."""
        numbers = iter(range(sum(self.registers) + 1))
        c, a, b = (
            "{" + ", ".join(f"%{next(numbers)}" for _ in range(count)) + "}"
            for count in self.registers
        )
        tail = f", %{next(numbers)}, {self.selector}" if self.sparsity else ""
        counts = dict(zip("CAB", self.registers, strict=True))
        held = {name: [f"{name}[t * {n} + {i}]" for i in range(n)] for name, n in counts.items()}
        outputs = ", ".join(f'"+r"(c[{i}])' for i in range(counts["C"]))
        inputs = ", ".join(f'"r"({word})' for word in (*held["A"], *held["B"], "E[t]"))
        source = f"""
        typedef unsigned word;
        extern "C" __global__ void product(word* C, const word* A, const word* B, const word* E) {{
            const int t = blockIdx.x * blockDim.x + threadIdx.x;
            word c[] = {{{", ".join(held["C"])}}};
            for (int turn = 0; turn < {turns}; turn++)
                asm volatile("{self} {c}, {a}, {b}, {c}{tail};" : {outputs} : {inputs});
            for (int i = 0; i < {counts["C"]}; i++) C[t * {counts["C"]} + i] = c[i];
        }}"""
        return wl.RawKernel(source, "product")

    def random_registers(self, threads, seed=0):
        """C, A, B and E."""
        rng = np.random.default_rng(seed)
        typed = zip(self.types.split("."), self.registers, strict=True)
        arrays = [random_words(rng, type_, threads, count) for type_, count in typed]
        choices = [0b0100, 0b1110] if "tf32" in self.types else ORDERED_NIBBLES
        nibbles = rng.choice(choices, (threads, 8)) << 4 * np.arange(8)
        return *arrays, nibbles.sum(axis=1).astype(np.uint32)


DENSE = [
    *(Form(f"m16n8k{k}", types) for k in (8, 16) for types in ("f32.bf16.bf16", "f16.f16.f16")),
    *(Form(f"m16n8k{k}", "f32.tf32.tf32") for k in (4, 8)),
    Form("m8n8k16", "s32.s8.s8"),
    Form("m16n8k16", "s32.u8.s8"),
    Form("m16n8k32", "s32.s8.s8"),
    Form("m16n8k32", "s32.s8.u8", saturates=True),
    Form("m8n8k32", "s32.s4.u4"),
    Form("m16n8k32", "s32.u4.s4"),
    Form("m16n8k64", "s32.s4.s4", saturates=True),
    Form("m16n8k32", "f32.e4m3.e4m3"),
    Form("m16n8k32", "f32.e5m2.e4m3"),
    Form("m16n8k32", "f16.e4m3.e5m2"),
]
ORDERED = "sp::ordered_metadata"
SPARSE = [
    *(Form("m16n8k16", "f32.f16.f16", ORDERED, selector) for selector in range(4)),
    *(Form("m16n8k32", "f32.f16.f16", ORDERED, selector) for selector in range(2)),
    Form("m16n8k32", "f16.f16.f16", "sp"),
    Form("m16n8k32", "f32.bf16.bf16", "sp", 1),
    Form("m16n8k8", "f32.tf32.tf32", ORDERED, 2),
    Form("m16n8k16", "f32.tf32.tf32", ORDERED, 1),
    *(Form("m16n8k32", "s32.s8.u8", ORDERED, selector) for selector in range(2)),
    Form("m16n8k64", "s32.s8.s8", ORDERED, saturates=True),
    Form("m16n8k64", "f32.e4m3.e5m2", ORDERED),
]


def unpacked(words, type_):
    """[thread, element] as int64, from [thread, register]."""
    if bits_of(type_) > 4:
        return words.view(DTYPES[type_]).astype(np.float64).astype(np.int64)
    nibbles = (words[..., None] >> np.arange(0, 32, 4) & 15).reshape(len(words), -1)
    return (nibbles ^ 8) - 8 if type_ == "s4" else nibbles


def warpgroup_kernel(types, a_in_registers):
    """One wgmma of 64×16, with C, A and B as for a Form. A and B are copied as they lie."""
    total, element, _ = types.split(".")
    count, is_integer = 4 if total == "f16" else 8, total == "s32"
    c = ", ".join(f"%{i}" for i in range(count))
    if a_in_registers:
        a = "{" + ", ".join(f"%{count + 1 + i}" for i in range(4)) + "}"
        inputs = ", ".join(f'"r"(held[{i}])' for i in range(4))
    else:
        a, inputs = f"%{count + 1}", '"l"(describe(a))'
    spelling = f"m64n16k{256 // bits_of(element)}{'.satfinite' * is_integer}.{types}"
    outputs = ", ".join(f'"+r"(c[{i}])' for i in range(count))
    source = f"""
    typedef unsigned word;
    __device__ unsigned long long describe(word* tile) {{
        return (__cvta_generic_to_shared(tile) & 0x3FFFF) >> 4 | 8ull << 16 | 16ull << 32;
    }}
    extern "C" __global__ void product(word* C, const word* A, const word* B) {{
        __shared__ __align__(128) word a[512], b[128];
        const int t = threadIdx.x;
        word c[{count}], held[4];
        for (int i = 0; i < {count}; i++) c[i] = C[t * {count} + i];
        for (int i = 0; i < 4; i++) held[i] = a[t * 4 + i] = A[t * 4 + i];
        b[t] = B[t];
        asm volatile("fence.proxy.async;" ::: "memory");
        __syncthreads();
        asm volatile("{{ wgmma.fence.sync.aligned;"
            " wgmma.mma_async.sync.aligned.{spelling} {{{c}}}, {a}, %{count}, 1"
            " {"" if is_integer else ", -1, 1"};"
            " wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }}"
            : {outputs} : "l"(describe(b)), {inputs} : "memory");
        for (int i = 0; i < {count}; i++) C[t * {count} + i] = c[i];
    }}"""
    return wl.RawKernel(source, "product")
