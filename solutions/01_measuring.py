# %% [markdown]
# # 01 · Measuring
#
# This course is about making programs fast, and every step of it ends with a time. So before you
# write any code for a GPU, you need a stopwatch that you can trust. The obvious one can be wrong
# by a factor of a thousand, in either direction. **How long does a GPU really take, and when is it
# faster than a CPU at all?**
#
# By the end you can tell latency from throughput, say which jobs are worth sending to a GPU, and
# avoid the three mistakes that spoil most GPU timings. You need only Python and NumPy, and about an
# hour. Run the cells in order, with Shift+Enter.

# %%
import statistics
import timeit
import warnings

import numpy as np
from numba import cuda

import warplab as wl

# %% tags=["parameters"]
GPU = None  # None: your own GPU, or an emulated T4. Or name one: "T4", "L4", "A100", "H100".
SIZE = 4096  # The longest vector that is timed has SIZE × SIZE elements.

# %%
wl.setup(gpu=GPU)
# On a GPU, Numba warns of small jobs and of needless copies. This lab makes both on purpose.
warnings.filterwarnings("ignore", message=".*(Grid size|Host array used)")

# %% [markdown]
# As in lab 00, that line says whether the times below are measured on a GPU or predicted by the
# emulator.
#
# ## Predict: two kinds of fast
#
# A motorbike gets one parcel across town sooner than a lorry does. The lorry gets ten thousand
# there sooner. "Fast" has two meanings, and each has a name.
# [*Latency*](../docs/glossary.md#latency) is how long you wait for even the smallest job.
# [*Throughput*](../docs/glossary.md#throughput) is how many items get done in each second, once the
# work is flowing.
#
# Those two numbers describe a machine surprisingly well: a job pays the latency once, and then its
# items go through at the throughput. With a latency of 2 seconds and a throughput of 10 items a
# second, 50 items take 7 seconds.
#
# Write that as a function, in place of the `pass`, and run the cell. `wl.check` tries your function
# on several cases, and says what it finds.


# %%
def job_seconds(items, latency, throughput):
    """The latency is in seconds, and the throughput in items a second."""
    # BEGIN SOLUTION
    return latency + items / throughput
    # END SOLUTION


wl.check("measuring.job_seconds", job_seconds)

# %% [markdown] hints="measuring.job_seconds"
# In the example, where do the 7 seconds come from?
# ---
# There are 2 seconds of waiting, and then 50 items at 10 a second.
# ---
# `return latency + items / ...`

# %% [markdown]
# If you are stuck, here or in any exercise, add a cell and run `wl.hint("measuring.job_seconds")`,
# with the name that the check uses.
#
# Now use your formula to make a guess. If a machine has a long latency and a huge throughput, how
# much longer do 1,000 items take than one?
#
# ## Look: from one element to millions
#
# A CPU is the motorbike. It has a few cores, and each is built to finish one chain of steps as soon
# as possible. A GPU is the lorry. It spends its silicon on thousands of simple arithmetic units,
# and is fast only when it has work for them all.
#
# A GPU is also a separate computer, with its own memory. Your Python runs on the CPU, called the
# [*host*](../docs/glossary.md#host), and hands jobs to the GPU, called the
# [*device*](../docs/glossary.md#device).

# %%
wl.diagram("host and device")

# %% [markdown]
# A kernel is a function that runs on the device, and to start one is to
# [*launch*](../docs/glossary.md#launch) it. The library [*Numba*](../docs/glossary.md#numba) turns
# Python functions into kernels. Lab 02 explains each line of this one. For now, all that matters is
# that `square(x, y)` launches a kernel that does `y[:] = x * x`.


# %%
@cuda.jit
def square_kernel(x, y):
    # BEGIN EARLIER ANSWER start.square
    i = cuda.grid(1)
    if i < x.size:
        y[i] = x[i] * x[i]
    # END EARLIER ANSWER


def square(x, y):
    square_kernel[(x.size + 255) // 256, 256](x, y)


# %% [markdown]
# A kernel works on arrays in the device's memory. `cuda.to_device` copies a NumPy array there,
# `cuda.device_array_like` makes an empty one there, and `.copy_to_host()` brings one back.

# %%
x = np.arange(5, dtype=np.float32)
x_device, y_device = cuda.to_device(x), cuda.device_array_like(x)
square(x_device, y_device)
print(y_device.copy_to_host())

# %% [markdown]
# `wl.bench(function, *arguments)` is the course's own timer, and by the end of this lab you will
# have built most of it. Here it times `square` on longer and longer vectors. A µs, or microsecond,
# is a millionth of a second, and a ms is a thousandth.

# %%
timings = {}
for length in (1, 16, 256, 4096, 65_536, SIZE**2 // 16, SIZE**2):
    vectors = [cuda.device_array(length, np.float32) for _ in range(2)]
    timings[length] = wl.bench(square, *vectors)
wl.scaling_picture(timings)

# %% [markdown]
# Was your guess right? The line has the two parts of your formula. Where it is flat, the time is
# all latency, and thousands of elements cost hardly more than one. Where it climbs, the GPU is
# full, and the time grows in step with the work. So the two ends give the two numbers.

# %%
latency = timings[1].seconds
throughput = SIZE**2 / timings[SIZE**2].seconds
print(f"Latency: {latency * 1e6:.1f} µs ({timings[1].kind})")
print(f"Throughput: {throughput / 1e9:.0f} billion elements a second ({timings[1].kind})")

# %% [markdown]
# Now try to get such a time yourself. Here is the timer that everybody writes first: read a clock,
# do the work, and read the clock again.
#
# On a GPU, `wl.perf_counter()` is Python's `time.perf_counter()`. Without one, that would time the
# emulator, so it reads a predicted clock instead. The predicted clock moves when the host would
# have had to wait, and leaves out the time of Python itself.


# %%
def obvious_timer(run):
    """The seconds that run() takes. Or are they?"""
    start = wl.perf_counter()
    run()
    return wl.perf_counter() - start


# %% [markdown]
# The timer takes a function with no arguments, and `lambda: square(x, y)` makes one. We give it the
# same job three times. In the first, the kernel is one that has never been launched. In the last,
# it gets NumPy arrays, which Numba also accepts.

# %%
# The emulator works out every element of a plain launch, so it gets a shorter vector.
LENGTH = 4 * SIZE**2 if wl.current_backend() == "gpu" else 2**20
x, y = np.ones(LENGTH, np.float32), np.zeros(LENGTH, np.float32)
x_device, y_device = cuda.to_device(x), cuda.to_device(y)
truth = wl.bench(square, x_device, y_device)


def report(label, seconds):
    print(f"{label:<28}{seconds * 1e6:>10,.0f} µs ({truth.kind})")


square_kernel = cuda.jit(square_kernel.py_func)  # The same kernel, as if you had just written it.
report("The first launch", obvious_timer(lambda: square(x_device, y_device)))
report("The second launch", obvious_timer(lambda: square(x_device, y_device)))
report("With NumPy arrays", obvious_timer(lambda: square(x, y)))
report("wl.bench", truth.seconds)

# %% [markdown]
# That is three answers for one job, and none of them is right. Each has a cause of its own, and you
# will mend them one at a time. The second is the strangest: how can a timer report *less* than the
# work takes?
#
# ## The idea: the host does not wait
#
# A launch does not run a kernel. It puts the kernel in a queue and returns at once, and the device
# works through that queue in order while your Python carries on. Launches are
# [*asynchronous*](../docs/glossary.md#asynchronous). That is good for speed, since the host can
# prepare the next job while the device does this one. But a stopwatch on the host then sees only
# how long it took to ask, which on the predicted clock is no time at all.

# %%
wl.diagram("two timelines")

# %% [markdown]
# `cuda.synchronize()` makes the host wait until the device has finished everything in its queue.
# `.copy_to_host()` waits too, which is why the squares above came out right without it. Forgetting
# to wait gave no wrong result and no error, only a time that was too good to be true.
#
# ## Build
#
# ### 1. When does the GPU win?
#
# First, one more use of your formula. Say that a CPU has no latency worth counting, and a GPU has
# some latency and a higher throughput. The CPU wins the small jobs and the GPU wins the large ones.
# At how many items do they tie? Do not round the answer.


# %%
def break_even(gpu_latency, cpu_throughput, gpu_throughput):
    # BEGIN SOLUTION
    return gpu_latency / (1 / cpu_throughput - 1 / gpu_throughput)
    # END SOLUTION


wl.check("measuring.break_even", break_even)

# %% [markdown] hints="measuring.break_even"
# How much time does the GPU save on each item? How much does it have to make up?
# ---
# An item takes `1 / cpu_throughput` seconds on one and `1 / gpu_throughput` on the other. They tie
# when the savings add up to the latency.
# ---
# `return gpu_latency / (1 / cpu_throughput - ...)`

# %% [markdown]
# ### 2. Wait for the device
#
# Copy the body of `obvious_timer`, and mend it so that it returns the seconds that the device
# spends on `run()`. Think about both ends. When your timer is called, the device may still be busy
# with something that was launched earlier.
#
# The check hands your timer some work whose true time it knows, and compares.


# %%
def waiting_timer(run):
    # BEGIN SOLUTION
    cuda.synchronize()
    start = wl.perf_counter()
    run()
    cuda.synchronize()
    return wl.perf_counter() - start
    # END SOLUTION


wl.check("measuring.wait", waiting_timer)

# %% [markdown] hints="measuring.wait"
# The clock is read twice. What should the device be doing at each of those moments?
# ---
# Nothing: its queue should be empty both times. That takes two calls of `cuda.synchronize()`.
# ---
# In order: `cuda.synchronize()`, `start = wl.perf_counter()`, `run()`, `cuda.synchronize()`, and
# return the difference.

# %% [markdown]
# ### 3. Warm up
#
# A GPU cannot run Python. At a kernel's first launch, Numba *compiles* it: it translates the
# function into the GPU's own instructions, and loads them onto the device. That happens once, and
# can take longer than thousands of launches. It is the first wrong answer above. (The predicted
# clock charges a fixed, assumed amount for it.)
#
# The cure is a [*warm-up*](../docs/glossary.md#warm-up): a run whose time you throw away. Write a
# timer that is right even if `run` has never been called. It can use your `waiting_timer`.


# %%
def warm_timer(run):
    # BEGIN SOLUTION
    run()
    return waiting_timer(run)
    # END SOLUTION


wl.check("measuring.warm_up", warm_timer)

# %% [markdown] hints="measuring.warm_up"
# Only the first call is slow. Does it have to be the one that you time?
# ---
# Call `run()` once before the clock starts. That launch is asynchronous too, so it must have
# finished before you time the next.
# ---
# `run()`, and then `return waiting_timer(run)`, which begins by waiting.

# %% [markdown]
# ### 4. Leave out the copies
#
# When a launch is given NumPy arrays, Numba copies each of them to the device, runs the kernel, and
# copies each of them back. The link between the two memories, [*PCIe*](../docs/glossary.md#pcie),
# is many times slower than the device's own memory. So the third wrong answer was mostly the time
# of four copies.
#
# This timer gets a function such as `square`, and two NumPy arrays. Return the seconds of
# `launch(x, y)` without any copies: move the arrays first, and time the launch on the device's
# arrays. It still needs a warm-up, so hand your `warm_timer` a `lambda`.


# %%
def kernel_timer(launch, x, y):
    # BEGIN SOLUTION
    x_device, y_device = cuda.to_device(x), cuda.to_device(y)
    return warm_timer(lambda: launch(x_device, y_device))
    # END SOLUTION


transfers_verdict = wl.check("measuring.transfers", kernel_timer)
transfers_verdict

# %% [markdown] hints="measuring.transfers"
# Which call puts an array on the device? It must come before the clock starts.
# ---
# Make device copies of both arrays with `cuda.to_device`. Then `warm_timer` can do the rest, if you
# give it a function with no arguments.
# ---
# `x_device, y_device = cuda.to_device(x), cuda.to_device(y)`, and then
# `return warm_timer(lambda: launch(...))`.

# %% [markdown]
# ### 5. Let the device hold the stopwatch
#
# Two smaller errors are left. The host takes a moment to notice that the device has finished, which
# matters when a kernel lasts only microseconds. And on a real machine no two runs are alike: now
# and then another program gets in the way, and one run takes far longer.
#
# For the first there are [*events*](../docs/glossary.md#event). An event is a marker that you put
# in the queue, and the device stamps it with the time when it gets there.
#
# ```python
# start, end = cuda.event(), cuda.event()
# start.record()  # joins the queue, as a launch does
# ...
# end.record()
# end.synchronize()  # waits until the device has stamped it
# milliseconds = start.elapsed_time(end)
# ```
#
# For the second, time several runs and take their *median*, the middle one. One wild run drags a
# mean along with it, and leaves the median where it was. Write a timer that warms up, times five
# runs with events, and returns their `statistics.median`, in seconds.


# %%
def event_timer(run):
    # BEGIN SOLUTION
    run()
    times = []
    for _ in range(5):
        start, end = cuda.event(), cuda.event()
        start.record()
        run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000)
    return statistics.median(times)
    # END SOLUTION


events_verdict = wl.check("measuring.events", event_timer)
events_verdict

# %% [markdown] hints="measuring.events"
# The lines above time one run, if `run()` takes the place of the dots. What goes around them?
# ---
# After one warm-up, loop five times and collect the times in a list. Events give milliseconds.
# ---
# ```python
# run()
# times = []
# for _ in range(5):
#     ...  # the lines above, with run() between the two records
#     times.append(milliseconds / 1000)
# return statistics.median(times)
# ```

# %% [markdown]
# ## Measure and explain
#
# Here are your timers on the real kernel, beside the course's.

# %%
if transfers_verdict.passed and events_verdict.passed:
    report("Your kernel_timer", kernel_timer(square, x, y))
    report("Your event_timer", event_timer(lambda: square(x_device, y_device)))
    report("wl.bench", truth.seconds)
else:
    print("This cell tries your timers once exercises 4 and 5 pass.")

# %% [markdown]
# They should now be close. `wl.bench` does what your last timer does, and two things more. A GPU
# keeps recently used data in a [*cache*](../docs/glossary.md#cache), a small memory that is faster
# than its main one, so a repeated run can find its input already there. Before each run, `wl.bench`
# pushes that data out. And on a real GPU it keeps the device busy until Python has queued the
# whole function. Your timers still count the time that Python takes to prepare the launch.
#
# So, is the GPU faster than the CPU? The next cell times NumPy on this machine, which is always a
# measurement. Then it times the GPU in two ways: the kernel alone, and the whole trip from a NumPy
# array to a NumPy array. Guess the order of the three before you run it.


# %%
def whole_trip():
    x_device.copy_to_device(x)
    square(x_device, y_device)
    y_device.copy_to_host(y)


if events_verdict.passed:
    cpu_seconds = min(timeit.repeat(lambda: np.multiply(x, x, out=y), number=1, repeat=10))
    print(f"NumPy, on this CPU: {cpu_seconds * 1e6:,.0f} µs (measured)\n")
    report("The GPU, kernel alone", truth.seconds)
    report("The GPU, with both copies", event_timer(whole_trip))
    cpu_throughput = LENGTH / cpu_seconds
    if cpu_throughput < throughput and (tie := break_even(latency, cpu_throughput, throughput)):
        print(f"\nBy your formula, the kernel alone wins from about {tie:,.0f} elements.")
else:
    print("This cell compares the CPU with the GPU once exercise 5 passes.")

# %% [markdown]
# Both of the GPU's times are honest, and they answer different questions. The kernel's time tells
# you whether your kernel is good, and it is the one that this course uses. The whole trip tells you
# whether to use the GPU at all. For one multiplication on each element, the copies cost far more
# than the work, and on most machines more than NumPy does.
#
# That is why real GPU programs move their data once, leave it on the device, and run one kernel
# after another on it. In lab 02 you write such kernels yourself, and find out what the square
# brackets in `square` mean.

# %%
summary = wl.summary("01")
summary

# %% [markdown]
# ## Go further
#
# Suppose that you copy a vector to the device, square it k times over, and copy it back. From the
# times above, work out the k at which the GPU ties with NumPy. Then test your answer with
# `event_timer`. Which of your numbers was a latency, in the sense of this lab, and which a
# throughput?
#
# - CuPy's [Performance Best Practices](https://docs.cupy.dev/en/latest/user_guide/performance.html)
#   shows the timer of another GPU library. See how much of it you recognise.
# - NVIDIA's CUDA Programming Guide introduces the host and the device in
#   [Programming
#   Model](https://docs.nvidia.com/cuda/cuda-programming-guide/01-introduction/programming-model.html).
#
# Next is [lab 02](02_first_kernels.ipynb), where you write kernels of your own.
