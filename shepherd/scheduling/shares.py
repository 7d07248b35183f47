"""Who has had how much: owners share by weight, and within an owner single jobs go before groups' items.

`Dealer` counts among the jobs of one version, and `Shares` across versions.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from shepherd.jobs import Party, Target
from shepherd.scheduling.views import Claimant, Contests, Demand, Policy, SheepView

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

    def forgive(self, weight: Mapping[K, float]) -> None:
        """Narrow each gap to the longest debt. Those who are on one side of it keep their distances."""
        forgiven, most = 0.0, math.inf
        for key in sorted(self.of, key=self.of.__getitem__):
            forgiven = max(forgiven, self.of[key] - most)
            self.of[key] -= forgiven
            most = self.of[key] + LONGEST_DEBT / weight.get(key, 1.0)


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


@dataclass
class _Contest:
    """The work of one priority, for one pool's sheep."""

    parties: defaultdict[Target, set[Party]] = field(default_factory=lambda: defaultdict(set))
    """Who waits for each version, or runs it."""
    queued: Counter[Party] = field(default_factory=Counter)
    oldest: dict[Party, float] = field(default_factory=dict)
    """Since when the first of each one's queued jobs has waited."""
    use: dict[Party, float] = field(default_factory=dict)
    """How many sheep each is using."""
    free: set[Party] = field(default_factory=set)
    """Who has work that no `max_concurrency` holds back."""

    def add_line(self, target: Target, party: Party, queued: int, oldest: float) -> None:
        self.parties[target].add(party)
        self.queued[party] += queued
        self.oldest[party] = min(self.oldest.get(party, oldest), oldest)

    def weights(self, of_owners: Mapping[str, float]) -> dict[Party, float]:
        """An owner's groups also get whatever its single jobs leave unused."""
        present = self.queued.keys() | self.use.keys()
        weight = {party: weight_of(party, present, of_owners) for party in present}
        owners = {party.owner: of_owners.get(party.owner, 1.0) for party in present}
        weight_of_a_sheep = math.fsum(owners.values()) / max(sum(self.use.values()), 1)
        for owner, whole in owners.items():
            if (groups := Party(owner, True)) in present:
                singles = max(self.use.get(Party(owner), 0.0), min(self.queued[Party(owner)], 1))
                weight[groups] = max(weight[groups], whole - singles * weight_of_a_sheep)
        return weight

    def rates(self, weight: Mapping[Party, float], standing: Mapping[Party, float]) -> dict[Party, float]:
        """How fast standings rise. Who has all that it wants keeps pace with the least served who waits."""
        rates = {party: self.use.get(party, 0.0) / weight[party] for party in weight}
        waiting = {party: (standing[party], rates[party]) for party in self.queued}
        of_all = min(waiting.values())
        of_free = min((waiting[party] for party in self.free if party in waiting), default=of_all)
        for party in rates.keys() - waiting.keys():
            _, pace = of_free if party in self.free else of_all
            rates[party] = max(rates[party], pace)
        return rates

    def limit_credit(
        self, standing: dict[Party, float], weight: Mapping[Party, float], now: float, slack: float
    ) -> None:
        """Nobody is owed more than its share for as long as its oldest job has waited, plus the slack.

        Steady calls keep a queue that is too short to pay for another sheep. They use less than their
        share, but miss none of it. Each is held against those who have waited longer.
        """
        pace, least = sum(self.use.values()) / math.fsum(weight.values()), None
        for oldest, party in sorted((self.oldest.get(party, now), party) for party in self.free):
            if least is not None:
                owed = pace * max(now - oldest, 0.0) + slack / weight[party]
                standing[party] = max(standing[party], least - owed)
            least = standing[party] if least is None else min(least, standing[party])

    def admit(self, standing: dict[Party, float], before: Collection[Party]) -> None:
        """Who is held back falls behind the rest. A newcomer who is not gets no part in that credit."""
        if (stayed := self.free.intersection(before)) and (new := self.free - stayed):
            start = min(standing[party] for party in stayed & self.queued.keys() or stayed)
            standing.update({party: max(standing[party], start) for party in new})


class Shares:
    """Counts each party's time on the sheep of every node, from what the sheep are seen to run."""

    def __init__(self) -> None:
        self._standings: dict[tuple[str, int], Standings[Party]] = {}
        self._rates: dict[tuple[str, int], dict[Party, float]] = {}
        self._counted_to = 0.0

    def update(
        self,
        now: float,
        demand: Sequence[Demand],
        flock: Sequence[SheepView],
        weights: Mapping[str, float],
        policy: Policy,
    ) -> Contests:
        """Call this whenever the sheep's work changes. Once nothing waits, nobody owes anything."""
        for key, rates in self._rates.items():
            for party, rate in rates.items():
                self._standings[key].of[party] += rate * (now - self._counted_to)
        before, self._counted_to, self._rates = self._rates, now, {}
        contests = _contests(demand, flock, policy.max_concurrency)
        self._standings = {key: self._standings.get(key) or Standings() for key in contests}
        claimants = {}
        for key, contest in contests.items():
            standings, weight = self._standings[key], contest.weights(weights)
            standings.level(weight)
            # The slack is more than any switch has to be owed, so a short queue can still win a sheep.
            contest.limit_credit(standings.of, weight, now, slack=policy.max_wait)
            standings.level(weight)  # That may have raised the least served.
            standings.forgive(weight)
            contest.admit(standings.of, before.get(key, ()))
            self._rates[key] = contest.rates(weight, standings.of)
            if len(weight) > 1:
                versions = Counter(party for parties in contest.parties.values() for party in parties)
                claimants[key] = {
                    target: _claimant({party: standings.of[party] for party in parties}, weight, versions)
                    for target, parties in contest.parties.items()
                }
        return claimants


def weights_by_version(
    demand: Sequence[Demand], weights: Mapping[str, float]
) -> dict[tuple[Target, int], dict[str, float]]:
    """What each owner weighs among one version's jobs of one priority.

    An owner who waits for the same sheep with several versions, at that priority, divides its weight.
    """
    parts = defaultdict[tuple[str, int, frozenset[str]], dict[Target, float]](dict)
    for wanted in demand:
        for priority, party, *_ in wanted.lines:
            own = parts[party.owner, priority, wanted.sheep]
            own[wanted.target] = own.get(wanted.target, 0.0) + part(party)
    found: dict[tuple[Target, int], dict[str, float]] = {}
    for (owner, priority, _), own in parts.items():
        unit = weights.get(owner, 1.0) / math.fsum(own.values())
        for target, share in own.items():
            owners = found.setdefault((target, priority), {})
            owners[owner] = max(owners.get(owner, 0.0), unit * share)  # A second pin earns no more.
    return found


def _contests(
    demand: Sequence[Demand], flock: Sequence[SheepView], max_concurrency: Mapping[str, int]
) -> dict[tuple[str, int], _Contest]:
    """One for each pool and priority that has a queue."""
    pool_of = {sheep.id: sheep.pool for sheep in flock}
    pools = {
        among: {pool_of[name] for name in among & pool_of.keys()}
        for among in {wanted.sheep for wanted in demand}
    }
    contests = defaultdict[tuple[str, int], _Contest](_Contest)
    for wanted in demand:
        for pool in pools[wanted.sheep]:
            for priority, party, queued, oldest in wanted.lines:
                contests[pool, priority].add_line(wanted.target, party, queued, oldest)
    for sheep in flock:
        if sheep.target and (contest := contests.get((sheep.pool, sheep.priority or 0))):
            jobs = sum(count for _, count in sheep.serves)
            for party, count in sheep.serves:
                contest.parties[sheep.target].add(party)
                contest.use[party] = contest.use.get(party, 0.0) + count / jobs
    held = Counter(sheep.target.model for sheep in flock if sheep.target)
    for contest in contests.values():
        for target, parties in contest.parties.items():
            if held[target.model] < max_concurrency.get(target.model, math.inf):
                contest.free |= parties
    return contests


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
