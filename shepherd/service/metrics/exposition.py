"""Which metrics there are, and how they are written for Prometheus."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from shepherd.service.metrics.counts import BOUNDS, Histogram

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


class Spread(NamedTuple):
    """A histogram at one moment."""

    counts: tuple[int, ...]
    total: float

    @classmethod
    def of(cls, histogram: Histogram) -> "Spread":
        return cls(tuple(histogram.counts), histogram.total)


Sample = tuple[str, tuple[str, ...], float | Spread]
"""A family's name, the values of its labels, and the value."""


def render(samples: Iterable[Sample]) -> bytes:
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
