"""Aliases and the deployments that move them. A copy in memory follows every commit."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import Any, TypeVar

from shepherd.jobs import Target
from shepherd.ledger import queue, versions
from shepherd.ledger.database import Connection, Lane
from shepherd.ledger.versions import Alias, Deployment, DeploymentState
from shepherd.ledger.writer import Writer

T = TypeVar("T")
Snapshot = tuple[int, dict[tuple[str, str], Alias]]

_MOVE_AT_ONCE = 1000


class Aliases:
    def __init__(self, holder: str, reader: Lane, writer: Writer) -> None:
        self.current: dict[tuple[str, str], Alias] = {}
        """By model and name."""
        self.epoch = -1
        """Counts the changes that `current` includes."""
        self._holder = holder
        self._read = reader.read
        self._write = writer.write

    async def reload(self) -> None:
        self._follow(await self._read(_snapshot))

    async def history(self, model: str | None, limit: int) -> list[Deployment]:
        return await self._read(lambda db: versions.history(db, model, limit))

    async def first_uses(self) -> list[Target]:
        return await self._read(versions.first_uses)

    async def record_first_use(self, target: Target) -> None:
        """Point the default alias at the version, unless it points somewhere already."""
        await self._change(lambda db: versions.record_first_use(db, target))

    def begin(self, deployment: Deployment) -> asyncio.Future[None]:
        """Record a deployment as loading. It takes the place of any other that is, for the same alias."""
        return self._write(lambda db: versions.begin_deployment(db, deployment, self._holder))

    async def conclude(self, deployment: Deployment, replacing: Target | None = None) -> Deployment:
        """Make it live or failed, unless it has been overtaken. Return it as the ledger has it."""

        def work(db: Connection) -> Deployment:
            versions.set_state(db, deployment, DeploymentState.LOADING)
            stored = versions.deployment(db, deployment.id) or deployment
            if replacing is not None and stored.state is DeploymentState.LIVE:
                versions.pin_first_use(db, replacing)
            return stored

        return await self._change(work)

    async def roll_back(self, model: str, alias: str) -> Deployment | None:
        """Undo the last live deployment and its repeats. None if there is none, or nothing before it."""

        def work(db: Connection) -> Deployment | None:
            live = versions.live_deployments(db, model, alias)
            steps = list(
                takewhile(lambda step: (step.target, step.weight) == (live[0].target, live[0].weight), live)
            )
            if not live or (steps == live and not versions.has_first_use(db, model, alias)):
                return None
            return _undo(db, steps, DeploymentState.ROLLED_BACK, None)

        return await self._change(work)

    async def withdraw(self, canary: Deployment, reason: str) -> Deployment | None:
        """Undo the canary, with the earlier steps that led to it. None if it is no longer the last."""

        def work(db: Connection) -> Deployment | None:
            live = versions.live_deployments(db, canary.target.model, canary.alias)
            if not live or live[0].id != canary.id:
                return None
            steps = list(takewhile(lambda deployment: deployment.weight < 100, live))
            return _undo(db, steps, DeploymentState.WITHDRAWN, reason)

        return await self._change(work)

    async def move_stragglers(self, undone: Deployment) -> None:
        """Move the rest of a long queue, and the jobs that came while the alias was moving."""
        while await self._write(lambda db: _move_queued(db, undone)):
            pass

    async def _change(self, work: Callable[[Connection], T]) -> T:
        def change(db: Connection) -> tuple[T, Snapshot]:
            versions.next_epoch(db)
            return work(db), _snapshot(db)

        def follow(committed: asyncio.Future[Any]) -> None:
            if committed.exception() is None:
                self._follow(committed.result()[1])

        committed = self._write(change)
        committed.add_done_callback(follow)
        return (await asyncio.shield(committed))[0]  # The copy follows even if the caller hangs up.

    def _follow(self, snapshot: Snapshot) -> None:
        if snapshot[0] > self.epoch:
            self.epoch, self.current = snapshot


def _snapshot(db: Connection) -> Snapshot:
    return versions.epoch(db), versions.aliases(db)


def _undo(db: Connection, steps: list[Deployment], state: DeploymentState, reason: str | None) -> Deployment:
    undone = [replace(deployment, state=state, reason=reason) for deployment in steps]
    for deployment in undone:
        versions.set_state(db, deployment, DeploymentState.LIVE)
    for deployment in undone:
        _move_queued(db, deployment)
    return undone[0]


def _move_queued(db: Connection, undone: Deployment) -> int:
    alias = versions.aliases(db)[undone.target.model, undone.alias]
    if undone.target == alias.stable or (alias.canary and undone.target == alias.canary.target):
        return 0
    return queue.move(db, undone.alias, undone.target, alias.stable, _MOVE_AT_ONCE)
