"""Finding one more sheep for a version: of those that may be taken, the one that costs the least."""

import heapq
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from shepherd.jobs import Target
from shepherd.scheduling.draft import SOON, Draft
from shepherd.scheduling.eviction import loss
from shepherd.scheduling.forecast import free_in, load_time, switch_time
from shepherd.scheduling.views import Demand, SheepState, SheepView

Rank = Callable[[Draft, SheepView, Target | None], tuple[object, ...] | None]
"""Orders some of the sheep, for a switch to a version; None leaves one out. The sheep's id comes last."""

_SHORTLIST = 3
"""How many sheep are looked at in an order whose first may not be for the taking."""


def choose(
    draft: Draft, target: Target, among: frozenset[str], takeable: Callable[[SheepView], bool]
) -> tuple[SheepView, SheepView] | None:
    """Name the sheep that should get the target, and the one that must give way for that.

    They differ only when the model is at its `max_concurrency` on sheep that cannot run these jobs.
    """
    if target.model in draft.closed_models:
        return None
    fitting = list(filter(takeable, candidates(draft, target, among)))
    if not draft.at_limit(target.model):
        return (best := _cheapest(draft, target, fitting), best) if fitting else None
    occupants = [
        sheep for sheep in draft.occupants(target.model) if sheep.id in draft.open and takeable(sheep)
    ]
    if in_place := [sheep for sheep in occupants if sheep.id in among and sheep.target != target]:
        return (best := _cheapest(draft, target, in_place)), best
    if fitting and (outside := [sheep for sheep in occupants if sheep.id not in among]):
        return _cheapest(draft, target, fitting), _cheapest(draft, None, outside)
    return None


def candidates(draft: Draft, target: Target, among: frozenset[str]) -> list[SheepView]:
    """The few sheep among which the best for that version must be."""
    named = (sheep for sheep in draft.named.get(target, {}).values() if sheep.id in among)
    found = list(islice(filter(partial(_is_open, draft), named), _SHORTLIST))
    orders: list[tuple[Rank, int]] = [
        (_free, _SHORTLIST if draft.policy.warm else 1),
        (_interruptible, _SHORTLIST),
    ]
    if draft.policy.contests:
        orders.append((_furthest_ahead, _SHORTLIST))
    for rank, count in orders:
        found += _first(draft, rank, count, among, None)
        if target in draft.parked_on:
            found += _first(draft, rank, count, among, target)
    # Where nothing else is left, or a deployment could never load, a model's versions share its reserve.
    if len(among) <= len(draft.reserved) and among <= draft.reserved.keys():
        found = [sheep for sheep in draft.open.values() if draft.reserved.get(sheep.id) == target.model]
    return list({sheep.id: sheep for sheep in found if sheep.target != target and sheep.id in among}.values())


def take(draft: Draft, target: Target, sheep: SheepView, gives_way: SheepView) -> None:
    if gives_way is sheep:
        draft.move(sheep, target)
    else:
        # The load has to wait for a later plan, when the place under the limit is really free.
        draft.move(gives_way, None)
        draft.set_aside(sheep)
        draft.closed_models.add(target.model)


def worth_waiting_for(draft: Draft, wanted: Demand, offer: SheepView) -> SheepView | None:
    """Name a sheep that is at work now, but will soon be a better place for these jobs than a free one."""
    target = wanted.target
    if offer.state is not SheepState.IDLE or target in offer.parked or draft.at_limit(target.model):
        return None
    # Work may keep arriving there, so no more time is staked on the forecast than a cold start takes.
    if draft.now - wanted.oldest > load_time(draft, target) or draft.named.get(target):
        return None
    # Jobs of a raised priority wait only for their own good.
    rank = _soonest_free if wanted.priority > 0 else _best_to_wait_for

    def price(sheep: SheepView) -> float:
        delay = 0.0 if sheep is offer else free_in(draft, sheep)
        harm = 0.0 if wanted.priority > 0 else loss(draft, sheep, target)
        return delay + switch_time(draft, sheep, target) + harm

    at_work = _first(draft, rank, 1, wanted.sheep, None) + _first(draft, rank, 1, wanted.sheep, target)
    if (best := min([offer, *at_work], key=price)) is offer:
        return None
    draft.reached(draft.now + SOON)
    return best


def _first(
    draft: Draft, rank: Rank, count: int, among: frozenset[str], parked: Target | None
) -> list[SheepView]:
    """The first in that order; with `parked`, of those on which that version is.

    Each order is made once for a plan. A sheep that a move has made dearer is found out when it comes up.
    """
    if (known := draft.shortlists.get((rank, among, parked))) is not None:
        return known
    heap = draft.rankings.get((rank, among, parked))
    if heap is None:
        members = draft.flock if parked is None else draft.parked_on.get(parked, ())
        ranked = ((rank(draft, sheep, parked), sheep) for sheep in members if sheep.id in among)
        heap = draft.rankings[rank, among, parked] = [(key, sheep) for key, sheep in ranked if key]
        heapq.heapify(heap)
    best: list[tuple[tuple[object, ...], SheepView]] = []
    while heap and len(best) < count:
        before, sheep = heapq.heappop(heap)
        if (key := rank(draft, sheep, parked)) == before:
            best.append((before, sheep))
        elif key:
            heapq.heappush(heap, (key, sheep))
    for entry in best:
        heapq.heappush(heap, entry)
    found = draft.shortlists[rank, among, parked] = [sheep for _, sheep in best]
    return found


def _is_open(draft: Draft, sheep: SheepView) -> bool:
    return sheep.id in draft.open and sheep.id not in draft.reserved


def _free(draft: Draft, sheep: SheepView, target: Target | None) -> tuple[object, ...] | None:
    return _cost(draft, target, sheep) if sheep.id in draft.free and _is_open(draft, sheep) else None


def _interruptible(draft: Draft, sheep: SheepView, target: Target | None) -> tuple[object, ...] | None:
    able = sheep.state is SheepState.BUSY and _is_open(draft, sheep) and draft.has_had_its_turn(sheep)
    return _cost(draft, target, sheep) if able else None


def _furthest_ahead(draft: Draft, sheep: SheepView, target: Target | None) -> tuple[object, ...] | None:
    cost = _interruptible(draft, sheep, target)
    return cost and (draft.priority(sheep), -_standing(draft, sheep), *cost)


def _soonest_free(draft: Draft, sheep: SheepView, target: Target | None) -> tuple[object, ...] | None:
    return (free_in(draft, sheep), sheep.id) if _is_at_work(draft, sheep) else None


def _best_to_wait_for(draft: Draft, sheep: SheepView, target: Target | None) -> tuple[object, ...] | None:
    return (
        (free_in(draft, sheep) + loss(draft, sheep, target), sheep.id) if _is_at_work(draft, sheep) else None
    )


def _is_at_work(draft: Draft, sheep: SheepView) -> bool:
    taken = sheep.id in draft.moves or sheep.id in draft.reserved
    return not taken and sheep.id not in draft.free and sheep.state is not SheepState.DRAINING


def _standing(draft: Draft, sheep: SheepView) -> float:
    contest = draft.policy.contests.get((sheep.pool, sheep.priority or 0), {})
    return contest[sheep.target].standing if sheep.target and sheep.target in contest else 0.0


def _cheapest(draft: Draft, target: Target | None, sheep: Sequence[SheepView]) -> SheepView:
    return min(sheep, key=partial(_cost, draft, target)) if len(sheep) > 1 else sheep[0]


def _cost(draft: Draft, target: Target | None, sheep: SheepView) -> tuple[object, ...]:
    disruption: tuple[object, ...] = ()
    if sheep.state is SheepState.BUSY:
        # A sheep that was named has given back its jobs, so naming another would only disturb both.
        named = target is not None and sheep.next == target
        disruption = (
            not named,
            draft.priority(sheep),
            not draft.has_company(sheep),
            -_standing(draft, sheep),
        )
    return (
        disruption,
        sheep.state is not SheepState.EMPTY,
        target not in sheep.parked,
        draft.kept_warm(sheep),
        loss(draft, sheep, target) if sheep.target or sheep.parked else 0.0,
        sheep.size,
        draft.wanted_by[sheep.id],
        sheep.idle_since,
        sheep.id,
    )
