"""Scale: what a plan costs, and what the ledger spends on a job, as a simulated flock grows."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from functools import partial

from shepherd.jobs import Job, State, Target
from shepherd.ledger import Ledger, StandingClaim, open_ledger
from shepherd.names import new_key
from shepherd.scheduling import Demand, Policy, Profile, SheepState, SheepView, plan
from tests.bench.node import expect
from tests.bench.outcome import Figure, Outcome, ratio
from tests.bench.run import Run, scratch

FLOCKS, SMALL_FLOCKS = (8, 100, 1000), (8, 32)
VERSIONS, JOBS, CALLERS, NOW = 50, 2000, 64, 10_000.0
TARGETS = [Target(f"model-{number}", "1") for number in range(VERSIONS)]
ENOUGH_SECONDS = 3
"""A case that has taken this long gets no more rounds."""


def measure(run: Run) -> Outcome:
    cases = {
        ("plan, all busy", "ms"): partial(_time_plan, busy=1, idle=0, backlog=10),
        ("plan, half idle", "ms"): partial(_time_plan, busy=0.5, idle=0.5, backlog=10),
        ("plan, cold start", "ms"): partial(_time_plan, busy=0, idle=0, backlog=1000),
        ("ledger, no queue", "µs a job"): lambda sheep: asyncio.run(_time_ledger(sheep, queued=False)),
        ("ledger, a queue", "µs a job"): lambda sheep: asyncio.run(_time_ledger(sheep, queued=True)),
    }
    figures = []
    for (name, unit), case in cases.items():
        row = [
            Figure(f"{name}, {sheep:,} sheep", unit, _rounds(run, partial(case, sheep)))
            for sheep in (SMALL_FLOCKS if run.quick else FLOCKS)
        ]
        figures += [*row, ratio(row[-1], row[0], f"{name}, growth")]
    return Outcome(figures)


def _rounds(run: Run, case: Callable[[], float]) -> list[float]:
    samples, start = [], time.monotonic()
    while len(samples) < run.rounds and time.monotonic() - start < ENOUGH_SECONDS:
        samples.append(case())
    return samples


def _time_plan(sheep: int, busy: float, idle: float, backlog: int) -> float:
    """Half of the versions have jobs queued, `backlog` for each sheep of the flock in all.

    Busy sheep run those versions, idle ones hold the others, and the rest are empty.
    """
    rng, wanted, unwanted = random.Random(1), TARGETS[::2], TARGETS[1::2]
    profiles = {
        target: Profile(load := rng.uniform(5, 60), load / 20, rng.uniform(0.1, 2), NOW - 100, visits=3)
        for target in TARGETS
    }

    def view(number: int) -> SheepView:
        name, past = f"gpu-{number}", {"since": NOW - 500, "took": 20, "idle_since": NOW - 100, "parking": 2}
        if number < busy * sheep:
            return SheepView(name, SheepState.BUSY, rng.choice(wanted), held=1, priority=0, **past)
        if number < (busy + idle) * sheep:
            return SheepView(name, SheepState.IDLE, rng.choice(unwanted), **past)
        return SheepView(name, SheepState.EMPTY, parking=2)

    flock = [view(number) for number in range(sheep)]
    everywhere, queued = frozenset(each.id for each in flock), backlog * sheep // len(wanted)
    demand = [Demand(target, everywhere, queued, 0, NOW - rng.uniform(0, 30)) for target in wanted]
    plans, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < 0.05:
        assignments = plan(NOW, demand, flock, profiles, Policy())
        plans += 1
    expect("whether a plan moves any sheep", bool(assignments), busy < 1)
    return 1000 * elapsed / plans


async def _time_ledger(sheep: int, queued: bool) -> float:
    """All sheep hold one version, and end each job at once. Jobs are queued first, or come from callers."""
    with scratch() as folder:
        async with open_ledger(folder / "ledger.db") as ledger:
            left, finished = JOBS, asyncio.Event()

            def count(jobs: list[Job]) -> None:
                nonlocal left
                if not (left := left - len(jobs)):
                    finished.set()

            async def call(jobs: int) -> None:
                for _ in range(jobs):
                    with ledger.watch((job := _new_job()).id) as watch:
                        await ledger.writer.accept(job)[1]
                        await watch.wait(job, 60)

            ledger.ended.connect(count)
            if queued:
                await asyncio.gather(*(ledger.writer.accept(_new_job())[1] for _ in range(JOBS)))
            for number in range(sheep):
                _stand(ledger, f"gpu-{number}")
            start = time.perf_counter()
            if not queued:
                await asyncio.gather(*(call(len(range(n, JOBS, CALLERS))) for n in range(CALLERS)))
            await finished.wait()
            return 1e6 * (time.perf_counter() - start) / JOBS


def _new_job() -> Job:
    return Job(key := new_key(), key, TARGETS[0], time.time())


def _stand(ledger: Ledger, name: str) -> None:
    def deliver(jobs: Sequence[Job]) -> None:
        claim.room, claim.held = claim.room - len(jobs), claim.held + len(jobs)
        for job in jobs:
            asyncio.get_running_loop().call_soon(finish, job)

    def finish(job: Job) -> None:
        ledger.writer.end(job._replace(state=State.DONE, finished_at=time.time()))
        claim.room, claim.held = claim.room + 1, claim.held - 1
        ledger.writer.stand(claim)

    me = ledger.cluster.me
    claim = StandingClaim(TARGETS[0], me.boot, me.name, "gpu", name, "1", deliver, room=2)
    ledger.writer.stand(claim)
