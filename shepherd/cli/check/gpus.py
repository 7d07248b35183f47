"""Loads, parks, wakes and stops a small runner on each idle GPU, while the driver's figures are watched."""

import asyncio
import shutil
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shepherd.cli.check.findings import Finding, Verdict
from shepherd.cli.check.runners import open_runners, settle, started, with_log
from shepherd.config.settings import GiB, MiB, ModelSettings, Mount, Settings
from shepherd.errors import ShepherdError
from shepherd.images.names import MODEL_FOLDER, REQUIREMENTS, RUNNER_LABEL
from shepherd.jobs import Target
from shepherd.sheep.gpu_memory import AFTER_SLEEP, AFTER_STOP
from shepherd.sheep.gpu_meter import GpuMeter, Reading
from shepherd.sheep.launchers.host_paths import HostPaths
from shepherd.sheep.runners import Recipe, Runner, Runners
from shepherd.sheep.slots import Slot

_TARGET = Target("gpu-trial", "1")
_BYTES, _NOISE = 128 * MiB, 32 * MiB
"""What the runner puts on each GPU, and by how much a reading may be off."""
_TO_ANSWER, _FOR_A_STEP = 20.0, 60.0


async def trials(settings: Settings, flock: list[Slot], show: Callable[[str], None]) -> list[Finding]:
    """One at a time, so that no trial disturbs the times of another."""
    slots = {(slot.pool.name, slot.gpus): slot for slot in reversed(flock) if slot.gpus}
    findings = [
        Finding("GPU trial", "warning", f"{pool.name} is not tried, as its GPUs are in the cluster.")
        for pool in settings.pools
        if pool.pods and pool.pods.has_devices
    ]
    if not slots:
        advice = "A pool needs `gpus`, and the driver has to show them."
        return findings or [Finding("GPU trial", "failed", f"No sheep has a GPU. {advice}")]
    async with AsyncExitStack() as stack:
        runners = await open_runners(settings, stack)
        runners = replace(runners, folders=replace(runners.folders, caches=runners.folders.scratch))
        for slot in reversed(slots.values()):
            for side in slot.sides(ModelSettings()):
                name = f"{slot.id} as a {'process' if side.pool.models_dir else 'container'}"
                show(f"Trying {name}")
                try:
                    verdict, detail = await _Trial(runners, side).run()
                except ShepherdError as error:
                    verdict, detail = "failed", str(error)
                findings.append(Finding("GPU trial", verdict, f"{name}: {detail}"))
    return findings


@dataclass
class _Trial:
    runners: Runners
    slot: Slot
    meter: GpuMeter = field(default_factory=GpuMeter)

    async def run(self) -> tuple[Verdict, str]:
        if (recipe := await self._recipe()) is None:
            advice = "Make any one with `shepherd init` and `shepherd build`."
            return "warning", f"not tried, as Docker has no image with a runner in it. {advice}"
        empty = await self._read()
        if busy := [gpu for gpu, reading in empty.items() if _is_in_use(reading)]:
            return "warning", f"left alone, as {busy[0]} is in use. If a node has it, see `shepherd drain`."
        began = time.monotonic()
        async with started(self.runners, recipe, self.slot) as runner:
            loaded = await self._step(runner, "load", began)
            full = await self._await_change(empty, _BYTES, AFTER_SLEEP, "the load took")
            parked = await self._step(runner, "sleep", time.monotonic())
            await self._await_change(full, -_BYTES, AFTER_SLEEP, "parking freed")
            woke = await self._step(runner, "wake", time.monotonic())
            began = time.monotonic()
        await self._await_change(empty, 0, AFTER_STOP, "after the stop, there is still")
        steps = (
            f"loads on {', '.join(self.slot.gpus)} in {loaded:.2f} s; parks in {parked:.2f} s; "
            f"wakes with its data intact in {woke:.2f} s; stops in {time.monotonic() - began:.2f} s."
        )
        if any(reading.used is None for reading in empty.values()):
            return "warning", f"{steps} The driver does not say how much memory is in use."
        return "ok", f"{steps} Parking frees its {_BYTES // MiB} MiB, and the stop frees all."

    async def _recipe(self) -> Recipe | None:
        """A container is of any image that `shepherd build` has made, with the trial laid over its model."""
        models_dir = self.runners.folders.scratch / "models"
        folder = models_dir / _TARGET.model / _TARGET.version
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(__file__).with_name("gpu_model.py"), folder / "model.py")
        model = ModelSettings(env={"TRIAL_GPUS": ",".join(self.slot.gpus), "TRIAL_BYTES": str(_BYTES)})
        recipe = Recipe.of(_TARGET, "", model, self.slot)
        if recipe.models_dir:
            return replace(recipe, models_dir=models_dir)
        images, paths = await self.runners.docker.containers.engine.ask(
            lambda client: (client.api.images(filters={"label": RUNNER_LABEL}), HostPaths.discover(client))
        )
        if (image := _newest_built(images)) is None:
            return None
        mount = Mount(Path(paths.translate(str(folder))) if paths else folder, MODEL_FOLDER, read_only=True)
        return replace(recipe, target=Target(_TARGET.model, _TARGET.version, image), mounts=(mount,))

    async def _step(self, runner: Runner, step: str, began: float) -> float:
        if step != "load":
            runner.set_awake(step == "wake")
        await settle(runner, step, _FOR_A_STEP, lambda line: None)
        if runner.failure:
            raise ShepherdError(f"`{step}` failed: {with_log(runner.failure)}")
        return time.monotonic() - began

    async def _await_change(
        self, before: dict[str, Reading], wanted: int, patience: float, words: str
    ) -> dict[str, Reading]:
        """Until the use of each GPU has grown by `wanted` bytes or, if that is not above 0, fallen by it."""
        deadline = time.monotonic() + patience
        while True:
            now = await self._read()
            grown = {gpu: (now[gpu].used or 0) - (before[gpu].used or 0) for gpu in now}
            sign = 1 if wanted > 0 else -1
            gpu = min(grown, key=lambda gpu: sign * grown[gpu])
            if now[gpu].used is None or sign * (grown[gpu] - wanted) >= -_NOISE:
                return now
            if time.monotonic() > deadline:
                amount = f"{abs(grown[gpu]) // MiB} MiB on {gpu}, and not {abs(wanted) // MiB}"
                raise ShepherdError(f"{words} {amount}. If something else uses the GPU, try again later.")
            await asyncio.sleep(0.02)

    async def _read(self) -> dict[str, Reading]:
        readings = await self.meter.read(self.slot.gpus, _TO_ANSWER)
        if silent := [gpu for gpu in self.slot.gpus if gpu not in readings]:
            raise ShepherdError(f"the driver does not answer for GPU {silent[0]}.")
        return readings


def _is_in_use(reading: Reading) -> bool:
    """A container is not shown the host's processes, so memory counts too, beyond what a driver reserves."""
    return bool(reading.processes) or (reading.used or 0) > GiB + (reading.total or 0) // 100


def _newest_built(images: list[dict[str, Any]]) -> str | None:
    """What a build keeps of its requirements has the label too, and no runner yet."""
    built = [
        image
        for image in images
        if any(tag.rpartition(":")[0] not in (REQUIREMENTS, "<none>") for tag in image["RepoTags"] or ())
    ]
    return max(built, key=lambda image: image["Created"])["Id"] if built else None
