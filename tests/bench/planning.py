"""Planning at scale: many versions on a real node, and a large flock's cold start with pretended runners."""

import asyncio
import gc
import json
import shutil
import time
from functools import partial
from itertools import pairwise

from shepherd.jobs import Target as Version
from shepherd.scheduling import Demand, Policy, Profile, SheepState, SheepView, plan
from tests.bench.node import Client, connect, expect, furnish, started
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import SOURCES, BenchError, Run, scratch
from tests.bench.server import Server
from tests.core.farm import open_farm

VERSIONS, SHEEP, SECONDS = 500, 64, 6
FEW_SHEEP, FEW_SECONDS = 4, 2
CALLERS = 8


def many_versions(run: Run) -> Outcome:
    sheep, seconds = (FEW_SHEEP, FEW_SECONDS) if run.quick else (SHEEP, SECONDS)
    pools = {"many": {"type": "bare", "sheep": sheep, "parked": 0}, "other": {"type": "bare"}}
    models = {"sharing": {"pools": ["many"]}, "noop": {"pools": ["other"]}}
    with scratch() as folder:
        furnish(folder, "sharing", VERSIONS, pools=pools, models=models)
        shutil.copytree(SOURCES / "models/noop", folder / "models/noop/1")
        with started(folder) as server:
            alone, accepting, still, beside = asyncio.run(_crowd(server, sheep, seconds))
    rates = (
        Figure("another pool, alone", "jobs/s", [alone]),
        Figure("another pool, beside", "jobs/s", [beside]),
    )
    quiet = Figure("node, while nothing changes", "%", [still])
    return Outcome(
        [Figure("node's CPU to accept them", "s", [accepting]), quiet, *rates],
        [Target(quiet, Figure("a core", "%", [100]), "<=", 0.05), Target(rates[1], rates[0], ">=", 0.8)],
    )


async def _crowd(server: Server, sheep: int, seconds: float) -> tuple[float, float, float, float]:
    def cpu() -> float:
        return sum(server.process.cpu_times()[:2])

    async with connect(server) as client:
        await _rate(client, 0.5)
        alone, before = await _rate(client, seconds), cpu()
        for version in range(1, VERSIONS + 1):
            await client.submit(f"sharing:{version}", b"", params=json.dumps({"seconds": 600}))
        accepting = cpu() - before
        async with asyncio.timeout(120):
            while len(await client.jobs(state="running", limit=1000)) < sheep:
                await asyncio.sleep(0.5)
        await asyncio.sleep(1)
        before = cpu()
        await asyncio.sleep(seconds)
        still = 100 * (cpu() - before) / seconds
        beside = await _rate(client, seconds)
        await client.cancel_all("sharing")
        return alone, accepting, still, beside


async def _rate(client: Client, seconds: float) -> float:
    async def call() -> int:
        count = 0
        while time.perf_counter() < began + seconds:
            expect("a result", await client.predict("noop", b"[1]"), b"[1]")
            count += 1
        return count

    began = time.perf_counter()
    return sum(await asyncio.gather(*(call() for _ in range(CALLERS)))) / (time.perf_counter() - began)


def cold_plan(run: Run) -> Outcome:
    figures, targets = [], []
    for name, case in (
        ("25 deep queues", partial(_time_plan, 25)),
        ("a queue each", partial(_time_plan, None)),
    ):
        few, many = (
            Figure(f"{name}, {sheep:,} sheep", "ms", [case(sheep) for _ in range(run.rounds)])
            for sheep in (100, 1000)
        )
        figures += [few, many]
        targets.append(Target(many, few, "<=", 50))
    stall = Figure("longest stall of the loop", "ms", [_as_in_a_node(1000) for _ in range(run.rounds)])
    return Outcome([*figures, stall], [*targets, Target(stall, Figure("allowed", "ms", [50]), "<=", 1)])


def _time_plan(queues: int | None, sheep: int) -> float:
    flock = [SheepView(f"gpu-{number}", SheepState.EMPTY, parking=2) for number in range(sheep)]
    everywhere = frozenset(each.id for each in flock)
    versions = [Version(f"model-{number}", "1") for number in range(queues or sheep)]
    demand = [Demand(version, everywhere, 40 * sheep, 0, 0) for version in versions]
    profiles = dict.fromkeys(versions, Profile(load=10, wake=1, run=1))
    began = time.thread_time()
    expect("how many sheep a plan moves", len(plan(1, demand, flock, profiles, Policy())), sheep)
    return 1000 * (time.thread_time() - began)


def _as_in_a_node(sheep: int) -> float:
    """`shepherd serve` keeps what its start has built from the collector. Here that is far more."""
    gc.collect()
    gc.freeze()
    try:
        return asyncio.run(_longest_stall(sheep))
    finally:
        gc.unfreeze()


async def _longest_stall(sheep: int) -> float:
    """From a deep queue's arrival until every sheep is loading. It is the loop's CPU time between passes."""
    async with open_farm(pool={"sheep": sheep}) as farm:
        version = (await farm.run("1")).target
        farm.delays["load", "1"] = 600
        farm.flock.profiles.known[version] = Profile(load=1, run=600)
        marks, deadline = [], time.monotonic() + 60

        async def watch() -> None:
            while True:
                marks.append(time.thread_time())
                await asyncio.sleep(0.001)

        watching = asyncio.create_task(watch())
        for _ in range(sheep // 50 + 1):
            await farm.queue("m:1", 50, seconds=600)
        while (loading := sum(each.loads for each in farm.flock.sheep.values())) < sheep:
            if time.monotonic() > deadline:
                raise BenchError(f"Only {loading} of {sheep} sheep began to load.")
            await asyncio.sleep(0.05)
        watching.cancel()
    return 1000 * max(later - earlier for earlier, later in pairwise(marks))
