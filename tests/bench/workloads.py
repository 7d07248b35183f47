"""Every workload, in the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.bench import (
    big_files,
    buckets,
    busy,
    chat_models,
    deep_queue,
    gpu,
    groups,
    idle,
    in_flight,
    planning,
    pods,
    races,
    real_model,
    scale,
    setups,
    sharing,
    simulated,
    steps,
    streams,
    swap_back,
    swaps,
)
from tests.bench.contestants import require_redis
from tests.bench.outcome import Outcome
from tests.bench.run import Run
from tests.bench.services import require_docker, require_minio, require_postgres
from tests.bench.wrk import require_wrk
from tests.fixtures.cluster import require_cluster


@dataclass(frozen=True)
class Workload:
    summary: str
    measure: Callable[[Run], Outcome]
    needs: tuple[Callable[[], object], ...] = ()
    """Each says how to install what is missing."""


NO_OP = "no-op model, 100-byte body"
WORKLOADS = {
    "overhead": Workload(f"{NO_OP}, 64 connections", races.overhead, (require_wrk, require_redis)),
    "latency": Workload(f"{NO_OP}, 1 connection", races.latency, (require_wrk, require_redis)),
    "steps": Workload(f"{NO_OP}: the calls that it costs the node", steps.measure),
    "batching": Workload("10 ms a batch and 0.2 ms a job, 32 at most", races.batching, (require_wrk,)),
    "real-model": Workload("all-MiniLM-L6-v2 on the CPU, 64 connections", real_model.measure, (require_wrk,)),
    "real-model-group": Workload("10,000 sentences as one group", groups.real_model),
    "first-token": Workload(
        "one caller of a server that streams at once, by the gateway", streams.first_token
    ),
    "streams": Workload("64 streams of 100 chunks a second, by the gateway", streams.streams),
    "docker": Workload("overhead on a Docker sheep", setups.on_docker, (require_wrk, require_docker)),
    "pods": Workload(
        "batching on a runner in a pod", pods.measure, (require_wrk, require_docker, require_cluster)
    ),
    "minio": Workload("overhead with files in MinIO", setups.on_minio, (require_wrk, require_minio)),
    "postgresql": Workload(
        "overhead with the ledger in PostgreSQL, and a sheep on each node",
        setups.on_postgres,
        (require_wrk, require_minio, require_postgres),
    ),
    "swaps": Workload("300 interleaved jobs, 6 versions, 2 sheep, no parking", swaps.measure),
    "swap-back": Workload("two versions with a 2 s load take turns on one sheep", swap_back.measure),
    "busy": Workload("20 ms jobs, 256 KiB in and out, in MinIO", busy.measure, (require_minio,)),
    "in-flight": Workload("64 callers, 0.5 s of waiting a job, 64 jobs at once", in_flight.measure),
    "chat-models": Workload(
        "30 requests at once to three llama.cpp models, one sheep, no parking",
        chat_models.measure,
        (chat_models.require_ollama,),
    ),
    "beside-bulk": Workload("a lone caller of a 50 ms model, beside an endless group", sharing.beside_bulk),
    "fair-shares": Workload(
        "owners of weights 1, 1 and 2; one has 100 times the backlog", sharing.fair_shares
    ),
    "many-versions": Workload("500 versions queued on 64 busy sheep", planning.many_versions),
    "cold-plan": Workload("work for 100 and for 1,000 free sheep", planning.cold_plan),
    "estimates": Workload("`eta` against the real wait, in the skewed simulation", simulated.estimates),
    "idle": Workload("a loaded runner and no jobs, as a share of one core", idle.measure),
    "gpu": Workload("two versions of all-MiniLM-L6-v2 take turns on one GPU", gpu.measure),
    "scale": Workload("the scheduler and the ledger, from 8 to 1,000 simulated sheep", scale.measure),
    # These kinds leave the disk with much to write, so nothing that syncs often comes after them.
    "group": Workload("100,000 no-op lines, from the POST to the last result", groups.no_op, (require_wrk,)),
    "buckets": Workload(
        "5,000 objects of 4 KiB, from one prefix to another", buckets.measure, (require_minio,)
    ),
    "long-group": Workload("100,000 and 1,000,000 no-op lines", groups.long_list),
    "deep-queue": Workload("100,000 and 1,000,000 queued jobs", deep_queue.measure),
    "big-files": Workload("2 GiB in and out, in a folder", big_files.in_folder),
    "big-files-minio": Workload("2 GiB in and out, in MinIO", big_files.in_minio, (require_minio,)),
    "skewed": Workload("50 versions on 8 simulated sheep, for 4 hours", simulated.skewed_traffic),
}
