"""Which routes are the classic ones, and their CORS."""

import re
from collections.abc import Callable

from aiohttp import hdrs, web

from shepherd.config.settings import Settings

_PATH = re.compile(r"/start-job|/status|/jobs/.*", re.DOTALL)
_HEADER_NAMES = re.compile(r"[A-Za-z0-9_, -]+")


def is_classic(request: web.Request) -> bool:
    return _PATH.fullmatch(request.path) is not None


def allow_any_origin(app: web.Application, settings: Callable[[], Settings]) -> None:
    async def add_header(request: web.Request, reply: web.StreamResponse) -> None:
        if is_classic(request) and settings().classic_is_open:
            reply.headers[hdrs.ACCESS_CONTROL_ALLOW_ORIGIN] = "*"

    app.on_response_prepare.append(add_header)


def preflight(request: web.Request, settings: Settings) -> web.Response | None:
    """The answer to a browser's `OPTIONS`, where any page may call."""
    if not (settings.classic_is_open and is_classic(request)):
        return None
    asked = request.headers.get(hdrs.ACCESS_CONTROL_REQUEST_HEADERS, "")
    return web.Response(
        headers={
            hdrs.ACCESS_CONTROL_ALLOW_METHODS: "GET, HEAD, POST",
            hdrs.ACCESS_CONTROL_ALLOW_HEADERS: asked if _HEADER_NAMES.fullmatch(asked) else "Content-Type",
            hdrs.ACCESS_CONTROL_MAX_AGE: "600",
        }
    )
