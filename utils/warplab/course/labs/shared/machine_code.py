"""Which machine instructions the launches of an answer ran."""

from warplab.compiler.sass import SassInstruction
from warplab.runtime.timing.profiling import Profile


def executions(profile: Profile) -> list[tuple[SassInstruction, float]]:
    return [each for launch in profile.launches for each in launch.work.executions]


def issued(profile: Profile, *opcodes: str) -> float:
    return sum(launch.work.opcodes[opcode] for launch in profile.launches for opcode in opcodes)
