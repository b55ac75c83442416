#include "forward.h"

#define FIELD(field, attribute) &p->field, sizeof p->field, #attribute
#define TWO(field, stem, a, b) FIELD(field[0], stem##a), FIELD(field[1], stem##b)
#define THREE(field, stem, a, b, c) TWO(field, stem, a, b), FIELD(field[2], stem##c)
#define IMAGES(kind) \
    TWO(max##kind##2D, Max##kind##2D, Width, Height), \
    THREE(max##kind##3D, Max##kind##3D, Width, Height, Depth), \
    TWO(max##kind##1DLayered, Max##kind##1DLayered, Width, Layers), \
    THREE(max##kind##2DLayered, Max##kind##2DLayered, Width, Height, Layers), \
    TWO(max##kind##CubemapLayered, Max##kind##CubemapLayered, Width, Layers)

// The fields that are not named here are features that the emulated GPU lacks.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* p, int device) {
    *p = {};
    return forward("cudaGetDeviceProperties", device, p->name, &p->uuid,
#if CUDART_VERSION < 13000
        FIELD(clockRate, ClockRate), FIELD(memoryClockRate, MemoryClockRate),
        FIELD(deviceOverlap, GpuOverlap), FIELD(maxTexture1DLinear, MaxTexture1DLinearWidth),
        FIELD(singleToDoublePrecisionPerfRatio, SingleToDoublePrecisionPerfRatio),
#endif
        FIELD(warpSize, WarpSize), FIELD(maxThreadsPerBlock, MaxThreadsPerBlock),
        FIELD(textureAlignment, TextureAlignment),
        FIELD(texturePitchAlignment, TexturePitchAlignment),
        FIELD(surfaceAlignment, SurfaceAlignment), FIELD(multiProcessorCount, MultiProcessorCount),
        FIELD(integrated, Integrated), FIELD(canMapHostMemory, CanMapHostMemory),
        FIELD(concurrentKernels, ConcurrentKernels), FIELD(asyncEngineCount, AsyncEngineCount),
        FIELD(unifiedAddressing, UnifiedAddressing), FIELD(l2CacheSize, L2CacheSize),
        FIELD(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor),
        FIELD(streamPrioritiesSupported, StreamPrioritiesSupported),
        FIELD(globalL1CacheSupported, GlobalL1CacheSupported),
        FIELD(localL1CacheSupported, LocalL1CacheSupported), FIELD(managedMemory, ManagedMemory),
        FIELD(concurrentManagedAccess, ConcurrentManagedAccess),
        FIELD(computePreemptionSupported, ComputePreemptionSupported),
        FIELD(cooperativeLaunch, CooperativeLaunch),
        FIELD(hostRegisterSupported, HostRegisterSupported),
        FIELD(memoryPoolsSupported, MemoryPoolsSupported), FIELD(totalGlobalMem, TotalMemory),
        FIELD(sharedMemPerBlock, MaxSharedMemoryPerBlock),
        FIELD(regsPerBlock, MaxRegistersPerBlock), FIELD(memPitch, MaxPitch),
        FIELD(totalConstMem, TotalConstantMemory), FIELD(major, ComputeCapabilityMajor),
        FIELD(minor, ComputeCapabilityMinor), FIELD(memoryBusWidth, GlobalMemoryBusWidth),
        FIELD(persistingL2CacheMaxSize, MaxPersistingL2CacheSize),
        FIELD(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor),
        FIELD(regsPerMultiprocessor, MaxRegistersPerMultiprocessor),
        FIELD(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin),
        FIELD(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor),
        FIELD(accessPolicyMaxWindowSize, MaxAccessPolicyWindowSize),
        FIELD(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock),
        FIELD(maxTexture1D, MaxTexture1DWidth),
        FIELD(maxTexture1DMipmap, MaxTexture1DMipmappedWidth),
        FIELD(maxTextureCubemap, MaxTextureCubemapWidth), FIELD(maxSurface1D, MaxSurface1DWidth),
        FIELD(maxSurfaceCubemap, MaxSurfaceCubemapWidth),
        THREE(maxThreadsDim, MaxBlockDim, X, Y, Z), THREE(maxGridSize, MaxGridDim, X, Y, Z),
        TWO(maxTexture2DMipmap, MaxTexture2DMipmapped, Width, Height),
        TWO(maxTexture2DGather, MaxTexture2DGather, Width, Height),
        THREE(maxTexture2DLinear, MaxTexture2DLinear, Width, Height, Pitch),
        THREE(maxTexture3DAlt, MaxTexture3D, WidthAlt, HeightAlt, DepthAlt), IMAGES(Texture),
        IMAGES(Surface));
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr id, int device) FORWARD(value, id, device)

cudaError_t cudaGetDeviceCount(int* count) FORWARD(count, 1)
cudaError_t cudaGetDevice(int* device) FORWARD(device, 0)
cudaError_t cudaChooseDevice(int* device, const cudaDeviceProp*) FORWARD(device, 0)
cudaError_t cudaRuntimeGetVersion(int* version) FORWARD(version, CUDART_VERSION)
cudaError_t cudaDriverGetVersion(int* version) FORWARD(version, CUDART_VERSION)
cudaError_t cudaSetDevice(int device) FORWARD(device)
cudaError_t cudaInitDevice(int device, unsigned, unsigned) FORWARD(device)
cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) FORWARD(can, device, peer)
cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) FORWARD()
cudaError_t cudaDeviceDisablePeerAccess(int) FORWARD()
cudaError_t cudaDeviceGetPCIBusId(char* text, int room, int device) FORWARD(text, room, device)
cudaError_t cudaSetDeviceFlags(unsigned flags) FORWARD(flags, cudaDeviceMask)
cudaError_t cudaGetDeviceFlags(unsigned* flags) FORWARD(flags)
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache choice) FORWARD(choice, cudaFuncCachePreferEqual)
cudaError_t cudaDeviceGetCacheConfig(cudaFuncCache* choice) FORWARD(choice)
cudaError_t cudaDeviceSetSharedMemConfig(cudaSharedMemConfig choice) FORWARD(choice, 2)
cudaError_t cudaDeviceGetSharedMemConfig(cudaSharedMemConfig* choice) FORWARD(choice)
cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) FORWARD(limit, value)
cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) FORWARD(value, limit)
cudaError_t cudaCtxResetPersistingL2Cache() FORWARD()
cudaError_t cudaDeviceReset() FORWARD()
extern "C" cudaError_t cudaThreadExit() FORWARD()
extern "C" cudaError_t cudaProfilerStart() FORWARD()
extern "C" cudaError_t cudaProfilerStop() FORWARD()
