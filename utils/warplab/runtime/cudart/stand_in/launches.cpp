// What nvcc's generated code calls: it registers each kernel before main, and launches it.
#include <vector>
#include "forward.h"

namespace {
struct Configuration { dim3 grid, block; size_t shared; cudaStream_t stream; };
thread_local std::vector<Configuration> configurations;
struct FatbinWrapper { int magic, version; const void* data; };
}

extern "C" {
int (*warplab_handler)(const char*, const int64_t*, int);

void** __cudaRegisterFatBinary(void* wrapper) {
    forward(__func__, wrapper, static_cast<FatbinWrapper*>(wrapper)->data);
    return static_cast<void**>(wrapper);
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterFunction(void** module, const char* stub, char*, const char* entry, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
    forward(__func__, module, stub, entry);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    configurations.push_back({grid, block, shared, stream});
    return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void* stream) {
    Configuration last = configurations.back();
    configurations.pop_back();
    *grid = last.grid, *block = last.block, *shared = last.shared;
    *static_cast<cudaStream_t*>(stream) = last.stream;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t stream)
    FORWARD(stub, XYZ(grid), XYZ(block), arguments, shared, stream)
cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
    *kernel = (cudaKernel_t)stub;
    return cudaSuccess;
}
cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}
cudaError_t cudaDeviceSynchronize() FORWARD()
}
