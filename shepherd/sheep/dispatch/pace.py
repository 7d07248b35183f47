"""When to plan: at once while that is cheap, and never so often that it takes much of the event loop."""

import asyncio
import math
import time
from collections.abc import Callable

_URGENT_PART, _ROUTINE_PART = 0.1, 0.03
"""Of the loop's time."""
_BURST = 0.04
"""Seconds of urgent planning that may be done with no pause."""
_FREE = 0.002
"""An urgent plan that takes no longer costs less than the sheep that would wait for it."""


class Pace:
    def __init__(self, plan: Callable[[], float]) -> None:
        """`plan` says in how many seconds it wants to be called again, even if nothing happens."""
        self._plan = plan
        self._urgent_at = self._routine_at = -math.inf
        self._due_at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def urgent(self) -> None:
        """A sheep may be waiting for the plan."""
        self._run_at(self._urgent_at)

    def routine(self) -> None:
        """Only figures have changed."""
        self._run_at(self._routine_at)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._due_at = None, math.inf

    def _run_at(self, moment: float) -> None:
        if moment <= time.monotonic():
            self._run()
        elif moment < self._due_at:
            self._wake_at(moment)

    def _wake_at(self, moment: float) -> None:
        self.stop()
        self._due_at = moment
        self._timer = asyncio.get_running_loop().call_later(max(moment - time.monotonic(), 0.001), self._run)

    def _run(self) -> None:
        self.stop()
        began, used = time.monotonic(), time.thread_time()
        holds_for = self._plan()
        now = time.monotonic()
        cost = min(now - began, time.thread_time() - used)
        self._urgent_at = (
            max(self._urgent_at, now - _BURST / _URGENT_PART) + max(cost - _FREE, 0) / _URGENT_PART
        )
        self._routine_at = now + cost / _ROUTINE_PART
        if (moment := max(began + holds_for, self._routine_at)) < self._due_at:
            self._wake_at(moment)
