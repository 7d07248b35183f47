"""What is lost when a runner is stopped."""

from collections.abc import Mapping, Sequence

from shepherd.jobs import Target
from shepherd.scheduling.profile import UNMEASURED, Profile
from shepherd.scheduling.views import Demand, Policy


def worth(now: float, profile: Profile) -> float:
    """How much loading a live runner is likely to save: how often it is wanted, times its load time."""
    return profile.need(now) * (profile.load or 0.0)


def least_needed(
    now: float,
    targets: Sequence[Target],
    demand: Sequence[Demand],
    profiles: Mapping[Target, Profile],
    policy: Policy,
) -> Target:
    """Say which of a sheep's parked runners to stop. Those with queued jobs or `min_warm` go last."""
    queued = {wanted.target for wanted in demand if not wanted.background}
    background = {wanted.target for wanted in demand if wanted.background}
    warm = {wish.target for wish in policy.warm}

    def claim_to_stay(target: Target) -> tuple[bool, bool, bool, float]:
        profile = profiles.get(target, UNMEASURED)
        return target in queued, target in warm, target in background, worth(now, profile)

    return min(targets, key=claim_to_stay)
