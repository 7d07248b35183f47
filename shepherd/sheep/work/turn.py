"""A runner's turn awake: claims jobs, keeps the runner fed, and says what became of each job."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from shepherd.config.settings import ModelSettings
from shepherd.errors import NotFound
from shepherd.jobs import ContainerReport, Failure, FailureKind, File, Job, State, Target
from shepherd.ledger import StandingClaim
from shepherd.ledger.lookup import holding_tokens
from shepherd.ledger.writer import Writer
from shepherd.runner.protocol import Answer, Answers, Cancel, Emitted, Progress, Recall
from shepherd.sheep.files import Staging
from shepherd.sheep.live import LiveJobs
from shepherd.sheep.logs import Log
from shepherd.sheep.profiles import Profiles
from shepherd.sheep.runners import Runner
from shepherd.sheep.runners.runner import Terms
from shepherd.sheep.slots import Slot
from shepherd.sheep.work.deadlines import Deadlines, Lateness
from shepherd.sheep.work.feed import Feed, Held
from shepherd.sheep.work.results import Results, ran_out_of_disk
from shepherd.sheep.work.window import Window
from shepherd.sheep.workdir import Workdir

_TICK = 0.1
_FAILURES_IN_A_ROW = 3
_UNSETTLED = 8


@dataclass(frozen=True)
class Supplies:
    """What all turns on a node share."""

    node: str
    holder: str
    shared: bool
    writer: Writer
    staging: Staging
    live_jobs: LiveJobs
    profiles: Profiles
    settings: Callable[[Target], ModelSettings]
    output_limit: Callable[[], int]


class Turn:
    """It is driven by the ledger's and the link's callbacks, so a small job costs no task."""

    def __init__(
        self,
        runner: Runner,
        slot: Slot,
        supplies: Supplies,
        results: Results,
        tasks: asyncio.TaskGroup,
        changed: Callable[[], None],
        make_room: Callable[[], bool],
    ) -> None:
        """`make_room` has the parked runners stopped, and says whether there were any."""
        assert runner.ready is not None
        self._target = target = runner.recipe.target
        self._runner = runner
        self._supplies = supplies
        self._results = results
        self._changed = changed
        self._make_room = make_room
        self._window = Window(runner.ready.max_batch, supplies.profiles.of(target).run)
        self._feed = Feed(runner, runner.ready.max_batch, supplies.staging, tasks, self._input_lost)
        self._claim = StandingClaim(
            target,
            supplies.holder,
            supplies.node,
            slot.pool.name,
            slot.id,
            runner.recipe.revision,
            self._deliver,
        )
        self._open = False
        self._running: list[Held] = []
        self._deadlines = Deadlines()
        self._overdue = False
        self._has_started = False
        self._failures_since_success: int | None = None
        self._timer: asyncio.TimerHandle | None = None
        runner.listener = self

    @property
    def held(self) -> int:
        return len(self._feed.held)

    @property
    def priority(self) -> int | None:
        return max((held.job.priority for held in self._feed.held.values()), default=None)

    @property
    def takes_jobs(self) -> bool:
        return self._open

    @property
    def gone_bad(self) -> bool:
        """It used to succeed and now only fails, as after a GPU error."""
        return (self._failures_since_success or 0) >= _FAILURES_IN_A_ROW and not self._runner.runs_tasks

    def take_jobs(self, wanted: bool) -> None:
        """Leave a claim with the ledger; or withdraw it, and give back all that has not started."""
        if self._supplies.shared:
            self._claim.limit = self._supplies.settings(self._target).max_concurrency
        if wanted and not self._open:
            self._open = True
            self.offer_room()
        elif self._open and not wanted:
            self._open = False
            self._supplies.writer.withdraw(self._claim)
            if self._has_started:  # A turn runs at least one batch, or turns could pass with no progress.
                self._recall()

    def offer_room(self) -> None:
        if self._open:
            held = self._claim.held = len(self._feed.held)
            backed_up = self._results.pending > _UNSETTLED + 2 * self._window.size
            self._claim.room = 0 if self._overdue or backed_up else self._window.room(held)
            self._supplies.writer.stand(self._claim)

    def result_settled(self) -> None:
        if not self._claim.room:
            self.offer_room()

    def jobs(self) -> list[Job]:
        return [held.job for held in self._feed.held.values() if not held.settled]

    def disown(self, job: Job) -> None:
        """Stop the job if it has started, and have it come back if it has not."""
        for held in [held for held in self._feed.held.values() if held.job.token == job.token]:
            if held in self._running:
                self._cancel(held, _cancelled(held))
            else:
                held.disowned = True
                self._recall()
                self._update()

    def end(self) -> None:
        """Jobs are still held only if the runner has failed, or is about to be killed."""
        self._runner.listener = None
        self.take_jobs(False)
        self._feed.take_unsent()
        if self._runner.failure is not None:
            self._blame(self._runner.failure)
        self._give_back(list(self._feed.held.values()))
        if self._timer is not None:
            self._timer.cancel()
            self._supplies.profiles.worked(self._target, self._window.seconds_per_job)

    def started(self, tickets: list[int]) -> None:
        now = time.time()
        self._running = self._find(tickets)
        self._deadlines.started_at = time.monotonic()
        if not self._has_started and not self._open:
            self._recall()
        self._has_started = True
        for held in self._running:
            if held.started_at is not None:  # Its batch raised. The log is that of the run that counts.
                self._supplies.live_jobs.lives.pop(held.job.token, None)
                held.job = held.job._replace(alone=True)
            held.started_at = now
            self._supplies.live_jobs.notify(held.job)
            if held.disowned:  # The recall came too late.
                self._cancel(held, _cancelled(held))

    def printed(self, data: bytes) -> None:
        if lives := [self._supplies.live_jobs.of(held.job) for held in self._running if not held.settled]:
            log = lives[0].log or Log()
            log.write(data)
            for live in lives:
                live.log = log

    def reported(self, message: Progress | Emitted) -> None:
        """It need not be running still: the next job's start mark can overtake the message."""
        if (held := self._feed.held.get(message.ticket)) and held.started_at is not None and not held.settled:
            live = self._supplies.live_jobs.of(held.job)
            if isinstance(message, Progress):
                live.progress = message.fraction
            else:
                live.emitted.add(message.data)

    def answered(self, message: Answers) -> None:
        now = time.time()
        kinds: set[str | None] = set()
        for answer in message.answers:
            if held := self._feed.held.get(answer.ticket):
                self._settle(held, self._outcome(held, answer, now), answer)
                kinds.add("input" if held.settled else answer.fault and answer.fault.kind)
        if not kinds:
            return
        self._window.measure(message.seconds, len(message.answers))
        if None in kinds:
            self._failures_since_success = 0
        elif kinds - {"input", "disk"} and self._failures_since_success is not None:
            self._failures_since_success += 1
        self._overdue = False
        self._update()

    def recalled(self, tickets: list[int]) -> None:
        self._give_back(self._find(tickets))
        self._overdue = self._overdue and bool(self._running)
        self._update()

    def task_began(self, ticket: int, workdir: Workdir) -> Terms:
        """Only its container's run is timed: neither the start of that, nor an archive or a snapshot."""
        self._deadlines.untimed = math.inf
        job = self._feed.held[ticket].job
        self._supplies.live_jobs.of(job).workdir = workdir

        async def is_ours() -> bool:
            tokens = await self._supplies.writer.write(lambda db: holding_tokens(db, [job.key]))
            if not (ours := tokens.get(job.key) == job.token):
                self.disown(job)  # Now, so that a cancelled job still gets its log and outputs.
            return ours

        return Terms(job.options.snapshot, self._supplies.output_limit(), is_ours)

    def task_runs(self) -> None:
        self._deadlines.untimed = time.monotonic() - self._deadlines.started_at

    def task_ended(self, ticket: int, report: ContainerReport) -> None:
        self._deadlines.untimed = math.inf
        held = self._feed.held[ticket]
        held.job = held.job._replace(container=report)

    def _deliver(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._feed.add(job)
        if self._timer is None and jobs:
            self._timer = asyncio.get_running_loop().call_later(_TICK, self._tick)
        self._update()

    def _update(self) -> None:
        self._changed()  # First, so that the scheduler has its say before the room is filled.
        self.offer_room()

    def _outcome(self, held: Held, answer: Answer, now: float) -> Job:
        job = held.job
        if answer.fault is None:
            output = answer.output
            outputs = (
                ()
                if output is None
                else (File("output", len(output), answer.content_type or "", None, output),)
            )
            return job._replace(
                state=State.DONE, started_at=held.started_at or now, finished_at=now, outputs=outputs
            )
        kind, message, traceback = answer.fault
        job = _as_started(held)
        if kind == "oom" and self._make_room():
            return job.requeued(now, reason=f"{message} Parked runners make room.")
        if kind == "outage":
            return job.requeued(now, reason=message)
        failure = Failure(FailureKind("model" if kind == "disk" else kind), message, traceback)
        if failure.kind is FailureKind.CRASH:
            return job.crashed(failure, self._supplies.settings(self._target).attempts, now)
        return job.failed(failure, now)

    def _blame(self, failure: Failure) -> None:
        """Only a job that ran by itself is charged. A runner that starts no job at all charges the first."""
        now = time.time()
        running = self._running if self._has_started else list(self._feed.held.values())[:1]
        suspects = [held for held in running if not held.settled]
        out_of_memory = failure.kind is FailureKind.OOM
        for held in suspects:
            job = _as_started(held)
            if len(suspects) > 1:
                job = job._replace(alone=True).requeued(now, reason=f"{failure.message} It was in a batch.")
            elif out_of_memory and self._make_room():
                job = job.requeued(now, reason=f"{failure.message} Parked runners make room.")
            elif out_of_memory:
                job = job.failed(failure, now)
            else:
                job = job.crashed(failure, self._supplies.settings(self._target).attempts, now)
            self._settle(held, job)

    def _tick(self) -> None:
        self._supplies.profiles.worked(self._target, self._window.seconds_per_job)
        self._timer = asyncio.get_running_loop().call_later(_TICK, self._tick) if self._feed.held else None
        wanted = [held.job for held in self._running if not held.settled]
        timeouts = [self._supplies.settings(self._target).timeout, *(job.timeout for job in wanted)]
        timeout = min(filter(None, timeouts))
        lateness = self._deadlines.check(
            time.monotonic(), timeout, sent=self._feed.sent, running=len(self._running), wanted=len(wanted)
        )
        if lateness is Lateness.STUCK:
            self._runner.give_up(FailureKind.CRASH, "The runner hangs between jobs.")
        elif lateness is Lateness.DEAF:
            self._runner.give_up(FailureKind.TIMEOUT, "The model did not stop when it was told to.")
        elif lateness is not None and not self._overdue:
            self._overdue = True
            self._recall()
            self.offer_room()
        if lateness is Lateness.TIMED_OUT:
            self._time_out(timeout)

    def _time_out(self, allowed: float) -> None:
        failure = Failure(FailureKind.TIMEOUT, f"The job did not finish within its timeout of {allowed:g} s.")
        for held in self._running:
            job = _as_started(held)
            if len(self._running) > 1:
                self._cancel(
                    held, job._replace(alone=True).requeued(time.time(), reason="Its batch timed out.")
                )
            else:
                self._cancel(held, job.failed(failure, time.time()))

    def _cancel(self, held: Held, job: Job) -> None:
        """Settle the job now. It stays in the window until the runner lets go of it."""
        if self._runner.runs_tasks:
            held.verdict = job if job.state is State.CANCELLED else held.verdict or job
            self._runner.send(Cancel(held.ticket))
        elif not held.settled:
            held.settled = True
            self._deadlines.cancelled_at = time.monotonic()
            self._runner.send(Cancel(held.ticket))
            self._results.settle(job)

    def _recall(self) -> None:
        self._give_back(self._feed.take_unsent())
        if self._feed.held:
            self._runner.send(Recall())

    def _give_back(self, jobs: Iterable[Held]) -> None:
        for held in jobs:
            alone = held.job.alone or held.started_at is not None  # Its batch has raised.
            self._settle(held, held.job._replace(alone=alone).requeued(time.time()))

    def _input_lost(self, held: Held, error: NotFound) -> None:
        failure = Failure(FailureKind.INPUT, f"An input has gone from storage; submit the job again. {error}")
        self._settle(held, held.job.failed(failure, time.time()))
        self._update()

    def _settle(self, held: Held, job: Job, answer: Answer | None = None) -> None:
        """Take the job out of the window."""
        self._feed.remove(held)
        if held in self._running:
            self._running.remove(held)
        if held.verdict is not None:
            job = held.verdict._replace(container=held.job.container)
        folder: Path | None = None
        if held.on_disk or (answer is not None and (answer.folder or ran_out_of_disk(answer))):
            folder = self._runner.work / str(held.ticket)
        if not held.settled:
            self._results.settle(job, answer, folder)
        elif folder is not None:
            self._results.discard(folder)

    def _find(self, tickets: list[int]) -> list[Held]:
        return [self._feed.held[ticket] for ticket in dict.fromkeys(tickets) if ticket in self._feed.held]


def _cancelled(held: Held) -> Job:
    """The ledger has the job's state already; this brings it the log."""
    return _as_started(held)._replace(state=State.CANCELLED, finished_at=time.time())


def _as_started(held: Held) -> Job:
    return held.job._replace(started_at=held.started_at or held.job.started_at)
