"""Versions from a registry: tags are looked up over HTTP, and the engine pulls by digest."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

import aiohttp
from yarl import URL

from shepherd.config.settings import RegistrySettings
from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images.engine import Engine
from shepherd.images.local import find_image, tag_image
from shepherd.images.names import Location, credentials
from shepherd.images.progress import StreamError
from shepherd.images.registry_client import RegistryClient, Reply
from shepherd.images.transfer import pull, push
from shepherd.jobs import MODEL_NAME

LOOKUP_TIMEOUT = 5

# The engine has only words to say that an image is at fault, and that trying again will not help.
HOPELESS = (
    "no matching manifest",
    "cannot be used on this platform",
    "unknown blob",
    "unsupported media type",
)


class Registry:
    def __init__(self, engine: Engine, settings: RegistrySettings, session: aiohttp.ClientSession) -> None:
        self._engine = engine
        self._login = credentials(settings)
        self._location = Location.parse(settings.url)
        self._api = self._location.origin / "v2"
        self._client = RegistryClient(settings, self._location.origin, session)
        self._pushing = WeakValueDictionary[str, asyncio.Lock]()

    async def models(self) -> list[str]:
        async with self._lookup():
            repositories = await self._list(self._api / "_catalog", "_catalog", "repositories")
        prefix = self._location.prefix
        names = (name.removeprefix(prefix) for name in repositories if name.startswith(prefix))
        return sorted(filter(MODEL_NAME.fullmatch, names))

    async def versions(self, model: str) -> list[str]:
        async with self._lookup():
            return sorted(await self._list(self._url(model, "tags/list"), model, "tags"))

    async def digest(self, model: str, version: str) -> str | None:
        url = self._url(model, f"manifests/{version}")
        async with self._lookup():
            reply = await self._find("HEAD", url, model)
            if reply and (digest := reply.headers.get("Docker-Content-Digest")):
                return digest
            # That header is optional; the digest is by definition the manifest's hash.
            reply = reply and await self._find("GET", url, model)
            return f"sha256:{hashlib.sha256(reply.body).hexdigest()}" if reply else None

    async def fetch(self, model: str, digest: str, report: Callable[[str], None]) -> str:
        repository = self._location.repository(model)
        reference = f"{repository}@{digest}"
        if image := await self._engine.ask(lambda client: find_image(client, reference)):
            return image
        try:
            await pull(self._engine, repository, digest, self._login, report)
        except StreamError as error:
            if await self.digest(model, digest) is None:
                raise BrokenVersion(
                    f"The registry no longer has {reference}. Push the version again, and send a new job."
                ) from error
            if any(words in str(error) for words in HOPELESS):
                raise BrokenVersion(f"Docker cannot use {reference}: {error}") from error
            raise Unavailable(f"Docker could not pull {reference}: {error}") from error
        if image := await self._engine.ask(lambda client: find_image(client, reference)):
            return image
        raise Unavailable(f"Docker's pull of {reference} ended without the image.")

    async def publish(self, image_id: str, model: str, version: str, report: Callable[[str], None]) -> None:
        repository = self._location.repository(model)
        remote = f"{repository}:{version}"
        # The engine pushes by name, so a second image must not take the name meanwhile.
        async with self._pushing.setdefault(remote, asyncio.Lock()):
            await tag_image(self._engine, image_id, model, version)
            try:
                await self.check()  # The engine would keep trying a dead registry for a minute.
                # This name stays after a push: without it, the engine forgets the image's digest too.
                await tag_image(self._engine, image_id, repository, version)
                await push(self._engine, repository, version, self._login, report)
            except (StreamError, Unavailable) as error:
                with suppress(Unavailable):
                    await self._engine.ask(lambda client: client.api.remove_image(remote))
                raise Unavailable(
                    f"{remote} could not be pushed: {str(error).rstrip('.')}. "
                    f"The image is kept in this node's Docker as `{model}:{version}`."
                ) from error

    async def check(self) -> None:
        async with self._lookup():
            await self._check_login()

    def _url(self, model: str, rest: str) -> URL:
        return self._api / f"{self._location.prefix}{model}/{rest}"

    @asynccontextmanager
    async def _lookup(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT):
                yield
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = str(error) or f"no answer in {LOOKUP_TIMEOUT} s"
            raise Unavailable(
                f"The registry at {self._location.origin} cannot be used: {cause}. "
                "Check that it is up, and `registry.url`."
            ) from error

    async def _check_login(self) -> None:
        reply = await self._client.request("GET", self._api / "", "")
        if reply.status in (401, 403):
            raise self._client.refusal()
        if reply.status != 200:
            raise ValueError(f"it answered {reply.status} to /v2/")

    async def _find(self, method: str, url: URL, scope: str) -> Reply | None:
        reply = await self._client.request(method, url, scope)
        if reply.status == 200:
            return reply
        if reply.status not in (400, 401, 403, 404, 405):
            raise ValueError(f"it answered {reply.status} to {url.path}")
        # Registries deny what does not exist, and many deny the catalog. A wrong login or address looks
        # the same, and must not pass for a missing model.
        await self._check_login()
        return None

    async def _list(self, first_page: URL, scope: str, key: str) -> list[str]:
        names: list[str] = []
        page: URL | None = first_page
        while page and (reply := await self._find("GET", page, scope)):
            names += reply.json().get(key) or ()
            page = reply.next_page
        return names
