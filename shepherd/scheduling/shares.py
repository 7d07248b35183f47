"""Who has had how much: owners share by weight, and within an owner single jobs go before groups' items.

`Dealer` counts among the jobs of one version, and `Shares` across versions.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from shepherd.jobs import Party, Target
from shepherd.scheduling.views import Claimant, Contests, Demand, SheepView

K = TypeVar("K", bound=Hashable)

GROUPS_PART = 0.1
"""What is left of an owner's share for its groups while it has single jobs waiting."""
_UNTIMED = 0.001
"""What a job is charged before any has ended. It is small, so that it is soon outweighed by real times."""

LONGEST_DEBT = 600.0
"""Seconds of a sheep. Who cannot use its share, for a pin or a limit, is owed no more than this."""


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


class Shares:
    """Counts each party's time on the sheep of every node, from what the sheep are seen to run."""

    def __init__(self) -> None:
        self._standings: dict[tuple[str, int], Standings[Party]] = {}
        self._rates: list[tuple[Standings[Party], Party, float]] = []
        self._counted_to = 0.0

    def update(
        self, now: float, demand: Sequence[Demand], flock: Sequence[SheepView], weights: Mapping[str, float]
    ) -> Contests:
        """Call this whenever the sheep's work changes. Once nothing waits, nobody owes anything."""
        for standings, party, rate in self._rates:
            standings.of[party] += rate * (now - self._counted_to)
        self._counted_to, self._rates = now, []
        wishes, use = _wishes(demand, flock)
        self._standings = {key: self._standings.get(key) or Standings() for key in wishes}
        contests = {}
        for key, by_target in wishes.items():
            versions = Counter(party for parties in by_target.values() for party in parties)
            weight = {party: weight_of(party, versions, weights) for party in versions}
            standings = self._standings[key]
            standings.level(versions)
            for party in versions:
                standings.of[party] = min(standings.of[party], LONGEST_DEBT / weight[party])
            self._rates += [(standings, party, sheep / weight[party]) for party, sheep in use[key].items()]
            if len(versions) > 1:
                contests[key] = {
                    target: _claimant({party: standings.of[party] for party in parties}, weight, versions)
                    for target, parties in by_target.items()
                }
        return contests


def weights_by_version(
    demand: Sequence[Demand], weights: Mapping[str, float]
) -> dict[Target, dict[str, float]]:
    """An owner who waits for the same sheep with several versions divides its weight among them."""
    parts = defaultdict[tuple[str, frozenset[str]], float](float)
    for wanted in demand:
        for party, _ in wanted.parties:
            parts[party.owner, wanted.sheep] += part(party)
    found: dict[Target, dict[str, float]] = {}
    for wanted in demand:
        if len(wanted.parties) > 1 and not (wanted.background and wanted.target in found):
            owners = found[wanted.target] = {}
            for party, _ in wanted.parties:
                share = weights.get(party.owner, 1.0) * part(party) / parts[party.owner, wanted.sheep]
                owners[party.owner] = owners.get(party.owner, 0.0) + share
    return found


def _wishes(
    demand: Sequence[Demand], flock: Sequence[SheepView]
) -> tuple[dict[tuple[str, int], dict[Target, set[Party]]], dict[tuple[str, int], dict[Party, float]]]:
    """For each pool and priority with a queue: who wants which version, and how many sheep each is using."""
    pool_of = {sheep.id: sheep.pool for sheep in flock}
    pools = {
        among: {pool_of[name] for name in among & pool_of.keys()}
        for among in {wanted.sheep for wanted in demand}
    }
    wishes: dict[tuple[str, int], dict[Target, set[Party]]] = {}
    for wanted in demand:
        for pool in pools[wanted.sheep] if wanted.parties else ():
            parties = wishes.setdefault((pool, wanted.priority), {}).setdefault(wanted.target, set())
            parties.update(party for party, _ in wanted.parties)
    use: dict[tuple[str, int], dict[Party, float]] = {key: {} for key in wishes}
    for sheep in flock:
        if sheep.target and sheep.serves and (key := (sheep.pool, sheep.priority or 0)) in wishes:
            jobs = sum(count for _, count in sheep.serves)
            for party, count in sheep.serves:
                wishes[key].setdefault(sheep.target, set()).add(party)
                use[key][party] = use[key].get(party, 0.0) + count / jobs
    return wishes, use


def weight_of(party: Party, present: Collection[Party], weights: Mapping[str, float]) -> float:
    has_both = Party(party.owner, not party.grouped) in present
    return weights.get(party.owner, 1.0) * (part(party) if has_both else 1.0)


def _claimant(
    parties: Mapping[Party, float], weight: Mapping[Party, float], versions: Mapping[Party, int]
) -> Claimant:
    dues = {party: weight[party] / versions[party] for party in sorted(parties)}
    due = sum(dues.values())
    standing = sum(parties[party] * own for party, own in dues.items()) / due
    return Claimant(parties, standing, sum(weight[party] for party in dues), due)


def part(party: Party) -> float:
    """Of its owner's share, while the owner has work of both kinds."""
    return GROUPS_PART if party.grouped else 1 - GROUPS_PART
