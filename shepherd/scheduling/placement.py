"""Finding one more sheep for a version: which may be taken, and which of those costs the least."""

from collections.abc import Callable, Sequence

from shepherd.jobs import Target
from shepherd.scheduling.draft import Draft
from shepherd.scheduling.eviction import worth
from shepherd.scheduling.forecast import free_in, load_time, switch_time
from shepherd.scheduling.views import Demand, SheepState, SheepView

K = dict(block=0.15, loss=0.01, patience=1.0, eta=1.0, spread=2.0, wspread=2.0, own=1.0)


def may_take(draft: Draft, wanted: Demand, sheep: SheepView, *, overdue: bool = False) -> bool:
    """Whether these jobs have the right to end what the sheep is doing."""
    if wanted.background and draft.kept_warm(sheep):
        return False
    if sheep.state is not SheepState.BUSY:
        return draft.is_free(sheep)
    return (overdue or wanted.priority > draft.priority(sheep)) and not draft.turn_left(sheep)


def choose(
    draft: Draft, target: Target, among: frozenset[str], takeable: Callable[[SheepView], bool]
) -> tuple[SheepView, SheepView] | None:
    """Name the sheep that should get the target, and the one that must give way for that.

    They differ only when the model is at its `max_concurrency` on sheep that cannot run these jobs.
    """
    if target.model in draft.closed_models:
        return None
    offered = [sheep for sheep in draft.open.values() if takeable(sheep)]
    fitting = [sheep for sheep in offered if sheep.id in among and sheep.target != target]
    if not fitting:
        return None
    if not draft.at_limit(target.model):
        best = _cheapest(draft, target, fitting)
        return best, best
    occupants = [sheep for sheep in offered if sheep.target and sheep.target.model == target.model]
    if in_place := [sheep for sheep in occupants if sheep in fitting]:
        best = _cheapest(draft, target, in_place)
        return best, best
    if outside := [sheep for sheep in occupants if sheep.id not in among]:
        return _cheapest(draft, target, fitting), _cheapest(draft, None, outside)
    return None


def take(draft: Draft, target: Target, sheep: SheepView, gives_way: SheepView) -> None:
    if gives_way is sheep:
        draft.move(sheep, target)
    else:
        # The load has to wait for a later plan, when the place under the limit is really free.
        draft.move(gives_way, None)
        draft.reserve(sheep)
        draft.closed_models.add(target.model)


def worth_waiting_for(draft: Draft, wanted: Demand, offer: SheepView) -> SheepView | None:
    """Name a sheep that is at work now, but will soon be a better place for these jobs than `offer`."""
    target = wanted.target
    if offer.state is not SheepState.IDLE or target in offer.parked:
        return None
    if draft.now - wanted.oldest > K["patience"] * load_time(draft, target):
        return None
    best, least = None, switch_time(draft, offer, target) + K["loss"] * _loss(draft, offer, target)
    for sheep in draft.flock:
        if sheep.id not in wanted.sheep or sheep.id in draft.moves or sheep.state is SheepState.DRAINING:
            continue
        if draft.is_free(sheep):
            continue
        cost = (
            K["eta"] * free_in(draft, sheep)
            + switch_time(draft, sheep, target)
            + K["loss"] * _loss(draft, sheep, target)
        )
        if cost < least:
            best, least = sheep, cost
    return best


def _cheapest(draft: Draft, target: Target | None, candidates: Sequence[SheepView]) -> SheepView:
    def cost(sheep: SheepView) -> tuple[object, ...]:
        busy = sheep.state is SheepState.BUSY
        return (
            busy,
            busy and not (target and sheep.next == target),  # A choice that was made stands.
            draft.priority(sheep) if busy else 0,
            busy and not _has_company(draft, sheep),
            sheep.state is not SheepState.EMPTY,
            target not in sheep.parked,
            draft.kept_warm(sheep),
            _loss(draft, sheep, target),
            sheep.size,
            sum(sheep.id in wanted.sheep for wanted in draft.demand),
            sheep.idle_since,
            sheep.id,
        )

    return min(candidates, key=cost) if len(candidates) > 1 else candidates[0]


def _has_company(draft: Draft, sheep: SheepView) -> bool:
    return any(
        other is not sheep
        and draft.moves.get(other.id, other.target) == sheep.target
        and other.state is not SheepState.DRAINING
        for other in draft.flock
    )


def _loss(draft: Draft, sheep: SheepView, target: Target | None) -> float:
    """The worth of the runner that the switch would stop, and a part of those that it would keep waiting."""
    worths = [worth(draft.now, draft.profile(held)) for held in sheep.parked if held != target]
    if sheep.target:
        worths.append(0.0 if _has_company(draft, sheep) else worth(draft.now, draft.profile(sheep.target)))
    worths.sort()
    stopped = max(len(worths) - sheep.parking, 0)
    return sum(worths[:stopped]) + K["block"] * sum(worths[stopped:])
