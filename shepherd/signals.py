"""How a part tells of something without knowing who listens."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, ParamSpec

P = ParamSpec("P")


class Signal(Generic[P]):
    """A listener is given the part that owns the signal, and connects itself when it is built."""

    def __init__(self) -> None:
        self._listeners: list[Callable[P, object]] = []

    def connect(self, listener: Callable[P, object]) -> None:
        self._listeners.append(listener)

    def __call__(self, *arguments: P.args, **options: P.kwargs) -> None:
        for listener in self._listeners:
            listener(*arguments, **options)


async def wait_at_most(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
