"""Overhead, latency and batching: Shepherd and its peers take turns under the same HTTP load."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from tests.bench.contestants import AIOHTTP, LITSERVE, MOSEC, SHEPHERD, Contestant, Entry
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import Run
from tests.bench.servers.work import MAX_BATCH, batch_seconds
from tests.bench.wrk import Load

CROWD = 64
Field = Mapping[Contestant, Entry]


def overhead(run: Run) -> Outcome:
    with _field("noop", [AIOHTTP, MOSEC, LITSERVE, SHEPHERD]) as field:
        rate = _rates(run, field)
    targets = [
        Target(rate[SHEPHERD], rate[LITSERVE], ">=", 2),
        Target(rate[SHEPHERD], rate[LITSERVE], ">=", 3, later=True),
        Target(rate[SHEPHERD], rate[MOSEC], ">=", 0.6, later=True),
    ]
    return Outcome([*rate.values()], targets)


def latency(run: Run) -> Outcome:
    with _field("noop", [AIOHTTP, MOSEC, LITSERVE, SHEPHERD]) as field:
        p50 = _latencies(run, field)
    return Outcome([*p50.values()], [Target(p50[SHEPHERD], p50[LITSERVE], "<=", 1, later=True)])


def batching(run: Run) -> Outcome:
    peers = [MOSEC, LITSERVE]
    with _field("batching", [*peers, SHEPHERD]) as field:
        rate, p50 = _rates(run, field), _latencies(run, field)
    limit = Figure("limit", "jobs/s", [MAX_BATCH / batch_seconds(MAX_BATCH)])
    targets = [Target(rate[SHEPHERD], rate[MOSEC], ">=", 1)]
    targets += [Target(p50[SHEPHERD], p50[peer], "<=", 1) for peer in peers]
    return Outcome([limit, *rate.values(), *p50.values()], targets)


@contextmanager
def _field(model: str, contestants: Sequence[Contestant]) -> Iterator[Field]:
    """Start each contestant and warm it up."""
    with ExitStack() as stack:
        field = {}
        for contestant in contestants:
            field[contestant] = stack.enter_context(contestant.enter(model))
            field[contestant].load(CROWD, seconds=1)
        yield field


def _rates(run: Run, field: Field) -> dict[Contestant, Figure]:
    turns = _take_turns(run, field, CROWD, seconds=3)
    return {who: Figure(who.name, "jobs/s", [load.rate for load in turns[who]]) for who in field}


def _latencies(run: Run, field: Field) -> dict[Contestant, Figure]:
    turns = _take_turns(run, field, 1, seconds=2)
    return {who: Figure(f"{who.name} p50", "ms", [load.p50_ms for load in turns[who]]) for who in field}


def _take_turns(run: Run, field: Field, connections: int, seconds: int) -> dict[Contestant, list[Load]]:
    """A different contestant opens each round, so that a drift in the machine's speed favours none."""
    order = list(field)
    turns = {who: [] for who in order}
    for _ in range(run.rounds):
        for who in order:
            turns[who].append(field[who].load(connections, 1 if run.quick else seconds))
        order.append(order.pop(0))
    return turns
