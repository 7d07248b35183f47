"""One sheep's life. One task owns it; everyone else says what they want, and the task sees to it."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from typing import Protocol

from shepherd import clock
from shepherd.config.settings import POD_IDLE_TIMEOUT, KiB, ModelSettings
from shepherd.errors import BrokenVersion, Unavailable
from shepherd.jobs import Failure, FailureKind, Job, Pin, Target
from shepherd.ledger.aliases import Deployed
from shepherd.scheduling import Assignment, SheepState, SheepView
from shepherd.sheep.driver import Driver
from shepherd.sheep.events import Disowned, Terms
from shepherd.sheep.files import JobFiles
from shepherd.sheep.gpu_memory import AFTER_SLEEP, AFTER_STOP, GpuMemory
from shepherd.sheep.launchers.launcher import Pending
from shepherd.sheep.logs import Log
from shepherd.sheep.parking import Footprint, may_have_lacked_memory, to_evict
from shepherd.sheep.prefetch import Prefetcher
from shepherd.sheep.profiles import Profiles
from shepherd.sheep.runners import Recipe, Runner
from shepherd.sheep.slots import Slot
from shepherd.sheep.timesheet import Timesheet

logger = logging.getLogger(__name__)

_TO_SLEEP_OR_WAKE = 120.0
_TRIAL_LINGERS = 10.0
_TO_GET_A_POD = 600.0
_TO_GET_ROOM = 15.0
"""For a sheep that has given up a pod. If that made no room, it is not kept from other versions."""


class Duty(Enum):
    SERVE = auto()
    DRAIN = auto()
    """Finish the job in hand, stop all runners, and stay."""
    LEAVE = auto()
    """The same, and then end."""
    HALT = auto()
    """End now. The job in hand goes back to the queue."""


class Planner(Protocol):
    """What a sheep tells and asks the one who gives it its assignments."""

    def sheep_changed(self) -> None:
        """Its runners have come or gone."""

    def sheep_fell_idle(self, slot: Slot, target: Target | None) -> None: ...

    def least_needed(self, targets: list[Target]) -> Target: ...

    def keeps_warm(self, target: Target) -> bool: ...

    def deployed(self, target: Target) -> Deployed | None: ...

    def wants(self, slot: Slot, target: Target) -> bool:
        """Whether a job that this sheep may run, a deployment or `min_warm` waits for it."""

    async def reserve(self, target: Target) -> bool:
        """Whether the switch that it has just begun is still needed, now that other nodes know."""


class Sheep:
    def __init__(
        self,
        slot: Slot,
        planner: Planner,
        prefetcher: Prefetcher,
        profiles: Profiles,
        gpu_memory: GpuMemory,
        settings: Callable[[Target], ModelSettings],
        new_files: Callable[[Callable[[], None]], JobFiles],
        new_driver: Callable[..., Driver],
    ) -> None:
        self.slot = slot
        self.duty = Duty.SERVE
        self.loads = self.swaps = 0
        self.log = Log(0, 256 * KiB)
        self.timesheet = Timesheet()
        self._planner = planner
        self._prefetcher = prefetcher
        self._profiles = profiles
        self._gpu_memory = gpu_memory
        self._settings = settings
        self._files = new_files(self._committed)
        self._new_driver = new_driver
        self._drivers: dict[Target, Driver] = {}
        """That of `_target`, and those of the parked runners."""
        self._serving: Driver | None = None
        self._state = SheepState.EMPTY
        self._target: Target | None = None
        self._assignment: Assignment | None = None
        self._since = self._took = self._idle_since = self._began = 0.0
        self._gave_way_at = math.inf
        self._nudged = asyncio.Event()

    @property
    def runners(self) -> dict[Target, Runner]:
        return {target: driver.runner for target, driver in self._drivers.items()}

    def view(self) -> SheepView:
        held = self._serving.jobs(abandoned=True) if self._serving else []
        running = self._serving.session.running() if self._serving and self._serving.session else []
        return SheepView(
            id=self.slot.name,
            state=self._state if self.duty is Duty.SERVE else SheepState.DRAINING,
            target=self._target,
            since=self._since,
            took=self._took,
            idle_since=self._idle_since,
            held=len(held),
            priority=max((job.priority for job in held), default=None),
            next=self._assignment.target if self._assignment else None,
            parked=tuple(runner.recipe.serves for runner in self._parked()),
            parking=self.slot.pool.parked,
            size=self.slot.size,
            unplaced=self._state is SheepState.LOADING and self._is_unplaced(self._target),
            pool=self.slot.pool.name,
            serves=tuple(Counter(job.party for job in running or held[:1]).items()),
        )

    @property
    def gave_way(self) -> bool:
        """Whether it left a runner for the one that it has now."""
        return self._gave_way_at < math.inf

    def pending(self, target: Target | None) -> Pending | None:
        """Why its pod for that version has not started, if it waits for one."""
        driver = self._drivers.get(target) if target else None
        return driver.runner.remote.pending if driver and driver.runner.remote else None

    def assign(self, assignment: Assignment | None) -> None:
        if assignment != self._assignment:
            self._assignment = assignment
            self.nudge()

    def order(self, duty: Duty) -> None:
        self.duty, self._assignment = duty, None
        self.nudge()

    def nudge(self) -> None:
        """Have it look at its situation again. Its claim follows at once, before another job can come."""
        if (driver := self._serving) is not None:
            model = self._settings(driver.runner.recipe.serves)
            takes_jobs = not self._must_leave(driver) and not self._unfit_parked()
            driver.claim.limit = model.max_concurrency if self.slot.node else None
            driver.handle(Terms(takes_jobs, model.timeout, model.attempts, len(self._drivers) > 1))
        self._nudged.set()

    def stop_unused(self) -> None:
        """Call this now and then, for `idle_timeout`."""
        if any(map(self._is_unused, self._drivers)):
            self.nudge()

    def jobs(self) -> list[Job]:
        """Those whose runs still count."""
        return self._serving.jobs(abandoned=False) if self._serving else []

    def disown(self, job: Job) -> None:
        """The job, as this sheep holds it, has been cancelled or given to another."""
        if self._serving is not None:
            self._serving.handle(Disowned(job.token))

    def has_loaded(self, target: Target) -> bool:
        runner = self.runners.get(target)
        return runner is not None and runner.ready is not None and self._is_fit(runner)

    async def run(self) -> None:
        while self._has_business():
            self._nudged.clear()
            if unfit := [runner for runner in self.runners.values() if not self._is_fit(runner)]:
                self._enter(SheepState.STOPPING, None if self._awake() in unfit else self._target)
                await self._stop(*unfit)
            elif proven := next(filter(self._is_proven, self.runners.values()), None):
                await self._promote(proven)
            elif assignment := self._assignment:
                self._assignment = None
                await self._switch(assignment.target)
            elif self._target in self._drivers:
                await self._serve(self._drivers[self._target])
            else:
                self._enter(SheepState.EMPTY, None)
                await self._nudged.wait()

    def _has_business(self) -> bool:
        settling = self.duty is Duty.LEAVE and self._files.pending > 0
        return self.duty in (Duty.SERVE, Duty.DRAIN) or bool(self._drivers) or settling

    async def _serve(self, driver: Driver) -> None:
        """Run jobs until there is a reason to stop, and those in hand are done."""
        runner, session = driver.runner, driver.begin(self.slot)
        self._serving, self._idle_since = driver, clock.now()
        self._enter(SheepState.IDLE, self._target)
        while runner.failure is None and self.duty is not Duty.HALT:
            self.nudge()
            self._nudged.clear()
            if runner.failure is not None or (not session.held and self._must_leave(driver)):
                break
            proven = next(filter(self._is_proven, self._parked()), None)
            if unfit := self._unfit_parked():
                await self._stop(*unfit)
            elif proven and proven.recipe.target != self._target:
                await self._promote(proven)
            else:
                await self._nudged.wait()
        self._serving = None
        driver.end()
        if session.gone_bad:
            runner.give_up(FailureKind.MODEL, "The runner fails job after job, so it is replaced.")

    async def _promote(self, runner: Runner) -> None:
        """Its deployment has gone live, so it serves the version from now on."""
        trial, target = runner.recipe.serves, runner.recipe.target
        if target in self._drivers:  # That one was started since, and is as good.
            await self._stop(runner)
            return
        runner.recipe = replace(runner.recipe, trial="")
        self._drivers[target] = driver = self._drivers.pop(trial)
        driver.started_at = clock.now()
        if self._target == trial:
            self._assignment = None  # It was made for a sheep that did not have the version.
            self._target = target
        elif self._target == target:  # Whose runner has gone; this one is still parked.
            self._target = None
        self._planner.sheep_changed()

    async def _switch(self, target: Target | None) -> None:
        leaving, before = self._awake(), (self._target, self._since)
        self._since = clock.now()
        self._enter(SheepState.STOPPING if leaving else SheepState.LOADING, target)
        if target is not None and not await self._planner.reserve(target):
            self._target, self._since = before
            return
        await self._clear_way(target, leaving)
        if target is None:
            return
        self.swaps += leaving is not None and leaving.recipe.serves != target
        self._enter(SheepState.LOADING, target)
        self._began = time.monotonic()
        self._gave_way_at = self._began if leaving else math.inf
        woke = await self._wake(target)
        for runner in filter(self._is_proven, [] if woke else self._parked()):
            if runner.recipe.target == target:  # The deployment has gone live during this switch.
                await self._promote(runner)
                self._enter(SheepState.LOADING, target)
                woke = await self._wake(target)
        if woke or await self._load(target):
            self._profiles.switched(target, time.monotonic() - self._began, woke=woke)
            await self._clear_way(target, None)  # Now it is known how much memory it takes.
            self._since, self._took = clock.now(), clock.now() - self._since

    async def _clear_way(self, target: Target | None, leaving: Runner | None) -> None:
        """Park the runner that was awake if it may stay, and stop those that may not."""
        awake = self._footprint(target) if target else Footprint(Target("", ""), 0, 0, True)
        parked = [self._footprint(runner.recipe.serves) for runner in self._parked()]
        evicted = to_evict(self.slot, awake, parked, self._planner.least_needed)
        await self._stop(*(self._drivers[target].runner for target in evicted))
        if leaving is not None and leaving in self._parked():
            leaving.set_awake(False)
            if not await self._becomes_ready(leaving, "sleep", _TO_SLEEP_OR_WAKE):
                await self._stop(leaving)
            self._gpu_memory.expect(leaving.recipe.gpus, AFTER_SLEEP)

    async def _await_gpu_memory(self, target: Target) -> None:
        """Stop parked runners, the latest first, for as long as the GPU is fuller than it should be."""
        while self.slot.gpus and (
            lack := await self._gpu_memory.wait(
                self.slot,
                self._footprint(target),
                [self._footprint(each) for each in self._drivers],
                lambda: self._may_hold(target),
            )
        ):
            if not (parked := [driver for each, driver in self._drivers.items() if each != target]):
                self._note(f"going on with {target}, though {lack}", logging.WARNING)
                return
            latest = max(parked, key=lambda driver: driver.idle_since).runner
            self._note(f"{latest.recipe.target} cannot stay parked, as {lack}", logging.WARNING)
            await self._stop(latest)

    async def _wake(self, target: Target) -> bool:
        if (driver := self._drivers.get(target)) is None:
            return False
        driver.idle_since = math.inf
        if self._footprint(target).can_sleep:
            await self._await_gpu_memory(target)
        if driver.runner.parks:  # Or else it has been awake all along.
            driver.runner.set_awake(True)
        if await self._becomes_ready(driver.runner, "wake", _TO_SLEEP_OR_WAKE):
            return True
        await self._stop(driver.runner)
        return False

    async def _load(self, target: Target) -> bool:
        prefetcher = self._prefetcher
        while True:
            await self._await_gpu_memory(target)
            recipe = await prefetcher.renewed_recipe(self.slot, target) if self._may_hold(target) else None
            if recipe is None:
                break
            try:
                failure = await self._cold_start(recipe)
            except (BrokenVersion, Unavailable) as error:
                prefetcher.set_back(recipe, error)
                break
            if self.has_loaded(target):
                prefetcher.loaded(recipe)
                return True
            if failure is None and recipe.pods:  # Whether it gets another pod is for the next plan to say.
                break
            if failure is None:
                continue
            if self._drivers and may_have_lacked_memory(failure, on_gpu=bool(recipe.gpus)):
                await self._stop(*self.runners.values())
            elif recipe == await prefetcher.renewed_recipe(self.slot, target):
                prefetcher.set_back(recipe, failure)
                break
        return False

    async def _cold_start(self, recipe: Recipe) -> Failure | None:
        """Leave a runner that is ready, or none. With no failure either, the load was called off."""
        runners = self._prefetcher.runners
        self.loads += 1
        self._note(f"loading {recipe.target}")
        kind = await runners.kind(recipe, self.slot.pool.classic)
        driver = self._new_driver(self._files, kind, self.log, self.nudge, self._become_busy, self._make_room)
        self._drivers[recipe.serves] = driver
        try:
            async with self._prefetcher.loading(recipe):
                await runners.start(driver.runner, self.slot)
                await self._await_pod(driver.runner)
                await self._becomes_ready(driver.runner, "load", self._settings(recipe.target).load_timeout)
            if driver.runner.lost and driver.runner.failure:
                raise Unavailable(driver.runner.failure.message)
            return driver.runner.failure
        finally:
            if not self.has_loaded(recipe.serves):
                await self._stop(driver.runner)

    async def _await_pod(self, runner: Runner) -> None:
        """That is no part of its load. The wait ends only so that other versions get a try."""
        target, told = runner.recipe.serves, None
        try:
            async with asyncio.timeout(max(self._settings(target).load_timeout, _TO_GET_A_POD)):
                while (pending := self.pending(target)) and self._is_fit(runner):
                    self._nudged.clear()
                    if pending != told:
                        told = pending
                        self._note(f"waiting for a pod: {pending.words}")
                        self._planner.sheep_changed()
                    await self._nudged.wait()
                    if pending.unplaced:  # A wait for room says nothing of what a switch costs.
                        self._since, self._began = clock.now(), time.monotonic()
        except TimeoutError:
            runner.lose(f"Its pod has not started, so a new one is asked for: {told and told.words}")
        if told:
            self._planner.sheep_changed()

    async def _becomes_ready(self, runner: Runner, step: str, allowed: float) -> bool:
        allowed = min(allowed, self._settings(runner.recipe.serves).load_timeout)
        with suppress(TimeoutError):
            async with asyncio.timeout(allowed):
                while runner.ready is None and self._is_fit(runner):
                    self._nudged.clear()
                    await self._nudged.wait()
        if runner.ready is None and self._is_fit(runner):
            runner.give_up(FailureKind.LOAD, runner.overdue(step, allowed))
        return self._is_fit(runner)

    async def _stop(self, *runners: Runner) -> None:
        for runner in runners:
            self._note(f"stopping {runner.recipe.target}")
            await self._files.collected()
            await runner.stop()
            del self._drivers[runner.recipe.serves]
            self._gpu_memory.expect(runner.recipe.gpus, AFTER_STOP)

    def _enter(self, state: SheepState, target: Target | None) -> None:
        self._state, self._target = state, target
        self.timesheet.enter(state, target)
        self._planner.sheep_changed()

    def _become_busy(self, busy: bool) -> None:
        """This happens twice for a lone job, and as a rule need not wake the sheep's task."""
        if self._serving is not None:
            self._state = SheepState.BUSY if busy else SheepState.IDLE
            self.timesheet.enter(self._state, self._target)
            if not busy:
                self._idle_since = clock.now()
                self._planner.sheep_fell_idle(self.slot, self._target)

    def _committed(self) -> None:
        if self._serving is None:
            self._nudged.set()
        elif not self._serving.claim.room:
            self._serving.offer_room()

    def _make_room(self) -> None:
        for runner in self._parked():
            runner.give_up(FailureKind.OOM, "The parked runner makes room for a job that ran out of memory.")

    def _must_leave(self, driver: Driver) -> bool:
        gone_bad = driver.session is not None and driver.session.gone_bad
        return (
            self._assignment is not None
            or gone_bad
            or self._is_proven(driver.runner)
            or not self._is_fit(driver.runner)
        )

    def _is_fit(self, runner: Runner) -> bool:
        """It works, it is wanted, and it is what the sheep would start today."""
        target = runner.recipe.serves
        current = runner.recipe == self._prefetcher.recipe(self.slot, target)
        if deployed := self._planner.deployed(target):  # Its weights may be new, which no revision shows.
            current &= self._drivers[target].started_at >= deployed.since
        return runner.failure is None and current and self._may_hold(target) and not self._is_unused(target)

    def _is_proven(self, runner: Runner) -> bool:
        deployed = self._planner.deployed(runner.recipe.target) if runner.recipe.trial else None
        return deployed is not None and deployed.id == runner.recipe.trial

    def _is_unused(self, target: Target) -> bool:
        allowed = _TRIAL_LINGERS if target.trial else self._settings(target).idle_timeout
        if self.slot.pool.pods:
            if self._is_unplaced(target):
                wanted = self._planner.wants(self.slot, target)
                return not wanted or time.monotonic() > self._gave_way_at + _TO_GET_ROOM
            allowed = allowed or POD_IDLE_TIMEOUT
        if allowed is None or self._planner.keeps_warm(target):
            return False
        return time.monotonic() - self._drivers[target].idle_since > allowed

    def _is_unplaced(self, target: Target | None) -> bool:
        return (pending := self.pending(target)) is not None and pending.unplaced

    def _may_hold(self, target: Target) -> bool:
        return self.duty is Duty.SERVE and not self.slot.refusal(self._settings(target), Pin())

    def _awake(self) -> Runner | None:
        return self.runners.get(self._target) if self._target else None

    def _parked(self) -> list[Runner]:
        return [driver.runner for target, driver in self._drivers.items() if target != self._target]

    def _unfit_parked(self) -> list[Runner]:
        parked = self._parked()
        surplus = parked[self.slot.pool.parked :]  # A reload has lowered `parked`.
        return [runner for runner in parked if runner in surplus or not self._is_fit(runner)]

    def _footprint(self, target: Target) -> Footprint:
        model = self._settings(target)
        runner = self.runners.get(target)
        ready = runner.ready if runner else None
        memory = model.memory or (ready.memory if ready else 0)
        can_sleep, parks = ready is not None and ready.can_sleep, runner is None or runner.parks
        return Footprint(target, memory, model.gpu_memory, can_sleep, parks)

    def _note(self, line: str, level: int = logging.INFO) -> None:
        logger.log(level, "%s: %s", self.slot.id, line, extra={"sheep": self.slot.id})
        self.log.note(line)
