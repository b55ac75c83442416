"""cp.async. Each faulty kernel is a right one with one part changed."""

import numpy as np
import pytest

import warplab as wl
from support.faults import cpp, fault
from support.kernels.asynchronous import MACROS, run

ONCE = """__shared__ __align__(16) int tile[256];
    COPY(&tile[4 * t], &x[4 * t], 16);
    COMMIT; WAIT(0);
    __syncthreads();
    y[t] = tile[255 - t];"""

RING = """__shared__ int ring[3][64]; int sum = 0;
    x += blockIdx.x * 512;
    for (int k = 0; k < 2; k++) { COPY(&ring[k][t], &x[64 * k + t], 4); COMMIT; }
    for (int k = 0; k < 8; k++) {
        WAIT(1); __syncthreads();
        if (k + 2 < 8) COPY(&ring[(k + 2) % 3][t], &x[64 * (k + 2) + t], 4);
        COMMIT; // every turn
        sum += ring[k % 3][63 - t];
    }
    y[blockIdx.x * 64 + t] = sum;"""


@pytest.mark.parametrize(
    "changes",
    [
        (),
        ("COMMIT; WAIT(0);", "WAIT_ALL;"),
        ("COMMIT; WAIT(0);", "COMMIT; COMMIT; WAIT(1);"),
        (
            "COPY(&tile[4 * t], &x[4 * t], 16);",
            """Barrier policy;
            asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
            DO("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2",
               AT(&tile[4 * t]), "l"(&x[4 * t]), "l"(policy));""",
        ),
        (
            "COPY(&tile[4 * t], &x[4 * t], 16);",
            "for (int i = 2 * t; i < 256; i += 128) COPY(&tile[i], &x[i], 8);",
        ),
    ],
)
def test_a_copy_that_is_waited_for(changes):
    x, y = run(ONCE, *changes, gpu="A100")
    assert (y[:64] == x[255:191:-1]).all()


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        (" WAIT(0);", "", "Nothing has waited"),
        ("COMMIT; ", "", "in no group yet"),
        ("WAIT(0)", "WAIT(1)", "a wait with N = 0"),
        ("__syncthreads();", "", "__syncthreads() must come after that wait"),
        ("WAIT(0);\n    __syncthreads();", "__syncthreads(); WAIT(0);", "must come after"),
        ("WAIT(0)", "if (t < 32) WAIT(0)", "N = 0"),
    ],
)
def test_a_copy_that_is_not(old, new, advice):
    lines = "COPY(&tile[4 * t]", "y[t] = tile[255 - t]"
    who = "tile[255] is read while", "started by thread 63", "read by thread 0"
    fault(wl.RaceError, lambda: run(ONCE, old, new), advice, *lines, *who)


def test_a_thread_needs_the_wait_but_no_barrier_for_its_own_copy():
    own = "255 - t", "4 * t", "__syncthreads();", ""
    x, y = run(ONCE, *own)
    assert (y[:64] == x[:256:4]).all()
    fault(wl.RaceError, lambda: run(ONCE, *own, "WAIT(0);", ""), "tile[0]", "Nothing has waited")


def test_syncwarp_passes_a_copy_on_within_its_warp_only():
    x, y = run(ONCE, "syncthreads", "syncwarp", "255 - t", "4 * (t ^ 31)")
    assert y[0] == x[124]
    fault(wl.RaceError, lambda: run(ONCE, "syncthreads", "syncwarp"), "tile[255]")
    halves = "__syncthreads()", "__syncwarp(0xffff << (t & 16))"
    assert run(ONCE, *halves, "255 - t", "4 * (t ^ 15)")[1][0] == x[60]
    fault(wl.RaceError, lambda: run(ONCE, *halves, "255 - t", "4 * (t ^ 16)"), "tile[64]")


def test_a_ring_of_stages():
    x, y = run(RING, blocks=2)
    assert (y[:128].reshape(2, 64) == x.reshape(2, 8, 64).sum(axis=1)[:, ::-1]).all()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("WAIT(1)", "WAIT(2)", "last wait was at"),
        ("COMMIT; // every turn", "if (k + 2 < 8) COMMIT;", "a wait with N = 0"),
        ("WAIT(1)", "if (blockIdx.x == 0 || k < 5) WAIT(1)", "ring[2, 63]"),
        ("sum += ring[k % 3]", "sum += ring[(k + 1) % 3]", "ring[1, 63]"),
    ],
)
def test_a_faulty_ring(old, new, expected):
    fault(wl.RaceError, lambda: run(RING, old, new, blocks=2), expected)


def test_a_stage_that_is_filled_again_too_soon():
    early = "WAIT(1); __syncthreads();", "", "COMMIT; // every turn"
    launch = lambda: run(RING, *early, "COMMIT; WAIT(2); __syncthreads();")  # noqa: E731
    fault(wl.RaceError, launch, "overwrites ring[0, 0] while a thread may still be reading")


@pytest.mark.parametrize(
    ("meanwhile", "expected"),
    [
        ("tile[4 * t] = 4 * t + 1;", "tile[0] is written while"),
        ("COPY(&tile[4 * t], &x[4 * t], 16);", "tile[0] is written while"),
        ("x[4 * t] = 0;", "x[0] is written while an asynchronous copy may still be reading"),
    ],
)
def test_both_ends_are_in_use_until_the_wait(meanwhile, expected):
    fault(wl.RaceError, lambda: run(ONCE, "COMMIT;", f"COMMIT; {meanwhile}"), expected)
    run(ONCE, "WAIT(0);", f"WAIT(0); {meanwhile} WAIT_ALL;")


def test_copies_to_one_place_must_agree():
    body = "__shared__ int a; COPY(&a, &x[5], 4); WAIT_ALL; __syncthreads(); y[t] = a;"
    assert (run(body)[1][:64] == 6).all()
    fault(wl.RaceError, lambda: run(body, "x[5]", "x[t]"), "two copies write different values")


FILL = """__shared__ __align__(16) int tile[256];
    int bytes = max(0, min(16, 4 * (250 - 4 * t)));
    DO("cp.async.cg.shared.global [%0], [%1], 16, %2",
       AT(&tile[4 * t]), "l"(x + 4 * t), "r"(bytes));
    WAIT_ALL;
    for (int i = 0; i < 4; i++) if (4 * t + i < 250) y[4 * t + i] = tile[4 * t + i];
    if (t >= 62) atomicAdd(y, 1000 * (tile[4 * t + 2] == 0 && tile[4 * t + 3] == 0));"""


def test_a_short_source_is_filled_with_zeros_and_may_end_with_its_array():
    x, y = run(FILL, "if (t >= 62)", "__syncthreads(); if (t >= 62)", size=250)
    assert (y[1:] == x[1:]).all() and y[0] == 2001
    fault(wl.OutOfBoundsError, lambda: run(FILL, "(250 -", "(251 -", size=250), "reads x[250]")
    fault(wl.KernelError, lambda: run(FILL, "min(16", "min(20"), "16-byte copy to read 20 bytes")
    fault(wl.KernelError, lambda: run(FILL, "max(0", "max(-8"), "to read -8 bytes")


def test_an_ignored_source_may_be_any_address():
    body = """__shared__ int tile[64];
        asm volatile("{ .reg .pred p; setp.ne.s32 p, %2, 0;"
            " cp.async.ca.shared.global [%0], [%1], 4, p; }"
            :: AT(&tile[t]), "l"(t % 2 ? nullptr : x + t), "r"(t % 2) : "memory");
        WAIT_ALL; y[t] = tile[t] + 1;"""
    x, y = run(body)
    assert (y[:64:2] == x[:64:2] + 1).all() and (y[1:64:2] == 1).all()


@pytest.mark.parametrize(
    ("kind", "old", "new", "expected"),
    [
        (wl.MisalignedError, "&x[4 * t]", "&x[4 * t + 2]", "reads 16 bytes at x[2]"),
        (wl.MisalignedError, "&tile[4 * t]", "&tile[2 * t]", "writes 16 bytes at tile[2]"),
        (wl.OutOfBoundsError, "&tile[4 * t]", "&tile[4 * t + 4]", "writes tile[256]"),
        (wl.UninitializedError, "COPY(", "if (t < 63) COPY(", "tile[255], which nothing has"),
    ],
)
def test_bad_addresses(kind, old, new, expected):
    fault(kind, lambda: run(ONCE, old, new), expected)


def test_unset_memory_stays_unset_through_a_copy():
    from numba import cuda

    wl.setup(gpu="A100", backend="emulator")
    kernel = cpp(f"int t = threadIdx.x;\n{ONCE}", before=MACROS)
    arguments = cuda.device_array(256, np.int32), np.zeros(64, np.int32)
    fault(wl.UninitializedError, lambda: kernel((1,), (64,), arguments), "nothing has written")
