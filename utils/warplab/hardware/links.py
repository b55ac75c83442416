"""The links between GPUs. Their figures are in links.toml."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from warplab.hardware.tables import as_fields, read_table


@dataclass(frozen=True)
class Link:
    name: str
    peak_gbps: float
    reached: float
    """The share of the peak that a large transfer reaches."""
    latency_us: float
    sources: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """For each figure, "sourced: " and where from, or "assumed: " and why."""

    @property
    def bandwidth(self) -> float:
        """In bytes a second, one way."""
        return self.peak_gbps * 1e9 * self.reached

    @property
    def latency(self) -> float:
        """In seconds."""
        return self.latency_us * 1e-6


def links(gpu: str) -> list[Link]:
    """NVLink, PCIe and InfiniBand, as a server with that kind of GPU has them."""
    table = read_table("links.toml")
    if gpu not in table:
        raise ValueError(f"There are figures for the links of {' and '.join(table)}, not {gpu!r}.")
    return [Link(name, **as_fields(entry)) for name, entry in table[gpu].items()]
