"""Why queued jobs have not started, read off the same decisions that `plan` makes."""

from collections.abc import Iterable, Mapping, Sequence

from shepherd.jobs import Target, Waiting
from shepherd.scheduling.draft import Draft
from shepherd.scheduling.planning import decide
from shepherd.scheduling.profile import Profile
from shepherd.scheduling.views import Demand, Policy, SheepState, SheepView

MOST_NAMED = 3


def explain(
    now: float,
    wanted: Demand,
    demand: Sequence[Demand],
    flock: Sequence[SheepView],
    profiles: Mapping[Target, Profile],
    policy: Policy,
) -> Waiting:
    """Give a reason from the table in docs/scheduling.md, and a sentence that names sheep and versions."""
    draft = Draft(now, demand, flock, profiles, policy)
    decide(draft)
    if holders := draft.holders(wanted.target, wanted.sheep):
        return _has_sheep(draft, wanted.target, holders)
    if sheep := draft.awaited.get(wanted):
        detail = f"{wanted.target} waits for {sheep.id}, which should soon be done with {sheep.target}"
        return Waiting("turn", detail)
    return _has_none(draft, wanted)


def _has_sheep(draft: Draft, target: Target, holders: Sequence[SheepView]) -> Waiting:
    awake = (SheepState.IDLE, SheepState.BUSY)
    if ready := [sheep for sheep in holders if sheep.state in awake and sheep.target == target]:
        return Waiting("busy", _listed(f"{sheep.id} is running other jobs of {target}" for sheep in ready))
    if loading := [sheep for sheep in holders if sheep.state is not SheepState.BUSY]:
        return Waiting("loading", _listed(f"{sheep.id} is loading {target}" for sheep in loading))
    sheep = holders[0]
    return Waiting("turn", f"{sheep.id} switches to {target} after its present job of {sheep.target}")


def _has_none(draft: Draft, wanted: Demand) -> Waiting:
    target = wanted.target
    able = [sheep for sheep in draft.flock if sheep.id in wanted.sheep]
    if not able:
        return Waiting("unavailable", f"no sheep that can run {target} is in the flock now")
    usable = [sheep for sheep in able if sheep.state is not SheepState.DRAINING]
    if not usable:
        names = _listed((sheep.id for sheep in able), ", ")
        return Waiting("draining", f"every sheep that can run {target} is drained: {names}")
    if draft.at_limit(target.model):
        limit = draft.policy.max_concurrency[target.model]
        occupants = _doings(draft, draft.occupants(target.model))
        return Waiting("concurrency", f"{target.model} is at its max_concurrency of {limit}: {occupants}")
    if wanted.background and all(draft.kept_warm(sheep) for sheep in usable):
        return Waiting("warm", f"background jobs take no sheep that min_warm holds: {_doings(draft, usable)}")
    if all(_outranks(draft, sheep, wanted) for sheep in usable):
        return Waiting(
            "priority", f"work of a higher priority goes before {target}: {_doings(draft, usable)}"
        )
    return Waiting("turn", f"{target} waits for its turn: {_doings(draft, usable)}")


def _outranks(draft: Draft, sheep: SheepView, wanted: Demand) -> bool:
    if coming := draft.moves.get(sheep.id):
        return any(other.priority > wanted.priority for other in draft.queues.get(coming, ()))
    if draft.is_free(sheep):
        return wanted.background and draft.kept_warm(sheep)
    return draft.priority(sheep) > wanted.priority


def _doings(draft: Draft, flock: Sequence[SheepView]) -> str:
    def doing(sheep: SheepView) -> str:
        if coming := draft.moves.get(sheep.id):
            return f"{sheep.id} is switching to {coming}"
        if sheep.target is None:
            return f"{sheep.id} is {sheep.state}"
        verbs = {SheepState.BUSY: "is running", SheepState.IDLE: "holds", SheepState.DRAINING: "is finishing"}
        return f"{sheep.id} {verbs.get(sheep.state, 'is loading')} {sheep.target}"

    return _listed(map(doing, flock))


def _listed(parts: Iterable[str], separator: str = "; ") -> str:
    named = list(parts)
    if len(named) > MOST_NAMED:
        named[MOST_NAMED:] = [f"and {len(named) - MOST_NAMED} more"]
    return separator.join(named)
