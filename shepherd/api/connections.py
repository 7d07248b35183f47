"""Bounds on connections, and the answer to what is not HTTP at all."""

import asyncio
import logging
import resource
from typing import Any, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.http_exceptions import LineTooLong

from shepherd.api.problems import Problem
from shepherd.api.query import LONGEST_URL
from shepherd.errors import Malformed

logger = logging.getLogger(__name__)

IDLE = 75.0
"""Seconds to send a request's headers. It outlasts the 60 s for which proxies keep an idle connection."""
STALL = 300.0
"""A caller that has read nothing between two looks, this far apart, is dropped."""
LONGEST_HEADER = 8190
MOST_HEADERS = 128


def most_connections() -> int:
    """A quarter of the open files is kept for the ledger, storage and runners."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4


class BoundedRunner(web.AppRunner):
    async def send_callers_away(self, seconds: float) -> None:
        """Serve on for that long, but keep no connection alive: a load balancer moves only new ones."""
        server = cast(_Server, self.server)
        server.keeps_alive = False
        for connection in server.connections:
            cast(_Connection, connection).close_after_answer()
        await asyncio.sleep(seconds)
        for connection in server.connections:
            cast(_Connection, connection).close_if_idle()

    async def _make_server(self) -> web.Server:
        plain = await super()._make_server()
        return _Server(
            plain.request_handler,
            request_factory=plain.request_factory,
            handler_cancellation=True,  # A waiter that hangs up is forgotten; its job carries on.
        )


class _Server(web.Server):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.room = most_connections()
        self.keeps_alive = True

    def __call__(self) -> web.RequestHandler:
        return _Connection(self)


class _Connection(web.RequestHandler):
    def __init__(self, server: _Server) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,  # An input is the bytes that were sent.
            keepalive_timeout=IDLE,
            max_line_size=LONGEST_URL,
            max_field_size=LONGEST_HEADER,
            max_headers=MOST_HEADERS,
        )
        self._server = server
        self._unread = 0
        if not server.keeps_alive:
            self.close_after_answer()

    def close_after_answer(self) -> None:
        """As if the caller had asked for it, so that the answer says so."""
        make = self._server.request_factory
        self._request_factory = lambda message, *rest: make(message._replace(should_close=True), *rest)
        if (request := self._current_request) is not None:
            request._message = request._message._replace(should_close=True)

    def close_if_idle(self) -> None:
        if self._waiter is not None and self._request_count:
            self.force_close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._next_look = self._loop.call_later(STALL, self._look, cast(asyncio.Transport, transport))
        self._server.room -= 1
        if self._server.room < 0:
            self.force_close()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._server.room += 1
        self._next_look.cancel()
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self._unread = 0
        super().resume_writing()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp would log a traceback, and quote the bad line, which may hold a token."""
        if not isinstance(exc, HttpProcessingError):
            return super().handle_error(request, status, exc, message)
        logger.debug("%s sent what is not HTTP (%s).", request.remote, type(exc).__name__)
        if isinstance(exc, LineTooLong):
            detail = f"A URL may take {LONGEST_URL} bytes, and a header {LONGEST_HEADER}."
        else:
            detail = f"This is not plain HTTP/1.1, or it has over {MOST_HEADERS} headers. Is the URL encoded?"
        reply = Problem(400, Malformed.code, detail).reply()
        reply.force_close()
        return reply

    def _look(self, transport: asyncio.Transport) -> None:
        """Even a closed transport waits for ever to write what it holds, so this outlives the request."""
        unread = transport.get_write_buffer_size()
        if unread and unread == self._unread:
            transport.abort()
        else:
            self._unread = unread
            self._next_look = self._loop.call_later(STALL, self._look, transport)
