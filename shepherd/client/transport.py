"""Sends one request, and sends it again while the node is away or asks for a pause."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from http.client import BadStatusLine, RemoteDisconnected
from time import monotonic, sleep
from typing import Any, Self
from urllib.parse import urlencode

import urllib3
from urllib3 import exceptions as trouble

from shepherd import __version__
from shepherd.client.errors import DeploymentFailed, RequestFailed, Unreachable
from shepherd.client.retry import Backoff, retry_after
from shepherd.errors import Malformed
from shepherd.names import quoted

BLOCK = 2**18
LONGEST_WAIT = 10.0
"""Of one request. Proxies cut connections that are silent for much longer."""

_A_WHILE = 2.0
"""A connection that was cut after this much silence has met an idle limit, and not a failing node."""
_MOST_IDLE = 1024
_PASSING = (429, 502, 503, 504)


class Broken(Unreachable):
    """A reply ended before its end."""

    silent = False
    """It was not cut; it timed out."""
    quiet = False
    """It was cut after a while of silence, as proxies do."""


class Reply:
    """A successful answer. One that was asked for with `stream` must be read to its end, or closed."""

    def __init__(self, response: urllib3.BaseHTTPResponse, url: str) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self._response = response
        self._url = url

    @property
    def content(self) -> bytes:
        return self._response.data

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

    def chunks(self) -> Iterator[bytes]:
        """The body of a streamed reply, as it arrives."""
        heard_at = monotonic()
        try:
            while chunk := self._response.read1(BLOCK):
                yield chunk
                heard_at = monotonic()
        except trouble.HTTPError as error:
            broken = Broken(f"A reply from {self._url} broke off: {_cause(error)}.")
            broken.silent = _timed_out(error)
            broken.quiet = not broken.silent and monotonic() - heard_at >= _A_WHILE
            raise broken from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._response.close()
        self._response.release_conn()


class Transport:
    def __init__(
        self,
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
        self._headers = {"User-Agent": f"shepherd/{__version__}", **_authorization(token)}
        self._timeout = timeout
        self._patience = patience
        self._limit = min(patience, first_patience)
        self._on_retry = on_retry
        self._renew_pool()

    def close(self) -> None:
        """Close the idle connections. A later request makes new ones."""
        pool = self._pool
        self._renew_pool()
        pool.close()

    def request(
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
    ) -> Reply:
        """`body` is iterated anew for each try. No try follows the `deadline`, a monotonic time.

        The reply may rightly be silent for the query's `wait`, and for `silence`.
        """
        if self._process != os.getpid():  # After a fork, two processes would read each other's replies.
            self._renew_pool()
        options = {name: value for name, value in (query or {}).items() if value is not None}
        silence += float(options.get("wait", 0))
        timeout = urllib3.Timeout(connect=self._timeout, read=self._timeout + silence)
        patience, repeated = Backoff(), False
        while True:
            began, asked = monotonic(), None
            target = self._prefix + path + (f"?{urlencode(options, errors='replace')}" if options else "")
            try:
                response = self._pool.urlopen(
                    method,
                    target,
                    body=body,
                    headers={**self._headers, **(headers or {})},
                    timeout=timeout,
                    redirect=False,
                    preload_content=not stream,
                )
                reply = Reply(response, self.url)
                if reply.status < 300:
                    self._limit = self._patience
                    return reply
                with reply:
                    refusal = self._refusal(reply, repeated)
            except trouble.HTTPError as error:
                failure: Exception = self._judge(error)
                arrived = not isinstance(error, trouble.ConnectTimeoutError)
                # A long wait or upload that was cut was going well until then.
                patience.spent += monotonic() - began if _timed_out(error) else 0
            else:
                self._limit = self._patience if refusal.problem else self._limit
                if reply.status not in _PASSING or refusal.code == "database_refused":
                    raise refusal
                failure, asked = refusal, retry_after(reply.headers.get("Retry-After"))
                arrived = reply.status != 429 and refusal.code != "stopping"
                patience.spent += monotonic() - began
            repeated |= arrived
            if arrived and _A_WHILE <= (held := monotonic() - began) < float(options.get("wait", 0)):
                options["wait"] = round(held / 2, 3)  # A proxy may not allow a longer silence.
            if arrived and not repeatable:
                failure = Unreachable(f"{failure} The request may have taken effect, so it was not repeated.")
            if isinstance(failure, Unreachable):
                failure.in_doubt = repeated
            if monotonic() + (asked or 0) >= deadline or (arrived and not repeatable):
                raise failure
            self.pause(patience, failure, asked)

    def pause(self, patience: Backoff, failure: Exception, asked: float | None = None) -> None:
        """Wait before another try, or raise `failure`."""
        if (seconds := patience.next_pause(self._limit, asked)) is None:
            raise failure
        self.pauses += 1
        if self._on_retry is not None:
            self._on_retry(str(failure))
        sleep(seconds)

    def _renew_pool(self) -> None:
        self._pool = urllib3.connection_from_url(self.url, maxsize=_MOST_IDLE, retries=False)
        self._process = os.getpid()

    def _judge(self, error: trouble.HTTPError) -> Unreachable:
        """Raise what no later try could mend, and return the rest."""
        cause = _cause(error)
        if isinstance(error, trouble.SSLError) and "EOF" not in cause:
            raise Unreachable(
                f"TLS with {self.url} failed: {cause}. A node itself speaks plain http://. "
                "For a private authority, set SSL_CERT_FILE."
            ) from None
        inner = error.args[-1]
        if isinstance(inner, BadStatusLine) and not isinstance(inner, RemoteDisconnected):
            raise Unreachable(f"{self.url} does not speak HTTP. Check the URL.") from None
        if isinstance(error, trouble.ProtocolError) and not _timed_out(error):
            self._limit = self._patience  # Something was there, so the URL is no typo.
        return Unreachable(f"The node at {self.url} does not answer: {cause}.")

    def _refusal(self, reply: Reply, repeated: bool) -> RequestFailed:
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
    return {"Authorization": f"Bearer {token}".encode().decode("latin-1")}


def _timed_out(error: Exception) -> bool:
    if isinstance(error, trouble.NewConnectionError):  # urllib3 files this under timeouts.
        return False
    return any(isinstance(part, TimeoutError | trouble.TimeoutError) for part in (error, *error.args))


def _cause(error: Exception) -> str:
    """The system's own words, without urllib3's around them."""
    if _timed_out(error):
        return "it timed out"
    inner = error.__cause__ or (error.args[-1] if error.args else error)
    return str(getattr(inner, "strerror", None) or inner).rstrip(".")
