// What missing_functions.py defines a function with. Each stays inside the program that needs it.
#pragma once
#include "forward.h"

#define HIDDEN __attribute__((visibility("hidden")))

// The label gives it its name, since CUDA's header may declare that with other parameters.
#define REFUSED(symbol, name) \
    HIDDEN int refused_##symbol() asm(#symbol); \
    int refused_##symbol() { return forward("warplabRefuse", #name); }

extern "C" cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t);
extern "C" void warplab_set_per_thread(int);

template <class Type, Type function> struct PerThread;
template <class... Arguments, cudaError_t (*function)(Arguments...)>
struct HIDDEN PerThread<cudaError_t (*)(Arguments...), function> {
    static cudaError_t call(Arguments... arguments) {
        warplab_set_per_thread(1);
        cudaError_t status = function(arguments...);
        warplab_set_per_thread(0);
        return status;
    }
};

// An indirect function, so that its parameters need not be spelled out.
#define PER_THREAD(symbol, name) \
    extern "C" HIDDEN void* resolve_##symbol() { \
        return (void*)PerThread<decltype(&name), name>::call; \
    } \
    extern "C" HIDDEN void symbol() __attribute__((ifunc("resolve_" #symbol)));
