"""Which sheep holds which version, and whose jobs go next. It does no I/O, and the time is an argument."""

from shepherd.scheduling.eviction import least_needed
from shepherd.scheduling.planning import plan
from shepherd.scheduling.profile import Profile
from shepherd.scheduling.shares import Dealer, Shares, weights_by_version
from shepherd.scheduling.views import Assignment, Demand, Line, Policy, SheepState, SheepView, Warm
from shepherd.scheduling.waiting import Outlook, position

__all__ = [
    "Assignment",
    "Dealer",
    "Demand",
    "Line",
    "Outlook",
    "Policy",
    "Profile",
    "Shares",
    "SheepState",
    "SheepView",
    "Warm",
    "least_needed",
    "plan",
    "position",
    "weights_by_version",
]
