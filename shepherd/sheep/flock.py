"""All the sheep of a node: starts them, keeps them in step with the config, and stops them."""

import asyncio
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from shepherd.catalog import Catalog
from shepherd.config.settings import ModelSettings, Settings
from shepherd.jobs import Failure, Job, Target, Waiting
from shepherd.ledger import Ledger
from shepherd.sheep.cancellation import Cancellations
from shepherd.sheep.dispatch.dispatcher import Dispatcher
from shepherd.sheep.dispatch.peers import Peers
from shepherd.sheep.dispatch.placement import Placer
from shepherd.sheep.dispatch.probes import Probes
from shepherd.sheep.dispatch.reports import Report
from shepherd.sheep.dispatch.warm import warm_targets
from shepherd.sheep.driver import Driver
from shepherd.sheep.files import JobFiles
from shepherd.sheep.gpu_memory import GpuMemory
from shepherd.sheep.live import LiveJobs
from shepherd.sheep.prefetch import Prefetcher
from shepherd.sheep.profiles import Profiles
from shepherd.sheep.runners import Runners
from shepherd.sheep.sheep import Duty, Sheep
from shepherd.sheep.slots import Slot
from shepherd.sheep.transfers import Transfers
from shepherd.storage import Store

logger = logging.getLogger(__name__)

_TICK = 0.25
_UPKEEP_EVERY = 2.0


class Flock:
    def __init__(
        self,
        settings: Callable[[], Settings],
        ledger: Ledger,
        catalog: Catalog,
        store: Store,
        transfers: Transfers,
        scratch: Path,
        runners: Runners,
        uploading: Collection[str],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.sheep: dict[str, Sheep] = {}
        self.live_jobs = LiveJobs()
        self._settings = settings
        self._ledger = ledger
        self._catalog = catalog
        self._tasks = tasks
        self._lives: set[asyncio.Task[None]] = set()
        self.model_settings = lru_cache(maxsize=4096)(self._model_settings)

        self.profiles = profiles = Profiles(ledger)
        self.prefetcher = prefetcher = Prefetcher(
            catalog, runners, self.model_settings, profiles, tasks, self._reconsider
        )
        self._probes = probes = Probes()
        self.peers = Peers(
            ledger, catalog, probes, self.live_jobs, self.own_sheep, uploading, self._reconsider
        )
        self.placer = Placer(self.sheep, self.peers, catalog, prefetcher, self.model_settings)
        self._dispatcher = dispatcher = Dispatcher(
            settings, self.sheep, ledger, self.placer, self.peers, probes, profiles, tasks
        )
        self._new_sheep = partial(
            Sheep,
            planner=dispatcher,
            prefetcher=prefetcher,
            profiles=profiles,
            gpu_memory=GpuMemory(),
            settings=self.model_settings,
            new_files=partial(
                JobFiles, store, transfers, scratch, ledger.writer, self.live_jobs, settings, tasks
            ),
            new_driver=partial(Driver, ledger, self.live_jobs, profiles, tasks),
        )
        self._cancellations = Cancellations(self.sheep, ledger)
        ledger.writer.backlog_changed.connect(dispatcher.queue_changed)
        catalog.changed.connect(self._review_runners)
        ledger.aliases.changed.connect(self._review_runners)

    async def start(self, slots: Sequence[Slot]) -> None:
        await self.profiles.restore()
        await self._ledger.reap()  # This node's own jobs, from before it died.
        self.configure(slots)
        self._tasks.create_task(self._tick())
        self._tasks.create_task(self._upkeep())
        self._tasks.create_task(self._cancellations.keep())
        if self._ledger.shared:
            await self.peers.publish()
            self._tasks.create_task(self.peers.keep_publishing())

    def configure(self, slots: Sequence[Slot]) -> None:
        """Runners that the change makes out of date are replaced, each after its job in hand."""
        settings = self._settings()
        slots = [replace(slot, node=settings.node if self._ledger.shared else "") for slot in slots]
        self.model_settings.cache_clear()
        elsewhere = self._ledger.shared or any(pool.pods for pool in settings.pools)
        self._catalog.use(
            settings.pools, settings.models, registry=elsewhere and settings.registry is not None
        )
        self.prefetcher.forget(unused_for=0)
        for name in self.sheep.keys() - {slot.id for slot in slots}:
            self.sheep[name].order(Duty.LEAVE)
        for slot in slots:
            if slot.id not in self.sheep:
                self.sheep[slot.id] = self._new_sheep(slot)
                life = self._tasks.create_task(self._live(self.sheep[slot.id]))
                self._lives.add(life)
                life.add_done_callback(self._lives.discard)
            sheep = self.sheep[slot.id]
            sheep.slot = slot
            if sheep.duty is Duty.LEAVE:
                sheep.order(Duty.SERVE)
        self._review_runners()

    def drain(self, sheep: Sheep, draining: bool) -> None:
        if sheep.duty in (Duty.SERVE, Duty.DRAIN):
            doing = "draining" if draining else "resuming"
            logger.info("%s: %s", sheep.slot.id, doing, extra={"sheep": sheep.slot.id})
            sheep.order(Duty.DRAIN if draining else Duty.SERVE)
            self._dispatcher.sheep_changed()

    def own_sheep(self) -> list[Report]:
        return [Report(sheep.slot, sheep.view(), sheep.loads) for sheep in self.sheep.values()]

    def waiting(self, job: Job) -> Waiting:
        """Why a queued job has not started."""
        waiting = self._dispatcher.waiting(job)
        for sheep in self.sheep.values() if waiting.reason == "loading" else ():
            if (runner := sheep.runners.get(job.target)) and runner.unready:
                return replace(waiting, detail=f"{waiting.detail}. {runner.unready}")
        return waiting

    def progress(self, job: Job) -> float | None:
        """How far a running job is, on whichever node it runs."""
        live = self.live_jobs.lives.get(job.token)
        return live.progress if live else self.peers.progress(job.token or "")

    def holds(self, target: Target) -> bool:
        """Whether any node's sheep has a runner of it, or is starting one."""
        views = [sheep.view for sheep in (*self.own_sheep(), *self.peers.live())]
        return any(target == view.target or target in view.parked for view in views)

    async def load(self, target: Target) -> Failure | None:
        """Wait until some sheep has the version loaded, or it has failed to load."""
        with self._probes.new(target) as outcome:
            self._reconsider()
            return await outcome

    async def stop(self, grace: float) -> None:
        """Give running jobs `grace` seconds. Those that need more go back to the queue, free of charge."""
        self._dispatcher.close()
        self.peers.freeze()
        for duty, patience in ((Duty.LEAVE, grace), (Duty.HALT, 15)):
            for sheep in self.sheep.values():
                sheep.order(duty)
            if self._lives:
                await asyncio.wait(self._lives, timeout=patience)
        await self.profiles.save()
        if self._ledger.shared:
            await self.peers.publish()

    async def _live(self, sheep: Sheep) -> None:
        await sheep.run()
        del self.sheep[sheep.slot.id]
        self._reconsider()

    async def _tick(self) -> None:
        """Nobody tells of a folder with queued jobs that is edited, or of an obstacle that lapses."""
        while True:
            routes = self._dispatcher.to_look_at()
            for target in {target for target, _ in routes}:
                await self._catalog.look_at_folders(target)
            for sheep in self.sheep.values():
                sheep.stop_unused()
            self._dispatcher.look_at(routes)
            await asyncio.sleep(_TICK)

    async def _upkeep(self) -> None:
        while True:
            warm = await warm_targets(
                self._settings().models, self._catalog, self._ledger.aliases.current, self._dispatcher.warm
            )
            self._dispatcher.keep_warm(warm)
            await self.profiles.save()
            self.prefetcher.forget()
            await asyncio.sleep(_UPKEEP_EVERY)

    def _review_runners(self) -> None:
        self.model_settings.cache_clear()
        for sheep in self.sheep.values():
            sheep.nudge()
        self._reconsider()

    def _reconsider(self) -> None:
        self._dispatcher.reconsider()

    def _model_settings(self, target: Target) -> ModelSettings:
        written = self._settings().models.settings_for(target.model, target.version)
        return self._catalog.entries.completed(target, written)
