# %% [markdown]
# # 24 · Triton
#
# From lab 09 to lab 13 the matmul became many times as fast, and hardly any of the code that you
# added was about matrices. It said which thread loads which element, where that waits in shared
# memory, and who must wait for whom. Every kernel needs those decisions, and every new GPU wants
# them made again. **How much speed do you lose if a compiler makes them?**
#
# [*Triton*](../docs/glossary.md#triton) is a language for kernels, written as Python functions,
# whose compiler does that. It is also what `torch.compile` writes its GPU kernels in. By the end
# you can write a [softmax](../docs/glossary.md#softmax) and a matmul in it, read what the compiler
# made of them, tune them, and compile the same source for a GPU from AMD. You need labs 13 and 20,
# and about 90 minutes.
#
# Triton supports NVIDIA's GPUs from the A100 on. With an older one, or none, this lab emulates an
# A100, and all its times are predictions.

# %%
import re

import numpy as np
import pandas as pd
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import warplab as wl

# %% tags=["parameters"]
GPU = None  # None: your own GPU, or an emulated A100. Or name one: "L4", "A100", "H100".

# %%
wl.setup(gpu=GPU, needs="triton")
device = wl.torch_device()

# %% [markdown]
# ## Predict: what is left for a thread?
#
# In CUDA you write what one thread does. In Triton you write what one
# [*program*](../docs/glossary.md#program) does, which is Triton's word for a block of threads. Its
# variables are small arrays, which Triton calls *blocks*, and you compute with them as you would in
# NumPy. Profiles and error messages keep CUDA's words, so a block there is a program. Here is a
# whole kernel.


# %%
@triton.jit
def double_kernel(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i, mask=i < n)
    tl.store(y + i, 2 * values, mask=i < n)


def double(x, y):
    n = x.numel()
    return double_kernel[(triton.cdiv(n, 1024),)](x, y, n, BLOCK=1024, num_warps=4)


x = torch.arange(4096.0, device=device)
y = torch.zeros_like(x)
compiled = double(x, y)
y[:5].tolist()

# %% [markdown]
# `tl.program_id(0)` is `blockIdx.x`, so `i` is a block of 1,024 consecutive indices. A tensor
# arrives as a [pointer](../docs/glossary.md#pointer), as in C++, and `x + i` is a block of
# pointers. The `mask` takes the place of the guard: where it is false, nothing is read or written.
#
# `tl.constexpr` marks a value that is compiled in. A block's sides must be such values, and powers
# of 2. The brackets of a launch hold only the grid, and `triton.cdiv` divides and rounds up.
#
# There is no `threadIdx` anywhere. You say only how many [warps](../docs/glossary.md#warp) a
# program has, and the compiler deals each block's elements out to their threads. Suppose that it
# does so as well as you did in lab 12, where a thread loads up to 16 bytes at once. How many load
# instructions does each thread run to load one block? The block has at least one element for every
# thread.


# %%
def loads_per_thread(elements, bytes_each, num_warps):
    # BEGIN SOLUTION
    bytes_per_thread = elements * bytes_each // (32 * num_warps)
    return max(1, bytes_per_thread // 16)
    # END SOLUTION


prediction_verdict = wl.check("triton.loads_per_thread", loads_per_thread)
prediction_verdict

# %% [markdown] hints="triton.loads_per_thread"
# Try `double` on paper. How many threads share its 1,024 floats, and how many bytes is that each?
# ---
# A program has `32 * num_warps` threads. Divide a thread's bytes by 16. A thread that has fewer
# than 16 bytes to fetch still needs one load.
# ---
# `max(1, elements * bytes_each // (32 * num_warps) // ...)`

# %% [markdown]
# ## Look: what the compiler decided
#
# Triton compiles to [PTX](../docs/glossary.md#ptx), so everything that you know how to ask of a
# kernel still works. Here is what became of the line with `tl.load`.

# %%
double_profile = wl.profile(double, x, y)
lines = double_profile.lines
wl.assembly(double_profile, line=int(lines[lines.source.str.contains("tl.load")].line.iloc[0]))

# %% [markdown]
# Count the `LDG.E.128`: each fetches 128 bits, or 16 bytes. A launch returns the compiled kernel,
# which keeps every form that it took on the way there. One of those, `ttgir`, records which thread
# holds which element. That is called a *layout*.

# %%
print(re.search(r"#ttg.blocked<.*>", compiled.asm["ttgir"])[0])
wl.warp_picture(double_profile, "x")

# %% [markdown]
# Each thread takes 4 elements in a row, the next thread takes the next 4, and when all the warps
# have had a turn it starts again. That is a `float4` for each lane,
# [coalesced](../docs/glossary.md#coalesced).
#
# But a `float4` must start at a multiple of 16 bytes, and the mask must not cut through it. How did
# the compiler know? Triton looks at the arguments of each launch, notes which pointers and integers
# are multiples of 16, and compiles a version for that case. This is *specialisation*. Take it away:

# %%
cases = {"x[:4096]": x, "x[:4095]": x[:4095], "x[1:4081]": x[1:4081]}
for name, part in cases.items():
    requests = wl.profile(double, part, y).counters["global_load_requests"]
    print(f"{name:>9}: {requests / 16:.0f} loads for each thread")  # 4 programs of 4 warps
if prediction_verdict.passed:
    print(f"For the first, you predicted {loads_per_thread(1024, 4, 4):.0f}.")

# %% [markdown]
# The second has an awkward length and the third an awkward start, and both fall back on single
# floats. The source did not change. This is one reason why the sizes in a model are padded to round
# numbers, and the first thing to suspect when a Triton kernel is slow at one size only.
#
# ## The idea: you choose the blocks, and it chooses the threads
#
# | You still decide | The compiler decides |
# |---|---|
# | what is fused into one kernel | which thread holds which element |
# | which part of the result a program makes | how wide the loads are |
# | how large the blocks are | what passes through shared memory, and its swizzle |
# | how many warps share them | where the barriers go, and which tensor instruction to use |
#
# So the traffic to global memory is still yours, and with it the roofline. What you hand over is
# everything inside a block of threads.
#
# For matrices you need blocks with two axes, and you get them by broadcasting, as in NumPy.
# `rows[:, None]` is a column of row numbers, and `cols[None, :]` is a row of column numbers.
# Arithmetic on the two gives a rectangle.

# %%
wl.diagram("block of pointers")

# %% [markdown]
# Find the offset 46 in the drawing: it is past the end of the matrix. But 35 is inside it, and
# belongs to the next row. A mask has to test the row and the column, and not the offset. Join the
# two tests with `&`, each in its own brackets.
#
# ## Build
#
# ### 1. A block with two axes
#
# Compute `Y = max(X + bias, 0)`, where `X` is `m × n` and `bias` has a value for each column. It is
# the bias and activation that follow a linear layer. `tl.maximum(a, b)` works element by element.


# %%
@triton.jit
def bias_relu_kernel(X, bias, Y, m, n, ROWS: tl.constexpr, COLS: tl.constexpr):
    rows = (tl.program_id(1) * ROWS + tl.arange(0, ROWS))[:, None]
    cols = (tl.program_id(0) * COLS + tl.arange(0, COLS))[None, :]
    # BEGIN SOLUTION
    inside = (rows < m) & (cols < n)
    values = tl.load(X + rows * n + cols, mask=inside) + tl.load(bias + cols, mask=cols < n)
    tl.store(Y + rows * n + cols, tl.maximum(values, 0.0), mask=inside)
    # END SOLUTION


def bias_relu(X, bias, Y):
    m, n = X.shape
    grid = (triton.cdiv(n, 64), triton.cdiv(m, 16))
    bias_relu_kernel[grid](X, bias, Y, m, n, ROWS=16, COLS=64)


wl.check("triton.bias_relu", bias_relu)

# %% [markdown] hints="triton.bias_relu"
# It is `double_kernel` with the drawing's offsets and mask in place of `i` and `i < n`, and one
# more load.
# ---
# `bias + cols` is a single row of pointers, so its mask is `cols < n` alone. Adding that row to the
# rectangle from `X` broadcasts it.
# ---
# `inside = (rows < m) & (cols < n)`. Load `X + rows * n + cols` with that mask, add
# `tl.load(bias + cols, mask=cols < n)`, and store `tl.maximum(..., 0.0)`.

# %% [markdown]
# ### 2. Softmax
#
# Softmax subtracts a row's largest score from each, takes `exp`, and divides by the sum.
#
# Here it is by hand, as in lab 20. A warp holds a row of up to 1,024 scores in its registers. To
# agree on the maximum, and then on the sum, its lanes exchange values with
# [shuffles](../docs/glossary.md#shuffle).

# %%
handwritten_kernel = wl.RawKernel(
    r"""
extern "C" __global__ void handwritten(const float* X, float* Y, int n) {
    const float LOWEST = -3.4e38f;
    int lane = threadIdx.x, start = blockIdx.x * n;
    float x[32], largest = LOWEST, total = 0.0f;
    #pragma unroll
    for (int i = 0; i < 32; ++i) {
        x[i] = 32 * i + lane < n ? X[start + 32 * i + lane] : LOWEST;
        largest = fmaxf(largest, x[i]);
    }
    for (int gap = 16; gap > 0; gap /= 2)
        largest = fmaxf(largest, __shfl_xor_sync(0xffffffff, largest, gap));
    #pragma unroll
    for (int i = 0; i < 32; ++i) {
        x[i] = __expf(x[i] - largest);
        total += x[i];
    }
    for (int gap = 16; gap > 0; gap /= 2)
        total += __shfl_xor_sync(0xffffffff, total, gap);
    float factor = 1.0f / total;
    #pragma unroll
    for (int i = 0; i < 32; ++i)
        if (32 * i + lane < n) Y[start + 32 * i + lane] = x[i] * factor;
}
""",
    "handwritten",
)


def handwritten_softmax(X, Y):
    rows, n = X.shape
    handwritten_kernel((rows,), (32,), (X, Y, np.int32(n)))


# %% [markdown]
# Now write it in Triton, with a program for each row. `tl.max(block)` and `tl.sum(block)` reduce a
# block to one number, and there is `tl.exp`.
#
# `BLOCK` is the row's length rounded up to a power of 2, so some of it is masked. What a masked
# place holds is undefined, unless you say with `tl.load(..., other=value)`. That did not matter so
# far, since those places were never stored. Now they take part in a maximum and in a sum.


# %%
@triton.jit
def softmax_kernel(X, Y, n, BLOCK: tl.constexpr):
    # BEGIN SOLUTION
    start, cols = tl.program_id(0) * n, tl.arange(0, BLOCK)
    scores = tl.load(X + start + cols, mask=cols < n, other=-float("inf"))
    powers = tl.exp(scores - tl.max(scores))
    tl.store(Y + start + cols, powers / tl.sum(powers), mask=cols < n)
    # END SOLUTION


def softmax(X, Y):
    rows, n = X.shape
    softmax_kernel[(rows,)](X, Y, n, BLOCK=triton.next_power_of_2(n), num_warps=4)


softmax_verdict = wl.check("triton.softmax", softmax)
softmax_verdict

# %% [markdown] hints="triton.softmax"
# Write it for one row in NumPy first: it takes two lines. Then put a load before and a store after.
# The row starts at `tl.program_id(0) * n`.
# ---
# The masked places need a value that can never be the maximum, and whose `exp` is 0. That is
# `-float("inf")`.
# ---
# With `cols = tl.arange(0, BLOCK)`, load `scores` with `mask=cols < n, other=-float("inf")`. Then
# `powers = tl.exp(scores - tl.max(scores))`, and store `powers / tl.sum(powers)` with that mask.

# %% [markdown]
# Put the two side by side, on 8,192 rows of 1,024.


# %%
def time_of(profile):
    return profile.measured or profile.predicted


if softmax_verdict.passed:
    X = torch.randn(8192, 1024, device=device, generator=torch.Generator(device).manual_seed(0))
    Y = torch.empty_like(X)
    by_hand = wl.profile(handwritten_softmax, X, Y, sample=True)
    by_triton = wl.profile(softmax, X, Y, sample=True)
    wl.show(wl.compare(by_hand, by_triton), by_triton)
    wl.show(wl.gain("triton.softmax_keeps_up", time_of(by_hand), time_of(by_triton)))

# %% [markdown]
# They move the same bytes, and for a kernel that waits for memory, little else counts. But look at
# the lines with `tl.max` and `tl.sum`. They use shared memory, which you never mentioned. Four
# warps share your row, so the compiler reduces within each by shuffles, and joins the four through
# shared memory, with barriers. Set `num_warps=1` and run both cells again: what is left of that?
#
# ### 3. Matmul
#
# `tl.dot(a, b)` multiplies two blocks as matrices. On float16 it uses the
# [tensor cores](../docs/glossary.md#tensor-core), and gives float32. So the matmul is lab 09's idea
# with nothing else around it. A program keeps a [tile](../docs/glossary.md#tile) of `C`, which
# starts as `tl.zeros((ROWS, COLS), tl.float32)`. It steps along `k` with an ordinary
# `for ... in range(...)`, and each time loads a `ROWS × STEP` block of `A` and a `STEP × COLS`
# block of `B`, and adds their product.
#
# `A` and `B` are float16 and `C` is float32, all row-major. Unlike
# [WMMA](../docs/glossary.md#wmma)'s, this kernel is to take any shape, so mind the end of `k` as
# well as the edges of `C`. Masked places take part in the product, so give them an `other`. Without
# one they happen to be 0 on NVIDIA's GPUs, and the check passes, but nothing promises that.


# %%
@triton.jit
def matmul_kernel(A, B, C, m, n, k, ROWS: tl.constexpr, COLS: tl.constexpr, STEP: tl.constexpr):
    rows = (tl.program_id(1) * ROWS + tl.arange(0, ROWS))[:, None]
    cols = (tl.program_id(0) * COLS + tl.arange(0, COLS))[None, :]
    # BEGIN SOLUTION
    total = tl.zeros((ROWS, COLS), tl.float32)
    for start in range(0, k, STEP):
        across = start + tl.arange(0, STEP)[None, :]
        down = start + tl.arange(0, STEP)[:, None]
        a = tl.load(A + rows * k + across, mask=(rows < m) & (across < k), other=0.0)
        b = tl.load(B + down * n + cols, mask=(down < k) & (cols < n), other=0.0)
        total += tl.dot(a, b)
    tl.store(C + rows * n + cols, total, mask=(rows < m) & (cols < n))
    # END SOLUTION


def launch(kernel, A, B, C, **settings):
    (m, k), n = A.shape, B.shape[1]

    def grid(chosen):  # a grid may be a function, which is given the arguments by name
        return triton.cdiv(n, chosen["COLS"]), triton.cdiv(m, chosen["ROWS"])

    kernel[grid](A, B, C, m, n, k, **settings)


def first_matmul(A, B, C):
    launch(matmul_kernel, A, B, C, ROWS=64, COLS=64, STEP=32, num_warps=4, num_stages=1)


matmul_verdict = wl.check("triton.matmul", first_matmul)
matmul_verdict

# %% [markdown] hints="triton.matmul"
# Each of the two loads, and the store, is exercise 1 again. Ask of each block: which are its rows,
# which are its columns, and how long is a row of the whole matrix?
# ---
# The indices along `k` are `start + tl.arange(0, STEP)`. They are the columns of `A`'s block, with
# `[None, :]`, and the rows of `B`'s, with `[:, None]`. Past the end of `k`, load `other=0.0`, which
# adds nothing to a sum.
# ---
# ```python
# total = tl.zeros((ROWS, COLS), tl.float32)
# for start in range(0, k, STEP):
#     across = start + tl.arange(0, STEP)[None, :]
#     down = start + tl.arange(0, STEP)[:, None]
#     a = tl.load(A + rows * k + across, mask=(rows < m) & (across < k), other=0.0)
#     b = ...
#     total += tl.dot(a, b)
# ```
# Then store `total` as you stored `Y`.

# %%
if matmul_verdict.passed:
    A, B, C = wl.matrices(4096, np.float16)
    first = wl.profile(first_matmul, A, B, C, sample=True)
    wl.show(first, wl.bank_picture(first))

# %% [markdown]
# Your loads go through shared memory, and the picture shows a request to it. With 16 bytes a lane,
# 4 wavefronts each is the least possible: the compiler has swizzled the tiles, as in lab 10.
# Yet the tensor cores are not the limit. What starves them is the settings that `first_matmul`
# launches with, and those are yours to mend.
#
# ### 4. Feed the tensor cores
#
# Two things are wrong. The first you know from lab 13: a tile of `ROWS × COLS` does
# `ROWS * COLS / (ROWS + COLS)` FLOPs for each byte that it loads. For 64 × 64 that is 32, which is
# too few.
#
# The second is that each turn of the loop loads, waits, and only then multiplies. From the A100 on,
# a GPU has an instruction, `cp.async`, that starts a copy from global to shared memory and does not
# wait for it. With room for several steps' tiles, the next ones can be on their way while this one
# is multiplied. That is a [pipeline](../docs/glossary.md#pipeline), and building one by hand is the
# whole of lab 15. Here it is a number: with `num_stages=3`, the compiler rewrites your loop to load
# two steps ahead.
#
# Choose the five settings. Leave the kernel alone. Larger is not always better: `total` lives in
# the registers of `32 * num_warps` threads, of which each can have 255, and every step that is on
# its way takes shared memory.


# %%
def fed_matmul(A, B, C):
    # BEGIN SOLUTION
    launch(matmul_kernel, A, B, C, ROWS=128, COLS=128, STEP=32, num_warps=4, num_stages=3)
    # END SOLUTION


fed_verdict = wl.check("triton.fed_matmul", fed_matmul)
fed_verdict

# %% [markdown] hints="triton.fed_matmul"
# Copy the line from `first_matmul`, and change one setting at a time. The check says what is still
# missing.
# ---
# A tile of 128 × 128 does 64 FLOPs for each byte. With 4 warps that is 128 floats of `total` for
# each thread, which fits. A tile twice as large needs twice the warps.
# ---
# `launch(matmul_kernel, A, B, C, ROWS=128, COLS=128, STEP=32, num_warps=4, num_stages=...)`

# %% [markdown]
# ### Experiment: let it search
#
# The best settings differ from one GPU and shape to the next, so they are usually found by
# [autotuning](../docs/glossary.md#autotuning), as in lab 17. `triton.autotune` takes a list of
# them. On the first launch with new values of the arguments in `key`, it compiles and times each,
# and from then on uses the fastest. On the emulator it goes by their predicted times. It is mostly
# written as a decorator, above `@triton.jit`.
#
# Which of these three will win? Add your own to the list.

# %%
configs = [
    triton.Config({"ROWS": 64, "COLS": 64, "STEP": 32}, num_warps=4, num_stages=3),
    triton.Config({"ROWS": 128, "COLS": 128, "STEP": 32}, num_warps=4, num_stages=3),
    triton.Config({"ROWS": 128, "COLS": 256, "STEP": 64}, num_warps=8, num_stages=3),
]
tuned_kernel = triton.autotune(configs, key=["m", "n", "k"])(matmul_kernel)


def tuned_matmul(A, B, C):
    launch(tuned_kernel, A, B, C)


is_ready = matmul_verdict.passed and fed_verdict.passed
if is_ready:
    tuned = wl.profile(tuned_matmul, A, B, C, sample=True)
    print(f"Each time is {time_of(tuned).kind}, and the GPU is the {wl.current_gpu().name}.")
    for config, (milliseconds, *_) in tuned_kernel.configs_timings.items():
        settings = f"{config.kwargs}, {config.num_warps} warps, {config.num_stages} stages"
        print(f"{milliseconds:5.2f} ms  {settings}")
    wl.show(wl.gain("triton.tuning", time_of(first), time_of(tuned)))

# %% [markdown]
# The first of them differs from `first_matmul` only in its pipeline, so you can tell the two
# improvements apart.
#
# ## Measure and explain
#
# Now for the question that the lab began with. The ladder's top rung for the A100 is `pipelined`,
# some 200 lines of CUDA C++ and PTX. You need not have climbed that far. It is lab 13's kernel with
# the tensor cores' own instructions in place of WMMA, swizzled tiles, and a pipeline.

# %%
from warplab.answers.pipelined import matmul as pipelined_matmul  # noqa: E402

if is_ready:
    pipelined = wl.profile(pipelined_matmul, A, B, C, sample=True)
    wl.show(wl.compare(pipelined, tuned))
    wl.show(wl.gain("triton.near_the_top", time_of(pipelined), time_of(tuned)))

# %% [markdown]
# Compare their tensor FLOPs, their bytes from global memory and their wavefronts. The compiler
# has arrived at much the same design. To see it, pass `tuned` to `wl.assembly`: your two loads have
# become `LDGSTS`, which is `cp.async`. On an A100, `tl.dot` is `LDSM`, which loads fragments, and
# `HMMA`. On an H100 the same line becomes `HGMMA`, a larger tensor instruction that `pipelined`
# does not use, so there the fair rival is lab 16's kernel.
#
# Predicted times are no good for telling a few per cent apart. What they support is that the two
# are in one class. The price is control: when the compiler deals a block out badly, you can only
# change the source or the settings and look again. That is why you learnt to read a profile.
#
# ## The same kernel on an AMD GPU
#
# `pipelined` is written in NVIDIA's instructions, for warps of 32. Your kernel mentions neither.
# Triton comes with a second backend, for AMD's GPUs, and compiling needs no GPU at all. The target
# here is `gfx942`, the chip of the MI300X. Nothing in this lab can run or time that code.
#
# Without a launch to look at, the compiler has to be told the arguments' types, and which are
# multiples of 16. Start with `double_kernel`.

# %%
MI300X = GPUTarget("hip", "gfx942", 64)  # the last is the number of lanes in a warp


def compile_for_amd(kernel, types, num_warps, num_stages=1, **constants):
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    multiples_of_16 = {(position,): [["tt.divisibility", 16]] for position in range(len(types))}
    source = ASTSource(kernel, signature, constants, multiples_of_16)
    return triton.compile(source, MI300X, {"num_warps": num_warps, "num_stages": num_stages})


on_amd = compile_for_amd(double_kernel, ["*fp32", "*fp32", "i32"], num_warps=4, BLOCK=1024)
print(re.search(r"#ttg.blocked<.*>", on_amd.asm["ttgir"])[0])
print(*re.findall(r"^\t(global_\w+ .*)", on_amd.asm["amdgcn"], re.MULTILINE), sep="\n")

# %% [markdown]
# A `dwordx4` is four 32-bit words, so wide and coalesced loads carry over. But there is only one. A
# warp here has 64 lanes, and the same four warps are twice the threads. AMD calls a warp a
# *wavefront*, which has nothing to do with the wavefronts of shared memory. It calls shared memory
# the *local data share*, or LDS. Now the matmul, with the largest settings in the list.

# %%
MATMUL_TYPES = ["*fp16", "*fp16", "*fp32", "i32", "i32", "i32"]
LARGEST = {"ROWS": 128, "COLS": 256, "STEP": 64, "num_warps": 8, "num_stages": 3}
JOBS = {  # the instructions that do each, in PTX and in AMD's assembly
    "fetch the tiles": (r"cp\.async\.c[ag]|ld\.global", r"(?:global|buffer)_load\w+"),
    "put them in shared memory": (r"cp\.async\.c[ag]", r"ds_write"),
    "read fragments": (r"ldmatrix|wgmma", r"ds_read"),
    "multiply": (r"\w*mma\.[\w.]*?m\d+n\d+k\d+", r"v_mfma\w+"),
    "wait for the block": (r"bar\.sync", r"s_barrier"),
}


def describe(compiled, assembly, side):
    found = {job: set(re.findall(JOBS[job][side], compiled.asm[assembly])) for job in JOBS}
    return {
        **{job: ", ".join(sorted(names)) for job, names in found.items()},
        "threads in a program": compiled.metadata.num_warps * compiled.metadata.target.warp_size,
        "shared memory, KiB": compiled.metadata.shared // 1024,
    }


if is_ready:
    # warmup compiles as a launch would, and does not run.
    here = matmul_kernel.warmup(A, B, C, 4096, 4096, 4096, grid=(1,), **LARGEST)
    there = compile_for_amd(matmul_kernel, MATMUL_TYPES, **LARGEST)
    gpu_name = wl.current_gpu().name
    sides = {gpu_name: describe(here, "ptx", 0), "MI300X": describe(there, "amdgcn", 1)}
    wl.show(pd.DataFrame(sides))

# %% [markdown]
# No instruction is the same, and every job is still there. AMD's tensor cores are called matrix
# cores, and `v_mfma` is their multiply-add, with a shape of its own. The tiles reach shared memory
# by way of registers, with a load and then a `ds_write`, as in lab 13. So tiling, coalescing, banks
# and the roofline all carry over, and so does your source.
#
# ### 5. Make it fit
#
# The settings do not. An MI300X has 64 KiB of shared memory for a program. The compiler did not
# mind, but a launch of the kernel above would be refused. Keep its tile of 128 × 256, and so its
# FLOPs per byte, and find settings that fit. Return the compiled kernel.


# %%
def matmul_for_amd():
    # BEGIN SOLUTION
    return compile_for_amd(matmul_kernel, MATMUL_TYPES, **LARGEST | {"num_stages": 2})
    # END SOLUTION


wl.check("triton.amd_matmul", matmul_for_amd)

# %% [markdown] hints="triton.amd_matmul"
# How many bytes are one step's blocks of `A` and `B`? How many times does that go into the
# MI300X's shared memory in the table?
# ---
# One step takes `(ROWS + COLS) * STEP * 2` bytes, and that GPU's pipeline keeps
# `num_stages - 1` of them. Two settings can shrink that and leave the tile alone.
# ---
# `return compile_for_amd(matmul_kernel, MATMUL_TYPES, ROWS=128, COLS=256, STEP=64, num_warps=8,
# num_stages=...)`

# %% [markdown]
# It fits, which is not to say that it is the fastest there. Only a run on that GPU could tell.
# That is the usual shape of a portable kernel: one source, and a list of settings for each kind of
# GPU, from which the autotuner picks.

# %%
summary = wl.summary("24")
summary

# %% [markdown]
# ## Go further
#
# Fuse exercise 1 into the matmul, so that the bias and the activation are applied to `total` before
# it is stored. It takes two lines. Then profile the result at a size of 4,095. What has become of
# the wide loads, and of the pipeline that depends on them? Get them back by padding the rows, and
# passing each matrix's `stride(0)` as an argument. Is that enough, or do the masks matter too?
#
# - Triton's [matmul
#   tutorial](https://github.com/triton-lang/triton/blob/main/python/tutorials/03-matrix-multiplication.py)
#   also changes the order of the programs, so that more of their loads are found in L2.
# - Its [other tutorials](https://triton-lang.org/main/getting-started/tutorials) include layer norm
#   and attention.
# - AMD's [GPU specifications](https://rocm.docs.amd.com/en/7.13.0-preview/reference/gpu-specs.html)
#   give each chip's wavefront size and LDS.
#
# Next is [lab 25](25_streams.ipynb), on hiding copies behind kernels.
