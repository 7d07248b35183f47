"""Requests to a registry's HTTP API, logged in by whichever scheme it asks for."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from shepherd.config.settings import RegistrySettings
from shepherd.errors import Unavailable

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
    def __init__(self, settings: RegistrySettings, origin: URL, session: aiohttp.ClientSession) -> None:
        self._origin = origin
        self._session = session
        self._username = settings.username
        login = base64.b64encode(f"{settings.username}:{settings.password or ''}".encode()).decode()
        self._basic = None if settings.username is None else f"Basic {login}"
        self._authorizations: dict[str, str] = {}

    async def request(self, method: str, url: URL, scope: str) -> Reply:
        """Ask with what last worked for that `scope`. An expired token is just another challenge."""
        reply = await self._send(method, url, self._authorizations.get(scope))
        if reply.status != 401:
            return reply
        authorization = await self._answer(reply.headers.get("WWW-Authenticate", ""))
        if authorization is None:
            return reply
        # Callers choose the names that are looked up, so there is no end to them.
        if len(self._authorizations) >= MAX_REMEMBERED:
            self._authorizations.clear()
        self._authorizations[scope] = authorization
        return await self._send(method, url, authorization)

    def refusal(self) -> Unavailable:
        problem = "asks for a login" if self._username is None else f"refused the login of `{self._username}`"
        return Unavailable(
            f"The registry at {self._origin} {problem}. Check `registry.username` and `registry.password`."
        )

    async def _answer(self, challenge: str) -> str | None:
        if not challenge.lower().startswith("bearer "):
            return self._basic
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = URL(fields.get("realm", ""))
        if realm.scheme not in ("https", self._origin.scheme):
            raise ValueError(f"it asks for the login to go to `{realm}`, which is not HTTPS")
        query = {name: fields[name] for name in ("service", "scope") if name in fields}
        reply = await self._send("GET", realm.update_query(query), self._basic)
        if reply.status in (400, 401, 403, 404):
            return None
        if reply.status != 200:
            raise ValueError(f"its token service answered {reply.status}")
        grant = reply.json()
        return f"Bearer {grant.get('token') or grant.get('access_token')}"

    async def _send(self, method: str, url: URL, authorization: str | None) -> Reply:
        headers = {"Accept": ACCEPT} | ({"Authorization": authorization} if authorization else {})
        async with self._session.request(method, url, headers=headers) as response:
            link = response.links.get("next")
            # Behind a proxy, a registry may link to its inner address. The login stays with ours.
            next_page = self._origin.join(URL(link["url"]).relative()) if link else None
            return Reply(response.status, response.headers, await response.read(), next_page)
