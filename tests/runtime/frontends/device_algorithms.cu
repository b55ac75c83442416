// Thrust's and CUB's algorithms against the standard library's. Arguments: a size, and their names.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include <cub/device/device_histogram.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/functional.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform.h>

using Host = std::vector<int>;
using Device = thrust::device_vector<int>;
struct IsOdd { __host__ __device__ bool operator()(int x) const { return x & 1; } };
struct Triple { __host__ __device__ int operator()(int x) const { return 3 * x; } };
struct Above { __host__ __device__ bool operator()(int a, int b) const { return a > b; } };

int* raw(Device& vector) { return thrust::raw_pointer_cast(vector.data()); }

// CUB's algorithms are called twice: for the size of their scratch memory, and to run.
template <class Call> void twice(Call call) {
    size_t bytes = 0;
    void* scratch = nullptr;
    call(scratch, bytes);
    cudaMalloc(&scratch, bytes);
    call(scratch, bytes);
    cudaFree(scratch);
}

bool is_right(const std::string& name, int n) {
    Host in(n), want(n);
    for (int i = 0; i < n; i++) in[i] = i * 2654435761u >> 22;
    Device x(in.begin(), in.end()), y(n), count(1);
    if (name == "transform") {
        std::transform(in.begin(), in.end(), want.begin(), Triple());
        thrust::transform(x.begin(), x.end(), y.begin(), Triple());
    } else if (name == "reduce") {
        want[0] = want[1] = std::accumulate(in.begin(), in.end(), 0);
        twice([&](void* s, size_t& b) { cub::DeviceReduce::Sum(s, b, raw(x), raw(y), n); });
        y[1] = thrust::reduce(x.begin(), x.end());
    } else if (name == "scan") {
        std::partial_sum(in.begin(), in.end(), want.begin());
        thrust::inclusive_scan(x.begin(), x.end(), y.begin());
    } else if (name == "radix_sort") {
        want = in, y = x;
        std::sort(want.begin(), want.end());
        thrust::sort(y.begin(), y.end());
    } else if (name == "merge_sort") {
        want = in, y = x;
        std::sort(want.begin(), want.end(), Above());
        thrust::sort(y.begin(), y.end(), Above());
    } else if (name == "select") {
        want.erase(std::copy_if(in.begin(), in.end(), want.begin(), IsOdd()), want.end());
        twice([&](void* s, size_t& b) {
            cub::DeviceSelect::If(s, b, raw(x), raw(y), raw(count), n, IsOdd());
        });
        y.resize(count[0]);
    } else if (name == "histogram") {
        for (int value : in) want[value / 16]++;
        twice([&](void* s, size_t& b) {
            cub::DeviceHistogram::HistogramEven(s, b, raw(x), raw(y), 65, 0, 1024, n);
        });
    }
    Host got(y.size());
    thrust::copy(y.begin(), y.end(), got.begin());
    return got == want && got != Host(n) && cudaDeviceSynchronize() == cudaSuccess;
}

int main(int count, char** words) {
    for (int i = 2; i < count; i++)
        printf("%s %s\n", words[i], is_right(words[i], atoi(words[1])) ? "right" : "WRONG");
}
