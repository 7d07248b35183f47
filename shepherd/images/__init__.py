"""Images: where Docker sheep get them, and how a model's folder becomes one."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from shepherd.config.settings import RegistrySettings
from shepherd.images.engine import Engine
from shepherd.images.failover import Failover
from shepherd.images.known_tags import KnownTags
from shepherd.images.local import LocalImages
from shepherd.images.registry import Registry
from shepherd.images.registry_client import RegistryClient, open_session
from shepherd.images.source import ImageSource

__all__ = ["Engine", "ImageSource", "open_images"]

LOOKUP_TIMEOUT = 5
PAIRED_LOOKUP_TIMEOUT = 3
"""A request may have to wait out both registries, and is still due its answer within 10 s."""


@asynccontextmanager
async def open_images(
    engine: Engine,
    registry: RegistrySettings | None,
    declared: Callable[[str, str], bool] = lambda model, version: False,
    known_tags: Path | None = None,
) -> AsyncIterator[ImageSource]:
    """Give the registry if there is one, and else the engine's own images. Neither need be up yet.

    The file `known_tags` keeps what the registry has said for the next start.
    """
    if registry is None:
        yield LocalImages(engine, declared)
        return
    known = KnownTags(registry.url, known_tags)
    await known.load()
    timeout = PAIRED_LOOKUP_TIMEOUT if registry.fallback else LOOKUP_TIMEOUT
    async with open_session() as session:
        main, fallback = Registry(engine, RegistryClient(registry, "registry", session), timeout), None
        if registry.fallback is not None:
            client = RegistryClient(registry.fallback, "registry.fallback", session)
            fallback = Registry(engine, client, timeout)
        images = Failover(main, fallback, known)
        try:
            yield images
        finally:
            await images.close()
