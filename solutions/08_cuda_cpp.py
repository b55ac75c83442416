# %% [markdown]
# # 08 · The same kernel in CUDA C++
#
# The coalesced matmul needs three instructions for each term of its sum: two loads and a
# multiply-add. Lab 07 ended by counting about ten times as many. **Where do they come from, and
# what does the kernel gain when they go?**
#
# To get rid of them you port the kernel, line by line, to CUDA C++: the language of nearly all
# production kernels, and of the rest of this ladder. You need no C++ beforehand. By the end you
# can write a kernel in it, launch it from Python, and read a compiler error. It takes about 75
# minutes.

# %% rung="cpp"
import numpy as np
from numba import cuda, float32

import warplab as wl

# %% tags=["parameters"]
GPU = None  # None: your own GPU, or an emulated T4. Or name one: "T4", "L4", "A100", "H100".
SIZE = 4096  # The side of the square matrices that are timed.

# %%
wl.setup(gpu=GPU)

# %% [markdown]
# Here is where lab 07 ended.


# %% rung="cpp"
def blocks_for(size, block):
    # BEGIN EARLIER ANSWER naive.blocks_for
    return (size + block - 1) // block
    # END EARLIER ANSWER


# %%
@cuda.jit
def coalesced_kernel(A, B, C):
    # BEGIN EARLIER ANSWER matmul.naive matmul.coalesced
    col, row = cuda.grid(2)
    if row < C.shape[0] and col < C.shape[1]:
        total = float32(0)
        for i in range(A.shape[1]):
            total += A[row, i] * B[i, col]
        C[row, col] = total
    # END EARLIER ANSWER


def numba_matmul(A, B, C):
    # BEGIN EARLIER ANSWER matmul.coalesced
    grid = (blocks_for(C.shape[1], 16), blocks_for(C.shape[0], 16))
    coalesced_kernel[grid, (16, 16)](A, B, C)
    # END EARLIER ANSWER


A, B, C = wl.matrices(SIZE)
numba_timing = wl.bench(numba_matmul, A, B, C)
numba_timing

# %% [markdown]
# ## Predict: what do instructions cost?
#
# An [SM](../docs/glossary.md#sm) has four [*schedulers*](../docs/glossary.md#scheduler). In each
# [cycle](../docs/glossary.md#cycle) of the clock, a scheduler can start one instruction for one
# warp, which all 32 lanes then carry out. That is called *issuing* it. Working out an address takes
# a turn just as a multiply-add does.
#
# A kernel does `multiply_adds` in all, and its threads run `instructions_each` instructions for
# every one. The GPU has `sms` SMs and a clock of `hertz` cycles a second. How long does it take
# only to issue them?


# %%
def issue_seconds(multiply_adds, instructions_each, sms, hertz):
    # BEGIN SOLUTION
    warp_instructions = multiply_adds * instructions_each / 32
    return warp_instructions / (4 * sms * hertz)
    # END SOLUTION


wl.check("cpp.issue_seconds", issue_seconds)

# %% [markdown] hints="cpp.issue_seconds"
# Count the instructions of warps, not of threads. Then, how many can the whole GPU issue in a
# second?
# ---
# There are `multiply_adds * instructions_each / 32` to issue, and each of the `4 * sms` schedulers
# issues `hertz` a second.
# ---
# `return multiply_adds * instructions_each / 32 / (...)`

# %% [markdown]
# ## Look: cheap loads, dear addresses

# %%
numba_profile = wl.profile(numba_matmul, A, B, C, sample=True)
wl.show(wl.warp_picture(numba_profile, "B"), numba_profile)

# %%
gpu = wl.current_gpu()
each = 32 * numba_profile.counters["warp_instructions"] / SIZE**3
print(f"{each:.0f} instructions for every multiply-add.")
if seconds := issue_seconds(SIZE**3, each, gpu.sms, gpu.clock_hz):
    print(f"By your count, issuing them takes {seconds * 1000:.0f} ms.")
    print(f"The kernel's {numba_timing.kind} time is {numba_timing.duration}.")

# %% [markdown]
# The picture has nothing left to mend, so look at the instructions themselves. A kernel is compiled
# in two steps: to [*PTX*](../docs/glossary.md#ptx), an assembly language for all NVIDIA's GPUs, and
# from that to [*SASS*](../docs/glossary.md#sass), which one generation of them really runs. This is
# what became of the line with the most instructions.

# %%
instructions = numba_profile.lines.set_index("line")["warp_instructions"]
wl.assembly(numba_profile, line=instructions.idxmax())

# %% [markdown]
# You need not read it all. `LDG` is a load from global memory and `FFMA` is the multiply-add. Find
# those two in the summary above the listing, and see what share of it they are.
#
# The rest is integer arithmetic, which turns `A[row, i]` and `B[i, col]` into addresses, and the
# `for` line adds yet more to count `i`. The kernel can take even longer than issuing all that
# does, because an integer unit is 16 lanes wide and needs two cycles for a warp. And your count
# took the clock at its best. A small card such as the T4 slows down under a long load, to stay
# within its power limit. The profile above says so where it predicts that.
#
# Numba keeps Python's promises, and each has a price. An integer has 64 bits, but the GPU's
# integer units have 32, so one addition becomes two instructions and a multiplication several. An
# index may be negative, meaning "from the end", so each is tested and corrected. With that
# correction in the way, the compiler no longer sees that the next address is the last one plus a
# constant, and works each out afresh.
#
# ## The idea: say exactly what you mean
#
# C++ makes no such promises. A kernel does not get an array with a shape. It gets a
# [*pointer*](../docs/glossary.md#pointer): the address of the first element, and nothing more.
# `X[11]` is the element 11 places further on. The sizes come as separate arguments, and you turn a
# row and a column into that one [*flat offset*](../docs/glossary.md#flat-offset) yourself.

# %%
wl.diagram("flat offsets")

# %% [markdown]
# The rest is spelling. Every variable has a declared type, every statement ends with a semicolon,
# and braces do the job of indentation. A variable lasts only until the brace that closes around it.
#
# | Numba | CUDA C++ |
# |:--|:--|
# | `@cuda.jit` and `def fill(out):` | `extern "C" __global__ void fill(float* out, int n) {` |
# | an array that is only read | `const float* x` |
# | `i = cuda.grid(1)` | `int i = blockIdx.x * blockDim.x + threadIdx.x;` |
# | the y of `cuda.grid(2)` | `blockIdx.y * blockDim.y + threadIdx.y` |
# | `total = float32(0)` | `float total = 0.0f;` |
# | `if a < b and c < d:` | `if (a < b && c < d) { ... }` |
# | `for i in range(k):` | `for (int i = 0; i < k; ++i) { ... }` |
# | `X[row, col]` | `X[row * columns + col]`, never with a comma |
# | `# a comment` | `// a comment` |
#
# `__global__` marks a kernel, `void` says that it returns nothing, and `extern "C"` stops the
# compiler from changing its name. An `int` has 32 bits, which is enough for the offsets of a
# square matrix of up to 46,340 a side. A `float` is a float32, and `float*` is a pointer to
# floats. `const` promises that the kernel only reads them. `++i` adds 1 to `i`, and `||` is
# Python's `or`.
#
# A variable keeps its declared type, whatever you assign to it: an `int total` drops the fraction
# of every sum. As in lab 04, a plain `0.5` is a float64, which C++ calls `double`, so write
# `0.5f * x[i]` to stay in float32.
#
# A few Python habits compile, and mean something else. `//` starts a comment, and `/` between two
# ints drops the remainder. `0 <= i < n` does not test a range, so write `0 <= i && i < n`. And
# `x[-1]` is not the last element, but whatever lies before the first.
#
# The source goes in a Python string. `wl.RawKernel` compiles it, and is called with three tuples:
# the grid, the block and the arguments.

# %%
fill_kernel = wl.RawKernel(
    r"""
extern "C" __global__ void fill(float* out, float step, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        out[i] = step * i;
    }
}
""",
    "fill",
)

out = cuda.device_array(10, dtype=np.float32)
fill_kernel((3,), (4,), (out, np.float32(0.5), np.int32(10)))
print(out.copy_to_host())

# %% [markdown]
# `wl.RawKernel` is made and called like `RawKernel` in [CuPy](../docs/glossary.md#cupy), which you
# met in lab 02, and on a real GPU it hands your kernel to CuPy. The source runs unchanged in any
# other project.
#
# Two mistakes catch everybody, so meet them now. A kernel receives the raw bytes of each argument,
# and a Python `0.5` is eight bytes where a `float` is four. CuPy would pass them on and you would
# get nonsense, so warplab looks first.

# %%
try:
    fill_kernel((3,), (4,), (out, 0.5, np.int32(10)))
except wl.LaunchError as error:
    print(error)

# %% [markdown]
# The other is a missing semicolon. The compiler only notices when the next statement begins, so
# when an error makes no sense, look at the line above it. An error names a line of the cell. (A
# profile numbers the kernel's own source, from its opening quotes.)

# %%
broken_kernel = wl.RawKernel(
    r"""
extern "C" __global__ void broken(float* out) {
    int i = threadIdx.x
    out[i] = 1.0f;
}
""",
    "broken",
)
try:
    broken_kernel.compile()
except wl.CompileError as error:
    print(error)

# %% [markdown]
# ## Build
#
# ### 1. A flat offset
#
# In Python first: where is `X[row, col]` in a row-major matrix that has `columns` columns?


# %%
def offset(row, col, columns):
    # BEGIN SOLUTION
    return row * columns + col
    # END SOLUTION


wl.check("cpp.offset", offset)

# %% [markdown] hints="cpp.offset"
# Look at the drawing. How many elements lie before the start of row 2?
# ---
# Skip `row` whole rows of `columns` elements each, and then `col` more.
# ---
# `return row * ... + col`

# %% [markdown]
# ### 2. A first kernel in C++
#
# Write `y = factor * x` for vectors of any length, and launch it with blocks of 256 threads.
# `factor` arrives as a Python float, and `x.size` is the length.

# %%
scale_kernel = wl.RawKernel(
    r"""
extern "C" __global__ void scale(const float* x, float* y, float factor, int n) {
    // BEGIN SOLUTION
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        y[i] = factor * x[i];
    }
    // END SOLUTION
}
""",
    "scale",
)


def scale(x, y, factor):
    """Launch scale_kernel."""
    # BEGIN SOLUTION
    grid = (blocks_for(x.size, 256),)
    scale_kernel(grid, (256,), (x, y, np.float32(factor), np.int32(x.size)))
    # END SOLUTION


wl.check("cpp.scale", scale)

# %% [markdown] hints="cpp.scale"
# `fill` has the same shape, in the kernel and in the launch.
# ---
# The kernel finds `i`, guards it against `n` and writes `y[i]`. The launch passes four arguments
# in the order of the parameters. A tuple of one number needs its comma: `(256,)`.
# ---
# `scale_kernel((blocks_for(x.size, 256),), (256,), (x, y, np.float32(factor), np.int32(x.size)))`

# %% [markdown]
# ### 3. Two dimensions, one offset
#
# As in lab 02, add a [bias](../docs/glossary.md#bias) to each row of a matrix:
# `Y[row, col] = X[row, col] + bias[col]`. Write the kernel, coalesced as in lab 07. The launch is
# given, and shows which of x and y covers the columns.

# %%
add_row_kernel = wl.RawKernel(
    r"""
extern "C" __global__ void add_row(const float* X, const float* bias, float* Y,
                                   int rows, int columns) {
    // BEGIN SOLUTION
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < rows && col < columns) {
        Y[row * columns + col] = X[row * columns + col] + bias[col];
    }
    // END SOLUTION
}
""",
    "add_row",
)


def add_row(X, bias, Y):
    rows, columns = X.shape
    grid = (blocks_for(columns, 16), blocks_for(rows, 16))
    add_row_kernel(grid, (16, 16), (X, bias, Y, np.int32(rows), np.int32(columns)))


wl.check("cpp.add_row", add_row)

# %% [markdown] hints="cpp.add_row"
# Find `col` from the x values and `row` from the y values. `X[row, col]` compiles in C++, but it
# does not mean what it does in Python: it ignores `row`.
# ---
# Guard both, and index `X` and `Y` with the flat offset from exercise 1. Without the guard on
# `col`, a thread past the edge lands at the start of the next row.
# ---
# ```cpp
# int col = blockIdx.x * blockDim.x + threadIdx.x;
# int row = blockIdx.y * blockDim.y + threadIdx.y;
# if (row < rows && col < columns) {
#     Y[row * columns + col] = ...;
# }
# ```

# %% [markdown]
# ### 4. The port
#
# Translate `coalesced_kernel` line by line, and write its launch with the same grid and block.
# `A` is m × k, `B` is k × n and `C` is m × n. Take care over the flat offsets: each matrix has its
# own number of columns.

# %% rung="cpp"
cpp_kernel = wl.RawKernel(
    r"""
extern "C" __global__ void coalesced(const float* A, const float* B, float* C,
                                     int m, int n, int k) {
    // BEGIN SOLUTION
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < m && col < n) {
        float total = 0.0f;
        for (int i = 0; i < k; ++i) {
            total += A[row * k + i] * B[i * n + col];
        }
        C[row * n + col] = total;
    }
    // END SOLUTION
}
""",
    "coalesced",
)


def matmul(A, B, C):
    """C = A @ B, for row-major float32 device arrays."""
    # BEGIN SOLUTION
    (m, n), k = C.shape, A.shape[1]
    grid = (blocks_for(n, 16), blocks_for(m, 16))
    cpp_kernel(grid, (16, 16), (A, B, C, np.int32(m), np.int32(n), np.int32(k)))
    # END SOLUTION


# %%
verdict = wl.check("matmul.cpp", matmul)
verdict

# %% [markdown] hints="matmul.cpp"
# Start from your `add_row`, kernel and launch, and put the loop inside its guard.
# ---
# A row of `A` has `k` elements, and a row of `B` or `C` has `n`. If only square matrices pass, one
# of those is mixed up.
# ---
# ```cpp
# float total = 0.0f;
# for (int i = 0; i < k; ++i) {
#     total += A[row * k + i] * B[...];
# }
# C[row * n + col] = total;
# ```

# %% [markdown]
# ## Measure and explain
#
# If the port is faithful, it makes the same requests for the same sectors as the Numba kernel, and
# only the instructions differ. Look down the column of ratios for those that are not 1.

# %%
if verdict.passed:
    profile = wl.profile(matmul, A, B, C, sample=True)
    wl.show(wl.compare(numba_profile, profile))
    each = 32 * profile.counters["warp_instructions"] / SIZE**3
    print(f"Your port runs {each:.1f} instructions for every multiply-add.")
else:
    print("This cell compares your port with the Numba kernel once it passes.")

# %%
ladder = wl.ladder("cpp", size=SIZE, yours=matmul)
wl.show(ladder, ladder.plot())

# %% [markdown]
# `wl.assembly(profile)` shows what is left of the loop. Put the new count of instructions into your
# `issue_seconds`, and compare that with the time. The speed-up is smaller than the fall in
# instructions, because once more the bottleneck has moved.
#
# It has gone back to L1. Every multiply-add still needs two loads, and however well they are
# coalesced, an SM serves loads far more slowly than it multiplies. Making each load cheaper has
# run its course. Lab 09 makes fewer of them.
#
# With a real GPU, CuPy can take up the result where it lies, without a copy.

# %%
if wl.current_backend() == "gpu":
    import cupy

    numba_matmul(A, B, C)
    difference = cupy.abs(
        cupy.asarray(C)[0] - (cupy.asarray(A)[0][:, None] * cupy.asarray(B)).sum(0)
    )
    print(f"The first row differs from CuPy's by at most {float(difference.max()):.1e}.")
else:
    print("With a GPU, this cell would compare a row of C with CuPy's own result.")

# %% variant="matmul.cpp" starts_from="cpp_kernel"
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
summary = wl.summary("08", ladder)
summary

# %% [markdown]
# ## Go further
#
# How much of the gain can you have without leaving Python? Numba does not test an unsigned index
# for being negative. Import `uint32` from `numba`, convert the indices of `coalesced_kernel`, and
# watch the count of instructions. `range` costs a lot too, so try a `while` loop with a `uint32`
# counter. Can you pass `matmul.cpp`, which accepts any language?
#
# - CuPy's [RawKernel](https://docs.cupy.dev/en/stable/reference/generated/cupy.RawKernel.html)
#   is what runs these kernels on a GPU.
# - NVIDIA's [CUDA C++ Programming Guide](https://docs.nvidia.com/cuda/cuda-c-programming-guide/),
#   under "Compute Capabilities", describes the four schedulers and the integer units.
#
# Next is [lab 09](09_shared_tiling.ipynb), where the threads of a block share what they fetch.
