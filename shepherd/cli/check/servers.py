"""Tries the HTTP servers that are entries of the config, with the runner that a node would use."""

import shutil
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from shepherd.cli.check.findings import Finding
from shepherd.cli.check.runners import open_runners, settle, started, with_log
from shepherd.config.settings import ModelSettings, Settings
from shepherd.errors import ShepherdError
from shepherd.jobs import Failure, Pin, Target
from shepherd.sheep.runners import Recipe, Runners
from shepherd.sheep.slots import Slot


async def entries(
    settings: Settings,
    flock: list[Slot],
    start: bool | None,
    show: Callable[[str], None],
    *,
    beside_node: bool,
) -> list[Finding]:
    """One after another, as they may need the same memory. Only for sheep on this machine."""
    fitting, findings = [], []
    for name, versions in settings.models.entries.items():
        for version, model in versions.items():
            target, refusals = Target(name, version), [slot.refusal(model, Pin()) for slot in flock]
            able = [slot for slot, refusal in zip(flock, refusals, strict=True) if not refusal]
            if here := [slot for slot in able if not slot.pool.pods]:
                fitting.append((target, model, here[0].sides(model)[0]))
            elif settings.pools and not able:
                cause = refusals[0] if flock else "its pools have no sheep"
                findings.append(Finding("servers", "warning", f"This node cannot run {target}: {cause}."))
    if not fitting:
        return findings
    async with AsyncExitStack() as stack:
        trial = _Trial(await open_runners(settings, stack), start, beside_node, show)
        findings += [await trial.entry(*each) for each in fitting]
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
            absent = http.image and not await self.runners.docker.containers.engine.image_id(http.image)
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
        return Finding("servers", "failed", f"{target}: {with_log(failure)}")

    async def _load(self, recipe: Recipe, slot: Slot, allowed: float) -> tuple[Failure | None, float]:
        async with started(self.runners, recipe, slot) as runner:
            await settle(runner, "load", allowed, self.show)
            return runner.failure, time.monotonic()


def _program(word: str, folder: Path, model: ModelSettings) -> str | None:
    return shutil.which(folder / word if "/" in word else word, path=model.env.get("PATH"))
