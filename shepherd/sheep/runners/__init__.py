"""The kinds of runner: Shepherd's own, task containers, and classic runners."""

from shepherd.config.settings import Mode
from shepherd.errors import BrokenVersion
from shepherd.sheep.launchers import Launcher
from shepherd.sheep.runners.classic import ClassicContainer, ClassicProcess
from shepherd.sheep.runners.native import NativeRunner
from shepherd.sheep.runners.runner import Grounds, Recipe, Runner
from shepherd.sheep.runners.task import TaskRunner

__all__ = ["Grounds", "Recipe", "Runner", "runner_kind"]


async def runner_kind(recipe: Recipe, launcher: Launcher, *, classic_config: bool) -> type[Runner]:
    """Raise `BrokenVersion` if the version has nothing that could be spoken to."""
    if recipe.mode is Mode.TASK:
        return TaskRunner
    if recipe.mode is Mode.RUNNER and await launcher.has_runner(recipe.target):
        return NativeRunner
    if recipe.models_dir is not None:
        return ClassicProcess
    if recipe.mode is Mode.CLASSIC or classic_config:
        return ClassicContainer
    raise BrokenVersion(
        f"The image {recipe.target} has no runner in it. Make it from its folder with `shepherd build`, "
        "or give its model `mode: task`."
    )
