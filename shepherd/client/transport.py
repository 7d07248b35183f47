"""Sends one request, and sends it again while the node is away or asks for a pause."""

import json
import math
import random
import re
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from time import monotonic
from typing import Any, Self
from urllib.parse import urlencode

import urllib3
from urllib3.exceptions import InvalidHeader

from shepherd import __version__
from shepherd.client.errors import DeploymentFailed, RequestFailed, Unreachable
from shepherd.client.wire import Lost, Response, Wire
from shepherd.errors import Malformed
from shepherd.names import quoted

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0

LONGEST_WAIT = 10.0
"""Of one request. Proxies cut connections that are silent for much longer."""

_A_WHILE = 2.0
"""A connection that was cut after this much silence has met an idle limit, and not a failing node."""
_TRY_AGAIN = (429, 502, 503, 504)


class Backoff:
    """The time that one request, or one stretch of a stream, has lost to trouble."""

    def __init__(self) -> None:
        self.spent = 0.0
        self._pause = _FIRST_PAUSE

    def next_pause(self, limit: float, asked: float | None = None) -> float | None:
        """None once `limit` seconds are spent, or would be by the pause that the node `asked` for."""
        left = limit - self.spent
        if left <= 0 or (asked or 0) > left:
            return None
        # Callers that lost the node together should not all come back together.
        pause = min(left, (asked or 0) + self._pause * random.uniform(0.5, 1))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self.spent += pause
        return pause


def retry_after(header: str | None) -> float | None:
    """A node writes seconds; a proxy may write a date."""
    try:
        return float(urllib3.Retry().parse_retry_after(header or ""))
    except (InvalidHeader, ValueError, OverflowError):
        return None


class Broken(Unreachable):
    """A reply ended before its end."""

    timed_out = False
    cut_while_idle = False
    """It was cut after a while of silence, as proxies do."""


class AsyncReply:
    """A successful answer. One that was asked for with `stream` must be read to its end, or closed."""

    def __init__(self, response: Response, url: str) -> None:
        self.status = response.status
        self.headers = response.headers
        self._response = response
        self._url = url
        self._content: bytes | None = None

    @property
    def content(self) -> bytes:
        if self._content is None:
            raise RuntimeError("This reply is streamed. Use `await reply.read()`, or `reply.chunks()`.")
        return self._content

    async def read(self) -> bytes:
        if self._content is None:
            with self:
                self._content = b"".join([chunk async for chunk in self.chunks()])
        return self._content

    def json(self, field: str | None = None) -> Any:
        """With `field`, insist on an object that has it."""
        try:
            document = json.loads(self.content)
        except ValueError:
            raise self.foreign() from None
        if field is not None and not (isinstance(document, dict) and field in document):
            raise self.foreign()
        return document

    def foreign(self) -> RequestFailed:
        message = f"{self._url} does not answer as a Shepherd node does. Check the URL."
        return RequestFailed(message, self.status, {})

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        """The body of a streamed reply, as it arrives."""
        heard_at = monotonic()
        try:
            while chunk := await self._response.read():
                yield chunk
                heard_at = monotonic()
        except Lost as lost:
            broken = Broken(f"A reply from {self._url} broke off: {lost}.")
            broken.timed_out = lost.timed_out
            broken.cut_while_idle = not broken.timed_out and monotonic() - heard_at >= _A_WHILE
            raise broken from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._response.close()


class Transport:
    def __init__(
        self,
        wire: type[Wire],
        url: str,
        token: str | None,
        timeout: float,
        patience: float,
        first_patience: float,
        on_retry: Callable[[str], None] | None,
    ) -> None:
        address = _address(url)
        self.url = address.url.rstrip("/")
        self.pauses = 0
        self._prefix = (address.path or "").rstrip("/")
        self.wire = wire(
            self.url, {"User-Agent": f"shepherd/{__version__}", **_authorization(token)}, timeout
        )
        self._patience = patience
        self._limit = min(patience, first_patience)
        self._on_retry = on_retry

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        stream: bool = False,
        repeatable: bool = True,
        deadline: float = math.inf,
        silence: float = 0,
    ) -> AsyncReply:
        """`body` is iterated anew for each try. No try follows the `deadline`, a monotonic time.

        The reply may rightly be silent for the query's `wait`, and for `silence`.
        """
        options = {name: value for name, value in (query or {}).items() if value is not None}
        silence += float(options.get("wait", 0))
        backoff, repeated = Backoff(), False
        while True:
            began, asked = monotonic(), None
            target = self._prefix + path + (f"?{urlencode(options, errors='replace')}" if options else "")
            try:
                reply = AsyncReply(
                    await self.wire.send(method, target, body, headers or {}, silence), self.url
                )
                if not stream or reply.status >= 300:
                    await reply.read()
                if reply.status < 300:
                    self._limit = self._patience
                    return reply
                refusal = self._refusal(reply, repeated)
            except (Lost, Broken) as error:
                lost = (
                    error
                    if isinstance(error, Lost)
                    else Lost("its reply broke off", timed_out=error.timed_out)
                )
                failure: Exception = Unreachable(f"The node at {self.url} does not answer: {lost}.")
                arrived = lost.connected
                if lost.timed_out:  # But a long wait or upload that was cut was going well until then.
                    backoff.spent += monotonic() - began
                elif arrived:
                    self._limit = self._patience  # Something was there, so the URL is no typo.
            else:
                self._limit = self._patience if refusal.problem else self._limit
                if reply.status not in _TRY_AGAIN or refusal.code == "database_refused":
                    raise refusal
                failure, asked = refusal, retry_after(reply.headers.get("Retry-After"))
                arrived = reply.status != 429 and refusal.code != "stopping"
                backoff.spent += monotonic() - began
            repeated |= arrived
            if arrived and _A_WHILE <= (held := monotonic() - began) < float(options.get("wait", 0)):
                options["wait"] = round(held / 2, 3)  # A proxy may not allow a longer silence.
            if arrived and not repeatable:
                failure = Unreachable(f"{failure} The request may have taken effect, so it was not repeated.")
            if isinstance(failure, Unreachable):
                failure.in_doubt = repeated
            if monotonic() + (asked or 0) >= deadline or (arrived and not repeatable):
                raise failure
            await self.pause(backoff, failure, asked)

    async def pause(self, backoff: Backoff, failure: Exception, asked: float | None = None) -> None:
        """Wait before another try, or raise `failure`."""
        if (seconds := backoff.next_pause(self._limit, asked)) is None:
            raise failure
        self.pauses += 1
        if self._on_retry is not None:
            self._on_retry(str(failure))
        await self.wire.sleep(seconds)

    def _refusal(self, reply: AsyncReply, repeated: bool) -> RequestFailed:
        try:
            problem = json.loads(reply.content)
            message = str(problem["detail"]) if isinstance(problem["code"], str) else ""
        except (ValueError, TypeError, KeyError):
            message = ""
        if not message and reply.status == 413:
            problem = {}
            message = (
                f"A proxy before {self.url} refused the request as too large (413). Raise its limit: "
                "in nginx that is `client_max_body_size`, 1 MB by default."
            )
        elif not message:
            problem, moved = {}, reply.headers.get("Location")
            how = f"redirects to {quoted(moved)}" if moved else f"answered {reply.status}"
            message = f"{self.url} {how}, as no Shepherd node does. Check the URL, and any proxy."
        kind = DeploymentFailed if problem.get("code") == "deployment_failed" else RequestFailed
        return kind(message, reply.status, problem, repeated=repeated)


def _address(url: str) -> urllib3.util.Url:
    written = url.strip()
    try:
        address = urllib3.util.parse_url(written if "://" in written else f"http://{written}")
        (address.host or "").encode("idna")
    except ValueError:
        address = urllib3.util.Url()
    if address.auth or (not address.host and "@" in url):
        raise Malformed("A node's URL takes no user or password. Give a token instead.")
    if address.scheme not in ("http", "https") or not address.host or address.query or address.fragment:
        raise Malformed(f"{quoted(url)} is not a node's URL. Write it as http://HOST:PORT.")
    return address


def _authorization(token: str | None) -> dict[str, str]:
    if not (token := (token or "").strip()):
        return {}
    if re.search("[\0-\x1f\x7f\ud800-\udfff]", token):
        raise Malformed("The token holds a line break or another control character.")
    return {"Authorization": f"Bearer {token}"}
