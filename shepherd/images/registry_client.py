"""Requests to a registry's HTTP API, logged in by whichever scheme it asks for."""

import asyncio
import base64
import hashlib
import json
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from shepherd.config.settings import RegistrySettings
from shepherd.errors import Unavailable
from shepherd.images.names import Location, credentials
from shepherd.images.source import Refused

MAX_REMEMBERED = 1000
ACCEPT = ", ".join(
    [
        "application/vnd.docker.distribution.manifest.v2+json",
        "application/vnd.docker.distribution.manifest.list.v2+json",
        "application/vnd.oci.image.manifest.v1+json",
        "application/vnd.oci.image.index.v1+json",
        "application/json",
    ]
)

Body = Callable[[], bytes | AsyncIterator[bytes]]
"""Makes a request's content, anew for each try."""


def open_session() -> aiohttp.ClientSession:
    """It has no timeouts: each caller sets its own deadline."""
    return aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout())


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    next_page: URL | None

    def json(self) -> dict[str, Any]:
        document = json.loads(self.body)
        if not isinstance(document, dict):
            raise ValueError("its answer is not a JSON object")
        return document


class RegistryClient:
    def __init__(self, settings: RegistrySettings, key: str, session: aiohttp.ClientSession) -> None:
        """`key` is where the config has these settings, for messages."""
        self.location = Location.parse(settings.url)
        self.login = credentials(settings)
        self.api = self.location.origin / "v2"
        self._origin = self.location.origin
        self._key = key
        self._session = session
        self._username = settings.username
        login = base64.b64encode(f"{settings.username}:{settings.password or ''}".encode()).decode()
        self._basic = None if settings.username is None else f"Basic {login}"
        self._authorizations: dict[str, str] = {}

    def url(self, model: str, rest: str) -> URL:
        return self.api / f"{self.location.prefix}{model}/{rest}"

    async def request(
        self,
        method: str,
        url: URL,
        scope: str,
        headers: Mapping[str, str] | None = None,
        body: Body | None = None,
    ) -> Reply:
        async with self.open(method, url, scope, headers, body) as response:
            return await self._read(response)

    @asynccontextmanager
    async def open(
        self,
        method: str,
        url: URL,
        scope: str,
        headers: Mapping[str, str] | None = None,
        body: Body | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Ask with what last worked for that `scope`. An expired token is just another challenge."""
        # An upload may be sent on to another host, which is not to see the login.
        ours = url.origin() == self._origin
        authorization = self._authorizations.get(scope) if ours else None
        async with await self._send(method, url, authorization, headers, body) as response:
            challenge = response.headers.get("WWW-Authenticate", "")
            if not (ours and response.status == 401 and (authorization := await self._answer(challenge))):
                yield response
                return
        # Callers choose the names that are looked up, so there is no end to them.
        if len(self._authorizations) >= MAX_REMEMBERED:
            self._authorizations.clear()
        self._authorizations[scope] = authorization
        async with await self._send(method, url, authorization, headers, body) as response:
            yield response

    async def find(self, method: str, url: URL, scope: str) -> Reply | None:
        """None if there is no such thing. Raises `ValueError` if the answer makes no sense."""
        reply = await self.request(method, url, scope)
        if reply.status == 200:
            return reply
        if reply.status not in (400, 401, 403, 404, 405):
            raise ValueError(f"it answered {reply.status} to {url.path}")
        # Registries deny what does not exist, and many deny the catalog. A wrong login or address looks
        # the same, and must not pass for a missing model.
        await self.check_login()
        return None

    async def digest(self, model: str, tag_or_digest: str) -> str | None:
        url = self.url(model, f"manifests/{tag_or_digest}")
        reply = await self.find("HEAD", url, model)
        if reply and (digest := reply.headers.get("Docker-Content-Digest")):
            return digest
        # That header is optional; the digest is by definition the manifest's hash.
        reply = reply and await self.find("GET", url, model)
        return f"sha256:{hashlib.sha256(reply.body).hexdigest()}" if reply else None

    async def check_login(self) -> None:
        reply = await self.request("GET", self.api / "", "")
        if reply.status in (401, 403):
            raise self.refusal()
        if reply.status != 200:
            raise ValueError(f"it answered {reply.status} to /v2/")

    @asynccontextmanager
    async def within(self, seconds: float) -> AsyncIterator[asyncio.Timeout]:
        """Turn silence, a lost connection or nonsense into `Unavailable`."""
        try:
            async with asyncio.timeout(seconds) as deadline:
                yield deadline
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise self.outage(str(error) or f"no answer in {seconds:g} s") from error

    def outage(self, cause: str) -> Unavailable:
        return Unavailable(
            f"The registry at {self._origin} cannot be used: {cause}. "
            f"Check that it is up, and `{self._key}.url`."
        )

    def refusal(self) -> Refused:
        problem = "asks for a login" if self._username is None else f"refused the login of `{self._username}`"
        return Refused(
            f"The registry at {self._origin} {problem}. "
            f"Check `{self._key}.username` and `{self._key}.password`."
        )

    async def _answer(self, challenge: str) -> str | None:
        if not challenge.lower().startswith("bearer "):
            return self._basic
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = URL(fields.get("realm", ""))
        if realm.scheme not in ("https", self._origin.scheme):
            raise ValueError(f"it asks for the login to go to `{realm}`, which is not HTTPS")
        query = {name: fields[name] for name in ("service", "scope") if name in fields}
        async with await self._send("GET", realm.update_query(query), self._basic) as response:
            reply = await self._read(response)
        if reply.status in (400, 401, 403, 404):
            return None
        if reply.status != 200:
            raise ValueError(f"its token service answered {reply.status}")
        grant = reply.json()
        return f"Bearer {grant.get('token') or grant.get('access_token')}"

    async def _send(
        self,
        method: str,
        url: URL,
        authorization: str | None,
        headers: Mapping[str, str] | None = None,
        body: Body | None = None,
    ) -> aiohttp.ClientResponse:
        login = {"Authorization": authorization} if authorization else {}
        headers = {"Accept": ACCEPT, **login, **(headers or {})}
        return await self._session.request(method, url, headers=headers, data=body() if body else None)

    async def _read(self, response: aiohttp.ClientResponse) -> Reply:
        link = response.links.get("next")
        # Behind a proxy, a registry may link to its inner address. The login stays with ours.
        next_page = self._origin.join(URL(link["url"]).relative()) if link else None
        return Reply(response.status, response.headers, await response.read(), next_page)
