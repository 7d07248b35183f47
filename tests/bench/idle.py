"""Idle: the CPU that a node takes while its runner is loaded and no job comes."""

import asyncio
import time
from collections.abc import Sequence

import psutil

from tests.bench.node import connect, expect, node
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import Run
from tests.bench.server import Server

SECONDS, FEW_SECONDS = 15, 2
"""One long round: the system counts CPU time in steps of 10 ms, which would blur short ones."""


def measure(run: Run) -> Outcome:
    seconds = FEW_SECONDS if run.quick else SECONDS
    with node("noop") as server:
        asyncio.run(_load_the_runner(server))
        time.sleep(1)  # What follows a job is not idleness.
        groups = [server.process], [server.process, *server.process.children(recursive=True)]
        before = [_cpu_seconds(group) for group in groups]
        time.sleep(seconds)
        alone, together = (100 * (_cpu_seconds(g) - b) / seconds for g, b in zip(groups, before, strict=True))
    everything = Figure("node and its children", "%", [together])
    target = Target(everything, Figure("allowed", "%", [1]), "<=", 1)
    return Outcome([Figure("node", "%", [alone]), everything], [target])


async def _load_the_runner(server: Server) -> None:
    async with connect(server) as client:
        expect("a result", await client.predict("noop", b"[1]"), b"[1]")


def _cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)
