"""Aliases and the deployments that move them. A copy in memory follows every commit."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import Any, TypeVar

from shepherd.jobs import Target
from shepherd.ledger import queue, versions
from shepherd.ledger.sqlite import Connection
from shepherd.ledger.versions import Alias, Deployment, DeploymentState

T = TypeVar("T")
Transact = Callable[[Callable[[Connection], Any]], asyncio.Future[Any]]


class Aliases:
    def __init__(self, read: Transact, write: Transact) -> None:
        self.current: dict[tuple[str, str], Alias] = {}
        """By model and name."""
        self._read = read
        self._write = write

    async def load(self) -> None:
        await self._change(versions.fail_unfinished_deployments)

    async def history(self, model: str | None, limit: int) -> list[Deployment]:
        found: list[Deployment] = await self._read(lambda db: versions.history(db, model, limit))
        return found

    async def record_first_use(self, target: Target) -> None:
        """Point the default alias at the version, unless it points somewhere already."""
        await self._change(lambda db: versions.record_first_use(db, target))

    async def save(self, deployment: Deployment, replacing: Target | None = None) -> None:
        """Record a deployment's state. A live one moves the alias away from `replacing`."""

        def work(db: Connection) -> None:
            versions.save_deployment(db, deployment)
            if replacing is not None:
                versions.pin_first_use(db, replacing)

        await self._change(work)

    async def roll_back(self, model: str, alias: str) -> Deployment | None:
        """Undo the last live deployment. None if there is none, or nothing from before it."""

        def work(db: Connection) -> Deployment | None:
            live = versions.live_deployments(db, model, alias)
            if not live or (len(live) == 1 and not versions.has_first_use(db, model, alias)):
                return None
            return _undo(db, live[:1], DeploymentState.ROLLED_BACK, None)

        return await self._undo(work)

    async def withdraw(self, canary: Deployment, reason: str) -> Deployment | None:
        """Undo the canary, with the earlier steps that led to it. None if it is no longer the last."""

        def work(db: Connection) -> Deployment | None:
            live = versions.live_deployments(db, canary.target.model, canary.alias)
            if not live or live[0].id != canary.id:
                return None
            steps = list(takewhile(lambda deployment: deployment.weight < 100, live))
            return _undo(db, steps, DeploymentState.WITHDRAWN, reason)

        return await self._undo(work)

    async def _undo(self, work: Callable[[Connection], Deployment | None]) -> Deployment | None:
        undone = await self._change(work)
        if undone is not None:  # Jobs may have come by the old alias while that was being committed.
            await self._write(lambda db: _move_queued(db, undone))
        return undone

    async def _change(self, work: Callable[[Connection], T]) -> T:
        committed = self._write(lambda db: (work(db), versions.aliases(db)))
        committed.add_done_callback(self._follow)
        result: T = (await asyncio.shield(committed))[0]  # The copy follows even if the caller hangs up.
        return result

    def _follow(self, committed: asyncio.Future[Any]) -> None:
        if committed.exception() is None:
            self.current = committed.result()[1]


def _undo(db: Connection, steps: list[Deployment], state: DeploymentState, reason: str | None) -> Deployment:
    undone = [replace(deployment, state=state, reason=reason) for deployment in steps]
    for deployment in undone:
        versions.save_deployment(db, deployment)
    for deployment in undone:
        _move_queued(db, deployment)
    return undone[0]


def _move_queued(db: Connection, undone: Deployment) -> None:
    stable = versions.aliases(db)[undone.target.model, undone.alias].stable
    if stable != undone.target:
        queue.move(db, undone.alias, undone.target, stable)
