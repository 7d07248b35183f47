"""The routes of sheep, health and reload."""

import asyncio

from aiohttp import web

from shepherd.api.documents import sheep_document
from shepherd.api.downloads import send_log
from shepherd.api.query import integer, read_query
from shepherd.errors import Unavailable
from shepherd.service.operations import Operations


class FlockRoutes:
    def __init__(self, operations: Operations) -> None:
        self._operations = operations
        self._checking = asyncio.Lock()
        self._checks = 0
        self._outage: Unavailable | None = None

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/sheep", self.sheep),
            web.post("/v1/sheep/{id}/drain", self.drain),
            web.post("/v1/sheep/{id}/resume", self.resume),
            web.get("/v1/sheep/{id}/logs", self.logs),
            web.post("/v1/reload", self.reload),
            web.get("/healthz", self.alive),
            web.get("/readyz", self.ready),
        ]

    async def sheep(self, request: web.Request) -> web.Response:
        read_query(request)
        return web.json_response({"sheep": [sheep_document(sheep) for sheep in self._operations.sheep()]})

    async def drain(self, request: web.Request) -> web.Response:
        read_query(request)
        return web.json_response(sheep_document(await self._operations.drain(request.match_info["id"], True)))

    async def resume(self, request: web.Request) -> web.Response:
        read_query(request)
        return web.json_response(
            sheep_document(await self._operations.drain(request.match_info["id"], False))
        )

    async def logs(self, request: web.Request) -> web.Response:
        tail = integer(read_query(request, ["tail"]), "tail", 0, 100_000)
        return send_log(await self._operations.sheep_log(request.match_info["id"]), tail)

    async def reload(self, request: web.Request) -> web.Response:
        read_query(request)
        return web.json_response({"status": "reloaded", "needs_restart": await self._operations.reload()})

    async def alive(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "alive"})

    async def ready(self, request: web.Request) -> web.Response:
        """Anyone may ask, so those who ask together share one check."""
        before = self._checks
        async with self._checking:
            if self._checks == before:
                try:
                    await self._operations.check()
                    self._outage = None
                except Unavailable as outage:
                    self._outage = outage
                self._checks += 1
        if self._outage:
            raise Unavailable(str(self._outage), code=self._outage.code)
        return web.json_response({"status": "ready"})
