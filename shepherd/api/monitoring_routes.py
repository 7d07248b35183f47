"""The routes that other programs read: metrics for Prometheus, and the API's description."""

from aiohttp import web

from shepherd.api.openapi import document
from shepherd.api.query import read_query
from shepherd.service import Service
from shepherd.service.exposition import CONTENT_TYPE


class MonitoringRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service

    def table(self) -> list[web.RouteDef]:
        return [web.get("/metrics", self.metrics), web.get("/openapi.json", self.openapi)]

    async def metrics(self, request: web.Request) -> web.Response:
        read_query(request)
        text = await self._service.metrics.scrape(self._service.operations)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE})

    async def openapi(self, request: web.Request) -> web.Response:
        return web.Response(body=document(), content_type="application/json")
