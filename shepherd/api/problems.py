"""Every error as a problem reply (RFC 9457)."""

import logging
import re
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import unquote

from aiohttp import web

from shepherd import errors
from shepherd.config.settings import Settings
from shepherd.documents import Document
from shepherd.names import quoted
from shepherd.references import ReferenceNotAllowed

logger = logging.getLogger(__name__)


class Unauthorized(errors.ShepherdError):
    """The request has no token, or one that is not known."""

    code = "unauthorized"


_STATUS = {
    errors.Malformed: 400,
    Unauthorized: 401,
    ReferenceNotAllowed: 403,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.ConfigError: 422,
    errors.Unschedulable: 422,
    errors.QueueFull: 429,
}
_HEADERS = {
    401: {"WWW-Authenticate": 'Bearer realm="shepherd"'},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "5"},
}


class Problem(NamedTuple):
    """An error, before it has the shape that its route gives errors."""

    status: int
    code: str
    detail: str
    allow: str | None = None
    """For a 405: the methods that the route takes."""

    def document(self) -> Document:
        title = HTTPStatus(self.status).phrase
        return {"title": title, "status": self.status, "code": self.code, "detail": self.detail}

    def reply(self, **members: Any) -> web.Response:
        return self.reply_as(self.document() | members, "application/problem+json")

    def reply_as(self, document: Document, content_type: str = "application/json") -> web.Response:
        headers = {"Allow": self.allow} if self.allow is not None else _HEADERS.get(self.status)
        return web.json_response(document, status=self.status, headers=headers, content_type=content_type)


def explain(request: web.Request, error: Exception, settings: Settings) -> Problem:
    if isinstance(error, errors.Unavailable):
        # It may quote a driver or a server, and `/readyz` shows it to anyone.
        return Problem(503, error.code, _without_credentials(str(error), settings))
    if isinstance(error, errors.ShepherdError):
        status = next((_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS), 500)
        return Problem(status, error.code, str(error))
    if isinstance(error, web.HTTPNotFound):
        return Problem(404, "unknown_route", f"There is no route {quoted(request.path)}.")
    if isinstance(error, web.HTTPMethodNotAllowed):
        allowed = error.headers["Allow"]
        return Problem(405, "method_not_allowed", f"{quoted(request.path)} takes {allowed}.", allowed)
    if isinstance(error, web.HTTPRequestEntityTooLarge):
        return Problem(413, errors.TooLarge.code, error.text or "The body is too large.")
    logger.error("%s %s failed.", request.method, quoted(request.path), exc_info=error)
    return Problem(500, "internal", "This is a bug in Shepherd. The node's log has the traceback.")


def _without_credentials(text: str, settings: Settings) -> str:
    s3, registry, database = settings.s3, settings.registry, settings.database or ""
    passwords = re.findall(r"://[^:@/]*:([^@/]+)@", database) + re.findall(r"password=([^&]+)", database)
    credentials = [*passwords, *map(unquote, passwords), registry.password if registry else None]
    credentials += [s3.access_key, s3.secret_key] if s3 else []
    for credential in sorted(filter(None, credentials), key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(credential)}(?![A-Za-z0-9])", "[secret]", text)
    return text
