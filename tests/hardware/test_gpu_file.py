import os
from dataclasses import replace
from pathlib import Path

import pytest

from warplab.hardware import FIGURES, GPUS, assumptions, find_gpu
from warplab.hardware.gpu_file import RANGES, REQUIRED

ROOT = Path(__file__).parents[2]
A10 = {
    "name": '"A10"',
    "compute_capability": '"8.6"',
    "sms": 72,
    "clock_mhz": 1695,
    "dram_gb": 24,
    "dram_peak_gbps": 600,
    "l2_mib": 6,
    "power_watts": 150,
}


def text(**changes):
    return "".join(f"{k} = {v}\n" for k, v in (A10 | changes).items() if v is not None)


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "my_gpu.toml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return find_gpu(file)

    return read


def test_a_few_figures_are_enough(read):
    gpu = read(text(format=1))
    assert (gpu.name, gpu.borrowed_from, gpu.cublas) == ("A10", "A6000", {})
    assert (gpu.max_warps, gpu.max_blocks, gpu.shared_per_sm_kib) == (48, 16, 100)
    assert (round(gpu.fp32_tflops, 1), round(gpu.tensor_tflops)) == (31.2, 125)
    assert gpu.sources["sms"] == "sourced: my_gpu.toml"
    assert gpu.sources["l2_gbps"] == "assumed: the A6000's, scaled by SMs and clock"
    assert list(gpu.sources) == list(FIGURES)


def test_like_chooses_the_relative_but_not_the_limits(read):
    gpu = read(text(like='"rtx 4090"'))
    assert (gpu.borrowed_from, gpu.l2_latency, gpu.max_blocks) == ("RTX4090", 274, 16)


def test_every_figure_can_be_overridden(read):
    figures = {name: getattr(GPUS["B200"], name) for name in FIGURES[1:]}
    gpu = read(text(**figures | {"tensor_cores": "true"}))
    assert {name: getattr(gpu, name) for name in figures} == figures and gpu.assumed == ()


@pytest.mark.parametrize("capability", ["8.6", "[8, 6]", '" 8.6"'])
def test_spellings_of_a_compute_capability(read, capability):
    assert read(text(compute_capability=capability)).compute_capability == (8, 6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_windows_saves_them(read, encoding, newline):
    assert read(f"# Zoë's\n{text()}".replace("\n", newline).encode(encoding)) == read(text())


def test_text_pasted_from_a_web_page(read):
    pasted = text(name='"Zoe\u0308 A10"').replace(" ", "\xa0")
    assert read(pasted).name == "Zoë A10"


def test_the_manuals_example_gives_the_line_that_it_shows(read):
    manual = (ROOT / "docs/reference/gpus.md").read_text("utf-8")
    gpu = read(manual.split("```toml")[1].split("```")[0])
    assert assumptions(gpu) in manual
    assert [name for name in (*FIGURES, *GPUS) if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (text(clock_mz=1), "'clock_mz' is unknown. Did you mean clock_mhz?"),
        (text(SMs=1), "Did you mean sms?"),
        (text(tdp=1), "The keys are format, name"),
        ("[gpu]\n" + text(), "belong at the top"),
        (text(sms='"72"'), "without quotes"),
        (text(sms=71.5), "sms must be a whole number"),
        (text(clock_mhz=1.695), "(MHz), not 1.695"),
        (text(sms="9" * 400), "sms must be"),
        (text(dram_gbps=601), "dram_gbps (601) cannot exceed dram_peak_gbps (600)"),
        (text(shared_per_sm_kib=64), "shared_per_block_kib (99) cannot exceed"),
        (text(format=2, colour=1), "format 2"),
        (text(format="true"), "format must be 1"),
        (text(like='"4090"'), "Did you mean RTX4090?"),
        (text(like=4090), "like must be"),
        *[(text(compute_capability=c), "one of 7.0, 7.2") for c in (6.1, 8.5, 86, "nan", "[]")],
        *[(text(name=n), "name must be") for n in ('"<b>"', r'"a\nb"', '"=1"', '""', 1, '"$x$"')],
        *[(text(**{key: None}), f"it lacks {key}") for key in REQUIRED],
        ("", "it lacks name, compute_capability"),
        (text(name="A10"), "line 1"),
        (text(l2_mib="5,5"), "'l2_mib = 5,5'"),
        (text() + "sms = 1", "not valid TOML"),
        pytest.param("x = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param(text() + "#" * 100_000, "larger than 64 KiB", id="huge"),
        (text().encode("utf-16-le"), "Save it as UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0\0", "Save it as UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(read, content, cause):
    with pytest.raises(ValueError, match=r"my_gpu\.toml") as error:
        read(content)
    assert cause in str(error.value) and "\n" not in str(error.value)


@pytest.mark.parametrize("value", [0, -1, "nan", "inf", "1e12", "true", "[1]", "2024-01-01"])
def test_no_figure_takes_an_impossible_value(read, value):
    for figure in RANGES:
        with pytest.raises(ValueError, match=f"{figure} must be"):
            read(text(**{figure: value}))


def test_paths_that_are_no_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    causes = {"gone.toml": "no such file", "": "a folder", "pipe": "not an ordinary file"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            find_gpu(str(tmp_path / name))


def test_no_other_gpu_passes_for_a_table_entry(read):
    changed = find_gpu(replace(GPUS["T4"], clock_mhz=585))
    assert (changed.name, changed.cublas) == ("T4 (custom)", {})
    assert "clock_mhz" in changed.assumed and find_gpu(changed) is changed
    assert read(text(name='"Tesla T4"')).name == "Tesla T4 (custom)"


def test_the_published_descriptions_give_their_published_peaks():
    gpus = map(find_gpu, (ROOT / "benchmarks/published/gpus").glob("*.toml"))
    peaks = {gpu.name: gpu.tensor_tflops for gpu in gpus}
    measured = {"RTX 4070 Ti SUPER": 91, "RTX 5070 Ti": 98, "RTX 5090 at 400 W": 209.5}
    assert peaks == pytest.approx(measured, rel=0.005)
