# %% [markdown]
# # 09 · Tiling in shared memory
#
# The C++ matmul wastes few sectors and few instructions, and still makes two loads from global
# memory for every multiply-add. Yet a whole row of threads loads the very same elements of `A`,
# each for itself. **What if the threads of a block fetched each number once, and shared it?**
#
# By the end you can use [shared memory](../docs/glossary.md#shared-memory) from C++, say where a
# loop needs its [barriers](../docs/glossary.md#barrier) and why, and tile a matmul of any shape.
# Every fast matmul is built on this pattern. It takes about 90 minutes.

# %% rung="tiled"
import numpy as np
from numba import cuda, float32

import warplab as wl

# %% tags=["parameters"]
GPU = None  # None: your own GPU, or an emulated T4. Or name one: "T4", "L4", "A100", "H100".
SIZE = 4096  # The side of the square matrices that are timed.

# %%
wl.setup(gpu=GPU)

# %% [markdown]
# Here is where lab 08 ended. All the kernels in this lab take the same arguments and blocks of
# 16 × 16, so one function launches them.


# %% rung="tiled"
def blocks_for(size, block):
    # BEGIN EARLIER ANSWER naive.blocks_for
    return (size + block - 1) // block
    # END EARLIER ANSWER


def launch(kernel, A, B, C, tile=16):
    (m, n), k = C.shape, A.shape[1]
    grid = (blocks_for(n, tile), blocks_for(m, tile))
    kernel(grid, (tile, tile), (A, B, C, np.int32(m), np.int32(n), np.int32(k)))


# %%
cpp_kernel = wl.RawKernel(
    r"""
extern "C" __global__ void coalesced(const float* A, const float* B, float* C,
                                     int m, int n, int k) {
    // BEGIN EARLIER ANSWER matmul.cpp
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < m && col < n) {
        float total = 0.0f;
        for (int i = 0; i < k; ++i) {
            total += A[row * k + i] * B[i * n + col];
        }
        C[row * n + col] = total;
    }
    // END EARLIER ANSWER
}
""",
    "coalesced",
)


def cpp_matmul(A, B, C):
    launch(cpp_kernel, A, B, C)


A, B, C = wl.matrices(SIZE)
wl.bench(cpp_matmul, A, B, C)

# %% [markdown]
# ## Predict: how few loads would do?
#
# A block of `tile` × `tile` threads computes a square of `C` of that size, called a
# [*tile*](../docs/glossary.md#tile). For that it needs `tile` rows of `A` and `tile` columns of
# `B`, each k long. Suppose that the block loaded each of those numbers exactly once. How many loads
# would that be for each multiply-add that the block does? With a tile of 1, your answer should give
# the two that we have now.


# %%
def loads_per_multiply_add(tile):
    # BEGIN SOLUTION
    return 2 / tile
    # END SOLUTION


wl.check("tiling.loads", loads_per_multiply_add)

# %% [markdown] hints="tiling.loads"
# Write down the block's loads and its multiply-adds, both in terms of `tile` and k. k will cancel.
# ---
# It loads `tile * k` elements of `A` and as many of `B`. Each of its `tile * tile` threads does k
# multiply-adds.
# ---
# Simplify `2 * tile * k / (tile * tile * k)`.

# %% [markdown]
# ## Look: a whole request for two numbers

# %%
cpp_profile = wl.profile(cpp_matmul, A, B, C, sample=True)
loads = cpp_profile.counters["global_load_bytes"] / 4
print(f"Each element of A and B is loaded {loads / (2 * SIZE**2):,.0f} times.")
wl.warp_picture(cpp_profile, "A")

# %% [markdown]
# This request is as cheap as a request for two rows can be, and it brings the warp just two floats.
# The next pass of the loop makes another for the two beside them. Meanwhile each of the block's
# eight warps asks for the same 16 floats of `B`. [L1](../docs/glossary.md#l1) answers most of this
# without going to DRAM, but it has to answer every time, and it is the busiest part of the SM.
#
# ## The idea: fetch a tile together, then share it
#
# In lab 03 the threads of a block passed numbers to each other through shared memory, the small,
# fast memory in each SM. What Numba calls `cuda.shared.array` is, in C++, an array declared
# `__shared__`. As before, every block gets one copy, which all its threads can read and write, and
# which starts with whatever was there.
#
# A block gets only some tens of kilobytes, too little for 16 whole rows of `A`. So it moves along k
# in steps, a tile at a time.

# %%
wl.diagram("tiles")

# %% [markdown]
# In each step a thread loads 2 floats from global memory, and does 16 multiply-adds with floats
# that mostly its neighbours loaded. The `total` in each thread carries over from step to step.
#
# Warps run at their own pace, so the rule is still write, wait, read. The barrier, which no thread
# of the block passes until all have arrived, is spelled `__syncthreads()`. Here is the pattern in
# C++, in a kernel where each thread takes a number from its neighbour. Its barrier is commented
# out.

# %%
rotate_source = r"""
extern "C" __global__ void rotate(const float* x, float* y) {
    __shared__ float staged[64];
    int t = threadIdx.x;
    staged[t] = x[t];
    // __syncthreads();
    y[t] = staged[(t + 1) % 64];
}
"""
rotate_kernel = wl.RawKernel(rotate_source, "rotate")


def rotate(x, y):
    rotate_kernel((1,), (64,), (x, y))


x, y = np.arange(64, dtype=np.float32), np.zeros(64, dtype=np.float32)
wl.find_fault(rotate, x, y)

# %% [markdown]
# That is the [race](../docs/glossary.md#race) of labs 03 and 04: the result depends on which thread
# gets there first, and a real GPU would say nothing. Remove the `//` and run it again.
#
# ## Build
#
# ### 1. Hand numbers across a block
#
# First, some practice with the new spelling. Reverse each run of 256 elements of `x` into `y`, so
# that `y[0]` is `x[255]` and `y[256]` is `x[511]`. The length is a multiple of 256, and each block
# takes one run. Have each thread read its own element of `x` and write its own element of `y`, and
# do the reversing in shared memory.

# %%
reverse_kernel = wl.RawKernel(
    r"""
extern "C" __global__ void reverse(const float* x, float* y) {
    // BEGIN SOLUTION
    __shared__ float staged[256];
    int i = blockIdx.x * 256 + threadIdx.x;
    staged[threadIdx.x] = x[i];
    __syncthreads();
    y[i] = staged[255 - threadIdx.x];
    // END SOLUTION
}
""",
    "reverse",
)


def reverse(x, y):
    reverse_kernel((x.size // 256,), (256,), (x, y))


wl.check("tiling.reverse", reverse)

# %% [markdown] hints="tiling.reverse"
# Follow `rotate`: write, wait, read. But there are several blocks now.
# ---
# A thread needs two indices: its place in the whole vector for `x` and `y`, and its place in the
# block, `threadIdx.x`, for the shared array.
# ---
# ```cpp
# __shared__ float staged[256];
# int i = blockIdx.x * 256 + threadIdx.x;
# staged[threadIdx.x] = x[i];
# __syncthreads();
# y[i] = staged[...];
# ```

# %% [markdown]
# ### 2. One tile
#
# Multiply two 16 × 16 matrices with a single block. Here m, n and k are all 16. Each thread copies
# one element of `A` and one of `B` into the shared tiles, and then computes its element of `C`
# from the tiles alone.
#
# `constexpr` makes `TILE` a constant that the compiler knows, as the size of a shared array must
# be. Such an array can have two axes, and is indexed `tile_a[ty][tx]`. `A`, `B` and `C` are still
# pointers, and take a flat offset.

# %%
one_tile_kernel = wl.RawKernel(
    r"""
constexpr int TILE = 16;

extern "C" __global__ void one_tile(const float* A, const float* B, float* C,
                                    int m, int n, int k) {
    __shared__ float tile_a[TILE][TILE];
    __shared__ float tile_b[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    // BEGIN SOLUTION
    tile_a[ty][tx] = A[ty * k + tx];
    tile_b[ty][tx] = B[ty * n + tx];
    __syncthreads();
    float total = 0.0f;
    for (int i = 0; i < TILE; ++i) {
        total += tile_a[ty][i] * tile_b[i][tx];
    }
    C[ty * n + tx] = total;
    // END SOLUTION
}
""",
    "one_tile",
)

wl.check("tiling.one_tile", lambda A, B, C: launch(one_tile_kernel, A, B, C))

# %% [markdown] hints="tiling.one_tile"
# There are three parts: copy, wait, multiply. `ty` is the row and `tx` the column.
# ---
# Thread (tx, ty) copies element `[ty][tx]` of each matrix. After the barrier it walks along row
# `ty` of `tile_a` and down column `tx` of `tile_b`.
# ---
# ```cpp
# tile_a[ty][tx] = A[ty * k + tx];
# tile_b[ty][tx] = B[ty * n + tx];
# __syncthreads();
# float total = 0.0f;
# for (int i = 0; i < TILE; ++i) {
#     total += tile_a[ty][i] * ...;
# }
# C[ty * n + tx] = total;
# ```

# %% [markdown]
# ### 3. Many tiles
#
# Now use many blocks, and loop along k with `for (int start = 0; start < k; start += TILE)`. Here
# m, n and k are multiples of the tile, so you need no guards.
#
# Look at the drawing again to see what a thread copies. The tile of `A` lies in the block's own
# rows and begins at column `start`. The tile of `B` lies in the block's own columns and begins at
# row `start`. A row that is a sum needs brackets in a flat offset: `(a + b) * columns + col`. And
# since the tiles are now used again and again, think about what a fast warp does to a slow one
# when it comes round the loop.

# %%
whole_tiles_kernel = wl.RawKernel(
    r"""
constexpr int TILE = 16;

extern "C" __global__ void whole_tiles(const float* A, const float* B, float* C,
                                       int m, int n, int k) {
    __shared__ float tile_a[TILE][TILE];
    __shared__ float tile_b[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int col = blockIdx.x * TILE + tx;
    int row = blockIdx.y * TILE + ty;
    // BEGIN SOLUTION
    float total = 0.0f;
    for (int start = 0; start < k; start += TILE) {
        tile_a[ty][tx] = A[row * k + start + tx];
        tile_b[ty][tx] = B[(start + ty) * n + col];
        __syncthreads();
        for (int i = 0; i < TILE; ++i) {
            total += tile_a[ty][i] * tile_b[i][tx];
        }
        __syncthreads();
    }
    C[row * n + col] = total;
    // END SOLUTION
}
""",
    "whole_tiles",
)

wl.check("tiling.whole_tiles", lambda A, B, C: launch(whole_tiles_kernel, A, B, C))

# %% [markdown] hints="tiling.whole_tiles"
# Wrap the copy, the barrier and the inner loop of exercise 2 in the loop over `start`. Where does
# `total` have to be declared?
# ---
# A thread copies row `row`, column `start + tx` of `A`, and row `start + ty`, column `col` of `B`.
# Each step needs two barriers: one before anybody reads the tiles, and one before anybody
# overwrites them.
# ---
# ```cpp
# float total = 0.0f;
# for (int start = 0; start < k; start += TILE) {
#     tile_a[ty][tx] = A[row * k + start + tx];
#     tile_b[ty][tx] = B[(start + ty) * n + col];
#     __syncthreads();
#     // the inner loop of exercise 2
#     __syncthreads();
# }
# C[row * n + col] = total;
# ```

# %% [markdown]
# ### 4. Any shape
#
# At the edges, a tile hangs over the end of its matrix. The old cure, one guard around everything,
# no longer works: a thread with no element of `C` still has its share of the tiles to copy.
#
# So let every thread run the whole loop, and guard each access by itself. Where the element that a
# thread should copy does not exist, it puts 0 in the tile, which adds nothing to any sum. C++ has
# a short form for that: `exists ? value : 0.0f`. It is Python's `value if exists else 0`, and it
# reads `value` only if the test holds.

# %% rung="tiled"
tiled_kernel = wl.RawKernel(
    r"""
constexpr int TILE = 16;

extern "C" __global__ void tiled(const float* A, const float* B, float* C,
                                 int m, int n, int k) {
    __shared__ float tile_a[TILE][TILE];
    __shared__ float tile_b[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int col = blockIdx.x * TILE + tx;
    int row = blockIdx.y * TILE + ty;
    // BEGIN SOLUTION
    float total = 0.0f;
    for (int start = 0; start < k; start += TILE) {
        tile_a[ty][tx] = (row < m && start + tx < k) ? A[row * k + start + tx] : 0.0f;
        tile_b[ty][tx] = (start + ty < k && col < n) ? B[(start + ty) * n + col] : 0.0f;
        __syncthreads();
        for (int i = 0; i < TILE; ++i) {
            total += tile_a[ty][i] * tile_b[i][tx];
        }
        __syncthreads();
    }
    if (row < m && col < n) {
        C[row * n + col] = total;
    }
    // END SOLUTION
}
""",
    "tiled",
)


def matmul(A, B, C):
    """C = A @ B, for row-major float32 device arrays."""
    launch(tiled_kernel, A, B, C, tile=16)


# %%
verdict = wl.check("matmul.tiled", matmul)
verdict

# %% [markdown] hints="matmul.tiled"
# Start from exercise 3. It touches global memory in three places, and each needs its own guard.
# ---
# Guard the row and the column that are really used. For `A` they are `row` and `start + tx`, in a
# matrix of m × k. For `B` they are `start + ty` and `col`, in k × n. The barriers stay outside
# every guard.
# ---
# `tile_a[ty][tx] = (row < m && start + tx < k) ? A[row * k + start + tx] : 0.0f;`, the like for
# `tile_b`, and `if (row < m && col < n)` around the store to `C`.

# %% [markdown]
# ## Measure and explain
#
# Here is who loads what from global memory, before and after, on matrices of a few tiles.

# %%
small = wl.matrices(48)
wl.show(wl.cell_picture(wl.profile(cpp_matmul, *small)))
if verdict.passed:
    wl.show(wl.cell_picture(wl.profile(matmul, *small)))

# %% [markdown]
# Compare the palest cells, which the block needs, and then the darkest, which one thread loads.
# Which of the two has changed? Add `shared=True` to the second picture, to see where the thread
# now gets the rest of its row and its column.

# %%
if verdict.passed:
    profile = wl.profile(matmul, A, B, C, sample=True)
    counted = profile.counters["global_load_bytes"] / 4 / SIZE**3
    print(f"Global loads per multiply-add: {counted:.3f}.")
    if predicted := loads_per_multiply_add(16):
        print(f"You predicted {predicted:.3f}.")
    wl.show(profile)
else:
    print("This cell profiles your matmul once it passes.")

# %%
ladder = wl.ladder("tiled", size=SIZE, yours=matmul)
wl.show(ladder, ladder.plot())

# %% [markdown]
# Global loads fell sixteenfold, and the time by far less. The profile shows why: the inner loop
# still reads two floats for every multiply-add, only now from shared memory. Shared memory and L1
# are the same piece of hardware, and it serves a request in one or more passes, called
# [*wavefronts*](../docs/glossary.md#wavefront).
#
# Then why is it faster at all? Count the shared requests on the inner line: fewer than two for each
# multiply-add of a warp. The compiler knows how the tile is laid out, and fetches four neighbouring
# floats of `tile_a` with one instruction. In `wl.assembly(profile)` it is the `LDS` marked `128`,
# for its bits.
#
# So wavefronts are now what counts, and that leaves two questions. Lab 10 asks how many of them one
# request takes, since a tile with the wrong layout can make it 32. Lab 11 asks how to make fewer
# requests: a thread that computes many elements of `C`, instead of one, can do several
# multiply-adds with each number that it reads.
#
# ### The Numba twin
#
# Nothing here needs C++. This is the same kernel in Numba. Its inner loop has constant bounds and a
# tile of known shape, so the compiler can drop most of the address arithmetic that lab 08 found.


# %% gives_away="tiling.one_tile tiling.whole_tiles matmul.tiled"
TILE = 16


@cuda.jit
def twin_kernel(A, B, C):
    # BEGIN EARLIER ANSWER matmul.coalesced
    tile_a = cuda.shared.array((TILE, TILE), float32)
    tile_b = cuda.shared.array((TILE, TILE), float32)
    (m, n), k = C.shape, A.shape[1]
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    col, row = cuda.grid(2)
    total = float32(0)
    for start in range(0, k, TILE):
        tile_a[ty, tx] = A[row, start + tx] if row < m and start + tx < k else float32(0)
        tile_b[ty, tx] = B[start + ty, col] if start + ty < k and col < n else float32(0)
        cuda.syncthreads()
        for i in range(TILE):
            total += tile_a[ty, i] * tile_b[i, tx]
        cuda.syncthreads()
    if row < m and col < n:
        C[row, col] = total
    # END EARLIER ANSWER


def twin_matmul(A, B, C):
    grid = (blocks_for(C.shape[1], TILE), blocks_for(C.shape[0], TILE))
    twin_kernel[grid, (TILE, TILE)](A, B, C)


wl.bench(twin_matmul, A, B, C)

# %% variant="matmul.tiled" starts_from="tiled_kernel"
variant_kernel = wl.RawKernel(
    r"""
extern "C" __global__ void
variant(const float* A, const float* B, float* C, int m, int n, int k) {
    // Your code here.
}
""",
    "variant",
)


def variant_matmul(A, B, C):
    """Launch variant_kernel, once."""
    # Your code here: take m, n and k from the shapes that your task gives.
    pass


# %%
summary = wl.summary("09", ladder)
summary

# %% [markdown]
# ## Go further
#
# Store the tile of `B` transposed, by writing `tile_b[tx][ty]` and reading `tile_b[tx][i]`. The
# result is the same, and so is the number of floats read. What happens to the shared wavefronts,
# and to the time? Lab 10 explains it.
#
# Then put that back, and give each thread two elements of `C`, one above the other, so that every
# float that it reads from `tile_b` serves two multiply-adds. `matmul.tiled` accepts any size of
# tile and of block. How far do the wavefronts fall? Lab 11 takes this as far as it goes.
#
# - NVIDIA's [CUDA C++ Best Practices
#   Guide](https://docs.nvidia.com/cuda/cuda-c-best-practices-guide/), under "Shared Memory in
#   Matrix Multiplication", tiles one operand at a time and measures each step.
# - Simon Boehm's [matmul worklog](https://siboehm.com/articles/22/CUDA-MMM) goes on from this
#   kernel to those of labs 11 and 12, on a real GPU.
#
# You now know enough for [lab 30](30_cuda_programs.ipynb), in which you write a whole CUDA program
# from an empty file, and a PyTorch extension. Take it whenever you like.
#
# Next is [lab 10](10_bank_conflicts.ipynb), on what a request to shared memory costs.
