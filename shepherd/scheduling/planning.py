"""The order in which versions get sheep: overdue ones, then by priority, then `min_warm`, then background."""

from collections.abc import Mapping, Sequence
from functools import partial

from shepherd.jobs import Target
from shepherd.scheduling.draft import Draft
from shepherd.scheduling.forecast import backlog, load_time, switch_time
from shepherd.scheduling.placement import K, choose, may_take, take, worth_waiting_for
from shepherd.scheduling.profile import Profile
from shepherd.scheduling.views import Assignment, Demand, Policy, SheepState, SheepView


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
        if not any(
            sheep.state is not SheepState.BUSY or draft.priority(sheep) < priority
            for sheep in draft.open.values()
        ):
            return
        peers = sorted((each for each in demand if each.priority == priority), key=partial(_rank, draft))
        for wanted in peers:
            if not draft.holders(wanted.target, wanted.sheep):
                _start(draft, wanted)
        while peers := [wanted for wanted in peers if _spread(draft, wanted)]:
            pass


def _rank(draft: Draft, wanted: Demand) -> tuple[object, ...]:
    """Among equals, first the one that ends the most waiting for each second of a sheep's time."""
    target = wanted.target
    free = [sheep for sheep in draft.open.values() if sheep.id in wanted.sheep and draft.is_free(sheep)]
    switch = min((switch_time(draft, sheep, target) for sheep in free), default=load_time(draft, target))
    promised = any(sheep.next == target for sheep in draft.flock)
    seconds_per_job = switch / wanted.queued + (draft.profile(target).run or 0.0)
    return not promised, seconds_per_job, wanted.oldest, target, sorted(wanted.sheep)


def _start(draft: Draft, wanted: Demand) -> None:
    choice = choose(draft, wanted.target, wanted.sheep, partial(may_take, draft, wanted))
    if choice and not worth_waiting_for(draft, wanted, choice[0]):
        take(draft, wanted.target, *choice)


def _spread(draft: Draft, wanted: Demand) -> bool:
    """Add a sheep to a version that has some, if its backlog outlasts the switch."""
    holders = draft.holders(wanted.target, wanted.sheep)
    if not holders:
        return False
    seconds = backlog(draft, wanted, holders)

    def pays(sheep: SheepView) -> bool:
        margin = (
            1.0
            if sheep.state is SheepState.EMPTY or sheep.next == wanted.target
            else K["wspread" if wanted.target in sheep.parked else "spread"]
        )
        return seconds > margin * switch_time(draft, sheep, wanted.target) and may_take(draft, wanted, sheep)

    choice = choose(draft, wanted.target, wanted.sheep, pays)
    if choice:
        take(draft, wanted.target, *choice)
    return choice is not None


def _keep_warm(draft: Draft) -> None:
    def spare(sheep: SheepView) -> bool:
        return draft.is_free(sheep) and not draft.kept_warm(sheep)

    for wish in draft.policy.warm:
        for _ in range(wish.count - len(draft.holders(wish.target, wish.sheep))):
            if choice := choose(draft, wish.target, wish.sheep, spare):
                take(draft, wish.target, *choice)
