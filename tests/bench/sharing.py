"""Sharing: a lone caller beside a group, and three owners beside each other, on one sheep."""

import asyncio
import json
import statistics
import time
from collections import Counter

from tests.bench.node import Client, connect, expect, node
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import Run
from tests.bench.server import Server

CALLS, FEW_CALLS = 100, 15
WEIGHTS = {"ann": 1, "bob": 1, "eve": 2}
BACKLOGS = {"ann": 20_000, "bob": 200, "eve": 400}
JOB_SECONDS = 0.05  # As in models/sharing.
SECONDS, FEW_SECONDS = 24, 6


def beside_bulk(run: Run) -> Outcome:
    calls, figures, targets = FEW_CALLS if run.quick else CALLS, [], []
    with node("sharing", 2) as server:
        alone = Figure("alone, p95", "ms", [asyncio.run(_alone(server, calls))])
        for where, version in (("the same model", 1), ("a parked model", 2)):
            p95, busy = asyncio.run(_beside(server, version, calls))
            figures += [Figure(f"beside {where}, p95", "ms", [p95]), Figure(f"busy, {where}", "%", [busy])]
            targets.append(Target(figures[-2], alone, "<=", 4))
            targets.append(Target(figures[-1], Figure("limit", "%", [100]), ">=", 0.9))
    return Outcome([alone, *figures], targets)


async def _alone(server: Server, calls: int) -> float:
    async with connect(server) as client:
        for version in (2, 1, 2, 1):  # Each is loaded, woken and timed.
            await client.predict(f"sharing:{version}", b"")
        return (await _call(client, calls))[0]


async def _beside(server: Server, version: int, calls: int) -> tuple[float, float]:
    """The model says when each job began and ended, so the time in it is its own measure."""
    async with connect(server) as client:
        group = await client.submit_group(f"sharing:{version}", 100_000)
        await asyncio.sleep(0.5)
        began = time.monotonic()
        p95, spans = await _call(client, calls)
        ended = time.monotonic()
        spans += await _spans_of(client, group)
        worked = sum(max(min(end, ended) - max(start, began), 0) for start, end in spans)
        return p95, 100 * worked / (ended - began)


async def _call(client: Client, calls: int) -> tuple[float, list[tuple[float, float]]]:
    times, spans = [], []
    for number in range(calls):
        began = time.perf_counter()
        answer = json.loads(await client.predict("sharing:1", b"%d" % number))
        times.append(time.perf_counter() - began)
        expect("the input of a call", answer["input"], str(number))
        spans.append((answer["start"], answer["end"]))
    return 1000 * statistics.quantiles(times, n=20, method="inclusive")[-1], spans


async def _spans_of(client: Client, group: str) -> list[tuple[float, float]]:
    await asyncio.sleep(2 * JOB_SECONDS)  # For the item that was running to be committed.
    await client.cancel_group(group)
    return [(output["start"], output["end"]) for output in await client.outputs(group)]


def fair_shares(run: Run) -> Outcome:
    figures, targets = [], []
    for where, versions in (("one version", (1, 1, 1)), ("three versions", (1, 2, 3))):
        tokens = [{"name": n, "token": n * 12, "role": "admin", "weight": w} for n, w in WEIGHTS.items()]
        with node("sharing", 3, auth={"tokens": tokens}) as server:
            shares = asyncio.run(_compete(server, versions, FEW_SECONDS if run.quick else SECONDS))
        for owner, weight in WEIGHTS.items():
            figures.append(got := Figure(f"{owner}, {where}", "%", [shares[owner]]))
            due = Figure("due", "%", [100 * weight / sum(WEIGHTS.values())])
            targets += [Target(got, due, ">=", 0.9), Target(got, due, "<=", 1.1)]
    return Outcome(figures, targets)


async def _compete(server: Server, versions: tuple[int, ...], seconds: float) -> dict[str, float]:
    """The one with the deep backlog comes first, and has the sheep to itself for a while."""
    groups, worked = {}, Counter()
    async with connect(server, "ann" * 12) as admin:
        for version in (*versions, *versions):
            await admin.predict(f"sharing:{version}", b"")
        for (owner, count), version in zip(BACKLOGS.items(), versions, strict=True):
            async with connect(server, owner * 12) as client:
                groups[owner] = await client.submit_group(f"sharing:{version}", count)
            await asyncio.sleep(1 if owner == "ann" else 0)
        began = time.monotonic()
        await asyncio.sleep(seconds)
        ended = time.monotonic()
        for owner, group in groups.items():
            spans = await _spans_of(admin, group)
            worked[owner] = sum(max(min(end, ended) - max(start, began), 0) for start, end in spans)
    return {owner: 100 * each / worked.total() for owner, each in worked.items()}
