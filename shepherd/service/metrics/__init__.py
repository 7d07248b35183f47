"""What a node tells Prometheus. All but the counts is looked up when a scrape comes."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping

from shepherd import __version__, clock
from shepherd.errors import Unavailable
from shepherd.ledger import Ledger
from shepherd.scheduling import SheepState
from shepherd.service.metrics.counts import Counts
from shepherd.service.metrics.exposition import Sample, Spread, render
from shepherd.service.operations import Operations
from shepherd.sheep.flock import Flock
from shepherd.sheep.gpu_meter import GpuMeter, Reading

_TO_LOOK = 3.0
"""Well within Prometheus's 10 s, since the other metrics matter most when something hangs."""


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
        return await asyncio.to_thread(render, samples)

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
