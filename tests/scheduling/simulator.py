"""A flock on a fake clock. It obeys `plan` as real sheep do, and tells it only what they could measure."""

import heapq
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from shepherd.jobs import Party, Target
from shepherd.scheduling import (
    Dealer,
    Demand,
    Line,
    Outlook,
    Policy,
    Profile,
    Shares,
    SheepState,
    SheepView,
    least_needed,
    weights_by_version,
)

TICK = 0.25
ANYBODY = Party()
UNEVENTFUL = object()
"""A sheep went from one job to the next. The next tick is soon enough for a plan."""


@dataclass(frozen=True)
class Costs:
    """What a version really takes."""

    load: float
    run: float
    wake: float = 0.0


@dataclass(eq=False, slots=True)
class Job:
    target: Target
    arrived: float
    priority: int = 0
    pin: frozenset[str] | None = None
    party: Party = ANYBODY
    started: float | None = None
    finished: float | None = None
    sheep: str | None = None

    @property
    def wait(self) -> float:
        return self.started - self.arrived


@dataclass(frozen=True)
class Switch:
    at: float
    sheep: str
    target: Target
    cold: bool
    seconds: float


@dataclass(eq=False)
class Sheep:
    id: str
    parking: int = 0
    window: int = 1
    state: SheepState = SheepState.EMPTY
    target: Target | None = None
    since: float = 0.0
    took: float = 0.0
    idle_since: float = 0.0
    held: deque[Job] = field(default_factory=deque)
    """The first is running."""
    leaving: bool = False
    next: Target | None = None
    parked: list[Target] = field(default_factory=list)

    def view(self) -> SheepView:
        return SheepView(
            self.id,
            self.state,
            self.target,
            self.since,
            self.took,
            self.idle_since,
            len(self.held),
            max(job.priority for job in self.held) if self.held else None,
            self.next,
            tuple(self.parked),
            self.parking,
            serves=((self.held[0].party, 1),) if self.held else (),
        )


class Queue:
    """The ledger's part: queued jobs, grouped as `Demand` is, in a line for each priority and party."""

    def __init__(self, everywhere: frozenset[str]) -> None:
        self.weights: Mapping[tuple[Target, int], Mapping[str, float]] = {}
        self._everywhere = everywhere
        self._groups: dict[tuple, dict[tuple[int, Party], deque[Job]]] = {}
        self._claimed: dict[tuple, float] = {}
        self._dealers: dict[tuple[Target, int], Dealer] = defaultdict(Dealer)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def add(self, job: Job, *, front: bool = False) -> None:
        key = job.target, job.pin or self._everywhere, job.priority < 0
        line = self._groups.setdefault(key, {}).setdefault((job.priority, job.party), deque())
        (line.appendleft if front else line.append)(job)

    def claim(self, target: Target, sheep: str, now: float) -> Job | None:
        keys = [key for key in self._groups if key[0] == target and sheep in key[1]]
        if not keys:
            return None
        top = max(priority for key in keys for priority, _ in self._groups[key])
        parties = {party: 1 for key in keys for priority, party in self._groups[key] if priority == top}
        if len(parties) > 1 or (target, top) in self._dealers:
            weights = self.weights.get((target, top), {})
            parties = self._dealers[target, top].deal(parties, lambda owner: weights.get(owner, 1), 1)
        [line] = [(top, party) for party in parties]
        having = [key for key in keys if line in self._groups[key]]
        key = min(having, key=lambda key: self._groups[key][line][0].arrived)
        lines = self._groups[key]
        job = lines[line].popleft()
        if not lines[line]:
            del lines[line]
        if not lines:
            del self._groups[key]
        self._claimed[key] = now
        return job

    def timed(self, job: Job) -> None:
        if dealer := self._dealers.get((job.target, job.priority)):
            dealer.timed(job.party, job.finished - job.started)

    def lines(self, wanted: Demand) -> Collection[deque[Job]]:
        return self._groups[wanted.target, wanted.sheep, wanted.background].values()

    def demand(self) -> list[Demand]:
        return [
            Demand(
                target=key[0],
                sheep=key[1],
                queued=sum(map(len, lines.values())),
                priority=max(lines)[0],
                oldest=min(line[0].arrived for line in lines.values()),
                claimed=self._claimed.get(key),
                lines=tuple(Line(*whose, len(line), line[0].arrived) for whose, line in lines.items()),
            )
            for key, lines in self._groups.items()
        ]


class Simulation:
    """`watch` is called after every plan has been applied. A `planner` takes the place of the real one.

    As on a node, a plan is made when something has happened, or the last one has said that it is time.
    """

    def __init__(
        self,
        flock: Sequence[Sheep],
        costs: Mapping[Target, Costs],
        policy: Policy | None = None,
        planner: Callable | None = None,
        watch: Callable[["Simulation"], None] = lambda simulation: None,
        tick: float = TICK,
        weights: Mapping[str, float] | None = None,
    ) -> None:
        self.flock = {sheep.id: sheep for sheep in flock}
        self.costs, self.policy = costs, policy or Policy()
        self.now = 0.0
        self.queue = Queue(frozenset(self.flock))
        self.profiles: dict[Target, Profile] = defaultdict(Profile)
        self.switches: list[Switch] = []
        self._planner, self._watch, self._tick = planner, watch, tick
        self._events: list[tuple] = []
        self._serial = itertools.count()
        self._planned = self._valid_until = 0.0
        self._weights, self._shares = weights or {}, Shares()
        self.outlook: Outlook | None = None

    @property
    def loads(self) -> list[Switch]:
        return [switch for switch in self.switches if switch.cold]

    def at(self, when: float, action: Callable, *arguments: object) -> None:
        heapq.heappush(self._events, (when, next(self._serial), action, arguments))

    def run(self, jobs: Iterable[Job], until: float = math.inf) -> "Simulation":
        """Go on until nothing more can happen, or `until`."""
        for job in jobs:
            self.at(job.arrived, self.queue.add, job)
        self._plan()
        while True:
            event = self._events[0][0] if self._events else math.inf
            tick = self._valid_until
            if min(event, tick) >= until:
                return self
            self.now = min(event, tick)
            stale = tick <= event
            while self._events and self._events[0][0] <= self.now:
                _, _, action, arguments = heapq.heappop(self._events)
                stale |= action(*arguments) is not UNEVENTFUL
            self._valid_until = min(self._valid_until, max(self._planned + self._tick, self.now))
            if stale:
                self._plan()

    def view(self) -> list[SheepView]:
        return [sheep.view() for sheep in self.flock.values()]

    def _wishing(self) -> bool:
        """A `min_warm` wish may be waiting for an idle sheep's pause to end."""
        return bool(self.policy.warm) and any(
            self._planned <= sheep.idle_since + 4 * sheep.took for sheep in self.flock.values()
        )

    def _plan(self) -> None:
        self._planned = self.now
        self._claim_all()
        demand = self.queue.demand()
        flock = self.view()
        contests = self._shares.update(self.now, demand, flock, self._weights, self.policy)
        policy = replace(self.policy, contests=contests)
        self.queue.weights = weights_by_version(demand, self._weights)
        if self._planner:
            assignments = self._planner(self.now, demand, flock, self.profiles, policy)
            self._valid_until = self.now + self._tick if self.queue or self._wishing() else math.inf
        else:
            self.outlook = Outlook(self.now, demand, flock, self.profiles, policy)
            assignments, self._valid_until = self.outlook.assignments, self.outlook.valid_until
        orders = {assignment.sheep: assignment.target for assignment in assignments}
        assert len(orders) == len(assignments), "a sheep is named twice"
        for sheep in self.flock.values():
            sheep.leaving, sheep.next = sheep.id in orders, orders.get(sheep.id)
            if sheep.leaving:
                self._obey(sheep)
        self._claim_all()
        self._watch(self)

    def _plan_again(self) -> None:
        self.at(self.now, lambda: None)

    def _obey(self, sheep: Sheep) -> None:
        assert sheep.state is not SheepState.LOADING, f"{sheep.id} cannot be assigned"
        assert sheep.next != sheep.target, f"{sheep.id} holds {sheep.target} already"
        while len(sheep.held) > 1:
            self.queue.add(sheep.held.pop(), front=True)
            self._plan_again()
        if not sheep.held:
            self._switch(sheep)

    def _switch(self, sheep: Sheep) -> None:
        target, cold = sheep.next, sheep.next not in sheep.parked
        sheep.parked = [held for held in (*sheep.parked, sheep.target) if held not in (None, target)]
        while len(sheep.parked) > sheep.parking:
            demand = self.queue.demand()
            sheep.parked.remove(least_needed(self.now, sheep.parked, demand, self.profiles, self.policy))
        sheep.target, sheep.since, sheep.leaving, sheep.next = target, self.now, False, None
        sheep.state = SheepState.LOADING if target else SheepState.EMPTY
        self._plan_again()
        if target:
            seconds = self.costs[target].load if cold else self.costs[target].wake
            self.switches.append(Switch(self.now, sheep.id, target, cold, seconds))
            self.at(self.now + seconds, self._ready, sheep, cold, seconds)

    def _ready(self, sheep: Sheep, cold: bool, seconds: float) -> None:
        profile = self.profiles[sheep.target]
        self.profiles[sheep.target] = (
            profile.loaded(seconds).came_back(self.now, seconds) if cold else profile.woke(seconds)
        )
        sheep.state, sheep.since, sheep.idle_since, sheep.took = SheepState.IDLE, self.now, self.now, seconds

    def _claim_all(self) -> None:
        for sheep in self.flock.values():
            if len(sheep.held) < sheep.window and sheep.state is not SheepState.LOADING:
                self._claim(sheep)

    def _claim(self, sheep: Sheep) -> None:
        while sheep.target and not sheep.leaving and len(sheep.held) < sheep.window:
            if not (job := self.queue.claim(sheep.target, sheep.id, self.now)):
                return
            sheep.held.append(job)
            if len(sheep.held) == 1:
                self._start(sheep)

    def _start(self, sheep: Sheep) -> None:
        job = sheep.held[0]
        sheep.state, job.started, job.sheep = SheepState.BUSY, self.now, sheep.id
        self.profiles[job.target] = self.profiles[job.target].used(self.now)
        self.at(self.now + self.costs[job.target].run, self._finish, sheep)

    def _finish(self, sheep: Sheep) -> object:
        job = sheep.held.popleft()
        job.finished = self.now
        self.queue.timed(job)
        self.profiles[job.target] = self.profiles[job.target].ran(self.now - job.started).used(self.now)
        if sheep.held:
            self._start(sheep)
        self._claim(sheep)
        if sheep.held:
            return UNEVENTFUL
        if sheep.leaving:
            self._switch(sheep)
        else:
            sheep.state, sheep.idle_since = SheepState.IDLE, self.now
        return None
