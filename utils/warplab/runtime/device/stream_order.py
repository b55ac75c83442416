"""Which of the streams' work is certain to be over, whatever the timing."""

from collections import defaultdict
from collections.abc import Callable, Mapping

Progress = Mapping[int, int]
"""For each stream, how many of its operations are known to be finished: a vector clock."""


def _joined(*parts: Progress) -> dict[int, int]:
    joined: dict[int, int] = {}
    for part in parts:
        for stream, count in part.items():
            joined[stream] = max(count, joined.get(stream, 0))
    return joined


class StreamOrder:
    def __init__(self) -> None:
        self.host: Progress = {}
        """What the host has waited for."""
        self.after_waiting: Callable[[], None] = lambda: None
        self.non_blocking: set[int] = set()
        """The streams that do not wait for the default stream, nor it for them."""
        self._streams: dict[int, Progress] = defaultdict(dict)

    def reach(self, stream: int) -> Progress:
        """What is over before the stream's next operation starts.

        The default stream, 0, waits for all the blocking ones, and they for it.
        """
        if stream == 0:
            blocking = [self._streams.pop(s) for s in self._streams.keys() - self.non_blocking]
            self._streams[0] = _joined(self.host, *blocking)
        elif stream in self.non_blocking:
            self._streams[stream] = _joined(self.host, self._streams[stream])
        else:
            self._streams[stream] = _joined(self.host, self._streams[0], self._streams[stream])
        return self._streams[stream]

    def add(self, stream: int) -> Progress:
        """Queue an operation. Gives what is over once that is."""
        before = self.reach(stream)
        self._streams[stream] = {**before, stream: before.get(stream, 0) + 1}
        return self._streams[stream]

    def hold(self, stream: int, until: Progress) -> None:
        self._streams[stream] = _joined(self._streams[stream], until)

    def wait_for(self, progress: Progress) -> None:
        self.host = _joined(self.host, progress)
        self.after_waiting()

    def synchronize(self, stream: int = 0) -> None:
        self.wait_for(self.reach(stream))
