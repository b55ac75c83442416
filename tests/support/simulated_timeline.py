"""A host and a GPU's default stream on a made-up clock, for the timer to measure."""

from warplab.runtime.real_gpu.nvml import Reading

CALL_SECONDS, FLUSH_SECONDS = 5e-6, 1e-4


class Event:
    def __init__(self, timeline):
        self.timeline = timeline

    def record(self):
        self.time = self.timeline.launch(0, name=None)

    def query(self):
        self.timeline.sleep(CALL_SECONDS)
        return self.time <= self.timeline.host

    def synchronize(self):
        self.timeline.host = max(self.timeline.host, self.time) + CALL_SECONDS

    def elapsed_time(self, end):
        assert end.time <= self.timeline.host
        return (end.time - self.time) * 1000


class Timeline:
    """It has the methods of the timer's Instruments."""

    def __init__(self):
        self.host = self.free = self.side_free = 0.0
        self.work = []
        """The name, start and end of each launch."""

    def launch(self, seconds, python=CALL_SECONDS, name="kernel"):
        self.host += python
        start = max(self.free, self.host)
        self.free = start + seconds
        if name:
            self.work.append((name, start, self.free))
        return self.free

    def launch_aside(self, seconds):
        """On a stream that neither waits for the default one nor holds it up."""
        self.host += CALL_SECONDS
        self.side_free = max(self.side_free, self.host) + seconds

    def event(self):
        return Event(self)

    def synchronize(self):
        self.host = max(self.host, self.free, self.side_free) + CALL_SECONDS

    def delay(self, seconds):
        self.launch(seconds, name="delay")

    def flush_l2(self):
        self.launch(FLUSH_SECONDS, name="flush")

    def now(self):
        return self.host

    def sleep(self, seconds):
        self.host += seconds

    def read_clock(self):
        """The GPU throttles once a kernel has run for 50 ms."""
        _, start, end = self.work[-1]
        return Reading(900, ("power",)) if start + 0.05 < self.host < end else Reading(1590)

    def seconds_of(self, name):
        return [end - start for each, start, end in self.work if each == name]
