"""Which sheep holds which version. Pure: the time is an argument, and nothing is remembered between calls."""

from shepherd.scheduling.eviction import least_needed
from shepherd.scheduling.planning import plan
from shepherd.scheduling.profile import Profile
from shepherd.scheduling.shares import Dealer
from shepherd.scheduling.views import Assignment, Demand, Policy, SheepState, SheepView, Warm
from shepherd.scheduling.waiting import explain

__all__ = [
    "Assignment",
    "Dealer",
    "Demand",
    "Policy",
    "Profile",
    "SheepState",
    "SheepView",
    "Warm",
    "explain",
    "least_needed",
    "plan",
]
