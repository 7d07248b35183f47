"""The HTTP beneath minio: proxies, retries, and how long a request may be silent."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import urllib3
from urllib3.exceptions import LocationValueError, NewConnectionError
from yarl import URL

from shepherd.config.proxies import proxy_for
from shepherd.config.settings import KiB

SEND_BLOCK = 256 * KiB
TRY_AGAIN = (429, 500, 502, 503, 504)

_options: ContextVar[dict[str, Any]] = ContextVar("options")


class _Retry(urllib3.Retry):
    def increment(self, *arguments: Any, **named: Any) -> Self:
        """A silent server is not tried twice, which would double the wait."""
        if (error := named.get("error")) and timed_out(error):
            raise error
        return super().increment(*arguments, **named)


def retries(count: int) -> urllib3.Retry:
    """Five take about 4 s, and nine 25 s. All of S3's requests can be repeated, its POSTs too."""
    return _Retry(
        total=count,
        connect=0,
        read=2,
        other=0,
        allowed_methods=None,
        status_forcelist=TRY_AGAIN,
        backoff_factor=0.11,
        backoff_jitter=0.2,
        backoff_max=6,
        raise_on_status=False,
        respect_retry_after_header=False,
    )


@contextmanager
def requesting_with(**options: Any) -> Iterator[None]:
    """Give this thread's requests other `retries`, or another `timeout`. minio has no argument for them."""
    before = _options.set(options)
    try:
        yield
    finally:
        _options.reset(before)


def timed_out(error: Exception) -> bool:
    if isinstance(error, NewConnectionError):  # For old callers' sake, urllib3 files this under timeouts.
        return False
    timeouts = (TimeoutError, urllib3.exceptions.TimeoutError)
    return any(isinstance(part, timeouts) for part in (error, *error.args))


class Pool(urllib3.PoolManager):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # By origin, as Amazon gives each bucket a host of its own.
        self._proxied = functools.lru_cache(16)(functools.partial(_proxy_manager, **options))

    def urlopen(  # type: ignore[override]
        self, method: str, url: str, body: bytes | None = None, **options: Any
    ) -> urllib3.BaseHTTPResponse:
        """Send in slices: a socket's timeout covers a whole `sendall`, which a slow link would overrun."""
        view = memoryview(body or b"")
        slices = [view[at : at + SEND_BLOCK] for at in range(0, len(view), SEND_BLOCK)]
        proxied = self._proxied(URL(url, encoded=True).origin())
        send = proxied.urlopen if proxied else super().urlopen
        options = {name: value for name, value in options.items() if value is not None} | _options.get({})
        return send(method, url, redirect=False, body=slices or None, **options)

    def clear(self) -> None:
        super().clear()
        self._proxied.cache_clear()


def _proxy_manager(origin: URL, **options: Any) -> urllib3.ProxyManager | None:
    try:
        proxy = proxy_for(origin)
    except ValueError as error:
        raise LocationValueError(str(error)) from None
    return urllib3.ProxyManager(str(proxy.url), proxy_headers=proxy.headers, **options) if proxy else None
