"""Withdraws a canary that has shown itself to be worse than the stable version."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from shepherd.documents import Document, timestamp
from shepherd.errors import Unavailable
from shepherd.jobs import Job, Target
from shepherd.ledger import Deployment, Ledger

logger = logging.getLogger(__name__)

FEWEST_JOBS = 20
MARGIN = 20
"""Percentage points."""
RECENT_JOBS = 200
"""Only the latest count on each side, so that a canary that goes bad late is not saved by its past."""
_PAUSE = 0.25


def verdict(canary: Sequence[bool], stable: Sequence[bool]) -> str | None:
    """From whether each job failed: the reason to withdraw the canary, if there is one."""
    ran, stable_ran = len(canary), len(stable) or 1
    if ran < FEWEST_JOBS or 100 * (sum(canary) * stable_ran - sum(stable) * ran) < MARGIN * ran * stable_ran:
        return None
    return f"{sum(canary)} of its last {ran} jobs failed, against {sum(stable)} of {len(stable)} stable ones."


async def compare(ledger: Ledger, canary: Deployment, stable: Target) -> Document:
    """Both sides' figures, from the jobs by which the canary is judged."""

    async def side(target: Target, weight: int) -> Document:
        failures = await ledger.outcomes(canary.alias, target, canary.id, RECENT_JOBS)
        times = sorted(await ledger.run_times(canary.alias, target, canary.id, RECENT_JOBS))
        ranks = (50, 95, 99) if times else ()
        return {
            "version": target.version,
            "weight": weight,
            "jobs": len(failures),
            "failed": sum(failures),
            "run": {f"p{rank}": round(times[len(times) * rank // 100], 4) for rank in ranks} or None,
        }

    return {
        "model": canary.target.model,
        "alias": canary.alias,
        "since": timestamp(canary.created_at),
        "stable": await side(stable, 100 - canary.weight),
        "canary": await side(canary.target, canary.weight),
    }


class Canaries:
    """The evidence is the ledger's, so it covers all nodes and outlasts a restart."""

    def __init__(
        self, ledger: Ledger, settle: Callable[[Deployment], Awaitable[None]], tasks: asyncio.TaskGroup
    ) -> None:
        self._ledger = ledger
        self._settle = settle
        self._tasks = tasks
        self._has_news: dict[tuple[str, str], bool] = {}
        """By the aliases that are being judged."""

    def notice(self, jobs: list[Job]) -> None:
        for job in jobs:
            name = (job.target.model, job.alias or "")
            alias = self._ledger.aliases.current.get(name)
            if alias and alias.canary and alias.canary.target == job.target:
                if name not in self._has_news:
                    self._tasks.create_task(self._keep_judging(name))
                self._has_news[name] = True

    async def _keep_judging(self, name: tuple[str, str]) -> None:
        while self._has_news[name]:
            self._has_news[name] = False
            began = time.monotonic()
            with suppress(Unavailable):
                await self._judge(name)
            took = time.monotonic() - began  # A small canary is a long search.
            await asyncio.sleep(max(_PAUSE, 5 * took))
        del self._has_news[name]

    async def _judge(self, name: tuple[str, str]) -> None:
        alias = self._ledger.aliases.current[name]
        if (canary := alias.canary) is None:
            return
        own, stable = [
            await self._ledger.outcomes(canary.alias, target, canary.id, RECENT_JOBS)
            for target in (canary.target, alias.stable)
        ]
        if (reason := verdict(own, stable)) and (
            undone := await self._ledger.aliases.withdraw(canary, reason)
        ):
            logger.warning("The canary %s was withdrawn: %s", canary.target, reason)
            await self._settle(undone)
