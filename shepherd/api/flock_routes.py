"""The routes of sheep, health and reload."""

from aiohttp import web

from shepherd.api.documents import sheep_document
from shepherd.api.downloads import send_log
from shepherd.api.query import integer, read_query
from shepherd.service.operations import Operations


class FlockRoutes:
    def __init__(self, operations: Operations) -> None:
        self._operations = operations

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
        return await self._set_draining(request, True)

    async def resume(self, request: web.Request) -> web.Response:
        return await self._set_draining(request, False)

    async def logs(self, request: web.Request) -> web.Response:
        tail = integer(read_query(request, ["tail"]), "tail", 0, 100_000)
        return send_log(await self._operations.sheep_log(request.match_info["id"]), tail)

    async def reload(self, request: web.Request) -> web.Response:
        read_query(request)
        return web.json_response({"status": "reloaded", "needs_restart": await self._operations.reload()})

    async def alive(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "alive"})

    async def ready(self, request: web.Request) -> web.Response:
        await self._operations.check()
        warnings = self._operations.warnings()
        return web.json_response({"status": "ready", **({"warnings": warnings} if warnings else {})})

    async def _set_draining(self, request: web.Request, draining: bool) -> web.Response:
        read_query(request)
        sheep = await self._operations.drain(request.match_info["id"], draining)
        return web.json_response(sheep_document(sheep))
