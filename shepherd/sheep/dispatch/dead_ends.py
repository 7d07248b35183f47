"""Fails the jobs, and answers the probes, that have nothing left to wait for."""

import asyncio
from collections.abc import Callable, Mapping

from shepherd.errors import Unavailable
from shepherd.jobs import Failure, FailureKind, Pin, Target
from shepherd.ledger import Backlog, Ledger
from shepherd.sheep.dispatch.placement import Placement
from shepherd.sheep.dispatch.probes import Probes

Route = tuple[Target, Pin]
"""What decides where a line of the queue can go."""

_GRACE_FOR_FOLDERS = 5.0


class DeadEnds:
    def __init__(
        self,
        ledger: Ledger,
        probes: Probes,
        place: Callable[[Target, Pin], Placement],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._ledger = ledger
        self._probes = probes
        self._place = place
        self._tasks = tasks
        self._unschedulable_since: dict[Route, float] = {}
        self._failing: set[Route] = set()

    def check(self, now: float, seen_at: Mapping[Route, float], max_wait: float) -> None:
        """`seen_at` says since when this node has known of each line."""
        self._unschedulable_since = {
            route: self._unschedulable_since.get(route, now)
            for route in seen_at
            if self._place(*route).unschedulable
        }

        def verdict(line: Backlog) -> Failure | None:
            route = (line.target, line.pin)
            placement = self._place(*route)
            if placement.unschedulable:
                # A folder may be in the middle of being replaced, and a reload may be a slip that is undone.
                grace = _GRACE_FOR_FOLDERS if placement.unschedulable.kind is FailureKind.LOAD else max_wait
                return placement.unschedulable if now - self._unschedulable_since[route] >= grace else None
            waiting_since = max(line.oldest, seen_at[route])  # A retried job is old, but has just come.
            return placement.failure if waiting_since <= placement.failed_at else None

        for line in self._ledger.backlog:
            if not self.is_failing(line) and (failure := verdict(line)):
                self._failing.add((line.target, line.pin))
                self._tasks.create_task(self._fail(line, failure))
        for key, line in list(self._probes.open.items()):
            if failure := verdict(line):
                self._probes.settle(key, failure)

    def is_failing(self, line: Backlog) -> bool:
        """Its jobs stay in the queue until the ledger has failed them, and are not worth a load meanwhile."""
        return (line.target, line.pin) in self._failing

    async def _fail(self, line: Backlog, failure: Failure) -> None:
        try:
            await self._ledger.fail_queued(line.target, [line.pin], failure)
        except Unavailable:
            await asyncio.sleep(1)  # The line is still there, so this is tried again.
        finally:
            self._failing.discard((line.target, line.pin))
