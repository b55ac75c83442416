"""The faults that a launch may carry on after, and those that it has met.

A launch has no tolerance unless its caller sets one. Only the path to a fault looks at it.
"""

import os
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from warplab.emulator.launch import Launch
from warplab.errors import KernelError
from warplab.ptx.program import Instruction, SourceLine
from warplab.ptx.source import Source


class Line(NamedTuple):
    """As a message gives it. `file` is empty where it is not known, as for a notebook's string."""

    file: str
    number: int
    text: str

    @classmethod
    def of(cls, source: Source, line: SourceLine) -> "Line":
        place, path = source.place_of(line), source.paths.get(line.file, line.file)
        return cls(place.file or path, place.number, source.text(line).strip())


class Finding(NamedTuple):
    error: KernelError
    lines: tuple[Line, ...]
    accepted_by: tuple[str, ...] = ()
    """For an accepted race: "comment", or the option's NAME:LINE, for each that applies."""


@dataclass(eq=False)
class Tolerance:
    """For one launch, which the emulator may run several times."""

    kernel: str
    keeps_going: bool
    accepted_places: tuple[str, ...]
    """Each is FILE:LINE or KERNEL:LINE."""
    is_profiled: bool = False
    """Whether a sample is the launch itself, and no trial before it."""
    found: dict[Hashable, Finding] = field(default_factory=dict)

    def acceptances(self, source: Source, instructions: Iterable[Instruction]) -> tuple[str, ...]:
        """A line that calls a device function stands for the lines inside it too."""
        found = []
        for line in (line for each in instructions for line in each.origin):
            if line in source.accepted_races:
                found.append("comment")
            if self.accepted_places and line.file in source.files:
                file, number, _ = Line.of(source, line)
                found += [p for p in self.accepted_places if self._names(p, file, number)]
        return tuple(dict.fromkeys(found))

    def _names(self, place: str, file: str, number: int) -> bool:
        name, _, wanted = place.rpartition(":")
        if int(wanted) != number:
            return False
        # Of a Triton kernel's file, or a string's, only the name is known.
        path = os.path.normpath(name) if os.path.dirname(file) else os.path.basename(name)
        is_file = file == os.path.abspath(name) or f"/{file}".endswith(f"/{path}")
        return is_file or name in (self.kernel, self.kernel.partition("<")[0])

    def note(
        self,
        source: Source,
        kind: Hashable,
        instructions: Iterable[Instruction],
        error: Callable[[], KernelError],
        accepted_by: tuple[str, ...] = (),
    ) -> None:
        places = dict.fromkeys(source.quoted_line(each) or each.ptx_line for each in instructions)
        if (key := (kind, frozenset(places), accepted_by)) not in self.found:
            lines = (
                Line("PTX", each, "") if isinstance(each, int) else Line.of(source, each)
                for each in places
            )
            self.found[key] = Finding(error(), tuple(lines), accepted_by)


tolerance: ContextVar[Tolerance | None] = ContextVar("tolerance", default=None)


def accepted_accesses(launch: Launch) -> frozenset[Instruction]:
    """Those on the lines whose races are accepted."""
    allowed, source = tolerance.get(), launch.source
    if allowed is None or not (allowed.accepted_places or source.accepted_races):
        return frozenset()
    body = (each for f in launch.module.reachable_from(launch.entry) for each in f.body)
    return frozenset(
        each for each in body if each.addresses and allowed.acceptances(source, [each])
    )
