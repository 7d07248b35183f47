"""The gateway's routes that make no job: which models there are, and whether the node is well."""

from aiohttp import web

from shepherd import __version__
from shepherd.api.access import CALLER
from shepherd.api.query import read_query
from shepherd.api.version_routes import alias_shares
from shepherd.documents import Document
from shepherd.service import Service
from shepherd.service.operations import ModelStatus

PAGING = ("limit", "after_id", "before_id", "beta")
"""Anthropic's client may send these. There is only one page."""


class ListingRoutes:
    def __init__(self, service: Service) -> None:
        self._gateway = service.gateway
        self._operations = service.operations

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/models", self.models),
            web.get(r"/v1/models/{name:[\s\S]+}", self.model),
            web.get("/v2", self.server),
            web.get("/v2/health/live", self.live),
            web.get("/v2/health/ready", self.ready),
        ]

    async def models(self, request: web.Request) -> web.Response:
        read_query(request, PAGING)
        caller = request[CALLER].name
        models = [
            each for each in await self._operations.models() if self._gateway.may_use(caller, each.name)
        ]
        return web.json_response(
            {
                "models": [_document(model) for model in models],
                "object": "list",
                "data": [_entry(model.name) for model in models if _can_run(model)],
                "has_more": False,
            }
        )

    async def model(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        target = await self._gateway.look_up(name, request[CALLER].name)
        return web.json_response({**_entry(name), "version": target.version})

    async def server(self, request: web.Request) -> web.Response:
        return web.json_response(
            {"name": "shepherd", "version": __version__, "extensions": ["binary_tensor_data"]}
        )

    async def live(self, request: web.Request) -> web.Response:
        return web.json_response({"live": True})

    async def ready(self, request: web.Request) -> web.Response:
        await self._operations.check()
        return web.json_response({"ready": True})


def _can_run(model: ModelStatus) -> bool:
    """One that has been removed keeps its aliases and its queue, but no client should offer it."""
    return bool(model.versions) or any(alias.stable.digest for alias in model.aliases.values())


def _document(model: ModelStatus) -> Document:
    return {
        "name": model.name,
        "versions": model.versions,
        "aliases": {name: alias_shares(alias) for name, alias in model.aliases.items()},
        "queued": model.queued,
    }


def _entry(name: str) -> Document:
    """With OpenAI's fields and Anthropic's. Both take the epoch for a date that is not known."""
    openai = {"id": name, "object": "model", "created": 0, "owned_by": "shepherd"}
    return {**openai, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
