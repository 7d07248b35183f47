"""One sheep's life. One task owns it; everyone else says what they want, and the task sees to it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

from shepherd.config.settings import KiB
from shepherd.errors import BrokenVersion, Unavailable
from shepherd.jobs import Failure, FailureKind, Job, Pin, Target
from shepherd.runner.protocol import Sleep, Wake
from shepherd.scheduling import Assignment, SheepState, SheepView
from shepherd.sheep.logs import Log
from shepherd.sheep.parking import Footprint, may_have_lacked_memory, to_evict
from shepherd.sheep.prefetch import Prefetcher
from shepherd.sheep.runners import Grounds, Recipe, Runner
from shepherd.sheep.slots import Slot
from shepherd.sheep.timesheet import Timesheet
from shepherd.sheep.work.results import Results
from shepherd.sheep.work.turn import Supplies, Turn

logger = logging.getLogger(__name__)

_TO_SLEEP_OR_WAKE = 120.0


class Duty(Enum):
    SERVE = auto()
    DRAIN = auto()
    """Finish the job in hand, stop all runners, and stay."""
    LEAVE = auto()
    """The same, and then end."""
    HALT = auto()
    """End now. The job in hand goes back to the queue."""


@dataclass(frozen=True)
class Farm:
    """What all sheep on a node share."""

    supplies: Supplies
    grounds: Grounds
    prefetcher: Prefetcher
    tasks: asyncio.TaskGroup
    least_needed: Callable[[list[Target]], Target]
    changed: Callable[[], None]
    """Called when a sheep's runners come and go."""
    fell_idle: Callable[[], None]
    reserve: Callable[[Target], Awaitable[bool]]
    """Asks whether the switch that the sheep has just begun is still needed, now that other nodes know."""


class Sheep:
    def __init__(self, slot: Slot, farm: Farm) -> None:
        self.slot = slot
        self.duty = Duty.SERVE
        self.loads = self.swaps = 0
        self.log = Log(0, 256 * KiB)
        self.timesheet = Timesheet()
        supplies = farm.supplies
        self.results = Results(
            supplies.writer,
            supplies.staging,
            supplies.live_jobs,
            supplies.output_limit,
            farm.tasks,
            self._settled,
        )
        self.runners: dict[Target, Runner] = {}
        """That of `_target`, and the parked ones."""
        self._farm = farm
        self._state = SheepState.EMPTY
        self._target: Target | None = None
        self._assignment: Assignment | None = None
        self._turn: Turn | None = None
        self._since = self._took = self._idle_since = 0.0
        self._nudged = asyncio.Event()

    def view(self) -> SheepView:
        turn = self._turn
        return SheepView(
            id=self.slot.name,
            state=self._state if self.duty is Duty.SERVE else SheepState.DRAINING,
            target=self._target,
            since=self._since,
            took=self._took,
            idle_since=self._idle_since,
            held=turn.held if turn else 0,
            priority=turn.priority if turn else None,
            next=self._assignment.target if self._assignment else None,
            parked=tuple(runner.recipe.target for runner in self._parked()),
            parking=self.slot.pool.parked,
            size=self.slot.size,
        )

    def assign(self, assignment: Assignment | None) -> None:
        if assignment != self._assignment:
            self._assignment = assignment
            self.nudge()

    def order(self, duty: Duty) -> None:
        self.duty, self._assignment = duty, None
        self.nudge()

    def nudge(self) -> None:
        """Have it look at its situation again. Its claim follows at once, before another job can come."""
        if self._turn is not None:
            self._turn.take_jobs(not self._must_leave(self._turn) and not self._unfit_parked())
            self._become(SheepState.BUSY if self._turn.held else SheepState.IDLE)
        self._nudged.set()

    def held(self) -> list[Job]:
        return self._turn.jobs() if self._turn else []

    def disown(self, job: Job) -> None:
        """The job, as this sheep holds it, has been cancelled or given to another."""
        if self._turn is not None:
            self._turn.disown(job)

    def has_loaded(self, target: Target) -> bool:
        runner = self.runners.get(target)
        return runner is not None and runner.ready is not None and self._is_fit(runner)

    async def run(self) -> None:
        while self._has_business():
            self._nudged.clear()
            if unfit := [runner for runner in self.runners.values() if not self._is_fit(runner)]:
                self._enter(SheepState.STOPPING, None if self._awake() in unfit else self._target)
                await self._stop(*unfit)
            elif assignment := self._assignment:
                self._assignment = None
                await self._switch(assignment.target)
            elif runner := self._awake():
                await self._serve(runner)
            else:
                self._enter(SheepState.EMPTY, None)
                await self._nudged.wait()

    def _has_business(self) -> bool:
        settling = self.duty is Duty.LEAVE and self.results.pending > 0
        return self.duty in (Duty.SERVE, Duty.DRAIN) or bool(self.runners) or settling

    async def _serve(self, runner: Runner) -> None:
        """Run jobs until there is a reason to stop, and the job in hand is done."""
        farm = self._farm
        turn = self._turn = Turn(
            runner, self.slot, farm.supplies, self.results, farm.tasks, self._turn_changed, self._make_room
        )
        self._idle_since = time.time()
        self._enter(SheepState.IDLE, self._target)
        while runner.failure is None and self.duty is not Duty.HALT:
            self.nudge()
            self._nudged.clear()
            if not turn.held and self._must_leave(turn):
                break
            if unfit := self._unfit_parked():
                await self._stop(*unfit)
            else:
                await self._nudged.wait()
        self._turn = None
        turn.end()
        if turn.gone_bad:
            runner.give_up(FailureKind.MODEL, "The runner fails job after job, so it is replaced.")

    async def _switch(self, target: Target | None) -> None:
        leaving, before = self._awake(), (self._target, self._since)
        self._since = time.time()
        self._enter(SheepState.STOPPING if leaving else SheepState.LOADING, target)
        if target is not None and not await self._farm.reserve(target):
            self._target, self._since = before
            return
        await self._clear_way(target, leaving)
        if target is None:
            return
        self.swaps += leaving is not None and leaving.recipe.target != target
        self._enter(SheepState.LOADING, target)
        began, woke = time.monotonic(), await self._wake(target)
        if woke or await self._load(target):
            self._farm.supplies.profiles.switched(target, time.monotonic() - began, woke=woke)
            await self._clear_way(target, None)  # Now it is known how much memory it takes.
            self._since, self._took = time.time(), time.time() - self._since

    async def _clear_way(self, target: Target | None, leaving: Runner | None) -> None:
        """Park the runner that was awake if it may stay, and stop those that may not."""
        awake = self._footprint(target) if target else Footprint(Target("", ""), 0, 0, True)
        parked = [self._footprint(runner.recipe.target) for runner in self._parked()]
        evicted = to_evict(self.slot, awake, parked, self._farm.least_needed)
        await self._stop(*(self.runners[target] for target in evicted))
        if leaving is not None and leaving in self._parked():
            leaving.ask(Sleep())
            if not await self._becomes_ready(leaving, "sleep", _TO_SLEEP_OR_WAKE):
                await self._stop(leaving)

    async def _wake(self, target: Target) -> bool:
        runner = self.runners.get(target)
        if runner is None:
            return False
        runner.ask(Wake())
        if await self._becomes_ready(runner, "wake", _TO_SLEEP_OR_WAKE):
            return True
        await self._stop(runner)
        return False

    async def _load(self, target: Target) -> bool:
        prefetcher = self._farm.prefetcher
        while self._may_hold(target) and (recipe := await prefetcher.renewed_recipe(self.slot, target)):
            try:
                failure = await self._cold_start(recipe)
            except (BrokenVersion, Unavailable) as error:
                prefetcher.set_back(recipe, error)
                break
            if self.has_loaded(target):
                prefetcher.loaded(recipe)
                return True
            if failure is None:
                continue
            if self.runners and may_have_lacked_memory(failure, on_gpu=bool(recipe.gpus)):
                await self._stop(*self.runners.values())
            elif recipe == await prefetcher.renewed_recipe(self.slot, target):
                prefetcher.set_back(recipe, failure)
                break
        return False

    async def _cold_start(self, recipe: Recipe) -> Failure | None:
        """Leave a runner that is ready, or none. With no failure either, the load was called off."""
        farm = self._farm
        self.loads += 1
        self._note(f"loading {recipe.target}")
        kind = await farm.prefetcher.runner_kind(recipe)
        runner = self.runners[recipe.target] = kind(recipe, self.slot, self.log, self.nudge)
        try:
            await runner.start(farm.prefetcher.launcher(recipe.models_dir), farm.grounds, farm.tasks)
            await self._becomes_ready(runner, "load", farm.supplies.settings(recipe.target).load_timeout)
            return runner.failure
        finally:
            if not self.has_loaded(recipe.target):
                await self._stop(runner)

    async def _becomes_ready(self, runner: Runner, step: str, allowed: float) -> bool:
        allowed = min(allowed, self._farm.supplies.settings(runner.recipe.target).load_timeout)
        with suppress(TimeoutError):
            async with asyncio.timeout(allowed):
                while runner.ready is None and self._is_fit(runner):
                    self._nudged.clear()
                    await self._nudged.wait()
        if runner.ready is None and self._is_fit(runner):
            runner.give_up(
                FailureKind.LOAD, f"`{step}` did not return within {allowed:g} s (`load_timeout`)."
            )
        return self._is_fit(runner)

    async def _stop(self, *runners: Runner) -> None:
        for runner in runners:
            self._note(f"stopping {runner.recipe.target}")
            await self.results.collected()
            await runner.stop()
            del self.runners[runner.recipe.target]

    def _enter(self, state: SheepState, target: Target | None) -> None:
        self._state, self._target = state, target
        self.timesheet.enter(state, target)
        self._farm.changed()

    def _become(self, state: SheepState) -> None:
        """Between idle and busy, which nobody else needs to hear of."""
        if state is not self._state:
            self._state = state
            self.timesheet.enter(state, self._target)

    def _turn_changed(self) -> None:
        turn = self._turn
        if turn is None:
            return
        if turn.held:
            self._become(SheepState.BUSY)
        elif self._state is SheepState.BUSY:
            self._become(SheepState.IDLE)
            self._idle_since = time.time()
            self._farm.fell_idle()
        if turn.gone_bad or (not turn.held and not turn.takes_jobs):
            self.nudge()

    def _settled(self) -> None:
        if self._turn is not None:
            self._turn.result_settled()
        elif self.duty is Duty.LEAVE:
            self.nudge()

    def _make_room(self) -> bool:
        parked = self._parked()
        for runner in parked:
            runner.give_up(FailureKind.OOM, "The parked runner makes room for a job that ran out of memory.")
        return bool(parked)

    def _must_leave(self, turn: Turn) -> bool:
        runner = self._awake()
        return self._assignment is not None or turn.gone_bad or runner is None or not self._is_fit(runner)

    def _is_fit(self, runner: Runner) -> bool:
        """It works, it is wanted, and it is what the sheep would start today."""
        target = runner.recipe.target
        current = runner.recipe == self._farm.prefetcher.recipe(self.slot, target)
        return runner.failure is None and current and self._may_hold(target)

    def _may_hold(self, target: Target) -> bool:
        return self.duty is Duty.SERVE and not self.slot.refusal(self._farm.supplies.settings(target), Pin())

    def _awake(self) -> Runner | None:
        return self.runners.get(self._target) if self._target else None

    def _parked(self) -> list[Runner]:
        return [runner for target, runner in self.runners.items() if target != self._target]

    def _unfit_parked(self) -> list[Runner]:
        parked = self._parked()
        surplus = parked[self.slot.pool.parked :]  # A reload has lowered `parked`.
        return [runner for runner in parked if runner in surplus or not self._is_fit(runner)]

    def _footprint(self, target: Target) -> Footprint:
        model = self._farm.supplies.settings(target)
        runner = self.runners.get(target)
        ready = runner.ready if runner else None
        memory = model.memory or (ready.memory if ready else 0)
        can_sleep, parks = ready is not None and ready.can_sleep, runner is None or runner.parks
        return Footprint(target, memory, model.gpu_memory, can_sleep, parks)

    def _note(self, line: str) -> None:
        logger.info("%s: %s", self.slot.id, line, extra={"sheep": self.slot.id})
        self.log.note(line)
