"""Keeps a registry that has fallen silent from adding its timeout to every request."""

import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import TypeVar

from shepherd.errors import Unavailable

logger = logging.getLogger(__name__)

T = TypeVar("T")

PROMPT = 0.5
"""A failure that comes within this many seconds is cheap enough for every request to meet by itself."""


class Breaker:
    """After a slow failure, questions fail at once, while the latest is repeated in the background.

    Not the one that failed, or trouble with one name would hold up all the others for good.
    """

    def __init__(self, name: str, spawn: Callable[[Coroutine[None, None, None]], None]) -> None:
        self._name = name
        self._spawn = spawn
        self._trouble: str | None = None
        self._probing = False
        self._latest: Callable[[], Awaitable[object]] | None = None

    def refuse_if_silent(self) -> None:
        if self._probing and self._trouble:
            raise Unavailable(self._trouble)

    async def ask(self, question: Callable[[], Awaitable[T]]) -> T:
        self._latest = question
        self.refuse_if_silent()
        began = time.monotonic()
        try:
            return await self._noting(question)
        except Unavailable:
            if time.monotonic() - began > PROMPT and not self._probing:
                self._probing = True
                self._spawn(self._probe())
            raise

    async def _probe(self) -> None:
        # Not a ping: a registry whose storage hangs still answers that.
        try:
            while question := self._latest:
                began = time.monotonic()
                with suppress(Unavailable):
                    await self._noting(question)
                    return
                if time.monotonic() - began <= PROMPT:
                    return
        finally:
            self._probing = False

    async def _noting(self, question: Callable[[], Awaitable[T]]) -> T:
        try:
            answer = await question()
        except Unavailable as error:
            if self._trouble is None:
                logger.warning("%s", error)
            self._trouble = str(error)
            raise
        if self._trouble is not None:
            logger.info("The registry at %s answers again.", self._name)
            self._trouble = None
        return answer
