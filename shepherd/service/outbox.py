"""Works off one kind of notice: each until it succeeds, through restarts, and off the jobs' path."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from shepherd.errors import Unavailable
from shepherd.jobs import Job
from shepherd.ledger import Ledger, Notice, NoticeKind
from shepherd.sheep.retry import retrying
from shepherd.signals import wait_at_most

logger = logging.getLogger(__name__)

AT_ONCE = 16
"""In each lane."""
MOST_TRIES = 84
"""With the pauses below, three days."""
_LOOK_EVERY = 1.0


def pause_after(failures: int) -> float:
    return min(2.0 ** (failures - 1), 3600)


class Sender:
    def __init__(
        self, ledger: Ledger, kind: NoticeKind, deliver: Callable[[Notice], Awaitable[None]]
    ) -> None:
        """`deliver` raises `Unavailable` to be called again later. It may also be called twice."""
        self._outbox = ledger.outbox
        self._kind = kind
        self._deliver = deliver
        self._in_hand: dict[str, set[str]] = {}
        self._due = asyncio.Event()
        ledger.ended.connect(self._notice)

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as deliveries:
            while True:
                self._due.clear()
                # A copy, for the ledger's thread.
                in_hand = {lane: set(keys) for lane, keys in self._in_hand.items()}
                with suppress(Unavailable):
                    for notice in await self._outbox.take(self._kind, in_hand, AT_ONCE):
                        self._in_hand.setdefault(notice.lane, set()).add(notice.key)
                        deliveries.create_task(self._carry(notice))
                await wait_at_most(self._due, _LOOK_EVERY)

    def _notice(self, jobs: list[Job]) -> None:
        for job in jobs:
            if job.options.webhook or job.options.write_back:
                self._due.set()

    async def _carry(self, notice: Notice) -> None:
        settle = partial(self._outbox.remove, notice)
        try:
            await self._deliver(notice)
        except Unavailable as error:
            failures, about = notice.tries + 1, {"job": notice.job_id}
            if failures >= MOST_TRIES:
                logger.error("Job %s: %s That was the last try.", notice.job_id, error, extra=about)
            else:
                level = logging.WARNING if failures == 1 else logging.DEBUG
                logger.log(level, "Job %s: %s It will be tried again.", notice.job_id, error, extra=about)
                settle = partial(self._outbox.put_off, notice, pause_after(failures))
        await retrying(settle)
        self._in_hand[notice.lane].remove(notice.key)
        self._due.set()
