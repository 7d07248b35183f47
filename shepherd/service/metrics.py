"""What a node tells Prometheus. All but the counts is looked up when a scrape comes."""

import asyncio
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from shepherd import __version__, clock
from shepherd.errors import Unavailable
from shepherd.jobs import FailureKind, Job, State, Target
from shepherd.ledger import Ledger
from shepherd.scheduling import SheepState
from shepherd.service.operations import Operations
from shepherd.sheep.flock import Flock
from shepherd.sheep.gpu_meter import GpuMeter, Reading

BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 14400)
"""Seconds: from a small model's answer to a training run."""
MOST_MODELS = 200
OTHER = "_other"
"""Stands for the models past that number. No model can have this name."""
_STALE_AFTER = 86400.0

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

FAMILIES = {
    "queued_jobs": ("gauge", "model", "Jobs in the queue that all nodes share."),
    "queue_age_seconds": ("gauge", "model", "How long the oldest has waited, background work aside."),
    "queue_limit": ("gauge", "", "How many jobs may be queued: limits.queued_jobs."),
    "jobs_total": ("counter", "model state", "Jobs that have reached a final state."),
    "job_failures_total": ("counter", "model kind", "Jobs that have failed."),
    "job_reruns_total": ("counter", "model", "Attempts after the first, of the jobs that have ended."),
    "job_wait_seconds": ("histogram", "model", "From entering the queue to the start of the last run."),
    "job_run_seconds": ("histogram", "model", "How long the last run of a job took."),
    "first_token_seconds": ("histogram", "model", "From entering the queue to a job's first streamed piece."),
    "load_seconds": ("histogram", "model", "Cold starts that succeeded."),
    "wake_seconds": ("histogram", "model", "Returns to a parked runner."),
    "load_failures_total": ("counter", "model", "Times that a version could not be prepared or loaded."),
    "sheep_state": ("gauge", "sheep pool state", "1 for the state that the sheep is in."),
    "sheep_seconds_total": ("counter", "sheep pool state", "Time that the sheep has spent in each state."),
    "sheep_swaps_total": ("counter", "sheep pool", "Times that it gave up one awake version for another."),
    "sheep_loads_total": ("counter", "sheep pool", "Cold starts that it has begun."),
    "sheep_jobs": ("gauge", "sheep pool", "Jobs that it has claimed and not yet run to their end."),
    "runners": ("gauge", "model state", "Runners on this node's sheep: awake or parked."),
    "sheep_gpu_info": ("gauge", "sheep pool gpu", "1 for each GPU of the sheep."),
    "gpu_up": ("gauge", "gpu", "Whether the driver answers for the GPU."),
    "gpu_memory_used_bytes": ("gauge", "gpu", "GPU memory in use, by any process."),
    "gpu_memory_total_bytes": ("gauge", "gpu", "All the memory of the GPU."),
    "gpu_utilization_ratio": ("gauge", "gpu", "The share of the last moment in which a kernel ran."),
    "ready": ("gauge", "", "Whether the node can accept jobs, as /readyz says."),
    "ledger_up": ("gauge", "", "0 while commits fail."),
    "ledger_behind": ("gauge", "", "1 while the ledger is behind its store, and deletes nothing there."),
    "nodes": ("gauge", "state", "Nodes that this one knows of, itself included: live or absent."),
    "waiters": ("gauge", "", "Requests that wait for a job."),
    "waiters_limit": ("gauge", "", "How many requests may wait: limits.waiters."),
    "node_info": ("gauge", "node version", "1, with the node's name and Shepherd's version."),
}
"""By name, less `shepherd_`: the type, the labels and the help."""

_TO_LOOK = 3.0
"""Well within Prometheus's 10 s, since the other metrics matter most when something hangs."""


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


class Spread(NamedTuple):
    """A histogram at one moment."""

    counts: tuple[int, ...]
    total: float

    @classmethod
    def of(cls, histogram: Histogram) -> "Spread":
        return cls(tuple(histogram.counts), histogram.total)


Sample = tuple[str, tuple[str, ...], float | Spread]
"""A family's name, the values of its labels, and the value."""


def _render(samples: Iterable[Sample]) -> bytes:
    """This blocks."""
    # Imported at the first scrape, since it would slow the start of every node and command.
    from prometheus_client import CollectorRegistry, ProcessCollector, core, generate_latest

    kinds: Mapping[str, type] = {
        "gauge": core.GaugeMetricFamily,
        "counter": core.CounterMetricFamily,
        "histogram": core.HistogramMetricFamily,
    }
    families = {
        name: kinds[kind](f"shepherd_{name}", text, labels=labels.split())
        for name, (kind, labels, text) in FAMILIES.items()
    }
    bounds = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]
    for name, labels, value in samples:
        if isinstance(value, Spread):
            buckets = list(zip(bounds, accumulate(value.counts), strict=True))
            families[name].add_metric(labels, buckets, value.total)
        else:
            families[name].add_metric(labels, value)

    class Collected:
        def collect(self) -> Iterator["Metric"]:
            yield from families.values()

    registry = CollectorRegistry()
    registry.register(Collected())
    ProcessCollector(namespace="shepherd", registry=registry)
    return generate_latest(registry)


class Metrics:
    def __init__(self, ledger: Ledger, flock: Flock, operations: Operations) -> None:
        self._ledger = ledger
        self._operations = operations
        self._flock = flock
        self._counts = counts = Counts()
        self._meter = GpuMeter()
        flock.live_jobs.began_to_stream.connect(counts.began_to_stream)
        ledger.ended.connect(counts.ended)
        flock.profiles.measured_switch.connect(counts.switched)
        flock.prefetcher.failed.connect(counts.failed_to_load)

    async def scrape(self) -> bytes:
        gpus = sorted({gpu for sheep in self._flock.sheep.values() for gpu in sheep.slot.gpus})
        ready, readings = await asyncio.gather(self._is_ready(), self._meter.read(gpus, _TO_LOOK))
        now = clock.now()
        self._ledger.writer.tell_the_rest()
        self._counts.make_room(now)
        samples = [
            *self._queue(now),
            *self._sheep(),
            *self._models(),
            *_gpus(gpus, readings),
            *self._node(ready),
        ]
        return await asyncio.to_thread(_render, samples)

    async def _is_ready(self) -> bool:
        try:
            async with asyncio.timeout(_TO_LOOK):
                await self._operations.check()
        except (Unavailable, TimeoutError):
            return False
        return True

    def _queue(self, now: float) -> Iterator[Sample]:
        label = self._counts.label
        queued, ages = Counter[str](), dict[str, float]()
        for model, count in self._ledger.queued().items():
            queued[label(model)] += count
        for line in self._ledger.backlog:
            if line.priority >= 0:
                model = label(line.target.model)
                ages[model] = max(ages.get(model, 0), now - line.oldest)
        for model in self._counts.by_model:
            yield "queued_jobs", (model,), queued[model]
            yield "queue_age_seconds", (model,), ages.get(model, 0)

    def _sheep(self) -> Iterator[Sample]:
        runners = Counter[tuple[str, str]]()
        for sheep in self._flock.sheep.values():
            view, spent, who = sheep.view(), sheep.timesheet.totals(), (sheep.slot.id, sheep.slot.pool.name)
            for state in SheepState:
                yield "sheep_state", (*who, state), view.state is state
                if state is not SheepState.DRAINING:  # That is a duty, done in any of the other states.
                    yield "sheep_seconds_total", (*who, state), spent[state]
            yield "sheep_swaps_total", who, sheep.swaps
            yield "sheep_loads_total", who, sheep.loads
            yield "sheep_jobs", who, view.held
            for gpu in sheep.slot.gpus:
                yield "sheep_gpu_info", (*who, gpu), 1
            for target in sheep.runners:
                runners[self._counts.label(target.model), "parked" if target in view.parked else "awake"] += 1
        for model in self._counts.by_model:
            for role in ("awake", "parked"):
                yield "runners", (model, role), runners[model, role]

    def _models(self) -> Iterator[Sample]:
        for model, counted in self._counts.by_model.items():
            for state, count in counted.ends.items():
                yield "jobs_total", (model, state), count
            for kind, count in counted.failures.items():
                yield "job_failures_total", (model, kind), count
            yield "job_reruns_total", (model,), counted.reruns
            yield "load_failures_total", (model,), counted.load_failures
            yield "job_wait_seconds", (model,), Spread.of(counted.waits)
            yield "job_run_seconds", (model,), Spread.of(counted.runs)
            yield "first_token_seconds", (model,), Spread.of(counted.first_tokens)
            yield "load_seconds", (model,), Spread.of(counted.loads)
            yield "wake_seconds", (model,), Spread.of(counted.wakes)

    def _node(self, ready: bool) -> Iterator[Sample]:
        ledger, settings = self._ledger, self._operations.settings()
        live = sum(peer.live for peer in ledger.cluster.peers)
        yield "ready", (), ready
        yield "ledger_up", (), ledger.writer.outage is None
        yield "ledger_behind", (), self._operations.mark.behind
        yield "nodes", ("live",), 1 + live
        yield "nodes", ("absent",), len(ledger.cluster.peers) - live
        yield "queue_limit", (), settings.limits.queued_jobs
        yield "waiters", (), ledger.watchers.waiting
        yield "waiters_limit", (), settings.limits.waiters
        yield "node_info", (settings.node, __version__), 1


def _gpus(gpus: list[str], readings: Mapping[str, Reading]) -> Iterator[Sample]:
    for gpu in gpus:
        yield "gpu_up", (gpu,), gpu in readings
        reading = readings.get(gpu, Reading())
        values = {
            "gpu_memory_used_bytes": reading.used,
            "gpu_memory_total_bytes": reading.total,
            "gpu_utilization_ratio": reading.utilization,
        }
        yield from ((name, (gpu,), value) for name, value in values.items() if value is not None)
