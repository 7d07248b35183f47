"""One order's caller: submits, perhaps cancels or retries, and takes the result."""

import asyncio
import hashlib
from contextlib import suppress

from tests.chaos.client import Refused
from tests.chaos.record import FINAL, Answer, Sighting, Story
from tests.chaos.sequel import check_sequel, submit_sequel
from tests.chaos.speech import check_log, check_stream

_STATE_OF = {200: "done", 409: "cancelled", 422: "failed", 424: "failed"}
_RESULTS = [202, *_STATE_OF]
_WAIT = 600
"""So long that a waiter whom nobody wakes stalls the storm."""


class Caller:
    def __init__(self, client, record, order):
        self.story = record.stories[order.number] = Story(order)
        self._client = client
        self._record = record
        self._order = order

    async def run(self):
        order = self._order
        with suppress(Refused):
            if order.twice:
                await asyncio.gather(self.submit(), self.submit())
            elif order.predict:
                await self._predict()
            else:
                await self.submit()
            if order.sequel:
                await submit_sequel(self._client, self.story)
            await asyncio.gather(self._follow(), self._cancel_later())
            if await self.wait() != "done" and order.retry:
                await self._retry()
                await self.wait()
            if order.params.get("say"):
                await check_log(self._client, self._record, self.story.sightings[-1])
            if order.sequel:
                await check_sequel(self._client, self._record, self.story)

    async def submit(self):
        allowed = [200, 202] if self._order.own_id else [202]
        reply = await self._send("/v1/jobs?", allowed)
        self.story.creations += reply.status == 202
        self._see(Sighting.of(reply.json()))

    async def cancel(self):
        story = self.story
        reply = await self._client.ask("POST", f"/v1/jobs/{story.job}/cancel", [200, 409])
        story.cancel, story.cancelled_at = Answer(reply.status, reply.doubts > 0), len(story.sightings)
        self._record.counts[f"cancels answered {reply.status}"] += 1
        if reply.status == 409:  # Then it is final already, and not only in the end.
            reply = await self._client.ask("GET", f"/v1/jobs/{story.job}", [200])
        self._see(Sighting.of(reply.json()))

    async def wait(self):
        """Until the job is final, and its result has been seen."""
        while (last := self.story.sightings[-1]).state not in FINAL or (
            last.state == "done" and not last.nonce
        ):
            self._see(await fetch_result(self._client, self._record, self._order, last.job, _WAIT))
            if self.story.sightings[-1].state not in FINAL:
                await asyncio.sleep(0.05)  # A stopping node keeps nobody waiting.
        return last.state

    async def _cancel_later(self):
        if self._order.cancel_after is not None:
            await asyncio.sleep(self._order.cancel_after)
            await self.cancel()

    async def _follow(self):
        if self._order.stream and self.story.sightings[-1].state not in FINAL:
            reply = await self._client.ask("GET", f"/v1/jobs/{self.story.job}/events", [200])
            if sighting := await check_stream(self._client, self._record, reply.body):
                self._record.glimpses.append((self._order.number, sighting))

    async def _predict(self):
        if self._order.stream:
            reply = await self._send("/v1/predict?stream=1&", [200])
            if not (sighting := await check_stream(self._client, self._record, reply.body)):
                raise Refused
            self._see(sighting)
            return
        reply = await self._send(f"/v1/predict?wait={_WAIT}&", _RESULTS)
        self._see(await _read_result(self._client, self._record, self._order, reply))

    async def _retry(self):
        story = self.story
        reply = await self._client.ask("POST", f"/v1/jobs/{story.job}/retry", [200, 409])
        story.retry, story.retried_at = Answer(reply.status, reply.doubts > 0), len(story.sightings)
        self._record.counts[f"retries answered {reply.status}"] += 1
        if reply.status == 409:
            reply = await self._client.ask("GET", f"/v1/jobs/{story.job}", [200])
        self._see(Sighting.of(reply.json()))

    async def _send(self, route, allowed):
        reply = await self._client.ask("POST", route + self._order.query, allowed, data=self._order.body)
        self.story.doubts += reply.doubts
        return reply

    def _see(self, sighting):
        self.story.job = sighting.job
        self.story.sightings.append(sighting)


async def fetch_result(client, record, order, job_id, wait=0):
    reply = await client.ask("GET", f"/v1/jobs/{job_id}/result?wait={wait}", _RESULTS)
    return await _read_result(client, record, order, reply)


async def _read_result(client, record, order, reply):
    """A result is checked here against its input and its other files, so that no bytes need be kept."""
    if reply.status == 202:
        return Sighting.of(reply.json())
    if reply.status != 200:
        document = reply.json().get("job")
        if document is None or document["state"] != _STATE_OF[reply.status]:
            record.violate("status", f"{order} got {reply.status}: {reply.body[:400]}")
            raise Refused
        return Sighting.of(document)

    job_id, target = reply.headers["Shepherd-Job"], reply.headers["Shepherd-Model"]
    expected = {"job": job_id, "target": target, "input": hashlib.sha256(order.body).hexdigest()}
    try:
        statement = reply.json()
    except ValueError:
        statement = {}
    length = max(len(reply.body.rstrip()), order.params.get("size", 0))
    if not expected.items() <= statement.items() or len(reply.body) != length:
        record.violate("result", f"{job_id}: {len(reply.body)} bytes, {reply.body[:300]}, for {expected}")
        raise Refused

    nonce = statement["nonce"]
    for name, size in order.files.items():
        content = (await client.ask("GET", f"/v1/jobs/{job_id}/outputs/{name}", [200])).body
        if content != f"{nonce} {name}\n".encode().ljust(size, nonce[0].encode()):
            record.violate("result", f"{job_id}: {name} is not whole or not of run {nonce}: {content[:60]}")
    return Sighting(job_id, "done", target, statement["attempt"], size=len(reply.body), nonce=nonce)
