"""Estimates of how long things will take, from what has been measured so far."""

import math
from collections.abc import Sequence

from shepherd.jobs import Target
from shepherd.scheduling.draft import Draft
from shepherd.scheduling.views import AWAKE, Demand, SheepView

WAKE_SHARE = 0.1
"""A wake that was never timed is taken for this share of a load."""


def load_time(draft: Draft, target: Target) -> float:
    load = draft.profile(target).load
    return draft.usual_load if load is None else load


def switch_time(draft: Draft, sheep: SheepView, target: Target) -> float:
    if target not in sheep.parked:
        return load_time(draft, target)
    wake = draft.profile(target).wake
    return WAKE_SHARE * load_time(draft, target) if wake is None else wake


def ready_in(draft: Draft, sheep: SheepView) -> float:
    """How long until a sheep has the version that it is switching to."""
    if sheep.target is None or sheep.state in AWAKE:
        return 0.0
    return max(sheep.since + load_time(draft, sheep.target) - draft.now, 0.0)


def free_in(draft: Draft, sheep: SheepView) -> float:
    """How long until a sheep that is at work runs out of it, if no more arrives."""
    if sheep.target is None or (run := draft.profile(sheep.target).run) is None:
        return math.inf
    jobs = sheep.held + sum(
        wanted.queued / max(len(draft.holders(wanted.target, wanted.sheep)), 1)
        for wanted in draft.queues_for(sheep)
    )
    return jobs * run + ready_in(draft, sheep)


def backlog(draft: Draft, wanted: Demand) -> float:
    """How long the queue will keep each of its sheep busy, once they are all at work."""
    holders, working = draft.holders(wanted.target, wanted.sheep), draft.working(wanted.target, wanted.sheep)
    # Each of the others will take a job the moment that it is ready.
    jobs = max(wanted.queued - (len(holders) - len(working)), 0)
    return jobs * _job_time(draft, wanted, working) / len(holders)


def _job_time(draft: Draft, wanted: Demand, working: Sequence[SheepView]) -> float:
    """The usual time, unless the jobs in hand have visibly taken longer already."""
    run = draft.profile(wanted.target).run
    if not working or (run is not None and wanted.claimed is None):
        return run or 0.0
    stalled = draft.now - max(wanted.oldest, wanted.claimed or 0.0, working[0].since)
    if run is None:
        return stalled
    # One slow job says little about those behind it, so it counts once and not for each.
    return max(run, stalled / wanted.queued)
