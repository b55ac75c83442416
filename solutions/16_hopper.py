# %% [markdown]
# # 16 · Hopper
#
# Lab 15's matmul keeps copies in flight while it multiplies, and on an A100 that is the top of the
# ladder. Run it on the H100, of the [*Hopper*](../docs/glossary.md#hopper) generation, and much of
# the tensor cores' peak goes unused. Its threads still carry every number: they ask for it from
# global memory, and they lift it from shared memory into registers. **What if the threads only gave
# orders, and the hardware moved the data?**
#
# Hopper has a unit for each of those two journeys, and this lab has a part for each, of about 90
# minutes. By the end of the first you can copy a tile with one instruction, and wait for it. By
# the end of the second you can multiply straight from shared memory, and give warps different
# jobs. You need lab 15. Without an H100, the lab emulates one.

# %% rung="hopper"
import numpy as np

import warplab as wl

# %% tags=["parameters"]
GPU = None  # None: your own GPU if it is a Hopper, or else an emulated H100.
SIZE = 4096  # The side of the square matrices that are timed: a multiple of 16.

# %%
wl.setup(gpu=GPU, needs="wgmma")

# %% [markdown]
# Here is where lab 15 ended.

# %%
from warplab.answers.pipelined import matmul as pipelined_matmul  # noqa: E402

gpu = wl.current_gpu()
A, B, C = wl.matrices(SIZE, np.float16)


def report(profile):
    timing = profile.measured or profile.predicted
    tflops = 2 * SIZE**3 / timing.seconds / 1e12
    print(f"{timing}: {tflops:.0f} TFLOP/s, {tflops / gpu.tensor_tflops:.0%} of the peak.")


pipelined_profile = wl.profile(pipelined_matmul, A, B, C, sample=True)
report(pipelined_profile)

# %% [markdown]
# # Part 1: a tile in one instruction
#
# ## Predict: how many copies make a step?
#
# A block computes `rows` × `columns` of `C`. In each step it moves `depth` along k, and needs a
# tile of `A` and a tile of `B`, in float16. One `cp.async` moves 16 bytes for one thread. How many
# such copies does a step take, over all the block's threads?


# %%
def copies_per_step(rows, columns, depth):
    # BEGIN SOLUTION
    return (rows + columns) * depth * 2 // 16
    # END SOLUTION


wl.check("hopper.copies_per_step", copies_per_step)

# %% [markdown] hints="hopper.copies_per_step"
# Count the elements of the two tiles, then their bytes.
# ---
# The tile of `A` is `rows` × `depth`, and that of `B` is `depth` × `columns`. A float16 is 2 bytes.
# ---
# There are `(rows + columns) * depth` elements, and one copy moves eight of them.

# %% [markdown]
# ## Look: what the threads are busy with

# %%
if copies := copies_per_step(128, 256, 64):
    print(f"A step of 128 × 256 × 64 takes {copies:,.0f} copies.")
counters = pipelined_profile.counters
others = counters["warp_instructions"] - counters["tensor_instructions"]
print(f"Of lab 15's instructions, {others / counters['warp_instructions']:.0%} multiply nothing.")
wl.warp_picture(pipelined_profile, "B")

# %% [markdown]
# There is nothing wrong with this request. But each of its lanes had to work out an address in
# global memory, a swizzled address in shared memory, and whether its piece lies past an edge, and
# had to keep registers for all three. Those thousands of little decisions follow from one fact:
# *this tile of that matrix*.
#
# ## The idea: describe the matrix once, then name a corner
#
# Each of Hopper's SMs has a copying engine, the *Tensor Memory Accelerator* or
# [*TMA*](../docs/glossary.md#tma). On the host you fill in a
# [*tensor map*](../docs/glossary.md#tensor-map): 128 bytes that hold an array's address, shape and
# strides, and the shape of the tile to be copied, which is called the *box*. In the kernel, **one
# thread** names the map and a corner, and goes on its way. TMA works out every address.

# %%
wl.diagram("box")

# %% [markdown]
# `wl.tensor_map(X, (32, 64))` makes a map of `X` for boxes of 32 rows and 64 columns. On a GPU it
# calls `cuTensorMapEncodeTiled` in NVIDIA's driver, as a C++ program would. A side of a box can be
# up to 256, and the rows of the box and of the array must be multiples of 16 bytes. So must a
# corner's distance from the left edge. The kernel takes the map as a
# `const __grid_constant__ CUtensorMap`. The middle word lets TMA read the parameter where it lies,
# so that no thread makes a copy of its own.
#
# How do the other threads learn that the box has landed? `__syncthreads()` waits for threads, and
# `cp.async.wait_group` for a thread's own copies. This needs a barrier that can wait for *bytes*.
# An [*mbarrier*](../docs/glossary.md#mbarrier) is 8 bytes of shared memory that keep two counts:
# the arrivals that it still waits for, and the bytes that it still waits for. When both are zero, a
# *phase* is complete. The barrier then resets itself and begins the next. (These phases have
# nothing to do with those of a wide load, in lab 10.)

# %%
wl.diagram("mbarrier")

# %% [markdown]
# Arriving and waiting are separate acts. A thread can arrive and not wait, and any number can wait
# without having arrived. Each operation is one PTX instruction, wrapped here as in labs 14 and 15.
#
# | Call | What it does |
# |:--|:--|
# | `init(barrier, arrivals)` | sets how many arrivals each phase needs; one thread calls it, once |
# | `arrive(barrier)` | counts one arrival |
# | `arrive_expecting(barrier, bytes)` | adds `bytes` to those awaited, and counts one arrival |
# | `load_box(tile, map, top, left, barrier)` | starts a copy, whose bytes count as they land |
# | `wait(barrier, 0)` | returns once the first phase is complete; exercise 3 explains the 0 |

# %% rung="hopper"
TMA = r"""#include <cuda_fp16.h>
struct alignas(64) CUtensorMap { char opaque[128]; };
using Barrier = unsigned long long;

__device__ unsigned shared_address(const void* pointer) {
    return __cvta_generic_to_shared(pointer);
}

// Puts this thread's earlier uses of shared memory before TMA's later ones.
__device__ void proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ void init(Barrier& barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :: "r"(shared_address(&barrier)), "r"(arrivals) : "memory");
    proxy_fence();  // lets TMA see the new barrier
}

__device__ void arrive(Barrier& barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
                 :: "r"(shared_address(&barrier)) : "memory");
}

__device__ void arrive_expecting(Barrier& barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(shared_address(&barrier)), "r"(bytes) : "memory");
}

__device__ void wait(Barrier& barrier, int parity) {
    int is_complete;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                     "  selp.b32 %0, 1, 0, p; }"
                     : "=r"(is_complete) : "r"(shared_address(&barrier)), "r"(parity) : "memory");
    } while (!is_complete);
}

// The instruction takes the column first.
__device__ void load_box(void* tile, const CUtensorMap& map, int top, int left, Barrier& barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(shared_address(tile)), "l"(&map), "r"(left), "r"(top),
                    "r"(shared_address(&barrier)) : "memory");
}
"""


def blocks_for(size, block):
    # BEGIN EARLIER ANSWER naive.blocks_for
    return (size + block - 1) // block
    # END EARLIER ANSWER


# %% [markdown]
# ## Build
#
# ### 1. One box
#
# Fetch the 32 × 64 box of `X` whose corner is at (`top`, `left`), and write it to `Y`. There is one
# block, of 64 threads, and the loop that writes `Y` is there already.
#
# Thread 0 sets up the barrier for one arrival, which will be its own. Nobody may wait on a barrier
# that is not set up yet, so a `__syncthreads()` comes next. Then thread 0 announces the bytes and
# starts the copy, and everyone waits. `sizeof(tile)` gives the bytes. Write no guard: some of the
# check's boxes overhang `X`, and TMA counts the zeros that it fills in as bytes like any others.
#
# Then make the map, and launch. Pass `swizzle` on as the map's third argument: exercise 2 uses it.

# %%
fetch_kernel = wl.RawKernel(
    TMA
    + r"""
extern "C" __global__ void fetch(const __grid_constant__ CUtensorMap X_map, float* Y,
                                 int top, int left) {
    __shared__ __align__(1024) half tile[32][64];
    __shared__ Barrier full;
    // BEGIN SOLUTION
    if (threadIdx.x == 0) init(full, 1);
    __syncthreads();
    if (threadIdx.x == 0) {
        arrive_expecting(full, sizeof(tile));
        load_box(tile, X_map, top, left, full);
    }
    wait(full, 0);
    // END SOLUTION
    for (int row = 0; row < 32; ++row) Y[row * 64 + threadIdx.x] = tile[row][threadIdx.x];
}
""",
    "fetch",
)


def fetch(X, Y, top, left, swizzle=None):
    # BEGIN SOLUTION
    X_map = wl.tensor_map(X, (32, 64), swizzle)
    fetch_kernel((1,), (64,), (X_map, Y, np.int32(top), np.int32(left)))
    # END SOLUTION


fetch_verdict = wl.check("hopper.one_box", fetch)
fetch_verdict

# %% [markdown] hints="hopper.one_box"
# Follow the drawing of the mbarrier from left to right. Only the wait and the `__syncthreads()` are
# for all the threads.
# ---
# `init`, `arrive_expecting` and `load_box` each go under `if (threadIdx.x == 0)`. In the launch,
# the map takes the place where `X` would go, and `top` and `left` are `np.int32`.
# ---
# ```cpp
# if (threadIdx.x == 0) init(full, 1);
# __syncthreads();
# if (threadIdx.x == 0) {
#     arrive_expecting(full, sizeof(tile));
#     load_box(tile, X_map, ..., ..., full);
# }
# wait(full, 0);
# ```
# The map is `wl.tensor_map(X, (32, 64), swizzle)`.

# %% [markdown]
# Once it passes, break it. Take out the `wait`, and then announce twice the bytes. On a GPU the
# first gives stale numbers now and then, and the second hangs. The check runs on the emulator
# first, and tells you which you did.
#
# ### 2. The swizzle
#
# A row of this tile is 128 bytes, exactly the width of the 32 [banks](../docs/glossary.md#bank), so
# a walk down a column stays in the same banks. TMA cannot pad rows, but it can
# [swizzle](../docs/glossary.md#swizzle) them as it writes. To see how, give your kernel a matrix in
# which each 16-byte piece holds its own number within its row, and ask for the 128-byte swizzle.
# `Y` shows the tile as it lies in shared memory.

# %%
if fetch_verdict.passed:
    X = np.tile(np.arange(64) // 8, (32, 1)).astype(np.float16)
    Y = np.zeros((32, 64), np.float32)
    fetch(X, Y, 0, 0, swizzle=128)
    for row in range(10):
        print(f"row {row}:", Y[row, ::8].astype(int))
else:
    print("This cell shows where the pieces land, once exercise 1 passes.")

# %% [markdown]
# You built such a pattern by hand in lab 14. Find this one's rule: element (`row`, `column`) of the
# box lands in `tile[row][c]`, and you are to return c. A piece is eight float16s, and moves whole.


# %%
def swizzled_column(row, column):
    # BEGIN SOLUTION
    return ((column // 8) ^ (row % 8)) * 8 + column % 8
    # END SOLUTION


wl.check("hopper.swizzle", swizzled_column)

# %% [markdown] hints="hopper.swizzle"
# Split `column` into a piece and a place in that piece. Only the piece changes. After how many rows
# does the pattern repeat?
# ---
# Row 1 swaps neighbouring pieces, row 2 neighbouring pairs, and row 3 does both. That is an
# exclusive or, `^`, with the row's number among eight.
# ---
# The new piece is `(column // 8) ^ (row % 8)`. Turn it back into a column, and add `column % 8`.

# %% [markdown]
# TMA does not know about your rows. It takes the row's number from the address in shared memory,
# as `address / 128 % 8`. That agrees with your rule only if the tile starts at a multiple of 1,024
# bytes, which is why every tile in this lab is declared `__align__(1024)`.
#
# ### 3. The phases of a ring
#
# To keep copies in flight you need lab 15's ring of [stages](../docs/glossary.md#stage), now with a
# barrier for each stage. Each time a stage is filled, its barrier completes one more phase. But a
# barrier does not count its phases. It keeps one bit, the *parity*: whether the present phase is an
# even or an odd one, counting from 0. `wait(barrier, parity)` means "wait for the end of the phase
# with this parity", and returns at once if the barrier is in a phase of the other kind.

# %%
wl.diagram("phases")

# %% [markdown]
# One bit is enough, because a stage is not refilled until its readers are done, so a barrier is
# never two phases ahead of them. For a ring of `stages` stages, return the stage that holds the
# tile of step `step`, and the parity to wait for. Steps count from 0.


# %%
def stage_and_parity(step, stages):
    # BEGIN SOLUTION
    return step % stages, step // stages % 2
    # END SOLUTION


wl.check("hopper.phases", stage_and_parity)

# %% [markdown] hints="hopper.phases"
# Think of laps round the ring. How many phases does one stage's barrier complete in a lap?
# ---
# One. So the phase that a step waits for is the number of its lap, and the parity says whether
# that number is odd.
# ---
# The stage is `step % stages`, and the lap is `step // stages`.

# %% [markdown]
# ### 4. A ring of boxes
#
# Try the ring on something easier than a matmul: the sum of each column of `X`. A block takes 64
# columns, one for each thread, and goes down them in boxes of 32 rows. `start_copy(step)` is a
# *lambda*, a function within a function, as a nested `def` is in Python. The first lap's copies
# have been started for you.
#
# Write the loop. In each step, wait for the stage, and add its 32 rows to `total`, each element
# with `(float)` in front to convert it. Once *all* the threads are done with the stage, thread 0
# refills it for the step that is one lap ahead, if there is such a step. A block must not end with
# a copy still on its way. After the loop, store the sum of each column that exists.

# %%
ring_kernel = wl.RawKernel(
    TMA
    + r"""
constexpr int STAGES = 4;

extern "C" __global__ void ring(const __grid_constant__ CUtensorMap X_map, float* sums,
                                int rows, int columns) {
    __shared__ __align__(1024) half tiles[STAGES][32][64];
    __shared__ Barrier full[STAGES];
    int left = blockIdx.x * 64, steps = (rows + 31) / 32;
    auto start_copy = [&](int step) {
        int stage = step % STAGES;
        arrive_expecting(full[stage], sizeof(tiles[stage]));
        load_box(tiles[stage], X_map, step * 32, left, full[stage]);
    };
    if (threadIdx.x == 0) {
        for (int stage = 0; stage < STAGES; ++stage) init(full[stage], 1);
        for (int step = 0; step < min(STAGES, steps); ++step) start_copy(step);
    }
    __syncthreads();

    float total = 0.0f;
    // BEGIN SOLUTION
    for (int step = 0; step < steps; ++step) {
        int stage = step % STAGES;
        wait(full[stage], step / STAGES % 2);
        for (int row = 0; row < 32; ++row) total += (float)tiles[stage][row][threadIdx.x];
        __syncthreads();
        if (threadIdx.x == 0 && step + STAGES < steps) start_copy(step + STAGES);
    }
    if (left + threadIdx.x < columns) sums[left + threadIdx.x] = total;
    // END SOLUTION
}
""",
    "ring",
)


def launch_sums(kernel, threads, X, sums):
    rows, columns = X.shape
    arguments = wl.tensor_map(X, (32, 64)), sums, np.int32(rows), np.int32(columns)
    kernel((blocks_for(columns, 64),), (threads,), arguments)


def ring_sums(X, sums):
    launch_sums(ring_kernel, 64, X, sums)


ring_verdict = wl.check("hopper.ring", ring_sums)
ring_verdict

# %% [markdown] hints="hopper.ring"
# A step has four parts: wait for the bytes, add, wait for the other threads, refill. The two waits
# are of different kinds.
# ---
# `wait` takes the parity from exercise 3. The mbarrier says only that the stage is full. To know
# that everyone has finished reading it takes a `__syncthreads()`. Read an element as
# `(float)tiles[stage][row][threadIdx.x]`.
# ---
# ```cpp
# for (int step = 0; step < steps; ++step) {
#     int stage = step % STAGES;
#     wait(full[stage], ...);
#     // add the 32 rows
#     __syncthreads();
#     if (threadIdx.x == 0 && step + STAGES < steps) start_copy(step + STAGES);
# }
# if (left + threadIdx.x < columns) sums[left + threadIdx.x] = total;
# ```

# %% [markdown]
# ## Measure and explain

# %%
if ring_verdict.passed:
    X, sums = np.ones((200, 256), np.float16), np.zeros(256, np.float32)
    ring_profile = wl.profile(ring_sums, X, sums)
    loaded = ring_profile.counters["global_load_bytes"]
    boxes = blocks_for(200, 32) * blocks_for(256, 64)
    print(f"{loaded:,} bytes came in {boxes} copies. With cp.async it would be {loaded // 16:,}.")
    wl.show(wl.assembly(ring_profile, line=TMA.count("\n") - 1))  # the body of load_box
else:
    print("This cell profiles your ring once it passes.")

# %% [markdown]
# Each `UTMALDG` in the machine code loads a whole box. Look through `wl.assembly(ring_profile)` and
# you will find no plain `LDG`: no thread reads global memory, and none tests whether a row exists.
# TMA does not make the memory any faster. What it saves is the threads' instructions and registers,
# and the second part has a use for those. This is a good place for a break.
#
# # Part 2: multiplying from shared memory
#
# Tiles now reach shared memory by themselves. In lab 15 the threads would next lift them into
# registers with `ldmatrix`, because that is where `mma.sync` takes its inputs. Hopper's own
# instruction, `wgmma`, reads them where they lie. Only the sums stay in registers.
#
# ## Predict: where do the sums fit?
#
# `wgmma` is run by a [*warpgroup*](../docs/glossary.md#warpgroup): four neighbouring warps, or 128
# threads, starting at a multiple of 128. A block's `rows` × `columns` float32 sums are shared
# evenly among the threads of its `warpgroups` warpgroups. How many registers does each thread need
# for them?


# %%
def registers_for_sums(rows, columns, warpgroups):
    # BEGIN SOLUTION
    return rows * columns // (128 * warpgroups)
    # END SOLUTION


wl.check("hopper.registers", registers_for_sums)

# %% [markdown] hints="hopper.registers"
# A register holds one float32.
# ---
# Divide the number of sums by the number of threads.
# ---
# There are `rows * columns` sums and `128 * warpgroups` threads.

# %% [markdown]
# ## Look: what passes through the registers

# %%
for warpgroups in (1, 2):
    if registers := registers_for_sums(128, 256, warpgroups):
        print(f"128 × 256 sums over {128 * warpgroups} threads: {registers:.0f} registers each.")
lifted = counters["shared_load_bytes"] / counters["global_load_bytes"]
print(f"Lab 15 lifts each byte of a tile into registers {lifted:.1f} times.")
wl.time_picture(pipelined_profile)

# %% [markdown]
# A thread can have at most 255 registers, so a tile of 128 × 256 needs two warpgroups, and leaves
# them little room for fragments of `A` and `B`. And each warp of lab 15 loads its fragments for
# itself, although its neighbours want the same ones. With `wgmma`, four warps share one reading of
# `B`, and no input takes up a register. There is one more reason to change. If the picture blames
# the tensor cores, far below their peak, that is because `mma.sync` cannot drive Hopper's at their
# full rate.
#
# ## The idea: an order to the tensor cores
#
# One `wgmma` multiplies 64 × 16 of `A` by 16 × n of `B`, where n can be up to 256, and adds the
# result to 64 × n sums. Like a TMA copy it is only an order, and the threads go on while it is
# carried out. So it comes with the same kind of bookkeeping as `cp.async`.
#
# | Call, by all 128 threads | What it does |
# |:--|:--|
# | `wgmma_fence(total)` | hands the sums over; it comes before each batch |
# | `wgmma(total, a, b)` | starts `total += a @ b` |
# | `wgmma_commit()` | closes a group of the `wgmma`s started so far |
# | `wgmma_wait<N>(total)` | waits until at most the N latest groups are unfinished |
#
# Until its group has finished, neither its sums nor its tiles may be touched.
#
# `a` and `b` are [*descriptors*](../docs/glossary.md#descriptor): 64-bit numbers that tell the
# tensor cores how to find a slice in shared memory. They understand TMA's swizzle, so you never
# apply your rule from exercise 2. They see a tile as made of *atoms*, each one repeat of the
# swizzle: eight rows of 128 bytes. A descriptor gives the slice's start, as it would be with no
# swizzle, and two distances.

# %%
wl.diagram("descriptors")

# %% [markdown]
# The 128-byte swizzle allows a box only 64 float16s across. That suits `A`, whose step along k
# is 64. A wider tile of `B` is loaded as several boxes, one after another in shared memory. The
# *stride offset* is the distance in bytes from an atom to the one below it. The *leading offset* is
# the distance to the one on its right, in the next box. A slice of `A` is never more than one atom
# wide, so its leading offset is not used.
#
# ## Build
#
# ### 5. A descriptor
#
# The start and the two offsets are multiples of 16 bytes, so a descriptor stores each divided
# by 16. Build one, as a Python integer. `x << 16` moves `x` up by 16 bits, and `|` joins fields.
#
# | Bits | Hold |
# |:--|:--|
# | 0 to 13 | the start, in sixteens of bytes |
# | 16 to 29 | the leading offset, likewise |
# | 32 to 45 | the stride offset, likewise |
# | 62 and 63 | the swizzle: 1 for that of 128 bytes |


# %%
def descriptor(start, leading, stride):
    # BEGIN SOLUTION
    return start // 16 | leading // 16 << 16 | stride // 16 << 32 | 1 << 62
    # END SOLUTION


wl.check("hopper.descriptor", descriptor)

# %% [markdown] hints="hopper.descriptor"
# There are four fields. Work out each one's value, and move it up to its first bit.
# ---
# Divide with `//`, since a float cannot be shifted. The stride's field is `(stride // 16) << 32`.
# ---
# `(start // 16) | ((leading // 16) << 16) | ... | (1 << 62)`

# %% [markdown]
# Here it is in C++, with the four calls. The instruction names each of a thread's sums, 128 of them
# at the widest, so Python writes out the list. `store_sums` writes a warpgroup's 64 rows to `C`.
# Each warp holds 16 of those rows, as a row of lab 14's 16 × 8 accumulators.

# %% rung="hopper"
WGMMA = r"""
__device__ unsigned long long descriptor(const void* start, int leading, int stride) {
    unsigned long long upper = stride / 16 | 1u << 30;
    return upper << 32 | leading / 16 << 16 | shared_address(start) / 16 % (1 << 14);
}

// The last five numbers: add to the sums; do not negate A, nor B; A's rows run along k; B's do not.
__device__ void wgmma(float (&total)[WIDTH / 2], unsigned long long a, unsigned long long b) {
    asm volatile("wgmma.mma_async.sync.aligned." SHAPE ".f32.f16.f16 " OPERANDS ", 1, 1, 1, 0, 1;"
                 : SUMS : "l"(a), "l"(b) : "memory");
}

// No instruction: this stops the compiler from moving a use of the sums across it.
__device__ void pin(float (&total)[WIDTH / 2]) { asm volatile("" : SUMS :: "memory"); }

__device__ void wgmma_fence(float (&total)[WIDTH / 2]) {
    pin(total);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int UNFINISHED>
__device__ void wgmma_wait(float (&total)[WIDTH / 2]) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(UNFINISHED) : "memory");
    pin(total);
}

// Four neighbouring lanes write 32 bytes of a row, which is a whole sector.
__device__ void store_sums(float (&total)[WIDTH / 2], float* C, int m, int n, int top, int left) {
    int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
    int row = top + warp * 16 + lane / 4;
    if (row >= m) return;
    float* upper = C + (size_t)row * n + left + lane % 4 * 2;
    float* lower = upper + 8 * n;
    #pragma unroll
    for (int col = 0; col < WIDTH; col += 8)
        if (left + col < n) {
            *(float2*)(upper + col) = make_float2(total[col / 2], total[col / 2 + 1]);
            *(float2*)(lower + col) = make_float2(total[col / 2 + 2], total[col / 2 + 3]);
        }
}
"""


def wgmma_source(width):
    """The functions above, for 64 × `width` sums."""
    count = width // 2
    numbers = ", ".join(f"%{i}" for i in range(count))
    sums = ", ".join(f'"+f"(total[{i}])' for i in range(count))
    return f"""
constexpr int WIDTH = {width};
#define SHAPE "m64n{width}k16"
#define OPERANDS "{{{numbers}}}, %{count}, %{count + 1}"
#define SUMS {sums}
{WGMMA}"""


# %% [markdown]
# ### 6. One tile
#
# One warpgroup multiplies 64 × 64 of `A` by 64 × 128 of `B`. The loading is exercise 1 with three
# boxes on one barrier, and is written for you. The tiles are 64 deep, so it takes four `wgmma`s, in
# one group. Read each slice's start, and the offsets, off the drawing. A start is a pointer such as
# `&tile_a[0][0]`, and an unused offset can be 0. When the group has finished, store the sums, which
# start at row 0 and column 0 of `C`.

# %%
one_tile_kernel = wl.RawKernel(
    TMA
    + wgmma_source(128)
    + r"""
extern "C" __global__ void one_tile(const __grid_constant__ CUtensorMap A_map,
                                    const __grid_constant__ CUtensorMap B_map, float* C,
                                    int m, int n) {
    __shared__ __align__(1024) half tile_a[64][64];
    __shared__ __align__(1024) half tile_b[2][64][64];  // box, row, column
    __shared__ Barrier full;
    if (threadIdx.x == 0) {
        init(full, 1);
        arrive_expecting(full, sizeof(tile_a) + sizeof(tile_b));
        load_box(tile_a, A_map, 0, 0, full);
        for (int box = 0; box < 2; ++box) load_box(tile_b[box], B_map, 0, 64 * box, full);
    }
    __syncthreads();
    wait(full, 0);

    float total[WIDTH / 2] = {};
    // BEGIN SOLUTION
    wgmma_fence(total);
    for (int depth = 0; depth < 64; depth += 16)
        wgmma(total, descriptor(&tile_a[0][depth], 0, 1024),
              descriptor(&tile_b[0][depth][0], sizeof(tile_b[0]), 1024));
    wgmma_commit();
    wgmma_wait<0>(total);
    store_sums(total, C, m, n, 0, 0);
    // END SOLUTION
}
""",
    "one_tile",
)


def one_tile(A, B, C):
    maps = wl.tensor_map(A, (64, 64), swizzle=128), wl.tensor_map(B, (64, 64), swizzle=128)
    one_tile_kernel((1,), (128,), (*maps, C, *np.int32(C.shape)))


wl.check("hopper.one_tile", one_tile)

# %% [markdown] hints="hopper.one_tile"
# Go down the table of calls in order, with the second in a loop over a `depth` of 0, 16, 32 and 48.
# Then call `store_sums` for the corner (0, 0).
# ---
# The slice of `A` starts in row 0 and column `depth`. That of `B` starts in row `depth` and column
# 0 of the first box. An atom is 8 × 128 bytes, and a box is 64 × 128 bytes.
# ---
# ```cpp
# wgmma_fence(total);
# for (int depth = 0; depth < 64; depth += 16)
#     wgmma(total, descriptor(&tile_a[0][depth], 0, 1024),
#           descriptor(&tile_b[0][depth][0], ..., 1024));
# wgmma_commit();
# wgmma_wait<0>(total);
# store_sums(total, C, m, n, 0, 0);
# ```

# %% [markdown]
# ### 7. A producer and its consumers
#
# Exercise 4 has a flaw that would cost a matmul dearly. At its `__syncthreads()` every warp stops
# for the slowest, and only then is the next copy started, by a thread that has sums to do as well.
#
# So give the warps different jobs, which is called
# [*warp specialisation*](../docs/glossary.md#warp-specialisation). A *producer* does nothing but
# start copies, and *consumers* do nothing but compute. They run different loops, and meet only at
# the mbarriers, of which each stage now has two.

# %%
wl.diagram("producer and consumers")

# %% [markdown]
# The consumers wait for `full`, as before, and arrive at `empty` when they are done with the stage.
# The producer waits for `empty` before it refills the stage. Mind the parity: before the copy of
# lap 1 it waits for the reading of lap 0, so it is always one phase behind. In lap 0 that is a
# phase before the first, with parity 1. A new barrier counts that one as complete, so the first lap
# needs no special case.
#
# There is one trap. A thread can arrive while its last reads of the stage are still on their way,
# and TMA reaches shared memory by another route, which PTX calls the *async proxy*. The refill
# could overtake those reads. So a consumer calls `proxy_fence()` between reading and arriving.
#
# Sum the columns again, with a third warp as the producer. Choose the arrivals of `empty`, and
# write both loops, with no `__syncthreads()` in either.

# %%
specialised_kernel = wl.RawKernel(
    TMA
    + r"""
constexpr int STAGES = 4;

extern "C" __global__ void specialised(const __grid_constant__ CUtensorMap X_map, float* sums,
                                       int rows, int columns) {
    __shared__ __align__(1024) half tiles[STAGES][32][64];
    __shared__ Barrier full[STAGES], empty[STAGES];
    int left = blockIdx.x * 64, steps = (rows + 31) / 32;
    if (threadIdx.x == 0)
        for (int stage = 0; stage < STAGES; ++stage) {
            init(full[stage], 1);
            // BEGIN SOLUTION
            init(empty[stage], 64);
            // END SOLUTION
        }
    __syncthreads();

    if (threadIdx.x == 64) {  // the producer
        // BEGIN SOLUTION
        for (int step = 0; step < steps; ++step) {
            int stage = step % STAGES;
            wait(empty[stage], (step / STAGES + 1) % 2);
            arrive_expecting(full[stage], sizeof(tiles[stage]));
            load_box(tiles[stage], X_map, step * 32, left, full[stage]);
        }
        // END SOLUTION
    } else if (threadIdx.x < 64) {  // the consumers
        // BEGIN SOLUTION
        float total = 0.0f;
        for (int step = 0; step < steps; ++step) {
            int stage = step % STAGES;
            wait(full[stage], step / STAGES % 2);
            for (int row = 0; row < 32; ++row) total += (float)tiles[stage][row][threadIdx.x];
            proxy_fence();
            arrive(empty[stage]);
        }
        if (left + threadIdx.x < columns) sums[left + threadIdx.x] = total;
        // END SOLUTION
    }
}
""",
    "specialised",
)

wl.check("hopper.specialised", lambda X, sums: launch_sums(specialised_kernel, 96, X, sums))

# %% [markdown] hints="hopper.specialised"
# Cut exercise 4 in two. `start_copy` goes to the producer, for every step from 0. The
# `__syncthreads()` becomes an `arrive` on one side and a `wait` on the other.
# ---
# If every consumer thread arrives, `empty` needs 64 arrivals. The producer's parity is the opposite
# of the consumers' for the same step.
# ---
# ```cpp
# for (int step = 0; step < steps; ++step) {  // the producer
#     int stage = step % STAGES;
#     wait(empty[stage], (step / STAGES + 1) % 2);
#     arrive_expecting(full[stage], sizeof(tiles[stage]));
#     load_box(tiles[stage], X_map, step * 32, left, full[stage]);
# }
# ```
# A consumer's step is `wait(full[stage], ...)`, the sum, `proxy_fence()` and
# `arrive(empty[stage])`.

# %% [markdown]
# ### 8. The matmul
#
# You have all the parts. A block has three warpgroups and computes 128 × 256 of `C`. One thread of
# the first is the producer, and its other 127 have nothing to do. The other two warpgroups are the
# consumers, with 64 rows each. A stage holds one box of `A` and four of `B`, and four stages fill
# most of the SM's shared memory.
#
# So an SM holds only one block, and no other can cover for it while it starts up or stores its
# sums. The cure is a [*persistent kernel*](../docs/glossary.md#persistent-kernel): launch one block
# for each SM, and let it loop over tiles of `C`. The ring runs on from one tile into the next, so
# the producer is already loading while the consumers store. `turn` counts the steps of all the
# block's tiles, and decides the stage and the parity. `corner_of` orders the tiles so that those in
# progress at one time cover a squarish part of `C`, as in lab 14, and share their rows and columns
# in L2. `auto [top, left] =` unpacks its result, like a tuple.

# %% rung="hopper"
TILES = r"""
constexpr int HEIGHT = 128, STEP = 64, STAGES = 4;
constexpr int BAND = 16;  // tiles are taken column by column, in bands this many tiles high

struct Stage {
    half a[HEIGHT][STEP];
    half b[WIDTH / 64][STEP][64];  // box, row, column
};

struct Corner { int top, left; };

__device__ Corner corner_of(int tile, int down, int across) {
    int first = tile / (BAND * across) * BAND, within = tile % (BAND * across);
    int high = min(BAND, down - first);
    return {(first + within % high) * HEIGHT, within / high * WIDTH};
}
"""

# %% [markdown]
# The producer's step is that of exercise 7, with five boxes. The consumer's is exercise 6, with one
# new idea. If it waited for its group to finish, it would have no order waiting for the tensor
# cores at that moment. So it waits with `wgmma_wait<1>`, which leaves this step's group running and
# makes sure only of the one before. It is therefore the *previous* step's stage that it can give
# back, with `release(turn - 1)`. A tile's first step has nothing to give back. After its last step
# the consumer waits for everything, and gives back that stage too. By then `turn` has moved on by
# one.
#
# `release` needs no `proxy_fence()`, because no thread reads the stage, and `wgmma_wait` has seen
# the tensor cores finish with it. The lanes of a warp leave that wait together, so one can arrive
# for all.
#
# Write the two steps, the end of a tile, and the launch. The `Stage` shows the shape of each map's
# box, and both maps have the 128-byte swizzle. A block has 384 threads, and the stages are
# [dynamic shared memory](../docs/glossary.md#dynamic-shared-memory), as in lab 15.

# %% rung="hopper"
hopper_kernel = wl.RawKernel(
    TMA
    + wgmma_source(256)
    + TILES
    + r"""
extern "C" __global__ void __launch_bounds__(384)
hopper(const __grid_constant__ CUtensorMap A_map, const __grid_constant__ CUtensorMap B_map,
       float* C, int m, int n, int k) {
    extern __shared__ __align__(1024) Stage stages[];
    __shared__ Barrier full[STAGES], empty[STAGES];
    if (threadIdx.x == 0)
        for (int stage = 0; stage < STAGES; ++stage) {
            init(full[stage], 1);
            init(empty[stage], 8);  // one lane arrives for each of the consumers' warps
        }
    __syncthreads();
    auto release = [&](unsigned turn) {
        if (threadIdx.x % 32 == 0) arrive(empty[turn % STAGES]);
    };

    int down = (m + HEIGHT - 1) / HEIGHT, across = (n + WIDTH - 1) / WIDTH;
    unsigned turn = 0;
    if (threadIdx.x == 0) {  // the producer
        for (int tile = blockIdx.x; tile < down * across; tile += gridDim.x) {
            auto [top, left] = corner_of(tile, down, across);
            for (int start = 0; start < k; start += STEP, ++turn) {
                int stage = turn % STAGES;
                // BEGIN SOLUTION
                wait(empty[stage], (turn / STAGES + 1) % 2);
                arrive_expecting(full[stage], sizeof(Stage));
                load_box(stages[stage].a, A_map, top, start, full[stage]);
                for (int box = 0; box < WIDTH / 64; ++box)
                    load_box(stages[stage].b[box], B_map, start, left + 64 * box, full[stage]);
                // END SOLUTION
            }
        }
    } else if (threadIdx.x >= 128) {  // the consumers
        int my_top = (threadIdx.x / 128 - 1) * 64;  // this warpgroup's first row within the tile
        for (int tile = blockIdx.x; tile < down * across; tile += gridDim.x) {
            auto [top, left] = corner_of(tile, down, across);
            float total[WIDTH / 2] = {};
            for (int start = 0; start < k; start += STEP, ++turn) {
                int stage = turn % STAGES;
                // BEGIN SOLUTION
                wait(full[stage], turn / STAGES % 2);
                wgmma_fence(total);
                for (int depth = 0; depth < STEP; depth += 16)
                    wgmma(total, descriptor(&stages[stage].a[my_top][depth], 0, 1024),
                          descriptor(&stages[stage].b[0][depth][0], STEP * 128, 1024));
                wgmma_commit();
                wgmma_wait<1>(total);
                if (start > 0) release(turn - 1);
                // END SOLUTION
            }
            // BEGIN SOLUTION
            wgmma_wait<0>(total);
            release(turn - 1);
            store_sums(total, C, m, n, top + my_top, left);
            // END SOLUTION
        }
    }
}
""",
    "hopper",
)
SHARED_BYTES = 4 * (128 + 256) * 64 * 2
hopper_kernel.max_dynamic_shared_size_bytes = SHARED_BYTES


def matmul(A, B, C):
    """C = A @ B, for float16 A and B, float32 C, and sides that are multiples of 16."""
    (m, n), k = C.shape, A.shape[1]
    blocks = min(wl.current_gpu().sms, blocks_for(m, 128) * blocks_for(n, 256))
    # BEGIN SOLUTION
    maps = wl.tensor_map(A, (128, 64), swizzle=128), wl.tensor_map(B, (64, 64), swizzle=128)
    hopper_kernel((blocks,), (384,), (*maps, C, *np.int32([m, n, k])), shared_mem=SHARED_BYTES)
    # END SOLUTION


# %%
verdict = wl.check("matmul.hopper", matmul)
verdict

# %% [markdown] hints="matmul.hopper"
# Start from exercises 7 and 6, with `turn` in place of `step` for the parities. Get it right with
# `wgmma_wait<0>` and `release(turn)` in each step, and only then leave a group running.
# ---
# The box of `A` is 128 × 64, at row `top` and column `start`. Those of `B` are 64 × 64, at row
# `start` and columns `left`, `left + 64` and so on. All five count on one barrier, `sizeof(Stage)`
# bytes in all. A consumer's slice of `A` starts at row `my_top`. In a tile's first step there is no
# earlier stage to release. The launch needs `shared_mem=SHARED_BYTES`.
# ---
# ```cpp
# wait(full[stage], turn / STAGES % 2);  // a consumer's step
# wgmma_fence(total);
# for (int depth = 0; depth < STEP; depth += 16)
#     wgmma(total, descriptor(&stages[stage].a[my_top][depth], 0, 1024),
#           descriptor(&stages[stage].b[0][depth][0], STEP * 128, 1024));
# wgmma_commit();
# wgmma_wait<1>(total);
# if (start > 0) release(turn - 1);
# ```
# After the loop come `wgmma_wait<0>(total)`, `release(turn - 1)` and `store_sums`, at the row
# `top + my_top`.

# %% [markdown]
# ## Measure and explain

# %%
if verdict.passed:
    profile = wl.profile(matmul, A, B, C, sample=True)
    for name, each in (("Lab 15", pipelined_profile), ("Yours", profile)):
        flops = 2 * SIZE**3 / each.counters["warp_instructions"]
        print(f"{name}: {flops:,.0f} FLOPs for each instruction that a warp runs.")
        report(each)
    print(f"A thread has {profile.launches[0].registers} registers.")
    wl.show(wl.time_picture(profile))
else:
    print("This cell profiles your matmul once it passes.")

# %% [markdown]
# Set the registers beside your prediction: most of them hold sums. One block on each SM, with eight
# warps that compute, would have been hopeless in the first labs, where a crowd of warps hid each
# other's waits. This kernel hides its waits by giving its orders early.

# %% [markdown]
# The ladder below starts at the tensor cores. Leave `start` out to see the float32 rungs on this
# GPU too, which takes half a minute more the first time.

# %%
ladder = wl.ladder("hopper", size=SIZE, yours=matmul, start="wmma")
wl.show(ladder, ladder.plot())

# %% [markdown]
# On the emulator, a share of cuBLAS is a prediction divided by a published measurement, so read it
# as a rough guide. For a real H100, the author of [fast.cu](https://github.com/pranjalssh/fast.cu)
# measured these steps at 4096³, as tabulated in Aleksa Gordić's "Inside NVIDIA GPUs". The inputs
# and outputs were in bfloat16, another 2-byte format, and cuBLAS ran at 716 TFLOP/s.
#
# | Design | TFLOP/s |
# |:--|--:|
# | TMA and `wgmma`, tiles of 64 × 64 | 317 |
# | tiles of 128 × 128 | 423 |
# | a producer and a consumer | 498 |
# | two consumers, tiles of 128 × 256 | 610 |
# | persistent blocks | 660 |
# | leaner use of mbarriers | 704 |
# | pairs of blocks that share their loads | 734 |
#
# The new instructions alone gave less than half of the final speed. The rest came from the two
# ideas that built this whole ladder: get more FLOPs from each byte, and never let the arithmetic
# wait. What is left in your kernel? Each block fetches its tiles from L2 for itself, which the
# table's last row eases. Its tensor cores rest while the sums are stored, and its `C` is float32,
# twice the bytes of theirs. And unless the tiles divide evenly among the SMs, some SMs sit out the
# last round. Lab 17 is about that, and about choosing tile sizes for a GPU and a shape.

# %%
summary = wl.summary("16", ladder)
summary

# %% [markdown]
# ## Go further
#
# Both consumers store at the same moment, so the tensor cores stop. Give each consumer a tile of
# its own, 128 × 128 as two `wgmma`s of 64 rows, and let them take turns, so that one multiplies
# while the other stores. CUTLASS calls this *ping-pong*. What does the smaller tile do to the FLOPs
# per byte, and for which k should the trade pay?
#
# Or store with TMA: put the sums in shared memory, and send them off with
# `cp.async.bulk.tensor.2d.global.shared::cta.bulk_group`. Where will you find the room?
#
# - NVIDIA's [CUDA Programming Guide](https://docs.nvidia.com/cuda/cuda-programming-guide/), under
#   "Asynchronous Data Copies", has TMA's rules, and its stores.
# - [CUTLASS](https://github.com/NVIDIA/cutlass) gives every layout that a descriptor can describe,
#   in `include/cute/atom/mma_traits_sm90_gmma.hpp`.
# - [A fix to DeepEP](https://github.com/deepseek-ai/DeepEP/pull/642) shows the trap of exercise 7
#   as a bug in a real library.
#
# Next is [lab 17](17_tuning_and_profiling.ipynb), on tuning, and on NVIDIA's own profiler.
