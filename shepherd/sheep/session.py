"""The jobs that one awake runner holds, and what becomes of each. It does no I/O, and reads no clock."""

import math
from collections.abc import Iterator
from itertools import takewhile

from shepherd.jobs import Failure, FailureKind, File, Job, State, Use
from shepherd.runner.protocol import Answer, Answers, Fault, Recalled
from shepherd.sheep.events import (
    Cancel,
    Capacity,
    Claimed,
    Commit,
    Count,
    Disowned,
    Ended,
    Ending,
    Event,
    Forget,
    Held,
    InputLost,
    Instruction,
    Kill,
    MakeRoom,
    Paused,
    Phase,
    Recall,
    Release,
    Send,
    Stage,
    Staged,
    Started,
    Terms,
    Tick,
    Timed,
    WakeAt,
)

HORIZON = 0.1
"""Seconds of work to hold beyond what runs: time enough to claim and stage what follows."""
LONG = 0.5
"""Behind a job that takes longer, nothing waits: the gap costs little, and another sheep may be free."""
WIDEST = 256
TO_START, TO_STOP = 60.0, 5.0
TICK, FROZEN = 0.1, 1.0
REST = 1.0
"""Between ticks while there are only long jobs, far from their deadlines. A node may have many such sheep."""
FAILURES_IN_A_ROW = 3
UNCOMMITTED = 8
COUNT_EVERY = 10.0
"""A long job's time is counted as it passes, so that it falls in the right hours and outlasts a lost node."""
MOST_OVERTAKES = 9
"""So many single jobs may pass a group's items, and then it is an item's turn."""
WORTH_A_RECALL = 0.005

STAGING, READY, SENT, UNWANTED, RUNNING, PASSED, STOPPING, ABANDONED = Phase
NEVER = math.inf


class Session:
    def __init__(self, capacity: Capacity, seconds_per_job: float | None, tickets: Iterator[int]) -> None:
        self.held: dict[int, Held] = {}
        """By ticket, in the order of their claims."""
        self.terms = Terms()
        self.seconds_per_job = seconds_per_job
        """Of the runner's time: jobs that run together divide it."""
        self.gone_bad = False
        """It used to succeed, and now only fails."""
        self.spare = 0
        """As of the last `room`: how many more single jobs it would take, beside groups' items."""
        self.has_free_lane = False
        self._capacity = capacity
        self._width = capacity.max_batch * capacity.max_in_flight
        self._tickets = tickets
        self._unsent: dict[int, Held] = {}
        self._flying: dict[int, Held] = {}
        """Those that the runner is working on, wanted or not."""
        self._items = self._overtakes = 0
        self._items_are_quick = False
        self._resends = False
        """The recall under way is only to let a single job pass."""
        self._seconds = None if seconds_per_job is None else seconds_per_job * self._width
        """From a job's start to its answer."""
        self._window = self._window_size()
        self._failures: int | None = None
        """In a row, since the last success."""
        self._has_started = self._slow = self._deaf = self._was_frozen = False
        self._wake_at: float | None = None
        self._paused = False
        self._counted_at = self._moved_at = self._share = self._now = self._date = 0.0
        self._instructions: list[Instruction] = []
        self._endings: list[Ending] = []

    def step(self, event: Event, now: float, date: float = 0) -> list[Instruction]:
        """`now` is on a monotonic clock. `date` is only written into jobs."""
        if self._flying:
            self._share += (now - self._now) / len(self._flying)
        if self._paused:
            for each in self.held.values():
                each.deadline += now - self._now
                each.timed_since += now - self._now
        self._now, self._date = now, date
        self._instructions, self._endings = [], []
        match event:
            case Claimed():
                self._claimed(event.jobs)
            case Started():
                self._started(event.batches)
            case Answers():
                self._answered(event.answers, event.seconds)
            case Staged(ticket, inputs, source) if held := self._unsent.get(ticket):
                held.phase, held.inputs = READY, inputs
                if source is not None:
                    held.job = held.job._replace(inputs=(source,))
                self._overtake([held])
            case InputLost(ticket, message) if held := self._unsent.get(ticket):
                self._release(held, held.job.failed(Failure(FailureKind.INPUT, message), date))
            case Timed(ticket, runs) if (held := self._flying.get(ticket)) and held.phase is RUNNING:
                held.timed_since = now if runs else NEVER
                held.deadline = held.timed_since + self._timeout(held.job)
            case Recalled(tickets):
                self._recalled(
                    [self.held[ticket] for ticket in dict.fromkeys(tickets) if ticket in self.held]
                )
            case Disowned(token):
                self._disowned(token)
            case Terms():
                self._adopt(event)
            case Tick():
                self._tick()
            case Paused(paused):
                self._paused = paused
            case Ended(failure, lost=True) if failure:
                self._lost(failure.message)
            case Ended(failure):
                self._ended(failure)
        if self._unsent:
            self._send()
        if self._endings:
            self._instructions.append(Release(self._endings))
        if self.held and (self._wake_at is None or self._wake_at > now + TICK):
            self._wake_at = now + (REST if type(event) is Tick and self._may_rest() else TICK)
            self._instructions.append(WakeAt(self._wake_at))
        return self._instructions

    def room(self, uncommitted: int) -> int:
        """How many more jobs to claim: enough to keep the runner fed, too few to hoard."""
        held, self.spare = len(self.held), 0
        if not self.terms.takes_jobs or self._deaf or self._paused:
            return 0
        if uncommitted > UNCOMMITTED + 2 * self._window:
            return 0
        if self._items:
            self._find_spare_room()
        if self._window > self._width and not self._slow:
            return max(self._window - held, 0)
        return max(self._capacity.max_in_flight - held, 0) if held else self._width

    def running(self) -> list[Job]:
        return [held.job for held in self._flying.values()]

    def _find_spare_room(self) -> None:
        """A single job need not wait in the queue for an item to end, if it could then pass the others."""
        lanes = self._capacity.max_in_flight
        waiting_items = sum(held.job.group is not None for held in self._unsent.values())
        self.has_free_lane = lanes > 1 and len(self.held) - waiting_items < lanes
        looks_ahead = self._window > self._width and not self._slow
        self.spare = int(self.has_free_lane or (looks_ahead and self._items == len(self.held)))

    # On the way in

    def _claimed(self, jobs: list[Job]) -> None:
        for job in jobs:
            held = Held(next(self._tickets), job, STAGING if job.options.source else READY, {}, NEVER)
            self.held[held.ticket] = self._unsent[held.ticket] = held
            for file in job.inputs:
                held.inputs[file.name] = file.data
                if file.data is None:
                    held.phase = STAGING
            if held.phase is STAGING:
                self._instructions.append(Stage(held))
            if job.group is not None:
                self._items += 1
        if self._slow and self._capacity.max_in_flight == 1:  # They were claimed before that was known.
            self._recall()
        elif self._items:
            self._overtake(list(self._unsent.values())[-len(jobs) :])

    def _overtake(self, arrivals: list[Held]) -> None:
        """Single jobs pass the items that have not started, even those that the runner has been sent."""
        singles = [held for held in arrivals if held.job.group is None and held.phase is READY]
        if not singles or not self._items:
            return
        items = [held for held in self.held.values() if held.job.group and held.ticket not in self._flying]
        top = max((held.job.priority for held in items), default=math.inf)
        singles = [held for held in singles if held.job.priority >= top][: MOST_OVERTAKES - self._overtakes]
        if not singles:
            return
        self._overtakes += len(singles)
        ahead = takewhile(lambda held: held.job.group is None, self._unsent.values())
        self._unsent = {held.ticket: held for held in (*ahead, *singles)} | self._unsent
        sent = sum(held.phase is SENT for held in items)
        if self._capacity.queues and sent * (self.seconds_per_job or 0) > WORTH_A_RECALL:
            self._resends = True
            self._instructions.append(Recall())

    def _recalled(self, jobs: list[Held]) -> None:
        resends, self._resends = self._resends and self.terms.takes_jobs and not self._slow, False
        again = [held for held in jobs if resends and held.phase is SENT]
        self._give_back([held for held in jobs if not resends or held.phase is not SENT])
        for held in again:
            held.phase, held.deadline = READY, NEVER
        self._unsent = {held.ticket: held for held in again} | self._unsent

    def _send(self) -> None:
        """A runner that queues gets its jobs in order. Others get those that can start at once."""
        deadline = self._now + min(max(self.terms.timeout, TO_STOP), TO_START)
        queues, jobs = self._capacity.queues, []
        at_runner, crowd = len(self.held) - len(self._unsent), 0
        if at_runner and not queues:
            crowd = next(held.job.crowd for held in self.held.values() if held.ticket not in self._unsent)
        lanes = self._lanes_for_items() if self._items else NEVER
        for held in self._unsent.values():
            if held.phase is STAGING and self._capacity.max_in_flight > 1:
                continue
            if held.job.group is not None and (lanes := lanes - 1) < 0:
                continue
            if held.phase is STAGING or (
                at_runner and not queues and not self._joins(held, at_runner, crowd)
            ):
                break
            held.phase, held.deadline = SENT, deadline
            at_runner, crowd = at_runner + 1, held.job.crowd
            jobs.append(held)
        if jobs:
            for held in jobs:
                del self._unsent[held.ticket]
            self._instructions.append(Send(jobs))

    def _lanes_for_items(self) -> float:
        """How many more may start. One lane is kept for a single job, unless one comes free all the time."""
        lanes = self._capacity.max_in_flight
        if lanes == 1 or (self._items_are_quick and not self._slow):
            return NEVER
        return lanes - 1 - self._items + sum(held.job.group is not None for held in self._unsent.values())

    def _joins(self, held: Held, at_runner: int, crowd: int) -> bool:
        """The suspects of a crash fly only with each other, so that no other job goes down with them."""
        return held.job.crowd == crowd and at_runner < min(crowd or NEVER, self._capacity.max_in_flight)

    def _started(self, batches: list[list[int]]) -> None:
        now, flying = self._now, self._flying
        for tickets in batches:
            if self._capacity.max_in_flight == 1:
                for held in flying.values():
                    held.share = self._share - held.share_before
                    if held.phase is RUNNING:
                        held.phase, held.deadline = PASSED, now + TO_START
                flying.clear()
            for ticket in tickets:
                if ticket in flying or ticket in self._unsent or ticket not in self.held:
                    continue
                held = flying[ticket] = self.held[ticket]
                if held.job.group is not None:
                    self._overtakes = 0
                if held.phase is PASSED:
                    self._instructions.append(Forget(held.job))
                    held.job, held.worked = held.job._replace(crowd=1), held.worked + held.share
                held.started_at, held.timed_since, held.share_before = self._date, now, self._share
                if held.phase is SENT or held.phase is PASSED:
                    timeout = self.terms.timeout if held.job.timeout is None else self._timeout(held.job)
                    held.phase, held.deadline = RUNNING, now + timeout
                else:
                    self._stop(held, self._cancelled(held))
        self._moved_at = now
        if not self._has_started:
            self._has_started = True
            if not self.terms.takes_jobs:
                self._recall()

    # On the way out

    def _answered(self, answers: list[Answer], seconds: float) -> None:
        date, company = self._date, len(self._flying) if self._capacity.max_in_flight > 1 else 1
        count, shares, succeeded, failed = 0, 0.0, False, False
        # A runner's own clock is exact, however late its messages are read. But it cannot divide the time.
        is_divided, reported = self._capacity.max_in_flight > 1, seconds / max(len(answers), company)
        for answer in answers:
            if (held := self.held.get(answer.ticket)) is None or answer.ticket in self._unsent:
                continue
            count, shares = count + 1, shares + self._share - held.share_before
            flew = self._flying.pop(answer.ticket, None) is not None
            held.share = self._share - held.share_before if flew and is_divided else reported
            job, fault, output = held.job, answer.fault, answer.output
            if held.phase is STOPPING or held.phase is ABANDONED:
                pass
            elif fault is None:
                succeeded, worked = True, held.worked + held.share
                job = job._replace(
                    state=State.DONE,
                    started_at=held.started_at or date,
                    finished_at=date,
                    sheep_seconds=job.sheep_seconds + worked,
                    use=Use(max(worked - held.counted, 0.0)),
                    outputs=()
                    if output is None
                    else (File("output", len(output), answer.content_type or "", None, output),),
                )
            else:
                failed |= fault.kind not in ("input", "disk")
                job = self._faulted(held, fault, company)
            self._release(held, job, answer)
        if not count:
            return
        self._measure(seconds, shares, count)
        self._moved_at, self._slow = self._now, False
        if succeeded:
            self._failures = 0
        elif failed and self._failures is not None and self._capacity.goes_bad:
            self._failures += 1
            self.gone_bad |= self._failures >= FAILURES_IN_A_ROW

    def _faulted(self, held: Held, fault: Fault, company: int) -> Job:
        if fault.kind == "outage":
            return _as_started(held).requeued(self._date, reason=fault.message)
        kind = FailureKind("model" if fault.kind == "disk" else fault.kind)
        failure = Failure(kind, fault.message, fault.traceback)
        if kind is FailureKind.CRASH or kind is FailureKind.OOM:
            return self._blamed(held, failure, company)
        return _as_started(held).failed(failure, self._date)

    def _blamed(self, held: Held, failure: Failure, company: int) -> Job:
        """Only a job that ran alone is charged. A batch runs again singly, and jobs in flight in halves."""
        job, date = _as_started(held), self._date
        if company > 1 and self._capacity.max_in_flight == 1:
            return job._replace(crowd=1).requeued(date, reason=f"{failure.message} It was in a batch.")
        if company > 1:
            reason = f"{failure.message} It was one of {company} jobs in flight."
            return job._replace(crowd=math.ceil(company / 2)).requeued(date, reason=reason)
        if failure.kind is not FailureKind.OOM:
            return job.crashed(failure, self.terms.attempts, date)
        if not self.terms.has_parked:
            return job.failed(failure, date)
        self._instructions.append(MakeRoom())
        return job.requeued(date, reason=f"{failure.message} Parked runners make room.")

    def _ended(self, failure: Failure | None) -> None:
        """A runner that fails without starting any job charges the first, or it could do so for ever."""
        self.terms = self.terms._replace(takes_jobs=False)
        suspects = list(self._flying.values()) if self._has_started else list(self.held.values())[:1]
        for held in suspects:
            if failure and held.phase is not STOPPING and held.phase is not ABANDONED:
                self._release(held, self._blamed(held, failure, len(suspects)))
        self._give_back(list(self.held.values()))

    def _lost(self, reason: str) -> None:
        for held in [held for held in self._flying.values() if held.phase is RUNNING]:
            self._release(held, _as_started(held).requeued(self._date, reason=reason))
        self._ended(None)

    def _give_back(self, jobs: list[Held]) -> None:
        for held in jobs:
            job = held.job
            if held.started_at is not None and self._capacity.max_batch > 1:  # Its batch may have raised.
                job = job._replace(crowd=1)
            self._release(held, job if held.phase is STOPPING else job.requeued(self._date))

    def _release(self, held: Held, job: Job, answer: Answer | None = None) -> None:
        if held.phase is ABANDONED:
            self._count([held])
        elif job.use is None and (answer or held.started_at is not None):
            job = self._charged(held, job)
        del self.held[held.ticket]
        if held.job.group is not None:
            self._items -= 1
            if answer is not None:
                self._items_are_quick = self._now - held.timed_since < HORIZON
        self._unsent.pop(held.ticket, None)
        self._flying.pop(held.ticket, None)
        self._endings.append(Ending(held.ticket, None if held.phase is ABANDONED else job, answer))
        if not self.held:
            self._slow = self._deaf = False

    # Against a job's own course

    def _adopt(self, terms: Terms) -> None:
        before, self.terms = self.terms, terms
        if terms.timeout != before.timeout:
            for held in self._flying.values():
                if held.phase is RUNNING:
                    held.deadline = held.timed_since + self._timeout(held.job)
        # A session runs at least one batch, or sheep could take turns with no progress.
        if before.takes_jobs and not terms.takes_jobs and self._has_started:
            self._recall()

    def _disowned(self, token: str | None) -> None:
        for held in [held for held in self.held.values() if held.job.token == token]:
            if held.ticket in self._unsent:
                self._give_back([held])
            elif held.phase is RUNNING or held.phase is STOPPING:
                self._stop(held, self._cancelled(held))
            elif held.phase is SENT or held.phase is PASSED:
                held.phase = UNWANTED
                if self._capacity.queues:
                    self._recall()

    def _stop(self, held: Held, job: Job) -> None:
        """`job` is its end, whatever the runner goes on to say."""
        self._instructions.append(Cancel(held.ticket))
        if self._capacity.winds_down:
            held.phase, held.job, held.deadline = STOPPING, job, NEVER
            return
        if held.phase is not ABANDONED:
            self._instructions.append(Commit(self._charged(held, job)))
        held.phase, held.deadline = ABANDONED, self._now + TO_STOP

    def _recall(self, keep: int = 0) -> None:
        """Give back what has not started, but for the first few that the runner does not have yet."""
        self._give_back(list(self._unsent.values())[keep:])
        if self._capacity.queues and len(self.held) > len(self._flying):
            self._instructions.append(Recall())

    def _cancelled(self, held: Held) -> Job:
        """The ledger has that state already; this brings it the log."""
        return _as_started(held)._replace(state=State.CANCELLED, failure=None, finished_at=self._date)

    # Usage

    def _charged(self, held: Held, job: Job) -> Job:
        share = self._share - held.share_before if held.ticket in self._flying else held.share
        counted, held.counted = held.counted, max(held.worked + share, held.counted)
        return job._replace(sheep_seconds=job.sheep_seconds + held.counted, use=Use(held.counted - counted))

    def _count(self, jobs: list[Held]) -> None:
        if jobs:
            runs = [self._charged(held, held.job._replace(finished_at=None)) for held in jobs]
            self._instructions.append(Count(runs))

    # Time

    def _tick(self) -> None:
        now, late = self._now, self._now - (self._wake_at or self._now)
        self._wake_at = None
        if now - self._counted_at >= COUNT_EVERY:
            self._counted_at = now
            self._count(
                [held for held in self._flying.values() if (held.started_at or 0) < self._date - LONG]
            )
        # A node that was frozen has yet to read what its runner said meanwhile.
        self._was_frozen = late > FROZEN and not self._was_frozen
        waiting = [held for held in self.held.values() if held.ticket not in self._flying]
        if self._flying or self._was_frozen:
            for held in waiting:
                held.deadline = max(held.deadline, now + min(max(self.terms.timeout, TO_STOP), TO_START))
        if self._was_frozen:
            return
        if any(held.deadline < now for held in waiting):
            self._instructions.append(Kill(FailureKind.CRASH, "The runner hangs between jobs."))
        if self._flying and not self._slow and now - self._moved_at > LONG:
            self._slow = True
            self._recall(keep=max(self._capacity.max_in_flight - len(self.held) + len(self._unsent), 0))
        if overdue := [
            held for held in self._flying.values() if held.phase is RUNNING and held.deadline < now
        ]:
            self._time_out(overdue)
        self._check_hearing()

    def _may_rest(self) -> bool:
        """A freeze that lasts past a deadline must still make the next tick late enough to be noticed."""
        far = self._now + REST + FROZEN
        only_long_jobs = self._slow and len(self.held) == len(self._flying)
        nothing_due = all(held.deadline > far for held in self._flying.values())
        return only_long_jobs and nothing_due and not self._was_frozen

    def _time_out(self, overdue: list[Held]) -> None:
        if len(self._flying) > 1 and self._capacity.max_in_flight == 1:
            for held in [held for held in self._flying.values() if held.phase is RUNNING]:
                job = _as_started(held)._replace(crowd=1)
                self._stop(held, job.requeued(self._date, reason="Its batch timed out."))
            return
        for held in overdue:
            message = f"The job did not finish within its timeout of {self._timeout(held.job):g} s."
            self._stop(held, _as_started(held).failed(Failure(FailureKind.TIMEOUT, message), self._date))

    def _check_hearing(self) -> None:
        """A runner that does not stop a job gets no more, and is killed once the others have finished."""
        deaf = [
            held for held in self._flying.values() if held.phase is ABANDONED and held.deadline < self._now
        ]
        self._deaf = bool(deaf)
        if deaf:
            self._give_back(list(self._unsent.values()))
        if deaf and len(deaf) == len(self._flying):
            self._instructions.append(
                Kill(FailureKind.TIMEOUT, "The model did not stop when it was told to.")
            )

    def _timeout(self, job: Job) -> float:
        return min(self.terms.timeout, job.timeout or NEVER)

    def _measure(self, seconds: float, shares: float, jobs: int) -> None:
        in_flight = self._capacity.max_in_flight > 1
        self._seconds = _blend(self._seconds, seconds / jobs if in_flight else seconds)
        self.seconds_per_job = _blend(self.seconds_per_job, (shares if in_flight else seconds) / jobs)
        self._window = self._window_size()

    def _window_size(self) -> int:
        if self._seconds is None or self._seconds > LONG:
            return self._width
        rounds = 1 + math.ceil(HORIZON / max(self._seconds, 1e-6))
        return min(rounds * self._width, max(WIDEST, 2 * self._width))


def _as_started(held: Held) -> Job:
    return held.job._replace(started_at=held.started_at or held.job.started_at)


def _blend(average: float | None, sample: float) -> float:
    """A first job is often slow, as caches fill; so a far quicker one is believed sooner."""
    if average is None:
        return sample
    return average + (0.5 if sample < average / 4 else 0.1) * (sample - average)
