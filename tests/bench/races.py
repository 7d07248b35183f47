"""Overhead, latency and batching: Shepherd and its peers take turns under the same HTTP load."""

from tests.bench.contestants import AIOHTTP, CELERY, LITSERVE, MOSEC, SHEPHERD
from tests.bench.field import field
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import Run
from tests.bench.servers.work import MAX_BATCH, batch_seconds

EVERYONE = [AIOHTTP, MOSEC, LITSERVE, CELERY, SHEPHERD]


def overhead(run: Run) -> Outcome:
    with field(run, "noop", EVERYONE) as race:
        rate = race.rates()
    targets = [
        Target(rate[SHEPHERD], rate[MOSEC], ">=", 0.6),
        Target(rate[SHEPHERD], rate[LITSERVE], ">=", 3),
        Target(rate[SHEPHERD], rate[CELERY], ">=", 10),
        Target(rate[SHEPHERD], rate[MOSEC], ">=", 1, beyond=True),
    ]
    return Outcome([*rate.values()], targets)


def latency(run: Run) -> Outcome:
    with field(run, "noop", EVERYONE) as race:
        p50 = race.latencies()
    return Outcome([*p50.values()], [Target(p50[SHEPHERD], p50[LITSERVE], "<=", 0.8)])


def batching(run: Run) -> Outcome:
    peers = [MOSEC, LITSERVE]
    with field(run, "batching", [*peers, SHEPHERD]) as race:
        rate, p50 = race.rates(), race.latencies()
    limit = Figure("limit", "jobs/s", [MAX_BATCH / batch_seconds(MAX_BATCH)])
    targets = [Target(rate[SHEPHERD], rate[peer], ">=", 1) for peer in peers]
    targets += [Target(p50[SHEPHERD], p50[peer], "<=", 1) for peer in peers]
    return Outcome([limit, *rate.values(), *p50.values()], targets)
