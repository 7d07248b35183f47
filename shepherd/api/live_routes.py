"""The routes that look into a job while it runs: its log, its events, and a task's graphs and `out/`."""

import codecs
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from aiohttp import web

from shepherd.api.access import CALLER
from shepherd.api.query import flag, integer, job_id, read_query
from shepherd.api.replies import send_events, send_file, send_stream
from shepherd.jobs import Job
from shepherd.names import check_file_name
from shepherd.service import Service

_CHANGING = {"Cache-Control": "no-store"}


class LiveRoutes:
    def __init__(self, service: Service) -> None:
        self._jobs = service.jobs
        self._following = service.following
        self._tasks = service.tasks

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/jobs/{id}/logs", self.logs),
            web.get("/v1/jobs/{id}/events", self.events),
            web.get("/v1/jobs/{id}/graphs", self.graphs),
            web.get("/v1/jobs/{id}/out", self.out),
            web.get(r"/v1/jobs/{id}/out/{name:[\s\S]+}", self.file),
        ]

    async def logs(self, request: web.Request) -> web.StreamResponse:
        query = read_query(request, ["tail", "follow"])
        tail, follow = integer(query, "tail", 0, 100_000), flag(query, "follow")
        job = await self._jobs.get(job_id(request), files=False, owner=request[CALLER].sees)
        pieces = self._following.follow_log(job, tail) if follow else self._following.log(job, tail)
        return await send_stream(request, "text/plain; charset=utf-8", _as_text(pieces))

    async def events(self, request: web.Request) -> web.StreamResponse:
        events = self._following.events(await self._job(request), request.headers.get("Last-Event-ID", ""))
        return await send_events(request, events)

    async def graphs(self, request: web.Request) -> web.Response:
        content, note = await self._tasks.graphs(await self._job(request))
        headers = {**_CHANGING, **({"Shepherd-Note": note} if note else {})}
        return web.Response(body=content, content_type="application/json", headers=headers)

    async def out(self, request: web.Request) -> web.Response:
        run, files = await self._tasks.out(await self._job(request))
        listed = [{"name": name, "size": size} for name, size in files]
        return web.json_response({"run": run, "files": listed}, headers=_CHANGING)

    async def file(self, request: web.Request) -> web.StreamResponse:
        name = check_file_name(request.match_info["name"])
        job, file = await self._tasks.file(await self._job(request), name)
        return await send_file(request, file, partial(self._tasks.read, job), _CHANGING)

    async def _job(self, request: web.Request) -> Job:
        read_query(request)
        return await self._jobs.get(job_id(request), files=False, owner=request[CALLER].sees)


async def _as_text(pieces: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    async with aclosing(pieces):
        async for piece in pieces:
            yield decoder.decode(piece).encode()
    yield decoder.decode(b"", final=True).encode()
