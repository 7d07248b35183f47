"""Which sheep can take a version's jobs right now and, if none can, why."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from shepherd.catalog import Catalog
from shepherd.config.settings import ModelSettings, PoolType
from shepherd.jobs import Failure, FailureKind, Pin, Target, Waiting
from shepherd.sheep.dispatch.peers import Peers
from shepherd.sheep.dispatch.reports import Report
from shepherd.sheep.prefetch import Prefetcher
from shepherd.sheep.sheep import Duty, Sheep
from shepherd.sheep.slots import Slot

T = TypeVar("T")


@dataclass(frozen=True)
class Placement:
    sheep: frozenset[str] = frozenset()
    """This node's sheep that could start it now, and any node's that hold it."""
    others: frozenset[str] = frozenset()
    """The other nodes' sheep that could load it."""
    obstacle: Waiting | None = None
    unschedulable: Failure | None = None
    """No sheep could ever run it, as things stand."""
    failure: Failure | None = None
    """It has failed to load wherever it could run. That ends the jobs that were queued by `failed_at`."""
    failed_at: float = -math.inf
    pending: Waiting | None = None
    """A pod for it has yet to start, in Kubernetes' words."""
    settled: bool = False
    """Nothing stands in its way, so it stays as it is until the flock or the catalog changes."""


class Alike(NamedTuple, Generic[T]):
    """Sheep that can run the same things, and one of them."""

    sample: T
    names: frozenset[str]


class Census:
    """The flock at one moment, arranged so that placing a version does not take a look at every sheep."""

    def __init__(self, sheep: Collection[Sheep], far: Sequence[Report]) -> None:
        self._own = [(each.slot, each.slot) for each in sheep if _stays(each)]
        self._far = [(each.slot, each) for each in far]
        self._kinds = _alike(self._own), _alike(self._far)
        self.holders = defaultdict[Target | None, set[str]](set)
        """This node's sheep that have a runner of each version, and the others' that have it awake."""
        self.pending = {each.view.target for each in far if each.view.unplaced}
        lent: set[str] = set()
        for each in sheep:
            for target, runner in each.runners.items():
                self.holders[target].add(each.slot.name)
                if each.pending(target):
                    self.pending.add(target)
                if each.duty is Duty.LEAVE or runner.recipe.gpus != each.slot.gpus:
                    lent.update(runner.recipe.gpus)
        for report in far:
            self.holders[report.view.target].add(report.slot.name)
        self.without_gpus = frozenset(slot.name for slot, _ in self._own if lent.intersection(slot.gpus))
        """After a reload, a runner that is finishing its last job may be on a GPU that is no longer its."""

    def kinds(self, pin: Pin) -> tuple[list[Alike[Slot]], list[Alike[Report]]]:
        """This node's, and those of the other nodes."""
        if not pin.sheep:
            return self._kinds
        return _alike(_pinned(self._own, pin)), _alike(_pinned(self._far, pin))


def _pinned(sheep: list[tuple[Slot, T]], pin: Pin) -> list[tuple[Slot, T]]:
    return [(slot, each) for slot, each in sheep if pin.allows(slot.pool.name, slot.node, slot.id)]


def _alike(sheep: Iterable[tuple[Slot, T]]) -> list[Alike[T]]:
    kinds: dict[object, tuple[T, list[str]]] = {}
    for slot, each in sheep:
        kinds.setdefault((slot.node, slot.pool.name, slot.gpu_memory), (each, []))[1].append(slot.name)
    return [Alike(sample, joined(frozenset(names))) for sample, names in kinds.values()]


@lru_cache(maxsize=256)
def joined(*names: frozenset[str]) -> frozenset[str]:
    """The same object each time, since the scheduler compares these sets far more often than they change."""
    return names[0] if len(names) == 1 else joined(frozenset[str]().union(*names))


@dataclass(frozen=True)
class Placer:
    sheep: Mapping[str, Sheep]
    peers: Peers
    catalog: Catalog
    prefetcher: Prefetcher
    settings: Callable[[Target], ModelSettings]

    def refusal(self, target: Target, pin: Pin) -> str | None:
        """Why no configured sheep of any node could ever run such a job, if none could."""
        model, reasons = self.settings(target), defaultdict(list)
        for slot, has_it in self._candidates(target):
            reason = slot.refusal(model, pin)
            if reason is None and has_it:
                return None
            lacking = ", and ".join(
                "the pool has no such folder" if side.pool.type is PoolType.BARE else "there is no such image"
                for side in slot.sides(model)
            )
            reasons[reason or lacking].append(slot.name)
        because = "; ".join(f"{_some(names)}: {reason}" for reason, names in reasons.items())
        return f"No sheep can run {target} ({because or 'there are no sheep'})."

    def census(self) -> Census:
        return Census(self.sheep.values(), self.peers.live())

    def place(self, target: Target, pin: Pin, census: Census) -> Placement:
        """This also sets off the pulls and installs that the version needs."""
        if not self.catalog.has_looked_at(target):
            return Placement(obstacle=Waiting("loading", f"the node is looking for {target}"))
        model, (own, far) = self.settings(target), census.kinds(pin)
        allowed = [kind for kind in own if not kind.sample.refusal(model, pin)]
        recipes = {
            names: recipe for slot, names in allowed if (recipe := self.prefetcher.recipe(slot, target))
        }
        others = joined(
            *(names for each, names in far if each.has(target, model) and not each.slot.refusal(model, pin))
        )
        if not recipes and not others and (message := self.refusal(target, pin)):
            kind = FailureKind.LOAD if allowed and not target.plain.digest else FailureKind.UNSCHEDULABLE
            return Placement(obstacle=Waiting("unschedulable", message), unschedulable=Failure(kind, message))

        holders = joined(others, *recipes).intersection(census.holders.get(target, ()))
        if not recipes:
            down = Waiting("unavailable", f"the nodes that can run {target} are down")
            return Placement(holders, others, down, settled=True)

        readiness = {names: self.prefetcher.want(recipe) for names, recipe in recipes.items()}
        free = joined(*(names for names, state in readiness.items() if not state.obstacle))
        if census.without_gpus:
            free -= census.without_gpus
        obstacle = next((state.obstacle for state in readiness.values() if state.obstacle), None)
        earliest = min(readiness.values(), key=lambda state: state.failed_at)
        placement = Placement(
            sheep=free if holders <= free else joined(free, holders),
            others=others,
            obstacle=obstacle or Waiting("loading", "a sheep from before the reload still has the GPU"),
            failure=None if holders else earliest.failure,
            failed_at=earliest.failed_at,
            settled=obstacle is None and not census.without_gpus and target not in census.pending,
        )
        return self._around_pending_pods(target, pin, placement) if target in census.pending else placement

    def _around_pending_pods(self, target: Target, pin: Pin, placement: Placement) -> Placement:
        """A pod that the cluster has no room for holds nothing, and its pool's next pod would fare no better.

        So the jobs go to other pools, or to a sheep that gives up the pod that it has; but one at a time.
        """
        waits = {sheep: pod for sheep in self.sheep.values() if (pod := sheep.pending(target))}
        far = [each for each in self.peers.live() if each.view.unplaced and each.view.target == target]
        if pin.pool:
            waits = {sheep: pod for sheep, pod in waits.items() if sheep.slot.pool.name == pin.pool}
            far = [each for each in far if each.slot.pool.name == pin.pool]
        if not waits and not far:
            return placement
        full = {sheep.slot.pool.name for sheep, pod in waits.items() if pod.unplaced}
        full |= {each.slot.pool.name for each in far}
        tried = {sheep.slot.pool.name for sheep, pod in waits.items() if pod.unplaced and sheep.gave_way}
        views = [(sheep.slot, sheep.view()) for sheep in self.sheep.values()]
        useless = {
            slot.name
            for slot, view in [*views, *((each.slot, each.view) for each in self.peers.live())]
            if (slot.pool.name in full and (view.target is None or view.unplaced))
            or (slot.pool.name in tried and view.target != target)
        }
        words = [f"{sheep.slot.name} waits for its pod: {pod.words}" for sheep, pod in waits.items()]
        words += [f"{each.slot.name} waits for the cluster to have room for its pod" for each in far]
        return replace(
            placement,
            sheep=placement.sheep - useless,
            others=placement.others - useless,
            pending=Waiting("pending" if full else "loading", words[0]),
        )

    def _candidates(self, target: Target) -> Iterator[tuple[Slot, bool]]:
        for sheep in filter(_stays, self.sheep.values()):
            yield sheep.slot, self.prefetcher.recipe(sheep.slot, target) is not None
        for far in self.peers.sheep:
            yield far.slot, far.has(target, self.settings(target))


def _stays(sheep: Sheep) -> bool:
    return sheep.duty in (Duty.SERVE, Duty.DRAIN)


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
