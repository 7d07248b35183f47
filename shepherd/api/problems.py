"""Every error as a problem reply (RFC 9457)."""

import logging
from http import HTTPStatus
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from shepherd import errors
from shepherd.jobs import quoted

logger = logging.getLogger(__name__)

_STATUS = {
    errors.Malformed: 400,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.ConfigError: 422,
    errors.Unschedulable: 422,
    errors.QueueFull: 429,
    errors.Unavailable: 503,
}


def problem(status: int, code: str, detail: str, **members: Any) -> web.Response:
    body = {"title": HTTPStatus(status).phrase, "status": status, "code": code, "detail": detail, **members}
    headers = {"Retry-After": "5"} if status in (429, 503) else None
    return web.json_response(body, status=status, headers=headers, content_type="application/problem+json")


@web.middleware
async def answer_with_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except errors.ShepherdError as error:
        return problem(_STATUS.get(type(error), 500), error.code, str(error))
    except web.HTTPNotFound:
        return problem(404, "unknown_route", f"There is no route {quoted(request.path)}.")
    except web.HTTPMethodNotAllowed as error:
        allowed = error.headers["Allow"]
        reply = problem(405, "method_not_allowed", f"{quoted(request.path)} takes {allowed}.")
        reply.headers["Allow"] = allowed
        return reply
    except web.HTTPRequestEntityTooLarge as error:
        return problem(413, errors.TooLarge.code, error.text or "The body is too large.")
    except Exception:
        logger.exception("%s %r failed.", request.method, request.path)
        return problem(500, "internal", "This is a bug in Shepherd. The node's log has the traceback.")
