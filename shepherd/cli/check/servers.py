"""Tries the HTTP servers that are entries of the config, with the runner that a node would use."""

import asyncio
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shepherd.cli.check.findings import Finding
from shepherd.config.settings import ModelSettings, Settings
from shepherd.errors import ShepherdError
from shepherd.images import Engine, open_images
from shepherd.images.named import local_id
from shepherd.jobs import Failure, FailureKind, Job, Pin, Target
from shepherd.node.data_root import DataRoot
from shepherd.sheep.launchers import BareLauncher, DockerLauncher, Environments, Guard
from shepherd.sheep.launchers.kubernetes import Cluster, KubernetesLauncher
from shepherd.sheep.logs import Log
from shepherd.sheep.runners import Outlets, Recipe, RunnerFolders, Runners
from shepherd.sheep.slots import Slot

_LAST_LINES = 8


async def entries(
    settings: Settings,
    flock: list[Slot],
    start: bool | None,
    show: Callable[[str], None],
    *,
    beside_node: bool,
) -> list[Finding]:
    """One after another, as they may need the same memory. Only for sheep on this machine."""
    fitting = [
        (Target(name, version), model, slots[0].sides(model)[0])
        for name, versions in settings.models.entries.items()
        for version, model in versions.items()
        if (slots := [slot for slot in flock if not slot.pool.pods and not slot.refusal(model, Pin())])
    ]
    if not fitting:
        return []
    async with AsyncExitStack() as stack:
        trial = _Trial(await _runners(settings, stack), start, beside_node, show)
        findings = [await trial.entry(*each) for each in fitting]
    return findings + [finding for target, model, _ in fitting if (finding := _exposure(target, model))]


def _exposure(target: Target, model: ModelSettings) -> Finding | None:
    assert model.http is not None
    told = " ".join([*(model.http.command or ()), *model.env.values()])
    if not model.http.is_process or any(host in told for host in ("{host}", "127.0.0.1", "localhost")):
        return None
    detail = f"{target} is not told where to listen, and other machines may reach it. Pass it `{{host}}`."
    return Finding("servers", "warning", detail)


@dataclass(frozen=True)
class _Trial:
    runners: Runners
    start: bool | None
    """None where that is quick and can harm nothing."""
    beside_node: bool
    show: Callable[[str], None]

    async def entry(self, target: Target, model: ModelSettings, slot: Slot) -> Finding:
        http = model.http
        assert http is not None
        self.show(f"Trying {target}")
        if http.command and http.is_process and not _program(http.command[0], http.folder, model):
            advice = "Install it, or give its whole path in `command`, which no shell runs."
            return Finding(
                "servers", "failed", f"{target}: there is no program `{http.command[0]}`. {advice}"
            )
        try:
            absent = http.image and not await local_id(self.runners.docker.containers.engine, http.image)
            if absent and not self.start:
                advice = "A node pulls it when it is first needed, and `--start` now."
                return Finding("servers", "warning", f"{target}: Docker has no {http.image} yet. {advice}")
            if not self.start and (self.start is False or slot.gpus or self.beside_node):
                found = http.image or "its program"
                return Finding("servers", "ok", f"{target} has {found}. `--start` tries it on {slot.id}.")
            recipe = Recipe.of(target, "", model, slot)
            await self.runners.prepare(recipe, lambda line: self.show(f"Pulling {target}: {line}"))
            began = time.monotonic()
            failure, ready_at = await self._load(recipe, slot, model.load_timeout)
        except ShepherdError as error:
            return Finding("servers", "failed", f"{target}: {error}")
        if failure is None:
            return Finding("servers", "ok", f"{target} gets ready on {slot.id} in {ready_at - began:.1f} s.")
        log = " | ".join((failure.traceback or "").strip().splitlines()[-_LAST_LINES:])
        return Finding("servers", "failed", f"{target}: {failure.message}{log and f' Its log ends: {log}'}")

    async def _load(self, recipe: Recipe, slot: Slot, allowed: float) -> tuple[Failure | None, float]:
        settled = asyncio.Event()
        new_runner = await self.runners.kind(recipe, None)
        runner = new_runner(Outlets(lambda event: None, lambda ticket: None, Log(), settled.set))
        try:
            await self.runners.start(runner, slot)
            with suppress(TimeoutError):
                async with asyncio.timeout(allowed):
                    while not settled.is_set():
                        if runner.unready:
                            self.show(f"Trying {recipe.target}. {runner.unready}")
                        await asyncio.sleep(0.05)
            if not settled.is_set():
                runner.give_up(FailureKind.LOAD, runner.overdue("load", allowed))
            return runner.failure, time.monotonic()
        finally:
            await runner.stop()


async def _runners(settings: Settings, stack: AsyncExitStack) -> Runners:
    """Under an id of their own, or a running node's containers would be taken for leftovers."""
    name, engine = f"check-{secrets.token_hex(8)}", Engine()
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
    stack.push_async_callback(engine.close)
    images = await stack.enter_async_context(open_images(engine, None))
    guard = await stack.enter_async_context(Guard.open(name))
    caches = DataRoot(settings.data_root).caches  # So that what a server downloads is downloaded once.

    def bare(models_dir: Path) -> BareLauncher:
        return BareLauncher(models_dir, Environments(scratch), scratch, guard, settings.secret_variables)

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


def _program(word: str, folder: Path, model: ModelSettings) -> str | None:
    return shutil.which(folder / word if "/" in word else word, path=model.env.get("PATH"))
