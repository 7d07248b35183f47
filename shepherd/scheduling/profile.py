"""What has been measured about a version: how long it takes, and how often it is wanted."""

from dataclasses import dataclass, replace
from typing import Self

HALF_LIFE = 1200.0
"""Seconds after which a use counts half."""
VISIT = 60.0
"""Use after a pause of this many seconds counts as one whole visit, and so does steady use for as long."""
RETURNS = 2
"""A version that had to be loaded again so often keeps coming back."""


@dataclass(frozen=True)
class Profile:
    """Times are seconds, and None until measured."""

    load: float | None = None
    wake: float | None = None
    run: float | None = None
    """Per job."""
    last_used: float | None = None
    visits: float = 0.0
    """A fading count of how often it was wanted, as of `last_used`."""
    returns: int = 0
    """How often it had to be loaded again right after it was stopped, since it was last out of use."""

    def loaded(self, seconds: float) -> Self:
        # A first start often includes a download, so later ones must soon outweigh it.
        return replace(self, load=_blend(self.load, seconds, 0.5))

    def woke(self, seconds: float) -> Self:
        return replace(self, wake=_blend(self.wake, seconds, 0.5))

    def came_back(self, now: float, seconds: float) -> Self:
        """Note a load that took so long, and has just ended."""
        if self.last_used is None or not 0 <= now - seconds - self.last_used < VISIT:
            return self
        return replace(self, returns=self.returns + 1)

    def keeps_coming_back(self, now: float) -> bool:
        return self.returns >= RETURNS and self.is_recent(now)

    def is_recent(self, now: float) -> bool:
        return self.last_used is not None and now - self.last_used < VISIT + (self.load or 0.0)

    def ran(self, seconds_per_job: float) -> Self:
        return replace(self, run=_blend(self.run, seconds_per_job, 0.2))

    def used(self, now: float) -> Self:
        """Note that it has work on a sheep. Time is counted, not calls, so any frequency will do."""
        pause = VISIT if self.last_used is None else max(now - self.last_used, 0.0)
        visits = self.need(now) + min(pause / VISIT, 1.0)
        return replace(self, last_used=now, visits=visits, returns=self.returns * self.is_recent(now))

    def need(self, now: float) -> float:
        """Its recent visits: the more, the sooner it is likely to be wanted again."""
        if self.last_used is None:
            return 0.0
        fading: float = 0.5 ** (max(now - self.last_used, 0.0) / HALF_LIFE)
        return self.visits * fading


UNMEASURED = Profile()


def _blend(average: float | None, sample: float, weight: float) -> float:
    sample = max(sample, 0.0)  # The wall clock can step back.
    return sample if average is None else average + weight * (sample - average)
