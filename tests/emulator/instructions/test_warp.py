import numpy as np
import pytest

import warplab as wl
from support.kernels.small_kernels import assert_all_identical, evaluate, run, use_gpu

X = np.random.default_rng(0).integers(-9, 9, 128, dtype=np.int32)
T = np.arange(len(X))
WARPS = X.reshape(-1, 32)


def by_warp(values):
    return np.repeat(values, 32)


def ballot(flags):
    return (flags << np.arange(32)).sum(axis=-1)


def test_shuffles_of_every_width():
    expected = {}
    for width in (32, 8, 2):
        start, place = T - T % width, T % width
        sources = {
            "sync(~0u, x, x": start + X % width,
            "up_sync(~0u, x, 3": np.where(place >= 3, T - 3, T),
            "down_sync(~0u, x, 1": np.where(place + 1 < width, T + 1, T),
            # A lane may read from an earlier group, but not from a later one.
            "xor_sync(~0u, x, 9": np.where(start + width > T ^ 9, T ^ 9, T),
        }
        expected |= {f"__shfl_{call}, {width})": X[source] for call, source in sources.items()}
    expected["__shfl_sync(~0u, x / 3.0, 31)"] = X[T | 31] / 3
    expected["__shfl_sync(~0u, t % 32, x)"] = X % 32
    expected["__shfl_sync(~0u, blockIdx.x, x)"] = T // 64
    assert_all_identical(expected, "f8", block=64, x=X)


def test_votes_and_matches():
    positive = WARPS > 0
    expected = {
        "__ballot_sync(~0u, x > 0)": by_warp(ballot(positive)),
        "__any_sync(~0u, t == 40)": T // 32 == 1,
        "__all_sync(~0u, t != 40)": T // 32 != 1,
        "__uni_sync(~0u, t < 40)": T // 32 != 1,
        "__ballot_sync(0xFFu << (t & 24), x > 0)": by_warp(ballot(positive)) & 0xFF << (T & 24),
        "x > 0 ? __activemask() : 0": by_warp(ballot(positive)) * (X > 0),
        "__match_any_sync(~0u, x)": ballot(WARPS[:, :, None] == WARPS[:, None]).ravel(),
        "__match_any_sync(~0u, (long long)(t % 2) << 40)": 0x55555555 << T % 2,
        "[&] { int p; return __match_all_sync(~0u, t / 48, &p) - p; }()": (T // 32 != 1)
        * (2**32 - 2),
    }
    assert_all_identical(expected, "u4", block=64, x=X)


def test_reductions():
    use_gpu("A100")
    unsigned = WARPS.view("u4")
    expected = {
        "__reduce_add_sync(~0u, x)": by_warp(WARPS.sum(axis=1)),
        "__reduce_add_sync(~0u, 3)": 96,
        "__reduce_min_sync(~0u, x)": by_warp(WARPS.min(axis=1)),
        "__reduce_max_sync(~0u, unsigned(x))": by_warp(unsigned.max(axis=1)),
        "__reduce_xor_sync(~0u, x)": by_warp(np.bitwise_xor.reduce(unsigned, axis=1)),
        "__reduce_and_sync(3u << (t & 30), x)": X & X[T ^ 1],
        "__reduce_or_sync(3u << (t & 30), x)": X | X[T ^ 1],
    }
    assert_all_identical(expected, "i4", block=64, x=X)


def test_lanes_that_have_returned_do_not_vote():
    (ballots,) = evaluate(["__ballot_sync(~0u, 1)"], "u4", block=64, x=X[:40]).values()
    np.testing.assert_array_equal(ballots, [2**32 - 1] * 32 + [0xFF] * 8)


def test_a_value_from_an_absent_lane_is_a_fault_once_it_is_used():
    body = "int next = __shfl_down_sync(~0u, t, 1); if (t < used) out[t] = next;"
    out = np.zeros(20, np.int32)
    run(body, block=20, out=out, used=np.int32(19))
    np.testing.assert_array_equal(out[:19], np.arange(1, 20))
    with pytest.raises(wl.BarrierError, match="lane 20, which takes no part"):
        run(body, block=20, out=out, used=np.int32(20))


def test_a_lane_must_be_in_its_own_mask():
    with pytest.raises(wl.BarrierError, match="lane 16"):
        evaluate(["__shfl_sync(0xFFFF, x, 0)"], "i4", x=X)
