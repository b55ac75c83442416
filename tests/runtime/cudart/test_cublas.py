"""cublas.cu checks its own values. Given a mistake's name, it makes that mistake first."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

# Each case needs a process, and a fork saves the imports.
FORKING = """
import json, os, sys, tempfile
import warplab.runtime.cudart.loading
from warplab.compiler.programs.command_line import parse
from warplab.runtime.frontends.cuda_program import run_on_emulator

results = {}
for case in sys.argv[2:]:
    with tempfile.TemporaryFile("w+") as output:
        if not (child := os.fork()):
            os.dup2(output.fileno(), 1), os.dup2(output.fileno(), 2)
            run_on_emulator(parse([sys.argv[1], case]), "T4", profile=True)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        results[case] = status, output.read()
print(json.dumps(results))
"""
MISTAKES = {
    "unset": "UninitializedError: cublasSgemm reads C[0, 0]",
    "host": "OutOfBoundsError: cublasSgemm reads B, which is not in device memory",
    "long": "reads A from byte 0 up to byte 100 of an allocation of 64 bytes",
    "narrow": "got 3 as the leading dimension of A, which has 4 rows",
    "in place": "writes C over A",
    "scalar": "needs alpha in host memory",
    "destroyed": "has been destroyed",
    "race": "RaceError: two streams use",
}


@pytest.fixture(scope="module")
def results():
    command = [sys.executable, "-c", FORKING, Path(__file__).with_name("cublas.cu")]
    return json.loads(subprocess.check_output([*command, "right", *MISTAKES], timeout=600))


def test_values_are_right_and_no_time_is_given(results):
    status, output = results["right"]
    assert status == 0 and "all right" in output, output
    assert output.count("it has no predicted time") == 1
    assert "calls of cuBLAS" in output and "== fill: 1 launch" in output


@pytest.mark.parametrize("case", MISTAKES)
def test_a_mistake_is_shown_on_its_line(results, case):
    status, output = results[case]
    assert status == 1 and MISTAKES[case] in output and "OK(cublasSgemm(blas" in output, output
