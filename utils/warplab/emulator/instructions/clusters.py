"""A launch without clusters has clusters of one block. Anything beyond that is refused."""

from warplab.emulator.operands import InstructionSite, NotEmulated
from warplab.emulator.registry import Step, decoder
from warplab.emulator.state.frames import Frame
from warplab.errors import UnsupportedError

CLUSTERS = "thread-block clusters"


@decoder("mapa", "u32 u64", "shared::cluster")
def map_address(site: InstructionSite) -> Step:
    target, address, rank = site.operands
    write, read = site.writer(target), site.reader(address, site.instruction.types[0])
    read_rank = site.reader(rank, "u32")

    def step(frame: Frame) -> None:
        if (frame.mask & (read_rank(frame) != 0)).any():
            raise UnsupportedError(
                f"the emulator does not have {CLUSTERS}\n  {frame.batch.quote(site.instruction)}\n"
                "This names another block's shared memory. It needs a real GPU to run."
            )
        write(frame, read(frame), frame.marks.get(getattr(address, "name", "")))

    return step


@decoder("barrier.cluster getctarank st.async red.async", optional="*")
def refuse(_: InstructionSite) -> Step:
    raise NotEmulated(CLUSTERS)
