"""A deep queue, whose version is rolled back while a node is killed. It has a model and a pool of its own."""

import asyncio
import time
from collections import Counter

from tests.chaos.orders import DEEP_MODEL

PREFIX = "deep-"
DEPTH = 1500
"""More than one commit moves."""
_TAKEN = 50
"""A job that a sheep has taken stays on its version."""
_TO_MOVE, _TO_RUN = 30, 120
_AT_ONCE = 16


async def roll_back_deep_queue(client, record, fault, strike):
    """Version 2 takes half a second for a job, so it would not get far by itself. `strike` kills the node."""
    prefix = f"{PREFIX}{record.counts['deep queues rolled back']}-"
    for version in "12":
        while not await _deploy(client, version):
            pass

    async def submit(numbers):
        for number in numbers:
            await client.ask("POST", f"/v1/jobs?model={DEEP_MODEL}&id={prefix}{number}", [200, 202])

    numbers = iter(range(DEPTH))
    await asyncio.gather(*(submit(numbers) for _ in range(_AT_ONCE)))
    body = {"model": DEEP_MODEL, "version": "2"}
    rolling = asyncio.create_task(client.ask("POST", "/v1/rollbacks", [200, 409], json=body))
    await asyncio.sleep(0.05 * fault.choice)
    await asyncio.gather(strike(), rolling)
    record.counts["deep queues rolled back"] += 1

    if not await _at_most(client, _TAKEN, ":2&state=queued", _TO_MOVE):
        record.violate("rollback", f"the jobs {prefix}* are still queued for the version that was undone")
        return
    for _ in range(2):  # A job may change its state between the two lists.
        for state in ("queued", "running"):
            await _at_most(client, 0, f"&state={state}", _TO_RUN)
    states = Counter()
    async for job in client.listed(f"&model={DEEP_MODEL}"):
        if job["id"].startswith(prefix):
            states[job["state"]] += 1
    if states != {"done": DEPTH}:
        record.violate("rollback", f"the {DEPTH} jobs {prefix}* ended as {dict(states)}")


async def _deploy(client, version):
    body = {"model": DEEP_MODEL, "version": version}
    return (await client.ask("POST", "/v1/deployments", [200, 202, 422], json=body)).status == 200


async def _at_most(client, count, query, seconds):
    deadline = time.monotonic() + seconds
    path = f"/v1/jobs?limit={count + 1}&model={DEEP_MODEL}{query}"
    while len((await client.ask("GET", path, [200])).json()["jobs"]) > count:
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.25)
    return True
