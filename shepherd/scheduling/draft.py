"""A plan in the making: the flock as it will be after the moves decided so far.

Every question is answered from an index, so that a plan costs about as much as there are queues and sheep.
"""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property

from shepherd.jobs import Target
from shepherd.scheduling.profile import UNMEASURED, Profile
from shepherd.scheduling.views import Demand, Policy, SheepState, SheepView, Warm

LEAST_TURN = 4
"""A turn with work lasts this many times the switch to it, so switching takes at most a fifth."""
HANDOVER = 0.015
"""What a switch costs besides its load or wake: the commits that give jobs back, and claim others."""
SOON = 0.25
"""How often to look again at what changes by itself all the time."""

Ranked = list[tuple[tuple[object, ...], SheepView]]
_ASSIGNABLE = (SheepState.EMPTY, SheepState.IDLE, SheepState.BUSY)


class Draft:
    def __init__(
        self,
        now: float,
        demand: Sequence[Demand],
        flock: Sequence[SheepView],
        profiles: Mapping[Target, Profile],
        policy: Policy,
    ) -> None:
        self.now, self.flock, self.policy = now, flock, policy
        self.demand = [wanted for wanted in demand if wanted.queued > 0]
        self.moves: dict[str, Target | None] = {}
        self.valid_until = math.inf
        """When the mere passing of time may first change the plan."""
        self.open = {sheep.id: sheep for sheep in flock if sheep.state in _ASSIGNABLE}
        """The sheep that this plan can still give away."""
        self.reserved: dict[str, str] = {}
        """By sheep: the only model that it may run."""
        self.closed_models: set[str] = set()
        """Their next place under `max_concurrency` is kept for a demand that came earlier in this plan."""
        self.awaited: dict[Demand, SheepView] = {}
        """Jobs that pass over a free sheep, and the one that they would rather wait for."""
        self.rankings: dict[Hashable, Ranked] = {}
        self.shortlists: dict[Hashable, list[SheepView]] = {}
        """The heads of those rankings, until the next change."""
        self.queues: dict[Target, list[Demand]] = {}
        self.parked_on: dict[Target, list[SheepView]] = {}
        self.named: dict[Target, dict[str, SheepView]] = {}
        """The sheep that the last plan told to switch to each version, until this one moves them."""
        self.present: dict[Target | None, list[SheepView]] = {}
        """The sheep that had each version before this plan, drained ones too."""
        self._profiles = profiles
        self._holding: dict[Target | None, dict[str, SheepView]] = {}
        self._holders: dict[Target | None, dict[frozenset[str], dict[str, SheepView]]] = {}
        self._working: dict[Target | None, dict[frozenset[str], list[SheepView]]] = {}
        self._occupants: dict[str, dict[str, SheepView]] = {model: {} for model in policy.max_concurrency}
        self._copies = Counter[tuple[Target | None, int | None]]()
        """By version, and the priority of the jobs in hand."""
        self._wishes: dict[Target | None, list[Warm]] = {}
        for wanted in self.demand:
            self.queues.setdefault(wanted.target, []).append(wanted)
        for wish in policy.warm:
            self._wishes.setdefault(wish.target, []).append(wish)
        for sheep in flock:
            self._index(sheep)
        self.free = {name for name, sheep in self.open.items() if self._has_no_work(sheep)}
        """Before this plan."""

    def move(self, sheep: SheepView, target: Target | None) -> None:
        self.set_aside(sheep)
        self.moves[sheep.id] = target
        if sheep.next:
            del self.named[sheep.next][sheep.id]
        del self._holding[sheep.target][sheep.id]
        self._copies[sheep.target, sheep.priority] -= 1
        self._copies[target, None] += 1
        self._working.pop(sheep.target, None)
        for holders in self._holders.get(sheep.target, {}).values():
            holders.pop(sheep.id, None)
        self._holding.setdefault(target, {})[sheep.id] = sheep
        for among, holders in self._holders.get(target, {}).items():
            if sheep.id in among:
                holders[sheep.id] = sheep
        if target and target.model in self._occupants:
            self._occupants[target.model][sheep.id] = sheep

    def set_aside(self, sheep: SheepView) -> None:
        """Keep the sheep as it is, out of the reach of the rest of this plan."""
        self.open.pop(sheep.id, None)
        self.shortlists = {}

    def reserve(self, sheep: SheepView, model: str) -> None:
        self.reserved[sheep.id] = model
        self.shortlists = {}

    def reached(self, moment: float) -> bool:
        """Whether it is that late. If not, the plan holds no longer than until then."""
        if self.now < moment < self.valid_until:
            self.valid_until = moment
        return self.now >= moment

    def profile(self, target: Target) -> Profile:
        return self._profiles.get(target, UNMEASURED)

    def holders(self, target: Target, among: frozenset[str]) -> Collection[SheepView]:
        """The sheep that hold the target or are on their way to it."""
        known = self._holders.setdefault(target, {})
        if among not in known:
            holding = self._holding.get(target, {})
            known[among] = {name: sheep for name, sheep in holding.items() if name in among}
        return known[among].values()

    def working(self, target: Target, among: frozenset[str]) -> list[SheepView]:
        """Those that run its jobs and stay, the one that has done so longest first."""
        known = self._working.setdefault(target, {})
        if among not in known:
            staying = (sheep for sheep in self.holders(target, among) if sheep.id not in self.moves)
            busy = [sheep for sheep in staying if sheep.state is SheepState.BUSY]
            known[among] = sorted(busy, key=lambda sheep: sheep.since)
        return known[among]

    def copies(self, target: Target | None, priority: int | None = None) -> int:
        """How many sheep hold it. With a priority, those that run jobs of another do not count."""
        if priority is None:
            return len(self._holding.get(target, ()))
        return self._copies[target, priority] + self._copies[target, None]

    def has_company(self, sheep: SheepView) -> bool:
        """Whether another sheep holds the same version."""
        return self.copies(sheep.target) > 1

    def queues_for(self, sheep: SheepView) -> list[Demand]:
        """What the sheep would claim from if it were left alone."""
        if sheep.target is None:
            return []
        return [wanted for wanted in self.queues.get(sheep.target, ()) if sheep.id in wanted.sheep]

    def priority(self, sheep: SheepView) -> int:
        """The highest priority of the sheep's work, in hand or queued."""
        priorities = [wanted.priority for wanted in self.queues_for(sheep)]
        if sheep.priority is not None:
            priorities.append(sheep.priority)
        return max(priorities, default=0)

    def has_had_its_turn(self, sheep: SheepView) -> bool:
        """Whether the sheep's work may be interrupted."""
        return self.reached(sheep.since + LEAST_TURN * (sheep.took + HANDOVER)) or self.priority(sheep) < 0

    def occupants(self, model: str) -> Collection[SheepView]:
        """The sheep that count towards `max_concurrency`: one that is told to leave still does."""
        return self._occupants[model].values()

    def at_limit(self, model: str) -> bool:
        limit = self.policy.max_concurrency.get(model)
        return limit is not None and len(self._occupants[model]) >= limit

    def kept_warm(self, sheep: SheepView) -> bool:
        """Whether `min_warm` would fall short without this sheep."""
        return sheep.target in self._wishes and any(
            sheep.id in wish.sheep and len(self.holders(wish.target, wish.sheep)) <= wish.count
            for wish in self._wishes[sheep.target]
        )

    @cached_property
    def wanted_by(self) -> Counter[str]:
        """By sheep: how many queues could use it."""
        counts = Counter[str]()
        for among, queues in Counter(wanted.sheep for wanted in self.demand).items():
            counts.update(dict.fromkeys(among, queues))
        return counts

    @cached_property
    def usual_load(self) -> float:
        """A guess at a load that was never timed: versions that share a flock tend to be alike."""
        loads = [self.profile(sheep.target).load for sheep in self.flock if sheep.target]
        known = [load for load in loads if load is not None]
        return sum(known) / len(known) if known else 10.0

    def _index(self, sheep: SheepView) -> None:
        self.present.setdefault(sheep.target, []).append(sheep)
        if sheep.state is not SheepState.DRAINING:
            self._holding.setdefault(sheep.target, {})[sheep.id] = sheep
            self._copies[sheep.target, sheep.priority] += 1
        if sheep.target and sheep.target.model in self._occupants:
            self._occupants[sheep.target.model][sheep.id] = sheep
        if sheep.next:
            self.named.setdefault(sheep.next, {})[sheep.id] = sheep
        for target in sheep.parked:
            self.parked_on.setdefault(target, []).append(sheep)

    def _has_no_work(self, sheep: SheepView) -> bool:
        return sheep.state is SheepState.EMPTY or (
            sheep.state is SheepState.IDLE and not self.queues_for(sheep)
        )
