from dataclasses import replace

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from warplab.runtime.backend import current


@pytest.mark.parametrize("name", ["H100", "h 100", " h100 "])
def test_one_line_names_the_gpu(name, capsys):
    wl.setup(gpu=name, backend="emulator")
    (line,) = capsys.readouterr().out.splitlines()
    assert "emulating" in line and "H100" in line and "predictions" in line
    assert cuda.get_current_device().compute_capability == (9, 0)


def test_the_environment_gives_the_defaults(monkeypatch):
    monkeypatch.setenv("WARPLAB_GPU", "a100")
    monkeypatch.setenv("WARPLAB_BACKEND", " Emulator ")
    wl.setup()
    assert (wl.current_gpu().name, current().backend) == ("A100", "emulator")
    wl.setup(gpu="L4")
    assert wl.current_gpu().name == "L4"


@pytest.mark.parametrize(
    ("choice", "expected"),
    [({"gpu": "A1000"}, "A100"), ({"gpu": 100}, "A100"), ({"backend": "cpu"}, "emulator")],
)
def test_after_an_unknown_name_the_session_carries_on(choice, expected):
    x = cuda.to_device(np.arange(3))
    with pytest.raises(ValueError, match=expected):
        wl.setup(**choice)
    assert wl.current_gpu().name == "T4" and x.copy_to_host().tolist() == [0, 1, 2]


def test_kernels_and_arrays_survive_a_switch():
    @cuda.jit
    def increment(x):
        x[0] += 1

    x = cuda.to_device(np.zeros(1))
    for gpu in ("T4", "H100", "T4"):
        wl.setup(gpu=gpu, backend="emulator")
        increment[1, 1](x)
    assert x[0] == 3


def test_asking_for_a_gpu_says_what_came_of_it(capsys):
    wl.setup(backend="gpu")
    assert ("because" if current().is_emulated else "measured") in capsys.readouterr().out


@pytest.fixture
def slow_t4(tmp_path):
    file = tmp_path / "slow.toml"
    file.write_text(
        'name = "T4"\ncompute_capability = 7.5\nsms = 40\nclock_mhz = 1590\n'
        "dram_gb = 16\ndram_peak_gbps = 32\nl2_mib = 4\npower_watts = 70\n"
    )
    return file


def test_a_file_is_taken_wherever_a_name_is(slow_t4, monkeypatch, capsys):
    monkeypatch.setenv("WARPLAB_GPU", str(slow_t4))
    for choice in (None, slow_t4, str(slow_t4)):
        wl.setup(gpu=choice, backend="emulator")
        (line,) = capsys.readouterr().out.splitlines()
        assert "emulating the T4 (custom)" in line and "Assumed from the T4" in line
    wl.setup(gpu=replace(wl.current_gpu(), sms=20), backend="emulator")
    wl.setup(gpu=wl.current_gpu().name, backend="emulator")
    assert cuda.get_current_device().MULTIPROCESSOR_COUNT == 20


def test_a_described_gpu_is_not_confused_with_its_namesake_or_its_last_version(slow_t4):
    @cuda.jit
    def fill(x):
        x[cuda.grid(1)] = 1

    def bench(gpu):
        return wl.bench(lambda x: fill[8192, 256](x), cuda.device_array(2**21), gpu=gpu)

    wl.setup(gpu=slow_t4, backend="emulator")
    slow, table = bench(None), bench("T4")
    assert (slow.gpu, table.gpu) == ("T4 (custom)", "T4") and slow.seconds > 5 * table.seconds
    slow_t4.write_text(slow_t4.read_text().replace("= 32", "= 64"))
    assert table.seconds < bench(slow_t4).seconds < 0.6 * slow.seconds
