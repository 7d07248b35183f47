"""When waiting jobs have the right to end what a sheep is doing."""

from functools import partial

from shepherd.scheduling.draft import HANDOVER, SOON, Draft
from shepherd.scheduling.forecast import free_in, switch_time
from shepherd.scheduling.views import AWAKE, Claimant, Demand, SheepState, SheepView

SWITCHES_OWED = 10
"""Bulk work takes a sheep from other bulk work once it is owed as long as so many switches take."""
LITTLE = 1.0
"""Seconds of work that are only a few calls, however quick the switch."""
_ROUNDING = 1e-6


def may_take(draft: Draft, wanted: Demand, sheep: SheepView, *, overdue: bool = False) -> bool:
    if wanted.background and draft.kept_warm(sheep):
        return False
    if sheep.id in draft.free:
        return True
    # One that was told to switch is idle just after its last job, with its own queue still waiting.
    if sheep.state is not SheepState.BUSY and sheep.next != wanted.target:
        return False
    if not draft.has_had_its_turn(sheep):
        return False
    priority = draft.priority(sheep)
    return (
        overdue
        or wanted.priority > priority
        or (wanted.priority == priority and _is_due(draft, wanted, sheep))
    )


def owed_enough(draft: Draft, wanted: Demand, sheep: SheepView) -> float:
    """The seconds of a sheep that are worth a switch to put right."""
    switch = min(switch_time(draft, sheep, wanted.target), draft.policy.max_wait / 2 / SWITCHES_OWED)
    return SWITCHES_OWED * (switch + HANDOVER)


def _is_due(draft: Draft, wanted: Demand, sheep: SheepView) -> bool:
    """Among work of equal priority."""
    has_none = not draft.holders(wanted.target, wanted.sheep)
    contest = draft.policy.contests.get((sheep.pool, wanted.priority), {})
    ours, theirs = contest.get(wanted.target), sheep.target and contest.get(sheep.target)
    if not ours or not theirs or ours.parties.keys() == theirs.parties.keys():
        return has_none and _is_spare(draft, wanted, sheep)
    owed = (theirs.standing - ours.standing) * ours.weight
    if has_none and (
        sheep.next == wanted.target
        or (owed > -_ROUNDING and _is_spare(draft, wanted, sheep))
        or _has_quick_calls(draft, wanted, sheep, ours, theirs)
    ):
        return True
    # Without this, the one who is owed would take sheep after sheep, and soon owe as much itself.
    copies = partial(draft.copies, priority=wanted.priority)
    if copies(sheep.target) / theirs.due <= copies(wanted.target) / ours.due:
        return False
    draft.reached(draft.now + SOON)
    return owed >= owed_enough(draft, wanted, sheep) or sheep.next == wanted.target


def _is_spare(draft: Draft, wanted: Demand, sheep: SheepView) -> bool:
    """Its version keeps another that has had a least turn too, or that one's load would have been in vain.

    If it is nearly done, it may finish, but that is not waited for long.
    """
    others = (
        other for other in draft.present[sheep.target] if other is not sheep and other.id not in draft.moves
    )
    if not any(other.state in AWAKE and draft.has_had_its_turn(other) for other in others):
        return False
    switch = switch_time(draft, sheep, wanted.target)
    return (
        sheep.next == wanted.target or free_in(draft, sheep) > switch or draft.reached(wanted.oldest + switch)
    )


def _has_quick_calls(
    draft: Draft, wanted: Demand, sheep: SheepView, ours: Claimant, theirs: Claimant
) -> bool:
    """A little work, of someone who is not ahead and has none on that sheep's version, need not be owed."""
    run, little = draft.profile(wanted.target).run or 0.0, max(owed_enough(draft, wanted, sheep), LITTLE)
    return any(
        priority == wanted.priority
        and not party.grouped
        and party not in theirs.parties
        and count * run < little
        and ours.parties.get(party, 0.0) < theirs.standing + _ROUNDING
        for priority, party, count, _ in wanted.lines
    )
