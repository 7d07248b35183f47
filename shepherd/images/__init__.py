"""Images: where Docker sheep get them, and how a model's folder becomes one."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import aiohttp

from shepherd.config.settings import RegistrySettings
from shepherd.images.engine import Engine
from shepherd.images.local import LocalImages
from shepherd.images.registry import Registry
from shepherd.images.source import ImageSource

__all__ = ["Engine", "ImageSource", "open_images"]


@asynccontextmanager
async def open_images(
    engine: Engine,
    registry: RegistrySettings | None,
    declared: Callable[[str, str], bool] = lambda model, version: False,
) -> AsyncIterator[ImageSource]:
    """Give the registry if there is one, and else the engine's own images. Neither need be up yet."""
    if registry is None:
        yield LocalImages(engine, declared)
        return
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield Registry(engine, registry, session)
