"""Which sheep can take a version's jobs right now and, if none can, why."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from shepherd.catalog import Catalog
from shepherd.config.settings import ModelSettings
from shepherd.jobs import Failure, FailureKind, Pin, Target, Waiting
from shepherd.sheep.depot import Depot
from shepherd.sheep.runner import Recipe
from shepherd.sheep.sheep import Duty, Sheep


@dataclass(frozen=True)
class Placement:
    sheep: frozenset[str] = frozenset()
    obstacle: Waiting | None = None
    homeless: Failure | None = None
    """No sheep could ever run it, as things stand."""
    failure: Failure | None = None
    """It has failed to load wherever it could run. That ends the jobs that were queued by `failed_at`."""
    failed_at: float = -math.inf


@dataclass(frozen=True)
class Placer:
    sheep: Mapping[str, Sheep]
    catalog: Catalog
    depot: Depot
    settings: Callable[[Target], ModelSettings]

    def refusal(self, target: Target, pin: Pin) -> str | None:
        """Why no configured sheep could ever run such a job, if none could."""
        reasons = defaultdict(list)
        for sheep in self._staying():
            reason = sheep.slot.refusal(self.settings(target), pin)
            if reason is None and self.catalog.revision(sheep.slot.pool, target) is not None:
                return None
            lacking = (
                "the pool has no such folder" if sheep.slot.pool.models_dir else "there is no such image"
            )
            reasons[reason or lacking].append(sheep.slot.id)
        because = "; ".join(f"{_some(names)}: {reason}" for reason, names in reasons.items())
        return f"No sheep can run {target} ({because or 'there are no sheep'})."

    def place(self, target: Target, pin: Pin) -> Placement:
        """This also sets off the pulls and installs that the version needs."""
        if not self.catalog.has_looked_at(target):
            return Placement(obstacle=Waiting("loading", f"the node is looking for {target}"))
        allowed = [sheep for sheep in self._staying() if not sheep.slot.refusal(self.settings(target), pin)]
        recipes = {sheep: recipe for sheep in allowed if (recipe := self.depot.recipe(sheep.slot, target))}
        if not recipes:
            message = self.refusal(target, pin) or ""
            kind = FailureKind.LOAD if allowed and not target.digest else FailureKind.UNSCHEDULABLE
            return Placement(obstacle=Waiting("unschedulable", message), homeless=Failure(kind, message))

        stocks = {sheep: self.depot.want(recipe) for sheep, recipe in recipes.items()}
        holders = {sheep for sheep in recipes if target in sheep.runners}
        free = {
            sheep for sheep, stock in stocks.items() if not stock.obstacle and self._has_gpus(recipes[sheep])
        }
        obstacle = next((stock.obstacle for stock in stocks.values() if stock.obstacle), None)
        earliest = min(stocks.values(), key=lambda stock: stock.failed_at)
        return Placement(
            sheep=frozenset(sheep.slot.id for sheep in holders | free),
            obstacle=obstacle or Waiting("loading", "a sheep from before the reload still has the GPU"),
            failure=None if holders else earliest.failure,
            failed_at=earliest.failed_at,
        )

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
