"""The passing of time: queued jobs expire, and finished ones are removed with their files."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from shepherd import clock
from shepherd.errors import Unavailable
from shepherd.ledger import Ledger
from shepherd.service.sweeper import remove_unnamed
from shepherd.storage import Store

_EXPIRE_EVERY = 0.25


async def keep_expiring(ledger: Ledger) -> NoReturn:
    while True:
        with suppress(Unavailable):
            await ledger.expire()
        await asyncio.sleep(_EXPIRE_EVERY)


async def keep_removing(ledger: Ledger, store: Store, retention: float) -> NoReturn:
    """Rows go first, so that no job is ever shown without its files. The sweeper finds what that leaves."""
    while True:
        with suppress(Unavailable):
            while jobs := await ledger.delete_finished(clock.now() - retention):
                await remove_unnamed(ledger, store, {folder for job in jobs for folder in job.folders})
        await asyncio.sleep(min(max(retention / 10, 0.5), 60))
