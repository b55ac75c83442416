"""The GPU table, and its entries by name. The figures are in gpus.toml and architectures.toml."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from warplab.hardware.tables import read_table, spelled_out

WARP_SIZE = 32
MAX_THREADS = 1024
"""In a block."""
MAX_SIDES = {"block": (1024, 1024, 64), "grid": (2**31 - 1, 65535, 65535)}
DEFAULT_SHARED_LIMIT = 48 * 1024
"""The bytes of shared memory that a block can have without asking for more."""
DEFAULT_GPU = "T4"

Capability = tuple[int, int]


@dataclass(frozen=True)
class PublishedResult:
    tflops: float
    source: str


@dataclass(frozen=True)
class GPU:
    """One GPU model. Lanes, warps and blocks are per SM; latencies are in cycles."""

    name: str
    driver_names: tuple[str, ...]
    compute_capability: Capability
    sms: int
    clock_mhz: int
    """The nominal boost clock."""
    fp32_lanes: int
    fp64_tflops: float
    tensor_tflops: float
    """Dense float16, accumulated in float32. With no tensor cores, what `mma` still reaches."""
    dram_gb: float
    dram_peak_gbps: float
    dram_gbps: float
    """What a large copy reaches, reads and writes together."""
    l2_mib: float
    l2_gbps: float
    l1_kib: int
    """With shared memory."""
    shared_per_sm_kib: int
    shared_per_block_kib: int
    max_warps: int
    max_blocks: int
    cycles_per_wavefront: float
    cycles_per_request: float
    l1_latency: int
    l2_latency: int
    dram_latency: int
    shared_latency: int
    power_watts: float
    pcie_gbps: float
    """What a large copy from pinned host memory reaches, one way."""
    float16_sum_speedup: int = 1
    """How many times as fast the tensor cores are when they accumulate in float16 or integers."""
    tensor_cores: bool = True
    cublas: Mapping[str, PublishedResult] = field(default_factory=dict, compare=False, repr=False)
    borrowed_from: str | None = None
    """For a GPU outside the table, the entry that supplies the figures that were not given."""
    sources: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """For each figure, "sourced: " and where from, or "assumed: " and why."""
    aliases: tuple[str, ...] = field(default=(), compare=False, repr=False)
    file: Path | None = field(default=None, repr=False)
    """The file that describes it, if one does."""

    registers_per_sm = 65536
    schedulers = 4

    @property
    def clock_hz(self) -> float:
        return self.clock_mhz * 1e6

    @property
    def fp32_tflops(self) -> float:
        return 2 * self.fp32_lanes * self.sms * self.clock_hz / 1e12

    @property
    def assumed(self) -> tuple[str, ...]:
        """The names of the figures that have no source."""
        return tuple(name for name, text in self.sources.items() if text.startswith("assumed"))


_NOT_FIGURES = ("name", "driver_names", "cublas", "borrowed_from", "sources", "aliases", "file")
FIGURES = tuple(each.name for each in fields(GPU) if each.name not in _NOT_FIGURES)


class Figure(NamedTuple):
    value: Any
    source: str


def assemble(figures: Mapping[str, Figure], **rest: Any) -> GPU:
    values = {name: figure.value for name, figure in figures.items()}
    return GPU(**values, sources={name: figures[name].source for name in FIGURES}, **rest)


def _marked(entry: Mapping[str, Any]) -> dict[str, Figure]:
    return {name: Figure(value, spelled_out(text)) for name, (value, text) in entry.items()}


def _capability(text: str) -> Capability:
    major, minor = text.split(".")
    return int(major), int(minor)


def _architectures() -> dict[Capability, dict[str, Figure]]:
    found: dict[Capability, dict[str, Figure]] = {}
    for name, entry in read_table("architectures.toml").items():
        inherited = found[_capability(entry.pop("like"))] if "like" in entry else {}
        found[_capability(name)] = inherited | _marked(entry)
    return found


ARCHITECTURES = _architectures()


def _from_table(name: str, entry: dict[str, Any]) -> GPU:
    cublas = {dtype: PublishedResult(**row) for dtype, row in entry.pop("cublas", {}).items()}
    names = {key: tuple(entry.pop(key, ())) for key in ("driver_names", "aliases")}
    capability = entry["compute_capability"][0] = _capability(entry["compute_capability"][0])
    return assemble(ARCHITECTURES[capability] | _marked(entry), name=name, cublas=cublas, **names)


GPUS = {name: _from_table(name, entry) for name, entry in read_table("gpus.toml").items()}


def plain_name(name: str) -> str:
    """A GPU's name without case, spaces, punctuation or brand."""
    return re.sub(r"NVIDIA|TESLA|GEFORCE|[\W_]", "", name.upper())


BY_PLAIN_NAME = {
    plain_name(name): gpu
    for gpu in GPUS.values()
    for name in (gpu.name, *gpu.driver_names, *gpu.aliases)
}


_LOOKALIKES = str.maketrans("OI", "01")


def table_entry(name: str) -> GPU:
    """Case, spaces and brand do not matter."""
    wanted = plain_name(name)
    if wanted in BY_PLAIN_NAME:
        return BY_PLAIN_NAME[wanted]
    known = {plain.translate(_LOOKALIKES): gpu for plain, gpu in BY_PLAIN_NAME.items()}
    wanted = wanted.translate(_LOOKALIKES)

    def likeness(plain: str) -> float:
        return difflib.SequenceMatcher(None, wanted[:100], plain).ratio()

    nearest = max(known, key=likeness)
    suggestion = f" Did you mean {known[nearest].name}?" if likeness(nearest) >= 0.6 else ""
    raise ValueError(f"Unknown GPU {name[:100]!r}.{suggestion} The table has {', '.join(GPUS)}.")


def distinct_name(name: str) -> str:
    """Times and summaries know a GPU by its name alone, so no other may take a table entry's."""
    return f"{name} (custom)" if plain_name(name) in BY_PLAIN_NAME else name
