"""Every workload, in the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.bench import busy, races, simulated, swap_back, swaps
from tests.bench.outcome import Outcome
from tests.bench.run import Run
from tests.bench.wrk import require_wrk


@dataclass(frozen=True)
class Workload:
    summary: str
    measure: Callable[[Run], Outcome]
    needs: tuple[Callable[[], None], ...] = ()
    """Checked before anything runs, so that a missing program does not end a run halfway."""


WORKLOADS = {
    "overhead": Workload("no-op model, 100-byte body, 64 connections", races.overhead, (require_wrk,)),
    "latency": Workload("no-op model, 100-byte body, 1 connection", races.latency, (require_wrk,)),
    "batching": Workload("10 ms a batch and 0.2 ms a job, 32 at most", races.batching, (require_wrk,)),
    "swaps": Workload("300 interleaved jobs, 6 versions, 2 sheep, no parking", swaps.measure),
    "skewed": Workload("50 versions on 8 simulated sheep, for 4 hours", simulated.skewed_traffic),
    "swap-back": Workload("two versions with a 2 s load take turns on one sheep", swap_back.measure),
    "busy": Workload("20 ms jobs, 256 KiB in and out, in MinIO", busy.measure, (busy.require_minio,)),
}
