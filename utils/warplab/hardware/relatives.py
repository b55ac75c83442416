"""Complete a GPU outside the table, from a few of its figures and its nearest relative."""

import math
import re
from collections.abc import Mapping
from typing import Any

from warplab.hardware.gpus import (
    ARCHITECTURES,
    GPU,
    GPUS,
    Capability,
    Figure,
    assemble,
    distinct_name,
    plain_name,
)

_DATA_CENTRE_CHIPS = ((7, 0), (8, 0), (9, 0), (10, 0), (10, 3))
_GEFORCE = re.compile(r"GEFORCE|(?<![\dA])[2-9]0[5-9]0(?!\d)", re.IGNORECASE)
# The TU116 and TU117 chips have compute capability 7.5 and no tensor cores, and the driver does not
# say so. llama.cpp (ggml-cuda.cu) and ComfyUI (model_management.py) also know them by name.
_NO_TENSOR_CORES = re.compile(
    r"(?<!\d)16[356]0(?!\d)|MX ?[45]50|CMP ?30HX|(?<![A-Z])T(?:[456][05]0|1[02]00|2000)(?!\d)",
    re.IGNORECASE,
)
_MMA_SHARE_WITHOUT_TENSOR_CORES = 0.2
"""Of the float32 rate. Such a card still runs `mma`, and a GTX 1660 Ti's float16 matmul takes 5.3
times as long as its float32 one (github.com/ooples/AiDotNet.Tensors/pull/592)."""

_TOPICS = {
    "SMs": "sms",
    "clock": "clock_mhz",
    "limits per SM": "fp32_lanes l1_kib shared_per_sm_kib shared_per_block_kib"
    " max_warps max_blocks",
    "memory sizes": "dram_gb l2_mib",
    "float64 rate": "fp64_tflops",
    "tensor rate": "tensor_tflops",
    "bandwidths": "dram_peak_gbps dram_gbps l2_gbps pcie_gbps"
    " cycles_per_wavefront cycles_per_request",
    "latencies": "shared_latency l1_latency l2_latency dram_latency",
    "power": "power_watts",
}


def recognise_gpu(driver_name: str, capability: Capability, **reported: Any) -> GPU:
    """Describe a real GPU. One outside the table borrows what its driver has not `reported`."""
    whole_name, is_slice, _ = driver_name.partition(" MIG ")
    named = (g for g in GPUS.values() if plain_name(whole_name) in map(plain_name, g.driver_names))
    whole = next(named, None)
    if whole and not is_slice:
        return whole
    # A driver gives zero, or nothing, for what it does not know.
    given = {name: value for name, value in reported.items() if value and value > 0}
    given["compute_capability"] = capability
    figures = {name: Figure(value, "sourced: the driver") for name, value in given.items()}
    if whole and "dram_gb" in given:
        # MIG deals out memory in eighths, each with its own part of the bus.
        eighths = max(1, round(8 * given["dram_gb"] / whole.dram_gb))
        source = f"assumed: {eighths}/8 of the {whole.name}'s, like the slice's memory"
        figures["dram_peak_gbps"] = Figure(whole.dram_peak_gbps * eighths / 8, source)
    name = driver_name.removeprefix("NVIDIA ")
    return complete(name, figures, whole, driver_names=(driver_name,))


def complete(name: str, given: Mapping[str, Figure], like: GPU | None, **rest: Any) -> GPU:
    """`given` holds at least the compute capability."""
    capability = given["compute_capability"].value
    peak = given["dram_peak_gbps"].value if "dram_peak_gbps" in given else None
    relative = like or _nearest_relative(capability, peak)
    figures = ARCHITECTURES.get(capability, {}) | dict(given)

    def borrow(figure: str, factor: float = 1, how: str = "") -> float:
        """Gives the figure in use, over the relative's."""
        theirs = getattr(relative, figure)
        value = float(f"{theirs * factor:.4g}")
        value = round(value) if figure.endswith("latency") or figure == "sms" else value
        source = f"assumed: the {relative.name}'s" + (f", {how}" if how else "")
        figures.setdefault(figure, Figure(theirs if factor == 1 else value, source))
        return float(figures[figure].value / theirs)

    for figure in (*ARCHITECTURES[relative.compute_capability], "l1_latency", "l2_latency"):
        borrow(figure)
    size, clock = borrow("sms"), borrow("clock_mhz")
    for figure in ("dram_gb", "l2_mib"):
        borrow(figure, size, "scaled by SMs")
    if capability == (10, 3) and relative.compute_capability == (10, 0):
        # A B300 measures 1.2 TFLOP/s: ademeure/QuickRunCUDA, b300_clean.
        borrow("fp64_tflops", size * clock / 32, "scaled, with 2 float64 lanes in place of 64")
    for figure in ("fp64_tflops", "l2_gbps", "power_watts"):
        borrow(figure, size * clock, "scaled by SMs and clock")

    figures = _tensor_guesses(name, figures, like) | figures
    # The same chip has one rate for float16 sums, whatever card it is sold on.
    rate = relative.float16_sum_speedup / figures["float16_sum_speedup"].value
    brand = {0.5: ", and halved for a GeForce card", 2: ", and doubled: that is a GeForce card"}
    borrow("tensor_tflops", size * clock * rate, "scaled by SMs and clock" + brand.get(rate, ""))

    borrow("dram_gbps", borrow("dram_peak_gbps", size, "scaled by SMs"), "scaled by the peak")
    # The time beyond L2 is the DRAM's own, so a faster clock counts more cycles in it.
    beyond_l2 = (relative.dram_latency - relative.l2_latency) * clock
    latency = (figures["l2_latency"].value + beyond_l2) / relative.dram_latency
    borrow("dram_latency", latency, "with the part beyond L2 scaled by clock")
    if (copying := figures["dram_gbps"].value / 2) < relative.pcie_gbps:
        borrow("pcie_gbps", copying / relative.pcie_gbps, "cut to what this memory can copy")
    borrow("pcie_gbps")
    return assemble(figures, name=distinct_name(name), borrowed_from=relative.name, **rest)


def _nearest_relative(capability: Capability, peak_gbps: float | None) -> GPU:
    def distance(gpu: GPU) -> tuple[bool, int, float]:
        major, minor = gpu.compute_capability
        # Workstation, gaming and embedded chips resemble each other more than they do the
        # data-centre chip of their own generation.
        other_line = ((major, minor) in _DATA_CENTRE_CHIPS) != (capability in _DATA_CENTRE_CHIPS)
        generations = abs(10 * (major - capability[0]) + minor - capability[1])
        return other_line, generations, abs(math.log(gpu.dram_peak_gbps / (peak_gbps or 1)))

    return min(GPUS.values(), key=distance)


def _tensor_guesses(name: str, known: Mapping[str, Figure], like: GPU | None) -> dict[str, Figure]:
    """What a card's name says about its tensor cores."""
    is_turing = known["compute_capability"].value == (7, 5)
    has_cores = not (is_turing and _NO_TENSOR_CORES.search(name))
    guesses = {"tensor_cores": Figure(has_cores, "assumed: from its name")}
    if not known.get("tensor_cores", guesses["tensor_cores"]).value:
        flops = 2 * math.prod(known[each].value for each in ("fp32_lanes", "sms", "clock_mhz"))
        tflops = float(f"{_MMA_SHARE_WITHOUT_TENSOR_CORES * flops / 1e6:.4g}")
        return guesses | {
            "tensor_tflops": Figure(tflops, "assumed: no tensor cores, so a fifth of float32's"),
            "float16_sum_speedup": Figure(1, "assumed: no tensor cores"),
        }
    # A GeForce card accumulates in float32 at half the rate of the same chip sold otherwise.
    if like:
        speedup = Figure(like.float16_sum_speedup, f"assumed: the {like.name}'s")
    elif _GEFORCE.search(name):
        speedup = Figure(2, "assumed: it has a GeForce card's name")
    else:
        speedup = Figure(1, "assumed: it has no GeForce card's name")
    return guesses | {"float16_sum_speedup": speedup}


def assumptions(gpu: GPU) -> str:
    """One sentence on what a GPU outside the table has borrowed, or nothing."""
    topics = [topic for topic, names in _TOPICS.items() if set(names.split()) & set(gpu.assumed)]
    if not gpu.borrowed_from or not topics:
        return ""
    return "It has no tensor cores. " * (not gpu.tensor_cores) + (
        f"Assumed from the {gpu.borrowed_from}, scaled: {', '.join(topics)}"
        " (see wl.current_gpu().sources)."
    )
