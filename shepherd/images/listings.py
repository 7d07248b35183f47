"""Lists of models and tags, which a sound registry may take a minute to make when it keeps them in S3."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from dataclasses import dataclass, field

from shepherd.errors import Unavailable

MOST_KEPT = 1000


@dataclass
class _Listing:
    began: float
    names: list[str] | None = None
    """While it is being made: what the slow listing before it found."""
    error: Unavailable | None = None
    good_until: float = float("inf")
    done: asyncio.Event = field(default_factory=asyncio.Event)


class Listings:
    """Callers share a listing that is under way. A slow one goes on without them, and is kept for later."""

    def __init__(self, spawn: Callable[[Coroutine[None, None, None]], None]) -> None:
        self._spawn = spawn
        self._listings: dict[Hashable, _Listing] = {}

    async def get(
        self, key: Hashable, ask: Callable[[], Awaitable[list[str]]], patience: float
    ) -> list[str] | None:
        """None if it is not ready `patience` seconds after it began. Raises what `ask` does."""
        listing = self._listings.get(key)
        if listing is None or time.monotonic() > listing.good_until:
            listing = self._listings[key] = _Listing(time.monotonic(), listing.names if listing else None)
            self._spawn(self._make(key, listing, ask, patience))
        if listing.names is None:
            try:
                async with asyncio.timeout(listing.began + patience - time.monotonic()):
                    await listing.done.wait()
            except TimeoutError:
                return None
        if listing.error:
            raise type(listing.error)(str(listing.error))
        return listing.names

    async def _make(
        self, key: Hashable, listing: _Listing, ask: Callable[[], Awaitable[list[str]]], patience: float
    ) -> None:
        try:
            listing.names = await ask()
        except Unavailable as error:
            listing.error = error
        finally:
            took = time.monotonic() - listing.began
            # So it keeps the registry busy half the time at most.
            listing.good_until = time.monotonic() + took
            if listing.error or took < patience or len(self._listings) > MOST_KEPT:
                del self._listings[key]
            listing.done.set()
