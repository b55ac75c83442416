# %% [markdown]
# # 29 · Capstone: GPT-2 on your kernels
#
# So far each kernel has been timed by itself, on random numbers. Here they have a job. You get an
# *engine*, a program that runs a trained language model and writes text, with no library doing any
# of the arithmetic. It is built on lab 09's tiled matmul, and it works. **How much faster can you
# make it, without changing a word of what it writes?**
#
# By the end you can bound the speed of a model from its shape, find where an engine's time goes,
# and take it back in five steps. The goal is three times the speed on an A100, or twice on another
# GPU, and the same text as the `transformers` library writes. The steps come from labs 19 to 26,
# and each is recalled where you need it. It takes about 90 minutes, and the first run downloads 355
# MB.

# %% rung="gpt2"
import re

import numpy as np
from numba import cuda

import warplab as wl
from warplab.course.gpt2 import Linear, reference_tokens, weights_of
from warplab.course.token_cost import cost_picture, token_cost

# %% tags=["parameters"]
GPU = None  # None: your own GPU, or an emulated T4. Or name one: "T4", "L4", "A100", "H100".
PROMPT = "The fastest way to learn"
NEW_TOKENS = 7  # The emulator takes a second or two for each. With a GPU, try 100.
HOST_SECONDS = 10e-6  # Assumed, as in labs 25 and 26: Python's time to make one launch.

# %%
wl.setup(gpu=GPU)
try:
    model, tokenizer = wl.language_model("distilgpt2")
    weights = weights_of(model)
except wl.ModelUnavailable as error:
    weights = None
    print(f"{error}\nUntil then you can do the exercises, but no engine will run.")

# %% [markdown]
# ## What the model does
#
# The model is distilgpt2, a small relative of GPT-2. Given the [tokens](../docs/glossary.md#token)
# so far, it gives a [logit](../docs/glossary.md#logit) to each of the 50,257 in its vocabulary. To
# write, take the highest, append it, and go round again. That is lab 26's
# [greedy decoding](../docs/glossary.md#greedy-decoding), and it has no randomness, so two engines
# can be compared.
#
# Each round, which lab 26 called a decode step, has three parts:
#
# 1. **Embed.** Add a row of one table, for the token, to a row of another, for its position. That
#    gives a vector `x` of `width` = 768 numbers.
# 2. **Six blocks.** These are lab 18's [transformer blocks](../docs/glossary.md#transformer-block),
#    not blocks of threads. Each does this:
#    ```
#    x = x + out(attention(qkv(norm(x))))
#    x = x + down(gelu(up(norm(x))))
#    ```
# 3. **Choose.** The logits are `output(norm(x))`, and the highest wins.
#
# `qkv`, `out`, `up`, `down` and `output` are [linear layers](../docs/glossary.md#linear-layer),
# `W @ x + bias`, though `output` has no bias. `norm` is a
# [layer norm](../docs/glossary.md#layer-norm), and `gelu` the
# [activation function](../docs/glossary.md#activation-function). The `x` that each line adds back
# is the [residual](../docs/glossary.md#residual-connection). Only `attention` looks at earlier
# tokens. It needs what `qkv` gave for them, which is kept in the
# [KV cache](../docs/glossary.md#kv-cache) and never worked out again. So a round handles just one
# token, and every matmul has a single vector on one side.
#
# | Layer | Rows of `W` | Columns |
# |---|---|---|
# | `qkv` | 3 × width | width |
# | `out` | width | width |
# | `up` | 4 × width | width |
# | `down` | width | 4 × width |
# | `output`, once for the whole model | vocabulary | width |
#
# ## Predict: how fast could a token be?
#
# Each weight serves one multiply-add in a round, which puts the work far to the left on lab 05's
# roofline. And the matrices together are too large to stay in L2 from one round to the next. So a
# token takes at least as long as reading every `W` from DRAM, at `gbps` gigabytes a second. How
# many seconds is that? Leave out everything that is a vector.


# %%
def floor_seconds(width, blocks, vocabulary, bytes_per_weight, gbps):
    # BEGIN SOLUTION
    count = blocks * 12 * width**2 + vocabulary * width
    return count * bytes_per_weight / (gbps * 1e9)
    # END SOLUTION


floor_verdict = wl.check("capstone.floor", floor_seconds)
floor_verdict

# %% [markdown] hints="capstone.floor"
# Count the elements of the five matrices in the table. Which of them does every block have?
# ---
# A block has 3 + 1 + 4 + 4 squares of `width` × `width`. Add the output layer once, turn weights
# into bytes, and divide by the bytes a second.
# ---
# `count = blocks * 12 * width**2 + ...`, and then `count * bytes_per_weight / (gbps * 1e9)`.

# %% [markdown]
# ## The engine that you start with
#
# Here are its kernels. There is no need to study them all, but note three helpers that you will
# use. `warp_sum` is lab 19's [reduction](../docs/glossary.md#reduction): the 32 lanes of a warp all
# call it, each with a number, and all get the sum. `warp_max` is the same for the largest. `gelu`
# is lab 20's.

# %% rung="gpt2"
HELPERS = r"""
__device__ float warp_sum(float v) {
    for (int gap = 16; gap > 0; gap /= 2) v += __shfl_xor_sync(0xffffffff, v, gap);
    return v;
}
__device__ float warp_max(float v) {
    for (int gap = 16; gap > 0; gap /= 2) v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, gap));
    return v;
}
__device__ float gelu(float v) {
    return v / (1.0f + expf(-1.5957691f * (v + 0.044715f * v * v * v)));
}
"""

# Lab 09's matmul, unchanged.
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
    // BEGIN EARLIER ANSWER tiling.one_tile tiling.whole_tiles matmul.tiled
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
    // END EARLIER ANSWER
}
""",
    "tiled",
)

SMALL_KERNELS = r"""
extern "C" __global__ void embed(const int* tokens, const float* token_table,
                                 const float* position_table, float* x, int position, int width) {
    int i = threadIdx.x;
    x[i] = token_table[tokens[position] * width + i] + position_table[position * width + i];
}

extern "C" __global__ void add(const float* a, const float* b, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a[i] + b[i];
}

extern "C" __global__ void apply_gelu(float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = gelu(y[i]);
}

// One block, with a thread for each number.
extern "C" __global__ void layer_norm(const float* x, const float* gain, const float* shift,
                                      float* y, int width) {
    __shared__ float sums[32], squares[32];
    int i = threadIdx.x, lane = i % 32, warps = width / 32;
    float v = x[i], g = gain[i], s = shift[i];
    sums[i / 32] = warp_sum(v);
    __syncthreads();
    v -= warp_sum(lane < warps ? sums[lane] : 0.0f) / width;
    squares[i / 32] = warp_sum(v * v);
    __syncthreads();
    float variance = warp_sum(lane < warps ? squares[lane] : 0.0f) / width;
    y[i] = v * rsqrtf(variance + 1e-5f) * g + s;
}

// Attention in three kernels, which step 5 explains. A warp for each head and token:
extern "C" __global__ void score(const float* cache, float* scores, int length, int width) {
    int head = blockIdx.x, t = blockIdx.y, i = 64 * head + 2 * threadIdx.x;
    float2 query = *(const float2*)&cache[(length - 1) * 3 * width + i];
    float2 key = *(const float2*)&cache[t * 3 * width + width + i];
    float total = warp_sum(query.x * key.x + query.y * key.y);
    if (threadIdx.x == 0) scores[head * length + t] = total / 8.0f;
}

// A warp for each head:
extern "C" __global__ void softmax(float* scores, int length) {
    float* row = &scores[blockIdx.x * length];
    float largest = -1e30f, total = 0.0f;
    for (int t = threadIdx.x; t < length; t += 32) largest = fmaxf(largest, row[t]);
    largest = warp_max(largest);
    for (int t = threadIdx.x; t < length; t += 32) total += expf(row[t] - largest);
    total = warp_sum(total);
    for (int t = threadIdx.x; t < length; t += 32) row[t] = expf(row[t] - largest) / total;
}

// A block of 64 x 16 threads for each head:
extern "C" __global__ void mix_values(const float* cache, const float* scores, float* y,
                                      int length, int width) {
    __shared__ float parts[16][64];
    int head = blockIdx.x, i = 64 * head + threadIdx.x;
    float total = 0.0f;
    for (int t = threadIdx.y; t < length; t += 16)
        total += scores[head * length + t] * cache[t * 3 * width + 2 * width + i];
    parts[threadIdx.y][threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.y > 0) return;
    for (int part = 1; part < 16; ++part) total += parts[part][threadIdx.x];
    y[i] = total;
}

// One block of 1024 threads. Of equal logits, the first wins.
extern "C" __global__ void pick_highest(const float* logits, int* tokens, int position, int n) {
    __shared__ float highests[32], firsts[32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    float mine = -1e30f, at = 0.0f;  // the token's number, negated so that warp_max finds the first
    #pragma unroll 16
    for (int i = threadIdx.x; i < n; i += 1024) {
        at = logits[i] > mine ? -i : at;
        mine = fmaxf(mine, logits[i]);
    }
    float highest = highests[warp] = warp_max(mine);
    firsts[warp] = warp_max(mine == highest ? at : -1e30f);
    __syncthreads();
    mine = highests[lane];
    at = firsts[lane];
    at = warp_max(mine == warp_max(mine) ? at : -1e30f);
    if (threadIdx.x == 0) tokens[position] = -at;
}
"""
names = re.findall(r"__global__ void (\w+)", SMALL_KERNELS)
small = {name: wl.RawKernel(HELPERS + SMALL_KERNELS, name) for name in names}

# %% [markdown]
# And here is the Python that launches them. Do read this, from `step` downwards: each of your steps
# will replace one or two of its methods. (It passes sizes as plain Python ints. Unlike lab 08's
# float, those do no harm: an `int` parameter reads the low four of their eight bytes.)

# %% rung="gpt2"
CONTEXT = 128  # The most tokens that a text can have.


def blocks_for(size, block):
    # BEGIN EARLIER ANSWER naive.blocks_for
    return (size + block - 1) // block
    # END EARLIER ANSWER


def on_device(array):
    return None if array is None else cuda.to_device(np.ascontiguousarray(array))


def zeros(*shape):
    return cuda.to_device(np.zeros(shape, np.float32))


class Start:
    def __init__(self, weights):
        vocabulary, self.width = weights.token_table.shape
        self.tables = on_device(weights.token_table), on_device(weights.position_table)
        self.blocks = [{n: self.place(layer) for n, layer in b.items()} for b in weights.blocks]
        self.output = self.place(weights.output)
        self.caches = [zeros(CONTEXT, 3 * self.width) for _ in self.blocks]
        self.tokens = on_device(np.zeros(CONTEXT, np.int32))
        self.x, self.middle, self.normed, self.attended = (zeros(self.width) for _ in range(4))
        self.hidden, self.logits = zeros(4 * self.width), zeros(vocabulary)
        self.scores = zeros(self.width // 64 * CONTEXT)

    def place(self, layer):
        """Copy a linear layer to the GPU, with the `gain` and `shift` of any norm before it."""
        return Linear(*map(on_device, (self.stored(layer.W), layer.bias, layer.gain, layer.shift)))

    def stored(self, W):
        return W.T  # `tiled` works out x @ W.T, with x as a matrix of one row.

    def generate(self, prompt, count):
        """Yield the next `count` tokens after those of the prompt."""
        if not 0 < len(prompt) <= CONTEXT - count:
            raise ValueError(f"A text needs a prompt, and has room for {CONTEXT} tokens in all.")
        self.tokens[: len(prompt)].copy_to_device(np.array(prompt, np.int32))
        for position in range(len(prompt) + count - 1):
            is_new = position + 1 >= len(prompt)
            self.step(position, choose=is_new)
            if is_new:
                yield int(self.tokens.copy_to_host()[position + 1])

    def step(self, position, choose=True):
        """Read the token at this position, and choose the one after it."""
        self.embed(position)
        for number in range(len(self.blocks)):
            self.block(number, position)
        if choose:
            self.choose(position)

    def embed(self, position):
        arguments = (self.tokens, *self.tables, self.x, position, self.width)
        small["embed"]((1,), (self.width,), arguments)

    def block(self, number, position):
        layers, cache = self.blocks[number], self.caches[number]
        self.normed_linear(self.x, layers["qkv"], cache[position])
        self.attend(cache, self.attended, position + 1)
        self.linear(self.attended, layers["out"], self.middle, residual=self.x)
        self.normed_linear(self.middle, layers["up"], self.hidden, use_gelu=True)
        self.linear(self.hidden, layers["down"], self.x, residual=self.middle)

    def choose(self, position):
        self.product(self.norm(self.x, self.output), self.output.W, self.logits)
        arguments = (self.logits, self.tokens, position + 1, self.logits.size)
        small["pick_highest"]((1,), (1024,), arguments)

    def norm(self, x, layer):
        small["layer_norm"]((1,), (x.size,), (x, layer.gain, layer.shift, self.normed, x.size))
        return self.normed

    def normed_linear(self, x, layer, y, use_gelu=False):
        self.linear(self.norm(x, layer), layer, y, use_gelu)

    def linear(self, x, layer, y, use_gelu=False, residual=None):
        grid = (blocks_for(y.size, 256),)
        self.product(x, layer.W, y)
        small["add"](grid, (256,), (y, layer.bias, y, y.size))
        if use_gelu:
            small["apply_gelu"](grid, (256,), (y, y.size))
        if residual is not None:
            small["add"](grid, (256,), (y, residual, y, y.size))

    def product(self, x, W, y):
        tiled_kernel((blocks_for(y.size, 16),), (16, 16), (x, W, y, 1, y.size, x.size))

    def attend(self, cache, y, length):
        heads = y.size // 64
        small["score"]((heads, length), (32,), (cache, self.scores, length, y.size))
        small["softmax"]((heads,), (32,), (self.scores, length))
        small["mix_values"]((heads,), (64, 16), (cache, self.scores, y, length, y.size))


# %% [markdown]
# Let it finish a name. Without a GPU, the emulator runs every thread of every launch, so this one
# token takes ten seconds or so.

# %%
if weights:
    engine = Start(weights)
    print("In Los" + tokenizer.decode(list(engine.generate(tokenizer.encode("In Los"), 1))))

# %% [markdown]
# ## Look: where does a token's time go?
#
# `token_cost` profiles the round that writes the last token of a full text, when attention has the
# most to read. The six blocks make the same launches, so it samples one and counts it six times.
# With a real GPU it also measures the round in two ways, which the end of the lab explains.

# %%
costs = {}
if weights:
    costs["start"] = token_cost(engine, CONTEXT - 2)
    wl.show(costs["start"])
if floor_verdict.passed:
    floor = floor_seconds(768, 6, 50257, 4, wl.current_gpu().dram_peak_gbps)
    print(f"Your floor for float32 weights, at the peak bandwidth: {floor * 1e6:,.0f} µs.")

# %% [markdown]
# The matmul takes most of it, and far longer than the floor. Here is its launch for
# the `down` layer:

# %%
if weights:
    down = (engine.hidden, engine.blocks[0]["down"].W, engine.x)
    wl.show(wl.time_picture(wl.profile(engine.product, *down, sample=True)))

# %% [markdown]
# Nothing is wrong with that kernel but the job it was given. A tile has 16 rows and `x` fills one,
# so 15 of every 16 multiply-adds are with zeros, fetched from shared memory like any other number.
# That is what holds up a T4. A larger GPU meets another limit first. The 768 outputs make only 48
# blocks, and each walks along 3072 columns in 192 steps. In every step it asks for one kilobyte of
# weights, and then waits until they have come. By Little's law, from lab 05, so few bytes on their
# way cannot keep DRAM busy.
#
# ## The idea: keep the weights flowing
#
# No kernel can beat the floor, and a kernel reaches it by reading weights all the time. So there
# are just three things to do. Read them at the full bandwidth, which is step 1. Have fewer bytes to
# read, which is step 2. And remove the pauses in which none are read, which is steps 3 to 5. Every
# launch is such a pause: the GPU drains, starts the next kernel, and waits for its first loads.

# %%
wl.diagram("launches of a block")

# %% [markdown]
# Each step ends with an engine that differs from the last in that step alone. `try_out` times it,
# once its exercise and the step before have passed. If you go back to a step, run the later ones
# again too.


# %%
def try_out(name, Engine, after, *verdicts):
    while name in costs:
        costs.popitem()  # The later steps were timed with your earlier answer to this one.
    if after not in costs or not all(verdict.passed for verdict in verdicts):
        print(f"This is timed once its check passes and {after!r} has been timed.")
        return
    costs[name] = token_cost(Engine(weights), CONTEXT - 2)
    gain = costs[after].timing.seconds / costs[name].timing.seconds
    wl.show(costs[name], f"That is {gain:.2f} times the speed of {after!r}.")


# %% [markdown]
# ## Build
#
# ### 1. A warp for each row
#
# A tile pays when a number is used many times, and here no weight is used twice. So drop the tiles
# and their barriers. Give each row of `W` to a warp, whose lanes walk along it side by side, and
# add up their totals at the end. Even the smallest layer then has 768 warps asking at once. They
# all read `x` too, but that is small enough to stay in L1.

# %%
wl.diagram("a warp for each row")

# %% [markdown]
# Write `y = W @ x`. `W` has `n` rows of `k` floats, and `k` is a multiple of 4. Have each lane load
# four weights at a time, as in lab 12: `*(const float4*)&W[i]` is elements `i` to `i + 3`, called
# `.x`, `.y`, `.z` and `.w`. Load `x` in the same way. Every lane must call `warp_sum`, and then one
# stores the result.

# %% rung="gpt2"
matvec_kernel = wl.RawKernel(
    HELPERS
    + r"""
extern "C" __global__ void matvec(const float* x, const float* W, float* y, int n, int k) {
    int lane = threadIdx.x, row = blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= n) return;  // the whole warp leaves together
    // BEGIN SOLUTION
    float total = 0.0f;
    for (int i = 4 * lane; i < k; i += 4 * 32) {
        float4 w = *(const float4*)&W[row * k + i], v = *(const float4*)&x[i];
        total += w.x * v.x + w.y * v.y + w.z * v.z + w.w * v.w;
    }
    total = warp_sum(total);
    if (lane == 0) y[row] = total;
    // END SOLUTION
}
""",
    "matvec",
)


def launch_rows(kernel, rows, *arguments):
    """A warp for each row, and four warps to a block."""
    kernel((blocks_for(rows, 4),), (32, 4), arguments)


def matvec(x, W, y):
    launch_rows(matvec_kernel, y.size, x, W, y, y.size, x.size)


class WithMatvec(Start):
    def stored(self, W):
        return W

    def product(self, x, W, y):
        matvec(x, W, y)


# %%
matvec_verdict = wl.check("capstone.matvec", matvec)
matvec_verdict

# %% [markdown] hints="capstone.matvec"
# In the drawing, where does lane 1 start, and how far on is its second load? A real warp has 32
# lanes, which take four numbers each.
# ---
# A lane starts at column `4 * lane` and goes on in steps of 128. It loads a `float4` of the row and
# one of `x`, and adds four products to its total. The row starts at `W[row * k]`.
# ---
# ```cpp
# float total = 0.0f;
# for (int i = 4 * lane; i < k; i += 4 * 32) {
#     float4 w = *(const float4*)&W[row * k + i], v = *(const float4*)&x[i];
#     total += w.x * v.x + ...;
# }
# total = warp_sum(total);
# if (lane == 0) y[row] = total;
# ```

# %%
try_out("matvec", WithMatvec, "start", matvec_verdict)

# %% [markdown]
# ### 2. Half the bytes
#
# Compare the `matvec` row with your floor, and remember that no kernel gets all of the peak. Tuning
# has little left to give, so lower the floor, as lab 23 did: store the weights as
# [float16](../docs/glossary.md#float16). Only the weights change. `x` and the sum stay float32,
# since they are few and cost no bandwidth.
#
# To keep as many bytes on their way, a lane must still load 16 at a time, which is now eight
# weights. C++ has no type for that, so load any type of that size and look at it as halves:
#
# ```cpp
# uint4 bytes = *(const uint4*)&row[i];  // one load, of weights i to i + 7
# const half* w = (const half*)&bytes;   // __half2float(w[0]) is the first, as a float
# ```
#
# Write the loop, for a `k` that is a multiple of 8. Keep loading `x` as `float4`s, two at a time
# now: with eight separate loads the check passes, but they take back some of the gain. The loop is
# in a function of its own, because the next two steps use it too.

# %% rung="gpt2"
DOT = r"""
#include <cuda_fp16.h>

// The product of one row with x. A whole warp calls it, and every lane gets the result.
__device__ float dot(const half* row, const float* x, int k) {
    int lane = threadIdx.x;
    float total = 0.0f;
    // BEGIN SOLUTION
    for (int i = 8 * lane; i < k; i += 8 * 32) {
        uint4 bytes = *(const uint4*)&row[i];
        const half* w = (const half*)&bytes;
        for (int j = 0; j < 8; j += 4) {
            float4 v = *(const float4*)&x[i + j];
            total += __half2float(w[j]) * v.x + __half2float(w[j + 1]) * v.y
                   + __half2float(w[j + 2]) * v.z + __half2float(w[j + 3]) * v.w;
        }
    }
    // END SOLUTION
    return warp_sum(total);
}
"""
half_matvec_kernel = wl.RawKernel(
    HELPERS
    + DOT
    + r"""
extern "C" __global__ void half_matvec(const float* x, const half* W, float* y, int n, int k) {
    int lane = threadIdx.x, row = blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= n) return;
    float total = dot(&W[row * k], x, k);
    if (lane == 0) y[row] = total;
}
""",
    "half_matvec",
)


def half_matvec(x, W, y):
    launch_rows(half_matvec_kernel, y.size, x, W, y, y.size, x.size)


class WithHalves(WithMatvec):
    def stored(self, W):
        return W.astype(np.float16)

    def product(self, x, W, y):
        half_matvec(x, W, y)


# %%
half_verdict = wl.check("capstone.half_weights", half_matvec)
half_verdict

# %% [markdown] hints="capstone.half_weights"
# Start from the loop of step 1. A lane now takes eight columns at a time, and `row` already points
# to the start of the row.
# ---
# Start at `8 * lane`, and go on in steps of 256. Eight weights need eight numbers of `x`, which are
# two `float4`s: at `i` and at `i + 4`.
# ---
# ```cpp
# for (int i = 8 * lane; i < k; i += 8 * 32) {
#     uint4 bytes = *(const uint4*)&row[i];
#     const half* w = (const half*)&bytes;
#     for (int j = 0; j < 8; j += 4) {
#         float4 v = *(const float4*)&x[i + j];
#         total += __half2float(w[j]) * v.x + __half2float(w[j + 1]) * v.y + ...;
#     }
# }
# ```

# %%
try_out("float16", WithHalves, "matvec", half_verdict)

# %% [markdown]
# ### 3. Finish the job before storing
#
# Half the bytes did not halve the time. The small kernels take as long as ever, and so a growing
# share of it. Look at the `add` row. Each of those moves a few kilobytes, and nearly all that it
# costs is its launch.
#
# The lane that stores `y[row]` holds it in a register, and can add the bias, apply GELU and add the
# residual then and there. Lab 20 called that an [epilogue](../docs/glossary.md#epilogue). Write
# `gelu(W @ x + bias) + residual`, leaving out the `gelu` if `use_gelu` is 0. A layer with no
# residual is given zeros.

# %% rung="gpt2"
linear_kernel = wl.RawKernel(
    HELPERS
    + DOT
    + r"""
extern "C" __global__ void linear(const float* x, const half* W, const float* bias,
                                  const float* residual, float* y, int n, int k, int use_gelu) {
    int lane = threadIdx.x, row = blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= n) return;
    // BEGIN SOLUTION
    float before = bias[row], after = residual[row];  // these arrive while dot is at work
    float total = dot(&W[row * k], x, k) + before;
    if (lane == 0) y[row] = (use_gelu ? gelu(total) : total) + after;
    // END SOLUTION
}
""",
    "linear",
)


def linear(x, W, bias, residual, y, use_gelu):
    launch_rows(linear_kernel, y.size, x, W, bias, residual, y, y.size, x.size, int(use_gelu))


class WithEpilogue(WithHalves):
    def __init__(self, weights):
        super().__init__(weights)
        self.zeros = zeros(4 * self.width)

    def linear(self, x, layer, y, use_gelu=False, residual=None):
        linear(x, layer.W, layer.bias, self.zeros if residual is None else residual, y, use_gelu)


# %%
epilogue_verdict = wl.check("capstone.epilogue", linear)
epilogue_verdict

# %% [markdown] hints="capstone.epilogue"
# Start from the last two lines of `half_matvec`. Which element of `bias` belongs to this warp?
# ---
# The whole warp calls `dot`. Then comes the bias, then GELU if it is wanted, and the residual last.
# Only lane 0 stores.
# ---
# `float total = dot(&W[row * k], x, k) + bias[row];`, and then
# `if (lane == 0) y[row] = (use_gelu ? gelu(total) : total) + ...;`

# %%
try_out("epilogue", WithEpilogue, "float16", epilogue_verdict)

# %% [markdown]
# ### 4. Fold the norm into the weights
#
# A layer norm cannot be an epilogue, because it needs the whole vector and each warp has one number
# of it. But the *next* layer's warps all read the whole vector anyway. The norm and that layer are:
#
# ```python
# deviation = np.sqrt(x.var() + 1e-5)
# y = W @ ((x - x.mean()) / deviation * gain + shift) + bias
# ```
#
# `gain`, which lab 18 called `scale`, and `shift` are trained vectors, and never change. So most of
# this can be done once, when the model is loaded, which leaves
# `y = (new_W @ x) / deviation + new_bias`. Multiply out the bracket to see where `gain` and `shift`
# go.
#
# The mean takes one more thought. A row that adds up to 0 cannot see a constant in `x`. And taking
# the row's own mean from each of its weights does just what taking `x`'s mean from `x` did:
#
# | Row | Vector | Product |
# |---|---|---|
# | `[1, 3]` | `[10, 20]` less its mean, `[-5, 5]` | 10 |
# | `[1, 3]` less its mean, `[-1, 1]` | `[10, 20]` | 10 |
#
# Write the folding in NumPy. Its arguments are read-only, so make new arrays.


# %% rung="gpt2"
def fold(W, bias, gain, shift):
    """The new W and the new bias."""
    # BEGIN SOLUTION
    scaled = W * gain
    return scaled - scaled.mean(axis=1, keepdims=True), W @ shift + bias
    # END SOLUTION


# %%
fold_verdict = wl.check("capstone.fold", fold)
fold_verdict

# %% [markdown] hints="capstone.fold"
# `W @ (v * gain + shift)` is `W @ (v * gain) + W @ shift`. Which of the two depends on `x`?
# ---
# `W @ shift` joins the bias. `gain[i]` multiplies column `i` of `W`, which is NumPy's `W * gain`.
# It is the rows of that matrix that must add up to 0.
# ---
# `scaled = W * gain`, and return `scaled - scaled.mean(axis=1, keepdims=True)` and
# `W @ ... + bias`.

# %% [markdown]
# Only the deviation is left for the kernel. Let every warp work it out for itself: thousands repeat
# the same sums, and that is still cheaper than a launch. One pass over `x` will do, since the
# variance is the mean of the squares less the square of the mean. As lab 20 warned, that loses
# digits when the mean is far larger than the deviation, which in this model it is not.
#
# Write `gelu((W @ x) / deviation + bias)`, again with `gelu` only if it is wanted. The square root
# is `sqrtf`.

# %% rung="gpt2"
normed_linear_kernel = wl.RawKernel(
    HELPERS
    + DOT
    + r"""
extern "C" __global__ void normed_linear(const float* x, const half* W, const float* bias,
                                         float* y, int n, int k, int use_gelu) {
    int lane = threadIdx.x, row = blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= n) return;
    // BEGIN SOLUTION
    float offset = bias[row], total = dot(&W[row * k], x, k);
    float sum = 0.0f, squares = 0.0f;
    for (int i = 4 * lane; i < k; i += 4 * 32) {
        float4 v = *(const float4*)&x[i];
        sum += v.x + v.y + v.z + v.w;
        squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
    }
    float mean = warp_sum(sum) / k, variance = warp_sum(squares) / k - mean * mean;
    total = total / sqrtf(variance + 1e-5f) + offset;
    if (lane == 0) y[row] = use_gelu ? gelu(total) : total;
    // END SOLUTION
}
""",
    "normed_linear",
)


def normed_linear(x, W, bias, y, use_gelu):
    launch_rows(normed_linear_kernel, y.size, x, W, bias, y, y.size, x.size, int(use_gelu))


class WithFoldedNorms(WithEpilogue):
    def place(self, layer):
        # The output layer keeps its norm: one launch is less than 50,257 warps' repeated sums.
        if layer.gain is not None and layer.bias is not None:
            W, bias = fold(layer.W, layer.bias, layer.gain, layer.shift)
            layer = Linear(W, bias.astype(np.float32))
        return super().place(layer)

    def normed_linear(self, x, layer, y, use_gelu=False):
        normed_linear(x, layer.W, layer.bias, y, use_gelu)


# %%
normed_verdict = wl.check("capstone.normed_linear", normed_linear)
normed_verdict

# %% [markdown] hints="capstone.normed_linear"
# You need three sums across the warp: `dot` gives one, and the others are of `x` and of its
# squares.
# ---
# Walk along `x` as in step 1, with two totals, and pass each through `warp_sum`. Divide them by `k`
# for the mean and the mean of the squares. The bias is added after the division.
# ---
# ```cpp
# float total = dot(&W[row * k], x, k), sum = 0.0f, squares = 0.0f;
# for (int i = 4 * lane; i < k; i += 4 * 32) {
#     float4 v = *(const float4*)&x[i];
#     sum += v.x + v.y + v.z + v.w;
#     squares += ...;
# }
# float mean = warp_sum(sum) / k, variance = warp_sum(squares) / k - mean * mean;
# total = total / sqrtf(variance + 1e-5f) + bias[row];
# ```
# Then store, as in step 3.

# %%
try_out("folded norms", WithFoldedNorms, "epilogue", fold_verdict, normed_verdict)

# %% [markdown]
# ### 5. Attention in one kernel
#
# Row `t` of a block's cache is what `qkv` gave for token `t`: its query, its key and its value,
# each `width` long. They are cut into [heads](../docs/glossary.md#head) of 64 numbers, which work
# independently. In each head, the newest token's query is compared with every key, its own
# included. The result is an average of the values, weighted by how well their keys matched:
#
# ```python
# scores = keys @ query / 8  # one for each of the `length` tokens
# shares = np.exp(scores - scores.max())
# y = shares @ values / shares.sum()
# ```
#
# Taking away the largest score changes no result, and keeps `exp` from overflowing. It seems to
# need all the scores first, which is why the start has three kernels. Lab 21's
# [online softmax](../docs/glossary.md#online-softmax) does without. Keep the `largest` score so
# far, the `total` of the shares so far, and the `weighted` sum of values. When `largest` rises from
# `old` to `new`, all that you have gathered is too large by the same factor, so multiply `total`
# and `weighted` by `expf(old - new)`. (`expf` and `fmaxf` are C++'s `exp` and `max` for floats.)
#
# A head gets a block of 32 warps. Warp `w` takes tokens `w`, `w + 32` and so on, and each lane
# holds two of the head's 64 numbers, as in the `score` kernel above. A `float2` has an `.x` and a
# `.y`. Write the body of that loop. Then merge the warps' results: rescale each to the largest
# score that any of them saw, add them up, and divide `weighted` by `total`.

# %% rung="gpt2"
attention_kernel = wl.RawKernel(
    HELPERS
    + r"""
extern "C" __global__ void attention(const float* cache, float* y, int length, int width) {
    __shared__ float all_largest[32], all_total[32];
    __shared__ float2 all_weighted[32][32];
    int lane = threadIdx.x, warp = threadIdx.y, i = 64 * blockIdx.x + 2 * lane;
    float2 query = *(const float2*)&cache[(length - 1) * 3 * width + i];
    float largest = -1e30f, total = 0.0f;
    float2 weighted = {0.0f, 0.0f};
    for (int t = warp; t < length; t += 32) {
        float2 key = *(const float2*)&cache[t * 3 * width + width + i];
        float2 value = *(const float2*)&cache[t * 3 * width + 2 * width + i];
        // BEGIN SOLUTION
        float score = warp_sum(query.x * key.x + query.y * key.y) / 8.0f;
        float new_largest = fmaxf(largest, score);
        float shrink = expf(largest - new_largest), share = expf(score - new_largest);
        total = total * shrink + share;
        weighted.x = weighted.x * shrink + share * value.x;
        weighted.y = weighted.y * shrink + share * value.y;
        largest = new_largest;
        // END SOLUTION
    }
    if (lane == 0) {
        all_largest[warp] = largest;
        all_total[warp] = total;
    }
    all_weighted[warp][lane] = weighted;
    __syncthreads();
    if (warp > 0) return;
    // The first warp merges all 32, and stores y[i] and y[i + 1].
    // BEGIN SOLUTION
    float top = warp_max(all_largest[lane]);
    total = weighted.x = weighted.y = 0.0f;
    for (int w = 0; w < 32; ++w) {
        float shrink = expf(all_largest[w] - top);
        total += shrink * all_total[w];
        weighted.x += shrink * all_weighted[w][lane].x;
        weighted.y += shrink * all_weighted[w][lane].y;
    }
    y[i] = weighted.x / total;
    y[i + 1] = weighted.y / total;
    // END SOLUTION
}
""",
    "attention",
)


def attention(cache, y, length):
    attention_kernel((y.size // 64,), (32, 32), (cache, y, length, y.size))


class WithAttention(WithFoldedNorms):
    def attend(self, cache, y, length):
        attention(cache, y, length)


# %%
attention_verdict = wl.check("capstone.attention", attention)
attention_verdict

# %% [markdown] hints="capstone.attention"
# In the loop, a token's score is a `warp_sum` of two products for each lane. Work out the new
# largest before you change anything, since you need the old one too.
# ---
# Shrink `total` and `weighted` by `expf(largest - new_largest)`, and add this token with a share of
# `expf(score - new_largest)`. In the merge, warp `w`'s results count `expf(all_largest[w] - top)`
# times, where `top` is the largest of all. A warp that had no token then counts 0 times. Divide
# last.
# ---
# ```cpp
# float score = warp_sum(query.x * key.x + query.y * key.y) / 8.0f;
# float new_largest = fmaxf(largest, score);
# float shrink = expf(largest - new_largest), share = expf(score - new_largest);
# total = total * shrink + share;
# weighted.x = weighted.x * shrink + share * value.x;  // and .y
# largest = new_largest;
# ```
# To merge, take `top = warp_max(all_largest[lane])`. Loop over `w`, adding up `all_total[w]` and
# `all_weighted[w][lane]` afresh, each times `expf(all_largest[w] - top)`. Store their quotients.

# %%
try_out("attention", WithAttention, "folded norms", attention_verdict)

# %% [markdown]
# ## Measure and explain
#
# ### Does it still write the same?
#
# Now your engine writes, with every number worked out by the kernels above. Then `transformers`
# runs the same model on the CPU, in float32.

# %%
if "attention" in costs:
    engine, prompt = WithAttention(weights), tokenizer.encode(PROMPT)
    tokens, logits = [], []
    print(f"    Yours: {PROMPT}", end="")
    for token in engine.generate(prompt, NEW_TOKENS):
        print(tokenizer.decode(token), end="", flush=True)
        tokens.append(token)
        logits.append(engine.logits.copy_to_host())
    expected, expected_logits = reference_tokens(model, prompt, NEW_TOKENS)
    print(f"\nReference: {PROMPT}{tokenizer.decode(expected)}")

    agreeing = int(np.cumprod(np.equal(tokens, expected)).sum())
    # After a difference the two read different texts, so their logits cannot be compared.
    theirs = expected_logits[: agreeing + 1]
    runner_up, winner = np.sort(theirs)[:, -2:].T
    print(f"Largest error in a logit: {np.abs(logits[: agreeing + 1] - theirs).max():.3f}")
    print(f"Smallest lead of a chosen token: {(winner - runner_up).min():.3f}")
    wl.show(wl.gain("capstone.same_tokens", NEW_TOKENS, agreeing))
else:
    print("Your engine writes here, once all five steps have been timed.")

# %% [markdown]
# The logits are not the same, because the weights were rounded. A token is certain to be the same
# while its lead is more than twice the error. In a long enough text two tokens will nearly tie, the
# other may win, and from there on the texts differ. That is no bug, and it is why engines are
# compared by their logits too.
#
# ### Where the gain came from

# %%
if costs:
    wl.show(cost_picture(costs))
if "attention" in costs:
    final = costs["attention"].timing
    wl.show(wl.gain("capstone.speed", costs["start"].timing, final))
    wl.show(wl.gain("capstone.beyond_matvec", costs["matvec"].timing, final))
    if floor_verdict.passed:
        floor = floor_seconds(768, 6, 50257, 2, wl.current_gpu().dram_peak_gbps)
        share = floor / final.seconds
        print(f"Your floor for float16 weights is {floor * 1e6:,.0f} µs: {share:.0%} of a token.")

# %% [markdown]
# Be fair to the start. It already had a KV cache, and its matmul would do 16 texts at once in about
# the time that it took for one. The largest gain came from step 1, that is, from no longer using a
# matrix-matrix kernel on a vector. The second goal leaves that out. Steps 1 and 2 shortened the
# blue part. Steps 3 to 5 saved no arithmetic and hardly a byte: they removed launches. They count
# for more on a GPU with faster memory, since a launch costs about the same on all. Set `GPU` to
# `"T4"` and to `"H100"`, and compare.
#
# ### And Python?
#
# All these times are the GPU's own, as if the next launch were always waiting in its queue. But
# Python has to put it there. The two work side by side, as in lab 25, so a token takes at least as
# long as the slower of them. `HOST_SECONDS` is for a bare launch. `wl.RawKernel` also
# checks the arguments, so with a real GPU expect to measure more.

# %%
for name, cost in costs.items():
    if cost.from_python:
        python = f"from Python {cost.from_python.duration}, both measured"
    else:
        seconds = len(cost.launches) * HOST_SECONDS
        python = f"predicted; Python {seconds * 1e6:,.0f} µs, assumed"
    print(f"{name:>12}: {len(cost.launches):3} launches; GPU {cost.timing.duration}, {python}")

# %% [markdown]
# On an A100 or faster, Python is the slower once step 1 is done, if not before. Time `generate`
# there with a stopwatch, and step 2 seems to do nothing, while steps 3 to 5 pay in proportion to
# the launches that they remove. The cure is lab 25's [CUDA graph](../docs/glossary.md#cuda-graph):
# record a round's launches once, and replay them all with one call. On a real GPU that is how
# `token_cost` measures the GPU's own time, and what the goals use. But a graph records the
# arguments too, so its replays all have the same `position`. To write text with one is the first
# challenge below.

# %%
summary = wl.summary("29")
summary

# %% [markdown]
# ## Go further
#
# The engine is yours now. Before you try one of these, predict its gain from the picture above.
#
# - **One launch for a token.** Keep the position in device memory, where `pick_highest` can raise
#   it, and one graph serves every round. `begin_capture` and `end_capture` of `cupy.cuda.Stream`
#   record one. This needs a real GPU.
# - **Fewer bytes again.** Nearly half of the weights are in the output layer. Store it in int8, as
#   in lab 23. How long does the text stay the same?
# - **The prompt.** The engine reads it a token at a time, and all the weights for each. With all
#   its tokens as the rows of one matrix, the ladder's matmuls are the right kernels again.
#
# And to read:
#
# - [gpt-fast](https://github.com/pytorch-labs/gpt-fast) is a short engine in PyTorch, with int8 and
#   int4 weights and speculative decoding. Its tables give the bandwidth beside each speed, as you
#   did with the floor.
# - [TransformerLens](https://transformerlensorg.github.io/TransformerLens/generated/code/transformer_lens.weight_processing.html)
#   folds norms into weights too, for another reason: to make a model easier to study.

# %% [markdown]
# Next is [lab 30](30_cuda_programs.ipynb): Whole CUDA programs.
