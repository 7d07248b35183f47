"""Removes the files that no job names: those left by a crash in mid-upload or an outage in mid-delete."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import aclosing
from typing import NoReturn

from shepherd import clock
from shepherd.errors import Unavailable
from shepherd.ledger import Ledger
from shepherd.names import KEY, new_key
from shepherd.storage import Store

logger = logging.getLogger(__name__)

GRACE = 3600.0
_FIRST_AFTER, _EVERY = 60.0, 6 * 3600.0


async def remove_unnamed(ledger: Ledger, store: Store, folders: Collection[str]) -> None:
    """A folder stays for as long as any job has a file in it, as one that came `after` another may."""
    for folder in await ledger.unnamed(folders):
        await store.delete(folder)


async def sweep(ledger: Ledger, store: Store, uploading: Iterable[str], before: float) -> None:
    """A key tells when its submission began. Only those older than `before` and every upload are touched."""
    cutoff = min([new_key(before), *uploading])
    async with aclosing(store.folders()) as pages:
        async for page in pages:
            old = [key for key in page if KEY.fullmatch(key) and key < cutoff]
            await remove_unnamed(ledger, store, old)


async def keep_sweeping(ledger: Ledger, store: Store, uploading: Callable[[], Iterable[str]]) -> NoReturn:
    await asyncio.sleep(_FIRST_AFTER)
    while True:
        try:
            await sweep(ledger, store, uploading(), clock.now() - GRACE)
        except Unavailable as error:
            logger.warning("Stray files were not swept: %s", error)
        await asyncio.sleep(_EVERY)
