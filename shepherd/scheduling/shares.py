"""Whose job is next on a version's sheep: owners by weight, and within an owner single jobs before items."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

from shepherd.jobs import Party

K = TypeVar("K", bound=Hashable)

GROUPS_PART = 0.1
"""What is left of an owner's share for its groups while it has single jobs waiting."""
_UNTIMED = 0.001
"""What a job is charged before any has ended. It is small, so that it is soon outweighed by real times."""


class Standings(Generic[K]):
    """Seconds of sheep time for each unit of weight, counted from the least served of those who want more."""

    def __init__(self) -> None:
        self.of: dict[K, float] = {}

    def level(self, present: Collection[K]) -> None:
        """Whoever has been away comes back level with the least served, or with what it still owes."""
        floor = min((self.of[key] for key in present if key in self.of), default=None)
        if floor is None:
            self.of = {}
        else:
            self.of = {key: ahead - floor for key, ahead in self.of.items() if ahead > floor}
        self.of = dict.fromkeys(present, 0.0) | self.of


class Dealer:
    """Deals one version's jobs of one priority. Each is charged what its party's jobs have lately taken."""

    def __init__(self) -> None:
        self._owners = Standings[str]()
        self._parties: dict[str, Standings[Party]] = {}
        self._seconds: dict[Party, float] = {}

    def timed(self, party: Party, seconds: float) -> None:
        usual = self._seconds.get(party, seconds)
        self._seconds[party] = usual + 0.2 * (seconds - usual)

    def deal(
        self,
        queued: Mapping[Party, int],
        weight: Callable[[str], float],
        room: int,
        spare: int = 0,
        *,
        eager: bool = False,
    ) -> Counter[Party]:
        """`spare` is room for single jobs only: if it is their turn or, when `eager`, even if it is not."""
        left, dealt = {party: count for party, count in queued.items() if count > 0}, Counter[Party]()
        untimed = max(self._seconds.values(), default=_UNTIMED)
        self._level(left)
        owners = self._owners.of

        def turn(party: Party) -> tuple[float, float, bool, str]:
            return owners[party.owner], self._parties[party.owner].of[party], party.grouped, party.owner

        for number in range(room + spare):
            able = [party for party in left if number < room or not (eager and party.grouped)]
            if not able or ((party := min(able, key=turn)).grouped and number >= room):
                break
            seconds = self._seconds.get(party, untimed)
            owners[party.owner] += seconds / weight(party.owner)
            self._parties[party.owner].of[party] += seconds / part(party)
            dealt[party] += 1
            left[party] -= 1
            if not left[party]:
                del left[party]
        return dealt

    def _level(self, present: Iterable[Party]) -> None:
        by_owner: dict[str, list[Party]] = {}
        for party in present:
            by_owner.setdefault(party.owner, []).append(party)
        self._owners.level(by_owner)
        for owner, parties in by_owner.items():
            self._parties.setdefault(owner, Standings()).level(parties)


def part(party: Party) -> float:
    """Of its owner's share, while the owner has work of both kinds."""
    return GROUPS_PART if party.grouped else 1 - GROUPS_PART
