"""Whether this ledger may delete in its store.

A copy of a ledger has the same prefix there, and would take all that is newer than itself for garbage. So the
ledger keeps a numbered mark in the store, and renews it while it lives. A mark that it did not issue proves
that another copy has gone further.
"""

import asyncio
import json
import logging
import time
from contextlib import aclosing, suppress
from enum import Enum, auto
from typing import NamedTuple, NoReturn

from shepherd import clock
from shepherd.errors import ConfigError, Conflict, NotFound, Unavailable
from shepherd.ledger.marks import Marks, Standing
from shepherd.names import KEY, new_key, tag_of
from shepherd.storage import Store

logger = logging.getLogger(__name__)

NAME = ".mark"
RENEW_EVERY = 10.0
_SILENCES = 2.5
"""So many times `RENEW_EVERY` with no new mark, and its ledger is taken for stopped."""
_LONG_DEAD = 600.0
"""Seconds. More than any two clocks should differ by."""
_REMIND_EVERY = 600.0
BEHIND = (
    "This ledger is behind its store: another copy of it has written there since, and may still be running. "
    "Nothing is deleted there, and `retention` is suspended. If this copy is the one to keep, stop the other "
    "and run `shepherd restore --adopt`."
)


class Mark(NamedTuple):
    number: int
    tag: str
    """Of the process that wrote it."""
    place: str
    at: float
    last: bool
    """Its ledger was being closed."""


class Verdict(Enum):
    OWN = auto()
    MOVED = auto()
    """The ledger issued the mark, but elsewhere. Either it has been moved, or it is a fresh copy."""
    BEHIND = auto()


def judge(mark: Mark | None, standing: Standing) -> Verdict:
    if mark is None:
        return Verdict.OWN
    if mark.number > standing.number or not standing.knows_tag:
        return Verdict.BEHIND
    return Verdict.OWN if mark.place == standing.place else Verdict.MOVED


async def read_mark(store: Store) -> Mark | None:
    try:
        fields = json.loads(await store.get(NAME))
        return Mark(*(fields[name] for name in Mark._fields))
    except NotFound:
        return None
    except (ValueError, LookupError, TypeError):
        return Mark(0, "", "", 0, last=True)  # No ledger issued that.


async def is_renewed(store: Store, mark: Mark | None) -> bool:
    """Whether the ledger that wrote the mark lives. It takes a while to be sure that it does not."""
    if mark is None or mark.last or clock.now() - mark.at > _LONG_DEAD:
        return False
    logger.info("Watching the store for up to %g s, in case a ledger is using it.", _SILENCES * RENEW_EVERY)
    for _ in range(round(10 * _SILENCES)):
        await asyncio.sleep(RENEW_EVERY / 10)
        if (now := await read_mark(store)) != mark:
            return not (now and now.last)
    return False


async def check_no_twin(store: Store, mark: Mark | None) -> None:
    if mark and await is_renewed(store, mark):
        raise Conflict(
            f"A node is using this store, with the ledger at {mark.place}. Stop it first; or, to try a "
            "backup out, give the config another `data_root`, `database` and bucket.",
        )


class StoreMark:
    def __init__(self, marks: Marks, store: Store) -> None:
        self.behind = False
        """As of the last look."""
        self._marks = marks
        self._store = store

    async def allows_deleting(self) -> bool:
        """It looks each time, since the node may have been frozen while another adopted the store."""
        verdict, _, standing = await self._look()
        return verdict is Verdict.OWN and not standing.paused

    async def check_store(self, place: object) -> None:
        """Refuse a store that is not the one that the jobs' inputs went to, or they would all fail."""
        with suppress(Unavailable):  # A node may start during an outage.
            if not (keys := await self._marks.awaited_inputs()) or await read_mark(self._store):
                return
            for key in keys:
                with suppress(NotFound):
                    if [chunk async for chunk in self._store.read(key, 0, 1)]:
                        return
            raise ConfigError(
                f"The inputs of jobs that have yet to run are not in {place}. Is it mounted, and is "
                "`storage` as it was? If they are lost, and those jobs may fail, run "
                "`shepherd restore --adopt`."
            )

    async def keep(self) -> NoReturn:
        said_at, doubted = 0.0, None
        while True:
            with suppress(Unavailable):
                verdict, mark, standing = await self._look()
                if verdict is Verdict.MOVED and mark != doubted:
                    alone = not (await is_renewed(self._store, mark) or await self.count_foreign())
                    if await read_mark(self._store) != mark:
                        continue
                    verdict, doubted = (Verdict.OWN, None) if alone else (verdict, mark)
                was_behind, self.behind = self.behind, verdict is not Verdict.OWN
                if self.behind and (not was_behind or time.monotonic() - said_at > _REMIND_EVERY):
                    logger.error(BEHIND)
                    said_at = time.monotonic()
                elif was_behind and not self.behind:
                    logger.warning("The store is this ledger's again, and deleting resumes.")
                if not self.behind:
                    await self._renew(standing, last=False)
            await asyncio.sleep(RENEW_EVERY)

    async def close(self, *, last: bool) -> None:
        """So that every earlier copy is behind, however recent."""
        with suppress(Unavailable):
            verdict, _, standing = await self._look()
            if verdict is Verdict.OWN:
                await self._renew(standing, last=last)

    async def adopt(self, *, watched: bool = False) -> int:
        """Make the store this ledger's. Return how many folders that gives up to the sweeper.

        With `watched`, the caller has made sure that no other ledger lives.
        """
        verdict, mark, standing = await self._look()
        if verdict is not Verdict.OWN and not watched:
            await check_no_twin(self._store, mark)
        foreign = await self.count_foreign()
        await self._marks.adopt(mark.number if mark else 0)
        await self._renew(standing, last=True)
        return foreign

    async def count_foreign(self) -> int:
        count = 0
        async with aclosing(self._store.folders()) as pages:
            async for page in pages:
                count += len(await self._marks.foreign([key for key in page if KEY.fullmatch(key)]))
        return count

    async def _look(self) -> tuple[Verdict, Mark | None, Standing]:
        """The store first: a mark is committed before it is written there."""
        mark = await read_mark(self._store)
        standing = await self._marks.standing(mark.tag if mark else "")
        return judge(mark, standing), mark, standing

    async def _renew(self, standing: Standing, *, last: bool) -> None:
        mark = Mark(await self._marks.issue(), tag_of(new_key()), standing.place, clock.now(), last)
        await self._store.put(NAME, json.dumps(mark._asdict()).encode())
