"""How many jobs a sheep holds at once: enough to keep the model fed, too few to hoard."""

import math

HORIZON = 0.1
"""Seconds of work to have waiting at the runner: time enough to claim and stage what follows."""
LONG = 0.5
"""Behind a batch that takes longer, nothing waits: the gap costs little, and another sheep may be free."""
WIDEST = 256


class Window:
    def __init__(self, max_batch: int, seconds_per_job: float | None) -> None:
        self.max_batch = max_batch
        self.seconds_per_job = seconds_per_job
        self._seconds = None if seconds_per_job is None else seconds_per_job * max_batch
        self.size = self._size()

    def measure(self, seconds: float, jobs: int) -> None:
        self._seconds = _blend(self._seconds, seconds)
        self.seconds_per_job = _blend(self.seconds_per_job, seconds / jobs)
        self.size = self._size()

    def room(self, held: int) -> int:
        """How many more jobs to claim."""
        if held >= self.size or (held and self.size == self.max_batch):
            return 0
        return self.size - held

    def _size(self) -> int:
        if self._seconds is None or self._seconds > LONG:
            return self.max_batch
        batches = 1 + math.ceil(HORIZON / max(self._seconds, 1e-6))
        return min(batches * self.max_batch, max(WIDEST, 2 * self.max_batch))


def _blend(average: float | None, sample: float) -> float:
    """A first job is often slow, as caches fill; so a far quicker one is believed sooner."""
    if average is None:
        return sample
    return average + (0.5 if sample < average / 4 else 0.1) * (sample - average)
