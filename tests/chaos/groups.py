"""Groups in the storm: whatever strikes, each item is in the results once, and the counts are true."""

import asyncio
import hashlib
import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from tests.chaos.client import Refused
from tests.chaos.orders import FAILURE_OF, INLINE_BELOW, MODEL, TARGETS, pick

_SIZES = {5: 2, 40: 2, 300: 4, 700: 2, 2600: 1}
"""The last is more than a group keeps in the queue."""
_MOST_ADDED = 40
_LARGE = 70_000
_ACTS = {None: 97, "fail": 1, "reject": 2}


@dataclass
class Bulk:
    """What one group's caller sends and does, and all that it saw."""

    id: str
    model: str
    items: list[dict]
    one_by_one: bool = False
    cancel_at: int | None = None
    """Once so many items are final."""
    retry: bool = False
    documents: list[dict] = field(default_factory=list)
    shown: dict[str, set[str]] = field(default_factory=dict)
    """By name: each different result that was shown for an item that was done."""

    def see(self, results):
        for result in results:
            if result["state"] == "done":
                self.shown.setdefault(result["name"], set()).add(json.dumps(result))


def make_bulk(random, number, most):
    size = min(pick(random, _SIZES), most)
    bulk = Bulk(f"group-{number}", random.choice([MODEL, MODEL, *TARGETS]), [], retry=random.random() < 0.6)
    bulk.one_by_one = size <= _MOST_ADDED and random.random() < 0.5
    bulk.cancel_at = random.randrange(size) if random.random() < 0.4 else None
    for position in range(size):
        params = {"text": True, "act": pick(random, _ACTS), "size": INLINE_BELOW * (random.random() < 0.02)}
        length = _LARGE * (size <= _MOST_ADDED and random.random() < 0.1)
        text = f"{bulk.id} item {position}".ljust(length, ".")
        bulk.items.append({"name": f"part/{position}", "input": text, "params": params})
    return bulk


async def run_bulk(client, record, bulk, progressed):
    """`progressed` is called whenever more of its items have ended."""
    record.bulks.append(bulk)
    path = f"/v1/groups/{bulk.id}"

    async def ask(method, route, allowed=(200,), **body):
        reply = await client.ask(method, route, allowed, **body)
        if reply.status != 409:
            bulk.documents.append(reply.json())

    async def follow(until=float("inf")):
        while (last := bulk.documents[-1])["state"] == "running" and _ended(last) < until:
            await asyncio.sleep(0.02)  # A stopping node keeps nobody waiting.
            await ask("GET", f"{path}?wait={0.05 if until < len(bulk.items) else 2}")
            if _ended(bulk.documents[-1]) != _ended(last):
                progressed()
        bulk.see(await _results(client, bulk))

    with suppress(Refused):
        submission = f"/v1/groups?id={bulk.id}&model={bulk.model}"
        if bulk.one_by_one:
            await ask("POST", f"{submission}&open=1", [200, 202])
            for item in bulk.items:
                query = {"group": bulk.id, "name": item["name"], "params": json.dumps(item["params"])}
                await client.ask("POST", "/v1/jobs", [200, 202], params=query, data=item["input"])
            await ask("POST", f"{path}/close")
        else:
            await ask("POST", submission, [200, 202], data="\n".join(map(json.dumps, bulk.items)))
        if bulk.cancel_at is not None:
            await follow(bulk.cancel_at)
            await ask("POST", f"{path}/cancel", [200, 409])
            record.counts["items that a group's cancel reached"] += bulk.documents[-1]["counts"]["cancelled"]
        await follow()
        if bulk.retry:
            await ask("POST", f"{path}/retry")
            await follow()
        record.counts[f"groups that ended as {bulk.documents[-1]['state']}"] += 1
        record.counts["items of groups"] += len(bulk.items)


async def audit_bulk(client, record, bulk, runs):
    """Have it checked as a restarted node shows it, and delete it."""
    final = (await client.ask("GET", f"/v1/groups/{bulk.id}", [200])).json()
    jobs = [job async for job in client.listed(f"&group={bulk.id}&files=0")]
    for rule, detail in check_bulk(bulk, final, await _results(client, bulk), jobs, runs):
        record.violate(rule, f"{bulk.id}: {detail}")
    await client.ask("DELETE", f"/v1/groups/{bulk.id}", [204, 409])


def check_bulk(bulk, final, results, jobs, runs):
    """Yield a rule's name and a detail for each violation. It does no I/O."""
    if [result["name"] for result in results] != [item["name"] for item in bulk.items]:
        yield (
            "items",
            f"its {len(results)} results are not its {len(bulk.items)} items, each once and in order",
        )
        return
    made = [(result["name"], result["job"], result["state"]) for result in results if result["job"]]
    if made != [(job["name"], job["id"], job["state"]) for job in reversed(jobs)]:
        yield "items", f"its {len(jobs)} jobs are not the {len(made)} that its results name"
    if Counter(final["counts"]) != Counter(result["state"] for result in results):
        yield "counts", f"its results are not as {final} counts them"
    if final != bulk.documents[-1] or final["state"] == "running":
        yield "changed", f"it ended as {bulk.documents[-1]}, and is now {final}"
    yield from _check_counts(bulk)
    if len(final["models"]) != 1:
        yield "version", f"it ran on {final['models']}"
    bulk.see(results)
    for item, result in zip(bulk.items, results, strict=True):
        if len(bulk.shown.get(item["name"], ())) > (result["state"] == "done"):
            yield "changed", f"{bulk.shown[item['name']]} was shown, and it ended as {result}"
        yield from _check_item(bulk, item, result, final["models"][0], runs)


def _check_counts(bulk):
    done = 0
    for document in bulk.documents:
        counts = document["counts"]
        adds_up = document["total"] is None or sum(counts.values()) == document["total"] == len(bulk.items)
        unfinished = document["state"] != "running" and counts["queued"] + counts["running"]
        if not adds_up or unfinished or min(counts.values()) < 0 or counts["done"] < done:
            yield "counts", f"{document} was shown, after {done} were done"
        done = counts["done"]


def _check_item(bulk, item, result, target, runs):
    if result["state"] == "cancelled":
        if bulk.cancel_at is None or bulk.retry:
            yield "cause", f"nobody cancelled {result}"
    elif (result["error"] and result["error"]["kind"]) != FAILURE_OF.get(item["params"]["act"]):
        yield "cause", f"{item['params']} ended as {result}"
    elif result["state"] == "done":
        statement, digest = json.loads(result["output"] or "{}"), hashlib.sha256(item["input"].encode())
        expected = {"job": result["job"], "target": target, "input": digest.hexdigest()}
        if not expected.items() <= statement.items() or statement["nonce"] not in runs.get(result["job"], ()):
            yield "result", f"{result} is not of a run of {expected}"


def _ended(document):
    return sum(document["counts"][state] for state in ("done", "failed", "cancelled"))


async def _results(client, bulk):
    reply = await client.ask("GET", f"/v1/groups/{bulk.id}/results", [200])
    return [json.loads(line) for line in reply.body.splitlines()]
