"""The order in which versions get sheep: overdue ones, then by priority, then `min_warm`, then background."""

from collections.abc import Mapping, Sequence
from functools import partial

from shepherd.jobs import Target
from shepherd.scheduling.draft import LEAST_TURN, Draft
from shepherd.scheduling.eviction import loss
from shepherd.scheduling.forecast import backlog, load_time, switch_time
from shepherd.scheduling.placement import choose, may_take, take, worth_waiting_for
from shepherd.scheduling.profile import Profile
from shepherd.scheduling.views import Assignment, Demand, Policy, SheepState, SheepView

# The numbers in this module were tuned in the simulator; docs/scheduling.md says how.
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
    _serve_overdue(draft)
    _serve_by_priority(draft, [wanted for wanted in draft.demand if not wanted.background])
    _keep_warm(draft)
    _serve_by_priority(draft, [wanted for wanted in draft.demand if wanted.background])


def _shed_excess(draft: Draft) -> None:
    """Unload what is over a `max_concurrency` that has been lowered."""
    for model, limit in draft.policy.max_concurrency.items():
        staying = [sheep for sheep in draft.occupants(model) if sheep.state is not SheepState.DRAINING]
        staying.sort(key=lambda sheep: (sheep.id in draft.open, draft.is_free(sheep), sheep.id))
        for sheep in staying[limit:]:
            if sheep.id in draft.open:
                draft.move(sheep, None)


def _serve_overdue(draft: Draft) -> None:
    deadline = draft.now - draft.policy.max_wait
    overdue = [
        (since, wanted)
        for wanted in draft.demand
        if wanted.oldest <= deadline
        and not wanted.background
        and not draft.holders(wanted.target, wanted.sheep)
        and (since := _waiting_since(draft, wanted)) <= deadline
    ]
    for _, wanted in sorted(overdue, key=lambda entry: (entry[0], entry[1].target)):
        if draft.holders(wanted.target, wanted.sheep):
            continue
        takeable = partial(may_take, draft, wanted, overdue=True)
        if choice := choose(draft, wanted.target, wanted.sheep, takeable):
            take(draft, wanted.target, *choice)
        elif draft.at_limit(wanted.target.model):
            draft.closed_models.add(wanted.target.model)


def _waiting_since(draft: Draft, wanted: Demand) -> float:
    """When these jobs arrived or last had a turn. Their age alone would let a deep backlog win every turn."""
    since = max(wanted.oldest, wanted.claimed or 0.0)
    target = wanted.target
    # The profile is the whole version's, and a turn on other sheep is no use to pinned jobs.
    runs_elsewhere = any(
        sheep.id not in wanted.sheep and (target == sheep.target or target in sheep.parked)
        for sheep in draft.flock
    ) or any(not other.sheep <= wanted.sheep for other in draft.queues[target])
    return since if runs_elsewhere else max(since, draft.profile(target).last_used or 0.0)


def _serve_by_priority(draft: Draft, demand: Sequence[Demand]) -> None:
    for priority in sorted({wanted.priority for wanted in demand}, reverse=True):
        # The usual case under load: every sheep is at work that these jobs cannot interrupt.
        if all(s.state is SheepState.BUSY and draft.priority(s) >= priority for s in draft.open.values()):
            return
        _serve_peers(draft, [wanted for wanted in demand if wanted.priority == priority])


def _serve_peers(draft: Draft, peers: list[Demand]) -> None:
    free = [sheep for sheep in draft.open.values() if draft.is_free(sheep)]
    promised = {sheep.next for sheep in draft.open.values()}
    peers.sort(key=lambda wanted: (wanted.target not in promised, _rank(draft, wanted, free)))
    passed_over = []
    for wanted in peers:
        if draft.holders(wanted.target, wanted.sheep):
            _spread(draft, wanted, MARGIN_TO_PASS)
        elif choice := choose(draft, wanted.target, wanted.sheep, partial(may_take, draft, wanted)):
            if better := worth_waiting_for(draft, wanted, choice[0]):
                draft.awaited[wanted] = better
                passed_over.append(choice[0])
            else:
                take(draft, wanted.target, *choice)
    while peers:
        peers = [wanted for wanted in peers if _spread(draft, wanted, 1.0)]
    # If the wait turns out too long, these sheep must not have gone to a lower priority meanwhile.
    for sheep in passed_over:
        draft.reserve(sheep)


def _rank(draft: Draft, wanted: Demand, free: Sequence[SheepView]) -> tuple[object, ...]:
    """First the queue that starts the most waiting jobs for each second of switching."""
    target = wanted.target
    switch = min(
        (switch_time(draft, sheep, target) for sheep in free if sheep.id in wanted.sheep),
        default=load_time(draft, target),
    )
    weight = wanted.queued * (1 + max(draft.now - wanted.oldest, 0.0) / AGING)
    return switch / weight, wanted.oldest, target, sorted(wanted.sheep)


def _spread(draft: Draft, wanted: Demand, margin: float) -> bool:
    """Add a sheep to a version that has some, if its backlog outlasts the switch."""
    target = wanted.target
    holders = draft.holders(target, wanted.sheep)
    if not holders or not (seconds := backlog(draft, wanted, holders)):
        return False
    to_evict = _margin_to_evict(wanted.queued / len(holders))

    def bar(sheep: SheepView) -> float:
        switch = margin * switch_time(draft, sheep, target)
        return switch if sheep.state is SheepState.EMPTY else to_evict * switch + loss(draft, sheep, target)

    # A named sheep, or any that is as good, stays within reach while the backlog outlasts the bare switch.
    # Otherwise the plan would be withdrawn as soon as a few jobs were done.
    cleared = [
        bar(sheep)
        for sheep in draft.open.values()
        if sheep.next == target
        and may_take(draft, wanted, sheep)
        and seconds > switch_time(draft, sheep, target)
    ]
    reach = max([seconds, *cleared])

    def pays(sheep: SheepView) -> bool:
        return may_take(draft, wanted, sheep) and bar(sheep) <= reach

    choice = choose(draft, target, wanted.sheep, pays)
    if choice:
        take(draft, target, *choice)
    return choice is not None


def _margin_to_evict(jobs_per_sheep: float) -> float:
    """How many switches long a backlog must be to push out another version: the fewer jobs gain, the more."""
    return min(1.2 + 30 / jobs_per_sheep, 3.0)


def _keep_warm(draft: Draft) -> None:
    def spare(sheep: SheepView) -> bool:
        return draft.is_free(sheep) and not draft.kept_warm(sheep)

    def rested(sheep: SheepView) -> bool:
        # Without this pause, a caller who sends one job at a time would pay two loads for each.
        in_use = sheep.state is SheepState.IDLE and draft.now < sheep.idle_since + LEAST_TURN * sheep.took
        return spare(sheep) and not in_use

    # In rounds, so that every wish has one sheep before any has two.
    most = max((min(wish.count, len(wish.sheep)) for wish in draft.policy.warm), default=0)
    for count in range(1, most + 1):
        for wish in draft.policy.warm:
            if wish.count < count or len(draft.holders(wish.target, wish.sheep)) >= count:
                continue
            if choice := choose(draft, wish.target, wish.sheep, rested):
                take(draft, wish.target, *choice)
            elif choice := choose(draft, wish.target, wish.sheep, spare):
                draft.reserve(choice[0])
