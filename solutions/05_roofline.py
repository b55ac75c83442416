# %% [markdown]
# # 05 · The roofline
#
# Lab 04 ended with a kernel for eˣ that was right and free of float64, and with its time. But a
# time alone does not tell you whether to be proud or to keep working. **How fast could a kernel
# possibly be?**
#
# By the end you can answer that on paper, from two numbers about the kernel and two about the GPU.
# You can say whether arithmetic or memory sets the limit, and how many
# [warps](../docs/glossary.md#warp) it takes to reach it. It takes about 90 minutes.

# %%
import warnings

from numba import cuda, float32

import warplab as wl

# %% tags=["parameters"]
GPU = None  # None: your own GPU, or an emulated T4. Or name one: "T4", "L4", "A100", "H100".
SIZE = 4096  # The side of the matrices that are timed. Vectors have SIZE × SIZE elements.

# %%
wl.setup(gpu=GPU)
# On a GPU, Numba warns of small launches. This lab makes them on purpose.
warnings.filterwarnings("ignore", message=".*Grid size")

# %% [markdown]
# Here is that kernel again, and beside it one that does no arithmetic at all.


# %%
@cuda.jit
def exp_kernel(x, y):
    # BEGIN EARLIER ANSWER debugging.float64
    i = cuda.grid(1)
    if i < x.size:
        value, term, total = x[i], float32(1), float32(1)
        for k in range(1, 17):
            term *= value * float32(1 / k)
            total += term
        y[i] = total
    # END EARLIER ANSWER


@cuda.jit
def copy_kernel(x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] = x[i]


def exp(x, y):
    exp_kernel[(x.size + 255) // 256, 256](x, y)


def copy(x, y):
    copy_kernel[(x.size + 255) // 256, 256](x, y)


def timing(profile):
    """Measured if there is a GPU, and otherwise predicted."""
    return profile.measured or profile.predicted


A, B, C = wl.matrices(SIZE)  # Square device arrays: two random ones, and one for a result.
long_x, long_y = A.reshape(SIZE * SIZE), C.reshape(SIZE * SIZE)
exp_profile = wl.profile(exp, long_x, long_y, sample=True)
timing(exp_profile)

# %% [markdown]
# ## Predict: two speed limits
#
# A kernel has two jobs. It does arithmetic, which is counted in floating-point operations, or
# [*FLOPs*](../docs/glossary.md#flop): one for each addition or multiplication. And it moves bytes
# to and from the GPU's main memory, its [*DRAM*](../docs/glossary.md#dram). A GPU has a top speed
# for each. Its [*peak*](../docs/glossary.md#peak) is in TFLOP/s, or 10¹² FLOPs a second, and its
# [*bandwidth*](../docs/glossary.md#bandwidth) is in GB/s, or 10⁹ bytes a second. The bandwidth used
# here is what a copy can sustain, which is less than the figure on a datasheet.
#
# Different parts of the hardware do the two jobs, and they can work at the same time. What is the
# shortest time in which a kernel could finish?


# %%
def bound_seconds(flops, bytes_moved, peak_tflops, gbps):
    # BEGIN SOLUTION
    return max(flops / (peak_tflops * 1e12), bytes_moved / (gbps * 1e9))
    # END SOLUTION


wl.check("roofline.bound", bound_seconds)

# %% [markdown] hints="roofline.bound"
# Work out the seconds for each job by itself. Two people start those jobs together: when are both
# done?
# ---
# Each time is an amount divided by a rate. The longer of the two is the bound.
# ---
# `return max(flops / (peak_tflops * 1e12), ...)`

# %% [markdown]
# For each element, `exp` makes 16 passes of three FLOPs. It reads 4 bytes and writes 4. Which of
# its two jobs takes longer? And how much faster will `copy` be, with no FLOPs? Guess, and then run
# the cell.

# %%
gpu = wl.current_gpu()
print(f"The {gpu.name}: a peak of {gpu.fp32_tflops:.1f} TFLOP/s, and {gpu.dram_gbps:,.0f} GB/s.")
if seconds := bound_seconds(48 * SIZE**2, 8 * SIZE**2, gpu.fp32_tflops, gpu.dram_gbps):
    print(f"Your bound for exp: {seconds * 1e6:,.0f} µs")
copy_profile = wl.profile(copy, long_x, long_y, sample=True)
print("exp: ", timing(exp_profile))
print("copy:", timing(copy_profile))

# %% [markdown]
# ## Look: who is busy?
#
# The lower half of this picture shows how long each part of the GPU works during `exp`. Find the
# DRAM and the float32 arithmetic.

# %%
wl.time_picture(exp_profile)

# %% [markdown]
# DRAM works nearly all the time. The arithmetic is done while other warps wait for their numbers,
# so dozens of FLOPs for each element come almost free. No cleverness with the series could make
# this kernel much faster than a copy. The other bars are further things that can fill up, and later
# labs meet them one by one.
#
# ## The idea: FLOPs for each byte
#
# Which limit a kernel meets depends on one ratio: its FLOPs divided by its bytes. This is its
# [*arithmetic intensity*](../docs/glossary.md#arithmetic-intensity). That of `exp` is 48 / 8 = 6,
# and that of `copy` is 0.
#
# Take a GPU with 100 GB/s and a peak of 2 TFLOP/s. At an intensity of 6, its memory can feed only
# 600 billion FLOPs a second, and the rest of the peak is out of reach. At 20 it can feed the whole
# peak, and above 20 there is no more to gain. Plot that best speed against the intensity, and you
# get a [*roofline*](../docs/glossary.md#roofline).

# %%
wl.diagram("roof")

# %% [markdown]
# Every kernel is a point beneath the roof. Left of the ridge it is
# [*memory-bound*](../docs/glossary.md#memory-bound), and right of it
# [*compute-bound*](../docs/glossary.md#compute-bound). A point that touches the slope can go faster
# only by moving right, which means fewer bytes for the same result. A point far below the roof has
# some other trouble. You will mend one kernel of each kind.
#
# ## Build
#
# ### 1. The intensity of a matrix product
#
# `C = A @ B` multiplies an m × k matrix by a k × n one. Each of the m × n elements of `C` is a sum
# of k products, and each product costs a multiplication and an addition. At the very least, every
# element of `A` and `B` is read once, and every element of `C` is written once. They are all
# float32. What is the highest intensity that a kernel for this could have?


# %%
def intensity(m, n, k):
    # BEGIN SOLUTION
    flops = 2 * m * n * k
    return flops / (4 * (m * k + k * n + m * n))
    # END SOLUTION


wl.check("roofline.intensity", intensity)

# %% [markdown] hints="roofline.intensity"
# Count the FLOPs, and then the elements of all three matrices. How many bytes is a float32?
# ---
# There are 2 × m × n × k FLOPs. The matrices have m × k, k × n and m × n elements of 4 bytes.
# ---
# `return 2 * m * n * k / (4 * (m * k + ...))`

# %% [markdown]
# With m = 1, `A` is a single row, and this is a vector times a matrix. Compare that with two square
# matrices, as they grow.

# %%
print(f"The {gpu.name}'s ridge is at {gpu.fp32_tflops * 1000 / gpu.dram_gbps:.0f} FLOPs a byte.")
if intensity(1, 1, 1):
    for n in (16, 256, 4096):
        vector, matrix = intensity(1, n, n), intensity(n, n, n)
        print(f"n = {n:4}: vector × matrix {vector:.2f}, matrix × matrix {matrix:.1f}")

# %% [markdown]
# A vector uses each element of the matrix once, so it is memory-bound at every size. A matrix uses
# each one n times, so it can be compute-bound once it is large enough.
#
# ### 2. Move fewer bytes
#
# In NumPy you would write `y = (a * b + c) ** 2`, and a GPU library runs that as three kernels: one
# multiplies, one adds and one squares. Each reads its inputs from DRAM and writes its result back.
# That is five reads and three writes for each element, or 32 bytes. All three can sit right on the
# slope, and the whole still takes twice as long as it needs to.
#
# Write it as one kernel that moves 16 bytes for each element. Joining kernels so is called
# [*fusion*](../docs/glossary.md#fusion).


# %%
@cuda.jit
def fused_kernel(a, b, c, y):
    # BEGIN SOLUTION
    i = cuda.grid(1)
    if i < y.size:
        inner = a[i] * b[i] + c[i]
        y[i] = inner * inner
    # END SOLUTION


def fused(a, b, c, y):
    fused_kernel[(y.size + 255) // 256, 256](a, b, c, y)


wl.check("roofline.fused", fused)

# %% [markdown] hints="roofline.fused"
# It is a map. Where can a thread keep a number without writing it to an array?
# ---
# Put `a[i] * b[i] + c[i]` in a variable, and store its square. Variables live in registers, and
# cost no bytes of DRAM.
# ---
# Inside the guard: `inner = a[i] * b[i] + c[i]`, and then `y[i] = ...`

# %% [markdown]
# ### 3. Enough warps
#
# Bandwidth is a [throughput](../docs/glossary.md#throughput), and DRAM has a
# [latency](../docs/glossary.md#latency) too: a number arrives hundreds of nanoseconds after a warp
# asks for it. To get the full bandwidth, many requests must be under way at once.
#
# How many? If a café serves 2 people a minute and each stays for 10 minutes, there are 20 people
# inside. That is *Little's law*: what is in flight is the throughput times the latency. For a
# memory of 200 GB/s and 500 ns, it is 100,000 bytes, at every moment.
#
# A warp has only so many bytes in flight before it needs an answer and has to wait. Return the
# number of warps that each [SM](../docs/glossary.md#sm) needs to keep DRAM busy. Do not round it.


# %%
def warps_needed(gbps, latency_ns, sms, bytes_per_warp):
    # BEGIN SOLUTION
    in_flight = gbps * latency_ns
    return in_flight / (sms * bytes_per_warp)
    # END SOLUTION


wl.check("roofline.warps", warps_needed)

# %% [markdown] hints="roofline.warps"
# First find the bytes in flight for the whole GPU. How many bytes a nanosecond is 1 GB/s?
# ---
# It is one, so the bytes in flight are `gbps * latency_ns`. They are shared among the SMs, and on
# each SM among its warps.
# ---
# `return gbps * latency_ns / (sms * ...)`

# %% [markdown]
# Test the law on a copy with a [grid-stride loop](../docs/glossary.md#grid-stride-loop), which runs
# on any grid. In each pass a warp waits once, and moves 256 bytes: 32 floats in and 32 out. The
# next cell gives every SM a single block, with more and more warps in it.


# %%
@cuda.jit
def striding_kernel(x, y):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        y[i] = x[i]


def copy_with(warps, x, y):
    striding_kernel[gpu.sms, 32 * warps](x, y)


latency_ns = gpu.dram_latency / gpu.clock_hz * 1e9
if needed := warps_needed(gpu.dram_gbps, latency_ns, gpu.sms, 256):
    print(f"With a latency of {latency_ns:.0f} ns, you expect to need {needed:.0f} warps an SM.")
for warps in (1, 2, 8, 32):
    result = wl.bench(copy_with, warps, long_x, long_y)
    gbps = 8 * SIZE**2 / result.seconds / 1e9
    bar = "█" * round(40 * gbps / gpu.dram_gbps)
    print(f"{warps:2} an SM: {gbps:5,.0f} GB/s {result.kind} {bar}")

# %% [markdown]
# At first, twice the warps give twice the bandwidth, because each of them mostly waits. Around your
# number the gains fade, and past it more warps only queue. This is what
# [occupancy](../docs/glossary.md#occupancy) is for, and how much of it is enough. The latency never
# got shorter: it was [*hidden*](../docs/glossary.md#latency-hiding) behind other warps' requests.
#
# ### 4. A vector times a matrix
#
# This kernel computes `y = x @ A`, with a thread for each column. It reads every element of `A`
# once, so there are no bytes to save. But count its warps.


# %%
@cuda.jit
def columns_kernel(x, A, y):
    col = cuda.grid(1)
    if col < y.size:
        total = float32(0)
        for row in range(x.size):
            total += x[row] * A[row, col]
        y[col] = total


def columns(x, A, y):
    columns_kernel[(y.size + 31) // 32, 32](x, A, y)


x, y = B[0], C[0]  # One row of each makes a vector.
columns_profile = wl.profile(columns, x, A, y, sample=True)
print(f"It has {SIZE / 32 / gpu.sms:.1f} warps for each SM.")
wl.time_picture(columns_profile)

# %% [markdown]
# The upper half of the picture splits up the time. See how much of it is spent waiting for memory,
# while DRAM has bandwidth to spare. The headline may still name DRAM, since it names only the
# largest share. There are no more columns to hand out, so the only way to more warps is to put
# several threads on each column.

# %%
wl.diagram("shared columns")

# %% [markdown]
# A block is now 32 threads wide and `SLICES` high. Thread `(tx, ty)` works on column `col`, and
# adds up rows `ty`, `ty + SLICES`, and so on. The sums then meet in
# [shared memory](../docs/glossary.md#shared-memory), as in lab 03: write, wait, read. A shared
# array can have two axes, like any other.
#
# `cuda.grid(1)` is the position along x alone, so all the threads of a column get the same `col`.
# The matrix can have any shape, so guard `col`, and keep the barrier outside that guard.

# %%
SLICES = 16


@cuda.jit
def sliced_kernel(x, A, y):
    partial = cuda.shared.array((SLICES, 32), float32)
    col, tx, ty = cuda.grid(1), cuda.threadIdx.x, cuda.threadIdx.y
    # BEGIN SOLUTION
    total = float32(0)
    if col < y.size:
        for row in range(ty, x.size, SLICES):
            total += x[row] * A[row, col]
    partial[ty, tx] = total
    cuda.syncthreads()
    if ty == 0 and col < y.size:
        for other in range(1, SLICES):
            total += partial[other, tx]
        y[col] = total
    # END SOLUTION


def sliced(x, A, y):
    sliced_kernel[(y.size + 31) // 32, (32, SLICES)](x, A, y)


verdict = wl.check("roofline.matvec", sliced)
verdict

# %% [markdown] hints="roofline.matvec"
# Start from `columns_kernel`. Its loop gets a start and a step, and its total goes into `partial`
# instead of `y`. Which thread then writes `y[col]`?
# ---
# Loop over `range(ty, x.size, SLICES)`, and store the total in `partial[ty, tx]`. After a barrier,
# the thread with `ty == 0` adds up its column of `partial`. The guard on `col` is needed twice,
# because the barrier must stay outside it.
# ---
# ```python
# total = float32(0)
# if col < y.size:
#     for row in range(ty, x.size, SLICES):
#         total += x[row] * A[row, col]
# partial[ty, tx] = total
# cuda.syncthreads()
# if ty == 0 and col < y.size:
#     for other in range(1, SLICES):
#         total += ...
#     y[col] = total
# ```

# %% [markdown]
# ## Measure and explain
#
# Here are this lab's kernels under your GPU's own roofline. For now, look at the solid roof and the
# filled points. `copy` has no FLOPs, so it gets a bar.

# %%
profiles = [copy_profile, exp_profile, columns_profile]
if verdict.passed:
    profiles.append(wl.profile(sliced, x, A, y, sample=True))
    print("a thread a column:", timing(columns_profile))
    print("yours:            ", timing(profiles[-1]))
wl.roofline(*profiles)

# %% [markdown]
# Once your kernel passes, it is straight above `columns_kernel`: the same FLOPs and the same bytes,
# with less waiting. If it is still well below the slope, as it may be on a GPU with many SMs, try
# `SLICES = 32`. It may also be a few per cent above, because the slope is the bandwidth of a copy,
# and DRAM is a little faster when it only has to read.
#
# A kernel that is on the slope, with no bytes to save, is finished, although it uses only a sliver
# of the peak. Knowing when to stop is half the use of a roofline.
#
# ### The memory in between
#
# What about the dashed roof? A request does not go straight to DRAM. It passes two
# [caches](../docs/glossary.md#cache), [*L1*](../docs/glossary.md#l1) and then
# [*L2*](../docs/glossary.md#l2), which keep copies of what was used lately, and it stops at the
# first that has the answer.

# %%
wl.diagram("memory levels")

# %%
print(f"{'The ' + gpu.name:<14}{'size':>10}{'latency':>14}{'bandwidth':>14}")
for level, size, cycles, gbps in (
    ("L1, each SM", f"{gpu.l1_kib} KiB", gpu.l1_latency, ""),
    ("L2", f"{gpu.l2_mib:g} MiB", gpu.l2_latency, f"{gpu.l2_gbps:,.0f} GB/s"),
    ("DRAM", f"{gpu.dram_gb:g} GB", gpu.dram_latency, f"{gpu.dram_gbps:,.0f} GB/s"),
):
    print(f"{level:<14}{size:>10}{cycles:>7} cycles{gbps:>14}")

# %% [markdown]
# (A KiB is 1,024 bytes, and a MiB is 1,024 KiB.) Each level has a bandwidth, and so a roof of its
# own. The dashed one is L2's, and a hollow point is a kernel's intensity by the bytes that L2
# serves. The kernels so far use almost every number only once, so the caches have nothing to offer
# them, and their two points nearly coincide.
#
# A product of two matrices is different. This is the obvious kernel for it, with a thread for each
# element of `C`. You will write it in the next lab, so for now it comes in a closed box.

# %%
from warplab.answers.naive import matmul  # noqa: E402

matmul_profile = wl.profile(matmul, A, B, C, sample=True)
asked = 2 * SIZE**3 / matmul_profile.counters["global_load_bytes"]
print(f"FLOPs for each byte that its threads ask for: {asked:.2f}")
if seconds := bound_seconds(2 * SIZE**3, 12 * SIZE**2, gpu.fp32_tflops, gpu.dram_gbps):
    print(f"Your bound: {seconds * 1000:.3g} ms")
print("The kernel:", timing(matmul_profile))
wl.roofline(*profiles[2:], matmul_profile)

# %% [markdown]
# Its threads ask for two floats for every multiplication, which is a lower intensity than that of
# the vector. But many threads ask for the same floats, and the caches answer most of them. Follow
# the intensity from the line that was printed, to the hollow point, to the filled one: each level
# spares the next some bytes.
#
# Even so, the kernel is far below both roofs, and it has warps enough. Every one of those requests
# still has to go through L1, whose roof is not drawn. Now compare its time with your bound. Unlike
# the other kernels here, this one has nearly all of its speed still to gain, and that gap is the
# rest of the course. In [lab 06](06_naive_matmul.ipynb) you write it, and start to climb.

# %%
summary = wl.summary("05")
summary

# %% [markdown]
# ## Go further
#
# Little's law counts bytes in flight, and more warps are only one way to get them. Write a copy
# kernel in which a thread reads four elements, a whole grid apart, into four variables before it
# writes any of them. How many warps should an SM need now? Test it as in exercise 3. Lab 12 makes
# the same trade, of fewer warps that each do more.
#
# - The University of Washington's [notes on the
#   roofline](https://courses.cs.washington.edu/courses/cse599m/23sp/notes/roofline.html) put the
#   model in one formula.
# - Modal's GPU Glossary, under [Little's law](https://modal.com/gpu-glossary/perf/littles-law),
#   applies it to arithmetic as well as to memory.
#
# Next is [lab 06](06_naive_matmul.ipynb), the first rung of the ladder.
