"""The route that has a node copy images to its fallback registry."""

from aiohttp import web

from shepherd.api.downloads import send_stream
from shepherd.api.live_routes import as_event_stream
from shepherd.api.query import read_query
from shepherd.service.mirrors import Mirrors


class MirrorRoutes:
    def __init__(self, mirrors: Mirrors) -> None:
        self._mirrors = mirrors

    def table(self) -> list[web.RouteDef]:
        return [web.post("/v1/mirrors", self.mirror)]

    async def mirror(self, request: web.Request) -> web.StreamResponse:
        listed = read_query(request, ["versions"]).get("versions")
        versions = [] if listed is None else listed.split(",")
        return await send_stream(request, "text/event-stream", as_event_stream(self._mirrors.copy(versions)))
