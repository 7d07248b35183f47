"""In flight: how full a runner that works on 64 jobs at once is kept by 64 callers."""

import asyncio
import sys
import time

from tests.bench.node import connect, expect, node
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import SOURCES, Run
from tests.bench.server import Server

CALLERS, JOB_SECONDS = 64, 0.5  # As in models/in_flight.
CALLS, FEW_CALLS = 20, 4
MODELS = {"async Python model": "in_flight", "HTTP model": "served"}


def measure(run: Run) -> Outcome:
    command = [sys.executable, str(SOURCES / "servers/in_flight.py")]
    served = {"mode": "http", "command": command, "max_in_flight": CALLERS}
    order, rates = list(MODELS), {name: [] for name in MODELS}
    with node("in_flight", models={"served:1": served}) as server:
        for _ in run.each_round(order):
            for name in order:
                rates[name].append(
                    asyncio.run(_round(server, MODELS[name], FEW_CALLS if run.quick else CALLS))
                )
    limit = Figure("limit", "jobs/s", [CALLERS / JOB_SECONDS])
    ours = [Figure(name, "jobs/s", samples) for name, samples in rates.items()]
    return Outcome([limit, *ours], [Target(figure, limit, ">=", 0.97) for figure in ours])


async def _round(server: Server, model: str, calls: int) -> float:
    async with connect(server) as client:

        async def call(caller: int, times: int) -> None:
            for number in range(times):
                body = b"%d of %d" % (number, caller)
                expect(f"the result of {model}", await client.predict(model, body), body)

        await call(0, 1)  # To load or wake it.
        start = time.perf_counter()
        await asyncio.gather(*(call(caller, calls) for caller in range(CALLERS)))
        return CALLERS * calls / (time.perf_counter() - start)
