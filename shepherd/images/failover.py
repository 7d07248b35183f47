"""Versions from the main registry; while that is down, from the fallback; and else from earlier pulls."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images.breaker import Breaker
from shepherd.images.engine import Log
from shepherd.images.known_tags import Known, KnownTags
from shepherd.images.listings import Listings
from shepherd.images.names import is_version
from shepherd.images.registry import Registry

logger = logging.getLogger(__name__)

T = TypeVar("T")
_MOST_DESCRIBED = 1000


class Failover:
    """Only the main registry can say that a version does not exist. Without it, that is an outage."""

    def __init__(self, main: Registry, fallback: Registry | None, known: KnownTags) -> None:
        self._main = main
        self._fallback = fallback
        self._known = known
        self._background: set[asyncio.Task[None]] = set()
        self._breakers = {each: Breaker(each.name, self._spawn) for each in (main, fallback) if each}
        self._listings = Listings(self._spawn)
        self._described: dict[tuple[str, str], tuple[str, dict[str, Any]]] = {}
        self._warned: dict[tuple[str, str], str] = {}

    async def close(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    async def models(self) -> list[str]:
        """As many as can be had soon. It raises only if the registries are down."""
        try:
            return await self._list(None, (model for model, _ in self._known.names()))
        except Unavailable:
            await self.check()
            return []

    async def versions(self, model: str) -> list[str]:
        known = (version for name, version in self._known.names() if name == model)
        return await self._list(model, filter(is_version, known))

    async def digest(self, model: str, version: str) -> str | None:
        try:
            digest = await self._ask(self._main, lambda main: main.digest(model, version))
        except Unavailable as outage:
            return await self._digest_in_outage(model, version, outage)
        known = self._known.get(model, version)
        if digest != (known and known.digest):
            await self._known.set(model, version, Known(digest) if digest else None)
            if digest and self._fallback:
                self._spawn(self._note_fallback(model, version, digest))
        return digest

    async def fetch(self, model: str, digest: str, report: Log) -> str:
        if image := await self._pulled(model, digest):
            return image
        outages = []
        for registry in self._breakers:
            try:
                # Asked first, since the engine is slow to give up on a silent registry.
                if await self._ask(registry, lambda each: each.digest(model, digest)):
                    return await registry.pull(model, digest, report)
            except Unavailable as error:
                outages.append(str(error))
        raise self._missing(model, digest, outages)

    async def describe(self, model: str, digest: str) -> tuple[str, dict[str, Any]]:
        """For a machine that pulls by itself: the image's full name, and its config.

        While the registries are down, the last answer stands: that machine may have the image already.
        """
        outages = []
        for registry in self._breakers:
            try:
                config = await self._ask(registry, lambda each: each.config(model, digest))
            except Unavailable as error:
                outages.append(str(error))
                continue
            if config is not None:
                if len(self._described) > _MOST_DESCRIBED:
                    self._described.clear()
                self._described[model, digest] = registry.reference(model, digest), config
                return self._described[model, digest]
        if outages and (model, digest) in self._described:
            return self._described[model, digest]
        raise self._missing(model, digest, outages)

    def _missing(self, model: str, digest: str, outages: list[str]) -> BrokenVersion | Unavailable:
        if outages:
            return Unavailable(" ".join(dict.fromkeys(outages)))
        return BrokenVersion(
            f"The registry no longer has {self._main.reference(model, digest)}. "
            "Push the version again, and send a new job."
        )

    async def publish(self, image_id: str, model: str, version: str, report: Log) -> None:
        await self._main.publish(image_id, model, version, report)
        with suppress(Unavailable):
            await self.digest(model, version)

    async def check(self) -> None:
        """Either registry will do, and the one that is down is not waited for."""
        checks = [asyncio.create_task(_trouble(registry)) for registry in self._breakers]
        try:
            for check in asyncio.as_completed(checks):
                if await check is None:
                    return
            raise Unavailable(" ".join(str(check.result()) for check in checks))
        finally:
            for task in checks:
                task.cancel()

    async def _list(self, model: str | None, known: Iterable[str]) -> list[str]:
        """A model's versions, or the models."""
        found, troubles = set(known), []
        for registry in self._breakers:
            try:
                names = await self._listing(registry, model)
            except Unavailable as error:
                troubles.append(str(error))
                continue
            if registry is self._main:
                return names
            found.update(names)
            troubles.append(f"The fallback at {registry.name} has no copy of what was asked for.")
        if not found:
            raise Unavailable(" ".join(troubles))
        return sorted(found)

    async def _listing(self, registry: Registry, model: str | None) -> list[str]:
        """It passes the breaker by, since a slow list says nothing of the lookups that jobs need."""
        self._breakers[registry].refuse_if_silent()
        ask = partial(registry.versions, model) if model else registry.models
        patience = registry.timeout if model else registry.timeout / 2
        if (names := await self._listings.get((registry, model), ask, patience)) is None:
            what = f"the tags of `{model}`" if model else "its catalog"
            raise Unavailable(
                f"The registry at {registry.name} gave no answer in {patience:g} s when asked for {what}. "
                "Try again, or name the version."
            )
        return names

    async def _digest_in_outage(self, model: str, version: str, outage: Unavailable) -> str:
        """What the tag stood for when last heard of, provided that the image can be had."""
        mirrored, trouble = await self._ask_fallback(lambda fallback: fallback.digest(model, version))
        known = self._known.get(model, version)
        if mirrored and not (known and known.digest != mirrored and known.outranks(mirrored)):
            await self._known.set(model, version, Known(mirrored, mirrored))
            return mirrored
        if known is None:
            raise Unavailable(f"{outage} {trouble}".strip())
        if mirrored:
            trouble = f"The fallback's `{model}:{version}` is out of date: the tag is now {known.digest}."
            if self._warned.get((model, version)) != known.digest:
                self._warned[model, version] = known.digest
                logger.warning("%s", trouble)
        with suppress(Unavailable):  # A front end has no engine.
            if await self._pulled(model, known.digest):
                return known.digest
        if (await self._ask_fallback(lambda fallback: fallback.digest(model, known.digest)))[0]:
            return known.digest
        raise Unavailable(f"{outage} {trouble}".strip())

    async def _note_fallback(self, model: str, version: str, digest: str) -> None:
        assert self._fallback is not None
        with suppress(Unavailable):
            mirrored = await self._ask(self._fallback, lambda fallback: fallback.digest(model, version))
            if self._known.get(model, version) == Known(digest):
                await self._known.set(model, version, Known(digest, mirrored or ""))

    async def _pulled(self, model: str, digest: str) -> str | None:
        for registry in self._breakers:
            if image := await registry.pulled(model, digest):
                return image
        return None

    async def _ask_fallback(self, question: Callable[[Registry], Awaitable[T]]) -> tuple[T | None, str]:
        """Its answer, and what to tell the caller if that is no help."""
        if self._fallback is None:
            return None, ""
        try:
            answer = await self._ask(self._fallback, question)
        except Unavailable as error:
            return None, str(error)
        return answer, f"The fallback at {self._fallback.name} has no copy of what was asked for."

    async def _ask(self, registry: Registry, question: Callable[[Registry], Awaitable[T]]) -> T:
        return await self._breakers[registry].ask(partial(question, registry))

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)


async def _trouble(registry: Registry) -> str | None:
    try:
        await registry.check()
    except Unavailable as error:
        return str(error)
    return None
