"""Finding one more sheep for a version: which may be taken, and which of those costs the least."""

from collections.abc import Callable, Sequence

from shepherd.jobs import Target
from shepherd.scheduling.draft import Draft
from shepherd.scheduling.eviction import loss
from shepherd.scheduling.forecast import free_in, load_time, switch_time
from shepherd.scheduling.views import Demand, SheepState, SheepView


def may_take(draft: Draft, wanted: Demand, sheep: SheepView, *, overdue: bool = False) -> bool:
    """Whether these jobs have the right to end what the sheep is doing."""
    if wanted.background and draft.kept_warm(sheep):
        return False
    if draft.is_free(sheep):
        return True
    # One that was told to switch is idle just after its last job, with its own queue still waiting.
    if sheep.state is not SheepState.BUSY and sheep.next != wanted.target:
        return False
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
    """Name a sheep that is at work now, but will soon be a better place for these jobs than a free one."""
    target = wanted.target
    if offer.state is not SheepState.IDLE or target in offer.parked or draft.at_limit(target.model):
        return None
    # Work may keep arriving there, so no more time is staked on the forecast than a cold start takes.
    if draft.now - wanted.oldest > load_time(draft, target):
        return None

    def price(sheep: SheepView) -> float:
        delay = 0.0 if sheep is offer else free_in(draft, sheep)
        # Jobs of a raised priority wait only for their own good.
        harm = 0.0 if wanted.priority > 0 else loss(draft, sheep, target)
        return delay + switch_time(draft, sheep, target) + harm

    at_work = [
        sheep
        for sheep in draft.flock
        if sheep.id in wanted.sheep
        and sheep.id not in draft.moves
        and sheep.state is not SheepState.DRAINING
        and not draft.is_free(sheep)
    ]
    if any(sheep.next == target for sheep in at_work):
        return None
    best = min([offer, *at_work], key=price)
    return None if best is offer else best


def _cheapest(draft: Draft, target: Target | None, candidates: Sequence[SheepView]) -> SheepView:
    def disruption(sheep: SheepView) -> tuple[object, ...]:
        if sheep.state is not SheepState.BUSY:
            return ()
        # A sheep that was named has given back its jobs, so naming another would only disturb both.
        named = target is not None and sheep.next == target
        return not named, draft.priority(sheep), not draft.has_company(sheep)

    def cost(sheep: SheepView) -> tuple[object, ...]:
        return (
            disruption(sheep),
            sheep.state is not SheepState.EMPTY,
            target not in sheep.parked,
            draft.kept_warm(sheep),
            loss(draft, sheep, target),
            sheep.size,
            sum(sheep.id in wanted.sheep for wanted in draft.demand),
            sheep.idle_since,
            sheep.id,
        )

    return min(candidates, key=cost) if len(candidates) > 1 else candidates[0]
