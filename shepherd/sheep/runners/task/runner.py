"""Runs each job in a fresh container, and takes what that leaves."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from docker.types import Mount

from shepherd.config.settings import Settings, TaskSettings
from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images.names import RUNNER_FOLDER
from shepherd.jobs import ContainerReport, FailureKind, Job
from shepherd.runner.protocol import Answer, Answers, Fault
from shepherd.sheep.events import Capacity, Disowned, Held, Timed
from shepherd.sheep.folders import remove
from shepherd.sheep.launchers import Containers, Exit, LaunchSpec
from shepherd.sheep.launchers.container import Container
from shepherd.sheep.launchers.container_options import bind, common_options, write_secrets
from shepherd.sheep.launchers.container_output import follow_output
from shepherd.sheep.live import Live
from shepherd.sheep.retry import retrying
from shepherd.sheep.runners.ownership import clear_leftovers, hand_back
from shepherd.sheep.runners.runner import TO_TERMINATE, Outlets, Recipe, Runner
from shepherd.sheep.runners.task.artifacts import Artifacts
from shepherd.sheep.runners.task.endings import exit_code, fault_of, fault_of_disk, fault_of_start
from shepherd.sheep.runners.task.files import collect, fill
from shepherd.sheep.runners.task.usage import Meter
from shepherd.sheep.session import TO_STOP
from shepherd.sheep.workdir import Workdir

T = TypeVar("T")

_GRAPHS_EVERY = 0.25
_TO_MEASURE, _TO_READ_THE_REST, _TO_HAND_BACK = 2.0, 60.0, 300.0
_OUTAGE_PAUSE = 1.0


class TaskRunner(Runner):
    capacity = Capacity(winds_down=True, goes_bad=False)
    secrets_are_files = True
    _container: Container | None = None
    _image_id = ""

    def __init__(
        self,
        containers: Containers,
        settings: Callable[[], Settings],
        holds: Callable[[Job], Awaitable[bool]],
        recipe: Recipe,
        outlets: Outlets,
    ) -> None:
        super().__init__(recipe, outlets)
        self._containers = containers
        self._settings = settings
        self._holds = holds
        self._cancelled = asyncio.Event()

    def submit(self, jobs: list[Held]) -> None:
        self._cancelled.clear()
        self._spawn(self._run(jobs[0]))

    def cancel(self, ticket: int) -> None:
        self._cancelled.set()

    async def _launch(self, spec: LaunchSpec) -> None:
        self._spec = spec
        image = await self._containers.image(spec.target)
        self._image_id = image["Id"]
        self._process = _process_options(spec, self.recipe.task, image["Config"])
        await clear_leftovers(self._containers, spec, self._image_id)
        self._say_ready()

    async def _end(self) -> None:
        await self._remove_container()
        if self._image_id:
            with suppress(Unavailable):  # Then the node's next run clears them.
                await hand_back(self._containers, self._spec, self._image_id, self.work)

    async def _run(self, held: Held) -> None:
        """Only the container's run is timed: neither the start of that, nor an archive or a snapshot."""
        began, folder = time.monotonic(), await self._lay_out(held)
        self._started([[held.ticket]])
        self._report(Timed(held.ticket, runs=False))
        workdir = Workdir(self.work / f"task-{held.ticket}")
        try:
            answer = await self._attempt(held, folder, workdir)
        except (BrokenVersion, Unavailable, OSError) as error:
            answer = Answer(held.ticket, fault_of_start(error))
        workdir.closed = True
        await self._remove_container()
        await remove(workdir.path)
        if answer.fault and answer.fault.kind == "outage":
            # Its sheep waits that out, with the job in the queue.
            await asyncio.sleep(_OUTAGE_PAUSE)
            self.give_up(FailureKind.CRASH, answer.fault.message)
        self._answered(Answers(time.monotonic() - began, [answer._replace(folder=True)]))

    async def _attempt(self, held: Held, folder: Path, workdir: Workdir) -> Answer:
        ticket, job = held.ticket, held.job
        if self._cancelled.is_set() or (live := self._live(ticket)) is None:
            return Answer(ticket)
        live.workdir = workdir
        await self._read_secrets()
        await asyncio.to_thread(fill, workdir, folder, job.params)
        secrets = await asyncio.to_thread(write_secrets, self._secrets, self._spec.link / "secrets")
        mounts = [bind(workdir.path, self.recipe.task.workdir), *secrets]
        options = _task_options(self._spec, self.recipe.task, job, mounts)
        container = self._container = await self._containers.run(
            self._spec, self._image_id, options | self._process
        )

        ending = await self._watch(ticket, container, live, workdir)
        # Now, because the engine copies an archive out with the container's mounts in place.
        await asyncio.to_thread(write_secrets, {}, self._spec.link / "secrets")
        if ending is None:
            raise Unavailable("Docker does not say that its container has stopped.")
        fault = None
        if not self._cancelled.is_set():
            fault = await fault_of(ending, self._containers.engine, container.name, self.recipe.memory)
            fault = await asyncio.to_thread(fault_of_disk, workdir.path, fault) or fault
            if fault is None:
                artifacts = Artifacts(
                    self._containers,
                    container.name,
                    self._image_id,
                    self._transcript.note,
                    partial(self._is_ours, job),
                )
                limit = self._settings().limits.output_size
                keeping = artifacts.keep(
                    self.recipe.task.archive, job.options.snapshot, limit, workdir, folder
                )
                fault = await self._unless_cancelled(keeping)
        await self._remove_container()
        return await self._collect(ticket, folder, workdir, fault)

    async def _is_ours(self, job: Job) -> bool:
        if not (ours := await self._holds(job)):
            self._report(Disowned(job.token))  # Now, so that a cancelled job still gets its log and outputs.
        return ours

    async def _watch(self, ticket: int, container: Container, live: Live, workdir: Workdir) -> Exit | None:
        engine, meter = self._containers.engine, Meter(container.name)
        self._report(Timed(ticket, runs=True))

        async def measure() -> None:
            with suppress(Unavailable):
                await engine.call(meter.run)

        async with asyncio.TaskGroup() as watching:
            measuring = watching.create_task(measure())
            reading = watching.create_task(follow_output(engine, container.name, self._transcript.write))
            plotting = watching.create_task(_keep_reading_graphs(workdir))
            ending = await self._unless_cancelled(container.wait()) or await container.halt(TO_STOP)
            self._report(Timed(ticket, runs=False))
            if ending is not None:
                await asyncio.wait([measuring], timeout=_TO_MEASURE)
                live.container = ContainerReport(exit_code(ending), ending.out_of_memory, *meter.usage)
                await asyncio.wait([reading], timeout=_TO_READ_THE_REST)
            for task in (measuring, reading, plotting):
                task.cancel()
        self._transcript.flush()
        return ending

    async def _collect(self, ticket: int, folder: Path, workdir: Workdir, fault: Fault | None) -> Answer:
        with suppress(TimeoutError):
            async with asyncio.timeout(_TO_HAND_BACK):
                await retrying(partial(hand_back, self._containers, self._spec, self._image_id, workdir.path))
        notes: list[str] = []
        has_loss, last_words = False, self._transcript.last_words()
        try:
            if fault is None or fault.kind != "disk":
                has_loss = await asyncio.to_thread(collect, workdir, folder, notes)
        except OSError as error:
            fault = fault or Fault("model", f"The outputs cannot be taken: {error}", "")
        for note in notes:
            self._transcript.note(note)
        fault = fault and fault._replace(traceback=last_words)
        return Answer(ticket, fault, "application/json" if has_loss else None)

    async def _unless_cancelled(self, work: Coroutine[Any, Any, T]) -> T | None:
        working, cancelled = asyncio.ensure_future(work), asyncio.ensure_future(self._cancelled.wait())
        try:
            await asyncio.wait([working, cancelled], return_when=asyncio.FIRST_COMPLETED)
            return working.result() if working.done() else None
        finally:
            working.cancel()
            cancelled.cancel()
            await asyncio.wait([working, cancelled])

    async def _remove_container(self) -> None:
        if self._container is not None:
            await self._container.stop(TO_TERMINATE)
            self._container = None


async def _keep_reading_graphs(workdir: Workdir) -> None:
    """A good file has to be seen while it is there, whether or not anyone is looking."""
    while True:
        began = time.monotonic()
        await asyncio.to_thread(workdir.read_graphs)
        await asyncio.sleep(max(_GRAPHS_EVERY, 20 * (time.monotonic() - began)))


def _process_options(spec: LaunchSpec, task: TaskSettings, image: Mapping[str, Any]) -> dict[str, Any]:
    """What runs, and where. `image` is the image's `Config`."""
    starts_runner = (image.get("Entrypoint") or [None])[-1] == RUNNER_FOLDER
    if task.command is None:
        if starts_runner or not (image.get("Entrypoint") or image.get("Cmd")):
            raise BrokenVersion(f"{spec.target} has no task of its own to run. Give its model a `command`.")
        return {}
    return {
        "entrypoint" if starts_runner else "command": list(task.command),
        "working_dir": image.get("WorkingDir") or task.workdir,
    }


def _task_options(spec: LaunchSpec, task: TaskSettings, job: Job, mounts: list[Mount]) -> dict[str, Any]:
    variables = {
        "SHEPHERD_JOB": job.id,
        "SHEPHERD_ATTEMPT": str(job.attempts),
        "SHEPHERD_WORKDIR": task.workdir,
    }
    options = common_options(spec, mounts, {**spec.env, **variables})
    options["labels"]["shepherd.job"] = job.id
    if task.privileged:
        options["security_opt"] = []
    elif "SYS_ADMIN" in task.capabilities:
        # Docker's AppArmor profile forbids every mount, which is what FUSE wants that capability for.
        options["security_opt"].append("apparmor=unconfined")
    return options | {
        "runtime": task.runtime,
        "privileged": task.privileged,
        "cap_add": list(task.capabilities),
        "devices": list(task.devices),
    }
