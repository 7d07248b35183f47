"""Small S3 requests on the event loop, for a fraction of what minio's blocking ones cost.

It knows only success. After anything else its caller asks through minio, which retries and explains.
"""

import functools
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple
from urllib.parse import urlunsplit

import aiohttp
from minio import Minio
from minio.credentials.credentials import Credentials
from minio.signer import sign_v4_s3
from yarl import URL

from shepherd.config.proxies import proxy_for
from shepherd.storage.s3_connection import SILENCE
from shepherd.storage.threads import Threads

_CONNECTIONS = 16
_TRUSTED_FOR, _MOST_BUCKETS = 5.0, 1000


class _Keys(NamedTuple):
    """What it takes to sign for a bucket. Finding that out may block."""

    region: str
    credentials: Credentials | None
    until: float


class QuickRequests:
    def __init__(self, client: Minio, threads: Threads) -> None:
        self._client = client
        self._threads = threads
        self._keys: dict[str, _Keys] = {}
        self._proxy_for = functools.lru_cache(16)(proxy_for)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_CONNECTIONS),
            timeout=aiohttp.ClientTimeout(sock_connect=SILENCE, sock_read=SILENCE),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        )

    async def close(self) -> None:
        await self._session.close()

    async def get(self, bucket: str, key: str, small: int) -> tuple[int, str, bytes | None] | None:
        """Its size, its content type and, if it is small, its data."""
        with suppress(aiohttp.ClientError, TimeoutError, ValueError):
            async with self._request("GET", bucket, key, {}, None) as reply:
                if reply.status == 200 and (size := reply.content_length) is not None:
                    data = await reply.read() if size <= small else None
                    return size, reply.headers.get("content-type", ""), data
        return None

    async def put(self, bucket: str, key: str, content_type: str, data: bytes) -> bool:
        """The data must fit a socket's buffer: sending has no deadline of its own."""
        with suppress(aiohttp.ClientError, TimeoutError, ValueError):
            async with self._request("PUT", bucket, key, {"Content-Type": content_type}, data) as reply:
                await reply.read()
                return reply.status == 200
        return False

    @asynccontextmanager
    async def _request(
        self, method: str, bucket: str, key: str, own: dict[str, str], body: bytes | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if (keys := self._keys.get(bucket)) is None or keys.until < time.monotonic():
            if len(self._keys) > _MOST_BUCKETS:
                self._keys.clear()
            if keys is not None:  # Others go on with these meanwhile.
                self._keys[bucket] = keys._replace(until=time.monotonic() + _TRUSTED_FOR)
            keys = self._keys[bucket] = await self._threads.run(self._find_keys, bucket)
        region, credentials, _ = keys
        parts = self._client._base_url.build(
            method=method, region=region, bucket_name=bucket, object_name=key
        )
        headers, date = self._client._build_headers(parts.netloc, {**own}, body, credentials)
        if credentials:
            headers = sign_v4_s3(
                method=method,
                url=parts,
                region=region,
                headers=headers,
                credentials=credentials,
                content_sha256=str(headers["x-amz-content-sha256"]),
                date=date,
            )
        url = URL(urlunsplit(parts), encoded=True)
        proxy = self._proxy_for(url.origin())
        async with self._session.request(
            method,
            url,
            headers={name: str(value) for name, value in headers.items()},
            data=body,
            allow_redirects=False,
            proxy=proxy.url if proxy else None,
            proxy_headers=proxy.headers if proxy else None,
        ) as reply:
            yield reply

    def _find_keys(self, bucket: str) -> _Keys:
        provider = self._client._provider
        credentials = provider.retrieve() if provider else None
        return _Keys(self._client._get_region(bucket), credentials, time.monotonic() + _TRUSTED_FOR)
