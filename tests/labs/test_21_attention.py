import re
from pathlib import Path

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from mutants import sizes
from support.kernels.matmuls import blocks, changed
from warplab.course.attention_exercise import memory_needed
from warplab.course.labs.lab21_attention import exercises, problems

LARGER_PROBLEMS = {
    "attention.tiled": (problems.causal_attention, sizes.TEXTS),
    "attention.mask": (exercises._masked, [(1040, 1024), (2032, 1984), (4096, 64)]),
    "attention.tensor_cores": (problems.causal_attention, sizes.TEXTS),
}

SOLUTION = Path(__file__).parents[2] / "solutions" / "21_attention.py"
SOURCE = SOLUTION.read_text("utf-8")
PARTS = dict(re.findall(r'(?ms)^([A-Z_]+) = r"""(.*?)"""', SOURCE))
FLASH = "".join(PARTS[name] for name in ("COMMON", "HIDE", "MATMULS", "ABSORB", "FLASH"))
TILED = re.search(r'(?s)tiled_kernel = .*?r"""(.*?)"""', SOURCE)[1]

# Half a warp's lanes take a key each, so its tiles are 16 wide. `slip` picks a mistake.
ONLINE = """#include <cuda_fp16.h>
extern "C" __global__ void mine(const half* Q, const half* K, const half* V, half* out,
                                int n, int slip) {
    __shared__ float s[16];
    int i = blockIdx.x, t = threadIdx.x, head = blockIdx.y * n * 64;
    Q += head + i * 64, K += head, V += head;
    float m = slip == 1 ? 0 : -1e30f, sum = 0, o = 0;
    for (int first = 0; first <= i; first += 16) {
        int j = min(first + t / 4, n - 1), last = slip == 2 ? n : i + (slip == 3);
        float dot = 0;
        for (int c = t % 4 * 16; c < t % 4 * 16 + 16; ++c)
            dot += (float)Q[c] * (float)K[j * 64 + c];
        dot += __shfl_xor_sync(~0u, dot, 1);
        dot += __shfl_xor_sync(~0u, dot, 2);
        __syncthreads();
        if (t % 4 == 0) s[t / 4] = first + t / 4 > last ? -2e30f : dot / 8;
        __syncthreads();
        float next = m;
        if (slip != 1) for (int k = 0; k < 16; ++k) next = fmaxf(next, s[k]);
        if (slip != 4) o *= __expf(m - next);
        if (slip != 5) sum *= __expf(m - next);
        m = next;
        for (int k = 0; k < 16; ++k) {
            float p = __expf(s[k] - m);
            sum += p, o += p * (float)V[min(first + k, n - 1) * 64 + t];
        }
    }
    out[head + i * 64 + t] = o / sum;
}"""
SLIPS = ["", "unstable", "unmasked", "one more", "weighted", "total"]
MASK = """
extern "C" __global__ void mine(const float* S, float* W, int ahead) {
    int row = blockIdx.x, col = threadIdx.x;
    W[row * 64 + col] = col - row > ahead ? 0 : expf(S[row * 64 + col]);
}"""


def online(slip="", stores_scores=False, covers=1):
    kernel = wl.RawKernel(ONLINE, "mine")

    def attend(Q, K, V, out):
        heads, n, _ = Q.shape
        if stores_scores:
            cuda.device_array((heads, n, n), np.float16)
        scalars = np.int32([n, SLIPS.index(slip)])
        kernel((blocks(n, covers), heads), (64,), (Q, K, V, out, *scalars))

    return attend


def slipping(source, name, slips, slip, queries, threads):
    """The lab's kernel, with an argument that picks a mistake, so that it is compiled once."""
    choices = [
        (right, f"(slip == {i} ? {wrong} : ({right}))")
        for i, (right, wrong) in enumerate(slips.values())
    ]
    kernel = wl.RawKernel(changed(source, ("out, int n", "out, int n, int slip"), *choices), name)

    def attend(Q, K, V, out):
        heads, n, _ = Q.shape
        scalars = np.int32([n, list(slips).index(slip)])
        kernel((blocks(n, queries), heads), (threads,), (Q, K, V, out, *scalars))

    return attend


def tiled(slip):
    slips = {
        "no start": ("start + lane > query", "lane > query"),
        "largest lost": ("largest = new_largest", "0"),
        "own total": ("warp_sum(weight)", "weight"),
        "own largest": ("warp_max(score)", "score"),
    }
    return slipping(PARTS["COMMON"] + TILED, "tiled", slips, slip, 8, 256)


def flash_with(slip):
    slips = {
        "no factor": (
            "(strip.largest[r] - new_largest) * FACTOR",
            "strip.largest[r] - new_largest",
        ),
        "own largest": ("warp_max<4>(new_largest)", "new_largest"),
    }
    source = changed(
        FLASH, ("strip, int r)", "strip, int r, int slip)"), ("row % 2)", "row % 2, slip)")
    )
    return slipping(source, "flash", slips, slip, 128, 128)


def flash(*replacements):
    kernel = wl.RawKernel(changed(FLASH, *replacements), "flash")
    return lambda Q, K, V, out: kernel(
        (blocks(Q.shape[1], 128), len(Q)), (128,), (Q, K, V, out, np.int32(Q.shape[1]))
    )


def masked(ahead):
    kernel = wl.RawKernel(MASK, "mine")
    return lambda S, W, top, start: kernel((16,), (64,), (S, W, np.int32(ahead(top, start))))


def row_by_row(power=0.5, ahead=1, is_stable=True):
    def attention(Q, K, V):
        rows = []
        for i, query in enumerate(Q):
            scores = K[: i + ahead] @ query / len(query) ** power
            with np.errstate(all="ignore"):
                weights = np.exp(scores - is_stable * scores.max())
                rows.append(weights @ V[: i + ahead] / weights.sum())
        return np.array(rows)

    return attention


def in_float64(largest=lambda scores: scores.max(axis=1, keepdims=True), keepdims=True):
    def attention(Q, K, V):
        scores = np.where(np.tri(len(Q)), Q @ K.T / np.sqrt(Q.shape[1]), -np.inf)
        with np.errstate(all="ignore"):
            weights = np.exp(scores - largest(scores))
            return weights / weights.sum(axis=1, keepdims=keepdims) @ V

    return attention


def key_by_key(shrinks=True):
    def absorb(largest, total, weighted, scores, values):
        for score, value in zip(scores, values, strict=True):
            if score > largest:
                shrink, largest = np.exp(largest - score), score
                total, weighted = total * shrink, weighted * (shrink if shrinks else 1)
            weight = np.exp(score - largest)
            total, weighted = total + weight, weighted + weight * value
        return largest, total, weighted

    return absorb


def test_the_formula_is_pytorchs():
    import torch

    arrays = np.random.default_rng(0).standard_normal((3, 2, 37, 24))
    theirs = torch.nn.functional.scaled_dot_product_attention(
        *torch.from_numpy(arrays), is_causal=True
    )
    np.testing.assert_allclose(problems.attention(*arrays), theirs, atol=1e-12)


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        ("formula", row_by_row()),
        ("formula", in_float64()),
        ("bytes_moved", lambda n, d: 4 * n * (2 * d + n)),
        ("online", key_by_key()),
        ("tiled", online()),
        ("mask", masked(lambda top, start: top - start)),
        ("tensor_cores", flash(("exp2f(", "__expf("), ("SCALE * 1.442695f", "SCALE"))),
    ],
)
def test_another_answer_passes(exercise, answer):
    verdict = wl.check(f"attention.{exercise}", answer)
    assert verdict.passed, verdict


@pytest.mark.parametrize(
    ("exercise", "answer", "message"),
    [
        ("formula", row_by_row(power=0), "not divided by the square root"),
        ("formula", row_by_row(ahead=2), "the key after its own"),
        ("formula", row_by_row(ahead=99), "no causal mask"),
        ("formula", row_by_row(is_stable=False), "Subtract the row's largest"),
        ("formula", in_float64(largest=lambda scores: 0), "Subtract the row's largest"),
        ("formula", in_float64(largest=np.max), "Subtract the row's largest"),
        ("formula", in_float64(keepdims=False), "keepdims=True"),
        ("bytes_moved", lambda n, d: 8 * n * (d + n), "hides half"),
        ("online", key_by_key(shrinks=False), "The new weighted is wrong"),
        ("online", lambda m, t, w, s, v: (s.max(), t + np.exp(s - 2).sum(), w), "has to shrink"),
        ("online", lambda *state: 1.0, "three things"),
        ("mask", masked(lambda top, start: top - start - 1), "must see its own key"),
        ("mask", masked(lambda top, start: 0), "Add top to the query"),
        ("tiled", online("unstable"), "Subtract the row's largest"),
        ("tiled", online("unmasked"), "no causal mask"),
        ("tiled", online("one more"), "the key after its own"),
        ("tiled", tiled("no start"), "Add start"),
        ("tiled", tiled("largest lost"), "Is the new largest kept"),
        ("tiled", tiled("own total"), "total of its own weights"),
        ("tiled", tiled("own largest"), "subtracts its own score"),
        ("tiled", online("weighted"), "the weighted sum is not shrunk"),
        ("tiled", online("total"), "the total is not shrunk"),
        ("tiled", online(covers=2), "never written, starting at out[0, 128, 0]"),
        ("tiled", online(stores_scores=True), "Do not store the scores"),
        ("tensor_cores", online(), "both matmuls on the tensor cores"),
        ("tensor_cores", flash_with("no factor"), "needs FACTOR too"),
        ("tensor_cores", flash_with("own largest"), "must agree"),
    ],
)
def test_a_mistake_is_named(exercise, answer, message):
    verdict = wl.check(f"attention.{exercise}", answer)
    assert not verdict.passed
    assert message in str(verdict)


def test_memory_is_the_arguments_and_what_is_allocated():
    assert memory_needed(online(), 1000) == 4 * 1000 * 64 * 2
    assert memory_needed(online(stores_scores=True), 1000) == 4 * 1000 * 64 * 2 + 1000**2 * 2


def test_a_sample_counts_a_triangle_of_tiles():
    heads, n = 50, 384
    arrays = [cuda.to_device(np.zeros((heads, n, 64), np.float16)) for _ in range(4)]
    counters = wl.profile(flash(), *arrays, sample=True).counters
    tiles = n // 64 * (n // 64 + 1) // 2
    assert counters["tensor_flops"] == pytest.approx(heads * tiles * 4 * 64**3, rel=0.01)
