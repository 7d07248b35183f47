"""The kinds of runner, and which of them a version needs."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shepherd.config.settings import ClassicSheep, Mode, PodSettings, Settings
from shepherd.errors import BrokenVersion
from shepherd.jobs import Job
from shepherd.sheep.launchers import BareLauncher, DockerLauncher, Launcher
from shepherd.sheep.runners.classic import ClassicContainer, ClassicProcess
from shepherd.sheep.runners.http import HttpRunner
from shepherd.sheep.runners.native import NativeRunner
from shepherd.sheep.runners.runner import Outlets, Recipe, Runner, RunnerFolders
from shepherd.sheep.runners.task import TaskRunner
from shepherd.sheep.slots import Slot

__all__ = ["NewRunner", "Outlets", "Recipe", "Runner", "RunnerFolders", "Runners"]

NewRunner = Callable[[Outlets], Runner]


@dataclass(frozen=True)
class Runners:
    """Gives each kind of runner what it is built from."""

    docker: DockerLauncher
    bare: Callable[[Path], BareLauncher]
    pods: Callable[[PodSettings], Launcher]
    folders: RunnerFolders
    settings: Callable[[], Settings]
    holds: Callable[[Job], Awaitable[bool]]
    """Asks the ledger whether a run still holds its job."""
    tasks: asyncio.TaskGroup

    def launcher(self, recipe: Recipe) -> Launcher:
        if recipe.pods is not None:
            return self.pods(recipe.pods)
        return self.docker if recipe.models_dir is None else self.bare(recipe.models_dir)

    async def prepare(self, recipe: Recipe, report: Callable[[str], None]) -> None:
        """Pull or install it. What could never start raises here, and so costs no sheep its version."""
        if recipe.http is not None:
            await self.launcher(recipe).prepare_server(recipe.target, recipe.http.image, report)
        else:
            await self.launcher(recipe).prepare(recipe.target, report)
            await self.kind(recipe, None)

    async def kind(self, recipe: Recipe, classic: ClassicSheep | None) -> NewRunner:
        """Raise `BrokenVersion` if the version has nothing that could be spoken to."""
        launcher, classic = self.launcher(recipe), classic or ClassicSheep()
        if recipe.mode is Mode.HTTP:
            return partial(HttpRunner, launcher, self.settings, recipe)
        if recipe.mode is Mode.TASK:
            return partial(TaskRunner, self.docker.containers, self.settings, self.holds, recipe)
        if recipe.mode is Mode.RUNNER and await launcher.has_runner(recipe.target):
            return partial(NativeRunner, launcher, recipe)
        if recipe.models_dir is not None:
            return partial(ClassicProcess, self.bare(recipe.models_dir).run, classic, recipe)
        if recipe.mode is Mode.CLASSIC or self.settings().classic:
            return partial(ClassicContainer, self.docker.containers, classic, recipe)
        raise BrokenVersion(
            f"The image {recipe.target} has no runner in it. Make it from its folder with `shepherd build`, "
            "or give its model `mode: http` or `mode: task`."
        )

    async def start(self, runner: Runner, slot: Slot) -> None:
        await runner.start(slot, self.folders, self.tasks)
