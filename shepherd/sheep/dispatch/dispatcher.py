"""Turns the queue into the scheduler's demand, and its plan into orders for the sheep."""

import asyncio
from collections.abc import Collection, Mapping

from shepherd import clock, scheduling
from shepherd.jobs import Job, Pin, Target, Waiting
from shepherd.ledger import Backlog, Ledger
from shepherd.ledger.aliases import Deployed
from shepherd.scheduling import Demand, Policy, SheepView, Warm
from shepherd.sheep.dispatch.dead_ends import DeadEnds, Route
from shepherd.sheep.dispatch.peers import Peers
from shepherd.sheep.dispatch.placement import Placement, Placer
from shepherd.sheep.dispatch.probes import Probes
from shepherd.sheep.profiles import Profiles
from shepherd.sheep.sheep import Sheep

_COURTESY = 0.5
"""For this long, a node leaves new work to another node's sheep if that is the better choice. After that
it counts only on sheep that have the version, since two nodes might each be leaving it to the other."""


class Dispatcher:
    def __init__(
        self,
        max_wait: float,
        sheep: Mapping[str, Sheep],
        ledger: Ledger,
        placer: Placer,
        peers: Peers,
        probes: Probes,
        profiles: Profiles,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.max_wait = max_wait
        self.warm: Mapping[Target, int] = {}
        self._sheep = sheep
        self._ledger = ledger
        self._placer = placer
        self._peers = peers
        self._profiles = profiles
        self._probes = probes
        self._dead_ends = DeadEnds(ledger, probes, self._place, tasks)
        self._seen_at: dict[Route, float] = {}
        self._placements: dict[Route, Placement] = {}
        self._reasons: dict[tuple[Target, Pin, bool], Waiting] = {}
        """Why each kind of job waits, as of the last plan."""
        self._idle = True
        self._closed = False

    def close(self) -> None:
        """The sheep are leaving because the node stops, which is no reason to fail their jobs."""
        self._closed = True

    def lines(self) -> list[Backlog]:
        """One for each kind of job, whoever owns it."""
        kinds: dict[object, Backlog] = {}
        for line in self._ledger.backlog:
            if (other := kinds.setdefault(line.kind, line)) is not line:
                kinds[line.kind] = line._replace(
                    queued=line.queued + other.queued,
                    priority=max(line.priority, other.priority),
                    oldest=min(line.oldest, other.oldest),
                )
        return [*kinds.values(), *self._probes.open.values()]

    def reconsider(self) -> None:
        """Dispatch after a change to where versions can run."""
        self._placements.clear()
        self.dispatch()

    def sheep_changed(self) -> None:
        self._peers.hurry()
        self.reconsider()

    def deployed(self, target: Target) -> Deployed | None:
        return self._ledger.aliases.deployed.get(target)

    def keeps_warm(self, target: Target) -> bool:
        return target in self.warm

    def wants(self, target: Target) -> bool:
        return target in self.warm or any(line.target == target for line in self.lines())

    async def reserve(self, target: Target) -> bool:
        return await self._peers.reserve(target)

    def sheep_fell_idle(self) -> None:
        """This happens after almost every job, so `min_warm` by itself waits for the next tick."""
        if self._ledger.writer.lines.targets or self._probes.open:
            self.dispatch()

    def dispatch(self) -> None:
        """Cheap while no job is queued, since a sheep with room is handed its jobs by the ledger."""
        if self._closed or (
            self._idle and not (self._ledger.writer.lines.targets or self._probes.open or self.warm)
        ):
            return
        now = clock.now()
        self._reasons.clear()
        self._seen_at = {line[:2]: self._seen_at.get(line[:2], now) for line in self.lines()}
        self._answer_probes()
        self._dead_ends.close(now, self._seen_at, self.max_wait)
        demand = self._demand()
        plan = scheduling.plan(now, demand, self._views(), self._profiles.known, self._policy(demand))
        assignments = {assignment.sheep: assignment for assignment in plan}
        self._idle = not assignments and not self._seen_at
        for sheep in self._sheep.values():  # Other nodes plan for their own.
            sheep.assign(assignments.get(sheep.slot.name))

    def least_needed(self, targets: list[Target]) -> Target:
        demand = self._demand()
        return scheduling.least_needed(
            clock.now(), targets, demand, self._profiles.known, self._policy(demand)
        )

    def waiting(self, job: Job) -> Waiting:
        if self._closed:
            return Waiting("draining", "the node is stopping; the job will run when it is back")
        kind = (job.target, job.pin, job.priority < 0)
        if kind not in self._reasons:
            line = next((line for line in self.lines() if line.kind == kind), None)
            if line is None:
                return Waiting("starting", "a sheep is taking the job")
            self._reasons[kind] = self._explain(line)
        return self._reasons[kind]

    def _answer_probes(self) -> None:
        for key, line in list(self._probes.open.items()):
            if any(sheep.has_loaded(line.target) for sheep in self._sheep.values()):
                self._probes.settle(key, None)

    def _explain(self, line: Backlog) -> Waiting:
        placement = self._place(line.target, line.pin)
        if placement.pending:
            return placement.pending
        if not placement.sheep and not placement.others and placement.obstacle:
            return placement.obstacle
        wanted, demand = self._as_demand(line, placement), self._demand()
        policy = self._policy(demand)
        return scheduling.explain(clock.now(), wanted, demand, self._views(), self._profiles.known, policy)

    def _place(self, target: Target, pin: Pin) -> Placement:
        if (target, pin) not in self._placements:
            self._placements[target, pin] = self._placer.place(target, pin)
        return self._placements[target, pin]

    def _demand(self) -> list[Demand]:
        placed = [(line, self._place(line.target, line.pin)) for line in self.lines()]
        return [
            self._as_demand(line, placement)
            for line, placement in placed
            if (placement.sheep or placement.others) and not self._dead_ends.is_failing(line)
        ]

    def _as_demand(self, line: Backlog, placement: Placement) -> Demand:
        claimed = self._ledger.writer.lines.claimed_at.get(line.kind) or line.oldest
        sheep = placement.sheep
        if placement.others and (not sheep or clock.now() < self._seen_at.get(line[:2], 0) + _COURTESY):
            sheep |= placement.others
        return Demand(line.target, sheep, line.queued, line.priority, line.oldest, claimed)

    def _views(self) -> list[SheepView]:
        views = [sheep.view() for sheep in self._sheep.values()]
        if others := [far.view for far in self._peers.live()]:
            return sorted(views + others, key=lambda view: view.id)  # So that all nodes break ties alike.
        return views

    def _policy(self, demand: Collection[Demand]) -> Policy:
        warm = []
        for target, count in self.warm.items():
            placement = self._place(target, Pin())
            if placement.sheep and placement.failure is None:
                warm.append(Warm(target, placement.sheep, count))
        targets = {*(wanted.target for wanted in demand), *self.warm}
        limits = {target.model: self._placer.settings(target).max_concurrency for target in targets}
        return Policy(self.max_wait, {name: n for name, n in limits.items() if n}, tuple(warm))
