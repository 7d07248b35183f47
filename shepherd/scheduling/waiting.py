"""Why queued jobs have not started and when they will, read off the decisions of one plan."""

import heapq
import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, islice

from shepherd.jobs import Party, Target, Waiting
from shepherd.scheduling.draft import LEAST_TURN, Draft
from shepherd.scheduling.forecast import free_in, load_time, ready_in, switch_time
from shepherd.scheduling.planning import decide, rank, waiting_since
from shepherd.scheduling.profile import Profile
from shepherd.scheduling.shares import weight_of
from shepherd.scheduling.views import AWAKE, Assignment, Demand, Line, Policy, SheepState, SheepView

MOST_NAMED = 3


class Outlook:
    """A plan, and what it means for those who wait. That is worked out only when it is asked for."""

    def __init__(
        self,
        now: float,
        demand: Sequence[Demand],
        flock: Sequence[SheepView],
        profiles: Mapping[Target, Profile],
        policy: Policy,
    ) -> None:
        self._draft = draft = Draft(now, demand, flock, profiles, policy)
        decide(draft)
        self.assignments = [Assignment(sheep, target) for sheep, target in draft.moves.items()]
        self.valid_until = draft.valid_until
        """Unless something happens, the plan stays the same until then."""
        self._usable: dict[frozenset[str], list[SheepView]] = {}
        self._reasons: dict[tuple[frozenset[str], int], str] = {}

    def reason(self, wanted: Demand, priority: int) -> str:
        """A word from the table in docs/scheduling.md, for those of the jobs that have that priority."""
        draft, target = self._draft, wanted.target
        if holders := draft.holders(target, wanted.sheep):
            if ready := [sheep for sheep in holders if sheep.state in AWAKE and sheep.target == target]:
                return "priority" if all(draft.priority(sheep) > priority for sheep in ready) else "busy"
            return "loading" if any(sheep.state is not SheepState.BUSY for sheep in holders) else "turn"
        if wanted in draft.awaited:
            return "turn"
        if not self._usable_for(wanted):
            return "draining" if any(sheep.id in wanted.sheep for sheep in draft.flock) else "unavailable"
        if draft.at_limit(target.model):
            return "concurrency"
        if (key := (wanted.sheep, wanted.priority)) not in self._reasons:
            self._reasons[key] = self._reason_for_having_none(wanted)
        if self._reasons[key] == "reserved" and target.model in draft.reserved.values():
            return "turn"
        return self._reasons[key]

    def explain(self, wanted: Demand, priority: int) -> Waiting:
        """The reason, with a sentence that names sheep and versions."""
        reason = self.reason(wanted, priority)
        if holders := self._draft.holders(wanted.target, wanted.sheep):
            return Waiting(reason, _about_its_sheep(wanted.target, reason, holders))
        return Waiting(reason, self._about_other_sheep(wanted, reason))

    def eta(self, wanted: Demand, position: int, now: float, latest: Sequence[float] = ()) -> float | None:
        """Seconds until the job with that many ahead of it starts, if that can be told.

        `latest` is what the version's last two jobs took of a sheep's time, the very last at the end.
        """
        draft, target = self._draft, wanted.target
        stalled, held = self._stall(wanted, now)
        if (run := draft.profile(target).run) is not None and latest:
            # The usual time takes dozens of jobs to follow a change. One slow job says little about those
            # behind it, but two in a row do, and the second need not have ended.
            run = max(run, min(latest), min(latest[-1], stalled / held))
        if holders := draft.holders(target, wanted.sheep):
            starts = sorted(self._starts_on(sheep, target, run) for sheep in holders)
        else:
            starts = [self._turns.get(wanted, math.inf)]
        if run is None:
            starts = [max(starts[0] - (now - draft.now), 0.0)]
            return (
                starts[0] if position == 0 and starts[0] < math.inf and draft.profile(target).load else None
            )
        # Each sheep joins in when it is ready.
        seconds = min((position * run + waits) / count for count, waits in enumerate(accumulate(starts), 1))
        if seconds == math.inf:
            return None
        # Jobs that have taken longer than usual by so much are likely to take as much again.
        return max(seconds - (now - draft.now), 0.0) + max(stalled - run * held, 0.0)

    def _stall(self, wanted: Demand, now: float) -> tuple[float, int]:
        """For how long all its sheep have been at the jobs in hand, and the most that one of them holds."""
        working = self._draft.working(wanted.target, wanted.sheep)
        if not working or len(working) < len(self._draft.holders(wanted.target, wanted.sheep)):
            return 0.0, 1
        moved = max(wanted.oldest, wanted.claimed or 0.0, working[-1].since)
        return now - moved, max(1, *(sheep.held for sheep in working))

    def _starts_on(self, sheep: SheepView, target: Target, run: float | None) -> float:
        if sheep.id in self._draft.moves:
            return self._switched_in(sheep, target)
        if sheep.held and run is None:
            return math.inf
        return ready_in(self._draft, sheep) + max(sheep.held - 0.5, 0.0) * (run or 0.0)

    def _switched_in(self, sheep: SheepView, target: Target) -> float:
        """The job in hand is taken to be half done."""
        run = self._draft.profile(sheep.target).run if sheep.target and sheep.held else None
        return (run or 0.0) / 2 + switch_time(self._draft, sheep, target)

    @cached_property
    def _turns(self) -> dict[Demand, float]:
        """When each version that has no sheep will have one: they take them in order, as they come free."""
        draft, turns = self._draft, {}
        lacking = [wanted for wanted in draft.demand if not draft.holders(wanted.target, wanted.sheep)]
        lacking.sort(key=lambda wanted: (-wanted.priority, rank(draft, wanted.levels()[0])))
        heaps: dict[frozenset[str], list[tuple[float, str, float, SheepView]]] = {}
        for wanted in lacking:
            target = wanted.target
            if sheep := draft.awaited.get(wanted):
                turns[wanted] = free_in(draft, sheep) + switch_time(draft, sheep, target)
                continue
            if wanted.sheep not in heaps:
                usable = (sheep for sheep in self._usable_for(wanted) if sheep.id not in draft.reserved)
                heaps[wanted.sheep] = sorted(map(self._prospect, usable))
            if not (heap := heaps[wanted.sheep]):
                continue
            free, _, turn_ends, sheep = heap[0]
            overdue = math.inf if wanted.background else waiting_since(draft, wanted) + draft.policy.max_wait
            switch = switch_time(draft, sheep, target)
            start = turns[wanted] = min(free, max(overdue - draft.now, turn_ends, 0.0)) + switch
            work = wanted.queued * (draft.profile(target).run or 0.0)
            heapq.heapreplace(heap, (start + work, sheep.id, start + LEAST_TURN * switch, sheep))
        return turns

    def _prospect(self, sheep: SheepView) -> tuple[float, str, float, SheepView]:
        """When it runs out of work, and when its least turn ends."""
        draft = self._draft
        if coming := draft.moves.get(sheep.id):
            start = self._switched_in(sheep, coming)
            queued = sum(wanted.queued for wanted in draft.queues.get(coming, ())) / draft.copies(coming)
            turn = LEAST_TURN * switch_time(draft, sheep, coming)
            return start + queued * (draft.profile(coming).run or 0.0), sheep.id, start + turn, sheep
        turn_ends = sheep.since + LEAST_TURN * sheep.took - draft.now
        if sheep.target and sheep.state not in AWAKE:
            turn_ends = ready_in(draft, sheep) + LEAST_TURN * load_time(draft, sheep.target)
        return 0.0 if sheep.id in draft.free else free_in(draft, sheep), sheep.id, turn_ends, sheep

    def _usable_for(self, wanted: Demand) -> list[SheepView]:
        if wanted.sheep not in self._usable:
            able = (sheep for sheep in self._draft.flock if sheep.id in wanted.sheep)
            self._usable[wanted.sheep] = [sheep for sheep in able if sheep.state is not SheepState.DRAINING]
        return self._usable[wanted.sheep]

    def _reason_for_having_none(self, wanted: Demand) -> str:
        draft = self._draft
        if not (usable := [sheep for sheep in self._usable_for(wanted) if sheep.id not in draft.reserved]):
            return "reserved"
        if wanted.background and all(map(draft.kept_warm, usable)):
            return "warm"
        return "priority" if all(_outranks(draft, sheep, wanted) for sheep in usable) else "turn"

    def _about_other_sheep(self, wanted: Demand, reason: str) -> str:
        draft, target = self._draft, wanted.target
        if sheep := draft.awaited.get(wanted):
            return f"{target} waits for {sheep.id}, which should soon be done with {sheep.target}"
        if reason == "unavailable":
            return f"no sheep that can run {target} is in the flock now"
        if reason == "draining":
            names = _listed([sheep.id for sheep in draft.flock if sheep.id in wanted.sheep], ", ")
            return f"every sheep that can run {target} is drained: {names}"
        if reason == "concurrency":
            limit, doings = draft.policy.max_concurrency[target.model], draft.occupants(target.model)
            return f"{target.model} is at its max_concurrency of {limit}: {_doings(draft, doings)}"
        opening = {
            "reserved": f"every sheep that can run {target} is reserved",
            "warm": "background jobs take no sheep that min_warm holds",
            "priority": f"work of a higher priority goes before {target}",
            "turn": f"{target} waits for its turn",
        }
        return f"{opening[reason]}: {_doings(draft, self._usable_for(wanted))}"


def position(
    ahead: int, priority: int, party: Party, others: Collection[Line], weights: Mapping[str, float]
) -> int:
    """About how many of a version's jobs start before one that has so many `ahead` in its own line."""
    peers = [line for line in others if line.priority == priority]
    present = {party, *(line.party for line in peers)}
    own = weight_of(party, present, weights)
    higher = sum(line.queued for line in others if line.priority > priority)
    beside = sum(
        min(line.queued, int(ahead * weight_of(line.party, present, weights) / own)) for line in peers
    )
    return ahead + higher + beside


def _about_its_sheep(target: Target, reason: str, holders: Collection[SheepView]) -> str:
    if reason == "loading":
        return _listed(
            [f"{each.id} is loading {target}" for each in holders if each.state is not SheepState.BUSY]
        )
    if reason == "turn":
        sheep = next(iter(holders))
        return f"{sheep.id} switches to {target} after its present job of {sheep.target}"
    doing = "is running other jobs" if reason == "busy" else "first runs higher-priority jobs"
    ready = [sheep for sheep in holders if sheep.state in AWAKE and sheep.target == target]
    return _listed([f"{sheep.id} {doing} of {target}" for sheep in ready])


def _outranks(draft: Draft, sheep: SheepView, wanted: Demand) -> bool:
    if coming := draft.moves.get(sheep.id):
        return any(other.priority > wanted.priority for other in draft.queues.get(coming, ()))
    if sheep.id in draft.free:
        return wanted.background and draft.kept_warm(sheep)
    return draft.priority(sheep) > wanted.priority


def _doings(draft: Draft, flock: Collection[SheepView]) -> str:
    def doing(sheep: SheepView) -> str:
        if coming := draft.moves.get(sheep.id):
            return f"{sheep.id} is switching to {coming}"
        if sheep.target is None:
            return f"{sheep.id} is {sheep.state}"
        verbs = {SheepState.BUSY: "is running", SheepState.IDLE: "holds", SheepState.DRAINING: "is finishing"}
        return f"{sheep.id} {verbs.get(sheep.state, 'is loading')} {sheep.target}"

    return _listed(list(map(doing, islice(flock, MOST_NAMED))), total=len(flock))


def _listed(parts: Sequence[str], separator: str = "; ", total: int = 0) -> str:
    more = max(total, len(parts)) - MOST_NAMED
    return separator.join([*parts[:MOST_NAMED], *([f"and {more} more"] if more > 0 else [])])
