"""GPUs and other accelerators side by side, by the few figures that all of them publish."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from warplab.hardware.gpus import GPU, GPUS
from warplab.hardware.tables import as_fields, read_table


@dataclass(frozen=True)
class Chip:
    name: str
    tflops: float
    """The peak for dense 16-bit matmuls."""
    memory_gb: float
    memory_gbps: float
    """The peak."""
    host_gbps: float
    """From the CPU's memory, or 0 if the CPU has none of its own."""
    watts: float
    sources: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)


_GPU_FIGURES = {
    "tflops": "tensor_tflops",
    "memory_gb": "dram_gb",
    "memory_gbps": "dram_peak_gbps",
    "host_gbps": "pcie_gbps",
    "watts": "power_watts",
}


def chip_of(gpu: GPU) -> Chip:
    figures = {ours: getattr(gpu, theirs) for ours, theirs in _GPU_FIGURES.items()}
    sources = {ours: gpu.sources[theirs] for ours, theirs in _GPU_FIGURES.items()}
    return Chip(gpu.name, **figures, sources=sources)


_TABLE = read_table("accelerators.toml")
CHIPS = {name: chip_of(GPUS[name]) for name in ("T4", "L4", "A100-80GB", "H100")} | {
    name: Chip(name, **as_fields(row, _TABLE["sources"])) for name, row in _TABLE["chips"].items()
}
