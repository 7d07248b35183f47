"""Swaps: how close a mixed queue comes to loading each version once, with no sheep ever idle."""

import asyncio
import time

from tests.bench.node import connect, expect, node
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import Run
from tests.bench.server import Server

JOBS, VERSIONS, SHEEP, SUBMITTERS = 300, 6, 2, 16
LOAD_SECONDS, JOB_SECONDS = 1, 0.02  # As in models/swaps.


def measure(run: Run) -> Outcome:
    rounds = []
    for _ in range(run.rounds):  # A new node has empty sheep, and has learnt nothing about the versions.
        with node("swaps", VERSIONS, pools={"cpu": {"type": "bare", "sheep": SHEEP, "parked": 0}}) as server:
            rounds.append(asyncio.run(_round(server)))
    seconds, loads = zip(*rounds, strict=True)
    ours = Figure("Shepherd", "s", seconds)
    limit = Figure("limit", "s", [(VERSIONS * LOAD_SECONDS + JOBS * JOB_SECONDS) / SHEEP])
    return Outcome([limit, ours, Figure("cold starts", "loads", loads)], [Target(ours, limit, "<=", 1.07)])


async def _round(server: Server) -> tuple[float, int]:
    submitters = asyncio.Semaphore(SUBMITTERS)
    async with connect(server) as client:

        async def follow(number: int) -> None:
            version = number % VERSIONS + 1
            async with submitters:
                job = await client.submit(f"swaps:{version}", b"%d" % number)
            expect(f"the result of job {job}", await client.result(job), b"%d on %d" % (number, version))

        start = time.perf_counter()
        await asyncio.gather(*map(follow, range(JOBS)))
        return time.perf_counter() - start, await client.loads()
