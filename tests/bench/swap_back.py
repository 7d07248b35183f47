"""Swap back: what a caller waits for a version that is parked, against one that has to be loaded."""

import asyncio
import statistics
import time

from tests.bench.node import Client, connect, expect, node
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import Run
from tests.bench.server import Server

WAKES_EACH = 10


def measure(run: Run) -> Outcome:
    rounds = []
    for _ in range(run.rounds):
        with node("swap_back", 2, pools={"cpu": {"type": "bare", "parked": 1}}) as server:
            rounds.append(asyncio.run(_round(server)))
    colds, wakes = zip(*rounds, strict=True)
    cold, wake = Figure("cold start", "ms", colds), Figure("swap back", "ms", wakes)
    return Outcome([cold, wake], [Target(cold, wake, ">=", 50)])


async def _round(server: Server) -> tuple[float, float]:
    async with connect(server) as client:
        await _time_job(client, version=1, wakes=0)  # From here on, every job displaces the other version.
        cold = await _time_job(client, version=2, wakes=0)
        swaps = [
            await _time_job(client, version, wakes)
            for wakes in range(1, WAKES_EACH + 1)
            for version in (1, 2)
        ]
    return cold, statistics.median(swaps)


async def _time_job(client: Client, version: int, wakes: int) -> float:
    """Milliseconds to the result, which shows whether the model was really woken."""
    start = time.perf_counter()
    answer = await client.predict(f"swap_back:{version}", b"hello")
    elapsed = time.perf_counter() - start
    expect("a result", answer, b"hello on %d after %d wakes" % (version, wakes))
    return elapsed * 1000
