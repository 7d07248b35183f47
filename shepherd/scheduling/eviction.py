"""What is lost when a runner is stopped."""

from collections.abc import Collection, Mapping, Sequence

from shepherd.jobs import Target
from shepherd.scheduling.draft import Draft
from shepherd.scheduling.profile import UNMEASURED, Profile
from shepherd.scheduling.views import Demand, Policy, SheepView

VISIT_ODDS = 0.01
"""What each recent visit adds to the odds that a version is wanted again soon."""
HELD_UP = 0.15
"""The share of its worth that a runner loses by being parked behind other work."""


def worth(now: float, profile: Profile) -> float:
    """The seconds of loading that a live runner is likely to save soon."""
    return VISIT_ODDS * profile.need(now) * (profile.load or 0.0)


def loss(draft: Draft, sheep: SheepView, target: Target | None) -> float:
    """What it costs the sheep's other versions if it switches to the target."""
    others = [held for held in sheep.parked if held != target]
    worths = [worth(draft.now, draft.profile(held)) for held in others]
    if sheep.target:
        worths.append(0.0 if draft.has_company(sheep) else worth(draft.now, draft.profile(sheep.target)))
    worths.sort()
    stopped = max(len(worths) - sheep.parking, 0)
    return sum(worths[:stopped]) + HELD_UP * sum(worths[stopped:])


def least_needed(
    now: float,
    targets: Sequence[Target],
    demand: Sequence[Demand],
    profiles: Mapping[Target, Profile],
    policy: Policy,
    deploying: Collection[Target] = (),
) -> Target:
    """Say which of a sheep's parked runners to stop.

    Last go those with queued jobs, then those kept warm, those that keep coming back, and then the two
    sides of a deployment: the new version, and those in use that it replaces.
    """
    queued = {wanted.target for wanted in demand if not wanted.background}
    background = {wanted.target for wanted in demand if wanted.background}
    warm = {wish.target for wish in policy.warm}
    changing = {target.model for target in deploying}

    def claim_to_stay(target: Target) -> tuple[float, ...]:
        profile = profiles.get(target, UNMEASURED)
        return (
            target in queued,
            target in warm,
            target in background,
            profile.keeps_coming_back(now),
            target.plain in deploying or (target.model in changing and profile.is_recent(now)),
            worth(now, profile),
        )

    return min(targets, key=claim_to_stay)
