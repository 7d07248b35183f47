"""Readies versions before any sheep needs them, and remembers what stands in their way.

Pulls and installs happen here and not on a sheep, so a GPU keeps working until its next version is at hand.
"""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

from shepherd import clock
from shepherd.catalog import Catalog
from shepherd.config.settings import ModelSettings, PodSettings
from shepherd.errors import BrokenVersion, Unavailable
from shepherd.jobs import Failure, FailureKind, Target, Waiting
from shepherd.runner.protocol import clean
from shepherd.sheep.profiles import Profiles
from shepherd.sheep.runners import Recipe, Runners
from shepherd.sheep.slots import Slot
from shepherd.signals import Signal

logger = logging.getLogger(__name__)

_AT_ONCE, _TO_LOOK = 16, 1.0
"""How many versions are looked at together, and for how long. Pulls and installs have limits of their own."""
_LONGEST_PAUSE = 10.0
_KEPT_UNUSED = 600.0
_Key = tuple[Path | PodSettings | None, Target, str]


@dataclass
class Readiness:
    """One revision of a version, from one source."""

    obstacle: Waiting | None = None
    until: float = math.inf
    """When the obstacle lapses."""
    prepared: bool = False
    setbacks: int = 0
    tries: int = 0
    failure: Failure | None = None
    failed_at: float = -math.inf
    """Jobs that were queued by then fail with `failure`. Later ones get another try."""
    wanted_at: float = 0


class Prefetcher:
    def __init__(
        self,
        catalog: Catalog,
        runners: Runners,
        settings: Callable[[Target], ModelSettings],
        profiles: Profiles,
        tasks: asyncio.TaskGroup,
        changed: Callable[[], None],
    ) -> None:
        self.runners = runners
        self.failed = Signal[[Target]]()
        """A version cannot be prepared or loaded, outages aside."""
        self._catalog = catalog
        self._settings = settings
        self._profiles = profiles
        self._tasks = tasks
        self._changed = changed
        self._readiness: dict[_Key, Readiness] = {}
        self._preparing = asyncio.Semaphore(_AT_ONCE)

    def recipe(self, slot: Slot, target: Target) -> Recipe | None:
        """How that sheep would start the target now. None if its pool does not have the version."""
        model = self._settings(target)
        for side in slot.sides(model):
            if (revision := self._catalog.revision(side.pool, target)) is not None:
                return Recipe.of(target, revision, model, side)
        return None

    async def renewed_recipe(self, slot: Slot, target: Target) -> Recipe | None:
        await self._catalog.look_at_folders(target, renew=True)
        return self.recipe(slot, target)

    def loading(self, recipe: Recipe) -> AbstractAsyncContextManager[None]:
        return self._catalog.loading(recipe.models_dir, recipe.target)

    def want(self, recipe: Recipe) -> Readiness:
        """Say how the version stands, and have it prepared if it is not."""
        if outage := self._catalog.outage(recipe.models_dir):
            self._readiness.pop(_key(recipe), None)  # Its failures may be the outage's.
            return Readiness(obstacle=Waiting("outage", outage))
        state = self._readiness_of(recipe)
        if clock.now() >= state.until:
            state.obstacle, state.until = None, math.inf
        if state.obstacle is None and not state.prepared:
            doing = "installing the requirements of" if recipe.models_dir else "pulling"
            doing = "about to start" if recipe.pods or (recipe.http and recipe.http.is_process) else doing
            state.obstacle = Waiting("loading", f"the node is {doing} {recipe.target}")
            self._tasks.create_task(self._prepare(recipe, state, state.obstacle))
        return state

    def loaded(self, recipe: Recipe) -> None:
        self._readiness[_key(recipe)] = Readiness(prepared=True, wanted_at=clock.now())
        self._changed()

    def set_back(self, recipe: Recipe, problem: Failure | BrokenVersion | Unavailable) -> None:
        """Keep sheep off the version for a while and, unless another try is due, have its jobs failed."""
        state, now = self._readiness_of(recipe), clock.now()
        if isinstance(problem, BrokenVersion):
            problem = Failure(FailureKind.LOAD, clean(str(problem)), clean(problem.log) or None)
        if isinstance(problem, Unavailable):
            state.obstacle = Waiting("outage", str(problem))
        else:
            message = f"{recipe.target} could not be loaded. {problem.message}"
            state.obstacle = Waiting("loading", f"{message} It will be tried again.")
            state.tries += 1
            self.failed(recipe.target)
            if state.tries >= self._tries_allowed(recipe.target, problem.kind):
                state.failure, state.failed_at = Failure(problem.kind, message, problem.traceback), now
                state.tries = 0
        cause = problem if isinstance(problem, Unavailable) else problem.message
        about = {"model": recipe.target.model, "version": recipe.target.version}
        logger.warning("%s: %s", recipe.target, cause, extra=about)
        state.prepared = False
        state.until = now + min(0.25 * 2 ** min(state.setbacks, 10), _LONGEST_PAUSE)
        state.setbacks += 1
        if recipe.models_dir and state.failed_at == now:
            self._tasks.create_task(self._confirm(recipe, state, state.failure, state.until))
            state.failure, state.until = None, math.inf
        self._changed()

    async def _confirm(self, recipe: Recipe, state: Readiness, failure: Failure | None, until: float) -> None:
        """Jobs fail only once it is known that the `models_dir` did not go away under the load."""
        await self._catalog.look_at_folders(recipe.target, renew=True)
        state.failure, state.until = None if self._catalog.outage(recipe.models_dir) else failure, until
        self._changed()

    def forget(self, *, unused_for: float = _KEPT_UNUSED) -> None:
        cutoff = clock.now() - unused_for
        self._readiness = {key: state for key, state in self._readiness.items() if state.wanted_at > cutoff}

    def _readiness_of(self, recipe: Recipe) -> Readiness:
        state = self._readiness.setdefault(_key(recipe), Readiness())
        state.wanted_at = clock.now()
        return state

    def _tries_allowed(self, target: Target, kind: FailureKind) -> int:
        if kind is FailureKind.CRASH:
            return self._settings(target).attempts
        return 2 if kind is FailureKind.LOAD and self._profiles.of(target).load is not None else 1

    async def _prepare(self, recipe: Recipe, state: Readiness, waiting: Waiting) -> None:
        place = ExitStack()

        def report(line: str) -> None:
            place.close()  # Only slow work is reported, and a version that needs none must not wait for it.
            state.obstacle = Waiting("loading", f"{waiting.detail}: {clean(line)[:200].strip()}")

        try:
            await self._preparing.acquire()
            with place:
                place.callback(self._preparing.release)
                asyncio.get_running_loop().call_later(_TO_LOOK, place.close)
                await self.runners.prepare(recipe, report)
        except (BrokenVersion, Unavailable) as error:
            self.set_back(recipe, error)
        else:
            state.obstacle, state.until, state.prepared = None, math.inf, True
            self._changed()


def _key(recipe: Recipe) -> _Key:
    return recipe.models_dir or recipe.pods, recipe.serves, recipe.revision
