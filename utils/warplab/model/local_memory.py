"""How far the accesses to local memory go: to L1, to L2 or to DRAM."""

import math
from typing import NamedTuple

from warplab.compiler.sass import SassInstruction
from warplab.emulator.counters.coalescing import SECTOR_BYTES
from warplab.hardware import GPU, WARP_SIZE, Occupancy
from warplab.model.counters import Work


class LocalMisses(NamedTuple):
    """Shares of all the sectors that are loaded or stored."""

    l1: float = 0
    l2: float = 0


def is_local(work: Work, sass: SassInstruction) -> bool:
    """A generic access is local if its pointer was."""
    is_generic = sass.opcode in ("LD", "ST") and sass.ptx_line in work.local_spread
    return sass.opcode in ("LDL", "STL") or is_generic


def is_store(sass: SassInstruction) -> bool:
    return sass.opcode.startswith("ST")


def sectors_and_passes(work: Work, sass: SassInstruction) -> tuple[float, float]:
    """Of one request. Each word of a thread's lies beside the same word of its neighbours'."""
    # PTX does not show a spill, in which every lane uses the same place.
    sectors, passes = work.local_spread.get(sass.ptx_line, (4 * WARP_SIZE / SECTOR_BYTES, 1))
    words = math.ceil(sass.access_bytes / 4)
    return words * sectors, words * passes


def live_bytes(work: Work, frame_bytes: int, blocks: int, occupancy: Occupancy) -> float:
    """Of one block: its threads' stack frames, or as much of those as they write."""
    stores = ((s, count) for s, count in work.executions if is_local(work, s) and is_store(s))
    written = sum(count * sectors_and_passes(work, sass)[0] for sass, count in stores)
    frames = frame_bytes * WARP_SIZE * occupancy.warps_per_block
    return min(frames, written * SECTOR_BYTES / blocks)


def local_misses(
    block_bytes: float, blocks: int, shared_bytes: int, occupancy: Occupancy, gpu: GPU
) -> LocalMisses:
    """A cache serves the share that it can hold of what the resident blocks use.

    Both caches are taken to keep a store until they evict it.
    """
    if not block_bytes:
        return LocalMisses()
    wave = min(blocks, occupancy.blocks * gpu.sms)
    resident = math.ceil(wave / gpu.sms)
    l1_bytes = gpu.l1_kib * 1024 - resident * shared_bytes
    beyond_l1 = max(0, 1 - l1_bytes / (resident * block_bytes))
    beyond_l2 = max(0, 1 - gpu.l2_mib * 2**20 / (wave * block_bytes))
    return LocalMisses(beyond_l1, min(beyond_l1, beyond_l2))
