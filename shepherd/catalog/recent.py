"""Answers that are at most a few seconds old, at the cost of about one look-up a second."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from shepherd.errors import Unavailable

K = TypeVar("K")

FRESH, USABLE = 1.0, 3.0


@dataclass
class _Entry:
    value: str | None = None
    error: Unavailable | None = None
    at: float = -math.inf
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Recent(Generic[K]):
    """The caller who finds an answer old renews it. Others meanwhile take the old one, if it is usable."""

    def __init__(
        self, look_up: Callable[[K], Awaitable[str | None]], changed: Callable[[], None] = lambda: None
    ) -> None:
        self._look_up = look_up
        self._changed = changed
        self._entries: dict[K, _Entry] = {}

    def __contains__(self, key: K) -> bool:
        return key in self._entries and self._entries[key].at > -math.inf

    def last(self, key: K) -> str | None:
        return self._entries[key].value if key in self._entries else None

    def failed(self, key: K) -> bool:
        return key in self._entries and self._entries[key].error is not None

    def forget(self, key: K) -> None:
        self._entries.pop(key, None)

    async def get(self, key: K, *, renew: bool = False) -> str | None:
        entry = self._entries.get(key) or self._entries.setdefault(key, _Entry())
        asked_at = time.monotonic()
        if renew or asked_at - entry.at > (USABLE if entry.lock.locked() else FRESH):
            async with entry.lock:
                if renew or entry.at < asked_at:
                    await self._renew(key, entry)
        if entry.error is not None:
            raise Unavailable(str(entry.error))
        return entry.value

    async def _renew(self, key: K, entry: _Entry) -> None:
        before = (entry.value, entry.at > -math.inf)
        try:
            entry.value, entry.error = await self._look_up(key), None
        except Unavailable as error:
            entry.error = error
        entry.at = time.monotonic()
        if before != (entry.value, True):
            self._changed()
