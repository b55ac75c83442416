# %% [markdown]
# # 15 · Asynchronous pipelines
#
# Lab 14's kernel fetches one step ahead. It cannot look further, because the tiles wait in
# registers, and it has none to spare. Every warp also has to stop multiplying to pass them on to
# shared memory. **What if the tiles could go there by themselves?**
#
# By the end you can start copies and wait for just the ones that you need, run a ring of buffers
# with one barrier a step, and keep the tensor cores working across that barrier. You need lab 14,
# and about 90 minutes.
#
# The instruction for this, `cp.async`, came with the A100. If your GPU is older, as a T4 is, the
# set-up switches to an emulated A100, and every time in this lab is a prediction for that.

# %% rung="pipelined"
from functools import cache

import numpy as np

import warplab as wl

# %% tags=["parameters"]
GPU = None  # None: your own GPU if it will do, or an emulated A100. Or name one: "L4", "H100".
SIZE = 4096  # The side of the square matrices that are timed: a multiple of 16.

# %%
wl.setup(gpu=GPU, needs="cp.async")

# %% [markdown]
# The next cell is long, and has nothing new. It holds the parts from lab 14 that stay as they are:
# the swizzled `place`, `job_of`, `load_fragments`, `multiply_fragments`, `multiply` and `store`.

# %% rung="pipelined"
PARTS = r"""#include <cuda_fp16.h>

// c += a @ b, for 16 x 8 of A and 8 x 8 of B.
__device__ void mma_8(float (&c)[4], unsigned a0, unsigned a1, unsigned b0) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(a1), "r"(b0));  // mma.sync
}

__device__ void ldmatrix(unsigned (&r)[4], const half* piece) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"((unsigned)__cvta_generic_to_shared(piece)) : "memory");  // ldmatrix
}

__device__ void ldmatrix_trans(unsigned (&r)[4], const half* piece) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"((unsigned)__cvta_generic_to_shared(piece)) : "memory");  // ldmatrix
}

// c += a @ b, for 16 x 16 of A and 16 x 8 of B. b0 is the top half of B, and b1 the bottom.
__device__ void mma_16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));  // mma.sync
#else
    mma_8(c, a[0], a[1], b0);
    mma_8(c, a[2], a[3], b1);
#endif
}

template <int ROWS, int COLUMNS>
__device__ half* place(half (&tile)[ROWS][COLUMNS], unsigned row, unsigned col) {
    constexpr int PIECES = COLUMNS / 8;
    unsigned piece = col / 8;
    // BEGIN EARLIER ANSWER feeding.swizzled
    piece ^= PIECES == 4 ? row / 2 % 4 : row % 8;
    // END EARLIER ANSWER
    return &tile[row][piece * 8];
}

constexpr int BLOCK_M = 128, BLOCK_N = 256;
constexpr int THREADS = BLOCK_M / 64 * (BLOCK_N / 64) * 32;
constexpr int GROUP = 8;  // rows of blocks that run together

struct __align__(128) Tiles { half a[BLOCK_M][STEP], b[STEP][BLOCK_N]; };
struct Job { const half *A, *B; int m, n, k, top, left; };

// The corner of this warp's patch, within the block.
__device__ int warp_top() { return threadIdx.x / 32 / (BLOCK_N / 64) * 64; }
__device__ int warp_left() { return threadIdx.x / 32 % (BLOCK_N / 64) * 64; }

__device__ Job job_of(const half* A, const half* B, int m, int n, int k) {
    int first = blockIdx.y / GROUP * GROUP, height = min(GROUP, gridDim.y - first);
    int number = (blockIdx.y - first) * gridDim.x + blockIdx.x;  // within the group
    return {A, B, m, n, k, (first + number % height) * BLOCK_M, number / height * BLOCK_N};
}

// Four lanes write 32 bytes of a row between them, which is a whole sector.
__device__ void store(float* C, const float (&total)[4][8][4], const Job& job) {
    int lane = threadIdx.x % 32;
    int top = job.top + warp_top() + lane / 4, left = job.left + warp_left() + lane % 4 * 2;
    for (int i = 0; i < 4; ++i)
        for (int j = 0; j < 8; ++j)
            if (top + 16 * i < job.m && left + 8 * j < job.n) {
                float* to = C + (top + 16 * i) * job.n + left + 8 * j;
                *(float2*)to = make_float2(total[i][j][0], total[i][j][1]);
                *(float2*)(to + 8 * job.n) = make_float2(total[i][j][2], total[i][j][3]);
            }
}

struct Fragments { unsigned a[4][4], b[4][4]; };

__device__ Fragments load_fragments(Tiles& tiles, int depth) {
    int lane = threadIdx.x % 32;
    int row = lane % 16, col = lane / 16 * 8;  // where this lane points, within 16 x 16
    Fragments f;
    // BEGIN EARLIER ANSWER feeding.patch
    for (int i = 0; i < 4; ++i) {
        ldmatrix(f.a[i], place(tiles.a, warp_top() + 16 * i + row, depth + col));
        ldmatrix_trans(f.b[i], place(tiles.b, depth + row, warp_left() + 16 * i + col));
    }
    // END EARLIER ANSWER
    return f;
}

__device__ void multiply_fragments(float (&total)[4][8][4], const Fragments& f) {
    // BEGIN EARLIER ANSWER feeding.patch
    for (int i = 0; i < 4; ++i)
        for (int j = 0; j < 4; ++j) {
            mma_16(total[i][2 * j], f.a[i], f.b[j][0], f.b[j][1]);
            mma_16(total[i][2 * j + 1], f.a[i], f.b[j][2], f.b[j][3]);
        }
    // END EARLIER ANSWER
}

__device__ void multiply(float (&total)[4][8][4], Tiles& tiles) {
    #pragma unroll
    for (int depth = 0; depth < STEP; depth += 16)
        multiply_fragments(total, load_fragments(tiles, depth));
}
"""

# %% [markdown]
# A pair of tiles, one of `A` and one of `B`, is now called a [*stage*](../docs/glossary.md#stage),
# and we will want more stages than fit in the 48 KiB that a kernel can declare. A block can have
# more, if its launch asks. The kernel then declares `extern __shared__ Tiles ring[]`, with no size,
# and the launch gives the bytes as `shared_mem`. This is
# [*dynamic shared memory*](../docs/glossary.md#dynamic-shared-memory). Above 48 KiB you also have
# to opt in, with `max_dynamic_shared_size_bytes`.
#
# `launch` does both, and writes the depth of a tile and the number of stages into the source as
# `STEP` and `STAGES`. Python's `@cache` makes a function remember its answers, so each version is
# compiled once.


# %% rung="pipelined"
def blocks_for(size, block):
    # BEGIN EARLIER ANSWER naive.blocks_for
    return (size + block - 1) // block
    # END EARLIER ANSWER


def stage_bytes(step):
    return (128 + 256) * step * 2


@cache
def kernel_for(source, name, step, stages):
    kernel = wl.RawKernel(f"constexpr int STEP = {step}, STAGES = {stages};\n{source}", name)
    kernel.max_dynamic_shared_size_bytes = stages * stage_bytes(step)
    return kernel


def launch(source, name, A, B, C, step, stages):
    (m, n), k = C.shape, A.shape[1]
    kernel = kernel_for(source, name, step, stages)
    grid = (blocks_for(n, 256), blocks_for(m, 128))
    arguments = A, B, C, np.int32(m), np.int32(n), np.int32(k)
    kernel(grid, (256,), arguments, shared_mem=stages * stage_bytes(step))


# %% [markdown]
# And here is where lab 14 ended, with the `fetch` and `stash` that this lab replaces.

# %%
DOUBLE_BUFFERED = r"""
struct Held { int4 a[BLOCK_M * STEP / 8 / THREADS], b[STEP * BLOCK_N / 8 / THREADS]; };

template <int COLUMNS, int COUNT>
__device__ void fetch_tile(int4 (&held)[COUNT], const half* matrix,
                           int rows, int columns, int top, int left) {
    constexpr int PIECES = COLUMNS / 8, DOWN = THREADS / PIECES;
    int row = top + threadIdx.x / PIECES, col = left + threadIdx.x % PIECES * 8;
    const half* from = matrix + row * columns + col;
    for (int i = 0; i < COUNT; ++i) {
        held[i] = make_int4(0, 0, 0, 0);
        if (row + i * DOWN < rows && col < columns)
            held[i] = *(const int4*)(from + i * DOWN * columns);
    }
}

template <int ROWS, int COLUMNS, int COUNT>
__device__ void stash_tile(half (&tile)[ROWS][COLUMNS], const int4 (&held)[COUNT]) {
    constexpr int PIECES = COLUMNS / 8, DOWN = THREADS / PIECES;
    int row = threadIdx.x / PIECES, col = threadIdx.x % PIECES * 8;
    for (int i = 0; i < COUNT; ++i) *(int4*)place(tile, row + i * DOWN, col) = held[i];
}

__device__ Held fetch(const Job& job, int start) {
    Held held;
    fetch_tile<STEP>(held.a, job.A, job.m, job.k, job.top, start);
    fetch_tile<BLOCK_N>(held.b, job.B, job.k, job.n, start, job.left);
    return held;
}

__device__ void stash(Tiles& tiles, const Held& held) {
    stash_tile(tiles.a, held.a);
    stash_tile(tiles.b, held.b);
}

extern "C" __global__ void __launch_bounds__(THREADS)
double_buffered(const half* A, const half* B, float* C, int m, int n, int k) {
    extern __shared__ Tiles ring[];
    Job job = job_of(A, B, m, n, k);
    float total[4][8][4] = {};
    Held held = fetch(job, 0);
    // BEGIN EARLIER ANSWER matmul.mma
    for (int step = 0; step * STEP < k; ++step) {
        stash(ring[step % 2], held);
        __syncthreads();
        held = fetch(job, (step + 1) * STEP);
        multiply(total, ring[step % 2]);
    }
    // END EARLIER ANSWER
    store(C, total, job);
}
"""


def double_matmul(A, B, C):
    launch(PARTS + DOUBLE_BUFFERED, "double_buffered", A, B, C, step=32, stages=2)


gpu = wl.current_gpu()
A, B, C = wl.matrices(SIZE, np.float16)


def report(matmul):
    """Print a matmul's time, and return its profile."""
    profile = wl.profile(matmul, A, B, C, sample=True)
    timing = profile.measured or profile.predicted
    share = 2 * SIZE**3 / timing.seconds / (gpu.tensor_tflops * 1e12)
    print(f"{timing}.\nThat is {share:.0%} of the tensor cores' peak.")
    return profile


double_profile = report(double_matmul)

# %% [markdown]
# ## Predict: how many stages?
#
# Tiles arrive `latency` cycles after they are asked for, and multiplying one stage takes
# `step_cycles`. A stage is in use from the moment of its request until its multiplying ends. What
# is the smallest number of stages with which the tensor cores never wait? This is Little's law from
# lab 05, counted in stages.


# %%
def stages_needed(latency, step_cycles):
    # BEGIN SOLUTION
    return 1 + (latency + step_cycles - 1) // step_cycles
    # END SOLUTION


wl.check("pipeline.stages", stages_needed)

# %% [markdown] hints="pipeline.stages"
# If the latency is shorter than a step, lab 14's two buffers are enough. What if it is a little
# longer than one step? Or than two?
# ---
# A request must go out `latency / step_cycles` steps early, rounded up, and each of those steps has
# a stage being filled. Another is being multiplied.
# ---
# One, plus `latency / step_cycles` rounded up, in the way that `blocks_for` rounds.

# %%
flops_per_cycle = gpu.tensor_tflops * 1e12 / gpu.sms / gpu.clock_hz
print(f"The {gpu.name}'s DRAM answers in about {gpu.dram_latency} cycles, when it is idle.")
for rows, columns in ((128, 256), (128, 128), (64, 64)):
    cycles = round(2 * rows * columns * 32 / flops_per_cycle)
    if stages := stages_needed(gpu.dram_latency, cycles):
        print(f"A step of {rows} × {columns} × 32 takes {cycles} cycles: {stages} stages.")

# %% [markdown]
# The faster the tensor cores and the smaller the tile, the more stages it takes. And these are the
# least that could do. When every SM asks at once the requests queue, and a step cannot start until
# the last of its pieces has come. So it is wise to keep a stage or two in hand.
#
# Where the first line says two stages, lab 14's kernel already has enough, and you will find little
# waiting for memory in the next picture. What it loses there is the work of the detour itself.
#
# ## Look: registers full, shared memory to spare

# %%
wl.show(wl.time_picture(double_profile), wl.occupancy_picture(double_profile))

# %% [markdown]
# A thread can have 255 registers. In this kernel 128 are sums, 32 are fragments, and 24 hold pieces
# on their way to shared memory. A second step ahead, or tiles twice as deep, would take 24 more.
# Meanwhile, how much of the SM's shared memory lies unused?
#
# The detour costs time too. Here is the line of `stash` that stores the pieces, and its machine
# code. A warp issues no multiplication from the first of these stores until the barrier has opened
# and its first fragments have come back.

# %%
stores = double_profile.lines.query("shared_store_requests > 0")
wl.assembly(double_profile, line=int(stores.line.iloc[0]))

# %% [markdown]
# ## The idea: start a copy, and wait for it later
#
# `cp.async` makes an [*asynchronous copy*](../docs/glossary.md#asynchronous-copy). It starts 16
# bytes on their way from global memory to shared memory, and the thread goes straight on. No
# register holds the data.

# %%
wl.diagram("copy routes")

# %% [markdown]
# An ordinary load is safe because the GPU makes you wait when you first use its register. Here
# there is no register, so **nothing stops you from reading a piece that has not arrived**. You have
# to wait yourself, and you do it by groups.
#
# | Call | What the thread does |
# |:--|:--|
# | `copy_async(to, from, exists)` | starts to copy 16 bytes, or zeros if `exists` is false |
# | `commit()` | closes a *group*: all the copies that it has started since its last commit |
# | `wait<N>()` | waits until only its newest `N` groups can still be unfinished |
#
# So if a thread has committed the groups 0, 1 and 2, then after `wait<2>()` group 0 has arrived,
# and after `wait<0>()` all three have. `N` goes in angle brackets because it must be a constant.
# Both addresses must be multiples of 16.

# %% rung="pipelined"
ASYNC = r"""
// .cg keeps the data out of L1, where nobody would ask for it again.
__device__ void copy_async(void* to, const void* from, bool exists) {
    unsigned address = __cvta_generic_to_shared(to), bytes = exists ? 16 : 0;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 : : "r"(address), "l"(from), "r"(bytes) : "memory");  // copy_async
}

__device__ void commit() { asm volatile("cp.async.commit_group;" : : : "memory"); }

template <int N>
__device__ void wait() { asm volatile("cp.async.wait_group %0;" : : "n"(N) : "memory"); }
"""

# %% [markdown]
# A barrier is no substitute. It waits for threads, and knows nothing of their copies. This kernel
# has a barrier and no wait. On a GPU it might pass every test, until a day when memory is slow.

# %%
hasty_kernel = wl.RawKernel(
    ASYNC
    + r"""
extern "C" __global__ void hasty(const float* x, float* y) {
    __shared__ __align__(16) float staged[128];
    copy_async(&staged[4 * threadIdx.x], &x[4 * threadIdx.x], true);
    commit();
    __syncthreads();
    y[threadIdx.x] = staged[threadIdx.x];
}
""",
    "hasty",
)


def hasty(x, y):
    hasty_kernel((1,), (32,), (x, y))


x, y = np.arange(128, dtype=np.float32), np.zeros(32, dtype=np.float32)
wl.find_fault(hasty, x, y)

# %% [markdown]
# Nor is the wait a substitute for the barrier, because a thread waits only for its *own* copies. To
# read what other threads asked for takes both, in this order: each waits for its own, and then all
# meet.
#
# ## Build
#
# ### 1. One copy
#
# This is lab 09's first exercise again: reverse each run of `x` into `y`. A run is now 1,024
# floats, so each of the 256 threads copies four of them, with one `copy_async`. The reversing is
# written. Make `staged` ready for it.

# %%
reverse_kernel = wl.RawKernel(
    ASYNC
    + r"""
extern "C" __global__ void reverse(const float* x, float* y) {
    __shared__ __align__(16) float staged[1024];
    int first = blockIdx.x * 1024;
    // BEGIN SOLUTION
    copy_async(&staged[4 * threadIdx.x], &x[first + 4 * threadIdx.x], true);
    commit();
    wait<0>();
    __syncthreads();
    // END SOLUTION
    for (int i = threadIdx.x; i < 1024; i += 256) y[first + i] = staged[1023 - i];
}
""",
    "reverse",
)

wl.check("pipeline.one_copy", lambda x, y: reverse_kernel((x.size // 1024,), (256,), (x, y)))

# %% [markdown] hints="pipeline.one_copy"
# Start from `hasty`. It lacks one line, and it has only one block.
# ---
# Copy, commit, wait, barrier. A wait covers only groups that have been committed, and here none may
# be left unfinished.
# ---
# ```cpp
# copy_async(&staged[4 * threadIdx.x], &x[first + 4 * threadIdx.x], true);
# commit();
# wait<...>();
# __syncthreads();
# ```

# %% [markdown]
# ### 2. One stage
#
# `request` takes the place of both `fetch` and `stash`: it starts the copies for one stage. The
# threads lie along the rows of a tile, a piece each, and together cover `DOWN` rows. So a thread
# copies the piece at its `row` and `col`, then the one `DOWN` rows below, and so on to the bottom.
#
# Write that loop. Each piece goes to its swizzled `place`. One that lies outside the matrix, which
# is `rows` × `columns`, must become zeros. Leave the commit to the caller.

# %% rung="pipelined"
REQUEST = r"""
// Start to copy the tile whose corner is at (top, left).
template <int ROWS, int COLUMNS>
__device__ void request_tile(half (&tile)[ROWS][COLUMNS], const half* matrix,
                             int rows, int columns, int top, int left) {
    constexpr int PIECES = COLUMNS / 8, DOWN = THREADS / PIECES;
    int row = threadIdx.x / PIECES, col = threadIdx.x % PIECES * 8;  // within the tile
    const half* from = matrix + (top + row) * columns + left + col;  // this thread's first piece
    // BEGIN SOLUTION
    for (int down = 0; down < ROWS; down += DOWN) {
        bool exists = top + row + down < rows && left + col < columns;
        copy_async(place(tile, row + down, col), from + down * columns, exists);
    }
    // END SOLUTION
}

__device__ void request(Tiles& tiles, const Job& job, int start) {
    request_tile(tiles.a, job.A, job.m, job.k, job.top, start);
    request_tile(tiles.b, job.B, job.k, job.n, start, job.left);
}
"""

# %% [markdown]
# Then try it in a matmul with a single stage. Each step requests its tiles, makes them ready as in
# exercise 1, multiplies, and takes care that nobody overwrites them too soon.

# %%
ONE_STAGE = r"""
extern "C" __global__ void __launch_bounds__(THREADS)
one_stage(const half* A, const half* B, float* C, int m, int n, int k) {
    extern __shared__ Tiles ring[];
    Job job = job_of(A, B, m, n, k);
    float total[4][8][4] = {};
    for (int start = 0; start < k; start += STEP) {
        // BEGIN SOLUTION
        request(ring[0], job, start);
        commit();
        wait<0>();
        __syncthreads();
        multiply(total, ring[0]);
        __syncthreads();
        // END SOLUTION
    }
    store(C, total, job);
}
"""


def one_stage_matmul(A, B, C):
    launch(PARTS + ASYNC + REQUEST + ONE_STAGE, "one_stage", A, B, C, step=32, stages=1)


wl.check("pipeline.one_stage", one_stage_matmul)

# %% [markdown] hints="pipeline.one_stage"
# In `request_tile`, count how far down you are: 0, `DOWN`, `2 * DOWN` and so on, below `ROWS`. The
# kernel's loop is that of lab 09, with two more lines before its first barrier.
# ---
# The piece at `row + down` of the tile comes from `down` whole rows after `from`. It exists if its
# row in the matrix is below `rows`, and its column below `columns`. Call `copy_async` either way,
# or the tile keeps what was there before.
# ---
# ```cpp
# for (int down = 0; down < ROWS; down += DOWN) {
#     bool exists = top + row + down < rows && left + col < columns;
#     copy_async(place(tile, row + down, col), from + down * columns, exists);
# }
# ```
# In the kernel: `request(ring[0], job, start)`, commit, wait, barrier, `multiply(total, ring[0])`,
# barrier.

# %% [markdown]
# That kernel is right, but a copy that you wait for at once hides nothing.
# `report(one_stage_matmul)` shows what that costs, against lab 14's kernel at the top. The gain
# comes from asking early, with the stages used in turn, as a *ring*. A loop in which each turn has
# several steps under way, each at a different point of its journey, is called a
# [*pipeline*](../docs/glossary.md#pipeline).

# %%
wl.diagram("ring of stages")

# %% [markdown]
# ### 3. Plan the ring
#
# Pipelines go wrong by one, so settle the counting in Python first. The tiles of step `s` go into
# stage `s % stages`, and are one group. Before the loop, all the stages but one are requested. Then
# every step does four things in this order: wait, barrier, request, multiply.
#
# Return three numbers for a step. The first is the `N` of its wait: the largest that still makes
# sure of this step's tiles. The second is the step whose tiles it requests, and the third is the
# stage that they go into.


# %%
def plan(step, stages):
    # BEGIN SOLUTION
    ahead = step + stages - 1
    return stages - 2, ahead, ahead % stages
    # END SOLUTION


wl.check("pipeline.plan", plan)

# %% [markdown] hints="pipeline.plan"
# Take step 0 in the drawing. Which groups have been committed when it waits, and which one does it
# need? Then do the same with four stages.
# ---
# At its wait, a step has `stages - 1` groups that are not yet multiplied, and its own is the
# oldest. The others may stay unfinished. It then requests the first step that nobody has asked for.
# ---
# With `ahead = step + stages - 1`, return `stages - 2`, `ahead`, and the stage that `ahead` uses.

# %% [markdown]
# Notice which stage gets the request: the one that the step before was multiplying. So the one
# barrier does two jobs. It says that everybody's copies for this step have arrived, and that
# everybody has finished with the last step's stage.
#
# ### 4. The ring
#
# Write the plan in C++, for any `STAGES`. Take care with `%`: in C++, `-1 % 3` is -1, where Python
# gives 2, so keep what stands on its left from going below zero.
#
# Near the end, the requests run past k. Do not skip them. They only write zeros, and `wait` counts
# groups: with no newer groups behind them, the last real tiles would be among the `N` that it
# leaves unfinished.
#
# With no registers at stake, the tiles can also be twice as deep, which halves the barriers.
# `pipeline_shape` does that where three such stages fit.


# %% rung="pipelined"
def pipeline_shape():
    """The depth of a tile and the number of stages, for the GPU in use."""
    room = wl.current_gpu().shared_per_block_kib * 1024
    step = 64 if room >= 3 * stage_bytes(64) else 32
    return step, min(4, room // stage_bytes(step))


# %%
RING = r"""
extern "C" __global__ void __launch_bounds__(THREADS)
in_a_ring(const half* A, const half* B, float* C, int m, int n, int k) {
    extern __shared__ Tiles ring[];
    Job job = job_of(A, B, m, n, k);
    float total[4][8][4] = {};
    // Request the first STAGES - 1 steps, each as a group. Then loop over the steps.
    // BEGIN SOLUTION
    for (int step = 0; step < STAGES - 1; ++step) {
        request(ring[step], job, step * STEP);
        commit();
    }
    for (int step = 0; step * STEP < k; ++step) {
        wait<STAGES - 2>();
        __syncthreads();
        int ahead = step + STAGES - 1;
        request(ring[ahead % STAGES], job, ahead * STEP);
        commit();
        multiply(total, ring[step % STAGES]);
    }
    // END SOLUTION
    wait<0>();  // leave no copy unfinished
    store(C, total, job);
}
"""


def ring_matmul(A, B, C):
    launch(PARTS + ASYNC + REQUEST + RING, "in_a_ring", A, B, C, *pipeline_shape())


print("Tiles {} deep, in {} stages.".format(*pipeline_shape()))
ring_verdict = wl.check("matmul.pipelined", ring_matmul)
wl.show(ring_verdict)
if ring_verdict.passed:
    report(ring_matmul)

# %% [markdown] hints="matmul.pipelined"
# There are two loops. The short one only requests and commits. The long one is `plan`, followed by
# a `multiply`. `request` takes a position along k, which is a step times `STEP`.
# ---
# Commit after every request, inside the loops, so that a group is a step. The request must come
# after the barrier, because until then a slower warp may be reading that stage.
# ---
# ```cpp
# for (int step = 0; step < STAGES - 1; ++step) {
#     request(ring[step], job, step * STEP);
#     commit();
# }
# for (int step = 0; step * STEP < k; ++step) {
#     wait<STAGES - 2>();
#     __syncthreads();
#     int ahead = step + STAGES - 1;
#     // request and commit step `ahead`, and multiply step `step`
# }
# ```

# %% [markdown]
# ### 5. Fragments ahead
#
# One gap is left. When the barrier opens, no warp has anything to multiply: all eight issue their
# requests, and then wait for their first `ldmatrix`. Within a step the compiler loads fragments
# early without being asked, but it may not move a load across a barrier.
#
# The cure is the same idea once more, between shared memory and registers, and the registers that
# `cp.async` freed pay for it. Always load the *next* fragments, then multiply the present ones. The
# wait and the barrier move from the top of a step to just before its last multiplication. With
# tiles that are 64 deep, a step goes like this, after its request:
#
# | First | then load | and multiply |
# |:--|:--|:--|
# | | depth 16 | depth 0 |
# | | depth 32 | depth 16 |
# | | depth 48 | depth 32 |
# | wait, barrier | depth 0 of the **next** stage | depth 48 |
#
# The first row needs depth 0 to be loaded already. For step 0 that is done before the loop, and is
# written for you. `advance` is the last two columns of a row. Go by `STEP`, because on some GPUs
# the tiles are 32 deep, and the table has only two rows.

# %% rung="pipelined"
PIPELINED = r"""
// Load the fragments at this depth, and multiply the old ones while the new are on their way.
__device__ void advance(float (&total)[4][8][4], Fragments& f, Tiles& tiles, int depth) {
    Fragments next = load_fragments(tiles, depth);
    multiply_fragments(total, f);
    f = next;
}

extern "C" __global__ void __launch_bounds__(THREADS)
pipelined(const half* A, const half* B, float* C, int m, int n, int k) {
    extern __shared__ Tiles ring[];
    Job job = job_of(A, B, m, n, k);
    float total[4][8][4] = {};
    for (int step = 0; step < STAGES - 1; ++step) {
        request(ring[step], job, step * STEP);
        commit();
    }
    wait<STAGES - 2>();
    __syncthreads();
    Fragments f = load_fragments(ring[0], 0);

    for (int step = 0; step * STEP < k; ++step) {
        // BEGIN SOLUTION
        int ahead = step + STAGES - 1;
        request(ring[ahead % STAGES], job, ahead * STEP);
        commit();
        #pragma unroll
        for (int depth = 16; depth < STEP; depth += 16)
            advance(total, f, ring[step % STAGES], depth);
        wait<STAGES - 2>();
        __syncthreads();
        advance(total, f, ring[(step + 1) % STAGES], 0);
        // END SOLUTION
    }
    wait<0>();
    store(C, total, job);
}
"""


def matmul(A, B, C):
    """C = A @ B, for float16 A and B, float32 C, and sides that are multiples of 16."""
    launch(PARTS + ASYNC + REQUEST + PIPELINED, "pipelined", A, B, C, *pipeline_shape())


# %%
verdict = wl.check("pipeline.fragments_ahead", matmul)
verdict

# %% [markdown] hints="pipeline.fragments_ahead"
# The request and the commit are those of exercise 4. Then go down the table. Its first rows are a
# loop over `depth`, which has to work for a `STEP` of 32 too.
# ---
# The loop starts at depth 16, in this step's stage. Then come exercise 4's wait and barrier, which
# now make the *next* step's tiles ready, and one more `advance`, at depth 0 of those.
# ---
# ```cpp
# // request and commit, as before
# #pragma unroll
# for (int depth = 16; depth < STEP; depth += 16)
#     advance(total, f, ring[step % STAGES], depth);
# wait<STAGES - 2>();
# __syncthreads();
# advance(total, f, ring[...], 0);
# ```

# %% [markdown]
# ## Measure and explain

# %%
if verdict.passed:
    profile = report(matmul)
    step, stages = pipeline_shape()
    cycles = round(2 * 128 * 256 * step / flops_per_cycle)
    print(f"A step takes {cycles} cycles, and tiles are requested {stages - 1} steps early.")
    print(f"You predicted that {stages_needed(gpu.dram_latency, cycles)} stages could just do.")
    wl.show(wl.time_picture(profile), wl.compare(double_profile, profile))
else:
    print("This cell profiles your matmul once it passes.")

# %% [markdown]
# The two kernels load the same bytes and do the same multiplications. But a piece now makes one
# move where it made two, so compare the bar for L1 and shared memory with the one at the top of the
# lab. The count of instructions can go either way: it depends on how much of your loops the
# compiler could unroll, and how many addresses it could work out in advance.
#
# How much of the time are the tensor cores busy now? Of the rest, some goes to the last wave of
# blocks, which does not fill the GPU, and some to other units that are nearly as busy and now and
# then get in the way. Most of the gain came with the ring. With tiles this deep there is a barrier
# only every thousand cycles or two, so exercise 5 adds little, and it matters more the shorter a
# step is.

# %% [markdown]
# The ladder below starts at the tensor cores. Leave `start` out to see the float32 rungs on this
# GPU too, which takes half a minute more the first time.

# %%
yours = matmul if verdict.passed else ring_matmul
ladder = wl.ladder("pipelined", size=SIZE, yours=yours, start="wmma")
wl.show(ladder, ladder.plot())

# %% [markdown]
# Without a GPU, the share of cuBLAS here is a prediction divided by a published figure. A share
# near 100%, or above it, means that the model can no longer tell the two apart. It does not mean
# that you have beaten cuBLAS.
#
# A pipeline pays only where the copying got in the way. In a published ladder for the A100, going
# from one stage of `cp.async` to two raised the best rate from 191 to 221 TFLOP/s, against
# cuBLAS's 244. On an RTX 5090 that was held to 400 W, the same change gained nothing. Expect little
# on an L4 too. Its tensor cores are slow enough for lab 14's kernel to keep up with them, and the
# model finds next to no gain there.
#
# On an A100 or an L4 this is the top of the ladder. An H100 has more to give. There `mma.sync`
# reaches only about two thirds of the peak, and 256 threads that work out an address for every 16
# bytes are a clumsy way to move a tile. Lab 16 hands the copying to a unit that moves whole tiles,
# and lets the tensor cores read shared memory themselves. The ring stays.

# %%
summary = wl.summary("15", ladder)
summary

# %% [markdown]
# ## Go further
#
# Call `launch` with your own `step` and `stages`: tiles 32 deep in 2, 3 and 4 stages, and 64 deep
# in 2. Where does another stage stop paying, and does that agree with your prediction? Then make
# the blocks 128 × 128, in `PARTS`, `stage_bytes` and `launch`, so that two fit on an SM and one can
# multiply while the other starts or ends. Try both designs after `wl.setup(gpu="L4")` and
# `wl.setup(gpu="H100")`, and at a `SIZE` of 1,024. Lab 17 turns such trials into a search.
#
# - NVIDIA's [PTX ISA](https://docs.nvidia.com/cuda/parallel-thread-execution/) has the rules for
#   groups, under "Asynchronous copy".
# - [Efficient GEMM in CUDA](https://github.com/NVIDIA/cutlass/blob/main/media/docs/cpp/efficient_gemm.md),
#   under "Pipelining", describes how NVIDIA's CUTLASS library loads both tiles and fragments ahead.
# - The published ladder is `02b_matmul_sm80` in [gau-nernst/learn-cuda](https://github.com/gau-nernst/learn-cuda).
#
# Next is [lab 16](16_hopper.ipynb), on what is new in the H100.
