"""Requests to a registry's HTTP API, logged in by whichever scheme it asks for."""

import asyncio
import base64
import hashlib
import json
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from shepherd.config.proxies import proxy_advice, through_proxy
from shepherd.config.settings import RegistrySettings
from shepherd.errors import Unavailable
from shepherd.images.logins import Login, Logins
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
    return aiohttp.ClientSession(
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        middlewares=[through_proxy],
        requote_redirect_url=False,  # A blob's address may be signed, byte for byte.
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
    def __init__(self, settings: RegistrySettings, key: str, session: aiohttp.ClientSession) -> None:
        """`key` is where the config has these settings, for messages."""
        self.location = Location.parse(settings.url)
        self.logins = Logins(self.location.login_host, credentials(settings))
        self._origin = self.location.api_origin
        self.api = self._origin / "v2"
        self._key = key
        self._session = session
        self._authorizations: dict[str, str] = {}
        self._serves_anonymously = False

    def url(self, model: str, rest: str) -> URL:
        return self.api / f"{self.location.path(model)}/{rest}"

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
        async with aclosing(self.logins.candidates()) as logins:
            while True:
                async with await self._send(method, url, authorization, headers, body) as response:
                    refused = (
                        ours and response.url.origin() == self._origin and _refuses(response, authorization)
                    )
                    if not (
                        refused and (better := await self._next_try(response, scope, authorization, logins))
                    ):
                        yield response
                        return
                # Callers choose the names that are looked up, so there is no end to them.
                if len(self._authorizations) >= MAX_REMEMBERED:
                    self._authorizations.clear()
                authorization = self._authorizations[scope] = better

    async def find(self, method: str, url: URL, scope: str) -> Reply | None:
        """None if there is no such thing. Raises `ValueError` if the answer makes no sense."""
        reply = await self.request(method, url, scope)
        if reply.status == 200:
            self._serves_anonymously |= self.logins.is_stale or self.logins.current is None
            return reply
        if reply.status not in (400, 401, 403, 404, 405):
            raise ValueError(f"it answered {reply.status} to {url.path}")
        # Registries deny what does not exist, and many deny the catalog. A wrong login or address looks
        # the same, and must not pass for a missing model.
        await self.check_login()
        lacks_login = self.logins.trouble or (self.logins.is_stale and not self._serves_anonymously)
        if lacks_login and reply.status in (401, 403):
            raise self.refusal()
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
            # GHCR gives strangers a token only for a real repository. Only the config's login must be right.
            if not self.logins.configured and (_bearer_challenge(reply.headers) or {}).get("scope"):
                return
            raise self.refusal()
        if reply.status != 200:
            raise ValueError(f"it answered {reply.status} to /v2/")

    @asynccontextmanager
    async def within(self, seconds: float) -> AsyncIterator[asyncio.Timeout]:
        """Turn silence, a lost connection or nonsense into `Unavailable`."""
        try:
            async with asyncio.timeout(seconds) as deadline:
                yield deadline
        except (aiohttp.ClientProxyConnectionError, aiohttp.ClientHttpProxyError) as error:
            raise self.outage(f"the proxy failed ({error})") from error
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise self.outage(str(error) or f"no answer in {seconds:g} s") from error

    def outage(self, cause: str) -> Unavailable:
        return Unavailable(
            f"The registry at {self._origin} cannot be used: {cause}. "
            f"Check that it is up, and `{self._key}.url`.{proxy_advice(self._origin)}"
        )

    def refusal(self) -> Refused:
        login, host = self.logins.current, self.location.login_host
        keys = f"`{self._key}.username` and `{self._key}.password`"
        if self.logins.trouble:
            problem = f"asks for a login, and Docker's cannot be had: {self.logins.trouble.rstrip('.')}"
            advice = f"Mend the credential helper, or set {keys}"
        elif login is None:
            problem, advice = "asks for a login", f"Set {keys}, or run `docker login {host}` as this user"
        elif self.logins.configured:
            problem, advice = f"refused the login of `{login['username']}`", f"Check {keys}"
        else:
            problem, advice = "refused Docker's login", f"Run `docker login {host}` again, or set {keys}"
        return Refused(f"The registry at {self._origin} {problem}. {advice}.{proxy_advice(self._origin)}")

    async def _next_try(
        self, refusal: aiohttp.ClientResponse, scope: str, tried: str | None, logins: AsyncIterator[Login]
    ) -> str | None:
        challenge = _bearer_challenge(refusal.headers)
        if challenge and not scope:
            challenge.pop("scope", None)  # `/v2/` needs none, and GHCR names a made-up one.
        async for login in logins:
            authorization = _basic(login) if challenge is None else await self._token(challenge, login)
            if challenge and (authorization or not scope):
                self.logins.judged(login, good=bool(authorization))
            elif challenge and login and not self.logins.configured and not self.logins.is_stale:
                self._authorizations.pop("", None)
                await self.check_login()  # Is it this repository that is refused, or the login?
            if authorization and authorization != tried:
                return authorization
        return None

    async def _token(self, challenge: Mapping[str, str], login: Login) -> str | None:
        realm = URL(challenge.get("realm", ""))
        if realm.scheme not in ("https", self._origin.scheme):
            raise ValueError(f"it asks for the login to go to `{realm}`, which is not HTTPS")
        query = {name: challenge[name] for name in ("service", "scope") if name in challenge}
        if login and (identity := login.get("identitytoken")):
            form = {
                **query,
                "grant_type": "refresh_token",
                "refresh_token": identity,
                "client_id": "shepherd",
            }
            response = await self._session.post(realm, data=form, allow_redirects=False)
        else:
            response = await self._send("GET", realm.update_query(query), _basic(login))
        async with response:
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


def _refuses(response: aiohttp.ClientResponse, authorization: str | None) -> bool:
    """ECR answers a password that has expired with 403, and no challenge."""
    return response.status == 401 or (response.status == 403 and (authorization or "").startswith("Basic "))


def _bearer_challenge(headers: Mapping[str, str]) -> dict[str, str] | None:
    challenge = headers.get("WWW-Authenticate", "")
    return (
        dict(re.findall(r'(\w+)="([^"]*)"', challenge)) if challenge.lower().startswith("bearer ") else None
    )


def _basic(login: Login) -> str | None:
    if not login or "username" not in login:
        return None
    return "Basic " + base64.b64encode(f"{login['username']}:{login['password']}".encode()).decode()
