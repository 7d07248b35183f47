"""Whether a lapsed lease means a lost node, or only that the database was away."""

import math


class Contact:
    """After an outage any lease may have lapsed, so the others get one whole lease to renew theirs.

    A gap of half a lease counts as an outage: theirs were partly spent when it began.
    """

    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._since = self._last = -math.inf

    def renew(self, now: float) -> bool:
        """Note a renewal of this node's lease. True if the database has answered throughout the last one."""
        if now - self._last > self._lease / 2:
            self._since = now
        self._last = now
        return now - self._since > self._lease

    def lose(self) -> None:
        self._last = -math.inf
