"""After the storm: reads the final state from a restarted node, and has it checked."""

import asyncio
import signal
import time
from contextlib import suppress

from tests.chaos import leftovers, rollback, sequel
from tests.chaos.caller import fetch_result
from tests.chaos.checker import Outcome, check
from tests.chaos.client import Refused
from tests.chaos.faults import end_node
from tests.chaos.groups import audit_bulk
from tests.chaos.orders import UNORDERED
from tests.chaos.traffic import STALLED_AFTER

_SAMPLE = 3000
_AT_ONCE = 16


async def audit(cluster, client, record, faults, random):
    """Return every job's outcome. The nodes are left stopped."""
    await _drain(client)
    await _stop_nodes(cluster, record)
    await asyncio.to_thread(cluster.nodes[0].start)

    outcomes, runs = (
        {},
        {
            job: runs
            for job, runs in cluster.runs().items()
            if not job.startswith((sequel.PREFIX, rollback.PREFIX))
        },
    )
    items = [job["id"] async for job in client.listed("&items=1&files=0")]
    runs_of_items = {job: runs.pop(job, ()) for job in items}
    record.counts["jobs in the ledger at the end"] = len(items)
    await _for_each(record.bulks, lambda bulk: audit_bulk(client, record, bulk, runs_of_items))
    async for document in client.listed("&items=0"):
        record.counts["jobs in the ledger at the end"] += 1
        if document["model"] in UNORDERED:
            runs.pop(document["id"], None)
            continue
        if document["id"] in outcomes:
            record.violate("duplicate", f"{document['id']} is listed twice")
        outcomes[document["id"]] = Outcome.of(document)

    async def fetch_again(outcome):
        order = record.stories[outcome.order].order
        record.glimpses.append((order.number, await fetch_result(client, record, order, outcome.final.job)))
        record.counts["results fetched again at the end"] += 1

    await _for_each(_worth_fetching(record, outcomes, runs, random), fetch_again)
    for rule, detail in check(record, outcomes, runs, faults, len(cluster.nodes)):
        record.violate(rule, detail)
    ran_to_an_end = sum(outcome.final.state in ("done", "failed") for outcome in outcomes.values())
    record.counts["runs that did not count"] = sum(map(len, runs.values())) - ran_to_an_end

    stored = [job for job, outcome in outcomes.items() if record.stories[outcome.order].order.stored]
    record.counts["jobs with stored files"] = len(stored)
    await _for_each(stored, lambda job: client.ask("DELETE", f"/v1/jobs/{job}", [204]))
    await _stop_nodes(cluster, record)
    for name in await leftovers.in_bucket(cluster, record):
        record.violate("leftover", f"object {name}")
    return outcomes


async def _drain(client):
    """Nobody waits for the jobs whose replies were lost."""
    deadline = time.monotonic() + STALLED_AFTER
    calm = 0
    while calm < 2 and time.monotonic() < deadline:  # A job may change its state between the two lists.
        busy = [job for state in ("queued", "running") async for job in client.listed(f"&state={state}")]
        calm = 0 if busy else calm + 1
        await asyncio.sleep(0.1)


async def _stop_nodes(cluster, record):
    running = [node for node in cluster.nodes if node.url]
    await asyncio.gather(*(asyncio.to_thread(end_node, node, signal.SIGTERM, record) for node in running))
    for thing in await asyncio.to_thread(leftovers.on_machine, cluster):
        record.violate("leftover", thing)


def _worth_fetching(record, outcomes, runs, random):
    """A job that ran once has only one result to show, so a sample of those that were seen is enough."""
    seen = {each.job for story in record.stories.values() for each in story.sightings if each.nonce}
    needed, others = [], []
    for job, outcome in outcomes.items():
        if outcome.final.state == "done":
            plain = job in seen and len(runs.get(job, ())) == 1
            (others if plain else needed).append(outcome)
    return needed + random.sample(others, min(_SAMPLE, len(others) // 4))


async def _for_each(items, action):
    async def work(queue):
        for item in queue:
            with suppress(Refused):
                await action(item)

    queue = iter(items)
    await asyncio.gather(*(work(queue) for _ in range(_AT_ONCE)))
