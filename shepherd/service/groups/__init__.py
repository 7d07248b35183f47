"""Groups: how one is made, what can be asked about it, and its upkeep."""

from shepherd.service.groups.groups import Groups
from shepherd.service.groups.intake import Intakes, NewGroup
from shepherd.service.groups.listings import Listings

__all__ = ["Groups", "Intakes", "Listings", "NewGroup"]
