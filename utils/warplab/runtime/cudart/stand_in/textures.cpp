// CUDA arrays, texture objects and surface objects.
#define CUDA_ENABLE_DEPRECATED
#include "forward.h"

using Array = cudaArray_const_t;
using Format = cudaChannelFormatDesc;
using Kind = cudaMemcpyKind;
using Stream = cudaStream_t;
#define FIELDS(format) (format).x, (format).y, (format).z, (format).w, (format).f

Format cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) { return {x, y, z, w, kind}; }
cudaError_t cudaMallocArray(cudaArray_t* array, const Format* format, size_t width, size_t height, unsigned flags)
    FORWARD(array, flags, width, height, 0, FIELDS(*format))
cudaError_t cudaMalloc3DArray(cudaArray_t* array, const Format* format, cudaExtent box, unsigned flags)
    FORWARD(array, flags, box.width, box.height, box.depth, FIELDS(*format))
cudaError_t cudaFreeArray(cudaArray_t array) FORWARD(array)
cudaError_t cudaGetChannelDesc(Format* format, Array array) FORWARD(array, format)
cudaError_t cudaArrayGetInfo(Format* format, cudaExtent* box, unsigned* flags, cudaArray_t array)
    FORWARD(array, format, box, flags)

cudaError_t cudaMemcpy2DToArray(cudaArray_t to, size_t x, size_t y, const void* from, size_t pitch, size_t width,
                                size_t height, Kind kind)
    FORWARD(0, kind, width, height, to, x, y, 0, from, pitch)
cudaError_t cudaMemcpy2DToArrayAsync(cudaArray_t to, size_t x, size_t y, const void* from, size_t pitch,
                                     size_t width, size_t height, Kind kind, Stream stream)
    FORWARD(stream, kind, width, height, to, x, y, 0, from, pitch)
cudaError_t cudaMemcpy2DFromArray(void* to, size_t pitch, Array from, size_t x, size_t y, size_t width,
                                  size_t height, Kind kind)
    FORWARD(0, kind, width, height, 0, to, pitch, from, x, y)
cudaError_t cudaMemcpy2DFromArrayAsync(void* to, size_t pitch, Array from, size_t x, size_t y, size_t width,
                                       size_t height, Kind kind, Stream stream)
    FORWARD(stream, kind, width, height, 0, to, pitch, from, x, y)
cudaError_t cudaMemcpy2DArrayToArray(cudaArray_t to, size_t to_x, size_t to_y, Array from, size_t x, size_t y,
                                     size_t width, size_t height, Kind kind)
    FORWARD(0, kind, width, height, to, to_x, to_y, from, x, y)
cudaError_t cudaMemcpyToArray(cudaArray_t to, size_t x, size_t y, const void* from, size_t size, Kind kind)
    FORWARD(0, kind, size, to, x, y, 0, from, 0)
cudaError_t cudaMemcpyToArrayAsync(cudaArray_t to, size_t x, size_t y, const void* from, size_t size, Kind kind,
                                   Stream stream)
    FORWARD(stream, kind, size, to, x, y, 0, from, 0)
cudaError_t cudaMemcpyFromArray(void* to, Array from, size_t x, size_t y, size_t size, Kind kind)
    FORWARD(0, kind, size, 0, to, 0, from, x, y)
cudaError_t cudaMemcpyFromArrayAsync(void* to, Array from, size_t x, size_t y, size_t size, Kind kind,
                                     Stream stream)
    FORWARD(stream, kind, size, 0, to, 0, from, x, y)
cudaError_t cudaMemcpyArrayToArray(cudaArray_t to, size_t to_x, size_t to_y, Array from, size_t x, size_t y,
                                   size_t size, Kind kind)
    FORWARD(0, kind, size, to, to_x, to_y, from, x, y)

cudaError_t cudaCreateTextureObject(cudaTextureObject_t* texture, const cudaResourceDesc* r,
                                    const cudaTextureDesc* t, const cudaResourceViewDesc* view) {
    // Every member of the union starts with its pointer, and both kinds of memory then have a format.
    auto& rows = r->res.pitch2D;
    size_t width = r->resType == cudaResourceTypeLinear ? r->res.linear.sizeInBytes : rows.width;
    return forward(__func__, texture, view, r, sizeof *r, t, sizeof *t, r->resType, rows.devPtr, width,
                   rows.height, rows.pitchInBytes, FIELDS(rows.desc), t->addressMode[0], t->addressMode[1],
                   t->addressMode[2], t->filterMode, t->readMode, t->normalizedCoords, t->sRGB,
                   t->seamlessCubemap, t->borderColor);
}
cudaError_t cudaCreateSurfaceObject(cudaSurfaceObject_t* surface, const cudaResourceDesc* r)
    FORWARD(surface, r->resType, r->res.array.array, r, sizeof *r)
cudaError_t cudaDestroyTextureObject(cudaTextureObject_t texture) FORWARD(texture)
cudaError_t cudaDestroySurfaceObject(cudaSurfaceObject_t surface) FORWARD(surface)
cudaError_t cudaGetTextureObjectResourceDesc(cudaResourceDesc* r, cudaTextureObject_t texture) FORWARD(r, texture)
cudaError_t cudaGetTextureObjectTextureDesc(cudaTextureDesc* t, cudaTextureObject_t texture) FORWARD(t, texture)
cudaError_t cudaGetSurfaceObjectResourceDesc(cudaResourceDesc* r, cudaSurfaceObject_t surface) FORWARD(r, surface)
cudaError_t cudaDeviceGetTexture1DLinearMaxWidth(size_t* width, const Format*, int device) FORWARD(width, device)
