"""The conversation with a classic runner: a DEALER to its ROUTER, and one job at a time."""

import asyncio
import os
import time
from abc import abstractmethod
from pathlib import Path

import zmq
import zmq.asyncio

from shepherd.config.settings import ClassicSheep, MiB
from shepherd.jobs import FailureKind
from shepherd.runner.protocol import Answer, Answers, Fault
from shepherd.sheep.events import Held
from shepherd.sheep.folders import open_to_all
from shepherd.sheep.launchers import LaunchSpec, Process
from shepherd.sheep.runners.classic.messages import input_message, read_answer
from shepherd.sheep.runners.runner import Outlets, Recipe, Runner

_LONGEST_MESSAGE = 64 * MiB


class ClassicRunner(Runner):
    """Its kinds start it, and pass on what it prints."""

    _root: Path
    """Holds the folder of the job in hand, under the job's id."""
    _socket: zmq.asyncio.Socket | None = None

    def __init__(self, sheep: ClassicSheep, recipe: Recipe, outlets: Outlets) -> None:
        super().__init__(recipe, outlets)
        self._sheep = sheep

    def submit(self, jobs: list[Held]) -> None:
        self._spawn(self._run(jobs[0]))

    def cancel(self, ticket: int) -> None:
        """The protocol has no word for it."""

    @abstractmethod
    async def _begin(self, spec: LaunchSpec) -> Process:
        """Start it."""

    @abstractmethod
    async def _address(self) -> str | None:
        """The HOST:PORT at which it is going to listen. None if it has ended already."""

    @abstractmethod
    def _root_inside(self) -> str:
        """What the runner calls `_root`."""

    @abstractmethod
    async def _catch_up(self) -> None:
        """Pass on what it has printed by now."""

    @abstractmethod
    async def _reclaim(self, job: Path) -> None:
        """Make what it has written the node's own."""

    @abstractmethod
    async def _finish(self) -> None:
        """Leave nothing running, however far `_begin` has come."""

    async def _launch(self, spec: LaunchSpec) -> None:
        """It sends no greeting, and Docker's proxy accepts before it listens. ZeroMQ's handshake tells."""
        self._root = spec.work / "jobs"
        await asyncio.to_thread(self._root.mkdir)
        await asyncio.to_thread(self._root.chmod, 0o755)
        self._process = await self._begin(spec)
        address = await self._address()
        self._socket = dealer = zmq.asyncio.Context.instance().socket(zmq.DEALER)
        dealer.linger, dealer.maxmsgsize, dealer.rcvhwm, dealer.reconnect_ivl = 0, _LONGEST_MESSAGE, 4, 50
        self._handshakes = dealer.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
        if address is not None:
            dealer.connect(f"tcp://{address}")

        async def greet() -> None:
            await self._handshakes.recv_multipart()
            dealer.disable_monitor()
            self._say_ready()

        self._spawn(greet())
        self._spawn(self._watch())

    async def _run(self, held: Held) -> None:
        assert self._socket is not None
        began, job_id = time.monotonic(), held.job.id
        folder, job = await self._lay_out(held), self._root / job_id
        self._started([[held.ticket]])
        try:
            await asyncio.to_thread(open_to_all, folder)
            await asyncio.to_thread(folder.rename, job)
            await self._socket.send(input_message(job_id, self._root_inside()))
            fault = await self._answer(self._socket, job_id)
            await self._catch_up()
            await self._reclaim(job)
            await asyncio.to_thread(_take_back, job, folder)
        except OSError as error:
            self.give_up(FailureKind.CRASH, f"The job's folder cannot be moved: {error.strerror}.")
        except ValueError as error:
            self.give_up(FailureKind.CRASH, f"The runner sent a message that cannot be read ({error}).")
        else:
            self._answered(Answers(time.monotonic() - began, [Answer(held.ticket, fault, folder=True)]))

    async def _end(self) -> None:
        try:
            if self._socket is not None:
                self._socket.disable_monitor()
                self._handshakes.close(0)
                self._socket.close()
        finally:
            await self._finish()

    async def _answer(self, dealer: zmq.asyncio.Socket, job_id: str) -> Fault | None:
        while True:
            answered, fault = read_answer((await dealer.recv_multipart())[-1])
            if answered == job_id:
                return fault
            await asyncio.sleep(0)  # With a backlog, receiving never yields.

    async def _watch(self) -> None:
        ending = await self._process.wait()
        await self._catch_up()
        self._exited(ending, loaded=self.ready is not None)


def _take_back(job: Path, folder: Path) -> None:
    if os.path.lexists(job):  # The model may have removed it.
        job.rename(folder)
