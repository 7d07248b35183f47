"""Waits out an outage of the store, the ledger, Docker or the disk."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from shepherd.errors import Unavailable

T = TypeVar("T")
logger = logging.getLogger(__name__)


async def retrying(operation: Callable[[], Awaitable[T]]) -> T:
    """Try until it succeeds. This costs a job no attempt."""
    pause = 0.1
    while True:
        try:
            return await operation()
        except (Unavailable, OSError) as error:
            logger.log(
                logging.WARNING if pause == 0.1 else logging.DEBUG, "Waiting for an outage to end: %s", error
            )
        await asyncio.sleep(pause)
        pause = min(pause * 2, 5)
