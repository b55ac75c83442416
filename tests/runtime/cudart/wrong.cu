// One mistake in each case, which argv[1] chooses.
#include <cuda.h>
#include <cassert>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#define CASE(name) if (chosen == #name)
constexpr auto UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost;
__constant__ float weights[3];
float global_buffer[10];

template <class T> __global__ void fill(int n, T* values) { values[threadIdx.x] = n; }
__global__ void fill(float* first, float* second) { second[threadIdx.x] = first[threadIdx.x]; }
__global__ void follow(float** rows) { rows[0][0] = 1; }
__global__ void insist(int n) { assert(threadIdx.x < n); }
__global__ void greet() { printf(" kernel"); }
extern "C" __global__ void plain(const float4* __restrict__ in, float4* out) { *out = in[25]; }
int recurse(int n) { volatile char pad[4096] = {}; return n ? recurse(n + 1) + pad[0] : 0; }

int main(int count, char** words) {
    std::string chosen = words[1];
    float *host = (float*)calloc(100, 4), *device, *managed, *pinned, on_stack[100];
    cudaStream_t stream;
    cudaMalloc(&device, 400);
    cudaMemset(device, 0, 400);
    cudaMallocManaged(&managed, 400);
    cudaMallocHost(&pinned, 400);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    printf("begun");

    CASE(past_the_end) fill<<<1, 101>>>(1, device);
    CASE(overloaded) fill<<<1, 100>>>(device + 10, managed);
    CASE(not_mangled) plain<<<1, 1>>>((float4*)device, (float4*)managed);
    CASE(host_pointer) fill<<<1, 100>>>(device, host);
    CASE(null_pointer) fill<<<1, 100>>>(1, (double*)0);
    CASE(symbol_as_pointer) fill<<<1, 3>>>(1, weights);
    CASE(nested_host_pointer) { *(float**)managed = host; follow<<<1, 1>>>((float**)managed); }
    CASE(kernel_after_free) { cudaFree(device); fill<<<1, 100>>>(1, device); }

    CASE(read_device) return device[3];
    CASE(write_late_device) { for (int i = 0; i < 300; i++) cudaMalloc(&device, 4); *device = 1; }
    CASE(read_freed_managed) { cudaFree(managed); return *managed; }
    CASE(read_early) { fill<<<1, 100>>>(1, managed); return managed[5]; }
    CASE(write_early) { cudaMemcpyAsync(device, pinned, 400, UP); *pinned = 1; }
    CASE(non_blocking) { fill<<<1, 100, 0, stream>>>(1, managed); cudaMemcpy(host, managed, 4, DOWN); }

    CASE(long_copy) cudaMemcpy(device + 1, host, 400, UP);
    CASE(direction) cudaMemcpy(host, device, 400, UP);
    CASE(ampersand) cudaMemcpy(&device, host, 400, UP);
    CASE(short_malloc) cudaMemcpy(malloc(100), device, 400, DOWN);
    CASE(short_vector) cudaMemcpy(device, std::vector<float>(99).data(), 400, UP);
    CASE(short_global) cudaMemcpy(global_buffer, device, 400, DOWN);
    CASE(short_stack) { cudaMalloc(&device, 40000); cudaMemcpy(on_stack, device, 40000, DOWN); }
    CASE(long_symbol) cudaMemcpyToSymbol(weights, host, 16);
    CASE(no_symbol) cudaMemcpyToSymbol(device, host, 4);
    CASE(double_free) { cudaFree(device); cudaFree(device); }
    CASE(plain_free) free(managed);
    CASE(wrong_free) cudaFree(pinned);
    CASE(destroyed) { cudaStreamDestroy(stream); fill<<<1, 1, 0, stream>>>(1, device); }

    CASE(unchecked) { fill<<<0, 100>>>(1, device); return cudaDeviceSynchronize(); }
    CASE(unchecked_then_crash) { fill<<<0, 100>>>(1, managed); assert(*managed == 1); }
    CASE(checked) { fill<<<0, 100>>>(1, device); return cudaGetLastError(); }
    CASE(unchecked_assert) { insist<<<1, 8>>>(5); cudaDeviceSynchronize(); }
    CASE(checked_assert) { insist<<<1, 8>>>(5); puts(cudaGetErrorName(cudaDeviceSynchronize())); }
    CASE(prints) { greet<<<1, 1>>>(); printf(" host"); cudaDeviceSynchronize(); greet<<<1, 1>>>(); }
    CASE(stopwatch) { clock(); greet<<<1, 1>>>(); std::chrono::steady_clock::now(); }
    CASE(graph) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    CASE(driver) { CUdeviceptr pointer; cuMemAlloc(&pointer, 4); }

    CASE(null_on_host) return *(volatile int*)0;
    CASE(divide) return count / (count - 2);
    CASE(abort) assert(count == 1);
    CASE(recursion) return recurse(1);
}
