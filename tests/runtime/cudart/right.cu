// Right uses of the runtime API. A failed EXPECT exits with 9.
#include <cuda_occupancy.h>
#include <cuda_profiler_api.h>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <thread>
#include <vector>

#define EXPECT(...) if (!(__VA_ARGS__)) printf("line %d: %s\n", __LINE__, #__VA_ARGS__), exit(9)
#define OK(...) EXPECT((__VA_ARGS__) == cudaSuccess)
#define GIVES(status, ...) EXPECT((__VA_ARGS__) == status && cudaGetLastError() == status)
constexpr auto UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost;

__device__ int table[4] = {1, 2, 3, 4};
__constant__ int factor = 2;
__managed__ int total = 100;
struct Node { Node* next; int value; };

__global__ void add(int* x, int amount) { x[threadIdx.x] += amount; }
__global__ void look_back(int* x) { x[0] = x[-1]; }
__global__ void use_symbols() { total += table[threadIdx.x] *= factor; }
__global__ void walk(Node* node) { for (; node; node = node->next) total += node->value; }
__global__ void raise_flag(volatile int* flag) { *flag = 1; }
__global__ void use_heap(size_t size) { total = malloc(size) != nullptr; }
__global__ void __launch_bounds__(128) staged(int* x) {
    __shared__ int fixed[256];
    extern __shared__ int dynamic[];
    fixed[threadIdx.x] = dynamic[threadIdx.x] = threadIdx.x;
    __syncthreads();
    x[threadIdx.x] = fixed[1] + dynamic[2];
}

int* zeros(int count, cudaStream_t stream = 0) {
    int* x;
    OK(cudaMalloc(&x, 4 * count));
    OK(cudaMemsetAsync(x, 0, 4 * count, stream));
    return x;
}
int first(int* x) { int value; OK(cudaMemcpy(&value, x, 4, DOWN)); return value; }

void kinds_of_memory() {
    int *managed, *pinned, *mapped, *device = zeros(32);
    std::vector<int> own(3000, 7);
    OK(cudaMallocManaged(&managed, 128));
    OK(cudaHostAlloc(&pinned, 128, cudaHostAllocMapped));
    OK(cudaHostRegister(own.data(), 12000, cudaHostRegisterMapped));
    GIVES(cudaErrorHostMemoryAlreadyRegistered, cudaHostRegister(&own[1], 4, 0));
    OK(cudaHostGetDevicePointer(&mapped, &own[8], 0));
    managed[31] = 1, pinned[31] = 2;
    for (int* x : {managed, pinned, mapped, &own[100]}) add<<<1, 32>>>(x, 10);
    OK(cudaDeviceSynchronize());
    EXPECT(managed[31] == 11 && pinned[31] == 12 && own[7] == 7 && own[8] == 17 && own[100] == 17);
    OK(cudaMemcpy(device, mapped, 128, cudaMemcpyDefault));
    look_back<<<1, 1>>>(device + 1);
    EXPECT(first(device) == 17);

    auto type = [](void* p) { cudaPointerAttributes a; OK(cudaPointerGetAttributes(&a, p)); return a.type; };
    EXPECT(type(managed + 1) == cudaMemoryTypeManaged && type(pinned) == cudaMemoryTypeHost);
    EXPECT(type(device) == cudaMemoryTypeDevice && type(&device) == cudaMemoryTypeUnregistered);
#if CUDART_VERSION >= 13000
    cudaMemLocation gpu = {cudaMemLocationTypeDevice, 0};
    OK(cudaMemPrefetchAsync(managed, 128, gpu, 0));
#else
    int gpu = 0;
    OK(cudaMemPrefetchAsync(managed, 128, gpu));
#endif
    OK(cudaMemAdvise(managed, 128, cudaMemAdviseSetReadMostly, gpu));
    GIVES(cudaErrorInvalidValue, cudaMemAdvise(device, 128, cudaMemAdviseSetReadMostly, gpu));
    int answer;
    OK(cudaMemRangeGetAttribute(&answer, 4, cudaMemRangeAttributeReadMostly, managed, 128));
    EXPECT(answer == 1);
    OK(cudaHostUnregister(own.data()));
    OK(cudaFreeHost(pinned));
    OK(cudaFree(managed));
    OK(cudaFree(nullptr));
}

void pools() {
    cudaMemPool_t pool;
    size_t before, after, whole, used;
    int* x;
    OK(cudaMemGetInfo(&before, &whole));
    OK(cudaMallocAsync(&x, 4096, cudaStreamPerThread));
    OK(cudaMemGetInfo(&after, &whole));
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
    EXPECT(used == 4096 && before - after == 4096 && whole == 16ull << 30);
    OK(cudaFreeAsync(x, cudaStreamPerThread));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
    EXPECT(used == 0);
}

void boxes() {
    int host[3][4][5], back[3][4][5] = {};
    std::iota((int*)host, (int*)(&host + 1), 0);
    void* rows;
    size_t pitch;
    OK(cudaMallocPitch(&rows, &pitch, 20, 4));
    OK(cudaMemcpy2D(rows, pitch, host, 20, 20, 4, UP));
    OK(cudaMemset2D(rows, pitch, 255, 4, 2));
    OK(cudaMemcpy2D(back, 20, rows, pitch, 8, 3, DOWN));
    EXPECT(pitch == 512 && back[0][1][0] == -1 && back[0][2][1] == 11 && back[0][1][2] == 0);

    cudaMemcpy3DParms p = {};
    p.extent = make_cudaExtent(20, 4, 3), p.kind = UP, p.srcPtr = make_cudaPitchedPtr(host, 20, 5, 4);
    OK(cudaMalloc3D(&p.dstPtr, p.extent));
    OK(cudaMemcpy3D(&p));
    OK(cudaMemset3D(p.dstPtr, 0, make_cudaExtent(8, 3, 2)));
    p.srcPtr = p.dstPtr, p.dstPtr = make_cudaPitchedPtr(back, 20, 5, 4), p.kind = DOWN;
    p.srcPos = make_cudaPos(4, 2, 1), p.extent = make_cudaExtent(8, 2, 2);
    OK(cudaMemcpy3D(&p));
    EXPECT(back[0][0][0] == 0 && back[0][0][1] == host[1][2][2] && back[1][1][1] == host[2][3][2]);
}

void symbols() {
    int values[4], five = 5, *address;
    size_t size;
    OK(cudaMemcpyFromSymbol(values, table, 8, 8));
    EXPECT(values[0] == 3 && total == 100);
    OK(cudaMemcpyToSymbol(factor, &five, 4));
    use_symbols<<<1, 1>>>();
    OK(cudaGetSymbolAddress((void**)&address, table));
    OK(cudaGetSymbolSize(&size, table));
    EXPECT(first(address) == 5 && size == 16 && total == 105);
    OK(cudaDeviceReset());
    use_symbols<<<1, 1>>>();
    OK(cudaDeviceSynchronize());
    EXPECT(total == 102);
}

void many_allocations() {
    std::vector<int*> live(1500);
    for (int*& x : live) OK(cudaMalloc(&x, 4));
    for (int i = 0; i < 1500; i++) OK(cudaMemcpy(live[i], &i, 4, UP));
    EXPECT(first(live[1400]) == 1400);
    for (int* x : live) OK(cudaFree(x));
    for (int*& x : live) { OK(cudaMallocHost(&x, 4)); OK(cudaFreeHost(x)); }
    Node *list = nullptr, *node;
    for (int i = 0; i < 1500; i++) { OK(cudaMallocManaged(&node, sizeof *node)); *node = {i < 1490 ? nullptr : list, 1}; list = node; }
    total = 0;
    walk<<<1, 1>>>(list);
    OK(cudaDeviceSynchronize());
    EXPECT(total == 11);
}

void streams_and_events() {
    cudaStream_t a, b;
    cudaEvent_t start, stop;
    int *x = zeros(32), *host, priority;
    float alone, beside;
    OK(cudaMallocHost(&host, 1 << 20));
    OK(cudaStreamCreate(&a));
    OK(cudaStreamCreateWithPriority(&b, cudaStreamNonBlocking, -100));
    OK(cudaStreamGetPriority(b, &priority));
    EXPECT(priority == -5);
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&stop));
    GIVES(cudaErrorInvalidResourceHandle, cudaEventElapsedTime(&alone, start, stop));
    add<<<1, 32, 0, a>>>(x, 3);
    OK(cudaEventRecord(start, a));
    OK(cudaStreamWaitEvent(b, start));
    OK(cudaMemcpyAsync(host, x, 128, DOWN, b));
    EXPECT(cudaStreamQuery(b) == cudaErrorNotReady && cudaGetLastError() == cudaSuccess);
    while (cudaStreamQuery(b) == cudaErrorNotReady) {}
    EXPECT(host[31] == 3);

    // The default stream waits for a blocking stream, and not for the other kind.
    int* large = zeros(1 << 18);
    for (cudaStream_t stream : {a, b}) {
        OK(cudaDeviceSynchronize());
        OK(cudaEventRecord(start));
        OK(cudaMemcpyAsync(large, host, 1 << 20, UP, stream));
        OK(cudaEventRecord(stop));
        OK(cudaEventSynchronize(stop));
        OK(cudaEventElapsedTime(stream == a ? &alone : &beside, start, stop));
    }
    EXPECT(beside == 0 && alone > 1.048 / 12.3 && alone < 0.12);
    OK(cudaDeviceSynchronize());
    OK(cudaEventRecord(stop));
    EXPECT(cudaEventElapsedTime(&alone, start, stop) == cudaErrorNotReady);
    cudaGetLastError();
    OK(cudaStreamSynchronize(b));
    raise_flag<<<1, 1>>>(&(*host = 0));
    while (!*(volatile int*)host) {}
}

void callbacks_and_threads() {
    static std::mutex lock;
    static std::condition_variable changed;
    static int seen;
    int *x = zeros(32), *host;
    OK(cudaMallocHost(&host, 4));
    add<<<1, 32>>>(x, 4);
    OK(cudaMemcpyAsync(host, x, 4, DOWN));
    std::unique_lock<std::mutex> held(lock);
    OK(cudaLaunchHostFunc(0, [](void* p) { std::lock_guard<std::mutex> h(lock); seen = *(int*)p; changed.notify_all(); }, host));
    changed.wait(held, [] { return seen; });
    EXPECT(seen == 4);

    EXPECT(cudaSetDevice(1) == cudaErrorInvalidDevice);
    auto work = [](int n) {
        OK(cudaGetLastError());
        int* own = zeros(32, cudaStreamPerThread);
        add<<<1, 32, 0, cudaStreamPerThread>>>(own, n);
        EXPECT(first(own) == n);
    };
    std::thread one(work, 1), two(work, 2);
    one.join(), two.join();
    EXPECT(cudaGetLastError() == cudaErrorInvalidDevice);

    // A launch must not undo what another thread writes beside its data.
    int *shared, count = 0;
    std::atomic<bool> is_over(false);
    OK(cudaMallocManaged(&shared, 256));
    OK(cudaMemset(shared, 0, 256));
    std::thread counter([&] { for (; !is_over; count++) __sync_fetch_and_add(shared + 63, 1); });
    add<<<1, 32>>>(shared, 1);
    OK(cudaDeviceSynchronize());
    is_over = true;
    counter.join();
    EXPECT(shared[0] == 1 && shared[63] == count);
}

void statuses() {
    int *x = zeros(128), *huge = x;
    GIVES(cudaErrorMemoryAllocation, cudaMalloc(&huge, 1ull << 40));
    add<<<1, 2048>>>(x, 1);
    OK(cudaDeviceSynchronize());
    GIVES(cudaErrorInvalidConfiguration, cudaPeekAtLastError());
    staged<<<1, 128, 60000>>>(x);
    GIVES(cudaErrorInvalidValue, cudaPeekAtLastError());
    GIVES(cudaErrorInvalidValue, cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536));
    OK(cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
    cudaLaunchConfig_t config = {1, 128, 60000};
    OK(cudaLaunchKernelEx(&config, staged, x));
    EXPECT(first(x) == 3 && !huge);
    EXPECT(!strcmp(cudaGetErrorName(cudaErrorAssert), "cudaErrorAssert"));
    EXPECT(!strcmp(cudaGetErrorString(cudaErrorMemoryAllocation), "out of memory"));
    EXPECT(!strcmp(cudaGetErrorString((cudaError_t)12345), "unrecognized error code"));
    OK(cudaProfilerStart());
    for (int is_raised : {0, 1}) {
        use_heap<<<1, 1>>>(9 << 20);
        OK(cudaDeviceSynchronize());
        EXPECT(total == is_raised);
        OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20));
    }
}

void properties_and_occupancy() {
    cudaDeviceProp p;
    cudaFuncAttributes a;
    int value, grid;
    OK(cudaGetDeviceProperties(&p, 0));
    OK(cudaDeviceGetAttribute(&value, cudaDevAttrMemoryClockRate, 0));
    EXPECT(!strcmp(p.name, "Tesla T4") && p.major == 7 && p.minor == 5 && p.multiProcessorCount == 40);
    EXPECT(value == 5000000 && p.memoryBusWidth == 256 && p.maxGridSize[1] == 65535);
    OK(cudaFuncGetAttributes(&a, staged));
    EXPECT(a.sharedSizeBytes == 1024 && a.maxThreadsPerBlock == 128 && a.binaryVersion == 75);
    cudaOccDeviceProp device(p);
    cudaOccFuncAttributes function(a);
    cudaOccDeviceState state;
    for (int threads : {1, 96, 128}) for (size_t shared : {0, 3100, 20000, 47000, 70000}) {
        cudaOccResult theirs;
        EXPECT(!cudaOccMaxActiveBlocksPerMultiprocessor(&theirs, &device, &function, &state, threads, shared));
        OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&value, staged, threads, shared));
        EXPECT(value == theirs.activeBlocksPerMultiprocessor);
    }
    OK(cudaOccupancyMaxPotentialBlockSize(&grid, &value, add));
    EXPECT(grid == 40 && value == 1024);
    size_t room;
    OK(cudaOccupancyAvailableDynamicSMemPerBlock(&room, staged, 4, 128));
    EXPECT(room == 15 * 1024);
}

int main() {
    for (auto test : {kinds_of_memory, pools, boxes, symbols, many_allocations, streams_and_events,
                      callbacks_and_threads, statuses, properties_and_occupancy}) {
        test();
        OK(cudaGetLastError());
        printf("passed ");
    }
}
