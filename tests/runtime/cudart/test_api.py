"""Programs that use the runtime API rightly, and check its answers themselves."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.manual_pages import Page
from support.notebooks import ROOT
from warplab.hardware.gpus import GPUS
from warplab.runtime.cudart.properties import attributes

PER_THREAD = """
#include <cstdio>
__global__ void fill(int* x) { *x = 7; }
int main() {
    int *x, value;
    unsigned long long own, chosen;
    cudaMalloc(&x, 4);
    fill<<<1, 1>>>(x);
    cudaMemcpy(&value, x, 4, cudaMemcpyDeviceToHost);
    cudaStreamGetId(cudaStreamPerThread, &own), cudaStreamGetId(0, &chosen);
    printf("%d %d", value, own == chosen);
    cudaStream_t other;
    cudaStreamCreate(&other);
    fill<<<1, 1, 0, other>>>(x);
    fill<<<1, 1>>>(x);
}
"""


def run(*words):
    command = [sys.executable, "-m", "warplab", "run", "--gpu", "T4", *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_each_family_of_calls():
    result = run(Path(__file__).with_name("right.cu"))
    assert (result.returncode, result.stdout) == (0, "passed " * 9), result.stderr


def test_a_default_stream_per_thread_does_not_wait_for_other_streams(tmp_path):
    (source := tmp_path / "a.cu").write_text(PER_THREAD)
    result = run("--default-stream", "per-thread", source)
    assert result.stdout == "7 1" and "RaceError: two streams use" in result.stderr, result.stderr


def test_the_manuals_mistake(tmp_path):
    page = Page(ROOT / "docs/programs.md")
    wrong = page.examples("cpp")[0].code.replace("(host.data(), y,", "(y, host.data(),")
    (source := tmp_path / "vector_add.cu").write_text(wrong)
    message = run(source).stderr.partition("\n")[2]
    assert message.startswith("HostError") and message in (ROOT / "docs/programs.md").read_text()


@pytest.mark.parametrize("gpu", GPUS.values(), ids=GPUS)
def test_the_usual_formula_gives_the_peak_bandwidth(gpu):
    values = attributes(gpu)
    peak = 2 * values["MemoryClockRate"] * values["GlobalMemoryBusWidth"] / 8 / 1e6
    assert peak == pytest.approx(gpu.dram_peak_gbps, rel=1e-5)
