"""The passing of time: queued jobs expire, and finished ones are removed with their files."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from shepherd import clock
from shepherd.errors import Unavailable
from shepherd.ledger import Ledger
from shepherd.ledger.deletion import Deleted
from shepherd.service.sweeper import Sweeper

logger = logging.getLogger(__name__)

_EXPIRE_EVERY = 0.25
_LONGEST_PAUSE = 60.0


async def keep_expiring(ledger: Ledger) -> NoReturn:
    while True:
        with suppress(Unavailable):
            await ledger.expire()
        await asyncio.sleep(_EXPIRE_EVERY)


async def keep_removing(
    what: str,
    delete: Callable[[float], Awaitable[list[Deleted]]],
    sweeper: Sweeper,
    retention: Callable[[], float],
) -> NoReturn:
    """Rows go first, so that no job is ever shown without its files. The sweeper finds what that leaves."""
    while True:
        count = 0
        with suppress(Unavailable):
            while await sweeper.mark.allows_deleting() and (jobs := await delete(clock.now() - retention())):
                count += len(jobs)
                await sweeper.remove_unnamed({folder for job in jobs for folder in job.folders})
        if count:
            logger.info(
                "Deleted the %s that finished over %g s ago, with their files: %d.", what, retention(), count
            )
        await asyncio.sleep(min(max(retention() / 10, 0.5), _LONGEST_PAUSE))
