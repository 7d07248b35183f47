"""The dashboard's files, and the two routes that exist for it."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from aiohttp import hdrs, web

from shepherd import __version__
from shepherd.api.access import CALLER
from shepherd.api.query import read_query
from shepherd.errors import Malformed
from shepherd.names import quoted
from shepherd.service import Service
from shepherd.service.activity import WINDOWS

FOLDER = Path(__file__).with_name("dashboard")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' blob: data:",
    "media-src blob:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # With no policy allowed, the browser refuses `innerHTML` itself.
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # So that old and new modules never meet after an upgrade.
}


class _File(NamedTuple):
    content: bytes
    content_type: str
    tag: str


class DashboardRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._files = {path.name: _read(path) for path in FOLDER.iterdir() if path.suffix in _TYPES}
        self._page = self._files.pop("index.html")

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/", self.page),
            web.get("/dashboard/{name}", self.file),
            web.get("/v1/whoami", self.whoami),
            web.get("/v1/activity", self.activity),
        ]

    async def page(self, request: web.Request) -> web.Response:
        return _send(request, self._page)

    async def file(self, request: web.Request) -> web.Response:
        if (file := self._files.get(request.match_info["name"])) is None:
            raise web.HTTPNotFound
        return _send(request, file)

    async def whoami(self, request: web.Request) -> web.Response:
        read_query(request)
        caller, node = request[CALLER], self._service.operations.settings().node
        return web.json_response(
            {"name": caller.name, "role": caller.role, "node": node, "version": __version__}
        )

    async def activity(self, request: web.Request) -> web.Response:
        window, choices = read_query(request, ["window"]).get("window", "300"), [*map(str, WINDOWS)]
        if window not in choices:
            raise Malformed(f"`window` must be one of {', '.join(choices)} (seconds), not {quoted(window)}.")
        return web.json_response(await self._service.activity.report(int(window)))


def _read(path: Path) -> _File:
    content = path.read_bytes()
    return _File(content, _TYPES[path.suffix], hashlib.sha256(content).hexdigest()[:16])


def _send(request: web.Request, file: _File) -> web.Response:
    headers = {**_HEADERS, hdrs.ETAG: f'"{file.tag}"'}
    if any(known.value == file.tag for known in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    return web.Response(body=file.content, content_type=file.content_type, charset="utf-8", headers=headers)
