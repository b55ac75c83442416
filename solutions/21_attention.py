# %% [markdown]
# # 21 · Attention
#
# Lab 20 saved time by not writing out what the next kernel would only read back. The largest such
# array in a language model is inside [attention](../docs/glossary.md#attention), which has a score
# for every pair of [tokens](../docs/glossary.md#token). Twice the text means four times the scores.
# But they pass through a softmax, which needs a whole row before it can give its first result.
# **Can you compute attention without ever storing the scores?**
#
# By the end you can take a softmax piece by piece, write an attention whose memory grows only in
# step with the text, and run it on [tensor cores](../docs/glossary.md#tensor-core), in the design
# known as [FlashAttention-2](../docs/glossary.md#flashattention). You need labs 13 and 18 to 20,
# and a good 90 minutes.

# %%
import numpy as np
from numba import cuda

import warplab as wl
from warplab.course.attention_exercise import memory_needed

# %% tags=["parameters"]
GPU = None  # None: your own GPU, or an emulated T4. Or name one: "T4", "L4", "A100", "H100".
SIZE = 2048  # The length of the text that is timed: a multiple of 64, up to 2048.

# %%
wl.setup(gpu=GPU, needs="ldmatrix")

# %% [markdown]
# ## What attention computes
#
# Here is lab 18's attention again. A [linear layer](../docs/glossary.md#linear-layer) has given
# each token of a text three vectors of `d` numbers, which are its rows of `Q`, `K` and `V`. Its
# query says what it is looking for, its key what it can be found by, and its value what it has to
# pass on.
#
# 1. The score of query `i` for key `j` is their dot product, divided by √d so that its size does
#    not grow with `d`.
# 2. A model that predicts the next token must not peek, so token `i` sees only the keys `j <= i`.
#    The [causal mask](../docs/glossary.md#causal-mask) hides the other scores, by setting them to
#    −∞.
# 3. A softmax turns each row of scores into attention weights, or in this lab just weights, that
#    add up to 1: take `exp` of each, which makes 0 of −∞, and divide by their total.
# 4. The output for token `i` is the sum of the values, each times its weight.
#
# As in lab 20, the softmax first subtracts the row's largest score. That changes no weight, and
# keeps `exp` from overflowing, which in float32 it does a little above 88.
#
# That is one [head](../docs/glossary.md#head). A model has several side by side, on different
# vectors.
#
# ### 1. Say it in NumPy
#
# Write one head. `Q`, `K` and `V` are float32, of `length` × `d`, and so is the result. Some of the
# check's scores are over a thousand, which is too much even for float64's `exp`.


# %%
def attention(Q, K, V):
    # BEGIN SOLUTION
    length, d = Q.shape
    scores = np.where(np.tri(length, dtype=bool), Q @ K.T / d**0.5, -np.inf)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True) @ V
    # END SOLUTION


formula_verdict = wl.check("attention.formula", attention)
formula_verdict

# %% [markdown] hints="attention.formula"
# Steps 1 and 4 are matmuls, and one of them needs a transpose. The scores are `length` × `length`,
# with a row for each query.
# ---
# `np.tri(length, dtype=bool)` is true where `j <= i`, and `np.where` can put `-np.inf` elsewhere.
# Take the maximum and the total with `axis=1, keepdims=True`, so that each row gets its own.
# ---
# ```python
# length, d = Q.shape
# scores = np.where(np.tri(length, dtype=bool), Q @ K.T / d**0.5, -np.inf)
# weights = np.exp(scores - scores.max(axis=1, keepdims=True))
# return ... @ V
# ```

# %% [markdown]
# ## Predict: how much of the traffic is scores?
#
# The plain way to run that on a GPU is three kernels. The first reads `Q` and `K`, and writes the
# scores. The second reads those, and writes the weights. The third reads the weights and `V`, and
# writes the output. Say that the kernels are perfect: each moves each number once, and skips the
# hidden scores, which you can take to be exactly half. Everything is float16. How many bytes do the
# three move for one head?


# %%
def bytes_moved(length, d):
    # BEGIN SOLUTION
    return 2 * (4 * length * d + 4 * length * length / 2)
    # END SOLUTION


bytes_verdict = wl.check("attention.bytes_moved", bytes_moved)
bytes_verdict

# %% [markdown] hints="attention.bytes_moved"
# There are two sizes of array: `length * d` numbers, and half of `length * length`. Count the reads
# and writes of each size.
# ---
# `Q`, `K`, `V` and the output move once each. The scores are written and read, and so are the
# weights. A float16 is 2 bytes.
# ---
# `return 2 * (4 * length * d + ... * length * length / 2)`

# %%
if bytes_verdict.passed:
    for length in (128, 2048, 32768):
        share = 1 - 8 * length * 64 / bytes_moved(length, 64)
        print(f"{length:6,} tokens: {share:.1%} of the traffic is scores and weights.")
else:
    print("This cell shows the scores' share of the traffic once your prediction passes.")

# %% [markdown]
# ## Look: three good kernels
#
# From here on `d` is 64, as in GPT-2, and the arrays are float16, of heads × length × 64. A win
# over a poor baseline would prove nothing, so these three use all that you know: tensor cores,
# padded [tiles](../docs/glossary.md#tile), 128-bit loads, and no work on tiles that the mask hides.
# You need not read them closely. The first cell is shared by every kernel in the lab. Its `fetch`
# and `stash` are the two halves of a copy, as in lab 12.

# %%
COMMON = r"""#include <cuda_fp16.h>
#undef INFINITY
#define INFINITY __int_as_float(0x7f800000)
constexpr int D = 64, STRIDE = D + 8;  // a tile's rows are padded, as in lab 13
constexpr float SCALE = 0.125f;        // 1 / sqrt(D)
using Row = half[STRIDE];

// Lab 19's butterflies. With fewer LANES, each group of so many neighbours gets its own result.
template <int LANES = 32> __device__ float warp_max(float value) {
    for (int gap = LANES / 2; gap > 0; gap /= 2)
        value = fmaxf(value, __shfl_xor_sync(0xffffffff, value, gap));
    return value;
}
template <int LANES = 32> __device__ float warp_sum(float value) {
    for (int gap = LANES / 2; gap > 0; gap /= 2) value += __shfl_xor_sync(0xffffffff, value, gap);
    return value;
}

// 128 threads copy a tile of 64 x 64, with zeros after the first `rows` rows.
struct Held { int4 pieces[4]; };
__device__ Held fetch(const half* corner, int stride, int rows = 64) {
    Held held = {};
    for (int i = 0; i < 4; ++i) {
        int row = 16 * i + threadIdx.x / 8, col = threadIdx.x % 8 * 8;
        if (row < rows) held.pieces[i] = *(const int4*)(corner + row * stride + col);
    }
    return held;
}
__device__ void stash(Row* tile, const Held& held) {
    for (int i = 0; i < 4; ++i)
        *(int4*)&tile[16 * i + threadIdx.x / 8][threadIdx.x % 8 * 8] = held.pieces[i];
}
"""

# %%
THREE_KERNELS = r"""#include <mma.h>
using namespace nvcuda;
using Sums = wmma::fragment<wmma::accumulator, 16, 16, 16, float>[4];  // a warp's 16 x 64

// sums += the warp's 16 rows of a, times b or its transpose.
template <bool TRANSPOSED, class Layout>
__device__ void multiply(Sums& sums, const Row* a, const Row* b) {
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, Layout> right;
    #pragma unroll
    for (int k = 0; k < 64; k += 16) {
        wmma::load_matrix_sync(left, &a[threadIdx.x / 32 * 16][k], STRIDE);
        for (int j = 0; j < 4; ++j) {
            wmma::load_matrix_sync(right, TRANSPOSED ? &b[16 * j][k] : &b[k][16 * j], STRIDE);
            wmma::mma_sync(sums[j], left, right, sums[j]);
        }
    }
}

// Writes the block's 64 x 64 as float16, by way of the room that its tiles had.
__device__ void store(half* corner, int stride, const Sums& sums, float scale, Row* tiles) {
    auto staged = (float (*)[STRIDE])tiles;
    __syncthreads();
    for (int j = 0; j < 4; ++j)
        wmma::store_matrix_sync(&staged[threadIdx.x / 32 * 16][16 * j], sums[j], STRIDE,
                                wmma::mem_row_major);
    __syncthreads();
    for (int i = 0; i < 8; ++i) {
        int row = 8 * i + threadIdx.x / 16, col = threadIdx.x % 16 * 4;
        float4 f = *(float4*)&staged[row][col];
        __align__(8) half2 four[2] = {__floats2half2_rn(f.x * scale, f.y * scale),
                                      __floats2half2_rn(f.z * scale, f.w * scale)};
        *(int2*)(corner + row * stride + col) = *(int2*)four;
    }
}

extern "C" __global__ void scores(const half* Q, const half* K, half* S, int n) {
    __shared__ __align__(32) Row tiles[128];
    int left = blockIdx.x * 64, top = blockIdx.y * 64, head = blockIdx.z * n;
    if (left > top) return;
    Held queries = fetch(Q + (head + top) * D, D), keys = fetch(K + (head + left) * D, D);
    stash(tiles, queries);
    stash(tiles + 64, keys);
    __syncthreads();
    Sums sums;
    for (int j = 0; j < 4; ++j) wmma::fill_fragment(sums[j], 0.0f);
    multiply<true, wmma::col_major>(sums, tiles, tiles + 64);
    store(S + (head + top) * n + left, n, sums, SCALE, tiles);
}

// A warp holds a row in registers, up to the end of its last tile, and overwrites it with weights.
extern "C" __global__ void softmax(half* S, int n) {
    int query = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
    int4* row = (int4*)(S + (blockIdx.y * n + query) * n);
    int pieces = (query / 64 + 1) * 8;
    int4 held[8] = {};
    float s[8][8], largest = -INFINITY, total = 0.0f;
    for (int p = 0; p < 8; ++p)
        if (32 * p + lane < pieces) held[p] = row[32 * p + lane];
    #pragma unroll
    for (int p = 0; p < 8; ++p)
        for (int i = 0; i < 8; ++i) {
            s[p][i] = 8 * (32 * p + lane) + i <= query ? (float)((half*)&held[p])[i] : -INFINITY;
            largest = fmaxf(largest, s[p][i]);
        }
    largest = warp_max(largest);
    #pragma unroll
    for (int p = 0; p < 8; ++p)
        if (32 * p < pieces)
            for (int i = 0; i < 8; ++i) total += s[p][i] = __expf(s[p][i] - largest);
    float share = 1.0f / warp_sum(total);
    #pragma unroll
    for (int p = 0; p < 8; ++p)
        if (32 * p + lane < pieces) {
            for (int i = 0; i < 4; ++i)
                ((half2*)&held[p])[i] = __floats2half2_rn(s[p][2 * i] * share,
                                                          s[p][2 * i + 1] * share);
            row[32 * p + lane] = held[p];
        }
}

extern "C" __global__ void weighted_sum(const half* S, const half* V, half* out, int n) {
    __shared__ __align__(32) Row tiles[128];
    int top = (gridDim.x - 1 - blockIdx.x) * 64, head = blockIdx.y * n;
    S += (head + top) * n, V += head * D;
    Sums sums;
    for (int j = 0; j < 4; ++j) wmma::fill_fragment(sums[j], 0.0f);
    Held weights = fetch(S, n), values = fetch(V, D);
    for (int start = 0; start <= top; start += 64) {
        __syncthreads();
        stash(tiles, weights);
        stash(tiles + 64, values);
        __syncthreads();
        if (start < top) {
            weights = fetch(S + start + 64, n);
            values = fetch(V + (start + 64) * D, D);
        }
        multiply<false, wmma::row_major>(sums, tiles, tiles + 64);
    }
    store(out + (head + top) * D, D, sums, 1.0f, tiles);
}
"""
scores_kernel, softmax_kernel, weighted_sum_kernel = (
    wl.RawKernel(COMMON + THREE_KERNELS, name) for name in ("scores", "softmax", "weighted_sum")
)


def three_kernels(Q, K, V, out, S=None):
    heads, length, _ = Q.shape
    if length % 64 or length > 2048:
        raise ValueError(f"The length must be a multiple of 64, up to 2048, and not {length}.")
    if S is None:
        S = cuda.device_array((heads, length, length), np.float16)
    tiles, n = length // 64, np.int32(length)
    scores_kernel((tiles, tiles, heads), (128,), (Q, K, S, n))
    softmax_kernel((length // 4, heads), (128,), (S, n))
    weighted_sum_kernel((tiles, heads), (128,), (S, V, out, n))


# %%
HEADS = 32
gpu, random = wl.current_gpu(), np.random.default_rng(0)
inputs = random.standard_normal((3, HEADS, SIZE, 64), dtype=np.float32).astype(np.float16)
Q, K, V = (cuda.to_device(each) for each in inputs)
out = cuda.device_array_like(Q)
S = cuda.device_array((HEADS, SIZE, SIZE), np.float16)  # made here, so that it is not timed
flops = HEADS * 2 * (2 * SIZE * SIZE * 64) / 2  # two matmuls, of which the mask leaves half
profiles = {}


def report(name, attend, *more):
    """Print an attention's time, keep its profile in `profiles`, and return the time."""
    profiles[name] = profile = wl.profile(attend, Q, K, V, out, *more, sample=True)
    timing = profile.measured or profile.predicted
    print(f"{name}: {timing}: {flops / timing.seconds / 1e12:.1f} TFLOP/s.")
    return timing


three_timing = report("three kernels", three_kernels, S)
for launch in profiles["three kernels"].launches:
    print(f"{launch.name:>14}: {launch.predicted}")
print(f"The tensor cores' peak is {gpu.tensor_tflops:.0f} TFLOP/s.")
print(f"Q takes {Q.nbytes / 1e6:.0f} MB, and the scores take {S.nbytes / 1e6:.0f} MB.")
if bytes_verdict.passed:
    least = HEADS * bytes_moved(SIZE, 64) / (gpu.dram_gbps * 1e9)
    print(f"Your bytes alone would take {least * 1e6:,.0f} µs, at the speed of a plain copy.")

# %% [markdown]
# The tensor cores are idle for most of that time, and polishing these kernels cannot take them much
# below the time that the bytes you counted take. The scores have to go.
#
# ## The idea: a softmax that can change its mind
#
# Take one query, and go through its keys a tile at a time. Two things seem to need the whole row.
# The total is easy: put off the division. Use the exponentials themselves as the weights, and keep
# their running `total`, and a running sum, `weighted`, of the values times those weights. Divide
# `weighted` by `total` at the very end.
#
# The largest score is harder, since you subtract it from the start. So subtract the `largest` *so
# far*. When a tile brings a larger one, all that you have gathered was worked out with the wrong
# number. But it is all wrong by the same factor, because
#
# `exp(score - new) = exp(score - old) * exp(old - new)`.
#
# So *shrink* `total` and `weighted`: multiply them by `exp(old - new)`, which is at most 1. They
# are then what they would have been had you known. This is the
# [*online softmax*](../docs/glossary.md#online-softmax), and it is no approximation. Follow it down
# the two columns here, for values of one number each.

# %%
wl.diagram("online softmax")

# %% [markdown]
# ## Build
#
# ### 2. Absorb one tile
#
# `largest` and `total` are numbers, and `weighted` is a vector of `d`. `scores` is one query's
# scores for a tile of keys, already scaled and masked, and `values` has a row for each. Return the
# new `largest`, `total` and `weighted`. They start as −∞, 0 and zeros, and that needs no special
# case, since the first tile always has a key that can be seen. Once it passes, the cell runs it on
# the two tiles above.


# %%
def absorb(largest, total, weighted, scores, values):
    # BEGIN SOLUTION
    new = max(largest, scores.max())
    shrink, weights = np.exp(largest - new), np.exp(scores - new)
    return new, shrink * total + weights.sum(), shrink * weighted + weights @ values
    # END SOLUTION


online_verdict = wl.check("attention.online", absorb)
wl.show(online_verdict)
if online_verdict.passed:
    state = -np.inf, 0.0, np.zeros(1)
    for scores, values in (([1, 2], [[10], [20]]), ([4, 3], [[30], [40]])):
        state = absorb(*state, np.array(scores), np.array(values))
        print(f"largest {state[0]:.0f}, total {state[1]:.2f}, weighted {state[2][0]:.1f}")

# %% [markdown] hints="attention.online"
# Follow the second column of the drawing. The new largest comes first, since all else depends on
# it. It may be the old one.
# ---
# The tile's weights are `np.exp(scores - new)`. What was there before shrinks by
# `np.exp(largest - new)`, and that goes for `weighted` as much as for `total`. Do not divide yet.
# ---
# ```python
# new = max(largest, scores.max())
# shrink, weights = np.exp(largest - new), np.exp(scores - new)
# return new, shrink * total + weights.sum(), ...
# ```

# %% [markdown]
# ### 3. One kernel, and no scores
#
# Now a block can take some queries, and walk along the keys as lab 09's matmul walked along k. A
# tile of scores is made, absorbed and forgotten. The walk ends at the diagonal, so the mask saves
# half of the work.

# %%
wl.diagram("causal tiles")

# %% [markdown]
# Start without tensor cores. As in lab 19, a warp takes a row, which here is a query. A tile has 32
# keys, and **a lane has two jobs**. First it stands for key `start + lane`, and works out that one
# score and weight. `warp_max(x)` and `warp_sum(x)`, from `COMMON`, then do what `.max()` and
# `.sum()` did in NumPy, and give every lane the result.
#
# Second, it keeps two of the 64 columns of `weighted`, for which it needs the weights of all 32
# keys. Another kind of [shuffle](../docs/glossary.md#shuffle) fetches them:
# `__shfl_sync(0xffffffff, weight, j)` gives every lane the `weight` of lane `j`.
#
# Write the body of the loop. `dot(q, keys[lane])` is the dot product, which still needs `SCALE` and
# the mask. `pair(values[j], lane)` gives this lane's two columns of value `j` as a `float2`, with
# `.x` and `.y`. `__expf` is a fast `exp`, and −∞ is `-INFINITY`. The check also tries longer texts,
# to see how the memory grows.

# %%
tiled_kernel = wl.RawKernel(
    COMMON
    + r"""
__device__ float2 pair(const half* row, int i) { return __half22float2(((const half2*)row)[i]); }

__device__ float dot(const float2 (&q)[D / 2], const half* key) {
    float sum = 0.0f;
    #pragma unroll
    for (int p = 0; p < D / 8; ++p) {
        int4 piece = ((const int4*)key)[p];
        for (int i = 0; i < 4; ++i) {
            float2 k = pair((const half*)&piece, i);
            sum = fmaf(q[4 * p + i].x, k.x, fmaf(q[4 * p + i].y, k.y, sum));
        }
    }
    return sum;
}

extern "C" __global__ void tiled(const half* Q, const half* K, const half* V, half* out, int n) {
    __shared__ __align__(16) Row keys[32], values[32];
    int top = blockIdx.x * 8, head = blockIdx.y * n;
    int query = top + threadIdx.x / 32, lane = threadIdx.x % 32;
    float2 q[D / 2];  // past the end of the text, the last row stands in, here and in the tiles
    #pragma unroll
    for (int i = 0; i < D / 2; ++i) q[i] = pair(Q + (head + min(query, n - 1)) * D, i);

    float largest = -INFINITY, total = 0.0f;  // the same in every lane
    float2 weighted = {0.0f, 0.0f};           // columns 2 * lane and 2 * lane + 1
    for (int start = 0; start <= top; start += 32) {
        int row = threadIdx.x / 8, col = threadIdx.x % 8 * 8;
        int from = (head + min(start + row, n - 1)) * D + col;
        *(int4*)&keys[row][col] = *(const int4*)(K + from);
        *(int4*)&values[row][col] = *(const int4*)(V + from);
        __syncthreads();
        // BEGIN SOLUTION
        float score = dot(q, keys[lane]) * SCALE;
        if (start + lane > query) score = -INFINITY;
        float new_largest = fmaxf(largest, warp_max(score));
        float shrink = __expf(largest - new_largest), weight = __expf(score - new_largest);
        largest = new_largest;
        total = shrink * total + warp_sum(weight);
        weighted.x *= shrink, weighted.y *= shrink;
        for (int j = 0; j < 32; ++j) {
            float theirs = __shfl_sync(0xffffffff, weight, j);
            float2 value = pair(values[j], lane);
            weighted.x += theirs * value.x, weighted.y += theirs * value.y;
        }
        // END SOLUTION
        __syncthreads();
    }
    half2 result = __floats2half2_rn(weighted.x / total, weighted.y / total);
    if (query < n) ((half2*)(out + (head + query) * D))[lane] = result;
}
""",
    "tiled",
)


def blocks_for(size, block):
    # BEGIN EARLIER ANSWER naive.blocks_for
    return (size + block - 1) // block
    # END EARLIER ANSWER


def tiled(Q, K, V, out):
    heads, length, _ = Q.shape
    tiled_kernel((blocks_for(length, 8), heads), (256,), (Q, K, V, out, np.int32(length)))


tiled_verdict = wl.check("attention.tiled", tiled)
wl.show(tiled_verdict)
if tiled_verdict.passed:
    report("tiled", tiled)

# %% [markdown] hints="attention.tiled"
# Work out `score`, and then go through your `absorb` line by line. Do not forget to keep the new
# largest for the next tile. (`new` is a reserved word in C++.)
# ---
# The key is hidden if `start + lane > query`. Such a lane still has to take part in every shuffle,
# so give it a score of `-INFINITY`, and let it carry on. `weights @ values` becomes a loop over the
# 32 keys, after `weighted` has shrunk.
# ---
# ```cpp
# float score = dot(q, keys[lane]) * SCALE;
# if (start + lane > query) score = -INFINITY;
# float new_largest = fmaxf(largest, warp_max(score));
# float shrink = __expf(largest - new_largest), weight = __expf(score - new_largest);
# // update largest and total, and shrink both parts of weighted
# for (int j = 0; j < 32; ++j) {
#     float theirs = __shfl_sync(0xffffffff, weight, j);
#     float2 value = pair(values[j], lane);
#     weighted.x += theirs * value.x, weighted.y += ...;
# }
# ```

# %% [markdown]
# The scores are gone, and it is slower than the three kernels. It does two matmuls on the ordinary
# units, and reads shared memory for every multiply-add, as lab 09 did. Fusing is no use if it costs
# you the tensor cores.
#
# ### 4. Scores in a fragment
#
# So let tensor cores make the scores, and take the softmax where they land, in the registers of a
# [fragment](../docs/glossary.md#fragment). For that you must know which row and column each
# register holds, which [WMMA](../docs/glossary.md#wmma) does not tell. But WMMA is built from an
# instruction, `mma.sync`, whose layout is documented. It gives its results in fragments of 16 × 8,
# four floats to a lane.

# %%
wl.diagram("scores in registers")

# %% [markdown]
# Call 16 queries a *strip*. Its scores for a tile of 64 keys are eight fragments side by side, and
# a lane's part of them is `float s[8][4]`. Element `s[j][i]` belongs to
#
# - the strip's query `lane / 4 + 8 * (i / 2)`, and
# - the tile's key `8 * j + 2 * (lane % 4) + i % 2`.
#
# Write the mask. The strip's first query is token `top`, and the tile's first key is token `start`.
# The kernel around your function writes out the `exp` of each score, so hidden ones should give 0.

# %%
HIDE = r"""
__device__ void hide_later_keys(float (&s)[8][4], int top, int start) {
    int lane = threadIdx.x % 32;
    // BEGIN SOLUTION
    for (int j = 0; j < 8; ++j)
        for (int i = 0; i < 4; ++i) {
            int query = top + lane / 4 + 8 * (i / 2);
            int key = start + 8 * j + 2 * (lane % 4) + i % 2;
            if (key > query) s[j][i] = -INFINITY;
        }
    // END SOLUTION
}
"""

masked_kernel = wl.RawKernel(
    COMMON
    + HIDE
    + r"""
extern "C" __global__ void masked(const float* S, float* W, int top, int start) {
    int first = threadIdx.x / 4 * 64 + threadIdx.x % 4 * 2;
    float s[8][4];
    for (int j = 0; j < 8; ++j)
        for (int i = 0; i < 4; ++i) s[j][i] = S[first + i / 2 * 8 * 64 + 8 * j + i % 2];
    hide_later_keys(s, top, start);
    for (int j = 0; j < 8; ++j)
        for (int i = 0; i < 4; ++i) W[first + i / 2 * 8 * 64 + 8 * j + i % 2] = __expf(s[j][i]);
}
""",
    "masked",
)


def masked(S, W, top, start):
    masked_kernel((1,), (32,), (S, W, np.int32(top), np.int32(start)))


wl.check("attention.mask", masked)

# %% [markdown] hints="attention.mask"
# Loop over `j` and `i`. For each element, work out which token its query is, and which its key.
# ---
# Add `top` to the first formula above, and `start` to the second. A token may see itself.
# ---
# ```cpp
# for (int j = 0; j < 8; ++j)
#     for (int i = 0; i < 4; ++i) {
#         int query = top + lane / 4 + 8 * (i / 2);
#         int key = ...;
#         if (key > query) s[j][i] = -INFINITY;
#     }
# ```

# %% [markdown]
# ### 5. The whole of it on tensor cores
#
# This layout has two gifts. A row lies in just four neighbouring lanes, so its maximum takes two
# shuffles. And `mma.sync` wants its left operand in the same pattern in which it gives its results.
# So each lane can round its own weights to float16 and feed them straight to the second matmul.
# The scores never leave the registers in which they were made.
#
# The two matmuls are written for you, and you need only know what they offer. They use `ldmatrix`,
# which is the instruction inside `load_matrix_sync`. `asm` puts a line of PTX into C++, and lab 14
# takes both instructions apart. A `struct` gathers values under one name, like a dataclass.

# %%
MATMULS = r"""
constexpr int STRIPS = 2;  // for each warp, so that a fragment of K or V is used twice

// A lane's part of 16 queries. Index 0 is for its upper row, and 1 for the row eight below.
struct Strip {
    unsigned q[4][4];      // the queries, as pairs of float16
    float s[8][4];         // the scores for one tile of keys, and then their weights
    float weighted[8][4];  // 16 x 64, laid out like s
    float largest[2], total[2];
};

// c += a @ b, for 16 x 16 of a and 16 x 8 of b. A T4 does it in two halves.
__device__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));  // mma.sync
#else
    for (int k = 0; k < 2; ++k)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
            " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(k ? b1 : b0));  // mma.sync
#endif
}

// Deals out the 16 x 16 at tile[top][left] to the lanes, by rows or else by columns.
template <bool BY_COLUMNS = false>
__device__ void load(unsigned (&r)[4], const Row* tile, int top, int left) {
    int lane = threadIdx.x % 32;
    unsigned piece = __cvta_generic_to_shared(&tile[top + lane % 16][left + lane / 16 * 8]);
    if (BY_COLUMNS)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(piece) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(piece) : "memory");
}

__device__ unsigned pack(float first, float second) {
    half2 both = __floats2half2_rn(first, second);
    return *(unsigned*)&both;
}

// s = q @ keys.T, not yet scaled.
__device__ void find_scores(Strip (&strips)[STRIPS], const Row* keys) {
    for (Strip& strip : strips)
        for (int i = 0; i < 32; ++i) strip.s[i / 4][i % 4] = 0.0f;
    #pragma unroll
    for (int k = 0; k < 4; ++k)
        for (int j = 0; j < 4; ++j) {
            unsigned b[4];
            load(b, keys, 16 * j, 16 * k);
            for (Strip& strip : strips) {
                mma(strip.s[2 * j], strip.q[k], b[0], b[2]);
                mma(strip.s[2 * j + 1], strip.q[k], b[1], b[3]);
            }
        }
}

// weighted += s @ values
__device__ void add_values(Strip (&strips)[STRIPS], const Row* values) {
    #pragma unroll
    for (int k = 0; k < 4; ++k) {
        unsigned a[STRIPS][4], b[4];
        for (int m = 0; m < STRIPS; ++m)
            for (int i = 0; i < 4; ++i) {
                const float* two = &strips[m].s[2 * k + i / 2][i % 2 * 2];
                a[m][i] = pack(two[0], two[1]);
            }
        for (int j = 0; j < 4; ++j) {
            load<true>(b, values, 16 * k, 16 * j);
            for (int m = 0; m < STRIPS; ++m) {
                mma(strips[m].weighted[2 * j], a[m], b[0], b[1]);
                mma(strips[m].weighted[2 * j + 1], a[m], b[2], b[3]);
            }
        }
    }
}

// Divides by the totals, and writes the first `rows` rows by way of 16 rows of shared memory.
__device__ void finish(half* corner, int rows, const Strip& strip, Row* staged) {
    int lane = threadIdx.x % 32;
    for (int r = 0; r < 2; ++r) {
        float share = 1.0f / warp_sum<4>(strip.total[r]);
        for (int j = 0; j < 8; ++j)
            *(unsigned*)&staged[lane / 4 + 8 * r][8 * j + lane % 4 * 2] =
                pack(strip.weighted[j][2 * r] * share, strip.weighted[j][2 * r + 1] * share);
    }
    __syncwarp();
    for (int i = 0; i < 4; ++i) {
        int row = 4 * i + lane / 8, col = lane % 8 * 8;
        if (row < rows) *(int4*)(corner + row * D + col) = *(int4*)&staged[row][col];
    }
}
"""

# %% [markdown]
# Do read the kernel itself. A block of four warps takes 128 queries, and each warp keeps its own 32
# from start to finish, so the warps share nothing but the tiles. As in lab 12, the next tiles are
# on their way while these are multiplied. Only tiles that cross the diagonal pay for the mask.

# %%
FLASH = r"""
extern "C" __global__ void __launch_bounds__(128, 2)
flash(const half* Q, const half* K, const half* V, half* out, int n) {
    __shared__ __align__(16) Row tiles[128];
    Row *keys = tiles, *values = tiles + 64;
    int head = blockIdx.y * n * D;
    Q += head, K += head, V += head, out += head;
    int top = (gridDim.x - 1 - blockIdx.x) * 128;  // the longest walks start first
    int own = threadIdx.x / 32 * 32;               // this warp's first query, within the block
    int end = min(top + 128, n);

    stash(tiles, fetch(Q + top * D, D, n - top));
    stash(tiles + 64, fetch(Q + (top + 64) * D, D, n - top - 64));
    Held next_keys = fetch(K, D, end), next_values = fetch(V, D, end);
    __syncthreads();
    Strip strips[STRIPS] = {};
    for (int m = 0; m < STRIPS; ++m) {
        for (int k = 0; k < 4; ++k) load(strips[m].q[k], tiles, own + 16 * m, 16 * k);
        strips[m].largest[0] = strips[m].largest[1] = -INFINITY;
    }

    for (int start = 0; start < end; start += 64) {
        __syncthreads();
        stash(keys, next_keys);
        stash(values, next_values);
        __syncthreads();
        next_keys = fetch(K + (start + 64) * D, D, end - start - 64);
        next_values = fetch(V + (start + 64) * D, D, end - start - 64);
        if (start > top + own) continue;  // all of this tile is hidden from this warp

        find_scores(strips, keys);
        if (start + 63 > top + own) {
            hide_later_keys(strips[0].s, top + own, start);
            hide_later_keys(strips[1].s, top + own + 16, start);
        }
        #pragma unroll
        for (int row = 0; row < 4; ++row) absorb(strips[row / 2], row % 2);
        add_values(strips, values);
    }

    __syncthreads();
    #pragma unroll
    for (int m = 0; m < STRIPS; ++m) {
        int first = top + own + 16 * m;
        finish(out + first * D, n - first, strips[m], tiles + own + 16 * m);
    }
}
"""

# %% [markdown]
# What is missing is `absorb`, for the third time. It is called for each of a lane's two rows of a
# strip, with `r` as 0 or 1. That row's elements are `[j][2 * r]` and `[j][2 * r + 1]`, for eight
# values of `j`, both in `strip.s` and in `strip.weighted`. Leave the weights in `strip.s`, in place
# of the scores, and shrink `strip.weighted`. `add_values` then does the adding. The kernel uses
# your mask, so exercise 4 has to pass first.
#
# The four lanes of a row must agree on its largest score, and `warp_max<4>(x)` sees to that. They
# need not agree on the total yet. Let each keep the total of its own weights, and `finish` adds up
# the four, once.
#
# The scores arrive unscaled. Beside tensor cores every ordinary instruction counts, so here is how
# to scale them for nothing. The hardware's exponential is a power of 2, and `__expf(x)` is really
# `exp2f(x * 1.442695f)`. Put `SCALE` into that same constant, and keep `largest` unscaled. A weight
# is then `exp2f(score * FACTOR - new_largest * FACTOR)`: one multiply-add and one exponential.

# %%
ABSORB = r"""
constexpr float FACTOR = SCALE * 1.442695f;

__device__ void absorb(Strip& strip, int r) {
    // BEGIN SOLUTION
    float new_largest = strip.largest[r];
    for (int j = 0; j < 8; ++j)
        for (int i = 2 * r; i < 2 * r + 2; ++i) new_largest = fmaxf(new_largest, strip.s[j][i]);
    new_largest = warp_max<4>(new_largest);
    float shrink = exp2f((strip.largest[r] - new_largest) * FACTOR);
    strip.largest[r] = new_largest;
    strip.total[r] *= shrink;
    for (int j = 0; j < 8; ++j)
        for (int i = 2 * r; i < 2 * r + 2; ++i) {
            strip.s[j][i] = exp2f(strip.s[j][i] * FACTOR - new_largest * FACTOR);
            strip.total[r] += strip.s[j][i];
            strip.weighted[j][i] *= shrink;
        }
    // END SOLUTION
}
"""
flash_kernel = wl.RawKernel(COMMON + HIDE + MATMULS + ABSORB + FLASH, "flash")


def flash(Q, K, V, out):
    heads, length, _ = Q.shape
    flash_kernel((blocks_for(length, 128), heads), (128,), (Q, K, V, out, np.int32(length)))


flash_verdict = wl.check("attention.tensor_cores", flash)
flash_verdict

# %% [markdown] hints="attention.tensor_cores"
# Go over the lane's 16 elements of the row twice: once to find the largest, and once to turn scores
# into weights. The shuffles, and the shrinking of the total, come in between.
# ---
# Both passes are `for (int j = 0; j < 8; ++j) for (int i = 2 * r; i < 2 * r + 2; ++i)`. Since
# `largest` is unscaled, the shrinking needs `FACTOR` too. The second pass can shrink
# `strip.weighted[j][i]` on its way.
# ---
# ```cpp
# float new_largest = strip.largest[r];
# // first pass: new_largest = fmaxf(new_largest, strip.s[j][i]);
# new_largest = warp_max<4>(new_largest);
# float shrink = exp2f((strip.largest[r] - new_largest) * FACTOR);
# strip.largest[r] = new_largest;
# strip.total[r] *= shrink;
# // second pass: make strip.s[j][i] a weight, add it to the total, and shrink weighted
# ```

# %% [markdown]
# ## Measure and explain
#
# First, do they all compute the same thing? Here is one short head, against your NumPy. The outputs
# are float16, so expect about three good digits.

# %%
versions = {"three kernels": three_kernels}
if tiled_verdict.passed:
    versions["tiled"] = tiled
if flash_verdict.passed:
    versions["flash"] = flash

if formula_verdict.passed:
    short = random.standard_normal((3, 1, 128, 64)).astype(np.float16)
    wanted = attention(*short[:, 0].astype(np.float32))
    for name, attend in versions.items():
        result = np.zeros_like(short[0])
        attend(*short, result)
        print(f"{name}: off by at most {np.abs(result[0] - wanted).max():.0e}")
else:
    print("This cell compares the kernels with your NumPy once exercise 1 passes.")

# %% [markdown]
# Next, memory. `memory_needed` calls a function without running its kernels, and adds up its four
# arguments and all that it allocates. Go along each row. What does doubling the length do?

# %%
lengths = (256, 512, 1024, 2048)
print(f"{'MB for one head, at length':28}", *(f"{length:6}" for length in lengths))
for name, attend in versions.items():
    print(f"{name:28}", *(f"{memory_needed(attend, length) / 1e6:6.2f}" for length in lengths))
if flash_verdict.passed:
    needs = [memory_needed(attend, 2048) / 1e6 for attend in (three_kernels, flash)]
    wl.show(wl.gain("attention.memory", *needs))

# %% [markdown]
# Carry the first row on to a text of 131,072 tokens, and the scores of a single head take 34 GB.
# That, more than the speed, is why long texts need this kernel. Last, the time.

# %%
if flash_verdict.passed:
    flash_timing = report("flash", flash)
    for name in ("three kernels", "flash"):
        counters = profiles[name].counters
        stored, done = counters["global_store_bytes"] / 1e6, counters["tensor_flops"] / 1e9
        print(f"{name:>14}: {stored:3.0f} MB written, and {done:.1f} GFLOP on tensor cores.")
    wl.show(wl.gain("attention.speed", three_timing, flash_timing))
    wl.show(wl.time_picture(profiles["flash"]))
else:
    print("This cell times your kernel once exercise 5 passes.")

# %% [markdown]
# Your kernel multiplies as much as the three do, with all that shrinking on top, and its work still
# grows with the square of the length. It wins by moving less, which has turned a problem of memory
# into one of arithmetic.
#
# Why are the tensor cores still short of their peak? A score costs them 256 FLOPs, in the two
# matmuls, and an A100's SM does 2,048 in a cycle. That is 8 scores a cycle. But each score also
# needs a maximum, a multiply-add, an addition, a rounding and an exponential. That last comes from
# the SM's [*special function units*](../docs/glossary.md#special-function-unit), which do only 16
# in a cycle. Find "special functions" and "instruction issue" in the picture. The faster tensor
# cores become, the more the softmax between the matmuls matters.
#
# Read a predicted time for this kernel as a hopeful one. It takes every block to be of the average
# length, but the longest walks many times as far as the shortest, and a real GPU has to wait for
# the last. The fewer the heads, the more that matters.
#
# PyTorch has kernels of this kind behind `scaled_dot_product_attention`. With a GPU, see how near
# you are.

# %%
if wl.current_backend() == "gpu" and wl.torch_device().type == "cuda":
    import torch
    from torch.nn.functional import scaled_dot_product_attention

    q, k, v = torch.from_numpy(inputs[:, None]).cuda()
    print("PyTorch:", wl.bench(lambda: scaled_dot_product_attention(q, k, v, is_causal=True)))
else:
    print("With a GPU, this cell times PyTorch's attention on the same arrays.")

# %%
summary = wl.summary("21")
summary

# %% [markdown]
# ## Go further
#
# When a model writes text, as in lab 26, each head has one new query and thousands of keys. A block
# for every 128 queries then leaves the GPU nearly empty. Split the *keys* among the blocks instead,
# and let each write out its `largest`, `total` and `weighted`. How does a second kernel merge two
# such states? Try it in NumPy first: it is `absorb`, with both sides shrinking.
#
# - The [FlashAttention repository](https://github.com/Dao-AILab/flash-attention) links to the
#   papers by Tri Dao and others that this design comes from. Its `csrc/flash_attn/src/softmax.h` is
#   their `absorb`, and also copes with a row that can see no key at all.
# - PyTorch's page on [`scaled_dot_product_attention`](https://pytorch.org/docs/stable/generated/torch.nn.functional.scaled_dot_product_attention.html)
#   gives the formula as code, with other masks.
#
# Next is [lab 22](22_mixed_precision.ipynb), on training with fewer bits.
