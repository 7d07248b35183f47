"""The passing of time: queued jobs expire, and finished ones are removed with their files."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from shepherd import clock
from shepherd.config.settings import Settings
from shepherd.errors import Unavailable
from shepherd.groups import Group
from shepherd.ledger import Ledger
from shepherd.ledger.deletion import Deleted
from shepherd.service.sweeper import Sweeper

logger = logging.getLogger(__name__)

_EXPIRE_EVERY = 0.25
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 60.0


async def keep_expiring(ledger: Ledger) -> NoReturn:
    while True:
        with suppress(Unavailable):
            await ledger.expire()
        await asyncio.sleep(_EXPIRE_EVERY)


class Retention:
    """Rows go first, so that no job is ever shown without its files. The sweeper finds what that leaves."""

    def __init__(self, ledger: Ledger, sweeper: Sweeper, settings: Callable[[], Settings]) -> None:
        self._ledger = ledger
        self._sweeper = sweeper
        self._settings = settings

    async def keep_for_jobs(self) -> NoReturn:
        await _repeat(self._apply_to_jobs, lambda: self._settings().shortest_retention)

    async def keep_for_groups(self) -> NoReturn:
        await _repeat(self._apply_to_groups, lambda: self._settings().shortest_retention)

    async def keep_for_gateway(self) -> NoReturn:
        await _repeat(self._apply_to_gateway, lambda: self._settings().gateway_retention)

    async def remove_jobs(self, age: float, version: tuple[str, str] | None = None) -> int:
        """Those that finished over so many seconds ago, of all models or of one version. Say how many."""
        what = f"jobs of {':'.join(version)}" if version else "jobs"
        return await self._remove(what, partial(self._ledger.delete_finished, version=version), age)

    async def remove_group(self, group: Group, age: float) -> bool:
        """Its jobs follow in slices."""
        before = clock.now() - age
        if (group.finished_at or math.inf) >= before or not await self._sweeper.mark.allows_deleting():
            return False
        if deleted := bool(await self._ledger.groups.delete(group, before)):
            logger.info("Deleted group %s, which ended over %g s ago.", group.id, age)
        return deleted

    async def _apply_to_jobs(self) -> None:
        settings = self._settings()
        if not settings.models.retentions:
            await self.remove_jobs(settings.shortest_retention)
            return
        for version in await self._ledger.all_versions():
            await self.remove_jobs(settings.retention_of(*version), version)

    async def _apply_to_groups(self) -> None:
        """A group is kept whole, and so for as long as any of its models asks."""
        settings = self._settings()
        async for group in self._ledger.groups.ended_before(clock.now() - settings.shortest_retention):
            ages = [settings.retention_of(target.model, target.version) for target in group.targets]
            await self.remove_group(group, max(ages, default=settings.retention or math.inf))

    async def _apply_to_gateway(self) -> None:
        await self._remove("gateway's jobs", self._ledger.delete_requests, self._settings().gateway_retention)

    async def _remove(
        self, what: str, delete: Callable[[float], Awaitable[list[Deleted]]], age: float
    ) -> int:
        count, before, may_delete = 0, clock.now() - age, self._sweeper.mark.allows_deleting
        try:
            while age < math.inf and await may_delete() and (jobs := await delete(before)):
                count += len(jobs)
                await self._sweeper.remove_unnamed({folder for job in jobs for folder in job.folders})
        finally:
            if count:
                logger.info(
                    "Deleted the %s that finished over %g s ago, with their files: %d.", what, age, count
                )
        return count


async def _repeat(apply: Callable[[], Awaitable[None]], retention: Callable[[], float]) -> NoReturn:
    """About ten times within the retention, which a reload may shorten during a pause."""
    while True:
        with suppress(Unavailable):
            await apply()
        since = time.monotonic()
        while True:
            await asyncio.sleep(_SHORTEST_PAUSE)
            if time.monotonic() - since >= min(retention() / 10, _LONGEST_PAUSE):
                break
