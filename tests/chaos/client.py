"""HTTP as a careful caller speaks it: to any node that is up, and again until the answer is clear."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
from yarl import URL


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    doubts: int
    """How many copies of the request went before, and got no clear answer."""

    def json(self):
        return json.loads(self.body)


class Refused(Exception):
    """The contract does not allow this reply. It is on record already."""


class Client:
    def __init__(self, session, nodes, record, random):
        self._session = session
        self._nodes = nodes
        self._record = record
        self._random = random

    @classmethod
    @asynccontextmanager
    async def open(cls, nodes, record, random):
        """Requests have no deadline: one that was given up could still take effect, at any later time."""
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as session:
            yield cls(session, nodes, record, random)

    async def ask(self, method, path, allowed, **body):
        doubts = 0
        while (reply := await self.ask_once(method, path, allowed, **body)) is None:
            await asyncio.sleep(min(0.05 * 2 ** min(doubts, 5), 1))
            doubts += 1
        return reply._replace(doubts=doubts) if doubts else reply

    async def ask_gateway(self, path, body):
        """None if the reply was lost. Its errors have another shape than the rest."""
        reply = await self._send("POST", path, data=body, headers={"Content-Type": "application/json"})
        if not reply or reply.status != 200:
            await asyncio.sleep(0.5)
        return reply

    async def ask_once(self, method, path, allowed, **body):
        """None if the reply was lost, or was a 503."""
        if not (reply := await self._send(method, path, **body)):
            self._record.counts["resent after a lost reply"] += 1
            return None
        well_formed = reply.status < 400 or reply.headers["Content-Type"].startswith(
            "application/problem+json"
        )
        if well_formed and reply.status in allowed:
            return reply
        if well_formed and reply.status == 503 and "Retry-After" in reply.headers:
            self._record.counts["resent after a 503"] += 1
            return None
        self._record.violate("status", f"{method} {path} gave {reply.status}: {reply.body[:400]}")
        raise Refused

    async def _send(self, method, path, **body):
        while not (urls := [node.url for node in self._nodes if node.url]):
            await asyncio.sleep(0.1)
        url = URL(self._random.choice(urls) + path, encoded=True)
        try:
            async with self._session.request(method, url, **body) as response:
                return Reply(response.status, response.headers, await response.read(), 0)
        except aiohttp.ClientError:
            return None

    async def listed(self, query=""):
        """Every job's document, a page at a time."""
        cursor = ""
        while cursor is not None:
            page = (await self.ask("GET", f"/v1/jobs?limit=1000&cursor={cursor}{query}", [200])).json()
            for document in page["jobs"]:
                yield document
            cursor = page["next"]
