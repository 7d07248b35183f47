"""Turns the queue into the scheduler's demand, and its plan into orders for the sheep."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from shepherd import clock, scheduling
from shepherd.config.settings import Settings
from shepherd.jobs import ANYWHERE, Job, Pin, Target, Waiting
from shepherd.ledger import Backlog, Ledger
from shepherd.ledger.aliases import Deployed
from shepherd.ledger.backlog import Kind
from shepherd.scheduling import Assignment, Demand, Line, Outlook, Policy, Shares, SheepView, Warm
from shepherd.sheep.dispatch.dead_ends import DeadEnds, Route
from shepherd.sheep.dispatch.pace import Pace
from shepherd.sheep.dispatch.peers import Peers
from shepherd.sheep.dispatch.placement import Census, Placement, Placer, joined
from shepherd.sheep.dispatch.probes import Probes
from shepherd.sheep.profiles import Profiles
from shepherd.sheep.sheep import Duty, Sheep
from shepherd.sheep.slots import Slot

_LEFT_TO_PEERS = 0.5
"""For this long, a node leaves new work to another node's sheep if that is the better choice. After that
it counts only on sheep that have the version, since two nodes might each be leaving it to the other."""
_LONGEST_PLAN = 10.0
"""While jobs wait, a plan is renewed this often: what versions are worth fades with time."""
_LOOKS_A_TICK = 8
_ORDERS_AT_ONCE = 64


class Dispatcher:
    def __init__(
        self,
        settings: Callable[[], Settings],
        sheep: Mapping[str, Sheep],
        ledger: Ledger,
        placer: Placer,
        peers: Peers,
        probes: Probes,
        profiles: Profiles,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.warm: Mapping[Target, int] = {}
        self.plans = 0
        self._settings = settings
        self._sheep = sheep
        self._ledger = ledger
        self._lines = ledger.writer.lines
        self._placer = placer
        self._peers = peers
        self._profiles = profiles
        self._probes = probes
        self._dead_ends = DeadEnds(ledger, probes, self._place, tasks)
        self._pace = Pace(self._plan)
        self._shares = Shares()
        self._census: Census | None = None
        self._placements: dict[Route, Placement] = {}
        self._unlooked = deque[Route]()
        self._idle = True
        self._closed = self._has_worked = False

        # As of the last plan:
        self._outlook = Outlook(0, [], [], {}, Policy())
        self._edition = 0
        self._seen_at: dict[Route, float] = {}
        self._demand: dict[Kind, Demand] = {}
        self._wanted = frozenset[str]()
        """The sheep that some queued job could use."""
        self._reasons: dict[tuple[Target, Pin, int], Waiting] = {}

    def close(self) -> None:
        """The sheep are leaving because the node stops, which is no reason to fail their jobs."""
        self._closed = True
        self._pace.stop()

    def reconsider(self) -> None:
        """Where versions can run has changed."""
        self._census, self._placements = None, {}
        if self._needs_plan():
            self._pace.urgent()

    def queue_changed(self) -> None:
        if self._needs_plan():
            (self._pace.routine if self._lines.edition == self._edition else self._pace.urgent)()

    def sheep_changed(self) -> None:
        self._peers.hurry()
        self.reconsider()

    def sheep_fell_idle(self, slot: Slot, target: Target | None) -> None:
        """This happens after almost every job, so `min_warm` by itself waits for the next tick."""
        self._has_worked = True
        if self._wanted and slot.name in self._wanted and not self._closed:
            own = target and self._demand.get((target, ANYWHERE, False))
            if not own or slot.name not in own.sheep:  # Or else its next job is on the way.
                self._pace.urgent()

    def keep_warm(self, warm: Mapping[Target, int]) -> None:
        if warm != self.warm:
            self.warm = warm
            self.reconsider()

    def to_look_at(self) -> set[Route]:
        """Those that something stands in the way of, and a few of the others in turn."""
        if not self._unlooked:
            self._unlooked += self._placements
        some = [self._unlooked.popleft() for _ in range(min(len(self._unlooked), _LOOKS_A_TICK))]
        unsettled = [route for route, placement in self._placements.items() if not placement.settled]
        return {*some, *unsettled} & self._placements.keys()

    def look_at(self, routes: Collection[Route]) -> None:
        """Place them anew, and plan if that changes anything."""
        changed, self._has_worked = self._has_worked and bool(self.warm), False
        if not all(self._placements[route].settled for route in routes if route in self._placements):
            self._census = None
        for route in routes:
            before = self._placements.pop(route, None)
            changed |= (placement := self._place(*route)) != before or placement.unschedulable is not None
        if changed and self._needs_plan():
            self._pace.routine()

    def deployed(self, target: Target) -> Deployed | None:
        return self._ledger.aliases.deployed.get(target)

    def keeps_warm(self, target: Target) -> bool:
        return target in self.warm

    def wants(self, slot: Slot, target: Target) -> bool:
        lines = [*self._lines.of(target), *self._probes.open.values()]
        pins = [line.pin for line in lines if line.target == target]
        return target in self.warm or any(pin.allows(slot.pool.name, slot.node, slot.id) for pin in pins)

    async def reserve(self, target: Target) -> bool:
        return await self._peers.reserve(target)

    def least_needed(self, targets: list[Target]) -> Target:
        lines = [line for target in targets for line in self._lines.of(target)]
        demand = [self._as_demand([line], 0) for line in (*lines, *self._probes.open.values())]
        policy = Policy(warm=self._wishes([target for target in targets if target in self.warm]))
        placed = [wanted for wanted in demand if wanted.sheep]
        deploying = self._ledger.aliases.deploying()
        return scheduling.least_needed(clock.now(), targets, placed, self._profiles.known, policy, deploying)

    def waiting(self, job: Job) -> Waiting:
        if self._closed:
            return Waiting("draining", "the node is stopping; the job will run when it is back")
        lines, level = self._lines.of(job.target), (job.target, job.pin, job.priority)
        own = next(
            (each for each in lines if (*each[:2], each.priority, each.party) == (*level, job.party)), None
        )
        if own is None:
            return Waiting("starting", "a sheep is taking the job", 0, 0)
        rivals = [
            _as_line(line)
            for line in lines
            if line is not own and (line.pin == own.pin or ANYWHERE in (line.pin, own.pin))
        ]
        position = scheduling.position(own.ahead_of(job), job.priority, job.party, rivals, self._weights())
        if obstacle := self._obstacle(own):
            return replace(obstacle, position=position)
        if (wanted := self._demand.get(own.kind)) is None:
            return Waiting("turn", f"{job.target} has only just been queued", position)
        if level not in self._reasons:
            self._reasons[level] = self._outlook.explain(wanted, job.priority)
        eta = self._outlook.eta(wanted, position, clock.now(), self._profiles.latest(job.target))
        return replace(self._reasons[level], position=position, eta=eta and round(eta, 2))

    def _needs_plan(self) -> bool:
        """A sheep with room is handed its jobs by the ledger, so an empty queue needs no plan."""
        return not self._closed and bool(
            not self._idle or self._lines.targets or self._probes.open or self.warm
        )

    def _plan(self) -> float:
        now, backlog = clock.now(), self._lines.all()
        self.plans += 1
        self._edition, self._reasons = self._lines.edition, {}
        routes = [line[:2] for line in (*backlog, *self._probes.open.values())]
        self._seen_at = {route: self._seen_at.get(route, now) for route in routes}
        for route in self._placements.keys() - self._seen_at.keys():
            if route[0] not in self.warm:
                del self._placements[route]
        self._answer_probes()
        self._dead_ends.check(now, self._seen_at, self._settings().max_wait)
        kinds: dict[Kind, list[Backlog]] = {}
        for line in backlog:
            kinds.setdefault(line.kind, []).append(line)
        self._demand = {kind: self._as_demand(lines, now) for kind, lines in kinds.items()}
        probes = [self._as_demand([line], now) for line in self._probes.open.values()]
        demand = [wanted for wanted in (*self._demand.values(), *probes) if wanted.sheep]

        flock, weights = self._views(), self._weights()
        policy = self._policy(now, demand, flock, weights)
        self._outlook = outlook = Outlook(now, demand, flock, self._profiles.known, policy)
        self._wanted = frozenset[str]().union(*{wanted.sheep for wanted in demand})
        self._ledger.writer.claims.weights = scheduling.weights_by_version(demand, weights)
        reasons = {(line.target, line.pin, line.priority): self._reason(line) for line in backlog}
        self._ledger.writer.claims.waits.note(now, reasons)

        assignments = {assignment.sheep: assignment for assignment in outlook.assignments}
        self._idle = not assignments and not self._seen_at
        # Other nodes plan for their own.
        self._give_orders(
            self.plans, [(each, assignments.get(each.slot.name)) for each in self._sheep.values()]
        )
        ends = [outlook.valid_until, math.inf if self._idle else now + _LONGEST_PLAN]
        if self._peers.sheep:
            ends += (at + _LEFT_TO_PEERS for at in self._seen_at.values() if now < at + _LEFT_TO_PEERS)
        return min(ends) - now

    def _give_orders(self, plan: int, orders: list[tuple[Sheep, Assignment | None]]) -> None:
        """Switches begin a few at a time, since each takes its time in the loop's next pass."""
        if plan != self.plans or self._closed:
            return
        switches = [order for order in orders if order[1]]
        for sheep, assignment in [order for order in orders if not order[1]] + switches[:_ORDERS_AT_ONCE]:
            # An order can leave its sheep idle, and so bring on a newer plan at once.
            if plan == self.plans and (assignment is None or sheep.duty is Duty.SERVE):
                sheep.assign(assignment)
        if later := switches[_ORDERS_AT_ONCE:]:
            asyncio.get_running_loop().call_later(0.005, self._give_orders, plan, later)

    def _answer_probes(self) -> None:
        for key, line in list(self._probes.open.items()):
            if any(sheep.has_loaded(line.target) for sheep in self._sheep.values()):
                self._probes.settle(key, None)

    def _obstacle(self, line: Backlog) -> Waiting | None:
        placement = self._place(line.target, line.pin)
        return placement.pending or (None if placement.sheep or placement.others else placement.obstacle)

    def _reason(self, line: Backlog) -> str:
        obstacle = self._obstacle(line)
        return obstacle.reason if obstacle else self._outlook.reason(self._demand[line.kind], line.priority)

    def _place(self, target: Target, pin: Pin) -> Placement:
        if (placement := self._placements.get((target, pin))) is None:
            self._census = self._census or self._placer.census()
            placement = self._placements[target, pin] = self._placer.place(target, pin, self._census)
        return placement

    def _as_demand(self, lines: Sequence[Backlog], now: float) -> Demand:
        """For lines of one kind. It has no sheep if they can go nowhere for now."""
        first = lines[0]
        placement = self._place(first.target, first.pin)
        sheep = placement.sheep
        if placement.others and (not sheep or now < self._seen_at.get(first[:2], 0) + _LEFT_TO_PEERS):
            sheep = joined(sheep, placement.others)
        if self._dead_ends.is_failing(first):
            sheep = frozenset()
        queued, top, oldest = 0, first.priority, first.oldest
        for line in lines:
            queued, top, oldest = queued + line.queued, max(top, line.priority), min(oldest, line.oldest)
        claimed = self._lines.claimed_at.get(first.kind) or oldest
        return Demand(first.target, sheep, queued, top, oldest, claimed, tuple(map(_as_line, lines)))

    def _views(self) -> list[SheepView]:
        views = [sheep.view() for sheep in self._sheep.values()]
        if others := [far.view for far in self._peers.live()]:
            return sorted(views + others, key=lambda view: view.id)  # So that all nodes break ties alike.
        return views

    def _weights(self) -> dict[str, float]:
        return {token.name: token.weight for token in self._settings().tokens}

    def _wishes(self, targets: Collection[Target]) -> tuple[Warm, ...]:
        placed = ((target, self._place(target, ANYWHERE)) for target in targets)
        return tuple(
            Warm(target, placement.sheep, self.warm[target], self._placer.settings(target).reserved)
            for target, placement in placed
            if placement.sheep and placement.failure is None
        )

    def _policy(
        self, now: float, demand: Sequence[Demand], flock: Sequence[SheepView], weights: Mapping[str, float]
    ) -> Policy:
        targets = {*(wanted.target for wanted in demand), *self.warm}
        limits = {target.model: self._placer.settings(target).max_concurrency for target in targets}
        limited = {name: limit for name, limit in limits.items() if limit}
        policy = Policy(self._settings().max_wait, limited, self._wishes(self.warm))
        return replace(policy, contests=self._shares.update(now, demand, flock, weights, policy))


def _as_line(line: Backlog) -> Line:
    return Line(line.priority, line.party, line.queued, line.oldest)
