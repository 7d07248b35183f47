"""A plan in the making: the flock as it will be after the moves decided so far."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from shepherd.jobs import Target
from shepherd.scheduling.profile import UNMEASURED, Profile
from shepherd.scheduling.views import Demand, Policy, SheepState, SheepView

LEAST_TURN = 4
"""A turn with work lasts this many times the switch to it, so switching takes at most a fifth."""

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
        self._profiles = profiles
        self.moves: dict[str, Target | None] = {}
        self.open = {sheep.id: sheep for sheep in flock if sheep.state in _ASSIGNABLE}
        """The sheep that this plan can still give away."""
        self.closed_models: set[str] = set()
        """Their next place under `max_concurrency` is kept for a demand that came earlier in this plan."""
        self.awaited: dict[Demand, SheepView] = {}
        """Jobs that pass over a free sheep, and the one that they would rather wait for."""
        self.queues: dict[Target, list[Demand]] = {}
        for wanted in self.demand:
            self.queues.setdefault(wanted.target, []).append(wanted)
        self._holding: dict[Target | None, list[SheepView]] = {}
        for sheep in flock:
            if sheep.state is not SheepState.DRAINING:
                self._holding.setdefault(sheep.target, []).append(sheep)

    def move(self, sheep: SheepView, target: Target | None) -> None:
        self.reserve(sheep)
        self.moves[sheep.id] = target
        self._holding[sheep.target].remove(sheep)
        self._holding.setdefault(target, []).append(sheep)

    def reserve(self, sheep: SheepView) -> None:
        """Keep the sheep as it is, out of the reach of the rest of this plan."""
        self.open.pop(sheep.id, None)

    def profile(self, target: Target) -> Profile:
        return self._profiles.get(target, UNMEASURED)

    def holders(self, target: Target, among: frozenset[str]) -> list[SheepView]:
        """The sheep that hold the target or are on their way to it."""
        return [sheep for sheep in self._holding.get(target, ()) if sheep.id in among]

    def has_company(self, sheep: SheepView) -> bool:
        """Whether another sheep holds the same version."""
        return any(other is not sheep for other in self._holding[sheep.target])

    def queues_for(self, sheep: SheepView) -> list[Demand]:
        """What the sheep would claim from if it were left alone."""
        if sheep.target is None:
            return []
        return [wanted for wanted in self.queues.get(sheep.target, ()) if sheep.id in wanted.sheep]

    def is_free(self, sheep: SheepView) -> bool:
        return sheep.state is SheepState.EMPTY or (
            sheep.state is SheepState.IDLE and not self.queues_for(sheep)
        )

    def priority(self, sheep: SheepView) -> int:
        """The highest priority of the sheep's work, in hand or queued."""
        priorities = [wanted.priority for wanted in self.queues_for(sheep)]
        if sheep.priority is not None:
            priorities.append(sheep.priority)
        return max(priorities, default=0)

    def turn_left(self, sheep: SheepView) -> float:
        """For how long the sheep's work is still safe from being interrupted."""
        left = sheep.since + LEAST_TURN * sheep.took - self.now
        return left if left > 0 and self.priority(sheep) >= 0 else 0.0

    def occupants(self, model: str) -> list[SheepView]:
        """The sheep that count towards `max_concurrency`: one that is told to leave still does."""
        return [
            sheep
            for sheep in self.flock
            if any(held and held.model == model for held in (sheep.target, self.moves.get(sheep.id)))
        ]

    def at_limit(self, model: str) -> bool:
        limit = self.policy.max_concurrency.get(model)
        return limit is not None and len(self.occupants(model)) >= limit

    def kept_warm(self, sheep: SheepView) -> bool:
        """Whether `min_warm` would fall short without this sheep."""
        return any(
            wish.target == sheep.target
            and sheep.id in wish.sheep
            and len(self.holders(wish.target, wish.sheep)) <= wish.count
            for wish in self.policy.warm
        )

    @cached_property
    def usual_load(self) -> float:
        """A guess at a load that was never timed: versions that share a flock tend to be alike."""
        loads = [self.profile(sheep.target).load for sheep in self.flock if sheep.target]
        known = [load for load in loads if load is not None]
        return sum(known) / len(known) if known else 10.0
