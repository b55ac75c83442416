// How the stand-in's functions reach Python. They are compiled against NVIDIA's own declarations,
// so a wrong signature or a struct that differs between releases cannot go unnoticed.
#pragma once
#include <cstdint>
#include <cuda_runtime_api.h>

extern "C" int (*warplab_handler)(const char* name, const int64_t* words, int count);

// Each argument is an integer or a pointer. Pass a struct field by field.
template <class... Arguments>
cudaError_t forward(const char* name, Arguments... arguments) {
    const int64_t words[] = {(int64_t)arguments..., 0};
    return (cudaError_t)warplab_handler(name, words, sizeof...(arguments));
}

#define FORWARD(...) { return forward(__func__, ##__VA_ARGS__); }
#define XYZ(sides) sides.x, sides.y, sides.z
