"""The connections to one server: for its jobs, and for asking how it is."""

import asyncio
import time
from contextlib import suppress
from enum import Enum, auto
from types import SimpleNamespace
from typing import Any, NamedTuple

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from shepherd.config.servers import HttpSettings
from shepherd.sheep.runners.http.answer import excerpt, holds, read_start
from shepherd.sheep.runners.http.request import Request

BROKEN = (aiohttp.ClientError, HttpProcessingError)
"""What a connection raises when it breaks, or brings no HTTP."""

_KEPT_ALIVE = 1.5
"""Servers close an idle connection after 2 to 5 s."""
_STALE_WITHIN = 2.0
"""A connection that was closed before a request went out says so at once."""
_TO_ANSWER = 5.0
_RELAY_CLOSES, _DEATH_SHOWS = 1.0, 0.02


class Health(Enum):
    READY = auto()
    UNREADY = auto()
    SILENT = auto()
    BROKEN = auto()
    """It will never be ready."""


class Verdict(NamedTuple):
    health: Health
    finding: str = ""
    quote: str = ""
    """The server's own words."""

    @property
    def evidence(self) -> str:
        return f"{self.finding}: {self.quote}" if self.quote else f"{self.finding}."


class Connections:
    """They use no proxy, follow no redirect, and keep no cookie."""

    def __init__(self, address: str, http: HttpSettings, *, relayed: bool) -> None:
        self._origin = URL(f"http://{address}")
        self._http = http
        self._relayed = relayed
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_note_reuse)
        self._kept = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEPT_ALIVE), [tracing])
        self._fresh = _session(aiohttp.TCPConnector(limit=0, force_close=True), [])

    async def send(self, request: Request) -> aiohttp.ClientResponse:
        """Return at the answer's head. If a kept connection turns out stale, a new one is tried."""
        reused: list[bool] = []
        began = time.monotonic()
        try:
            return await self._send(self._kept, request, reused)
        except aiohttp.ClientConnectionError:
            if not reused or time.monotonic() - began > _STALE_WITHIN:
                raise
        return await self._send(self._fresh, request)

    async def order(self, path: str) -> str | None:
        """Post to `sleep` or `wake`, and say what went wrong. Some servers insist on a JSON object."""
        try:
            status, body = await self._ask(
                Request("POST", path, {"content-type": "application/json"}, [b"{}"])
            )
        except BROKEN as error:
            return f"POST {path} got no answer: {cause(error)}"
        return None if 200 <= status < 300 else f"POST {path} answered {status}: {excerpt(body)}"

    async def probe(self) -> Verdict:
        http = self._http
        if http.ready is None:
            return (
                Verdict(Health.READY)
                if await self._accepts(_RELAY_CLOSES if self._relayed else 0)
                else self._deaf()
            )
        try:
            async with asyncio.timeout(_TO_ANSWER):
                status, body = await self._ask(Request("GET", http.ready, {}, []))
        except TimeoutError:
            return Verdict(Health.SILENT, f"GET {http.ready} gets no answer")
        except BROKEN as error:
            if is_garbage(error):
                return Verdict(Health.BROKEN, f"The answer to GET {http.ready} is not HTTP", cause(error))
            return self._deaf()
        evidence = f"GET {http.ready} answers {status}", excerpt(body)
        if holds(http.broken_if, body):
            return Verdict(Health.BROKEN, *evidence)
        ready = 200 <= status < 300 and (not http.ready_if or holds(http.ready_if, body))
        return Verdict(Health.READY if ready else Health.UNREADY, *evidence)

    async def is_alive(self) -> bool:
        """One that is dying still accepts connections for a moment, and then drops them."""
        if self._http.ready is None:
            return await self._accepts(_DEATH_SHOWS)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RELAY_CLOSES):
                    await self._ask(Request("GET", self._http.ready, {}, []))
        except BROKEN:
            return False
        return True

    async def close(self) -> None:
        await self._kept.close()
        await self._fresh.close()

    async def _accepts(self, patience: float) -> bool:
        """Whether a connection is accepted, and then stays open for `patience` seconds."""
        try:
            async with asyncio.timeout(_TO_ANSWER):
                reader, writer = await asyncio.open_connection(self._origin.host, self._origin.port)
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(patience):
                        return bool(await reader.read(1))
                return True
            finally:
                writer.close()
        except OSError:
            return False

    def _deaf(self) -> Verdict:
        where = f"0.0.0.0:{self._http.port} (`port`)"
        if self._http.is_process:
            where = f"{self._origin.authority} (`{{host}}` and `{{port}}`)"
        return Verdict(Health.UNREADY, f"Nothing answers at {where}, where it has to listen")

    async def _ask(self, request: Request) -> tuple[int, bytes]:
        async with await self._send(self._fresh, request) as response:
            return response.status, await read_start(response)

    async def _send(
        self, session: aiohttp.ClientSession, request: Request, reused: Any = None
    ) -> aiohttp.ClientResponse:
        return await session.request(
            request.method,
            URL(f"{self._origin}{request.path}", encoded=True),
            headers=request.headers,
            data=request.body(),
            allow_redirects=False,
            trace_request_ctx=reused,
        )


def is_garbage(error: Exception) -> bool:
    return isinstance(error, aiohttp.ClientResponseError)


def cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientPayloadError):
        return "its answer was cut off."
    text = str(error.message) if isinstance(error, aiohttp.ClientResponseError) else str(error)
    return f"{' '.join(excerpt(text.encode(errors='replace')).split()).rstrip('.^ ')}."


def _session(connector: aiohttp.TCPConnector, tracing: list[aiohttp.TraceConfig]) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(),  # The job's timeout, or the load's, is the deadline.
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Accept-Encoding": "identity"},
        trace_configs=tracing,
    )


async def _note_reuse(_: aiohttp.ClientSession, context: SimpleNamespace, __: object) -> None:
    context.trace_request_ctx.append(True)
