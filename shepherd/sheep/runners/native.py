"""A runner of Shepherd's own: a process or container at the other end of a link."""

import asyncio
from dataclasses import replace

from shepherd.jobs import Failure, FailureKind
from shepherd.runner import protocol
from shepherd.runner.protocol import (
    Answers,
    Broken,
    Emitted,
    Hello,
    Message,
    Progress,
    ProtocolError,
    Ready,
    Recalled,
    Secrets,
    Stop,
)
from shepherd.sheep.launchers import Launcher, LaunchSpec, Process
from shepherd.sheep.runners.link import Link, OutputSplitter
from shepherd.sheep.runners.runner import Runner

_TO_ASK, _TO_TERMINATE = 2.0, 2.0


class NativeRunner(Runner):
    parks = True
    _link: Link | None = None
    _process: Process | None = None
    _exit: asyncio.Task[None] | None = None

    def send(self, message: Message) -> None:
        if self._link is not None:
            self._link.send(message)

    async def _launch(self, launcher: Launcher, spec: LaunchSpec, tasks: asyncio.TaskGroup) -> None:
        self._link = Link(spec.link, OutputSplitter(self._printed, self._started), self._received)
        if self._secrets:
            spec = replace(spec, env={**spec.env, protocol.HAS_SECRETS: "1"})
        self._process = await launcher.start(spec)
        self._exit = tasks.create_task(self._watch(self._process, self._link))

    async def _end(self) -> None:
        """Ask, terminate, kill."""
        try:
            if self._exit is not None and self.ready is not None and self.failure is None:
                self.failure = Failure(FailureKind.CRASH, "The runner was stopped.")
                self.send(Stop())
                await asyncio.wait([self._exit], timeout=_TO_ASK)
        finally:
            if self._process is not None and self._exit is not None:
                self._exit.cancel()
                await self._process.stop(_TO_TERMINATE)
            if self._link is not None:
                self._link.close()

    async def _watch(self, process: Process, link: Link) -> None:
        ending = await process.wait()
        link.read()
        self._printed(ending.output.encode(errors="replace"))
        self._exited(ending, loaded=self.ready is not None)

    def _received(self, message: Message | ProtocolError) -> None:
        if isinstance(message, Answers):
            self._answered(message)
        elif isinstance(message, Progress | Emitted) and self.listener:
            self.listener.reported(message)
        elif isinstance(message, Recalled) and self.listener:
            self.listener.recalled(message.tickets)
        elif isinstance(message, Ready) and message.protocol > protocol.VERSION:
            self.give_up(FailureKind.LOAD, "The image was built by a newer Shepherd. Upgrade this node.")
        elif isinstance(message, Hello):
            self.send(Secrets(self._secrets))
            self._secrets = {}
        elif isinstance(message, Ready) and self._secrets:
            self.give_up(FailureKind.LOAD, "The image's runner did not ask for its secrets. Build it again.")
        elif isinstance(message, Ready):
            self.ready = message
            self._changed()
        elif isinstance(message, Broken):
            self._printed(message.traceback.encode())
            self.give_up(FailureKind.CRASH if self.ready else FailureKind.LOAD, message.message)
        elif isinstance(message, ProtocolError):
            self.give_up(FailureKind.CRASH, f"The runner sent a message that cannot be read ({message}).")
