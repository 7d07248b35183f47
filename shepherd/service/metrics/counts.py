"""What is counted for each model as it happens, between scrapes."""

from bisect import bisect_left

from shepherd import clock
from shepherd.jobs import FailureKind, Job, State, Target

BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 14400)
"""Seconds: from a small model's answer to a training run."""
MOST_MODELS = 200
OTHER = "_other"
"""Stands for the models past that number. No model can have this name."""
_STALE_AFTER = 86400.0


class Histogram:
    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS) + 1)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        if seconds > 0:
            self.counts[bisect_left(BOUNDS, seconds)] += 1
            self.total += seconds
        else:  # The clock was set back, or another node's is ahead.
            self.counts[0] += 1


class ModelCounts:
    """Every count starts at 0, since Prometheus sees no increase in a series that is born with a 1."""

    def __init__(self) -> None:
        self.ends = {state: 0 for state in State if state.final}
        self.failures = dict.fromkeys(FailureKind, 0)
        self.reruns = self.load_failures = 0
        self.waits, self.runs, self.first_tokens, self.loads, self.wakes = (Histogram() for _ in range(5))
        self.used_at = clock.now()


class Counts:
    """What has happened to each model on this node. It is on every job's path, so it is plain lists."""

    def __init__(self) -> None:
        self.by_model: dict[str, ModelCounts] = {}

    def label(self, model: str) -> str:
        """The name under which the model is counted, from now on."""
        if model not in self.by_model:
            if self._is_full():
                model = OTHER
            if model not in self.by_model:
                self.by_model[model] = ModelCounts()
        return model

    def make_room(self, now: float) -> None:
        """Once models have to share a label, those that are no longer used give up theirs."""
        if self._is_full():
            cutoff = now - _STALE_AFTER
            self.by_model = {
                model: counted for model, counted in self.by_model.items() if counted.used_at > cutoff
            }

    def ended(self, jobs: list[Job]) -> None:
        for job in jobs:
            counted = self.by_model.get(job.target.model) or self._of(job.target)
            counted.ends[job.state] += 1
            counted.used_at = finished_at = job.finished_at or clock.now()
            if job.failure is not None:
                counted.failures[job.failure.kind] += 1
            if job.attempts > 1:
                counted.reruns += job.attempts - 1
            if (started_at := job.started_at) is not None:
                counted.waits.add(started_at - job.queued_at)
                counted.runs.add(finished_at - started_at)

    def began_to_stream(self, job: Job) -> None:
        self._of(job.target).first_tokens.add(clock.now() - job.queued_at)

    def switched(self, target: Target, seconds: float, woke: bool) -> None:
        counted = self._of(target)
        (counted.wakes if woke else counted.loads).add(seconds)

    def failed_to_load(self, target: Target) -> None:
        self._of(target).load_failures += 1

    def _of(self, target: Target) -> ModelCounts:
        return self.by_model[self.label(target.model)]

    def _is_full(self) -> bool:
        return len(self.by_model) - (OTHER in self.by_model) >= MOST_MODELS
