"""Aliases and the deployments that move them. A copy in memory follows every commit."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar

from shepherd import clock
from shepherd.jobs import Target
from shepherd.ledger import lookup, queue, slices, versions
from shepherd.ledger.database import Connection, Lane
from shepherd.ledger.slices import Intent, Kind, More, Slices
from shepherd.ledger.versions import Alias, Deployment, DeploymentState
from shepherd.ledger.writer import Writer
from shepherd.signals import Signal

T = TypeVar("T")
Snapshot = tuple[int, dict[tuple[str, str], Alias], dict[Target, tuple[str, float]]]

_MOVES_PER_JOB = 4
"""A move changes two columns, so a commit can afford more of them than of other changes."""
_TO_SPREAD = 3
"""Seconds that a move waits for a node that still sends jobs to the old version."""

_TO_SETTLE = 60.0
"""Seconds after a deployment in which the old version's queue empties, and the new one gets jobs."""


class Deployed(NamedTuple):
    id: str
    since: float
    """When it began; but never later than this node learnt of it, whatever another node's clock said."""


class Aliases:
    def __init__(self, holder: str, reader: Lane, writer: Writer, slices: Slices) -> None:
        self.current: dict[tuple[str, str], Alias] = {}
        """By model and name."""
        self.deployed: dict[Target, Deployed] = {}
        """Each version's last live deployment."""
        self.changed = Signal[[]]()
        self.epoch = -1
        """Counts the changes that `current` includes."""
        self._deploying: dict[str, tuple[Target, float]] = {}
        """By deployment: its version, and until when it counts as under way."""
        self._holder = holder
        self._read = reader.read
        self._write = writer.write
        self._slices = slices

    async def reload(self) -> None:
        self._follow(await self._read(_snapshot))

    async def history(self, model: str | None, limit: int) -> list[Deployment]:
        return await self._read(lambda db: versions.history(db, model, limit))

    async def first_uses(self) -> list[Target]:
        return await self._read(versions.first_uses)

    async def record_first_use(self, target: Target) -> None:
        """Point the default alias at the version, unless it points somewhere already."""
        await self._change(lambda db: versions.record_first_use(db, target))

    def deploying(self) -> set[Target]:
        """The versions that this node is deploying, or has just deployed."""
        return {target for target, until in self._deploying.values() if until > clock.now()}

    def begin(self, deployment: Deployment) -> asyncio.Future[None]:
        """Record a deployment as loading. It takes the place of any other that is, for the same alias."""
        self._deploying = {key: each for key, each in self._deploying.items() if each[1] > clock.now()}
        self._deploying[deployment.id] = deployment.target, math.inf
        return self._write(lambda db: versions.begin_deployment(db, deployment, self._holder))

    async def conclude(self, deployment: Deployment, replacing: Target | None = None) -> Deployment:
        """Make it live or failed, unless it has been overtaken. Return it as the ledger has it."""

        def work(db: Connection) -> Deployment:
            versions.set_state(db, deployment, DeploymentState.LOADING)
            stored = versions.deployment(db, deployment.id) or deployment
            if replacing is not None and stored.state is DeploymentState.LIVE:
                versions.pin_first_use(db, replacing)
            return stored

        stored = await self._change(work)
        settling = _TO_SETTLE if stored.state is DeploymentState.LIVE else 0.0
        self._deploying[deployment.id] = deployment.target, clock.now() + settling
        return stored

    async def roll_back(
        self, model: str, alias: str, version: str | None = None, *, dry_run: bool = False
    ) -> tuple[Deployment, Alias] | None:
        """Undo the last live deployment and its repeats, unless it is of another `version` than that.

        Return it, and the alias without it. None if there is none, or nothing before it.
        """

        def work(db: Connection) -> tuple[Deployment, Alias] | None:
            live = versions.live_deployments(db, model, alias)
            steps = list(
                takewhile(lambda step: (step.target, step.weight) == (live[0].target, live[0].weight), live)
            )
            if not live or (steps == live and not versions.has_first_use(db, model, alias)):
                return None
            after = versions.aliases(db, without=steps)[model, alias]
            if dry_run or version not in (None, steps[0].target.version):
                return steps[0], after
            return self._undo(db, steps, DeploymentState.ROLLED_BACK, None), after

        return await (self._read(work) if dry_run else self._change(work))

    async def withdraw(self, canary: Deployment, reason: str) -> Deployment | None:
        """Undo the canary, with the earlier steps that led to it. None if it is no longer the last."""

        def work(db: Connection) -> Deployment | None:
            live = versions.live_deployments(db, canary.target.model, canary.alias)
            if not live or live[0].id != canary.id:
                return None
            steps = list(takewhile(lambda deployment: deployment.weight < 100, live))
            return self._undo(db, steps, DeploymentState.WITHDRAWN, reason)

        return await self._change(work)

    async def moved(self, undone: Deployment) -> None:
        """Return when its queued jobs have left it."""
        await self._slices.finish(_leaving(undone))

    def _undo(
        self, db: Connection, steps: list[Deployment], state: DeploymentState, reason: str | None
    ) -> Deployment:
        undone = [replace(deployment, state=state, reason=reason) for deployment in steps]
        for deployment in undone:
            versions.set_state(db, deployment, DeploymentState.LIVE)
        progress = _Move(self._holder, versions.epoch(db))
        for deployment in undone:
            slices.intend(db, _leaving(deployment), progress, pauses=" ".join(deployment.target))
        slices.advance(db, _leaving(undone[0]), move)
        return undone[0]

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
            self.epoch, self.current, latest = snapshot
            known = {each.id: each for each in self.deployed.values()}
            self.deployed = {
                target: known.get(key) or Deployed(key, min(began, clock.now()))
                for target, (key, began) in latest.items()
            }
            self.changed()


def _snapshot(db: Connection) -> Snapshot:
    return versions.epoch(db), versions.aliases(db), versions.latest_live(db)


class _Move(NamedTuple):
    """The queue is gone through twice: at once, and for the jobs that came before all nodes knew."""

    mover: str
    epoch: int
    after: str = ""
    waited: int = 0
    again: bool = False


def _leaving(undone: Deployment) -> Intent:
    return Intent(Kind.MOVE, " ".join([undone.alias, *undone.target]))


def move(db: Connection, subject: str, progress: list[Any]) -> More | None:
    """Give the stable version the queued jobs that came by the alias to one that it no longer points to."""
    name, *version = subject.split(" ")
    source, so_far = Target(*version), _Move(*progress)
    alias = versions.alias(db, source.model, name)
    if source == alias.stable or (alias.canary and source == alias.canary.target):
        return None
    limit = db.allowance * _MOVES_PER_JOB
    found = db.execute(
        "SELECT key, alias, digest FROM jobs WHERE model = ? AND version = ? AND state = 'queued' "
        f"AND {lookup.SINGLE} AND key > ? ORDER BY key LIMIT ?",
        [source.model, source.version, so_far.after, limit],
    ).fetchall()
    db.allowance -= len(found) // _MOVES_PER_JOB
    keys = [key for key, *how in found if how == [name, source.digest]]
    queue.move(db, lookup.by_keys(db, keys, files=False), alias.stable)
    if len(found) == limit:
        return More(so_far._replace(after=found[-1][0]))
    if so_far.again:
        return None
    behind = "SELECT 1 FROM nodes WHERE boot <> ? AND epoch < ? AND lease_until > ledger_clock()"
    if so_far.waited < _TO_SPREAD and db.execute(behind, [so_far.mover, so_far.epoch]).fetchone():
        return More(so_far._replace(waited=so_far.waited + 1), delay=1)
    return More(so_far._replace(after="", again=True))
