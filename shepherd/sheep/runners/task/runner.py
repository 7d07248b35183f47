"""Runs each job in a fresh container, and takes what that leaves."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from shepherd.errors import BrokenVersion, Unavailable
from shepherd.jobs import ContainerReport, FailureKind
from shepherd.runner.protocol import Answer, Fault, Order, clean
from shepherd.sheep.files import remove
from shepherd.sheep.launchers import DockerLauncher, Exit, Launcher, LaunchSpec
from shepherd.sheep.launchers.container import Container
from shepherd.sheep.launchers.foreign import follow_output, write_secrets
from shepherd.sheep.retry import retrying
from shepherd.sheep.runners.ownership import clear_leftovers, hand_back
from shepherd.sheep.runners.serial import SerialRunner
from shepherd.sheep.runners.task.artifacts import Artifacts
from shepherd.sheep.runners.task.endings import exit_code, fault_of, fault_of_start
from shepherd.sheep.runners.task.files import collect, fill
from shepherd.sheep.runners.task.options import container_options, process_options
from shepherd.sheep.runners.task.usage import Meter
from shepherd.sheep.work.deadlines import TO_HEED_CANCEL
from shepherd.sheep.workdir import Workdir

T = TypeVar("T")

_GRAPHS_EVERY = 0.25
_TO_MEASURE, _TO_READ_THE_REST, _TO_HAND_BACK = 2.0, 60.0, 300.0
_TO_LEAVE = 2.0
_OUTAGE_PAUSE = 1.0


class TaskRunner(SerialRunner):
    runs_tasks = True
    secrets_are_files = True
    _container: Container | None = None
    _image: dict[str, Any] | None = None
    _ticket: int | None = None

    async def _open(self, launcher: Launcher, spec: LaunchSpec, tasks: asyncio.TaskGroup) -> None:
        assert isinstance(launcher, DockerLauncher)  # No bare sheep is given a task.
        self._docker, self._spec = launcher, spec
        self._called_off = asyncio.Event()
        self._image = image = await launcher.image(spec.target)
        self._image_id: str = image["Id"]
        self._process = process_options(spec, self.recipe.task, image["Config"])
        await clear_leftovers(launcher, spec, self._image_id)

    def _cancel(self, ticket: int) -> None:
        if ticket == self._ticket:
            self._called_off.set()

    async def _close(self) -> None:
        await self._remove_container()
        if self._image is not None:
            with suppress(Unavailable):  # Then the node's next run clears them.
                await hand_back(self._docker, self._spec, self._image["Id"], self.work)

    async def _run(self, order: Order, folder: Path) -> Answer:
        self._ticket = order.ticket
        self._called_off.clear()
        self._started([order.ticket])
        self._forget_last_words()
        workdir = Workdir(self.work / f"task-{order.ticket}")
        try:
            answer = await self._attempt(order, folder, workdir)
        except (BrokenVersion, Unavailable, OSError) as error:
            answer = Answer(order.ticket, fault_of_start(error))
        workdir.closed = True
        await self._remove_container()
        await remove(workdir.path)
        if answer.fault and answer.fault.kind == "outage":
            # Its sheep waits that out, with the job in the queue.
            await asyncio.sleep(_OUTAGE_PAUSE)
            self.give_up(FailureKind.CRASH, answer.fault.message)
        return answer

    async def _attempt(self, order: Order, folder: Path, workdir: Workdir) -> Answer:
        if self.listener is None or self._called_off.is_set():
            return Answer(order.ticket)
        terms = self.listener.task_began(order.ticket, workdir)
        await self._read_secrets()
        await asyncio.to_thread(fill, workdir, folder, order.params)
        secrets = await asyncio.to_thread(write_secrets, self._secrets, self._spec.link / "secrets")
        options = container_options(self._spec, self.recipe.task, order, workdir.path, secrets)
        container = self._container = await self._docker.run(
            self._spec, self._image_id, options | self._process
        )

        ending = await self._watch(order.ticket, container, workdir)
        # Now, because the engine copies an archive out with the container's mounts in place.
        await asyncio.to_thread(write_secrets, {}, self._spec.link / "secrets")
        if ending is None:
            raise Unavailable("Docker does not say that its container has stopped.")
        fault = None
        if not self._called_off.is_set():
            fault = await fault_of(ending, self._docker.engine, container.name, self.recipe.memory)
            if fault is None:
                artifacts = Artifacts(self._docker, container.name, self._image_id, self._note)
                keeping = artifacts.keep(self.recipe.task.archive, terms, workdir, folder)
                fault = await self._unless_called_off(keeping)
        await self._remove_container()
        return await self._collect(order.ticket, folder, workdir, fault)

    async def _watch(self, ticket: int, container: Container, workdir: Workdir) -> Exit | None:
        engine, meter = self._docker.engine, Meter(container.name)
        if self.listener:
            self.listener.task_runs()

        async def measure() -> None:
            with suppress(Unavailable):
                await engine.call(meter.run)

        async with asyncio.TaskGroup() as watching:
            measuring = watching.create_task(measure())
            reading = watching.create_task(follow_output(engine, container.name, self._printed))
            plotting = watching.create_task(_keep_reading_graphs(workdir))
            ending = await self._unless_called_off(container.wait()) or await container.halt(TO_HEED_CANCEL)
            if ending is not None:
                await asyncio.wait([measuring], timeout=_TO_MEASURE)
                if self.listener:
                    report = ContainerReport(exit_code(ending), ending.out_of_memory, *meter.usage)
                    self.listener.task_ended(ticket, report)
                await asyncio.wait([reading], timeout=_TO_READ_THE_REST)
            for task in (measuring, reading, plotting):
                task.cancel()
        if self._mask:
            self._show(self._mask.flush())
        return ending

    async def _collect(self, ticket: int, folder: Path, workdir: Workdir, fault: Fault | None) -> Answer:
        with suppress(TimeoutError):
            async with asyncio.timeout(_TO_HAND_BACK):
                await retrying(partial(hand_back, self._docker, self._spec, self._image_id, workdir.path))
        notes: list[str] = []
        has_loss, last_words = False, clean(self._log.end())
        try:
            has_loss = await asyncio.to_thread(collect, workdir, folder, notes)
        except OSError as error:
            fault = fault or Fault("model", f"The outputs cannot be taken: {error}", "")
        for note in notes:
            self._note(note)
        fault = fault and fault._replace(traceback=last_words)
        return Answer(ticket, fault, "application/json" if has_loss else None)

    async def _unless_called_off(self, work: Coroutine[Any, Any, T]) -> T | None:
        working, called_off = asyncio.ensure_future(work), asyncio.ensure_future(self._called_off.wait())
        try:
            await asyncio.wait([working, called_off], return_when=asyncio.FIRST_COMPLETED)
            return working.result() if working.done() else None
        finally:
            working.cancel()
            called_off.cancel()
            await asyncio.wait([working, called_off])

    async def _remove_container(self) -> None:
        if self._container is not None:
            await self._container.stop(_TO_LEAVE)
            self._container = None

    def _note(self, line: str) -> None:
        fresh_line = "" if self._log.end(1) in ("", "\n") else "\n"
        self._printed(f"{fresh_line}[shepherd] {line}\n".encode(errors="replace"))


async def _keep_reading_graphs(workdir: Workdir) -> None:
    """A good file has to be seen while it is there, whether or not anyone is looking."""
    while True:
        began = time.monotonic()
        await asyncio.to_thread(workdir.read_graphs)
        await asyncio.sleep(max(_GRAPHS_EVERY, 20 * (time.monotonic() - began)))
