"""Small kernels that copy by TMA."""

import numpy as np

import warplab as wl
from support.faults import cpp

PRELUDE = r"""
struct alignas(64) CUtensorMap { char opaque[128]; };
#define AT(pointer) "r"((unsigned)__cvta_generic_to_shared(pointer))
#define TO_SHARED "shared::cluster.global.mbarrier::complete_tx::bytes"
#define TO_GLOBAL "global.shared::cta.bulk_group"
#define FENCE asm volatile("fence.proxy.async;" ::: "memory");
#define DRAIN asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
__device__ void init(long long* full, int arrivals) {
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;"
                                       :: AT(full), "r"(arrivals) : "memory");
    FENCE
    __syncthreads();
}
__device__ void expect(long long* full, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 :: AT(full), "r"(bytes) : "memory");
}
__device__ void wait(long long* full) {
    asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], 0;"
                 "@!p bra AGAIN; }" :: AT(full) : "memory");
}
"""
MAP = "const __grid_constant__ CUtensorMap X_map"


def box_kernel(axes, stores=False, edit=str):
    """Block b copies between X's box at corners[b] and tiles[b], through shared memory."""
    numbers = ", ".join(f"%{3 + axis}" for axis in range(axes))
    corner = ", ".join(f'"r"(corners[blockIdx.x * {axes} + {a}])' for a in reversed(range(axes)))
    operands = f':: AT(tile), "l"(&X_map), AT(&full), {corner} : "memory");'
    opening = f'asm volatile("cp.async.bulk.tensor.{axes}d."'
    each_byte = "for (int i = threadIdx.x; i < bytes; i += 32)"
    load = f"""
        init(&full, 1);
        if (threadIdx.x == blockIdx.x) {{
            asm volatile("prefetch.tensormap [%0];" :: "l"(&X_map));
            expect(&full, bytes);
            {opening} TO_SHARED " [%0], [%1, {{{numbers}}}], [%2];" {operands}
        }}
        wait(&full);
        {each_byte} tiles[blockIdx.x * bytes + i] = tile[i];"""
    store = f"""
        {each_byte} tile[i] = tiles[blockIdx.x * bytes + i];
        FENCE
        __syncthreads();
        if (threadIdx.x == 0) {{
            {opening} TO_GLOBAL " [%1, {{{numbers}}}], [%0];" {operands}
            DRAIN
        }}"""
    body = """
        __shared__ __align__(1024) char room[4096];
        __shared__ long long full;
        char* tile = room + shift;"""
    parameters = f"{MAP}, const int* corners, char* tiles, int bytes, int shift"
    return cpp(edit(body + (store if stores else load)), edit(parameters), PRELUDE)


def copy_boxes(tensor_map, corners, tiles=None, shift=0, edit=str, axes=None):
    """Stores `tiles` if they are given. Otherwise loads them, as they lie in shared memory."""
    kernel = box_kernel(axes or len(tensor_map.box), tiles is not None, edit)
    if tiles is None:
        tiles = np.zeros((len(corners), *tensor_map.box), tensor_map.array.dtype)
    arguments = tensor_map, np.int32(corners), tiles, tiles[0].nbytes, shift
    kernel((len(corners),), (32,), arguments)
    return tiles


def numbered(shape, dtype=np.int32):
    return np.arange(1, 1 + np.prod(shape)).astype(dtype).reshape(shape)


def on_hopper():
    wl.setup(gpu="H100", backend="emulator")
