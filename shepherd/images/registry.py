"""One registry: tags are looked up over HTTP, and the engine pulls by digest."""

import asyncio
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from yarl import URL

from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images.engine import Engine, Log, StreamError
from shepherd.images.manifests import Manifest
from shepherd.images.names import is_attachment, is_version
from shepherd.images.registry_client import RegistryClient
from shepherd.images.source import Refused
from shepherd.images.transfer import HOPELESS, pull, push
from shepherd.names import MODEL_NAME

LISTING_DEADLINE = 60
MOST_LISTED = 100_000
"""A public registry's catalog has next to no end."""


class Registry:
    def __init__(self, engine: Engine, client: RegistryClient, timeout: float) -> None:
        self.name = str(client.location.origin)
        self._engine = engine
        self._client = client
        self._location = client.location
        self.timeout = timeout
        self._pushing = WeakValueDictionary[str, asyncio.Lock]()

    async def models(self) -> list[str]:
        repositories = await self._list(self._client.api / "_catalog", "_catalog", "repositories")
        prefix = self._location.prefix
        names = (name.removeprefix(prefix) for name in repositories if name.startswith(prefix))
        return sorted(filter(MODEL_NAME.fullmatch, names))

    async def versions(self, model: str) -> list[str]:
        tags = await self._list(self._client.url(model, "tags/list"), model, "tags")
        return sorted(tag for tag in tags if is_version(tag))

    async def digest(self, model: str, tag_or_digest: str) -> str | None:
        if is_attachment(tag_or_digest):
            return None
        async with self._client.within(self.timeout):
            return await self._client.digest(model, tag_or_digest)

    def reference(self, model: str, digest: str) -> str:
        return f"{self._location.repository(model)}@{digest}"

    async def config(self, model: str, digest: str) -> dict[str, Any] | None:
        """What the image says of itself, with no pull. Of several platforms, the first."""
        async with self._client.within(self.timeout):
            path = f"manifests/{digest}"
            for _ in range(3):  # An index, a manifest, a config.
                if (reply := await self._client.find("GET", self._client.url(model, path), model)) is None:
                    return None
                if path.startswith("blobs/"):
                    return reply.json().get("config") or {}
                manifest = Manifest.parse(path.removeprefix("manifests/"), reply)
                path = (
                    f"manifests/{manifest.children[0]}"
                    if manifest.children
                    else f"blobs/{next(iter(manifest.blobs), '')}"
                )
            raise BrokenVersion(f"{self.reference(model, digest)} is not an image.")

    async def pulled(self, model: str, digest: str) -> str | None:
        """The engine's id for the image, if it has it from this registry."""
        return await self._engine.image_id(self.reference(model, digest))

    async def pull(self, model: str, digest: str, report: Log) -> str:
        reference = self.reference(model, digest)
        try:
            await pull(self._engine, self._location.repository(model), digest, self._client.logins, report)
        except StreamError as error:
            if any(words in str(error) for words in HOPELESS):
                raise BrokenVersion(f"Docker cannot use {reference}: {error}") from error
            raise Unavailable(f"Docker could not pull {reference}: {error}") from error
        if image := await self.pulled(model, digest):
            return image
        raise Unavailable(f"Docker's pull of {reference} ended without the image.")

    async def publish(self, image_id: str, model: str, version: str, report: Log) -> None:
        repository = self._location.repository(model)
        remote = f"{repository}:{version}"
        # The engine pushes by name, so a second image must not take the name meanwhile.
        async with self._pushing.setdefault(remote, asyncio.Lock()):
            await self._engine.tag(image_id, model, version)
            try:
                await self.check()  # The engine would keep trying a dead registry for a minute.
                await self._push(image_id, repository, version, report)
            except Unavailable as error:
                raise type(error)(
                    f"{remote} could not be pushed: {str(error).rstrip('.')}. "
                    f"The image is kept in this node's Docker as `{model}:{version}`."
                ) from error

    async def _push(self, image_id: str, repository: str, tag: str, report: Log) -> None:
        # This name stays after a push: without it, the engine forgets the image's digest too.
        await self._engine.tag(image_id, repository, tag)
        try:
            await push(self._engine, repository, tag, await self._client.logins.renewed(), report)
        except StreamError as error:
            with suppress(Unavailable):
                await self._engine.ask(lambda client: client.api.remove_image(f"{repository}:{tag}"))
            await self.check()
            raise Refused(str(error)) from error

    async def check(self) -> None:
        async with self._client.within(self.timeout):
            await self._client.check_login()

    async def _list(self, first_page: URL, scope: str, key: str) -> list[str]:
        names: list[str] = []
        page: URL | None = first_page
        async with self._client.within(LISTING_DEADLINE):
            while (
                page and len(names) < MOST_LISTED and (reply := await self._client.find("GET", page, scope))
            ):
                names += reply.json().get(key) or ()
                page = reply.next_page
        return names
