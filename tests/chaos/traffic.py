"""Sends the orders in waves, with the faults, deployments, groups and chats spread evenly among them."""

import asyncio
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

from tests.chaos.caller import Caller
from tests.chaos.client import Refused
from tests.chaos.faults import Striker, Wrecked
from tests.chaos.gateway import chat
from tests.chaos.groups import make_bulk, run_bulk
from tests.chaos.orders import MODEL, UNORDERED, VERSIONS, pick
from tests.chaos.record import Sighting
from tests.chaos.rollback import roll_back_deep_queue

STALLED_AFTER = 60
_WIDTHS = {6: 1, 48: 3, 160: 4}
"""Callers at once. With few, jobs go straight to idle sheep; with many, they queue."""
_WAVE = 200
_CHAT_EVERY = 50
_TELL_EVERY = 50_000
_STRAGGLER_AFTER = 0.3
"""A caller that waits this long makes room for another, so that one outage does not halt all traffic."""
_MOST_CALLERS = 400


class Traffic:
    def __init__(self, cluster, client, record, random):
        self._cluster = cluster
        self._client = client
        self._record = record
        self._random = random
        self._callers = set()
        self._fresh = set()
        self._rolling_back = asyncio.Lock()
        self._room = asyncio.Event()
        self._progress_at = time.monotonic()

    async def run(self, orders, faults):
        """Return when every caller has its result and every fault is over."""
        with ThreadPoolExecutor(8) as self._threads:
            async with asyncio.TaskGroup() as background:
                chores = [background.create_task(chore) for chore in (self._watch(), self._look_on())]
                async with asyncio.TaskGroup() as self._tasks:
                    await self._send(orders, faults)
                for chore in chores:
                    chore.cancel()

    async def _send(self, orders, faults):
        """A fault's place is reserved half a stretch early: waiting for it would drain the traffic."""
        striker, places = Striker(self._cluster, faults, self._record), defaultdict(asyncio.Lock)
        deploy_every = min(1000, max(len(orders) // 8, 1))
        stretches = faults or [None]
        for position, fault in enumerate(stretches):
            start, end = (len(orders) * edge // len(stretches) for edge in (position, position + 1))
            if fault:
                await places[fault.place].acquire()
            for number in range(start, end):
                if number and number % _TELL_EVERY == 0:
                    print(f"{number:,} sent; violated: {[*self._record.violations]}", file=sys.stderr)
                if number % _WAVE == 0:
                    width = pick(self._random, _WIDTHS)
                if number % deploy_every == deploy_every - 1:
                    self._tasks.create_task(self._move_alias())
                if number % deploy_every == deploy_every // 2:
                    bulk = make_bulk(Random(self._random.random()), number, most=len(orders) // 4)
                    self._tasks.create_task(run_bulk(self._client, self._record, bulk, self._progressed))
                if number % _CHAT_EVERY == 0:
                    self._tasks.create_task(chat(self._client, self._record, number))
                if fault and number == (start + end) // 2:
                    self._tasks.create_task(self._strike(striker, fault, places[fault.place]))
                await self._admit(orders[number], width)

    async def _admit(self, order, width):
        while len(self._fresh) >= width or len(self._callers) >= _MOST_CALLERS:
            self._room.clear()
            await self._room.wait()
        caller = Caller(self._client, self._record, order)
        self._callers.add(caller)
        self._fresh.add(caller)
        self._tasks.create_task(self._call(caller))

    async def _call(self, caller):
        timer = asyncio.get_running_loop().call_later(_STRAGGLER_AFTER, self._make_room, caller)
        began = time.monotonic()
        await caller.run()
        timer.cancel()
        self._callers.remove(caller)
        self._make_room(caller)
        self._progress_at = time.monotonic()
        self._record.longest_wait = max(self._record.longest_wait, self._progress_at - began)

    def _progressed(self):
        self._progress_at = time.monotonic()

    def _make_room(self, caller):
        self._fresh.discard(caller)
        self._room.set()

    async def _strike(self, striker, fault, place):
        async def strike():
            try:
                await asyncio.get_running_loop().run_in_executor(self._threads, striker.strike, fault)
            finally:
                place.release()

        if fault.verb == "roll back and kill":
            async with self._rolling_back:
                await roll_back_deep_queue(self._client, self._record, fault, strike)
        else:
            await strike()

    async def _move_alias(self):
        if self._random.random() < 0.35:
            what, path, allowed, fields = "rollbacks", "/v1/rollbacks", [200, 409], {}
        else:
            what, path, allowed = "deployments", "/v1/deployments?wait=5", [200, 202, 422]
            fields = {"version": self._random.choice(VERSIONS), "weight": self._random.choice([100, 100, 30])}
            if not any(story.job for story in self._record.stories.values() if story.order.model == MODEL):
                fields["weight"] = 100  # A canary needs the alias to have been used.
        with suppress(Refused):
            reply = await self._client.ask("POST", path, allowed, json={"model": MODEL, **fields})
            self._record.counts[f"{what} answered {reply.status}"] += 1

    async def _look_on(self):
        """A list may name a job, or show its end, before its own caller has heard of it."""
        while True:
            await asyncio.sleep(0.5)
            with suppress(Refused):
                for document in (await self._client.ask("GET", "/v1/jobs?limit=20&items=0", [200])).json()[
                    "jobs"
                ]:
                    if not document["after"] and document["model"] not in UNORDERED:
                        self._record.glimpses.append((document["params"]["order"], Sighting.of(document)))

    async def _watch(self):
        while time.monotonic() - self._progress_at < STALLED_AFTER:
            if not self._callers and self._rolling_back.locked():  # That has deadlines of its own.
                self._progress_at = time.monotonic()
            for node in self._cluster.nodes:
                process = node.process
                if process.poll() is not None and not node.leaving and node.url and process is node.process:
                    self._record.violate("exit", f"{node.folder.name} exited with {process.returncode}")
                    raise Wrecked
            await asyncio.sleep(0.2)
        self._record.violate("stall", f"no caller has finished for {STALLED_AFTER} s")
        for caller in self._callers:
            self._record.violate("stall", str(caller.story))
        raise Wrecked
