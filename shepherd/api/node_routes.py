"""The routes of the node itself: its sheep, its health and metrics, who uses it, and what takes its space."""

from aiohttp import web

from shepherd.api.access import CALLER
from shepherd.api.openapi import document
from shepherd.api.query import integer, owner_name, read_query, span
from shepherd.api.replies import INERT
from shepherd.api.schemas import CancellationBody, PruningBody, read_json
from shepherd.documents import Document
from shepherd.errors import Malformed
from shepherd.names import check_model, quoted
from shepherd.service import Filters, Service
from shepherd.service.metrics.exposition import CONTENT_TYPE
from shepherd.service.operations import BY, SheepStatus


class NodeRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._operations = service.operations

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/sheep", self.sheep),
            web.post("/v1/sheep/{id}/drain", self.drain),
            web.post("/v1/sheep/{id}/resume", self.resume),
            web.get("/v1/sheep/{id}/logs", self.logs),
            web.post("/v1/reload", self.reload),
            web.get("/healthz", self.alive),
            web.get("/readyz", self.ready),
            web.get("/metrics", self.metrics),
            web.get("/openapi.json", self.openapi),
            web.get("/v1/usage", self.usage),
            web.post("/v1/cancellations", self.cancel),
            web.get("/v1/disk", self.disk),
            web.post("/v1/prunings", self.prune),
        ]

    async def sheep(self, request: web.Request) -> web.Response:
        read_query(request)
        return web.json_response({"sheep": [_sheep_document(sheep) for sheep in self._operations.sheep()]})

    async def drain(self, request: web.Request) -> web.Response:
        return await self._set_draining(request, True)

    async def resume(self, request: web.Request) -> web.Response:
        return await self._set_draining(request, False)

    async def logs(self, request: web.Request) -> web.Response:
        tail = integer(read_query(request, ["tail"]), "tail", 0, 100_000)
        log = await self._operations.sheep_log(request.match_info["id"], tail)
        return web.Response(text=log.decode(errors="replace"), headers=INERT)

    async def reload(self, request: web.Request) -> web.Response:
        read_query(request)
        return web.json_response({"status": "reloaded", "needs_restart": await self._operations.reload()})

    async def alive(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "alive"})

    async def ready(self, request: web.Request) -> web.Response:
        await self._operations.check()
        warnings = self._operations.warnings()
        return web.json_response({"status": "ready", **({"warnings": warnings} if warnings else {})})

    async def metrics(self, request: web.Request) -> web.Response:
        read_query(request)
        text = await self._service.metrics.scrape()
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE})

    async def openapi(self, request: web.Request) -> web.Response:
        return web.Response(body=document(), content_type="application/json")

    async def usage(self, request: web.Request) -> web.Response:
        query, sees = read_query(request, ["since", "until", "by", "owner", "model"]), request[CALLER].sees
        by = list(dict.fromkeys(word.strip() for word in (query.get("by") or "owner,model").split(",")))
        if unknown := [word for word in by if word not in BY]:
            raise Malformed(f"`by` takes {', '.join(BY)}, joined by commas, and not {quoted(unknown[0])}.")
        owner, model = owner_name(query) or sees, check_model(query["model"]) if query.get("model") else None
        since, until = span(query)
        rows = await self._operations.usage(since, until, by, owner, model) if sees in (None, owner) else []
        return web.json_response({"usage": rows})

    async def cancel(self, request: web.Request) -> web.Response:
        read_query(request)
        body, controls = await read_json(request, CancellationBody), request[CALLER].controls
        if body["owner"] is None and body["model"] is None:
            raise Malformed("Say whose jobs to cancel, or which model's: give `owner`, `model` or both.")
        owner, (model, _, version) = body["owner"] or controls, (body["model"] or "").partition(":")
        if controls not in (None, owner):
            return web.json_response({"jobs": 0, "groups": 0})
        filters = Filters(model=model or None, version=version or None, owner=owner)
        return web.json_response(await self._service.jobs.cancel_all(filters))

    async def disk(self, request: web.Request) -> web.Response:
        read_query(request)
        return web.json_response(await self._service.disk.report())

    async def prune(self, request: web.Request) -> web.Response:
        read_query(request)
        return web.json_response(await self._service.disk.prune(**await read_json(request, PruningBody)))

    async def _set_draining(self, request: web.Request, draining: bool) -> web.Response:
        read_query(request)
        sheep = await self._operations.drain(request.match_info["id"], draining)
        return web.json_response(_sheep_document(sheep))


def _sheep_document(sheep: SheepStatus) -> Document:
    view = sheep.view
    return {
        "id": view.id,
        "node": sheep.node,
        "pool": sheep.pool,
        "gpus": sheep.gpus,
        "state": view.state,
        "model": view.target and str(view.target),
        "parked": [str(target) for target in view.parked],
        "loads": sheep.loads,
    }
