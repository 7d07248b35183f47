"""What can be asked about groups: to see, close, cancel, retry or delete them; and their upkeep."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import NoReturn

from shepherd import clock
from shepherd.catalog import Catalog
from shepherd.documents import Document
from shepherd.errors import Conflict, NotFound, Unavailable
from shepherd.groups import SHOWN, Group, GroupState
from shepherd.jobs import State, Target
from shepherd.ledger import Ledger
from shepherd.ledger.groups.cursor import signal_of
from shepherd.ledger.groups.results import SMALL, Result
from shepherd.service.admission import Admission
from shepherd.service.groups.results import is_text
from shepherd.service.sweeper import Sweeper
from shepherd.signals import wait_at_most

logger = logging.getLogger(__name__)

MOST_EXAMINED, MOST_CAUSES, _EXAMPLES = 10_000, 50, 5
_LOOK_EVERY = 1.0
_TO_PURGE = 5.0
_FETCHED_AT_ONCE = 16
_PARTICULARS = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"|\w*\d\w*")


def no_such_group(group_id: str) -> NotFound:
    return NotFound(f"There is no group `{group_id}`. `GET /v1/groups` lists them.", code="unknown_group")


class Groups:
    """Wherever there is an `owner`, the groups of others do not exist."""

    def __init__(self, ledger: Ledger, sweeper: Sweeper, catalog: Catalog, admission: Admission) -> None:
        self._ledger = ledger
        self._groups = ledger.groups
        self.sweeper = sweeper
        self._catalog = catalog
        self._admission = admission

    async def get(self, group_id: str, wait: float = 0, owner: str | None = None) -> Group:
        """When it has ended, or as it stands after `wait` seconds."""
        if not wait:
            return await self._find(group_id, owner)
        self._admission.check_waiter()
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        until = loop.time() + wait
        with self._ledger.watch(signal_of(group_id)) as watch, watch.following(lambda _: woken.set()):
            while True:
                woken.clear()
                group, left = await self._find(group_id, owner), until - loop.time()
                if group.final or left <= 0 or self._ledger.watchers.dismissed:
                    return group
                # Another node's news can be missed.
                await wait_at_most(woken, min(left, _LOOK_EVERY) if self._ledger.shared else left)

    async def newest(
        self,
        limit: int,
        state: GroupState | None,
        cursor: str | None,
        owner: str | None,
        kind: str | None = None,
    ) -> tuple[list[Group], str | None]:
        """A page, and the cursor of the next, if any."""
        groups = await self._groups.newest(limit + 1, state, owner, kind, cursor)
        return groups[:limit], groups[limit - 1].key if len(groups) > limit else None

    async def results(self, group: Group, state: State | None = None) -> AsyncGenerator[list[Result], None]:
        """Its final items in the list's order, some at a time. Small text and JSON outputs have data."""
        after: int | None = 0
        while after is not None:
            if (page := await self._groups.results(group, state, after)) is None:
                raise no_such_group(group.id)
            results, after = page
            stored = [at for at, each in enumerate(results) if each.key and _is_shown(each)]
            for start in range(0, len(stored), _FETCHED_AT_ONCE):
                some = stored[start : start + _FETCHED_AT_ONCE]
                found = await asyncio.gather(*(self._stored(results[at].key or "") for at in some))
                for at, data in zip(some, found, strict=True):
                    results[at] = results[at]._replace(data=data)
            if results:
                yield results

    async def failures(self, group: Group) -> Document:
        """Its first failures by cause, the commonest first. Numbers and quoted text make no other cause."""
        causes: dict[tuple[str | None, str], Document] = {}
        examined = 0
        async with aclosing(self.results(group, State.FAILED)) as pages:
            async for results in pages:
                for result in results[: MOST_EXAMINED - examined]:
                    message, examined = result.error_message or "", examined + 1
                    cause = causes.setdefault(
                        (result.error_kind, _PARTICULARS.sub("", message[:200].partition("\n")[0])),
                        {"kind": result.error_kind, "message": message, "count": 0, "examples": []},
                    )
                    cause["count"] += 1
                    if len(cause["examples"]) < _EXAMPLES:
                        cause["examples"].append({"name": result.name, "job": result.job})
                if examined == MOST_EXAMINED:
                    break
        commonest = sorted(causes.values(), key=lambda cause: -cause["count"])[:MOST_CAUSES]
        return {"failed": max(group.failed, examined), "examined": examined, "causes": commonest}

    async def close(self, group: Group) -> Group:
        if await self._groups.close(group) is False:
            raise Conflict(f"Group `{group.id}` closes when its listing ends.", code="not_open")
        return await self.get(group.id)

    async def cancel(self, group: Group) -> Group:
        if await self._groups.stop(group) is False:
            raise Conflict(
                f"Group `{group.id}` has finished already, so it cannot be cancelled.", code="already_final"
            )
        return await self.get(group.id)

    async def retry(self, group: Group) -> Group:
        """Its failed and cancelled items, on the present revisions of its versions."""
        self._admission.check_open()
        for route in group.template.routes.values():
            self._admission.permit(group.owner, route[-1].model, group.template.priority)
        await self._admission.check_room_for_group(group.owner)
        with self._admission.hiding_models(group.owner):
            routes = {
                model: tuple([await self._renewed(target) for target in route])
                for model, route in group.template.routes.items()
            }
        for route in routes.values():
            self._admission.check_placement(route[-1], group.template.pin)
        await self._groups.retry(group, routes)
        return await self.get(group.id)

    async def delete(self, group: Group) -> None:
        if await self._groups.delete(group) is False:
            raise Conflict(
                f"Group `{group.id}` has not finished. Cancel it, or wait, and then delete it.",
                code="not_final",
            )
        logger.info("Deleted group %s, as asked.", group.id)
        with suppress(Unavailable):
            await self.purged(group)

    async def purged(self, group: Group, seconds: float = _TO_PURGE) -> None:
        """Remove what is left of a deleted group, for up to so long. `keep` does the rest."""
        until = clock.now() + seconds
        while clock.now() < until and (deleted := await self._groups.purge(group)) is not None:
            await self.sweeper.discard({folder for each in deleted for folder in each.folders})

    async def keep(self) -> NoReturn:
        """Groups close and expire in their time, and deleted ones go, whichever node took them."""
        while True:
            deleted = []
            with suppress(Unavailable):
                await self._groups.time_out()
                for group in (found := await self._groups.deleted()):
                    await self.purged(group, _LOOK_EVERY / len(found))
                deleted = found
            if not deleted:
                await asyncio.sleep(_LOOK_EVERY)

    async def _find(self, group_id: str, owner: str | None) -> Group:
        group = await self._groups.find(group_id)
        if group is None or group.state not in SHOWN or owner not in (None, group.owner):
            raise no_such_group(group_id)
        return group

    async def _stored(self, key: str) -> bytes | None:
        """A file that the store has lost must not hide the other results. Its `url` tells of the loss."""
        try:
            return await self.sweeper.store.get(key)
        except NotFound:
            return None

    async def _renewed(self, target: Target) -> Target:
        return await self._catalog.locate(target.model, target.version, renew=True)


def _is_shown(result: Result) -> bool:
    return (result.size or 0) <= SMALL and is_text(result.content_type or "")
