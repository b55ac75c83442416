"""Hold back what kernels print until the host has waited for them, as a GPU does."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import NamedTuple

from warplab.runtime.cudart.host_lines import HostLine
from warplab.runtime.device.stream_order import Progress, StreamOrder


class _Printed(NamedTuple):
    text: str
    line: HostLine
    stream: int
    position: int


class KernelOutput:
    def __init__(self) -> None:
        self.is_on = False
        """Only while something releases the rest at the program's end."""
        self._held: list[_Printed] = []

    @contextmanager
    def holding(self, order: StreamOrder, stream: int, line: HostLine) -> Iterator[None]:
        """Around a launch."""
        text = io.StringIO()
        try:
            with redirect_stdout(text if self.is_on else sys.stdout):
                yield
        finally:
            if text.tell():
                self._held.append(
                    _Printed(text.getvalue(), line, stream, order.add(stream)[stream])
                )

    def release(self, known: Progress | None = None) -> HostLine | None:
        """That of the launches that are `known` to be over, or of all. Gives the last line."""
        held, self._held, line = self._held, [], None
        for each in held:
            if known is None or known.get(each.stream, 0) >= each.position:
                sys.stdout.write(each.text)
                line = each.line
            else:
                self._held.append(each)
        return line
