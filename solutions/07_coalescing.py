# %% [markdown]
# # 07 · Coalescing
#
# The naive matmul keeps every thread busy and reaches a few per cent of cuBLAS. Its profile ended
# on a clue: a warp's [requests](../docs/glossary.md#request) touch more memory than 32 floats
# should need. **What does a load really cost, and why does it matter which thread gets which
# element?**
#
# By the end you can count the sectors of a request in your head, tell which threads of a two-sided
# block share a warp, and lay a grid over any array so that its loads are cheap. It takes about an
# hour.

# %% rung="coalesced"
from numba import cuda, float32

import warplab as wl

# %% tags=["parameters"]
GPU = None  # None: your own GPU, or an emulated T4. Or name one: "T4", "L4", "A100", "H100".
SIZE = 4096  # The side of the square matrices that are timed.

# %%
wl.setup(gpu=GPU)

# %% [markdown]
# Here is where lab 06 ended.


# %% rung="coalesced"
def blocks_for(size, block):
    # BEGIN EARLIER ANSWER naive.blocks_for
    return (size + block - 1) // block
    # END EARLIER ANSWER


# %%
@cuda.jit
def naive_kernel(A, B, C):
    # BEGIN EARLIER ANSWER matmul.naive
    row, col = cuda.grid(2)
    if row < C.shape[0] and col < C.shape[1]:
        total = float32(0)
        for i in range(A.shape[1]):
            total += A[row, i] * B[i, col]
        C[row, col] = total
    # END EARLIER ANSWER


def naive_matmul(A, B, C):
    # BEGIN EARLIER ANSWER matmul.naive
    grid = (blocks_for(C.shape[0], 16), blocks_for(C.shape[1], 16))
    naive_kernel[grid, (16, 16)](A, B, C)
    # END EARLIER ANSWER


A, B, C = wl.matrices(SIZE)
wl.bench(naive_matmul, A, B, C)

# %% [markdown]
# ## Predict: count the sectors
#
# Lab 02 said that memory is fastest when neighbouring threads use neighbouring elements. Here is
# the reason. Global memory does not deal in single floats. It is divided into
# [*sectors*](../docs/glossary.md#sector) of 32 bytes, eight floats each, and moves only whole ones.
# When a warp runs a load, the addresses of its 32 [lanes](../docs/glossary.md#lane) go out together
# as one request, and the GPU moves every sector that any lane touches, once.
#
# Suppose that lane 0 reads `x[0]`, which starts a sector, lane 1 reads `x[stride]`, lane 2 reads
# `x[2 * stride]`, and so on. The distance from each element to the next is the
# [*stride*](../docs/glossary.md#stride). How many sectors move? Try strides of 1, 2 and 1,000 on
# paper first. A stride of 0 is allowed too.


# %%
def sectors(stride):
    """The sectors that move when each of 32 lanes reads the float32 x[lane * stride]."""
    # BEGIN SOLUTION
    return len({lane * stride // 8 for lane in range(32)})
    # END SOLUTION


wl.check("coalescing.sectors", sectors)

# %% [markdown] hints="coalescing.sectors"
# Which sector is `x[7]` in, and which `x[8]`?
# ---
# Element `i` is in sector `i // 8`. Collect that for all 32 lanes, and count the different ones.
# ---
# `return len({... // 8 for lane in range(32)})`

# %% [markdown]
# ## Look: what the naive kernel asks for
#
# As lab 04 showed, memory is one long line, and a matrix lies in it row after row. That layout, the
# usual one in NumPy and Numba, is called [*row-major*](../docs/glossary.md#row-major). So `A[0, 0]`
# and `A[0, 1]` are neighbours, while `A[0, 0]` and `A[1, 0]` are a whole row apart.
#
# This is a real request of the naive kernel: its first warp, reading `A[row, i]` for the first
# time. Each strip is 128 bytes of memory, in four sectors. The numbers are lanes.

# %%
naive_profile = wl.profile(naive_matmul, A, B, C, sample=True)
wl.warp_picture(naive_profile, "A")

# %% [markdown]
# Count the sectors, and then the blue cells in each. For every float that a lane wanted, seven
# came along that nobody asked for.
#
# They are not all wasted for good. Each SM keeps recent sectors in its
# [L1](../docs/glossary.md#l1), the nearest of the caches in lab 05, and the next pass of the loop
# wants the float next door. But a request that is spread out like this is slow even when L1 has all
# of it, because L1 has to serve it piece by piece, and every other warp on the SM queues behind it.
#
# The same warp's read of `B[i, col]` looks very different.

# %%
wl.warp_picture(naive_profile, "B")

# %% [markdown]
# Lanes that want the same float share it at no extra cost. This is called a
# [*broadcast*](../docs/glossary.md#broadcast).
#
# ## The idea: turn the warp along the rows
#
# Why do the lanes of one warp want 16 different rows? In lab 03 a block had one side, and each 32
# consecutive threads made a warp. The threads of a block with two sides are first lined up, with x
# changing fastest: (0, 0), (1, 0), (2, 0) and so on, and only then (0, 1). The first 32 are warp 0
# and the next 32 are warp 1. **Neighbouring lanes are neighbours in x.**
#
# `cuda.grid(2)` returns x first, and the naive kernel calls that `row`. It reads naturally, and it
# sends each warp down the columns of `C`, across the grain of memory.

# %%
wl.diagram("warp direction")

# %% [markdown]
# On the right, the same threads compute the same square of `C`, and only their jobs have been dealt
# out differently. Follow that warp through one pass of the loop. Its lanes are in two rows, so
# `A[row, i]` is two floats, each broadcast: 2 sectors. They are in 16 neighbouring columns, so
# `B[i, col]` is 16 floats side by side: 2 sectors, and every byte is wanted.
#
# When neighbouring lanes use neighbouring addresses, so that a request takes few sectors, the
# access is [*coalesced*](../docs/glossary.md#coalesced).
#
# ## Build
#
# ### 1. Find a lane's thread
#
# A block is `width` threads wide in x. Return the `(x, y)`, within the block, of the thread that
# is lane `lane` of warp `warp`.


# %%
def thread_of(warp, lane, width):
    # BEGIN SOLUTION
    number = 32 * warp + lane
    return number % width, number // width
    # END SOLUTION


wl.check("coalescing.lanes", thread_of)

# %% [markdown] hints="coalescing.lanes"
# How many threads of the block come before this one?
# ---
# Its number is `32 * warp + lane`. x counts up to `width` and then starts again, and each time
# that it does, y goes up by one.
# ---
# `number = 32 * warp + lane`, then `return number % width, ...`

# %% [markdown]
# ### 2. Double a matrix
#
# Write `Y = 2 * X` for row-major matrices of any shape, with a thread for each element and with
# coalesced loads and stores. You write the kernel and its launch, and blocks of
# 16 × 16 will do.
#
# From now on every rung asks for more than the right values. Here the
# [budget](../docs/glossary.md#budget) is for the sectors that a request moves beyond the fewest
# that could hold what its lanes want. Mind the grid too. Its first number goes with x, whatever x
# now stands for.


# %%
@cuda.jit
def double_kernel(X, Y):
    # BEGIN SOLUTION
    col, row = cuda.grid(2)
    if row < X.shape[0] and col < X.shape[1]:
        Y[row, col] = float32(2) * X[row, col]
    # END SOLUTION


def double(X, Y):
    """Launch double_kernel."""
    # BEGIN SOLUTION
    grid = (blocks_for(X.shape[1], 16), blocks_for(X.shape[0], 16))
    double_kernel[grid, (16, 16)](X, Y)
    # END SOLUTION


wl.check("coalescing.row_major", double)

# %% [markdown] hints="coalescing.row_major"
# Which index of `X[row, col]` takes you to the next float in memory? Give that one to x.
# ---
# Use `col, row = cuda.grid(2)`. The grid's x must then cover the columns, `X.shape[1]`.
# ---
# `grid = (blocks_for(X.shape[1], 16), blocks_for(X.shape[0], 16))`. In the kernel, guard `row`
# with `X.shape[0]` and `col` with `X.shape[1]`, and write `Y[row, col] = float32(2) * X[row, col]`.

# %% [markdown]
# ### 3. The same, against a different grain
#
# It is tempting to remember "x is the column". But Fortran, MATLAB and cuBLAS store a matrix column
# after column, which is [*column-major*](../docs/glossary.md#column-major), and `X.T` of a
# row-major `X` is laid out that way too. You still write `X[row, col]`, and Numba finds the
# element.
#
# Double a matrix again, where `X` and `Y` are column-major. You can first hand the check your
# `double` from above, to see what it says.


# %%
@cuda.jit
def double_columns_kernel(X, Y):
    # BEGIN SOLUTION
    row, col = cuda.grid(2)
    if row < X.shape[0] and col < X.shape[1]:
        Y[row, col] = float32(2) * X[row, col]
    # END SOLUTION


def double_columns(X, Y):
    """Launch double_columns_kernel."""
    # BEGIN SOLUTION
    grid = (blocks_for(X.shape[0], 16), blocks_for(X.shape[1], 16))
    double_columns_kernel[grid, (16, 16)](X, Y)
    # END SOLUTION


wl.check("coalescing.column_major", double_columns)

# %% [markdown] hints="coalescing.column_major"
# In this layout, which element lies next to `X[0, 0]` in memory?
# ---
# `X[1, 0]` does. So neighbouring lanes should now take neighbouring rows.
# ---
# Use `row, col = cuda.grid(2)`, and swap the two numbers of the grid to match.

# %% [markdown]
# ### 4. The coalesced matmul
#
# All three matrices are row-major again. Copy the naive kernel and its launch from the top of this
# lab, and turn the warps. Keep the blocks at 16 × 16, so that only one thing changes.


# %% rung="coalesced"
@cuda.jit
def coalesced_kernel(A, B, C):
    # BEGIN SOLUTION
    col, row = cuda.grid(2)
    if row < C.shape[0] and col < C.shape[1]:
        total = float32(0)
        for i in range(A.shape[1]):
            total += A[row, i] * B[i, col]
        C[row, col] = total
    # END SOLUTION


def matmul(A, B, C):
    """C = A @ B, for row-major float32 device arrays."""
    # BEGIN SOLUTION
    grid = (blocks_for(C.shape[1], 16), blocks_for(C.shape[0], 16))
    coalesced_kernel[grid, (16, 16)](A, B, C)
    # END SOLUTION


# %%
verdict = wl.check("matmul.coalesced", matmul)
verdict

# %% [markdown] hints="matmul.coalesced"
# The loop stays as it is. One line of the kernel changes, and one of the launch.
# ---
# x should pick the column of `C`. If square matrices pass and others do not, the grid still has
# its two numbers the old way round.
# ---
# `col, row = cuda.grid(2)` and `grid = (blocks_for(C.shape[1], 16), blocks_for(C.shape[0], 16))`.

# %% [markdown]
# ## Measure and explain
#
# Here are your kernel's two loads. Compare them with the pictures above, and with the 2 + 2
# sectors that we worked out.

# %%
if verdict.passed:
    profile = wl.profile(matmul, A, B, C, sample=True)
    wl.show(wl.warp_picture(profile, "A"), wl.warp_picture(profile, "B"))
    for name, counters in (("naive", naive_profile.counters), ("yours", profile.counters)):
        each = counters["global_load_sectors"] / counters["global_load_requests"]
        print(f"{name}: {each:.1f} sectors per load request")
else:
    print("This cell draws your matmul's loads once it passes.")

# %%
ladder = wl.ladder("coalesced", size=SIZE, yours=matmul)
wl.show(ladder, ladder.plot())

# %% [markdown]
# The arithmetic is the same and so is the number of loads, and the kernel is faster for nothing
# more than a swap of two names. This is the first thing to check in any kernel: where do
# neighbouring lanes read and write?
#
# Is the speed-up as large as the fall in sectors? A kernel runs at the pace of its busiest part,
# and when you relieve that part, another takes its place. These pictures show the kernel before and
# after, each with two sets of bars. The first set divides up the time, and may give a share to
# [*the power limit*](../docs/glossary.md#power-limit): the time lost when a GPU lowers its clock to
# stay within its watts.
#
# Look at the second set, which says how long each part, or *unit*, is busy. As in lab 05,
# [L2](../docs/glossary.md#l2) is the cache behind L1, and [DRAM](../docs/glossary.md#dram) is the
# main memory behind that. Which part is busy for fewer milliseconds than it was, and which has the
# longest bar now?

# %%
wl.show(wl.time_picture(naive_profile))
if verdict.passed:
    wl.show(wl.time_picture(profile))

# %% [markdown]
# The profile says which lines keep that part busy.

# %%
if verdict.passed:
    wl.show(profile)
    each = 32 * profile.counters["warp_instructions"] / SIZE**3
    print(f"Each thread runs {each:.0f} instructions for every multiply-add.")
else:
    print("This cell profiles your matmul once it passes.")

# %% [markdown]
# A pass of the loop needs two loads and a multiply-add: three instructions. What are all the
# others doing? That is the question of lab 08.


# %% variant="matmul.coalesced" starts_from="coalesced_kernel"
@cuda.jit
def variant_kernel(A, B, C):
    # Your code here.
    pass


def variant_matmul(A, B, C):
    """Launch variant_kernel, once."""
    # Your code here: take m, n and k from the shapes that your task gives.
    pass


# %%
summary = wl.summary("07", ladder)
summary

# %% [markdown]
# ## Go further
#
# Leave `naive_kernel` exactly as it is, and find a shape of block that makes it pass
# `matmul.coalesced`. Use `thread_of` to work out which rows and columns a warp then covers. Then
# compare its `global_load_sectors`, and the bar for L2 in its `wl.time_picture`, with those of the
# kernel that you just wrote. Why does one block shape ask more of L2, and why might the time not
# show that yet?
#
# - NVIDIA's [CUDA C++ Best Practices
#   Guide](https://docs.nvidia.com/cuda/cuda-c-best-practices-guide/), under "Coalesced Access to
#   Global Memory", gives the rule for sectors.
# - [gpu-benches](https://github.com/RRZE-HPC/gpu-benches), in `gpu-strides`, measures what strided
#   loads cost on real GPUs when L1 already holds the data.
#
# Next is [lab 08](08_cuda_cpp.ipynb), which takes the kernel into CUDA C++.
