"""All the sheep of a node: starts them, keeps them in step with the config, and stops them."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from shepherd.catalog import Catalog
from shepherd.config.settings import ModelSettings, Settings
from shepherd.errors import NotFound
from shepherd.jobs import Failure, FailureKind, Job, Target, quoted
from shepherd.ledger import Ledger
from shepherd.sheep.depot import Depot
from shepherd.sheep.dispatch import Dispatcher
from shepherd.sheep.launchers import Launcher
from shepherd.sheep.placement import Placer
from shepherd.sheep.profiles import Profiles
from shepherd.sheep.runner import Grounds
from shepherd.sheep.sheep import Duty, Farm, Sheep
from shepherd.sheep.slots import Slot
from shepherd.sheep.staging import Staging
from shepherd.sheep.turn import Supplies
from shepherd.sheep.warm import warm_targets

logger = logging.getLogger(__name__)

_TICK = 0.25
_UPKEEP_EVERY = 2.0


class Flock:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        catalog: Catalog,
        staging: Staging,
        grounds: Grounds,
        launcher: Callable[[Path | None], Launcher],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.sheep: dict[str, Sheep] = {}
        self._settings = settings
        self._ledger = ledger
        self._catalog = catalog
        self._tasks = tasks
        self._lives: set[asyncio.Task[None]] = set()
        self.model_settings = functools.lru_cache(maxsize=4096)(self._model_settings)

        self._profiles = profiles = Profiles({})
        self._depot = depot = Depot(catalog, launcher, self.model_settings, profiles, tasks, self._reconsider)
        self.placer = Placer(self.sheep, catalog, depot, self.model_settings)
        self.dispatcher = Dispatcher(settings, self.sheep, ledger, self.placer, profiles, tasks)
        supplies = Supplies(settings.node, ledger.writer, staging, profiles, self.model_settings)
        dispatcher = self.dispatcher
        self._farm = Farm(
            supplies,
            grounds,
            depot,
            tasks,
            dispatcher.least_needed,
            self._reconsider,
            dispatcher.offer_idle_sheep,
        )
        ledger.writer.on_backlog = self.dispatcher.dispatch
        catalog.on_change = self._review_runners

    async def start(self, slots: Sequence[Slot]) -> None:
        self._profiles.known.update(await self._ledger.profiles())
        await self._recover()
        self.configure(self._settings, slots)
        self._tasks.create_task(self._tick())
        self._tasks.create_task(self._upkeep())

    def configure(self, settings: Settings, slots: Sequence[Slot]) -> None:
        """Runners that the change makes out of date are replaced, each after its job in hand."""
        self._settings = self.dispatcher.settings = settings
        self.model_settings.cache_clear()
        self._catalog.use(settings.pools)
        self._depot.forget(unused_for=0)
        for name in self.sheep.keys() - {slot.id for slot in slots}:
            self.sheep[name].order(Duty.LEAVE)
        for slot in slots:
            if slot.id not in self.sheep:
                self.sheep[slot.id] = Sheep(slot, self._farm)
                life = self._tasks.create_task(self._live(self.sheep[slot.id]))
                self._lives.add(life)
                life.add_done_callback(self._lives.discard)
            sheep = self.sheep[slot.id]
            sheep.slot = slot
            if sheep.duty is Duty.LEAVE:
                sheep.order(Duty.SERVE)
        self._review_runners()

    def find(self, name: str) -> Sheep:
        sheep = self.sheep.get(name.removeprefix(f"{self._settings.node}."))
        if sheep is None:
            known = ", ".join(self.sheep) or "none"
            raise NotFound(f"There is no sheep {quoted(name)}; there are {known}.", code="unknown_sheep")
        return sheep

    def drain(self, sheep: Sheep, draining: bool) -> None:
        if sheep.duty in (Duty.SERVE, Duty.DRAIN):
            sheep.order(Duty.DRAIN if draining else Duty.SERVE)
            self._reconsider()

    def live_log(self, job: Job) -> bytes | None:
        sheep = self.sheep.get(job.sheep or "")
        log = sheep.results.logs.get(job.key) if sheep else None
        return log.content() if log else None

    async def stop(self, grace: float) -> None:
        """Give running jobs `grace` seconds. Those that need more go back to the queue, free of charge."""
        self.dispatcher.close()
        for duty, patience in ((Duty.LEAVE, grace), (Duty.HALT, 15)):
            for sheep in self.sheep.values():
                sheep.order(duty)
            if self._lives:
                await asyncio.wait(self._lives, timeout=patience)
        with suppress(TimeoutError):  # The next start sees to what a ledger that is down cannot.
            async with asyncio.timeout(5):
                await self._profiles.save(self._ledger)
                now = time.time()
                stranded = [
                    job.requeued(now, reason="The node stopped.") for job in await self._ledger.running()
                ]
                await asyncio.gather(*map(self._ledger.writer.end, stranded))

    async def _live(self, sheep: Sheep) -> None:
        await sheep.run()
        del self.sheep[sheep.slot.id]
        self._reconsider()

    async def _recover(self) -> None:
        """Requeue what the node held when it died. Only the first job of each sheep can have been running."""
        now, charged, jobs = time.time(), set(), []
        for job in await self._ledger.running():
            if job.sheep in charged:
                jobs.append(job.requeued(now))
            else:
                charged.add(job.sheep)
                failure = Failure(FailureKind.CRASH, "The node died while the job was running.")
                jobs.append(job.crashed(failure, self.model_settings(job.target).attempts, now))
        if jobs:
            logger.info("Recovered %d jobs that were on sheep when the node died.", len(jobs))
            await asyncio.gather(*map(self._ledger.writer.end, jobs))

    async def _tick(self) -> None:
        """Waiting is a reason of its own to plan again; and a folder with queued jobs may be edited."""
        while True:
            for target in {line.target for line in self.dispatcher.lines()}:
                await self._catalog.look_at_folders(target)
            self._reconsider()
            await asyncio.sleep(_TICK)

    async def _upkeep(self) -> None:
        while True:
            self.dispatcher.warm = await warm_targets(
                self._settings.models, self._catalog, self._ledger.aliases.current, self.dispatcher.warm
            )
            await self._profiles.save(self._ledger)
            self._depot.forget()
            await asyncio.sleep(_UPKEEP_EVERY)

    def _review_runners(self) -> None:
        for sheep in self.sheep.values():
            sheep.nudge()
        self._reconsider()

    def _reconsider(self) -> None:
        self.dispatcher.reconsider()

    def _model_settings(self, target: Target) -> ModelSettings:
        return self._settings.models.settings_for(target.model, target.version)
