// What nvcc gives host code without being asked, for the half of a source that g++ compiles.
#pragma once
#include <cuda_runtime.h>
#include <math.h>
#include <stdlib.h>

extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0,
                                                cudaStream_t stream = 0);

#define WARPLAB_MIN_MAX(T)                           \
    static inline T min(T a, T b) { return b < a || a != a ? b : a; } \
    static inline T max(T a, T b) { return b > a || a != a ? b : a; }
WARPLAB_MIN_MAX(int)
WARPLAB_MIN_MAX(unsigned)
WARPLAB_MIN_MAX(long)
WARPLAB_MIN_MAX(unsigned long)
WARPLAB_MIN_MAX(long long)
WARPLAB_MIN_MAX(unsigned long long)
WARPLAB_MIN_MAX(float)
WARPLAB_MIN_MAX(double)
