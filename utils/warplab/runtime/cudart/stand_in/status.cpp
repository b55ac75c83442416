#include "forward.h"

static const char* describe(const char* function, cudaError_t error) {
    const char* text = "";
    forward(function, &text, error);
    return text;
}

const char* cudaGetErrorString(cudaError_t error) { return describe(__func__, error); }
const char* cudaGetErrorName(cudaError_t error) { return describe(__func__, error); }
cudaError_t cudaGetLastError() FORWARD()
cudaError_t cudaPeekAtLastError() FORWARD()
