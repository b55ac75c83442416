// The parts of c10::cuda and at::cuda that extensions use, for one emulated GPU.
// PyTorch's own need libc10_cuda, and its CPU build does not have that library.
#pragma once
#include <c10/core/DeviceGuard.h>
#include <c10/core/Stream.h>
#include <c10/util/Exception.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <optional>
#include <warplab_hooks.h>

#define C10_CUDA_CHECK(call)                                                       \
    do {                                                                           \
        const cudaError_t warplab_status = (call);                                 \
        if (warplab_status != cudaSuccess) {                                       \
            cudaGetLastError();                                                    \
            TORCH_CHECK(false, "CUDA error: ", cudaGetErrorString(warplab_status)); \
        }                                                                          \
    } while (0)
#define C10_CUDA_CHECK_WARN(call) \
    do { if ((call) != cudaSuccess) TORCH_WARN("CUDA warning: ", cudaGetErrorString(cudaGetLastError())); } while (0)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define C10_CUDA_ERROR_HANDLED(call) call
#define C10_CUDA_IGNORE_ERROR(call) do { if ((call) != cudaSuccess) cudaGetLastError(); } while (0)
#define C10_CUDA_CLEAR_ERROR() (void)cudaGetLastError()
#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
#define TORCH_CUDABLAS_CHECK(call) \
    do { const int warplab_status = (call); TORCH_CHECK(!warplab_status, "CUDA error: cuBLAS gave status ", warplab_status); } while (0)

namespace c10::cuda {

inline DeviceIndex device_count() noexcept { return 1; }
inline DeviceIndex current_device() { return 0; }
inline void set_device(DeviceIndex index) { TORCH_CHECK(index <= 0, "CUDA error: invalid device ordinal"); }
inline void device_synchronize() { C10_CUDA_CHECK(cudaDeviceSynchronize()); }

class CUDAStream {
public:
    explicit CUDAStream(cudaStream_t handle) : handle_(handle) {}
    operator cudaStream_t() const { return handle_; }
    cudaStream_t stream() const { return handle_; }
    StreamId id() const { return (StreamId)handle_; }
    DeviceIndex device_index() const { return 0; }
    Device device() const { return Device(kCUDA); }
    bool query() const { return cudaStreamQuery(handle_) == cudaSuccess; }
    void synchronize() const { C10_CUDA_CHECK(cudaStreamSynchronize(handle_)); }
    bool operator==(const CUDAStream& other) const { return handle_ == other.handle_; }

private:
    cudaStream_t handle_;
};

inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return CUDAStream(nullptr); }
inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) {
    return CUDAStream((cudaStream_t)warplab::ask("current_stream", {}));
}

// With one GPU there is nothing to switch, so a guard only checks its argument.
struct CUDAGuard {
    explicit CUDAGuard(DeviceIndex index) { set_index(index); }
    explicit CUDAGuard(Device device) { set_device(device); }
    CUDAGuard(const CUDAGuard&) = delete;
    void set_index(DeviceIndex index) { cuda::set_device(index); }
    void set_device(Device device) {
        TORCH_CHECK(device.is_cuda(), "CUDAGuard needs a cuda device, and is given ", device);
    }
    void reset_device(Device device) { set_device(device); }
    Device original_device() const { return Device(kCUDA); }
    Device current_device() const { return Device(kCUDA); }
};

struct OptionalCUDAGuard : CUDAGuard {
    OptionalCUDAGuard() : CUDAGuard(0) {}
    explicit OptionalCUDAGuard(std::optional<Device> device) : CUDAGuard(device.value_or(kCUDA)) {}
    explicit OptionalCUDAGuard(std::optional<DeviceIndex> index) : CUDAGuard(index.value_or(0)) {}
    void reset() {}
};

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;
inline bool is_available() { return true; }
inline int64_t getNumGPUs() { return 1; }
inline int warp_size() { return 32; }
// Asked anew each time, since wl.setup() may have chosen another GPU.
inline cudaDeviceProp* getDeviceProperties(DeviceIndex index) {
    static cudaDeviceProp properties;
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index < 0 ? 0 : index));
    return &properties;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
inline cublasHandle_t getCurrentCUDABlasHandle() {
    static cublasHandle_t handle = nullptr;
    if (!handle) TORCH_CUDABLAS_CHECK(cublasCreate(&handle));
    TORCH_CUDABLAS_CHECK(cublasSetStream(handle, getCurrentCUDAStream()));
    return handle;
}

}  // namespace at::cuda
