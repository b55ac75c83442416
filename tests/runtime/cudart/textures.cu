// Textures, surfaces and cooperative launches. A failed EXPECT exits with 9.
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#define EXPECT(...) if (!(__VA_ARGS__)) printf("line %d: %s\n", __LINE__, #__VA_ARGS__), exit(9)
#define OK(...) EXPECT((__VA_ARGS__) == cudaSuccess)
#define GIVES(status, ...) EXPECT((__VA_ARGS__) == status && cudaGetLastError() == status)
#define DEVICE(...) [=] __device__(int i) { return __VA_ARGS__; }
constexpr auto UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost;
using Texture = cudaTextureObject_t;
using Floats = std::vector<float>;

template <class F> __global__ void each(float* out, F f) { out[threadIdx.x] = f(threadIdx.x); }
template <class F> Floats values(int count, F f) {
    float* out;
    OK(cudaMallocManaged(&out, count * sizeof *out));
    each<<<1, count>>>(out, f);
    OK(cudaDeviceSynchronize());
    return Floats(out, out + count);
}

Floats counting(int count) {
    Floats all(count);
    std::iota(all.begin(), all.end(), 0);
    return all;
}

template <class T> cudaResourceDesc array_of(std::vector<T> texels, cudaExtent box, int flags = 0,
                                             cudaChannelFormatDesc format = cudaCreateChannelDesc<T>()) {
    cudaResourceDesc resource{cudaResourceTypeArray};
    OK(cudaMalloc3DArray(&resource.res.array.array, &format, box, flags));
    cudaMemcpy3DParms copy{};
    copy.extent = {box.width, box.height ? box.height : 1, box.depth ? box.depth : 1};
    copy.srcPtr = {texels.data(), box.width * sizeof(T), box.width, copy.extent.height};
    copy.dstArray = resource.res.array.array, copy.kind = UP;
    if (texels.size()) OK(cudaMemcpy3D(&copy));
    return resource;
}

Texture texture_of(cudaResourceDesc resource, cudaTextureDesc how = {}) {
    Texture texture;
    OK(cudaCreateTextureObject(&texture, &resource, &how, nullptr));
    return texture;
}

cudaResourceDesc linear(float* data, int count) {
    cudaResourceDesc resource{cudaResourceTypeLinear};
    resource.res.linear = {data, cudaCreateChannelDesc<float>(), count * sizeof(float)};
    return resource;
}

// The weight of each texel along one side, by the guide's rules for the coordinate itself.
std::vector<double> weights(double x, int side, int mode, bool is_linear, bool is_normalised) {
    if (!is_normalised && mode != cudaAddressModeBorder) mode = cudaAddressModeClamp;
    if (mode == cudaAddressModeWrap) x -= floor(x);
    if (mode == cudaAddressModeMirror) x = (int)floor(x) % 2 ? 1 - (x - floor(x)) : x - floor(x);
    x = x * (is_normalised ? side : 1) - 0.5 * is_linear;
    double alpha = is_linear ? round((x - floor(x)) * 256) / 256 : 0;
    std::vector<double> all(side);
    for (int next : {0, 1}) {
        int i = floor(x) + next;
        if (mode == cudaAddressModeWrap) i = (i + side) % side;
        if (mode != cudaAddressModeBorder) i = std::min(std::max(i, 0), side - 1);
        if (0 <= i && i < side) all[i] += next ? alpha : 1 - alpha;
    }
    return all;
}

void filtering() {
    const int sides[] = {5, 3, 4}, count = 200;
    float* at;
    OK(cudaMallocManaged(&at, 3 * count * sizeof *at));
    for (int axes : {1, 2, 3}) {
        size_t height = axes > 1 ? 3 : 0, depth = axes > 2 ? 4 : 0;
        Floats texels(axes == 1 ? 5 : axes == 2 ? 15 : 60);
        for (float& texel : texels) texel = drand48();
        auto array = array_of(texels, {5, height, depth});
        for (int setting = 0; setting < 16; setting++) {
            cudaTextureDesc how{};
            for (int a : {0, 1, 2}) how.addressMode[a] = cudaTextureAddressMode((setting + a) % 4);
            how.filterMode = cudaTextureFilterMode(setting / 4 % 2);
            how.normalizedCoords = setting / 8, how.borderColor[0] = 7;
            for (int i = 0; i < 3 * count; i++) at[i] = (drand48() * 4 - 1.5) * (setting / 8 ? 1 : 3);
            Texture t = texture_of(array, how);
            Floats got = values(count, DEVICE(
                axes == 1 ? tex1D<float>(t, at[3 * i])
                : axes == 2 ? tex2D<float>(t, at[3 * i], at[3 * i + 1])
                            : tex3D<float>(t, at[3 * i], at[3 * i + 1], at[3 * i + 2])));
            for (int i = 0; i < count; i++) {
                std::vector<double> w[] = {{1}, {1}, {1}};
                for (int a = 0; a < axes; a++)
                    w[a] = weights(at[3 * i + a], sides[a], how.addressMode[a], how.filterMode, setting / 8);
                double sum = 7;
                for (size_t n = 0; n < texels.size(); n++)
                    sum += w[0][n % 5] * w[1][n / 5 % 3] * w[2][n / 15] * (texels[n] - 7.0);
                EXPECT(fabs(got[i] - sum) < 1e-6);
            }
            OK(cudaDestroyTextureObject(t));
        }
    }
    cudaTextureDesc how{};
    how.filterMode = cudaFilterModeLinear;
    Texture t = texture_of(array_of(Floats{0, 256}, {2}), how);
    EXPECT(values(4, DEVICE(tex1D<float>(t, 0.5f + i / 3.0f))) == Floats{0, 85, 171, 256});
}

void formats() {
    cudaTextureDesc scaled{};
    scaled.readMode = cudaReadModeNormalizedFloat;
    auto bytes = array_of<char4>({{-128, -127, 0, 127}}, {1});
    Texture t = texture_of(bytes, scaled), plain = texture_of(bytes);
    EXPECT(values(4, [=] __device__(int i) { float4 v = tex1D<float4>(t, 0); return (&v.x)[i]; }) == Floats{-1, -1, 0, 1});
    EXPECT(values(1, DEVICE(tex1D<char4>(plain, 0).y)) == Floats{-127});
    t = texture_of(array_of<ushort2>({{0, 65535}, {0, 13107}}, {2}), scaled);
    EXPECT(values(2, DEVICE(tex1D<float2>(t, i).y)) == Floats{1, 0.2f});
    t = texture_of(array_of<__half>({1.5f, -2.0f}, {2}, 0, cudaCreateChannelDescHalf()));
    Texture other = texture_of(array_of(Floats{8, 9}, {2, 1}));
    EXPECT(values(4, DEVICE(tex1D<float>(i % 2 ? t : other, i / 2))) == Floats{8, 1.5, 9, -2});

    cudaArray_t array;
    auto three = cudaCreateChannelDesc(8, 8, 8, 0, cudaChannelFormatKindUnsigned), one = cudaCreateChannelDesc<int>();
    GIVES(cudaErrorInvalidChannelDescriptor, cudaMallocArray(&array, &three, 4));
    GIVES(cudaErrorInvalidValue, cudaMallocArray(&array, &one, 4, 70000));
    GIVES(cudaErrorInvalidValue, cudaMalloc3DArray(&array, &one, {4, 4, 5}, cudaArrayCubemap));
    GIVES(cudaErrorInvalidValue, cudaCreateSurfaceObject(&t, &bytes));
    auto integers = array_of<int>({1}, {1});
    GIVES(cudaErrorInvalidNormSetting, cudaCreateTextureObject(&t, &integers, &scaled, nullptr));
    cudaTextureDesc filtered{};
    filtered.filterMode = cudaFilterModeLinear;
    GIVES(cudaErrorInvalidFilterSetting, cudaCreateTextureObject(&t, &bytes, &filtered, nullptr));
    cudaExtent box;
    OK(cudaArrayGetInfo(&one, &box, nullptr, bytes.res.array.array));
    OK(cudaGetTextureObjectResourceDesc(&integers, plain));
    EXPECT(one.w == 8 && box.width == 1 && !box.height && integers.res.array.array == bytes.res.array.array);
}

void layers() {
    Texture t = texture_of(array_of(counting(6), {2, 0, 3}, cudaArrayLayered));
    EXPECT(values(4, DEVICE(tex1DLayered<float>(t, 1, i))) == Floats{1, 3, 5, 5});
    t = texture_of(array_of(counting(12), {2, 3, 2}, cudaArrayLayered));
    EXPECT(values(2, DEVICE(tex2DLayered<float>(t, 0, 2, i))) == Floats{4, 10});
    // On each face, the texel towards which the two minor axes are positive.
    t = texture_of(array_of(counting(48), {2, 2, 12}, cudaArrayCubemap | cudaArrayLayered));
    EXPECT(values(6, [=] __device__(int i) {
        float v[] = {1, 1, 1};
        v[i / 2] = i % 2 ? -2 : 2;
        return texCubemapLayered<float>(t, v[0], v[1], v[2], 1) - 24 - 4 * i;
    }) == Floats{0, 1, 3, 1, 1, 0});
    t = texture_of(array_of(counting(6), {1, 1, 6}, cudaArrayCubemap));
    EXPECT(values(1, DEVICE(texCubemap<float>(t, 0.1, -3, 1))) == Floats{3});
}

void plain_memory() {
    float* data;
    size_t pitch;
    OK(cudaMallocPitch(&data, &pitch, 12, 2));
    OK(cudaMemcpy2D(data, pitch, counting(6).data(), 12, 12, 2, UP));
    cudaResourceDesc rows{cudaResourceTypePitch2D};
    rows.res.pitch2D = {data, cudaCreateChannelDesc<float>(), 3, 2, pitch};
    Texture t = texture_of(rows), line = texture_of(linear(data, 3));
    EXPECT(values(4, DEVICE(tex2D<float>(t, i, 1))) == Floats{3, 4, 5, 5});
    EXPECT(values(5, DEVICE(tex1Dfetch<float>(line, i - 1))) == Floats{0, 0, 1, 2, 0});
    // A thread may overwrite what only it has fetched, and the next launch sees that.
    values(3, DEVICE(data[i] = tex1Dfetch<float>(line, i) + 1));
    EXPECT(values(3, DEVICE(tex1Dfetch<float>(line, i))) == Floats{1, 2, 3});
    cudaTextureDesc how{};
    rows.res.pitch2D.devPtr = data + 1;
    GIVES(cudaErrorInvalidValue, cudaCreateTextureObject(&t, &rows, &how, nullptr));
}

cudaSurfaceObject_t surface_of(cudaResourceDesc resource) {
    cudaSurfaceObject_t surface;
    OK(cudaCreateSurfaceObject(&surface, &resource));
    return surface;
}

void surfaces() {
    auto array = array_of(counting(6), {3, 2}, cudaArraySurfaceLoadStore);
    auto s = surface_of(array);
    EXPECT(values(5, DEVICE(surf2Dread<float>(s, 4 * i - 4, 9, cudaBoundaryModeClamp))) == Floats{3, 3, 4, 5, 5});
    EXPECT(values(5, DEVICE(surf2Dread<float>(s, 4 * i - 4, 1, cudaBoundaryModeZero))) == Floats{0, 3, 4, 5, 0});
    values(4, DEVICE(surf2Dwrite(10.0f + i, s, 4 * i + 4, 0, cudaBoundaryModeZero), 0));
    Floats part(4);
    OK(cudaMemcpy2DFromArray(part.data(), 8, array.res.array.array, 4, 0, 8, 2, DOWN));
    EXPECT(part == Floats{10, 11, 4, 5});
    auto copy = array_of<float>({}, {2, 2}).res.array.array;
    OK(cudaMemcpy2DArrayToArray(copy, 0, 0, array.res.array.array, 0, 0, 8, 2));
    OK(cudaMemcpy2DToArray(copy, 4, 1, part.data(), 4, 4, 1, UP));
    OK(cudaMemcpyFromArray(part.data(), copy, 0, 0, 16, DOWN));
    EXPECT(part == Floats{0, 10, 3, 10});

    s = surface_of(array_of<uchar2>({}, {2, 2, 6}, cudaArraySurfaceLoadStore | cudaArrayCubemap));
    values(6, DEVICE(surfCubemapwrite(uchar2{1, (unsigned char)(200 + i)}, s, 2, 1, i), 0));
    EXPECT(values(2, DEVICE(surfCubemapread<uchar2>(s, 2, 1, 5 * i).y)) == Floats{200, 205});
    s = surface_of(array_of(counting(24), {2, 3, 4}, cudaArraySurfaceLoadStore));
    EXPECT(values(2, DEVICE(surf3Dread<float>(s, 4, 2, i + 2))) == Floats{17, 23});
    s = surface_of(array_of(counting(6), {2, 0, 3}, cudaArraySurfaceLoadStore | cudaArrayLayered));
    EXPECT(values(3, DEVICE(surf1DLayeredread<float>(s, 4, i))) == Floats{1, 3, 5});
}

// Each step moves every value one block along.
__global__ void rotate(int* x, int steps, int syncs) {
    auto grid = cooperative_groups::this_grid();
    int i = grid.thread_rank();
    for (int step = 0; step < steps; step++) {
        int value = x[(i + blockDim.x) % grid.size()];
        if (syncs > 1) grid.sync();
        x[i] = value;
        grid.sync();
    }
}

void cooperative(int syncs) {
    int *x, steps = 3, each_sm;
    OK(cudaMallocManaged(&x, 160 * sizeof *x));
    std::iota(x, x + 160, 0);
    void* arguments[] = {&x, &steps, &syncs};
    OK(cudaLaunchCooperativeKernel((void*)rotate, 5, 32, arguments));
    cudaLaunchAttribute attribute{cudaLaunchAttributeCooperative};
    attribute.val.cooperative = 1;
    cudaLaunchConfig_t launch{5, 32, 0, nullptr, &attribute, 1};
    OK(cudaLaunchKernelEx(&launch, rotate, x, 1, 2));
    OK(cudaDeviceSynchronize());
    for (int i = 0; i < 160; i++) EXPECT(x[i] == (i + 128) % 160);
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each_sm, rotate, 32, 0));
    GIVES(cudaErrorCooperativeLaunchTooLarge, cudaLaunchCooperativeKernel((void*)rotate, 40 * each_sm + 1, 32, arguments));
}

__global__ void leave_early() {
    if (blockIdx.x) cooperative_groups::this_grid().sync();
}

int main(int, char** argv) {
    std::string name = argv[1];
    if (name == "right") {
        filtering(), formats(), layers(), plain_memory(), surfaces(), cooperative(2);
        return puts("all right") < 0;
    }
    float* data;
    OK(cudaMalloc(&data, 640));
    OK(cudaMemset(data, 0, 640));
    auto array = array_of(name == "unset" ? Floats{} : counting(6), {3, 2}, cudaArraySurfaceLoadStore);
    Texture t = texture_of(array), line = texture_of(linear(data, 160));
    auto s = surface_of(array);
    if (name == "destroyed") OK(cudaDestroyTextureObject(t));
    if (name == "freed") OK(cudaFreeArray(array.res.array.array));
    if (name == "long copy") cudaMemcpy2DToArray(array.res.array.array, 4, 0, data, 12, 12, 2, cudaMemcpyDefault);
    if (name == "integers") values(1, DEVICE(tex2D<int>(t, 0, 0)));
    if (name == "channel") values(1, DEVICE(tex2D<float2>(t, 0, 0).y));
    if (name == "geometry") values(1, DEVICE(tex1Dfetch<float>(t, 0)));
    if (name == "gather") values(1, DEVICE(tex2Dgather<float4>(t, 0, 0).x));
    if (name == "mipmap") values(1, DEVICE(tex2DLod<float>(t, 0, 0, i)));
    if (name == "stale") values(2, DEVICE(data[i] = 1, __syncthreads(), tex1Dfetch<float>(line, 1 - i)));
    if (name == "race") values(2, DEVICE(data[i] = tex1Dfetch<float>(line, 1 - i) + i));
    if (name == "stale surface") values(1, DEVICE(surf2Dwrite(1.0f, s, 0, 0), surf2Dread<float>(s, 0, i)));
    if (name == "outside") values(4, DEVICE(surf2Dread<float>(s, 4 * i, 1)));
    if (name == "columns") values(2, DEVICE(surf2Dread<float>(s, i, 1)));
    if (name == "one sync") cooperative(1);
    if (name == "ordinary") rotate<<<2, 32>>>((int*)data, 1, 2);
    if (name == "left early") cudaLaunchCooperativeKernel((void*)leave_early, 2, 32, nullptr);
    values(1, DEVICE(tex2D<float>(t, 2, 1)));
}
