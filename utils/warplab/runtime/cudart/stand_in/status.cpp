#include "forward.h"

cudaError_t cudaGetLastError() FORWARD()
cudaError_t cudaPeekAtLastError() FORWARD()
const char* cudaGetErrorString(cudaError_t error) {
    const char* text = nullptr;
    forward(__func__, &text, error);
    return text;
}
