"""One try at one request: all in which `Client` and `AsyncClient` differ. This is the side that blocks."""

import os
import time
from collections.abc import Iterable, Mapping
from http.client import BadStatusLine, RemoteDisconnected
from typing import Protocol

import urllib3
from urllib3 import exceptions

from shepherd.client.errors import Unreachable

BLOCK = 2**18
_MOST_IDLE = 1024


class Lost(Exception):
    """The connection failed, in a way that another try may not. Its text is the system's own words."""

    def __init__(self, cause: str, *, timed_out: bool = False, connected: bool = True) -> None:
        super().__init__("it timed out" if timed_out else cause.rstrip("."))
        self.timed_out = timed_out
        self.connected = connected


class Response(Protocol):
    status: int
    headers: Mapping[str, str]

    async def read(self) -> bytes:
        """What has arrived of the body, and nothing at its end. Raises `Lost`."""

    def close(self) -> None: ...


class Wire(Protocol):
    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None: ...

    async def send(
        self,
        method: str,
        target: str,
        body: bytes | Iterable[bytes] | None,
        headers: Mapping[str, str],
        silence: float,
    ) -> Response:
        """Raises `Lost`, or `Unreachable` for what no later try could mend."""

    async def sleep(self, seconds: float) -> None: ...

    async def close(self) -> None:
        """A later request makes new connections."""


def tls_failed(url: str, cause: str) -> Unreachable:
    return Unreachable(
        f"TLS with {url} failed: {cause}. A node itself speaks plain http://. "
        "For a private authority, set SSL_CERT_FILE."
    )


def not_http(url: str) -> Unreachable:
    return Unreachable(f"{url} does not speak HTTP. Check the URL.")


class BlockingWire:
    """Its coroutines block and never suspend, so whatever awaits only them needs no event loop."""

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        self._url = url
        self._headers = {name: value.encode().decode("latin-1") for name, value in headers.items()}
        self._timeout = timeout
        self._renew_pool()

    async def send(
        self,
        method: str,
        target: str,
        body: bytes | Iterable[bytes] | None,
        headers: Mapping[str, str],
        silence: float,
    ) -> Response:
        if self._process != os.getpid():  # After a fork, two processes would read each other's replies.
            self._renew_pool()
        try:
            response = self._pool.urlopen(
                method,
                target,
                body=body,
                headers={**self._headers, **headers},
                timeout=urllib3.Timeout(connect=self._timeout, read=self._timeout + silence),
                redirect=False,
                preload_content=False,
            )
        except exceptions.HTTPError as error:
            lost, inner = _lost(error), error.args[-1]
            if isinstance(error, exceptions.SSLError) and "EOF" not in str(lost):
                raise tls_failed(self._url, str(lost)) from None
            if isinstance(inner, BadStatusLine) and not isinstance(inner, RemoteDisconnected):
                raise not_http(self._url) from None
            raise lost from None
        return _Response(response)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def close(self) -> None:
        pool = self._pool
        self._renew_pool()
        pool.close()

    def _renew_pool(self) -> None:
        self._pool = urllib3.connection_from_url(self._url, maxsize=_MOST_IDLE, retries=False)
        self._process = os.getpid()


class _Response:
    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self._response = response

    async def read(self) -> bytes:
        try:
            return self._response.read1(BLOCK)
        except exceptions.HTTPError as error:
            raise _lost(error) from None

    def close(self) -> None:
        self._response.close()
        self._response.release_conn()


def _lost(error: exceptions.HTTPError) -> Lost:
    inner = error.__cause__ or (error.args[-1] if error.args else error)
    timed_out = any(isinstance(part, TimeoutError | exceptions.TimeoutError) for part in (error, *error.args))
    return Lost(
        str(getattr(inner, "strerror", None) or inner),
        timed_out=timed_out and not isinstance(error, exceptions.NewConnectionError),  # Filed under timeouts.
        connected=not isinstance(error, exceptions.ConnectTimeoutError),
    )
