// One extension with many cases, because each build takes seconds.
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cassert>
#include <cuda_fp16.h>

#define CHECK_INPUT(x)                                          \
    TORCH_CHECK(x.is_cuda(), #x " must be a CUDA tensor");      \
    TORCH_CHECK(x.is_contiguous(), #x " must be contiguous")
#define DEVICE __device__ __forceinline__

constexpr int THREADS = 32;
struct Pair { int count; const float* left; const float* right; };
using Matrix = torch::PackedTensorAccessor32<float, 2, torch::RestrictPtrTraits>;

__host__ __device__ int blocks_for(int n) { return (n + THREADS - 1) / THREADS; }
DEVICE int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

namespace {
template <typename T>
__global__ void scale_kernel(const T* __restrict__ x, T* y, int n) {
    int i = thread_index();
    if (i < n) y[i] = x[i] * T(FACTOR);
}
}

static __global__ void copy_kernel(const float* from, float* to) {
    to[threadIdx.x] = from[threadIdx.x];
}

__global__ void __launch_bounds__(THREADS) transpose_kernel(Matrix a, Matrix b) {
    b[threadIdx.x][blockIdx.x] = a[blockIdx.x][threadIdx.x];
}

__global__ void add_kernel(Pair pair, float* sum) {
    int i = thread_index();
    if (i < pair.count) atomicAdd(&sum[i], pair.left[i] + pair.right[i]);
}

__global__ void assert_kernel(const float* x) { assert(x[0] < 0); }

torch::Tensor scale(torch::Tensor x) {
    CHECK_INPUT(x);
    const at::cuda::OptionalCUDAGuard guard(device_of(x));
    auto y = torch::empty(x.sizes(), x.options());
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "scale", [&] {
        scale_kernel<scalar_t><<<blocks_for(x.numel()), THREADS, 0, at::cuda::getCurrentCUDAStream()>>>(
            x.const_data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), x.numel());
        C10_CUDA_KERNEL_LAUNCH_CHECK();
    });
    return y;
}

void copy(torch::Tensor from, torch::Tensor to, int threads, bool checks) {
    copy_kernel<<<1, threads>>>(from.data_ptr<float>(), (float*)to.data_ptr());
    if (checks) AT_CUDA_CHECK(cudaGetLastError());
}

torch::Tensor transpose(torch::Tensor a, int columns) {
    auto b = torch::empty({columns, a.size(0)}, torch::kCUDA);
    transpose_kernel<<<a.size(0), columns>>>(a.packed_accessor32<float, 2, torch::RestrictPtrTraits>(),
                                             b.packed_accessor32<float, 2, torch::RestrictPtrTraits>());
    return b;
}

torch::Tensor add_and_square(torch::Tensor a, bool clears) {
    auto steps = torch::arange(a.numel(), torch::kFloat).to(a.device());
    auto sum = torch::empty_like(a);
    if (clears) C10_CUDA_CHECK(cudaMemsetAsync(sum.data_ptr(), 0, sum.nbytes()));
    Pair pair = {(int)a.numel(), a.data_ptr<float>(), steps.data_ptr<float>()};
    add_kernel<<<1, min(THREADS, pair.count)>>>(pair, sum.data_ptr<float>());
    return sum * sum;
}

torch::Tensor through_scratch(torch::Tensor x) {
    float* scratch;
    auto on_host = torch::empty(x.sizes());
    C10_CUDA_CHECK(cudaMalloc(&scratch, x.nbytes()));
    copy_kernel<<<1, x.numel()>>>(x.data_ptr<float>(), scratch);
    C10_CUDA_CHECK(cudaMemcpy(on_host.data_ptr(), scratch, x.nbytes(), cudaMemcpyDeviceToHost));
    cudaFree(scratch);
    return on_host;
}

py::tuple describe(torch::Tensor x) {
    c10::DeviceGuard guard(x.device());
    return py::make_tuple(x.device().is_cuda(), x.device().type() == at::DeviceType::CUDA,
                          x.device() == torch::Device("cuda:0"), x.is_cpu(), x.get_device(), x.cpu(),
                          at::cuda::getCurrentDeviceProperties()->multiProcessorCount);
}

struct Scale : torch::autograd::Function<Scale> {
    static torch::Tensor forward(torch::autograd::AutogradContext*, torch::Tensor x) { return scale(x); }
    static torch::autograd::tensor_list backward(torch::autograd::AutogradContext*,
                                                 torch::autograd::tensor_list gradients) {
        return {scale(gradients[0].contiguous())};
    }
};

int64_t recurse(int64_t depth) { return recurse(depth + 1) + 1; }

int64_t go_wrong(torch::Tensor x, std::string how) {
    int zero = x.numel() < 0, *nowhere = nullptr;
    if (how == "null") return *nowhere;
    if (how == "divide") return x.numel() / zero;
    if (how == "recurse") return recurse(0);
    if (how == "exit") exit(3);
    if (how == "assert") assert(zero == 1);
    if (how == "type") x.data_ptr<double>();
    if (how == "kernel") assert_kernel<<<1, 1>>>(x.data_ptr<float>());
    return 0;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("scale", &scale);
    m.def("copy", &copy);
    m.def("transpose", &transpose);
    m.def("add_and_square", &add_and_square);
    m.def("through_scratch", &through_scratch);
    m.def("describe", &describe);
    m.def("differentiable", [](torch::Tensor x) { return Scale::apply(x); });
    m.def("go_wrong", &go_wrong, py::call_guard<py::gil_scoped_release>());
}

TORCH_LIBRARY(cases, m) {
    m.def("scale(Tensor x) -> Tensor");
    m.def("go_wrong(Tensor x, str how) -> int");
}
TORCH_LIBRARY_IMPL(cases, CUDA, m) {
    m.impl("scale", &scale);
    m.impl("go_wrong", &go_wrong);
}
TORCH_LIBRARY_IMPL(cases, CPU, m) {
    m.impl("scale", [](torch::Tensor x) { return -x; });
}
