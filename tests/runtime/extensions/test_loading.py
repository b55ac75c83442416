from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.cpp_extension import load_inline

from warplab.classroom.evidence.kernels import encode_kernel, rebuild
from warplab.errors import CompileError, OutOfBoundsError, UnsupportedError
from warplab.runtime.recording import ArraySpec, Replay, record

CUDA = """
__global__ void add_kernel(float* x) { x[threadIdx.x] += AMOUNT; }
void add(torch::Tensor x) { add_kernel<<<1, 4>>>(x.data_ptr<float>()); }
"""
DECLARATION = "void add(torch::Tensor x);"


@pytest.fixture(autouse=True)
def build_folder(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path_factory.getbasetemp()))


def load_adding(amount):
    return load_inline("adding", DECLARATION, CUDA.replace("AMOUNT", amount), functions=["add"])


def added(add):
    add(x := torch.zeros(4))
    return x[0].item()


def typed_at(text):
    with open(__file__) as file:
        return next(f"line {n:<3} " for n, line in enumerate(file, 1) if line.startswith(text))


def test_an_edit_gives_the_new_code_and_the_old_module_still_works():
    first, second = load_adding("1"), load_adding("2")
    assert [added(each.add) for each in (first, second, load_adding("1"))] == [1, 2, 1]


def test_a_fault_has_the_lines_of_the_python_file():
    with pytest.raises(OutOfBoundsError, match=r"x\[3\]") as fault:
        load_adding("1").add(torch.zeros(3))
    assert typed_at("__global__") in str(fault.value) and typed_at("void add") in str(fault.value)


def test_a_slip_in_a_kernel_is_reported_at_once_on_its_line(capsys):
    with pytest.raises(CompileError, match='"amuont" is undefined') as error:
        load_adding("amuont")
    assert typed_at("__global__") in str(error.value) and "minutes" not in capsys.readouterr().err


def test_the_grader_rebuilds_a_recorded_kernel_from_its_source():
    array = ArraySpec("x", (4,), "float32")
    recording = record(load_adding("2").add, [array])
    (call,) = recording.calls
    steps = [replace(call, kernel=rebuild(encode_kernel(call.kernel), recording.gpu))]
    replay = Replay(replace(recording, steps=steps), {"x": np.ones(4, np.float32)}, counts=False)
    assert replay.result(array)[0].tolist() == [3] * 4


def test_an_edited_library_takes_the_place_of_its_operators():
    registration = """
    TORCH_LIBRARY(edited, m) { m.def("add(Tensor(a!) x) -> ()"); }
    TORCH_LIBRARY_IMPL(edited, CUDA, m) { m.impl("add", &add); }
    """

    def load(name, amount):
        source = CUDA.replace("AMOUNT", amount) + registration
        load_inline(name, "", source, is_python_module=False)

    load("edited", "1")
    kept = torch.ops.edited.add
    assert added(kept) == 1
    load("edited", "2")
    assert added(torch.ops.edited.add) == added(kept) == 2


def test_a_source_that_cannot_be_split_goes_to_nvcc_whole(tmp_path):
    (tmp_path / "amount.h").write_text("#define AMOUNT 5\n")
    # With only the smallest of PyTorch's headers, which nvcc reads in seconds.
    source = """
    #include <c10/macros/Macros.h>
    #include "amount.h"
    __global__ void add_kernel(float* x) { x[threadIdx.x] += AMOUNT; }
    void launch(float* x) { add_kernel<<<1, 4>>>(x); }
    """
    binding = """
    #include <torch/extension.h>
    void launch(float* x);
    void add(torch::Tensor x) { launch(x.data_ptr<float>()); }
    """
    options = {"extra_include_paths": [str(tmp_path)], "no_implicit_headers": True}
    assert added(load_inline("whole", binding, source, functions="add", **options).add) == 5
    with pytest.raises(CompileError, match="nothing"):
        load_inline(
            "whole", binding, source.replace("AMOUNT", "nothing"), functions="add", **options
        )
    with pytest.raises(CompileError, match=r"no source defines launch\(float\*\)"):
        load_inline("whole", binding, source.replace("launch", "other"), functions="add", **options)


def test_a_program_of_its_own_is_refused_by_name(tmp_path):
    with pytest.raises(UnsupportedError, match="is_standalone"):
        torch.utils.cpp_extension.load("alone", "a.cu", is_python_module=False, is_standalone=True)
