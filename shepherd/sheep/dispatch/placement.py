"""Which sheep can take a version's jobs right now and, if none can, why."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from shepherd.catalog import Catalog
from shepherd.config.settings import ModelSettings, PoolType
from shepherd.jobs import Failure, FailureKind, Pin, Target, Waiting
from shepherd.sheep.dispatch.peers import Peers
from shepherd.sheep.prefetch import Prefetcher
from shepherd.sheep.runners import Recipe
from shepherd.sheep.sheep import Duty, Sheep
from shepherd.sheep.slots import Slot


@dataclass(frozen=True)
class Placement:
    sheep: frozenset[str] = frozenset()
    """This node's sheep that could start it now, and any node's that hold it."""
    others: frozenset[str] = frozenset()
    """The other nodes' sheep that could load it."""
    obstacle: Waiting | None = None
    homeless: Failure | None = None
    """No sheep could ever run it, as things stand."""
    failure: Failure | None = None
    """It has failed to load wherever it could run. That ends the jobs that were queued by `failed_at`."""
    failed_at: float = -math.inf
    pending: Waiting | None = None
    """A pod for it has yet to start, in Kubernetes' words."""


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
            lacking = (
                "the pool has no such folder" if slot.pool.type is PoolType.BARE else "there is no such image"
            )
            reasons[reason or lacking].append(slot.name)
        because = "; ".join(f"{_some(names)}: {reason}" for reason, names in reasons.items())
        return f"No sheep can run {target} ({because or 'there are no sheep'})."

    def place(self, target: Target, pin: Pin) -> Placement:
        """This also sets off the pulls and installs that the version needs."""
        if not self.catalog.has_looked_at(target):
            return Placement(obstacle=Waiting("loading", f"the node is looking for {target}"))
        model = self.settings(target)
        allowed = [sheep for sheep in self._staying() if not sheep.slot.refusal(model, pin)]
        if message := self.refusal(target, pin):
            kind = FailureKind.LOAD if allowed and not target.plain.digest else FailureKind.UNSCHEDULABLE
            return Placement(obstacle=Waiting("unschedulable", message), homeless=Failure(kind, message))

        remote = [far for far in self.peers.live() if far.has(target) and not far.slot.refusal(model, pin)]
        others = frozenset(far.slot.name for far in remote)
        holders = frozenset(far.slot.name for far in remote if far.view.target == target)
        recipes = {
            sheep: recipe for sheep in allowed if (recipe := self.prefetcher.recipe(sheep.slot, target))
        }
        if not recipes:
            return Placement(
                holders, others, Waiting("unavailable", f"the nodes that can run {target} are down")
            )

        readiness = {sheep: self.prefetcher.want(recipe) for sheep, recipe in recipes.items()}
        holders |= {sheep.slot.name for sheep in recipes if target in sheep.runners}
        free = [
            sheep for sheep in recipes if not readiness[sheep].obstacle and self._has_gpus(recipes[sheep])
        ]
        obstacle = next((state.obstacle for state in readiness.values() if state.obstacle), None)
        earliest = min(readiness.values(), key=lambda state: state.failed_at)
        placement = Placement(
            sheep=holders | {sheep.slot.name for sheep in free},
            others=others,
            obstacle=obstacle or Waiting("loading", "a sheep from before the reload still has the GPU"),
            failure=None if holders else earliest.failure,
            failed_at=earliest.failed_at,
        )
        return self._around_pending_pods(target, placement)

    def _around_pending_pods(self, target: Target, placement: Placement) -> Placement:
        """A pod that the cluster has no room for holds nothing, and its pool's next pod would fare no better.

        So the jobs go to other pools, or to a sheep that gives up the pod that it has.
        """
        waits = {sheep: pod for sheep in self.sheep.values() if (pod := sheep.pending(target))}
        far = [each for each in self.peers.live() if each.view.unplaced and each.view.target == target]
        if not waits and not far:
            return placement
        full = {sheep.slot.pool.name for sheep, pod in waits.items() if pod.unplaced}
        full |= {each.slot.pool.name for each in far}
        views = [(sheep.slot, sheep.view()) for sheep in self.sheep.values()]
        useless = {
            slot.name
            for slot, view in [*views, *((each.slot, each.view) for each in self.peers.live())]
            if slot.pool.name in full and (view.target is None or view.unplaced)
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
        for sheep in self._staying():
            yield sheep.slot, self.catalog.revision(sheep.slot.pool, target) is not None
        for far in self.peers.sheep:
            yield far.slot, far.has(target)

    def _staying(self) -> list[Sheep]:
        return [sheep for sheep in self.sheep.values() if sheep.duty in (Duty.SERVE, Duty.DRAIN)]

    def _has_gpus(self, recipe: Recipe) -> bool:
        """After a reload, a runner that is finishing its last job may be on a GPU that is no longer its."""
        return not recipe.gpus or not any(
            set(recipe.gpus) & set(runner.recipe.gpus)
            for sheep in self.sheep.values()
            for runner in sheep.runners.values()
            if sheep.duty is Duty.LEAVE or runner.recipe.gpus != sheep.slot.gpus
        )


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
