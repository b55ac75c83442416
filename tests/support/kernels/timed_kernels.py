"""Sampled profiles of a few lines of CUDA C++ on large arrays."""

import numpy as np
from numba import cuda

import warplab as wl

ELEMENTS = 2**24


def profile(body, blocks=ELEMENTS // 256, threads=256, name="kernel", gpu=None, shared=0, runs=1):
    source = f"""extern "C" __global__ void {name}(const float* x, float* y, int turns) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        {body}
    }}"""
    kernel = wl.RawKernel(source, name)
    arrays = [cuda.device_array(ELEMENTS, np.float32) for _ in "xy"]

    def launch(x, y):
        for _ in range(runs):
            kernel((blocks,), (threads,), (x, y, 512), shared_mem=shared)

    return wl.profile(launch, *arrays, gpu=gpu, sample=True)


def bench(*arguments, **options):
    return profile(*arguments, **options).predicted


def repeat(type_, update):
    return f"{type_} v = x[i]; for (int turn = 0; turn < turns; ++turn) v = {update}; y[i] = v;"
