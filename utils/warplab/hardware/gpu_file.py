"""Read a user's description of a GPU. docs/reference/gpus.md gives the format."""

import difflib
import os
import re
import reprlib
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from warplab.decoding import decoded
from warplab.hardware.gpus import ARCHITECTURES, FIGURES, GPU, Capability, Figure, table_entry
from warplab.hardware.relatives import complete

FORMAT = 1
MAX_BYTES = 64 * 1024
REQUIRED = (
    "name",
    "compute_capability",
    "sms",
    "clock_mhz",
    "dram_gb",
    "dram_peak_gbps",
    "l2_mib",
    "power_watts",
)
_KEYS = ("format", "name", "like", *FIGURES)
_NAME = re.compile(r"[^\W_][\w .+()/-]{0,59}")

# Wide enough for any GPU, and narrow enough to catch a figure in the wrong unit.
RANGES: dict[str, tuple[float, float, str]] = {
    "sms": (1, 1000, "SMs"),
    "clock_mhz": (100, 10_000, "MHz"),
    "fp32_lanes": (32, 512, "lanes per SM"),
    "fp64_tflops": (0.001, 500, "TFLOP/s"),
    "tensor_tflops": (0.1, 20_000, "TFLOP/s"),
    "float16_sum_speedup": (1, 2, "times the rate with float32 sums"),
    "dram_gb": (0.5, 2000, "GB"),
    "dram_peak_gbps": (10, 50_000, "GB/s"),
    "dram_gbps": (5, 50_000, "GB/s"),
    "l2_mib": (0.125, 1000, "MiB"),
    "l2_gbps": (20, 200_000, "GB/s"),
    "l1_kib": (48, 2048, "KiB per SM"),
    "shared_per_sm_kib": (48, 2048, "KiB"),
    "shared_per_block_kib": (48, 2048, "KiB"),
    "max_warps": (32, 256, "warps per SM"),
    "max_blocks": (1, 128, "blocks per SM"),
    "cycles_per_wavefront": (0.25, 16, "cycles"),
    "cycles_per_request": (0.25, 16, "cycles"),
    "shared_latency": (1, 500, "cycles"),
    "l1_latency": (1, 500, "cycles"),
    "l2_latency": (10, 5000, "cycles"),
    "dram_latency": (10, 20_000, "cycles"),
    "power_watts": (2, 5000, "W"),
    "pcie_gbps": (0.1, 2000, "GB/s"),
}
_AT_MOST = (
    ("dram_gbps", "dram_peak_gbps"),
    ("shared_per_block_kib", "shared_per_sm_kib"),
    ("shared_per_sm_kib", "l1_kib"),
    ("l1_latency", "l2_latency"),
    ("l2_latency", "dram_latency"),
)


def read_gpu_file(path: str | os.PathLike[str]) -> GPU:
    file = Path(os.path.expanduser(path))
    try:
        return _describe(_parse(read_gpu_text(file)), file)
    except (ValueError, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        stop = "" if cause.endswith((".", "?")) else "."
        raise ValueError(f"Cannot use the GPU file {file}: {cause}{stop}") from None


def read_gpu_text(file: Path) -> str:
    if not file.exists():
        where = "" if file.is_absolute() else f" in {Path.cwd()}"
        raise ValueError(f"there is no such file{where}")
    if not file.is_file():
        raise ValueError("it is a folder" if file.is_dir() else "it is not an ordinary file")
    with file.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES // 1024} KiB, and needs only a few lines")
    if (text := decoded(data)) is None:
        raise ValueError("it is not text. Save it as UTF-8")
    # Text pasted from a data sheet brings no-break spaces.
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("its brackets are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().split("\n")[-1]
        raise ValueError(
            f"it is not valid TOML. {error}: {line[:80]!r}."
            ' Write text in quotes and numbers bare, as in name = "A10" and l2_mib = 6.0'
        ) from None


def _describe(entries: dict[str, Any], file: Path) -> GPU:
    _check_keys(entries)
    name, like = entries["name"], entries.get("like")
    if not isinstance(name, str) or not _NAME.fullmatch(name.strip(" ")):
        raise _wrong("name", name, "up to 60 letters, digits, spaces and . + - / ( ), in quotes")
    if like is not None and not isinstance(like, str):
        raise _wrong("like", like, 'the name of a GPU in the table, such as "RTX4090"')
    try:
        relative = None if like is None else table_entry(like)
    except ValueError as error:
        raise ValueError(f"like must name a GPU in the table. {error}") from None

    values: dict[str, Any] = {key: _number(key, entries[key]) for key in RANGES if key in entries}
    values["compute_capability"] = _capability(entries["compute_capability"])
    if "tensor_cores" in entries:
        values["tensor_cores"] = entries["tensor_cores"]
        if not isinstance(values["tensor_cores"], bool):
            raise _wrong("tensor_cores", values["tensor_cores"], "true or false, without quotes")
    given = {key: Figure(value, f"sourced: {file.name}") for key, value in values.items()}
    gpu = complete(name.strip(), given, relative, driver_names=(), file=file.resolve())
    for small, large in _AT_MOST:
        if getattr(gpu, small) > getattr(gpu, large):
            raise ValueError(
                f"{small} ({getattr(gpu, small)}) cannot exceed {large} ({getattr(gpu, large)})"
            )
    return gpu


def _check_keys(entries: dict[str, Any]) -> None:
    # The version comes first, because a newer format may have other keys.
    version = entries.get("format", FORMAT)
    if type(version) is int and version > FORMAT:
        raise ValueError(f"it has format {version}, and this warplab reads {FORMAT}. Upgrade it")
    if type(version) is not int or version != FORMAT:
        raise _wrong("format", version, str(FORMAT))
    for key, value in entries.items():
        if key in _KEYS:
            continue
        if isinstance(value, dict):
            raise ValueError(f"its keys belong at the top, not in a table {reprlib.repr(key)}")
        close = difflib.get_close_matches(key.lower(), _KEYS, n=1, cutoff=0.55)
        advice = f"Did you mean {close[0]}" if close else f"The keys are {', '.join(_KEYS)}"
        raise ValueError(f"the key {reprlib.repr(key)} is unknown. {advice}" + "?" * bool(close))
    if missing := [key for key in REQUIRED if key not in entries]:
        raise ValueError(f"it lacks {', '.join(missing)}")


def _number(key: str, value: Any) -> float:
    low, high, unit = RANGES[key]
    is_whole = GPU.__annotations__[key] is int
    if type(value) in (int, float) and low <= value <= high and not (is_whole and value % 1):
        return int(value) if is_whole else value
    kind = "a whole number" if is_whole else "a number"
    quotes = ", without quotes" if isinstance(value, str) else ""
    raise _wrong(key, value, f"{kind} from {low:g} to {high:g} ({unit}){quotes}")


def _capability(value: Any) -> Capability:
    text = ".".join(map(str, value)) if isinstance(value, list) else str(value)
    if parts := re.fullmatch(r"(1?\d)(?:\.(\d))?", text.strip()):
        capability = int(parts[1]), int(parts[2] or 0)
        if capability in ARCHITECTURES or capability > max(ARCHITECTURES):
            return capability
    known = ", ".join(f"{major}.{minor}" for major, minor in ARCHITECTURES)
    raise _wrong("compute_capability", value, f"one of {known}, or newer")


def _wrong(key: str, value: Any, wanted: str) -> ValueError:
    return ValueError(f"{key} must be {wanted}, not {reprlib.repr(value)}")
