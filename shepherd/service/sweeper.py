"""Deletes from the store the files that no job names, and only where the ledger is known to be its owner."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import NoReturn

from shepherd import clock
from shepherd.errors import Unavailable
from shepherd.ledger import Ledger
from shepherd.names import KEY, new_key
from shepherd.service.store_mark import StoreMark
from shepherd.storage import Store

logger = logging.getLogger(__name__)

GRACE = 3600.0
_FIRST_AFTER, _EVERY = 60.0, 6 * 3600.0


@dataclass(frozen=True)
class Sweeper:
    ledger: Ledger
    store: Store
    mark: StoreMark

    async def remove_unnamed(self, folders: Collection[str]) -> set[str]:
        """Return those that went. One stays while any job has a file in it, as one that came `after` may."""
        unnamed = await self.ledger.unnamed(folders) if folders else set()
        if not unnamed or not await self.mark.allows_deleting():
            return set()
        for folder in unnamed:
            await self.store.delete(folder)
        return unnamed

    async def discard(self, folders: Collection[str]) -> None:
        """As `remove_unnamed`, but what an outage keeps is left to the next sweep."""
        with suppress(Unavailable):
            await self.remove_unnamed(folders)

    async def sweep(self, uploading: Iterable[str], before: float) -> None:
        """Remove what a crash in mid-upload, or an outage in mid-delete, has left.

        A key tells when its submission began. Only those older than `before` and every upload are touched.
        """
        cutoff, kept = min([new_key(before), *uploading]), 0
        async with aclosing(self.store.folders()) as pages:
            async for page in pages:
                keys = [key for key in page if KEY.fullmatch(key)]
                foreign = await self.ledger.marks.foreign(keys)
                kept += len(await self.ledger.unnamed(foreign))
                if gone := await self.remove_unnamed({key for key in keys if key < cutoff} - foreign):
                    logger.info("Deleted the folders that no job names: %s.", ", ".join(sorted(gone)))
        if kept:
            logger.warning(
                "Folders that another copy of this ledger may have made in the store: %d. They are kept "
                "until you run `shepherd restore --adopt`.",
                kept,
            )

    async def keep_sweeping(self, uploading: Callable[[], Iterable[str]]) -> NoReturn:
        await asyncio.sleep(_FIRST_AFTER)
        while True:
            try:
                await self.sweep(uploading(), clock.now() - GRACE)
            except Unavailable as error:
                logger.warning("Stray files were not swept: %s", error)
            await asyncio.sleep(_EVERY)
