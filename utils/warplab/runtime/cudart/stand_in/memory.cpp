#include "forward.h"

using Stream = cudaStream_t;
cudaError_t cudaMalloc(void** pointer, size_t size) FORWARD(pointer, size)
cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height)
    FORWARD(pointer, pitch, width, height)
cudaError_t cudaMalloc3D(cudaPitchedPtr* result, cudaExtent box) {
    result->xsize = box.width, result->ysize = box.height;
    return forward(__func__, &result->ptr, &result->pitch, box.width, box.height * box.depth);
}
cudaError_t cudaMallocManaged(void** pointer, size_t size, unsigned flags) FORWARD(pointer, size, flags)
cudaError_t cudaMallocHost(void** pointer, size_t size) FORWARD(pointer, size)
cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned flags) FORWARD(pointer, size, flags)
cudaError_t cudaFree(void* pointer) FORWARD(pointer)
cudaError_t cudaFreeHost(void* pointer) FORWARD(pointer)
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) FORWARD(free, total)

cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned flags) FORWARD(pointer, size, flags)
cudaError_t cudaHostUnregister(void* pointer) FORWARD(pointer)
cudaError_t cudaHostGetDevicePointer(void** result, void* pointer, unsigned flags)
    FORWARD(result, pointer, flags)
cudaError_t cudaHostGetFlags(unsigned* flags, void* pointer) FORWARD(flags, pointer)
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* a, const void* pointer)
    FORWARD(pointer, &a->type, &a->device, &a->devicePointer, &a->hostPointer)

cudaError_t cudaMallocAsync(void** pointer, size_t size, Stream stream) FORWARD(pointer, size, stream)
cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t size, cudaMemPool_t pool, Stream stream)
    FORWARD(pointer, size, stream, pool)
cudaError_t cudaFreeAsync(void* pointer, Stream stream) FORWARD(pointer, stream)
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) FORWARD(pool, device)
cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) FORWARD(pool, device)
cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) FORWARD(device, pool)
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* p) {
    bool is_plain = !p->handleTypes && p->allocType == cudaMemAllocationTypePinned &&
                    p->location.type == cudaMemLocationTypeDevice;
#if CUDART_VERSION >= 12020
    return forward(__func__, pool, is_plain, p->location.id, p->maxSize);
#else
    return forward(__func__, pool, is_plain, p->location.id, 0);
#endif
}
cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) FORWARD(pool)
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t) FORWARD(pool)
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr id, void* value)
    FORWARD(pool, id, value)
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr id, void* value)
    FORWARD(pool, id, value)

// CUDA 13 gave the plain names to the forms that CUDA 12 calls _v2.
#if CUDART_VERSION < 13000
cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t size, int device, Stream stream)
    FORWARD(pointer, size, device, stream)
cudaError_t cudaMemAdvise(const void* pointer, size_t size, cudaMemoryAdvise advice, int device)
    FORWARD(pointer, size, advice, device)
#define LOCATED(name) extern "C" cudaError_t name##_v2
#else
#define LOCATED(name) cudaError_t name
#endif
static int place(cudaMemLocation at) { return at.type == cudaMemLocationTypeDevice ? at.id : cudaCpuDeviceId; }
LOCATED(cudaMemPrefetchAsync)(const void* pointer, size_t size, cudaMemLocation at, unsigned, Stream stream) {
    return forward("cudaMemPrefetchAsync", pointer, size, place(at), stream);
}
LOCATED(cudaMemAdvise)(const void* pointer, size_t size, cudaMemoryAdvise advice, cudaMemLocation at) {
    return forward("cudaMemAdvise", pointer, size, advice, place(at));
}
cudaError_t cudaMemRangeGetAttribute(void* result, size_t room, cudaMemRangeAttribute id,
                                     const void* pointer, size_t size)
    FORWARD(result, room, id, pointer, size)
cudaError_t cudaStreamAttachMemAsync(Stream stream, void* pointer, size_t size, unsigned)
    FORWARD(stream, pointer, size)

using Kind = cudaMemcpyKind;
#define BOX(box) box.width, box.height, box.depth
#define CORNER(base, at) base.ptr, base.pitch, base.ysize, XYZ(at)
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, Kind kind) FORWARD(to, from, size, kind)
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, Kind kind, Stream stream)
    FORWARD(to, from, size, kind, stream)
cudaError_t cudaMemcpyPeer(void* to, int to_gpu, const void* from, int from_gpu, size_t size)
    FORWARD(0, to, from, size, to_gpu, from_gpu)
cudaError_t cudaMemcpyPeerAsync(void* to, int to_gpu, const void* from, int from_gpu, size_t size,
                                Stream stream)
    FORWARD(stream, to, from, size, to_gpu, from_gpu)
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, Kind kind)
    FORWARD(0, to, to_pitch, from, from_pitch, width, height, kind)
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, Kind kind, Stream stream)
    FORWARD(stream, to, to_pitch, from, from_pitch, width, height, kind)

static cudaError_t copy_3d(const char* name, const cudaMemcpy3DParms* p, Stream stream) {
    return forward(name, stream, p->kind, p->dstArray, p->srcArray, BOX(p->extent), CORNER(p->dstPtr, p->dstPos),
                   CORNER(p->srcPtr, p->srcPos));
}
cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* p) { return copy_3d(__func__, p, 0); }
cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* p, Stream stream) { return copy_3d(__func__, p, stream); }

cudaError_t cudaMemset(void* to, int value, size_t size) FORWARD(0, value, to, 0, 0, size)
cudaError_t cudaMemsetAsync(void* to, int value, size_t size, Stream stream)
    FORWARD(stream, value, to, 0, 0, size)
cudaError_t cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t height)
    FORWARD(0, value, to, pitch, 0, width, height)
cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height, Stream stream)
    FORWARD(stream, value, to, pitch, 0, width, height)
cudaError_t cudaMemset3D(cudaPitchedPtr to, int value, cudaExtent box)
    FORWARD(0, value, to.ptr, to.pitch, to.ysize, BOX(box))
cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int value, cudaExtent box, Stream stream)
    FORWARD(stream, value, to.ptr, to.pitch, to.ysize, BOX(box))

extern "C" void __cudaRegisterVar(void** module, char* variable, char*, const char* name, int, size_t, int, int) {
    forward(__func__, module, variable, name);
}
extern "C" void __cudaRegisterManagedVar(void** module, void** pointer, char*, const char* name, int,
                                         size_t, int, int) {
    forward(__func__, module, pointer, name);
}
cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) FORWARD(pointer, symbol)
cudaError_t cudaGetSymbolSize(size_t* size, const void* symbol) FORWARD(size, symbol)
cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t size, size_t offset, Kind kind)
    FORWARD(0, symbol, from, size, offset, kind)
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t size, size_t offset, Kind kind)
    FORWARD(0, symbol, to, size, offset, kind)
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size, size_t offset,
                                    Kind kind, Stream stream)
    FORWARD(stream, symbol, from, size, offset, kind)
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t size, size_t offset,
                                      Kind kind, Stream stream)
    FORWARD(stream, symbol, to, size, offset, kind)
