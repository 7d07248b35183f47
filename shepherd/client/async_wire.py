"""The wire of `AsyncClient`. It is imported only when one is made, since aiohttp is slow to import."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Mapping

import aiohttp
from yarl import URL

from shepherd.client.wire import Lost, Response, not_http, tls_failed


class AsyncWire:
    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        self._url = url
        self._origin = str(URL(url).origin())
        self._headers = {"Accept-Encoding": "identity", **headers}
        self._timeout = timeout
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}

    async def send(
        self,
        method: str,
        target: str,
        body: bytes | Iterable[bytes] | None,
        headers: Mapping[str, str],
        silence: float,
    ) -> Response:
        silence += self._timeout
        # aiohttp's own limit would not see an upload stall, and would count a slow reader's time.
        limit = asyncio.timeout(silence + 1)
        upload = None if body is None or isinstance(body, bytes) else _Upload(body, limit, silence)
        try:
            async with limit:
                response = await self._session().request(
                    method,
                    URL(self._origin + target, encoded=True),
                    data=body if upload is None else upload.chunks(),
                    headers=headers,
                    allow_redirects=False,
                )
        except TimeoutError:
            raise Lost("", timed_out=True) from None
        except aiohttp.ClientResponseError:
            raise not_http(self._url) from None
        except Lost as lost:
            if upload is not None and upload.error is not None:
                raise upload.error from None
            raise lost from None
        finally:
            if upload is not None:
                upload.limit = None
        return _Response(response, silence)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.close()

    def _session(self) -> aiohttp.ClientSession:
        """Connections belong to their loop, and a script may call `asyncio.run` more than once."""
        if (loop := asyncio.get_running_loop()) not in self._sessions:
            self._sessions = {each: kept for each, kept in self._sessions.items() if not each.is_closed()}
            self._sessions[loop] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                headers=self._headers,
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(connect=self._timeout),
                middlewares=[self._once],
            )
        return self._sessions[loop]

    async def _once(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """If aiohttp saw its own errors it would repeat the request, and nobody would know of that."""
        try:
            return await send(request)
        except aiohttp.ConnectionTimeoutError:
            raise Lost("", timed_out=True, connected=False) from None
        except aiohttp.ClientConnectorError as error:
            cause = error.os_error
            if isinstance(error, aiohttp.ClientSSLError) and "EOF" not in str(cause):
                raise tls_failed(self._url, str(cause).rstrip(".")) from None
            words = (
                os.strerror(cause.errno) if cause.errno and cause.errno > 0 else cause.strerror or str(cause)
            )
            raise Lost(words, connected=False) from None
        except aiohttp.ClientConnectionError as error:
            raise _lost(error) from None


class _Upload:
    """aiohttp sends it from a task of its own, and takes whatever it raises for a broken connection."""

    def __init__(self, body: Iterable[bytes], limit: asyncio.Timeout, silence: float) -> None:
        self.error: Exception | None = None
        self.limit: asyncio.Timeout | None = limit
        self._body = body
        self._silence = silence

    async def chunks(self) -> AsyncIterator[bytes]:
        try:
            for chunk in self._body:
                yield chunk
                if self.limit is not None and not self.limit.expired():
                    self.limit.reschedule(asyncio.get_running_loop().time() + self._silence)
                await asyncio.sleep(0)  # A fast network would never let another task run.
        except Exception as error:
            self.error = error
            raise


class _Response:
    def __init__(self, response: aiohttp.ClientResponse, silence: float) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self._response = response
        self._silence = silence

    async def read(self) -> bytes:
        try:
            async with asyncio.timeout(self._silence):
                return await self._response.content.readany()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _lost(error) from None

    def close(self) -> None:
        self._response.close()


def _lost(error: Exception) -> Lost:
    words = error.strerror if isinstance(error, OSError) else None
    return Lost(words or "the connection was closed", timed_out=isinstance(error, TimeoutError))
