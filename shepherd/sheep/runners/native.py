"""A runner of Shepherd's own: a process or container at the other end of a link."""

import asyncio
from dataclasses import replace

from shepherd.jobs import Failure, FailureKind
from shepherd.runner import protocol
from shepherd.runner.protocol import (
    Answers,
    Broken,
    Cancel,
    Emitted,
    Hello,
    Message,
    Order,
    Progress,
    ProtocolError,
    Ready,
    Recall,
    Recalled,
    Run,
    Secrets,
    Sleep,
    Stop,
    Wake,
)
from shepherd.sheep.events import Capacity, Held
from shepherd.sheep.launchers import Launcher, LaunchSpec, Process
from shepherd.sheep.runners.link import Link, OutputSplitter, RemoteLink
from shepherd.sheep.runners.runner import TO_TERMINATE, Outlets, Recipe, Runner

_TO_ASK = 2.0


class NativeRunner(Runner):
    parks = True
    _link: Link | RemoteLink | None = None
    _process: Process | None = None
    _exit: asyncio.Task[None] | None = None

    def __init__(self, launcher: Launcher, recipe: Recipe, outlets: Outlets) -> None:
        super().__init__(recipe, outlets)
        self._launcher = launcher

    def submit(self, jobs: list[Held]) -> None:
        assert self._link is not None
        orders = []
        for held in jobs:
            job, inflate = held.job, held.job.options.inflate or 0
            orders.append(
                Order(held.ticket, job.id, job.attempts, job.params, job.crowd == 1, held.inputs, inflate)
            )
        self._link.send(Run(orders))

    def cancel(self, ticket: int) -> None:
        self._send(Cancel(ticket))

    def recall(self) -> None:
        self._send(Recall())

    def set_awake(self, awake: bool) -> None:
        self.ready = None
        self._send(Wake() if awake else Sleep())

    def _send(self, message: Message) -> None:
        if self._link is not None:
            self._link.send(message)

    async def _launch(self, spec: LaunchSpec) -> None:
        output = OutputSplitter(self._transcript.write, self._started)
        self._link = Link(spec.link, output, self._received)
        if self._secrets:
            spec = replace(spec, env={**spec.env, protocol.HAS_SECRETS: "1"})
        self._process = await self._launcher.start(spec)
        self._note_remote(self._process)
        if self.remote:
            self._link.close()
            self._link = RemoteLink(self.remote, output, self._received)
        self._exit = self._tasks.create_task(self._watch(self._process, self._link))

    async def _end(self) -> None:
        """Ask, terminate, kill."""
        try:
            if self._exit is not None and self.ready is not None and self.failure is None:
                self.failure = Failure(FailureKind.CRASH, "The runner was stopped.")
                self._send(Stop())
                await asyncio.wait([self._exit], timeout=_TO_ASK)
        finally:
            if self._process is not None and self._exit is not None:
                self._exit.cancel()
                await self._process.stop(TO_TERMINATE)
            if self._link is not None:
                self._link.close()

    async def _watch(self, process: Process, link: Link | RemoteLink) -> None:
        ending = await process.wait()
        link.read()
        self._transcript.write(ending.output.encode(errors="replace"))
        self._exited(ending, loaded=self.ready is not None)

    def _received(self, message: Message | ProtocolError) -> None:
        if isinstance(message, Answers):
            self._answered(message)
        elif isinstance(message, Emitted) and (live := self._live(message.ticket)):
            live.emitted.add(message.data)
        elif isinstance(message, Progress) and (live := self._live(message.ticket)):
            live.progress = message.fraction
        elif isinstance(message, Recalled):
            self._report(message)
        elif isinstance(message, Ready) and message.protocol > protocol.VERSION:
            self.give_up(FailureKind.LOAD, "The image was built by a newer Shepherd. Upgrade this node.")
        elif isinstance(message, Hello):
            self._send(Secrets(self._secrets))
            self._secrets = {}
        elif isinstance(message, Ready) and self._secrets:
            self.give_up(FailureKind.LOAD, "The image's runner did not ask for its secrets. Build it again.")
        elif isinstance(message, Ready):
            self.ready, lanes = message, message.max_in_flight
            self.capacity = Capacity(1 if lanes > 1 else message.max_batch, lanes, queues=lanes == 1)
            self._changed()
        elif isinstance(message, Broken):
            self._transcript.write(message.traceback.encode())
            self.give_up(FailureKind.CRASH if self.ready else FailureKind.LOAD, message.message)
        elif isinstance(message, ProtocolError):
            self.give_up(FailureKind.CRASH, f"The runner sent a message that cannot be read ({message}).")
