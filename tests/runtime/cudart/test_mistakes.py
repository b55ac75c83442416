"""Each case of wrong.cu ends as it should, with a message that quotes its line."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("wrong.cu")
# Each case needs a process, and a fork saves the imports.
FORKING = """
import json, os, sys, tempfile
import numpy as np
import warplab as wl
import warplab.runtime.cudart.loading
from warplab.compiler.programs.command_line import parse
from warplab.runtime.frontends.cuda_program import run_on_emulator

wl.setup("T4", "emulator")
warm = 'extern "C" __global__ void k(float* x) { x[threadIdx.x] += 1; }'
wl.RawKernel(warm, "k")((1,), (64,), (np.ones(64, np.float32),))
sys.stdout.flush()
results = {}
for case in sys.argv[2:]:
    with tempfile.TemporaryFile("w+") as output:
        if not (child := os.fork()):
            os.dup2(output.fileno(), 1), os.dup2(output.fileno(), 2)
            run_on_emulator(parse([sys.argv[1], "--", case]), "T4")
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        results[case] = status, output.read()
print(json.dumps(results))
"""
CASES = {
    "past_the_end": (1, "writes values[100], but values has shape (100,)"),
    "overloaded": (1, "reads (first - 10)[100]"),
    "not_mangled": (1, "reads in[25]"),
    "host_pointer": (1, "writes second[0], which is in host memory"),
    "null_pointer": (1, "values is a null pointer"),
    "symbol_as_pointer": (1, "the host's address for a device variable"),
    "nested_host_pointer": (1, "writes through a pointer, which is in host memory"),
    "kernel_after_free": (1, "values[0], whose memory has been freed", "freed at line"),
    "read_device": (1, "the host reads device memory", "cudaMalloc(&device, 400)"),
    "write_late_device": (1, "the host uses device memory"),
    "read_freed_managed": (1, "the host reads managed memory that has been freed"),
    "read_early": (1, "RaceError: the host reads managed memory", "written by the kernel fill"),
    "write_early": (1, "the host writes pinned memory that the GPU may still be reading"),
    "non_blocking": (1, "two streams use the kernel's values[0]", "cudaStreamWaitEvent"),
    "long_copy": (1, "400 bytes of device memory from byte 4 on, and the allocation has 400"),
    "direction": (1, "its source is in device memory", "need cudaMemcpyDeviceToHost"),
    "ampersand": (1, "its destination is in host memory", "without an & before it"),
    "short_malloc": (1, "writes 400 bytes of host memory, and the buffer has at most 100"),
    "short_vector": (1, "reads 400 bytes of host memory, and the buffer has at most 396"),
    "short_global": (1, "the buffer has at most 40\n"),
    "short_stack": (1, "writes 40,000 bytes of host memory"),
    "long_symbol": (1, "copies 16 bytes, and weights has 12"),
    "no_symbol": (1, "not a __device__ or __constant__ variable"),
    "double_free": (1, "already freed", "freed at line"),
    "plain_free": (1, "not free or delete"),
    "wrong_free": (1, "pinned memory, which needs cudaFreeHost"),
    "destroyed": (1, "the launch is given a destroyed stream"),
    "unchecked": (1, "LaunchError: the grid is (0, 1, 1)", "did not check"),
    "unchecked_then_crash": (134, "SIGABRT", "Before this, a launch failed"),
    "checked": (9, "has been given cudaErrorInvalidConfiguration"),
    "unchecked_assert": (1, "thread 5 fails assert(threadIdx.x < n)", "did not check"),
    "checked_assert": (0, "\ncudaErrorAssert\n"),
    "prints": (0, "begun host kernel kernel", "ends without waiting"),
    "stopwatch": (0, "the host's clock times the emulator"),
    "graph": (1, "UnsupportedError: the emulator does not have cudaStreamBeginCapture\n"),
    "driver": (1, "does not have cuMemAlloc, or any other part of the driver API"),
    "null_on_host": (139, "SIGSEGV, because it used a null pointer"),
    "divide": (136, "SIGFPE"),
    "abort": (134, "SIGABRT"),
    "recursion": (139, "its stack is full"),
}


@pytest.fixture(scope="module")
def results():
    output = subprocess.check_output([sys.executable, "-c", FORKING, SOURCE, *CASES], timeout=600)
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("case", CASES)
def test_the_message_and_the_exit_status(results, case):
    (status, output), (wanted, *phrases) = results[case], CASES[case]
    own_line = "int recurse(" if case == "recursion" else f"CASE({case})"
    for phrase in ("begun", own_line, *phrases):
        assert phrase in output
    assert status == wanted and "Traceback" not in output


def test_every_case_is_tested():
    assert SOURCE.read_text().count("    CASE(") == len(CASES)
