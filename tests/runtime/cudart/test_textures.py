"""textures.cu checks its own values. Given a mistake's name, it makes that mistake."""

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
            build = parse([sys.argv[1], "--extended-lambda", "-w", "--", case])
            run_on_emulator(build, "T4", profile=case == "profile")
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        results[case] = status, output.read()
print(json.dumps(results))
"""
MISTAKES = {
    "unset": "UninitializedError: thread 0 reads texel[1, 2], which nothing has written",
    "destroyed": "uses a texture object that has been destroyed",
    "freed": "uses a texture object whose memory has been freed",
    "long copy": "copies (12, 2, 1) at (4, 0, 0) in an array of (12, 2, 1)",
    "integers": "fetches integers from a texture that gives floats",
    "channel": "uses channel y of a texture that has only x",
    "geometry": "uses a texture as linear memory (tex1Dfetch), but it is 2-D",
    "gather": "UnsupportedError: the emulator does not have texture gather",
    "mipmap": "UnsupportedError: the emulator does not have mipmaps",
    "stale": "through a texture, after thread 1 has written it in the same launch",
    "race": "RaceError: two threads use",
    "stale surface": "reads texel[0, 0] through a surface, after thread 0 has written it",
    "outside": "thread 3 reads a surface at (12, 1), but its sides are (12, 2)",
    "columns": "MisalignedError: thread 1 reads 4 bytes at x = 1",
    "one sync": "RaceError: two threads use x[",
    "ordinary": "synchronises the whole grid, but the launch is not cooperative",
    "left early": "Does every block reach each grid.sync()",
}


@pytest.fixture(scope="module")
def results():
    command = [sys.executable, "-c", FORKING, Path(__file__).with_name("textures.cu")]
    cases = "right", "profile", *MISTAKES
    return json.loads(subprocess.check_output([*command, *cases], timeout=600))


def test_values_and_statuses_are_right(results):
    status, output = results["right"]
    assert status == 0 and "all right" in output, output


def test_a_profile_says_that_the_model_has_no_texture_units(results):
    status, output = results["profile"]
    assert status == 0 and "no measurements of texture units" in output, output


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named_on_its_line(results, name):
    status, output = results[name]
    print(output)
    assert status == 1 and MISTAKES[name] in output and "line " in output
