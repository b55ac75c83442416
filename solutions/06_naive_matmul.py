# %% [markdown]
# # 06 · A naive matmul
#
# Nearly all the arithmetic in a neural network is matrix multiplication,
# [*matmul*](../docs/glossary.md#matmul) for short. A GPU is built for it, and NVIDIA's library,
# [*cuBLAS*](../docs/glossary.md#cublas), comes close to the hardware's limit. **How close do you
# get if you write it the obvious way?**
#
# Lab 05 found that a large matmul has enough [FLOPs](../docs/glossary.md#flop) for each byte to run
# at the GPU's [peak](../docs/glossary.md#peak), and ended on a kernel in a closed box that was far
# below it. Here you write that kernel, as the first [rung](../docs/glossary.md#rung) of a ladder.
# Each later lab finds out what holds the last kernel back, changes that, and times it again.
#
# By the end you can multiply matrices of any shape with a thread for each output, say how far that
# is from cuBLAS, and find the costly line in a profile. It takes about 45 minutes.

# %% rung="naive"
import math
import warnings

import numpy as np
from numba import cuda, float32

import warplab as wl

# %% tags=["parameters"]
GPU = None  # None: your own GPU, or an emulated T4. Or name one: "T4", "L4", "A100", "H100".
SIZE = 4096  # The side of the square matrices that are timed.

# %%
wl.setup(gpu=GPU)
# On a GPU, Numba warns of small launches. This lab makes them on purpose.
warnings.filterwarnings("ignore", message=".*Grid size")

# %% [markdown]
# ## Predict: how fast could it be?
#
# `C = A @ B` multiplies an m × k matrix by a k × n one. Each of the m × n elements of `C` is a sum
# of k products:
#
# ```
# C[row, col] = A[row, 0] * B[0, col] + A[row, 1] * B[1, col] + ... + A[row, k-1] * B[k-1, col]
# ```
#
# Each term costs one [*multiply-add*](../docs/glossary.md#multiply-add), which counts as two
# floating-point operations, or FLOPs. A large matmul is
# [compute-bound](../docs/glossary.md#compute-bound), so its roof is the GPU's peak, in TFLOP/s:
# 10¹² FLOPs a second. No kernel that does all those operations can finish sooner than the peak
# allows. Work out that time.


# %%
def least_seconds(m, n, k, peak_tflops):
    """The time of the matmul on a GPU that never does anything but its FLOPs."""
    # BEGIN SOLUTION
    return 2 * m * n * k / (peak_tflops * 1e12)
    # END SOLUTION


wl.check("naive.least_seconds", least_seconds)

# %% [markdown] hints="naive.least_seconds"
# Count the multiply-adds first: how many elements, and how many terms in each?
# ---
# There are m × n × k multiply-adds of two FLOPs each. Time is work divided by rate.
# ---
# `return 2 * m * n * k / (...)`, where the divisor is the peak in FLOPs a second.

# %% [markdown]
# Here is your bound for this GPU, whose peak is that of all its [SMs](../docs/glossary.md#sm)
# together.

# %%
gpu = wl.current_gpu()
print(f"The {gpu.name} has {gpu.sms} SMs and a float32 peak of {gpu.fp32_tflops:.1f} TFLOP/s.")
if seconds := least_seconds(SIZE, SIZE, SIZE, gpu.fp32_tflops):
    print(f"A {SIZE}³ matmul needs at least {seconds * 1000:.3g} ms. Keep that in mind.")

# %% [markdown]
# ## Look: three loops on one thread
#
# Begin as lab 02 did, with the loops that you would write for a CPU. Here is the textbook matmul as
# a kernel, launched on one block of one thread.


# %%
@cuda.jit
def three_loops_kernel(A, B, C):
    for row in range(C.shape[0]):
        for col in range(C.shape[1]):
            total = float32(0)
            for i in range(A.shape[1]):
                total += A[row, i] * B[i, col]
            C[row, col] = total


def three_loops(A, B, C):
    three_loops_kernel[1, 1](A, B, C)


# %% [markdown]
# The sum starts as `float32(0)`, since a plain `0.0` would make every addition float64: the stray
# float64 of lab 04. Copy two small matrices to the device, and compare the result with NumPy's.

# %%
random = np.random.default_rng(0)
a = random.standard_normal((16, 16), dtype=np.float32)
b = random.standard_normal((16, 16), dtype=np.float32)

A, B = cuda.to_device(a), cuda.to_device(b)
C = cuda.device_array((16, 16), dtype=np.float32)
three_loops(A, B, C)
print("Right:", np.allclose(C.copy_to_host(), a @ b, atol=1e-5))

# %% [markdown]
# It is right. To see what it costs, `wl.profile` runs the function and counts.

# %%
profile = wl.profile(three_loops, A, B, C)
speed = 2 * 16**3 / profile.predicted.seconds / 1e12
print(f"Predicted: 1/{float(f'{gpu.fp32_tflops / speed:.1g}'):,.0f} of the peak.")
wl.warp_picture(profile, "A")

# %% [markdown]
# Recall from lab 03 that the 32 [lanes](../docs/glossary.md#lane) of a
# [warp](../docs/glossary.md#warp) carry out each instruction together. This new kind of picture
# shows a strip of memory at the moment when this kernel's only warp reads from `A`, and the blue
# cells are the numbers that its lanes ask for.
#
# There is one. The other 31 lanes are empty, and so is every SM but one. Nor is there another warp
# to run while this one waits for memory.
#
# ## The idea: one thread for each output
#
# No element of `C` depends on another, so they can all be computed at the same time. Delete the
# two outer loops, and start a thread for each pass that they would have made.

# %%
wl.diagram("one output")

# %% [markdown]
# This is the map of lab 02 with one thing added: each thread keeps the innermost loop, and a
# running total in a variable of its own. Threads share nothing and write different cells, so there
# is no barrier and no race.
#
# The launch is as before. In `kernel[grid, block](...)`, `grid` counts the blocks and `block` the
# threads in each, and `cuda.grid(1)` or `cuda.grid(2)` gives a thread its position. A matrix is
# rarely a whole number of blocks, so you launch a few threads too many, and a guard keeps the spare
# ones away from memory.

# %%
wl.diagram("grid")

# %% [markdown]
# ## Build
#
# ### 1. Enough blocks
#
# Every launch on the ladder rounds a division up, so give that a name. Write the function that says
# how many blocks of `block` threads cover `size` elements. It must leave no element out, add no
# block that is wholly spare, and return an `int`.


# %% rung="naive"
def blocks_for(size, block):
    # BEGIN SOLUTION
    return (size + block - 1) // block
    # END SOLUTION


# %%
wl.check("naive.blocks_for", blocks_for)

# %% [markdown] hints="naive.blocks_for"
# Try 1,000 elements in blocks of 32, and then 1,024. What does `size // block` give for each?
# ---
# You need to divide and round up. `//` rounds down, so first add just enough to reach the next
# whole block, unless the size is already a multiple.
# ---
# `return (size + block - 1) // ...`

# %% [markdown]
# ### 2. A thread for each row
#
# Multiply a matrix by a vector: `y = A @ x`. Give each element of `y` a thread, which walks along
# one row of `A`. The launch is written for you.


# %%
@cuda.jit
def matvec_kernel(A, x, y):
    # BEGIN SOLUTION
    row = cuda.grid(1)
    if row < y.shape[0]:
        total = float32(0)
        for i in range(A.shape[1]):
            total += A[row, i] * x[i]
        y[row] = total
    # END SOLUTION


def matvec(A, x, y):
    matvec_kernel[math.ceil(y.shape[0] / 128), 128](A, x, y)


wl.check("naive.matvec", matvec)

# %% [markdown] hints="naive.matvec"
# Start as in any map: find your position with `cuda.grid(1)`, and guard it. What must then go into
# `y[row]`?
# ---
# Inside the guard, sum `A[row, i] * x[i]` over the columns of `A` in a local variable, and store
# it once. A new device array is not zero, so do not add into `y` itself.
# ---
# ```python
# row = cuda.grid(1)
# if row < y.shape[0]:
#     total = float32(0)
#     for i in range(A.shape[1]):
#         total += ...
#     y[row] = total
# ```

# %% [markdown]
# ### 3. A grid with two sides
#
# The [*outer product*](../docs/glossary.md#outer-product) of two vectors is the matrix
# `C[row, col] = a[row] * b[col]`: a matmul with k = 1, so it has the whole grid and none of the
# loop. Write the kernel and its launch.
#
# Take the position as `row, col = cuda.grid(2)`, so that x counts rows and y counts columns. Use
# blocks of `(16, 16)` threads. The grid is a pair too, in the same order.


# %%
@cuda.jit
def outer_kernel(a, b, C):
    # BEGIN SOLUTION
    row, col = cuda.grid(2)
    if row < C.shape[0] and col < C.shape[1]:
        C[row, col] = a[row] * b[col]
    # END SOLUTION


def outer(a, b, C):
    """Launch outer_kernel with enough blocks to cover C."""
    # BEGIN SOLUTION
    grid = (blocks_for(C.shape[0], 16), blocks_for(C.shape[1], 16))
    outer_kernel[grid, (16, 16)](a, b, C)
    # END SOLUTION


wl.check("naive.outer", outer)

# %% [markdown] hints="naive.outer"
# The matrix has two edges, so there are two things to guard and two numbers of blocks.
# ---
# x counts rows, so the grid's first number must cover `C.shape[0]` and its second `C.shape[1]`.
# ---
# In the kernel: `if row < C.shape[0] and col < C.shape[1]:`. In the launch:
# `grid = (blocks_for(C.shape[0], 16), ...)`, then `outer_kernel[grid, (16, 16)](a, b, C)`.

# %% [markdown]
# ### 4. The matmul
#
# Put the loop of exercise 2 into the grid of exercise 3, still with `row, col = cuda.grid(2)` and
# blocks of 16 × 16. It must work for any m, n and k.


# %% rung="naive"
@cuda.jit
def naive_kernel(A, B, C):
    # BEGIN SOLUTION
    row, col = cuda.grid(2)
    if row < C.shape[0] and col < C.shape[1]:
        total = float32(0)
        for i in range(A.shape[1]):
            total += A[row, i] * B[i, col]
        C[row, col] = total
    # END SOLUTION


def matmul(A, B, C):
    """C = A @ B, for float32 device arrays."""
    # BEGIN SOLUTION
    grid = (blocks_for(C.shape[0], 16), blocks_for(C.shape[1], 16))
    naive_kernel[grid, (16, 16)](A, B, C)
    # END SOLUTION


# %%
verdict = wl.check("matmul.naive", matmul)
verdict

# %% [markdown] hints="matmul.naive" gives_away="matmul.coalesced"
# Look at `three_loops_kernel`. Which of its lines does a single thread still need?
# ---
# The two outer loops become `row, col = cuda.grid(2)` and a guard. The innermost loop stays as it
# is. The launch is that of `outer`.
# ---
# ```python
# row, col = cuda.grid(2)
# if row < C.shape[0] and col < C.shape[1]:
#     total = float32(0)
#     for i in range(A.shape[1]):
#         total += A[row, i] * B[..., ...]
#     C[row, col] = total
# ```

# %% [markdown]
# ## Measure and explain
#
# First see what you have built. These pictures come from a run of your own kernel, on matrices
# that are small and awkward.

# %%
if verdict.passed:
    shapes = (40, 24), (24, 56), (40, 56)
    small = [cuda.to_device(np.ones(shape, dtype=np.float32)) for shape in shapes]
    small_profile = wl.profile(matmul, *small)
    wl.show(wl.cell_picture(small_profile), wl.branch_picture(small_profile))
else:
    print("This cell draws your matmul's threads once it passes.")

# %% [markdown]
# In the first, the darkest cells are those of one thread: find its row, its column and its one
# element of `C`. Which cells would thread (5, 3) of block (1, 2) use? Work it out, and then pass
# `thread=(5, 3), block=(1, 2)` to `wl.cell_picture`.
#
# The second shows your guard at work, in a warp that hangs over an edge of `C`. It
# [diverges](../docs/glossary.md#divergence), and the lanes that fail the guard sit idle until the
# others are done. Which part of `C` in the first picture belongs to this warp's block?
#
# Before you run the next cell, guess: what share of cuBLAS's speed does this kernel reach? A half?
# A tenth?
#
# `wl.ladder` times the course's own version of the kernel, and yours beside it. It uses `wl.bench`,
# the timer of lab 01. The reference is cuBLAS in true float32, without TF32, a faster mode that
# keeps fewer digits and that lab 22 explains.

# %%
ladder = wl.ladder("naive", size=SIZE, yours=matmul)
ladder

# %% needs_timed_rung=true
if seconds := least_seconds(SIZE, SIZE, SIZE, gpu.fp32_tflops):
    timing = ladder.results[-1].timing
    print(f"The {timing.kind} time is {timing.seconds / seconds:.0f} times your bound.")

# %% [markdown]
# Every lane of every SM now has work, and the kernel does no FLOP that it need not. Yet for nearly
# all of the time the arithmetic units are idle. The profile shows what goes on instead. With
# `sample=True` it runs only a few blocks, so that it can handle the full size.

# %%
if verdict.passed:
    wl.show(wl.profile(matmul, *wl.matrices(SIZE), sample=True))
else:
    print("This cell profiles your matmul once it passes.")

# %% [markdown]
# The profile opens with a verdict, and then gives each line its share of the predicted time. Find
# the line with the multiply-add. Each time that a warp reads or writes an array in
# [global memory](../docs/glossary.md#global-memory), it makes one
# [*request*](../docs/glossary.md#request), and this line makes two for every multiply-add. The
# column "sectors each" says how many 32-byte pieces of memory the average request touches.
#
# Look at the [occupancy](../docs/glossary.md#occupancy) too: a lack of warps is not the trouble.
# "L1 and shared memory" is the part of an SM that serves requests, the one whose roof lab 05 did
# not draw. The profile may also say that the GPU slows down: one that would draw more power than it
# is allowed lowers its clock.
#
# A warp's 32 floats are 128 bytes, and would fit in four sectors, or in fewer when several lanes
# want the same float. These requests take more, and the next lab finds out why. The cure changes
# one line of the kernel, and one of its launch.


# %% variant="matmul.naive" starts_from="naive_kernel"
@cuda.jit
def variant_kernel(A, B, C):
    # Your code here.
    pass


def variant_matmul(A, B, C):
    """Launch variant_kernel, once."""
    # Your code here: take m, n and k from the shapes that your task gives.
    pass


# %%
summary = wl.summary("06", ladder)
summary

# %% [markdown]
# ## Go further
#
# A block of 256 threads need not be square. Write versions of `matmul` with blocks of `(32, 8)`,
# `(8, 32)` and `(2, 128)`, and time each with `wl.bench(matmul, *wl.matrices(SIZE))`. They all do
# the same arithmetic. Can you find a rule for which is faster, before lab 07 gives it away?
#
# - Simon Boehm, [How to Optimize a CUDA Matmul Kernel for cuBLAS-like
#   Performance](https://siboehm.com/articles/22/CUDA-MMM), climbs a similar ladder on a real GPU.
# - NVIDIA's [CUDA C++ Programming Guide](https://docs.nvidia.com/cuda/cuda-c-programming-guide/),
#   under "Compute Capabilities", lists what one SM of each generation holds.
#
# Next is [lab 07](07_coalescing.ipynb), on what a load really costs.
