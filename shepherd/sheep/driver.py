"""Tells a runner's session what happens, and carries out what it answers. It decides nothing."""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial
from itertools import chain, count

from shepherd import clock
from shepherd.errors import BrokenVersion, NotFound, Unavailable
from shepherd.jobs import FailureKind, File, Job
from shepherd.ledger import Ledger, StandingClaim
from shepherd.sheep.events import (
    Cancel,
    Claimed,
    Commit,
    Count,
    Ended,
    Ending,
    Event,
    Forget,
    Held,
    InputLost,
    Kill,
    MakeRoom,
    Phase,
    Recall,
    Release,
    Send,
    Stage,
    Staged,
    Started,
    Tick,
    WakeAt,
)
from shepherd.sheep.files import JobFiles, needs_folder
from shepherd.sheep.live import Live, LiveJobs
from shepherd.sheep.logs import Log
from shepherd.sheep.profiles import Profiles
from shepherd.sheep.retry import retrying
from shepherd.sheep.runners import NewRunner, Outlets
from shepherd.sheep.session import Session
from shepherd.sheep.slots import Slot
from shepherd.sheep.transfers import Unreadable

_WATCHED = (Phase.RUNNING, Phase.PASSED, Phase.STOPPING)


class Driver:
    """It is run by the callbacks of the ledger and the runner, so a small job costs no task."""

    def __init__(
        self,
        ledger: Ledger,
        live_jobs: LiveJobs,
        profiles: Profiles,
        tasks: asyncio.TaskGroup,
        files: JobFiles,
        new_runner: NewRunner,
        log: Log,
        changed: Callable[[], None],
        busy: Callable[[bool], None],
        make_room: Callable[[], None],
    ) -> None:
        """`changed` is called when the runner is ready, has failed or gone bad, or may now be left."""
        self.runner = new_runner(Outlets(self.handle, self._live, log, changed))
        self.session: Session | None = None
        """While the runner is awake."""
        self.idle_since = math.inf
        self.started_at = clock.now()
        self._writer, self._me = ledger.writer, ledger.cluster.me
        self._count_use = ledger.count_use
        self._live_jobs = live_jobs
        self._profiles = profiles
        self._tasks = tasks
        self._files = files
        self._changed = changed
        self._busy = busy
        self._make_room = make_room
        self._loop = asyncio.get_running_loop()
        self._tickets = count(1)
        self._arrived: list[Job] = []
        self._staging: dict[int, asyncio.Task[None]] = {}
        self._undecided: dict[int, asyncio.Future[None]] = {}
        self._on_disk: set[int] = set()
        self._timer: asyncio.TimerHandle | None = None

    def begin(self, slot: Slot) -> Session:
        recipe, capacity = self.runner.recipe, self.runner.capacity
        self.session = Session(capacity, self._profiles.of(recipe.target).run, self._tickets)
        self.claim = StandingClaim(
            recipe.serves,
            self._me.boot,
            self._me.name,
            slot.pool.name,
            slot.id,
            recipe.revision,
            self._deliver,
        )
        self.idle_since = time.monotonic()
        self._disk = asyncio.Semaphore(max(2 * capacity.max_batch * capacity.max_in_flight, 8))
        return self.session

    def end(self) -> None:
        """Jobs are still held only if the runner has failed, or is about to be killed."""
        self.handle(Ended(self.runner.failure, self.runner.lost))
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
            self._note_work()
        self.session = None

    def handle(self, event: Event) -> None:
        if (session := self.session) is None:
            return
        if self._arrived:
            self._take_arrivals()
        for instruction in session.step(event, time.monotonic(), clock.now()):
            match instruction:
                case Send():
                    self.runner.submit(instruction.jobs)
                case Release():
                    if self._staging:
                        self._unstage(instruction.endings)
                    self._files.settle(
                        instruction.endings, self.runner.work, self._on_disk, self.runner.remote
                    )
                case WakeAt(when):
                    if self._timer is not None:
                        self._timer.cancel()
                    self._timer = self._loop.call_later(when - time.monotonic(), self._tick)
                case Stage(held):
                    self._staging[held.ticket] = self._tasks.create_task(self._stage(held))
                case Cancel(ticket):
                    self.runner.cancel(ticket)
                case Recall():
                    self.runner.recall()
                case Commit(job):
                    self._files.settle([Ending(0, job)], self.runner.work, set())
                case Forget(job):
                    self._live_jobs.lives.pop(job.token, None)
                case Count(jobs):
                    self._tasks.create_task(retrying(partial(self._count_use, jobs)))
                case MakeRoom():
                    self._make_room()
                case Kill(kind, message):
                    self.runner.give_up(kind, message)
        if type(event) is Started:
            for ticket in chain.from_iterable(event.batches) if self._live_jobs.listeners else ():
                if ticket in session.held:
                    self._live_jobs.notify(session.held[ticket].job)
            if session.terms.takes_jobs:  # A start makes no room.
                return
        if flipped := bool(session.held) != (self.idle_since == math.inf):
            self.idle_since = math.inf if session.held else time.monotonic()
            self._busy(bool(session.held))
        if session.gone_bad if session.terms.takes_jobs else flipped:
            self._changed()
        self.offer_room()

    def jobs(self, *, abandoned: bool) -> list[Job]:
        """All that it holds; with `abandoned`, also the runs that no longer count."""
        held = self.session.held.values() if self.session else ()
        return [each.job for each in held if abandoned or each.phase is not Phase.ABANDONED] + self._arrived

    def offer_room(self) -> None:
        if (session := self.session) is not None and not self._arrived:
            self.claim.held, self.claim.room = len(session.held), session.room(self._files.pending)
            self.claim.spare, self.claim.eager = session.spare, session.has_free_lane
            (self._writer.stand if session.terms.takes_jobs else self._writer.withdraw)(self.claim)

    def _deliver(self, jobs: list[Job]) -> None:
        """All that comes in one pass of the event loop is one event, and one message to the runner."""
        if not self._arrived:
            self._loop.call_soon(self._take_arrivals)
        if self.idle_since != math.inf:
            self.idle_since = math.inf
            self._busy(True)
        self._arrived += jobs
        self.claim.held += len(jobs)
        self.claim.room -= len(jobs)
        self.claim.spare = 0

    def _take_arrivals(self) -> None:
        if jobs := self._arrived:
            self._arrived = []
            self.handle(Claimed(jobs))

    def _live(self, ticket: int) -> Live | None:
        """What a job says counts from its start until its end is decided."""
        held = self.session.held.get(ticket) if self.session else None
        return self._live_jobs.of(held.job) if held and held.phase in _WATCHED else None

    def _tick(self) -> None:
        self._timer = None
        self._note_work()
        self.handle(Tick())

    def _note_work(self) -> None:
        if self.session is not None:
            self._profiles.worked(self.runner.recipe.target, self.session.seconds_per_job)

    async def _stage(self, held: Held) -> None:
        ticket, job, files = held.ticket, held.job, self._files
        try:
            source = await self._take_turn(ticket, job)
            if source is not None and source.data is not None:
                self.handle(Staged(ticket, {source.name: source.data}, source))
            elif source is None and not needs_folder(job):
                self.handle(Staged(ticket, await files.fetch(job)))
            else:
                await self._disk.acquire()
                self._on_disk.add(ticket)
                folder = self.runner.work / str(ticket)
                if source is None:
                    staged = Staged(ticket, await files.place(job, folder))
                else:
                    staged = Staged(
                        ticket, {source.name: None}, await files.place_source(job, source, folder)
                    )
                if self.runner.remote:
                    await self.runner.remote.put(folder)
                self.handle(staged)
        except Unavailable as error:
            self.runner.lose(str(error))
        except Unreadable as error:
            self.handle(InputLost(ticket, str(error)))
        except NotFound as error:
            self.handle(InputLost(ticket, f"An input has gone from storage; submit the job again. {error}"))
        except BrokenVersion as error:
            self.runner.give_up(FailureKind.CRASH, str(error))

    async def _take_turn(self, ticket: int, job: Job) -> File | None:
        """Look at the job's `from`, if any. One that needs the disk then lets all earlier jobs ask first.

        Jobs are sent in order, so later ones that took all the room there would wait for ever.
        """
        self._undecided[ticket] = decided = self._loop.create_future()
        try:
            source = await self._files.peek(job) if job.options.source else None
            on_disk = needs_folder(job) if source is None else source.data is None
            if on_disk and (earlier := [each for other, each in self._undecided.items() if other < ticket]):
                await asyncio.wait(earlier)
            return source
        finally:
            del self._undecided[ticket]
            decided.set_result(None)

    def _unstage(self, endings: list[Ending]) -> None:
        for ending in endings:
            if task := self._staging.pop(ending.ticket, None):
                task.cancel()
            if ending.ticket in self._on_disk:
                self._disk.release()
