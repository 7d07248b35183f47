from aiohttp import web

from shepherd.service import Service


class ClassicRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service

    def table(self) -> list[web.RouteDef]:
        return []
