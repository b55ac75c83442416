"""A block's sixteen numbered barriers, each of which waits for a given number of threads."""

import numpy as np

from warplab.emulator.happens_before.vector_clocks import Channel, Clocks
from warplab.emulator.lanes import Lanes, Mask, any_lane, by_value, compact, first_of, lane_value
from warplab.emulator.state.barriers import NamedBarrier
from warplab.emulator.state.frames import BlockBatch, Frame
from warplab.errors import BarrierError
from warplab.hardware import WARP_SIZE
from warplab.ptx.program import Instruction

BARRIERS = 16
_ADVICE = (
    "The count is the number of threads that take part, both those that sync and those that"
    " arrive. Groups that synchronise apart need different numbers, and 0 is __syncthreads()'s."
)


def _sum(values: Lanes) -> Lanes:
    return np.asarray(values.sum(axis=1, keepdims=True))


def _whole_warps(mask: Mask) -> Mask:
    return any_lane(mask).repeat(WARP_SIZE, axis=1)


def enter(
    frame: Frame, instruction: Instruction, numbers: Lanes, count: Lanes | None, votes: Mask | None
) -> None:
    batch, mask = frame.batch, frame.mask

    def refuse(guilty: Mask, values: Lanes, problem: str, advice: str) -> None:
        if guilty.any():
            lane = first_of(guilty)
            raise BarrierError(
                f"{batch.thread_name(lane)} {problem.format(lane_value(values, lane))}\n"
                f"  {batch.quote(instruction)}\n{advice}"
            )

    refuse(mask & (numbers >= BARRIERS), numbers, "names barrier {}", "A block has 0 to 15.")
    if count is None:
        count = np.zeros((1, 1), np.int64)
    else:
        advice = f"It must be a multiple of {WARP_SIZE}, and not 0: warps arrive whole."
        is_bad = (count % WARP_SIZE != 0) | (count == 0)
        refuse(mask & is_bad, count, "gives a barrier a count of {} threads", advice)
    for number, users in by_value(numbers, mask):
        mine = compact(users)
        barrier = batch.named_barriers.setdefault(number, NamedBarrier())
        is_in_use = (barrier.arrived > 0) | (_sum(barrier.coming) > 0)
        given = (mine * count).max(axis=1, keepdims=True).astype(np.int64)
        barrier.expected = np.where(is_in_use, barrier.expected, given)
        sizes = [np.where(each == 0, batch.threads, each) for each in (count, barrier.expected)]
        problem = f"counts on {{}} threads at barrier {number}, but others there give another count"
        refuse(mine & (sizes[0] != sizes[1]), sizes[0], problem, _ADVICE)
        barrier.coming, barrier.last = barrier.coming | mine, instruction
        if "arrive" not in instruction.modifiers:
            barrier.staying = barrier.staying | mine
        if votes is not None:
            barrier.votes = barrier.votes | mine & votes


def passing(frame: Frame) -> Mask:
    mask = frame.mask
    for number, barrier in frame.batch.named_barriers.items():
        if barrier.coming.any() or barrier.staying.any():
            _settle(frame.batch, number, barrier)
            mask = mask & ~(barrier.coming | barrier.staying)
    return mask


def _expected(batch: BlockBatch, barrier: NamedBarrier) -> Lanes:
    running = _sum(_whole_warps(batch.alive) | barrier.arrivers)
    return np.where(barrier.expected == 0, running, barrier.expected)


def _settle(batch: BlockBatch, number: int, barrier: NamedBarrier) -> None:
    """Count the warps that are whole, and complete the barrier if they are enough."""
    clocks = batch.clocks
    if (whole := barrier.coming & ~_whole_warps(batch.alive & ~barrier.coming)).any():
        warps = compact(_whole_warps(whole))
        barrier.coming, barrier.arrivers = barrier.coming & ~warps, barrier.arrivers | warps
        barrier.arrived = barrier.arrived + _sum(warps)
        batch.changes += 1
        if clocks:
            _note_arrival(batch, clocks, number, barrier, warps)
        if (excess := whole & (barrier.arrived > _expected(batch, barrier))).any():
            lane = first_of(excess)
            assert barrier.last is not None
            raise BarrierError(
                f"{batch.thread_name(lane)} is one of {lane_value(barrier.arrived, lane)} threads"
                f" at barrier {number}, whose count is {lane_value(barrier.expected, lane)}\n"
                f"  {batch.quote(barrier.last)}\n{_ADVICE}"
            )
    if not (done := (barrier.arrived > 0) & (barrier.arrived == _expected(batch, barrier))).any():
        return
    leaving = compact(done & barrier.staying & ~barrier.coming)
    if clocks and leaving.any():
        clocks.learn(leaving, barrier.gathered)
        if batch.release_acquire:
            batch.release_acquire.pass_on(barrier.arrivers, leaving)
    barrier.ayes = np.where(leaving, _sum(barrier.votes & leaving), barrier.ayes)
    barrier.voters = np.where(leaving, _sum(leaving), barrier.voters)
    barrier.staying, barrier.votes = barrier.staying & ~leaving, barrier.votes & ~leaving
    barrier.earlier_times = np.where(done, barrier.arrival_times, barrier.earlier_times)
    barrier.arrivers = barrier.arrivers & ~done
    barrier.arrival_times = barrier.arrival_times * ~done
    barrier.arrived, barrier.gathered = barrier.arrived * ~done, barrier.gathered * ~done


def _note_arrival(
    batch: BlockBatch, clocks: Clocks, number: int, barrier: NamedBarrier, warps: Mask
) -> None:
    assert barrier.last is not None
    now = batch.run.tick(barrier.last)
    known = clocks.gather(warps, now)
    barrier.gathered = np.maximum(barrier.gathered, known)
    barrier.arrival_times = np.where(warps, now, barrier.arrival_times)
    unknown = known[:, clocks.span(Channel.PLAIN)] < barrier.earlier_times
    # Clocks do not see an order that flags make.
    if (unknown := unknown & (_sum(warps) > 0)).any() and not batch.run.flag_reads:
        block, other = first_of(unknown)
        mine = block, int(warps[block % len(warps)].argmax())
        earlier = batch.run.history[lane_value(barrier.earlier_times, (block, other))]
        raise BarrierError(
            f"{batch.thread_name(mine)} may reach barrier {number} before"
            f" {batch.run.launch.thread_name(other)} has, and take its place in that round\n"
            f"  this round        {batch.quote(barrier.last)}\n"
            f"  the round before  {batch.quote(earlier)}\n"
            "Groups that synchronise apart need different numbers. A thread that only arrives must"
            " wait at another barrier before it arrives again."
        )


def count_votes(frame: Frame, numbers: Lanes) -> tuple[Lanes, Lanes]:
    """How many voted yes, and how many voted, at the barrier that each thread has just passed."""
    ayes = voters = np.zeros((1, 1), np.int64)
    for number, barrier in frame.batch.named_barriers.items():
        ayes = np.where(numbers == number, barrier.ayes, ayes)
        voters = np.where(numbers == number, barrier.voters, voters)
    return ayes, voters


def describe(batch: BlockBatch, number: int, lane: tuple[int, int]) -> tuple[str, str, bool]:
    barrier = batch.named_barriers[number]
    arrived, expected = (lane_value(n, lane) for n in (barrier.arrived, _expected(batch, barrier)))
    state = f"barrier {number} has {arrived} of its {expected} threads"
    if lane_value(barrier.coming, lane):
        advice = "Every running thread of a warp must come to the barrier, or none."
        return f"{state}, and part of a warp", advice, True
    return state, _ADVICE, False
