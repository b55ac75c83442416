#include "forward.h"

cudaError_t cudaMalloc(void** pointer, size_t size) FORWARD(pointer, size)
cudaError_t cudaFree(void* pointer) FORWARD(pointer)
cudaError_t cudaMemset(void* to, int value, size_t size) FORWARD(to, value, size)
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind)
    FORWARD(to, from, size, kind)
