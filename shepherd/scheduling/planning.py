"""The order in which versions get sheep: reserved, overdue, by priority, `min_warm`, and then background."""

from collections.abc import Mapping, Sequence
from functools import partial

from shepherd.jobs import Target
from shepherd.scheduling.draft import LEAST_TURN, SOON, Draft
from shepherd.scheduling.eviction import loss
from shepherd.scheduling.forecast import backlog, load_time, switch_time
from shepherd.scheduling.placement import candidates, choose, take, worth_waiting_for
from shepherd.scheduling.profile import Profile
from shepherd.scheduling.rights import may_take, owed_enough
from shepherd.scheduling.views import AWAKE, Assignment, Demand, Policy, SheepState, SheepView

# The numbers in this module were tuned in the simulator; docs/contributing.md says how.
MARGIN_TO_PASS = 2.0
"""A backlog must be this many times as long to get a further sheep ahead of versions that have none."""
AGING = 30.0
"""After this many seconds of waiting, a job weighs as much as two new ones."""


def plan(
    now: float,
    demand: Sequence[Demand],
    flock: Sequence[SheepView],
    profiles: Mapping[Target, Profile],
    policy: Policy,
) -> list[Assignment]:
    """Say which sheep should switch to which version. Sheep that are not named keep theirs."""
    draft = Draft(now, demand, flock, profiles, policy)
    decide(draft)
    return [Assignment(sheep, target) for sheep, target in draft.moves.items()]


def decide(draft: Draft) -> None:
    _shed_excess(draft)
    _keep_reserves(draft)
    _serve_overdue(draft)
    _serve_by_priority(draft, [wanted for wanted in draft.demand if not wanted.background])
    _keep_warm(draft)
    _serve_by_priority(draft, [wanted for wanted in draft.demand if wanted.background])


def _shed_excess(draft: Draft) -> None:
    """Unload what is over a `max_concurrency` that has been lowered."""
    for model, limit in draft.policy.max_concurrency.items():
        staying = [sheep for sheep in draft.occupants(model) if sheep.state is not SheepState.DRAINING]
        staying.sort(key=lambda sheep: (sheep.id in draft.open, sheep.id in draft.free, sheep.id))
        for sheep in staying[limit:]:
            if sheep.id in draft.open:
                draft.move(sheep, None)


def _keep_reserves(draft: Draft) -> None:
    """First those that have the version or load it; then free ones, or busy ones after a least turn."""
    wishes = [wish for wish in draft.policy.warm if wish.reserved]
    lacking = []
    for wish in wishes:
        model = wish.target.model
        holders = list(draft.holders(wish.target, wish.sheep))
        holders.sort(key=lambda sheep: (sheep.state not in AWAKE, sheep.id))
        in_all = sum(other.reserved for other in wishes if not other.sheep.isdisjoint(wish.sheep))
        if in_all >= len(wish.sheep):  # Its other versions can run nowhere else, so they may borrow them.
            siblings = (sheep for sheep in draft.flock if sheep.target and sheep.target.model == model)
            holders += [sheep for sheep in siblings if sheep.id in wish.sheep and sheep.target != wish.target]
        kept = [sheep for sheep in holders if sheep.state is not SheepState.DRAINING][: wish.reserved]
        for sheep in kept:
            draft.reserve(sheep, model)
        lacking += [(number, wish) for number in range(len(kept), min(wish.reserved, len(wish.sheep)))]

    def takeable(sheep: SheepView) -> bool:
        return sheep.id not in draft.reserved and (sheep.id in draft.free or draft.has_had_its_turn(sheep))

    for _, wish in sorted(lacking, key=lambda entry: entry[0]):  # Each has one before any has two.
        if choice := choose(draft, wish.target, wish.sheep, takeable):
            take(draft, wish.target, *choice)
            draft.reserve(choice[0], wish.target.model)


def _serve_overdue(draft: Draft) -> None:
    max_wait = draft.policy.max_wait
    overdue = [
        (since, wanted)
        for wanted in draft.demand
        if not wanted.background
        and draft.reached(wanted.oldest + max_wait)
        and not draft.holders(wanted.target, wanted.sheep)
        and draft.reached((since := waiting_since(draft, wanted)) + max_wait)
    ]
    for _, wanted in sorted(overdue, key=lambda entry: (entry[0], entry[1].target)):
        if draft.holders(wanted.target, wanted.sheep):
            continue
        takeable = partial(may_take, draft, wanted, overdue=True)
        if choice := choose(draft, wanted.target, wanted.sheep, takeable):
            take(draft, wanted.target, *choice)
        elif draft.at_limit(wanted.target.model):
            draft.closed_models.add(wanted.target.model)


def waiting_since(draft: Draft, wanted: Demand) -> float:
    """When these jobs arrived or last had a turn. Their age alone would let a deep backlog win every turn."""
    since = max(wanted.oldest, wanted.claimed or 0.0)
    target = wanted.target
    # The profile is the whole version's, and a turn on other sheep is no use to pinned jobs.
    runs_elsewhere = any(
        sheep.id not in wanted.sheep
        for sheep in (*draft.present.get(target, ()), *draft.parked_on.get(target, ()))
    ) or any(other is not wanted and not other.sheep <= wanted.sheep for other in draft.queues[target])
    return since if runs_elsewhere else max(since, draft.profile(target).last_used or 0.0)


def _serve_by_priority(draft: Draft, demand: Sequence[Demand]) -> None:
    """A queue is served at each of its priorities, so a few urgent jobs win no sheep for the bulk behind."""
    by_priority: dict[int, list[tuple[Demand, Demand]]] = {}
    for wanted in demand:
        for level in wanted.levels():
            by_priority.setdefault(level.priority, []).append((level, wanted))
    for priority in sorted(by_priority, reverse=True):
        if all(_is_out_of_reach(draft, sheep, priority) for sheep in draft.open.values()):
            return
        _serve_peers(draft, by_priority[priority])


def _is_out_of_reach(draft: Draft, sheep: SheepView, priority: int) -> bool:
    """The usual case under load, for every sheep."""
    if sheep.state is not SheepState.BUSY:
        return False
    shared = draft.has_company(sheep) or (sheep.pool, priority) in draft.policy.contests
    return draft.priority(sheep) >= priority + shared or not draft.has_had_its_turn(sheep)


def _serve_peers(draft: Draft, peers: list[tuple[Demand, Demand]]) -> None:
    """Each is a level of the same priority, and the whole queue that it is part of."""
    peers.sort(key=lambda peer: rank(draft, peer[0]))
    passed_over = []
    for level, wanted in peers:
        if draft.holders(wanted.target, wanted.sheep):
            _spread(draft, level, MARGIN_TO_PASS)
        elif level.priority < wanted.priority:
            continue  # It has had its try with a better right.
        elif choice := choose(draft, wanted.target, wanted.sheep, partial(may_take, draft, wanted)):
            if better := worth_waiting_for(draft, wanted, choice[0]):
                draft.awaited[wanted] = better
                passed_over.append(choice[0])
            else:
                take(draft, wanted.target, *choice)
    growing = [level for level, _ in peers]
    while growing:
        growing = [level for level in growing if _spread(draft, level, 1.0)]
    # If the wait turns out too long, these sheep must not have gone to a lower priority meanwhile.
    for sheep in passed_over:
        draft.set_aside(sheep)


def rank(draft: Draft, wanted: Demand) -> tuple[object, ...]:
    """Those who have had more than their share go last. Else, the most jobs for each second of switching."""
    target, switch = wanted.target, load_time(draft, wanted.target)
    for sheep in draft.parked_on.get(target, ()):
        if sheep.id in draft.free and sheep.id in draft.open and sheep.id in wanted.sheep:
            switch = min(switch, switch_time(draft, sheep, target))
            break
    weight = wanted.queued * (1 + max(draft.now - wanted.oldest, 0.0) / AGING)
    promised = bool(draft.named.get(target))
    tie = min(wanted.sheep, default="") if len(draft.queues[target]) > 1 else ""
    return not promised, _lead(draft, wanted), switch / weight, wanted.oldest, target, len(wanted.sheep), tie


def _lead(draft: Draft, wanted: Demand) -> float:
    """How far its owners are ahead, where the next sheep would come from; 0 if that is not worth a switch."""
    for sheep in candidates(draft, wanted.target, wanted.sheep)[:1] if draft.policy.contests else ():
        ours = draft.policy.contests.get((sheep.pool, wanted.priority), {}).get(wanted.target)
        if ours and ours.standing * ours.weight >= owed_enough(draft, wanted, sheep):
            return ours.standing
    return 0.0


def _spread(draft: Draft, wanted: Demand, margin: float) -> bool:
    """Add a sheep to a version that has some, if its backlog outlasts the switch."""
    target = wanted.target
    if not (holders := len(draft.holders(target, wanted.sheep))):
        return False
    seconds, to_evict = backlog(draft, wanted), _margin_to_evict(wanted.queued / holders)

    def bar(sheep: SheepView) -> float:
        switch = margin * switch_time(draft, sheep, target)
        return switch if sheep.state is SheepState.EMPTY else to_evict * switch + loss(draft, sheep, target)

    # A named sheep, or any that is as good, stays within reach while the backlog outlasts the bare switch.
    # Otherwise the plan would be withdrawn as soon as a few jobs were done.
    reach = seconds
    for sheep in candidates(draft, target, wanted.sheep) if draft.named.get(target) else ():
        if (
            sheep.next == target
            and may_take(draft, wanted, sheep)
            and seconds > switch_time(draft, sheep, target)
        ):
            reach = max(reach, bar(sheep))

    def pays(sheep: SheepView) -> bool:
        if not may_take(draft, wanted, sheep):
            return False
        if (short := bar(sheep) - reach) <= 0 and seconds:
            return True
        # While the jobs in hand run on, the backlog looks longer: by so much a second at most.
        growth = wanted.queued if draft.profile(target).run is None else 1
        draft.reached(draft.now + max(short / growth, SOON))
        return False

    choice = choose(draft, target, wanted.sheep, pays)
    if choice:
        take(draft, target, *choice)
    return choice is not None


def _margin_to_evict(jobs_per_sheep: float) -> float:
    """How many switches long a backlog must be to push out another version: the fewer jobs gain, the more."""
    return min(1.2 + 30 / jobs_per_sheep, 3.0)


def _keep_warm(draft: Draft) -> None:
    def spare(sheep: SheepView) -> bool:
        return sheep.id in draft.free and not draft.kept_warm(sheep)

    def rested(sheep: SheepView) -> bool:
        # Without this pause, a caller who sends one job at a time would pay two loads for each.
        return spare(sheep) and (
            sheep.state is not SheepState.IDLE or draft.reached(sheep.idle_since + LEAST_TURN * sheep.took)
        )

    # In rounds, so that every wish has one sheep before any has two.
    wishes, count = list(draft.policy.warm), 0
    while wishes := [wish for wish in wishes if min(wish.count, len(wish.sheep)) > count]:
        count += 1
        for wish in wishes:
            if len(draft.holders(wish.target, wish.sheep)) >= count:
                continue
            if choice := choose(draft, wish.target, wish.sheep, rested):
                take(draft, wish.target, *choice)
            elif choice := choose(draft, wish.target, wish.sheep, spare):
                draft.set_aside(choice[0])
