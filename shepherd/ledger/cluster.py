"""This node's place among others: it keeps its lease, follows their news, and takes over from the lost."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from shepherd.errors import ConfigError, Unavailable
from shepherd.ledger import lookup, roster, versions
from shepherd.ledger.aliases import Aliases
from shepherd.ledger.database import Connection, Database, Lane, Topic
from shepherd.ledger.relay import Relay
from shepherd.ledger.roster import Member, Peer
from shepherd.ledger.watch import Watchers
from shepherd.ledger.writer import Writer
from shepherd.signals import Signal, wait_at_most

logger = logging.getLogger(__name__)

_POLL = 1.0
_TO_SPREAD = 3.0


class Contact:
    """Whether a lapsed lease means a lost node, or only that the database was away.

    After an outage any lease may have lapsed, so the others get one whole lease to renew theirs.
    A gap of half a lease counts as an outage: theirs were partly spent when it began.
    """

    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._since = self._last = -math.inf

    def renew(self, now: float) -> bool:
        """Note a renewal of this node's lease. True if the database has answered throughout the last one."""
        if now - self._last > self._lease / 2:
            self._since = now
        self._last = now
        return now - self._since > self._lease

    def lose(self) -> None:
        self._last = -math.inf


class Cluster:
    """On SQLite there are no peers, and none of its tasks is started."""

    def __init__(
        self, me: Member, reader: Lane, relay: Relay, writer: Writer, watchers: Watchers, aliases: Aliases
    ) -> None:
        self.me = me
        self.peers: list[Peer] = []
        self.peers_changed = Signal[[]]()
        self.ended_elsewhere = Signal[[set[str]]]()
        """With the ids of jobs that other nodes have ended."""
        self.relay = relay
        self.queue_moved = asyncio.Event()
        """Set when another node has changed the queue."""
        self._reader = reader
        self._writer = writer
        self._watchers = watchers
        self._aliases = aliases
        self._news: dict[Topic, set[str]] = {}
        self._arrived = asyncio.Event()
        self._seen = asyncio.Event()
        self._renewed_at = 0.0

    async def publish(self, report: str, provided: Callable[[list[Peer]], bool] = lambda peers: True) -> bool:
        """Tell the others about this node, if `provided` holds at that very moment. It runs in a thread."""
        epoch = self._aliases.epoch
        published, peers = await self._writer.write(
            lambda db: roster.publish(db, self.me, epoch, report, provided)
        )
        self._see(peers)
        return published

    async def aliases_spread(self) -> None:
        """Wait until all live nodes resolve aliases as this one does; but not long for one that is frozen."""
        epoch = self._aliases.epoch
        with suppress(TimeoutError):
            async with asyncio.timeout(_TO_SPREAD):
                while any(peer.live and peer.epoch < epoch for peer in self.peers):
                    self._seen.clear()
                    await self._seen.wait()

    async def keep_lease(self, reap: Callable[[float], Awaitable[None]]) -> NoReturn:
        """The others are judged as of this node's renewal: an outage may begin at any moment after it."""
        contact = Contact(self.me.lease)
        while True:
            await asyncio.sleep(self.me.lease / 5)
            try:
                if (renewed_at := await self._writer.write(self._renew)) is None:
                    raise ConfigError(f"Another process has taken the place of the node `{self.me.name}`.")
                if contact.renew(time.monotonic()):
                    await reap(renewed_at)
            except Unavailable:
                contact.lose()

    def _renew(self, db: Connection) -> float | None:
        before, self._renewed_at = self._renewed_at, roster.clock(db)
        if self._renewed_at < before:
            roster.shorten_leases(db, self.me)
        return self._renewed_at if roster.renew(db, self.me) else None

    async def listen(self, database: Database) -> None:
        async for topic, words in database.news():
            if topic is Topic.QUEUE:
                named = [(model, version) for model, _, version in (word.partition(":") for word in words)]
                self._writer.refresh(None if "*" in words or not words else named)
                self.queue_moved.set()
                continue
            if topic is Topic.MESSAGES:
                self.relay.hear(words)
                continue
            if topic is Topic.FINAL:
                self.ended_elsewhere(set(words))
                self._watchers.wake(words)
                words = [job_id for job_id in words if job_id in self._watchers.by_id]
            if words or topic is not Topic.FINAL:
                self._news.setdefault(topic, set()).update(words)
                self._arrived.set()

    async def follow(self) -> NoReturn:
        """News is quick but can be missed, so everything is also read again every second."""
        poll_at = 0.0
        while True:
            await wait_at_most(self._arrived, max(poll_at - time.monotonic(), 0))
            self._arrived.clear()
            news, self._news = self._news, {}
            if time.monotonic() >= poll_at:
                poll_at = time.monotonic() + _POLL
                news = {Topic.NODES: set(), Topic.FINAL: set(self._watchers.by_id)}
                self._writer.refresh()
            with suppress(Unavailable):
                await self._catch_up(news)

    async def _catch_up(self, news: dict[Topic, set[str]]) -> None:
        if ids := list(news.get(Topic.FINAL, ())):
            for job in await self._reader.read(lambda db: lookup.finished(db, ids)):
                self._watchers.tell(job)
        if Topic.NODES in news:
            await self.look_around()

    async def look_around(self) -> None:
        def work(db: Connection) -> tuple[list[Peer], int]:
            return roster.peers(db, self.me), versions.epoch(db)

        peers, epoch = await self._reader.read(work)
        if epoch > self._aliases.epoch:
            await self._aliases.reload()
            self.peers_changed()
        self._see(peers)

    def _see(self, peers: list[Peer]) -> None:
        if peers != self.peers:
            self.peers = peers
            self._seen.set()
            self.peers_changed()
