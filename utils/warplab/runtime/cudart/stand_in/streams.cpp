#include "forward.h"

// Set during a call from code that was built with --default-stream per-thread.
static thread_local int is_per_thread;
extern "C" void warplab_set_per_thread(int value) { is_per_thread = value; }
extern "C" int warplab_is_per_thread() { return is_per_thread; }

using Stream = cudaStream_t;
cudaError_t cudaStreamCreate(Stream* stream) FORWARD(stream)
cudaError_t cudaStreamCreateWithFlags(Stream* stream, unsigned flags) FORWARD(stream, flags)
cudaError_t cudaStreamCreateWithPriority(Stream* stream, unsigned flags, int priority)
    FORWARD(stream, flags, priority)
cudaError_t cudaStreamDestroy(Stream stream) FORWARD(stream)
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) FORWARD(least, greatest)
cudaError_t cudaStreamGetFlags(Stream stream, unsigned* flags) FORWARD(stream, flags)
cudaError_t cudaStreamGetPriority(Stream stream, int* priority) FORWARD(stream, priority)
extern "C" cudaError_t cudaStreamGetId(Stream stream, unsigned long long* id) FORWARD(stream, id)
extern "C" cudaError_t cudaStreamGetDevice(Stream stream, int* device) FORWARD(stream, device)
cudaError_t cudaStreamIsCapturing(Stream stream, cudaStreamCaptureStatus* status)
    FORWARD(stream, status)
cudaError_t cudaStreamSetAttribute(Stream stream, cudaStreamAttrID id, const cudaStreamAttrValue* value)
    FORWARD(stream, id, value)
cudaError_t cudaStreamGetAttribute(Stream stream, cudaStreamAttrID id, cudaStreamAttrValue* value)
    FORWARD(stream, id, value)
cudaError_t cudaStreamCopyAttributes(Stream to, Stream from) FORWARD(to, from)
cudaError_t cudaStreamSynchronize(Stream stream) FORWARD(stream)
cudaError_t cudaStreamQuery(Stream stream) FORWARD(stream)
cudaError_t cudaStreamWaitEvent(Stream stream, cudaEvent_t event, unsigned flags)
    FORWARD(stream, event, flags)
cudaError_t cudaLaunchHostFunc(Stream stream, cudaHostFn_t function, void* data)
    FORWARD(stream, function, data)
cudaError_t cudaStreamAddCallback(Stream stream, cudaStreamCallback_t function, void* data, unsigned flags)
    FORWARD(stream, function, data, flags)
cudaError_t cudaDeviceSynchronize() FORWARD()
extern "C" cudaError_t cudaThreadSynchronize() FORWARD()

cudaError_t cudaEventCreate(cudaEvent_t* event) FORWARD(event)
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) FORWARD(event, flags)
cudaError_t cudaEventDestroy(cudaEvent_t event) FORWARD(event)
cudaError_t cudaEventRecord(cudaEvent_t event, Stream stream) FORWARD(event, stream)
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, Stream stream, unsigned flags)
    FORWARD(event, stream, flags)
cudaError_t cudaEventQuery(cudaEvent_t event) FORWARD(event)
cudaError_t cudaEventSynchronize(cudaEvent_t event) FORWARD(event)
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return forward("cudaEventElapsedTime", milliseconds, start, end);
}
