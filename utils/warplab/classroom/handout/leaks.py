"""Find the solutions to what is set in other text, by their content."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from warplab.course.notebooks.source import LabSource

_BLOCK = re.compile(r"(?s)BEGIN SOLUTION[^\n]*\n(.*?)[^\n]*END SOLUTION")
_COMMENT = re.compile(r"(^\s*|\s\s)(#|//)\s.*")
_SHORTEST = 9
"""A shorter line, such as `else:` or a brace, says nothing of an answer."""


@dataclass(frozen=True)
class Solution:
    """One block of an exercise's answer."""

    exercise: str
    lab: str
    lines: frozenset[str]

    def found_in(self, text: str) -> list[int]:
        """The numbers of its lines there, from 0, if they are enough to give it away."""
        lines = [plain(line) for line in text.split("\n")]
        count = len(self.lines.intersection(lines))
        if count < len(self.lines) and count < max(3, len(self.lines) / 2):
            return []
        return [number for number, line in enumerate(lines) if line in self.lines]

    def is_quoted_in(self, prose: str) -> bool:
        return bool(self.found_in(prose.replace("`", "\n")))


def plain(line: str) -> str:
    return "".join(_COMMENT.sub("", line).split())


def solutions_of(sources: Iterable[LabSource], exercises: Collection[str]) -> list[Solution]:
    """A block belongs to the first check that follows it, and to any others in that cell."""
    found = []
    for source in sources:
        blocks: list[str] = []
        for cell in (cell for cell in source.cells if cell.kind == "code"):
            blocks += _BLOCK.findall(cell.text)
            if not (checked := re.findall(r"""\bwl\.check\(\s*["']([\w.]+)""", cell.text)):
                continue
            for block in blocks:
                lines = {line for line in map(plain, block.split("\n")) if len(line) >= _SHORTEST}
                if lines and (name := next((n for n in checked if n in exercises), None)):
                    found.append(Solution(name, source.name[:2], frozenset(lines)))
            blocks = []
    return found
