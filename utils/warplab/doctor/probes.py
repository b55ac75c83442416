"""Use the compilers, the backend and the timer as a lab does. `isolation` runs these in order."""

import os
import shutil
import sys
import tempfile
from importlib.util import find_spec
from typing import Any

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib
from numba import cuda

from warplab.compiler import toolkit
from warplab.compiler.cache import cache_folder
from warplab.doctor import diagnoses
from warplab.doctor.findings import Finding
from warplab.doctor.storage import judge_cache
from warplab.errors import CompileError, LaunchError
from warplab.numba_bridge.compatibility import small_grids_allowed
from warplab.runtime.backend import current, start, torch_device
from warplab.runtime.cuda_cpp.raw_kernel import RawKernel
from warplab.runtime.real_gpu.probe import NoGPU, try_gpu
from warplab.runtime.real_gpu.why_unusable import Reason, this_machine
from warplab.runtime.timing.profiling import bench, profile

SIZE = 100
MANY_BLOCKS = 2**22
"""Of `keep_busy`: 7e10 multiply-adds, which take the fastest GPUs over a millisecond."""

# The headers are there to show that they are found.
_SQUARE = """
#include <cuda_fp16.h>
#include <mma.h>

extern "C" __global__ void square(const int* x, int* y, int* architecture, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * x[i];
#ifdef __CUDA_ARCH__
    if (i == 0) *architecture = __CUDA_ARCH__ / 10;
#endif
}
"""
_KEEP_BUSY = """
extern "C" __global__ void keep_busy(float* result, float factor) {
    float value = threadIdx.x;
    #pragma unroll
    for (int step = 0; step < 64; step++) value = value * factor + 1.0f;
    if (value < 0) *result = value;
}
"""


def _square(x: Any, y: Any) -> None:
    i = cuda.grid(1)
    if i < x.size:
        y[i] = x[i] * x[i]


def cache() -> list[Finding]:
    """The later probes get an empty one: it makes them compile, and leaves the real one alone."""
    folder = cache_folder()
    os.environ["WARPLAB_CACHE"] = tempfile.mkdtemp()
    return [judge_cache(folder)]


def compilers() -> list[Finding]:
    names = ("nvrtc", "nvJitLink", "nvvm")
    paths = {name: load_nvidia_dynamic_lib(name).abs_path or "" for name in names}
    homes = tuple(os.path.join(entry, "nvidia") for entry in sys.path)
    if os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
        homes += (sys.prefix,)
    outside = {name: path for name, path in paths.items() if not path.startswith(homes)}
    return [diagnoses.judge_compilers(*toolkit.versions(), toolkit.architectures(), outside)]


def backend() -> list[Finding]:
    asked = os.environ.get("WARPLAB_BACKEND", "").strip().lower()
    machine, reason = this_machine(), None
    if asked == "emulator":
        # The GPU is left alone, since this is the way round one that hangs.
        reason = Reason("WARPLAB_BACKEND asks for the emulator", "unset it to try a GPU")
    else:
        try:
            try_gpu()
        except NoGPU as problem:
            reason = problem.reason
    driver = diagnoses.judge_driver(machine, reason)
    try:
        line = start()
    except (ValueError, OSError, CompileError) as error:
        cure = "Correct WARPLAB_BACKEND and WARPLAB_GPU, or unset them."
        return [driver, Finding("FAIL", "Backend", f"wl.setup() fails: {error}", cure)]
    return [driver, diagnoses.judge_backend(line, asked, machine, reason)]


def _arrays() -> tuple[Any, Any]:
    return cuda.to_device(np.arange(SIZE, dtype=np.int32)), cuda.to_device(np.zeros(SIZE, np.int32))


def _wrong_values(y: Any) -> int:
    return int((y.copy_to_host() != np.arange(SIZE) ** 2).sum())


def numba_kernel() -> list[Finding]:
    x, y = _arrays()
    with small_grids_allowed():
        cuda.jit(_square)[2, 64](x, y)
    capability = current().gpu.compute_capability
    return [diagnoses.judge_result("Numba", _wrong_values(y), None, capability)]


def _square_in_cpp(x: Any, y: Any, architecture: Any, shared_bytes: int = 0) -> None:
    arguments = (x, y, architecture, np.int32(SIZE))
    RawKernel(_SQUARE, "square")((2,), (64,), arguments, shared_mem=shared_bytes)


def cpp_kernel() -> list[Finding]:
    (x, y), architecture = _arrays(), np.zeros(1, np.int32)
    _square_in_cpp(x, y, architecture)
    built_for, capability = int(architecture[0]), current().gpu.compute_capability
    return [diagnoses.judge_result("CUDA C++", _wrong_values(y), built_for, capability)]


def bad_launch() -> list[Finding]:
    try:
        _square_in_cpp(*_arrays(), np.zeros(1, np.int32), shared_bytes=2**20)
    except LaunchError:
        text = "A launch that asks for too much shared memory raises LaunchError, as it should."
        return [Finding("ok", "Bad launch", text)]
    text = "A launch that cannot run raised nothing, so a kernel could fail silently."
    return [Finding("FAIL", "Bad launch", text, "Please report this.")]


def _keep_busy(result: Any, blocks: int) -> None:
    RawKernel(_KEEP_BUSY, "keep_busy")((blocks,), (256,), (result, np.float32(0.5)))


def counters() -> list[Finding]:
    counted = profile(_keep_busy, cuda.to_device(np.zeros(1, np.float32)), 1).counters
    if (flops := counted["fp32_flops"]) < 2 * 64 * 256:
        text = f"wl.profile counted {flops} FLOPs in a kernel that does {2 * 64 * 256}."
        return [Finding("FAIL", "Counters", text, "Please report this.")]
    return [Finding("ok", "Counters", "wl.profile reads a kernel's machine code and counts it.")]


def timer() -> list[Finding]:
    result = cuda.to_device(np.zeros(1, np.float32))
    short, long = (bench(_keep_busy, result, blocks) for blocks in (1, MANY_BLOCKS))
    return [diagnoses.judge_timer(current().backend, short, long)]


def later_labs() -> list[Finding]:
    if current().is_emulated:
        return []
    torch_lacks_gpu = bool(find_spec("torch")) and torch_device().type != "cuda"
    has_c_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    return diagnoses.judge_later_labs(torch_lacks_gpu, has_c_compiler)
