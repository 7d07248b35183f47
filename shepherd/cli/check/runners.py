"""Starts runners as a node would, but with no node."""

import asyncio
import os
import secrets
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from shepherd.config.settings import Settings
from shepherd.images import Engine, open_images
from shepherd.jobs import Failure, FailureKind, Job
from shepherd.node.data_root import DataRoot
from shepherd.runner.bundle import copy_runner
from shepherd.sheep.launchers import BareLauncher, DockerLauncher, Environments, Guard
from shepherd.sheep.launchers.kubernetes import Cluster, KubernetesLauncher
from shepherd.sheep.logs import Log
from shepherd.sheep.runners import Outlets, Recipe, Runner, RunnerFolders, Runners
from shepherd.sheep.slots import Slot

_LAST_LINES = 8


async def open_runners(settings: Settings, stack: AsyncExitStack) -> Runners:
    """Under an id of their own, or a running node's containers would be taken for leftovers."""
    name, engine = f"check-{secrets.token_hex(8)}", Engine()
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
    stack.push_async_callback(engine.close)
    images = await stack.enter_async_context(open_images(engine, None))
    guard = await stack.enter_async_context(Guard.open(name))
    caches = DataRoot(settings.data_root).caches  # So that what a server downloads is downloaded once.

    await asyncio.to_thread(copy_runner, scratch / "runner")

    def bare(models_dir: Path) -> BareLauncher:
        return BareLauncher(
            models_dir, Environments(scratch), scratch / "runner", guard, settings.secret_variables
        )

    async def holds(job: Job) -> bool:
        return False

    return Runners(
        DockerLauncher(engine, images, name, guard, settings.registry),
        bare,
        partial(KubernetesLauncher, Cluster(), images, guard.own),
        RunnerFolders(guard, scratch, caches if _is_ours(settings.data_root) else scratch),
        lambda: settings,
        holds,
        await stack.enter_async_context(asyncio.TaskGroup()),
    )


def _is_ours(folder: Path) -> bool:
    with suppress(OSError):
        return folder.stat().st_uid == os.getuid()
    return False


@asynccontextmanager
async def started(runners: Runners, recipe: Recipe, slot: Slot) -> AsyncIterator[Runner]:
    new_runner = await runners.kind(recipe, None)
    runner = new_runner(Outlets(lambda event: None, lambda ticket: None, Log(), lambda: None))
    try:
        await runners.start(runner, slot)
        yield runner
    finally:
        await runner.stop()


async def settle(runner: Runner, step: str, allowed: float, show: Callable[[str], None]) -> None:
    """Wait until it is `ready`, or has a `failure`."""
    try:
        async with asyncio.timeout(allowed):
            while runner.ready is None and runner.failure is None:
                if runner.unready:
                    show(f"Trying {runner.recipe.target}. {runner.unready}")
                await asyncio.sleep(0.01)
    except TimeoutError:
        runner.give_up(FailureKind.LOAD, runner.overdue(step, allowed))


def with_log(failure: Failure) -> str:
    log = " | ".join((failure.traceback or "").strip().splitlines()[-_LAST_LINES:])
    return f"{failure.message}{log and f' Its log ends: {log}'}"
