"""These decide on described machines. No GPU or driver is involved."""

import pytest

from warplab.runtime.real_gpu.probe import NoGPU
from warplab.runtime.real_gpu.why_unusable import Machine, explain, how_to_reach_a_gpu, this_machine

OLD_PTX = "[222] CUDA_ERROR_UNSUPPORTED_PTX_VERSION"
NO_DEVICE = "Call to cuInit results in CUDA_ERROR_NO_DEVICE (100)"
NO_DRIVER = "CUDA driver library cannot be found."


@pytest.mark.parametrize(
    ("failure", "machine", "expected"),
    [
        (OLD_PTX, Machine(), ["older than the CUDA packages", "update the driver"]),
        (OLD_PTX, Machine((12, 8), (12, 4)), ["CUDA 12.4", "are 12.8", "shows CUDA 12.8"]),
        ("cudaErrorInsufficientDriver", Machine((13, 0), (12, 8)), ["to 580", "--cuda 12"]),
        ("CUDA_ERROR_INVALID_IMAGE", Machine((13, 1), (12, 2)), ["to 580", "--cuda 12"]),
        ("no cuGetProcAddress_v2", Machine((12, 8), (11, 4), host="WSL2"), ["in Windows to 525"]),
        (OLD_PTX, Machine((13, 0), (12, 8), host="Colab"), ["delete runtime"]),
        ("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", Machine((12, 8), (13, 0)), ["restart the machine"]),
        ("CUDA_ERROR_OUT_OF_MEMORY", Machine((12, 8), (12, 4)), ["full or taken"]),
        ("libcudart.so.12: cannot open", Machine((12, 8), (13, 0)), ["libcudart.so.12"]),
        ("something\nnew", Machine((12, 8), (12, 4)), ["failed (something new)"]),
    ],
)
def test_a_fault_is_named_with_its_cure(failure, machine, expected):
    reason = explain(failure, machine)
    assert reason.is_fault
    assert [words for words in expected if words not in str(NoGPU(reason))] == []


@pytest.mark.parametrize(
    ("failure", "machine", "ending"),
    [
        (NO_DRIVER, Machine((12, 8), host="container"), "no NVIDIA GPU was found"),
        (NO_DRIVER, Machine((12, 8), visible_devices=""), "no NVIDIA GPU was found"),
        (NO_DRIVER, Machine((12, 8), host="Colab"), "Change runtime type > T4 GPU)"),
        (NO_DEVICE, Machine((13, 0), (12, 8)), "no NVIDIA GPU was found"),
        (NO_DEVICE, Machine((12, 8), (13, 0), "-1"), "scheduler for a GPU)"),
        ("due to setting NUMBA_DISABLE_CUDA=1", Machine(), "is set (unset it to use a GPU)"),
    ],
)
def test_having_no_gpu_is_no_fault(failure, machine, ending):
    reason = explain(failure, machine)
    assert not reason.is_fault and str(reason).endswith(ending)


def test_the_way_to_a_gpu_suits_the_machine():
    assert "in Windows" in how_to_reach_a_gpu(Machine(host="WSL2"))
    assert "--gpus all" in how_to_reach_a_gpu(Machine(host="container", has_card=True))
    assert "no driver" in how_to_reach_a_gpu(Machine(has_card=True))
    assert "cannot reach" in how_to_reach_a_gpu(Machine(driver=(13, 0), has_card=True))
    assert how_to_reach_a_gpu(Machine()) == ""


def test_this_machine_is_read(monkeypatch):
    monkeypatch.setenv("COLAB_RELEASE_TAG", "release")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    machine = this_machine()
    assert (machine.host, machine.visible_devices) == ("Colab", "7") and machine.toolkit >= (12, 0)
