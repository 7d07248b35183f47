"""Deep queue: two nodes, one with ten times as many queued jobs as the other, take turns at the same work.

A rare filter is one that matches no job.
"""

import asyncio
import os
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from shepherd import jobs
from shepherd.ledger import open_ledger, queue
from shepherd.names import new_key
from shepherd.node.data_root import DataRoot
from tests.bench.node import SHEEP, Client, connect, expect, furnish, started
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import Run, scratch

DEPTHS, FEW = (100_000, 1_000_000), (5_000, 10_000)
FLAT, RESTART_SECONDS = 1.5, 5
AT_ONCE, REPEATS, CLAIMS, PAGE = 10_000, 100, 1000, 100
LISTS = {
    "list": ({}, PAGE),
    "list by state": ({"state": "queued"}, PAGE),
    "list by model": ({"model": "noop"}, PAGE),
    "list by rare state": ({"state": "failed"}, 0),
    "list by rare version": ({"model": "noop:2"}, 0),
    "list by rare state and model": ({"state": "failed", "model": "noop"}, 0),
    "list by state and rare model": ({"state": "queued", "model": "other"}, 0),
}
"""Filters, and how many jobs they find. Those that find none are the hardest: nothing ends their search."""
UNITS = {"restart": "s", "memory": "MiB", "submit": "ms", "claim and run": "ms"} | dict.fromkeys(LISTS, "ms")


def measure(run: Run) -> Outcome:
    depths = shallow, deep = FEW if run.quick else DEPTHS
    samples = defaultdict(list)
    with scratch() as top:
        folders = {depth: top / str(depth) for depth in depths}
        furnish(folders[shallow], "noop", 2, data_root="data", limits={"queued_jobs": 2 * deep})
        asyncio.run(_fill(folders[shallow], range(shallow)))
        shutil.copytree(folders[shallow], folders[deep])
        asyncio.run(_fill(folders[deep], range(shallow, deep)))
        os.sync()  # Or the copy would still be on its way to the disk during the first rounds.
        order = list(depths)
        for _ in run.each_round(order):
            for case, value in asyncio.run(_round({depth: folders[depth] for depth in order})).items():
                samples[case].append(value)
    figure = {
        (name, depth): Figure(f"{name} at {depth:,}", unit, samples[name, depth])
        for name, unit in UNITS.items()
        for depth in depths
    }
    targets = [Target(figure["restart", deep], Figure("allowed", "s", [RESTART_SECONDS]), "<=", 1)]
    targets += [Target(figure[n, deep], figure[n, shallow], "<=", FLAT) for n in UNITS if n != "restart"]
    return Outcome([*figure.values()], targets)


async def _fill(folder: Path, numbers: range) -> None:
    """Through the ledger's own code: HTTP would take several minutes."""
    root = DataRoot(folder / "data")
    with root.claim(None) as node_id:
        async with open_ledger(root.ledger, node_id) as ledger:
            for first in range(0, len(numbers), AT_ONCE):
                part = [_job(number) for number in numbers[first : first + AT_ONCE]]
                await ledger.writer.write(partial(queue.insert, jobs=part))
            expect("the length of the queue", ledger.queued()["noop"], numbers.stop)


def _job(number: int) -> jobs.Job:
    now, body = time.time(), _body(number)
    inputs = (jobs.File("input", len(body), "application/json", data=body),)
    return jobs.Job(new_key(now), _id(number), jobs.Target("noop", "1"), now, inputs)


def _id(number: int) -> str:
    return f"{number:09}"


def _body(number: int) -> bytes:
    return b'["%096d"]' % number


async def _round(folders: dict[int, Path]) -> dict[tuple[str, int], float]:
    """By figure and depth."""
    found, servers, clients = {}, {}, {}
    async with AsyncExitStack() as stack:
        for depth, folder in folders.items():
            start = time.perf_counter()
            servers[depth] = stack.enter_context(started(folder))
            found["restart", depth] = time.perf_counter() - start
            clients[depth] = await stack.enter_async_context(connect(servers[depth]))
            found["claim and run", depth] = await _time_claims(clients[depth])
        calls = {"submit": partial(Client.submit, model="noop:1", body=_body(0))}
        for name, (filters, count) in LISTS.items():
            calls[name] = partial(Client.jobs, limit=PAGE, **filters)
            for client in clients.values():
                expect(f"the length of a {name}", len(await calls[name](client)), count)
        for name, call in calls.items():
            found |= {(name, depth): ms for depth, ms in (await _median_ms(call, clients)).items()}
        return found | {
            ("memory", depth): servers[depth].process.memory_info().rss / 2**20 for depth in servers
        }


async def _time_claims(client: Client) -> float:
    """Milliseconds a job while the sheep works off the head of the queue. It is drained afterwards."""
    await client.resume(SHEEP)
    done = await client.jobs(state="done", limit=1)
    first = (int(done[0]["id"]) if done else 0) + CLAIMS // 2  # By then it has loaded, and is up to speed.
    moments = []
    for number in (first, first + CLAIMS):
        expect(f"the result of job {number}", await client.result(_id(number)), _body(number))
        moments.append(time.perf_counter())
    await client.drain(SHEEP)
    return 1000 * (moments[1] - moments[0]) / CLAIMS


async def _median_ms(
    call: Callable[[Client], Awaitable[object]], clients: dict[int, Client]
) -> dict[int, float]:
    """The nodes alternate call by call, since the machine's speed changes within a second."""
    times, give_up_at = defaultdict(list), time.monotonic() + 1
    for _ in range(REPEATS):
        for depth, client in clients.items():
            start = time.perf_counter()
            await call(client)
            times[depth].append(time.perf_counter() - start)
        if time.monotonic() > give_up_at:
            break
    return {depth: 1000 * statistics.median(seconds) for depth, seconds in times.items()}
