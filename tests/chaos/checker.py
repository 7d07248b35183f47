"""Compares what the callers were told with the final state. It does no I/O."""

from collections import defaultdict
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from tests.chaos.cluster import ATTEMPTS
from tests.chaos.faults import database_was_down
from tests.chaos.orders import FAILURE_OF
from tests.chaos.record import FINAL, Sighting

_TO_NOTICE = 1.0
"""A node may hand a job to a runner that has just been killed."""


class Outcome(NamedTuple):
    """A job, as it is listed after the storm."""

    order: int
    final: Sighting
    message: str | None
    history: list[dict]
    """Left empty if the job ran only once."""

    @classmethod
    def of(cls, document):
        history = document["history"] if document["attempts"] > 1 else []
        message = document["error"] and document["error"]["message"]
        return cls(document["params"]["order"], Sighting.of(document), message, history)


def check(record, outcomes, runs, faults, nodes):
    """Yield a rule's name and a detail for each violation. `outcomes` and `runs` are by job id."""
    of_order, glimpses = defaultdict(list), defaultdict(list)
    for outcome in outcomes.values():
        of_order[outcome.order].append(outcome)
    for number, sighting in record.glimpses:
        glimpses[number].append(sighting)
    costly = [fault for fault in faults if _may_cost_an_attempt(fault, faults, nodes)]

    for number, story in record.stories.items():
        yield from _check_count(story, of_order[number])
        yield from _check_sightings(story, glimpses[number], outcomes, runs)
        yield from _check_answers(story)
        for outcome in of_order[number]:
            yield from _check_end(story, outcome)
            yield from _check_attempts(story, outcome, costly)


def _check_count(story, outcomes):
    order = story.order
    allowed = 1 if order.own_id else 1 + story.doubts
    if len(outcomes) > allowed or story.creations > 1:
        yield "duplicate", f"{story} made {[outcome.final.job for outcome in outcomes]}"
    if order.own_id and story.job not in (None, order.own_id):
        yield "duplicate", f"the job does not have its caller's id: {story}"


def _check_sightings(story, glimpses, outcomes, runs):
    """The end of a job binds from the moment that it is shown, up to a retry."""
    before, after = story.sightings[: story.retried_at], story.sightings[story.retried_at :]
    # A retry in doubt may land late, and a glimpse may come from before the retry. Neither can undo `done`.
    loose = [*before, *(glimpses if story.retry else ())]
    if story.retry and story.retry.in_doubt:
        loose, after = loose + after, []
    binding = [*after, *(() if story.retry else glimpses), *(each for each in loose if each.state == "done")]

    for sighting in [*story.sightings, *glimpses]:
        outcome = outcomes.get(sighting.job)
        if outcome is None or sighting.created_at not in (None, outcome.final.created_at):
            yield "lost", f"{sighting} was shown, and the ledger has {outcome}"
            return
        if sighting.nonce and sighting.nonce not in runs.get(sighting.job, ()):
            yield "result", f"no run made {sighting}"

    ends = [each for each in binding if each.state in FINAL]
    for sighting in ends:
        if not _agree(sighting, final := outcomes[sighting.job].final):
            yield "changed", f"{sighting} was shown, and it ended as {final}"
    results = {(each.job, each.nonce) for each in ends if each.nonce}
    if len(results) > len({job for job, _ in results}):
        yield "changed", f"results of several runs were shown: {sorted(results)}"
    for sightings in (before, after):
        for first, second in pairwise(sightings):
            if first.state in FINAL and not _agree(first, second) and not _racing(story, second):
                yield "changed", f"{first} was shown, and then {second}"


def _racing(story, sighting):
    """The replies to two requests that were sent together may come in either order."""
    return story.order.twice and sighting is story.sightings[1]


def _agree(first, second):
    return all(one is None or other is None or one == other for one, other in zip(first, second, strict=True))


def _check_answers(story):
    if cancel := story.cancel:
        states = [each.state for each in story.sightings[story.cancelled_at :][:1]]
        too_late = FINAL if cancel.in_doubt else ["done", "failed"]
        truthful = ["cancelled"] if cancel.status == 200 else too_late
        if states and states[0] not in truthful:
            yield "cancel", f"{cancel} for a job that was {states[0]}: {story}"
    if story.retry and story.retry.status == 409 and not story.retry.in_doubt:
        yield "retry", f"refused: {story}"


def _check_end(story, outcome):
    order, final = story.order, outcome.final
    if final.state not in FINAL:
        yield "unfinished", str(outcome)
    elif final.state == "cancelled":
        cancel = story.cancel if final.job == story.job else None
        if cancel is None or (story.retry and not cancel.in_doubt):
            yield "cause", f"nobody cancelled {outcome}: {story}"
    elif final.error != FAILURE_OF.get(order.act):
        yield "cause", f"{order} ended as {outcome}"
    if final.target != order.model and not final.target.startswith(f"{order.model}:"):
        yield "version", f"{order} ended as {final}"


def _check_attempts(story, outcome, costly):
    """Each charge needs a run that the model crashed, or that a lost runner or node cut short."""
    order, final = story.order, outcome.final
    if story.retry or final.state == "cancelled":
        return
    if order.act == "crash":
        if final.attempts != ATTEMPTS:
            yield "attempts", f"it was allowed {ATTEMPTS}: {outcome}"
        return
    explained = int(order.act == "crash_once")
    for run, after in pairwise(outcome.history):
        if (run["state"], after["state"]) == ("running", "queued"):
            start, end = (datetime.fromisoformat(change["at"]).timestamp() for change in (run, after))
            explained += any(fault.overlaps(start - _TO_NOTICE, end + 0.01) for fault in costly)
    if final.attempts > 1 + explained:
        yield "attempts", f"the faults explain {explained} lost attempts of {outcome}"


def _may_cost_an_attempt(fault, faults, nodes):
    if fault.victim == "runner":
        return fault.verb == "kill"
    if fault.victim != "node":
        return False
    if fault.verb == "stop":  # Without its database, a node cannot hand its jobs back.
        return database_was_down(faults, fault.began, fault.ended)
    return fault.verb.endswith("kill") or nodes > 1  # On a busy machine, even a pause may outlast the lease.
