"""Stops work on jobs that are no longer this node's: cancelled, or taken over while it was cut off."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

from shepherd import clock
from shepherd.errors import Unavailable
from shepherd.jobs import Job, State
from shepherd.ledger import Ledger
from shepherd.sheep.sheep import Sheep
from shepherd.signals import wait_at_most

_EVERY = 1.0
_SURELY_WRITTEN_AFTER = 15.0


class Cancellations:
    """Fencing already makes such work harmless. This only saves the GPU's time."""

    def __init__(self, sheep: Mapping[str, Sheep], ledger: Ledger) -> None:
        self._sheep = sheep
        self._ledger = ledger
        self._check_now = asyncio.Event()
        ledger.ended.connect(self._ended_here)
        ledger.cluster.ended_elsewhere.connect(self._ended_elsewhere)

    async def keep(self) -> NoReturn:
        while True:
            await wait_at_most(self._check_now, _EVERY)
            self._check_now.clear()
            if held := self._held():
                with suppress(Unavailable):
                    await self._verify(held)

    async def _verify(self, held: list[tuple[Sheep, Job]]) -> None:
        """A job may start before its row is written, so a missing row means nothing at first."""
        recent = clock.now() - _SURELY_WRITTEN_AFTER
        tokens = await self._ledger.holding_tokens([job.key for _, job in held])
        for sheep, job in held:
            if tokens.get(job.key, job.token if job.created_at > recent else None) != job.token:
                sheep.disown(job)

    def _ended_here(self, jobs: list[Job]) -> None:
        for job in jobs:
            if job.state is State.CANCELLED and (sheep := self._sheep.get(job.sheep or "")):
                sheep.disown(job)

    def _ended_elsewhere(self, ids: set[str]) -> None:
        if any(job.id in ids for _, job in self._held()):
            self._check_now.set()

    def _held(self) -> list[tuple[Sheep, Job]]:
        return [(sheep, job) for sheep in self._sheep.values() for job in sheep.jobs()]
