"""What a run has found, as text and as JSON."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from warplab.atomic_write import write_whole
from warplab.runtime.sanitizer.journal import Fault, faults_in, keeping_journal
from warplab.wording import counted

FORMAT, VERSION = "warplab-faults", 1


@dataclass
class Report:
    """`faults` and `accepted_races` are complete once the run has ended."""

    faults: list[Fault] = field(default_factory=list)
    accepted_races: list[Fault] = field(default_factory=list)
    unused_acceptances: list[str] = field(default_factory=list)
    is_complete: bool = False
    """Whether the program ran to its end, and succeeded by its own account."""

    def as_json(self) -> str:
        fields = asdict(self)
        head = {"format": FORMAT, "version": VERSION, "complete": fields.pop("is_complete")}
        return json.dumps(head | fields, indent=2) + "\n"

    def summary(self, with_messages: bool = False) -> str:
        none = "no faults" if self.is_complete else "the run failed, with no faults in its report"
        text = [f"warplab: {counted(len(self.faults), 'fault') if self.faults else none}"]
        if self.accepted_races:
            text[0] += f", {counted(len(self.accepted_races), 'accepted race')}"
        for fault in (*self.faults, *self.accepted_races):
            text.append(f"  {_heading(fault)}")
            if with_messages and not fault.accepted_by:
                text += [f"    {line}" for line in fault.message.splitlines()]
                continue
            for line in fault.lines:
                place = f"{os.path.basename(line['file'])}:" if line["file"] else "line "
                text.append(f"    {place}{line['line']}  {line['text']}".rstrip())
        text += [f"  {place} was accepted, but has no race" for place in self.unused_acceptances]
        return "\n".join(text)


def _heading(fault: Fault) -> str:
    what = "accepted race" if fault.accepted_by else fault.kind
    parts = [what + f" in {fault.kernel}" * bool(fault.kernel), counted(fault.count, "time")]
    parts += [f"first in {fault.test}"] if fault.test else []
    parts += [f"ended the {fault.ended}"] if fault.ended else []
    return ", ".join(parts)


@contextmanager
def reporting(
    keeps_going: bool, places: Sequence[str], path: str | os.PathLike[str] | None, prints: bool
) -> Iterator[Report]:
    """For this process and those that it starts. The caller sets `is_complete`."""
    report, file = Report(), Path(path).absolute() if path else None
    owner = os.getpid()
    with keeping_journal(keeps_going, places, prints) as options:
        if file:
            _require_replaceable(file)
            # Now, so that a run that is killed does not leave an earlier run's report.
            write_whole(file, report.as_json().encode())
        try:
            yield report
        finally:
            for fault in faults_in(options):
                (report.accepted_races if fault.accepted_by else report.faults).append(fault)
            used = {place for race in report.accepted_races for place in race.accepted_by}
            report.unused_acceptances = [place for place in places if place not in used]
            if file and os.getpid() == owner:
                write_whole(file, report.as_json().encode())


def _require_replaceable(file: Path) -> None:
    """Without a name after it, the option would take the program's."""
    if file.suffix != ".json":
        raise ValueError(f"the report's name must end in .json, and is {file.name}")
    if file.exists() and file.stat().st_size and FORMAT.encode() not in file.read_bytes()[:99]:
        raise ValueError(f"{file.name} exists and is no report of faults. Choose another name")
