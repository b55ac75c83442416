import numpy as np
import pytest

import warplab as wl
from support.kernels.small_kernels import use_gpu

THREADS = 128
PRELUDE = """
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;
using namespace cg;
"""


def per_tile(width, function):
    def expected(x):
        tiles = x.reshape(-1, width)
        return np.broadcast_to(function(tiles), tiles.shape).ravel()

    return expected


def total(tiles):
    return tiles.sum(axis=1, keepdims=True)


def odd_only(function):
    return per_tile(32, lambda tiles: function(tiles * (tiles & 1)) * (tiles & 1))


def sum_by_label(tiles):
    return ((tiles[:, :, None] & 3 == tiles[:, None] & 3) * tiles[:, None]).sum(axis=2)


CASES = {
    "block_sync": (
        "__shared__ int s[128]; s[block.thread_rank()] = x; block.sync();"
        "y = s[block.size() - 1 - block.thread_rank()];",
        lambda x: x[::-1],
    ),
    "tile_sync": (
        "__shared__ int s[128]; s[t] = x; tiled_partition(block, 4).sync(); y = s[t ^ 3];",
        per_tile(4, lambda tiles: tiles[:, ::-1]),
    ),
    "tile_shuffle": ("y = tiled_partition<8>(block).shfl(x, 5);", per_tile(8, lambda x: x[:, 5:6])),
    "tile_ballot": (
        "y = tiled_partition<16>(block).ballot(x & 1);",
        per_tile(16, lambda tiles: total((tiles & 1) << np.arange(16))),
    ),
    **{
        f"reduce_{width}": (
            f"y = cg::reduce(tiled_partition<{width}>(block), x, plus<int>());",
            per_tile(width, total),
        )
        for width in (4, 32, 64)
    },
    "reduce_floats": (
        "y = cg::reduce(tiled_partition<16>(block), float(x), greater<float>());",
        per_tile(16, lambda tiles: tiles.max(axis=1, keepdims=True)),
    ),
    **{
        f"scan_{width}": (
            f"y = cg::exclusive_scan(tiled_partition<{width}>(block), x);",
            per_tile(width, lambda tiles: tiles.cumsum(axis=1) - tiles),
        )
        for width in (8, 64)
    },
    "coalesced_rank": (
        "if (x & 1) y = coalesced_threads().thread_rank() + 1;",
        odd_only(lambda tiles: (tiles & 1).cumsum(axis=1)),
    ),
    "coalesced_reduce": (
        "if (x & 1) y = cg::reduce(coalesced_threads(), x, plus<int>());",
        odd_only(total),
    ),
    "coalesced_scan": (
        "if (x & 1) y = cg::inclusive_scan(coalesced_threads(), x);",
        odd_only(lambda tiles: tiles.cumsum(axis=1)),
    ),
    "labelled": (
        "y = cg::reduce(labeled_partition(tiled_partition<32>(block), x & 3), x, plus<int>());",
        per_tile(32, sum_by_label),
    ),
    "copy": (
        "__shared__ int s[128]; memcpy_async(block, s, in + blockIdx.x * 128, sizeof(s));"
        "wait(block); y = s[127 - t];",
        lambda x: x[::-1],
    ),
}
SOURCE = PRELUDE + "".join(
    f"""
extern "C" __global__ void {name}(const int* in, int* out) {{
    __shared__ block_tile_memory<{THREADS}> scratch;
    thread_block block = this_thread_block(scratch);
    int t = threadIdx.x, x = in[blockIdx.x * {THREADS} + t], y = 0;
    {action}
    out[blockIdx.x * {THREADS} + t] = y;
}}"""
    for name, (action, _) in CASES.items()
)


@pytest.mark.parametrize("gpu", ["T4", "A100"])
@pytest.mark.parametrize("name", CASES)
def test_group_operation(name, gpu):
    use_gpu(gpu)
    values = np.random.default_rng(0).integers(-500, 500, (2, THREADS), dtype=np.int32)
    results = np.zeros_like(values)
    wl.RawKernel(SOURCE, name)((2,), (THREADS,), (values, results))
    np.testing.assert_array_equal(results, [CASES[name][1](row) for row in values])
