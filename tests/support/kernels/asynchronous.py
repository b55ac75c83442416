"""Short names for the asynchronous instructions, and kernels with one part changed."""

import numpy as np

import warplab as wl
from support.faults import cpp

# Macros, so that a report quotes the line that uses them.
MACROS = r"""
#define AT(p) "r"((unsigned)__cvta_generic_to_shared(p))
#define DO(text, ...) asm volatile(text ";" :: __VA_ARGS__ : "memory")
#define COPY(to, from, n) DO("cp.async.ca.shared.global [%0], [%1], " #n, AT(to), "l"(from))
#define COMMIT DO("cp.async.commit_group")
#define WAIT(n) DO("cp.async.wait_group " #n)
#define WAIT_ALL DO("cp.async.wait_all")
#define INIT(b, n) DO("mbarrier.init.shared.b64 [%0], %1", AT(&b), "r"(n))
#define ARRIVE(b) DO("mbarrier.arrive.shared.b64 _, [%0]", AT(&b))
#define EXPECT(b, n) DO("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1", AT(&b), "r"(n))
#define AWAIT(b, parity) asm volatile("{ .reg .pred p; again: mbarrier.test_wait.parity" \
    ".shared.b64 p, [%0], %1; @!p bra again; }" :: AT(&b), "r"(parity) : "memory")
#define SYNC(id, n) DO("bar.sync %0, %1", "r"(id), "r"(n))
#define SIGNAL(id, n) DO("bar.arrive %0, %1", "r"(id), "r"(n))
#define FENCE DO("fence.proxy.async")
#define LOAD(to, from, n, b) DO("cp.async.bulk.shared::cluster.global" \
    ".mbarrier::complete_tx::bytes [%0], [%1], %2, [%3]", AT(to), "l"(from), "r"(n), AT(&b))
#define STORE(to, from, n) DO("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2", \
    "l"(to), AT(from), "r"(n))
typedef unsigned long long Barrier;
"""


def changed(source, *changes):
    """`source` with each old text, which must be there, replaced by the new one after it."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source, old
        source = source.replace(old, new)
    return source


def run(body, *changes, gpu="H100", blocks=1, threads=64, size=1024, before=MACROS, **options):
    """Run `body` with t, the thread's number; x, counting from 1; and y, zeros. Gives x and y."""
    wl.setup(gpu=gpu, backend="emulator")
    x = np.arange(1, 1 + size, dtype=np.int32)
    y = np.zeros_like(x)
    kernel = cpp(f"int t = threadIdx.x;\n{changed(body, *changes)}", before=before)
    kernel((blocks,), (threads,), (x, y), **options)
    return x, y
