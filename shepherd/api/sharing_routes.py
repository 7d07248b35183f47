"""The routes that govern a shared pool: who has used it, what to stop, and what takes its space."""

from aiohttp import web

from shepherd.api.access import CALLER
from shepherd.api.query import owner_name, read_query, span
from shepherd.api.schemas import CancellationBody, PruningBody, read_json
from shepherd.errors import Malformed
from shepherd.names import check_model, quoted
from shepherd.service import Filters, Service
from shepherd.service.usage import BY


class SharingRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/usage", self.usage),
            web.post("/v1/cancellations", self.cancel),
            web.get("/v1/disk", self.disk),
            web.post("/v1/prunings", self.prune),
        ]

    async def usage(self, request: web.Request) -> web.Response:
        query, sees = read_query(request, ["since", "until", "by", "owner", "model"]), request[CALLER].sees
        by = list(dict.fromkeys(word.strip() for word in (query.get("by") or "owner,model").split(",")))
        if unknown := [word for word in by if word not in BY]:
            raise Malformed(f"`by` takes {', '.join(BY)}, joined by commas, and not {quoted(unknown[0])}.")
        owner, model = owner_name(query) or sees, check_model(query["model"]) if query.get("model") else None
        since, until = span(query)
        rows = (
            await self._service.usage.report(since, until, by, owner, model) if sees in (None, owner) else []
        )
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
