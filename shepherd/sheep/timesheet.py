"""How a sheep has spent its time."""

import time

from shepherd.jobs import Target
from shepherd.scheduling import SheepState


class Timesheet:
    def __init__(self) -> None:
        self._totals = dict.fromkeys(SheepState, 0.0)
        self._state, self._since = SheepState.EMPTY, time.monotonic()

    def enter(self, state: SheepState, target: Target | None) -> None:
        now = time.monotonic()
        self._totals[self._state] += now - self._since
        self._state, self._since = state, now

    def totals(self) -> dict[SheepState, float]:
        """Seconds in each state, up to now."""
        return {**self._totals, self._state: self._totals[self._state] + time.monotonic() - self._since}
