"""The other nodes' sheep, so that every scheduler sees the whole flock; and this node's, for them."""

import asyncio
import functools
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from shepherd.catalog import Catalog
from shepherd.errors import Unavailable
from shepherd.jobs import Target
from shepherd.ledger import Ledger, Peer
from shepherd.scheduling import SheepState, SheepView
from shepherd.sheep.dispatch import reports
from shepherd.sheep.dispatch.probes import Probes
from shepherd.sheep.dispatch.reports import NodeReport, Report
from shepherd.sheep.live import LiveJobs
from shepherd.signals import wait_at_most

_EVERY = 0.25
_LIST_FOLDERS_EVERY = 2.0


class Peers:
    def __init__(
        self,
        ledger: Ledger,
        catalog: Catalog,
        probes: Probes,
        live_jobs: LiveJobs,
        own_sheep: Callable[[], list[Report]],
        uploading: Collection[str],
        changed: Callable[[], None],
    ) -> None:
        self.sheep: list[Report] = []
        """Those of absent nodes too."""
        self._uploading = uploading
        self._ledger = ledger
        self._cluster = ledger.cluster
        self._catalog = catalog
        self._probes = probes
        self._live_jobs = live_jobs
        self._own_sheep = own_sheep
        self._changed = changed
        self._folders: dict[Path | None, frozenset[str]] = {}
        self._published: tuple[int, str] | None = None
        self._hurried = asyncio.Event()
        self._cluster.peers_changed.connect(self._hear)
        self._read()

    def live(self) -> list[Report]:
        return [sheep for report in _live(self._cluster.peers) for sheep in report.sheep]

    def progress(self, token: str) -> float | None:
        return next(
            (far.progress[token] for far in _live(self._cluster.peers) if token in far.progress), None
        )

    def uploading_since(self) -> list[str]:
        return [report.uploading_since for report in _live(self._cluster.peers) if report.uploading_since]

    async def reserve(self, target: Target) -> bool:
        """Publish a switch that has just begun, unless another node has begun one that the plan missed."""
        if not self._ledger.shared:
            return True
        known = _holders(self._cluster.peers, target.model)
        report, self._published = await self._report(), None
        try:
            return await self._cluster.publish(report, lambda now: _holders(now, target.model) <= known)
        except Unavailable:
            return False
        finally:
            self.hurry()

    def freeze(self) -> None:
        """The node is stopping. Its sheep stay on record, as draining, so that jobs for them wait."""
        last = [replace(own, view=SheepView(own.view.id, SheepState.DRAINING)) for own in self._own_sheep()]
        self._own_sheep = lambda: last
        self.hurry()

    def hurry(self) -> None:
        self._hurried.set()

    async def publish(self) -> None:
        latest = (self._ledger.aliases.epoch, await self._report())
        if latest != self._published:
            with suppress(Unavailable):
                await self._cluster.publish(latest[1])
                self._published = latest

    async def keep_publishing(self) -> NoReturn:
        listed_at = time.monotonic()
        while True:
            await wait_at_most(self._hurried, _EVERY)
            self._hurried.clear()
            if time.monotonic() - listed_at > _LIST_FOLDERS_EVERY:
                await self._list_folders()
                listed_at = time.monotonic()
            await self.publish()

    async def _list_folders(self) -> None:
        self._folders = {
            place: frozenset(names) for place, names in (await self._catalog.list_folders()).items()
        }

    async def _report(self) -> str:
        """A pool that has not been listed yet must not look empty: the others would refuse its jobs."""
        if {own.slot.pool.models_dir for own in self._own_sheep()} - {None, *self._folders}:
            await self._list_folders()
        servers = self._catalog.entries.named()

        @functools.cache
        def names_in(place: Path | None, both: bool) -> frozenset[str]:
            entries = {name for name, http in servers.items() if both or http.is_process == bool(place)}
            return self._folders.get(place, frozenset()).difference(servers) | entries

        sheep = [
            replace(own, folders=names_in(own.slot.pool.models_dir, own.slot.pool.also_bare))
            for own in self._own_sheep()
        ]
        since = min(self._uploading, default=None)
        return reports.encode(
            NodeReport(
                sheep, self._probes.asked(), self._probes.answers, since, self._live_jobs.progress(), servers
            )
        )

    def _hear(self) -> None:
        self._read()
        self._changed()
        if self._published is None or self._published[0] != self._ledger.aliases.epoch:
            self.hurry()

    def _read(self) -> None:
        peers = self._cluster.peers
        self.sheep = [sheep for peer in peers for sheep in _report_of(peer).sheep]
        elsewhere = defaultdict(set)
        for name in frozenset().union(*{sheep.folders for sheep in self.sheep}):
            model, _, version = name.partition(":")
            elsewhere[model].add(version)
        self._catalog.elsewhere = dict(elsewhere)
        # A live node's word comes last, and wins.
        told = [_report_of(peer) for peer in sorted(peers, key=lambda peer: peer.live)]
        self._catalog.entries.hear({name: http for far in told for name, http in far.servers.items()})
        self._probes.hear(
            {key: target for report in _live(peers) for key, target in report.probes.items()},
            {key: failure for report in _live(peers) for key, failure in report.answers.items()},
        )


def _report_of(peer: Peer) -> NodeReport:
    return reports.decode(peer.name, peer.report)


def _live(peers: list[Peer]) -> list[NodeReport]:
    return [_report_of(peer) for peer in peers if peer.live]


def _holders(peers: list[Peer], model: str) -> set[tuple[str, Target]]:
    views = [sheep.view for report in _live(peers) for sheep in report.sheep]
    return {(view.id, view.target) for view in views if view.target and view.target.model == model}
