"""What this node has measured of each version. It is kept in the ledger across restarts."""

from contextlib import suppress

from shepherd import clock
from shepherd.errors import Unavailable
from shepherd.jobs import Job, State, Target
from shepherd.ledger import Ledger
from shepherd.scheduling import Profile
from shepherd.signals import Signal


class Profiles:
    def __init__(self, ledger: Ledger) -> None:
        self.known: dict[Target, Profile] = {}
        self.measured_switch = Signal[[Target, float, bool]]()
        """How long each load took, and whether it was only a wake."""
        self._ledger = ledger
        self._unsaved: set[Target] = set()
        self._latest: dict[Target, tuple[float, float]] = {}
        ledger.ended.connect(self._ended)

    def of(self, target: Target) -> Profile:
        return self.known.get(target.plain) or Profile()

    def latest(self, target: Target) -> tuple[float, ...]:
        """What its last two jobs took. Of those that end together, such as a batch, only one counts."""
        return self._latest.get(target.plain, ())

    def switched(self, target: Target, seconds: float, *, woke: bool) -> None:
        profile = self.of(target)
        profile = profile.woke(seconds) if woke else profile.loaded(seconds).came_back(clock.now(), seconds)
        self._set(target, profile)
        self.measured_switch(target, seconds, woke)

    def worked(self, target: Target, seconds_per_job: float | None) -> None:
        profile = self.of(target).used(clock.now())
        self._set(target, profile if seconds_per_job is None else profile.ran(seconds_per_job))

    async def restore(self) -> None:
        self.known.update(await self._ledger.profiles())

    async def save(self) -> None:
        if self._unsaved:
            changed, self._unsaved = {target: self.known[target] for target in self._unsaved}, set()
            with suppress(Unavailable):  # They are estimates, and are saved again when they next change.
                await self._ledger.save_profiles(changed)

    def _ended(self, jobs: list[Job]) -> None:
        done = {job.target: job.sheep_seconds for job in jobs if job.state is State.DONE}
        for target, seconds in done.items():
            _, last = self._latest.get(target.plain, (0.0, 0.0))
            self._latest[target.plain] = last, seconds

    def _set(self, target: Target, profile: Profile) -> None:
        self.known[target.plain] = profile
        self._unsaved.add(target.plain)
