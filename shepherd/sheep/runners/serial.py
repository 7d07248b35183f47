"""What tasks and classic runners share: they know nothing of windows, so their jobs wait here."""

import asyncio
import time
from abc import abstractmethod
from collections import deque
from functools import partial
from pathlib import Path

from shepherd.runner.protocol import VERSION, Answer, Answers, Cancel, Message, Order, Ready, Recall, Run
from shepherd.sheep.launchers import Launcher, LaunchSpec
from shepherd.sheep.retry import retrying
from shepherd.sheep.runners.runner import Runner


class SerialRunner(Runner):
    """Speaks the runner's side of the protocol, one job at a time."""

    _work: asyncio.Task[None] | None = None

    def send(self, message: Message) -> None:
        if isinstance(message, Run):
            self._waiting.extend(message.orders)
            self._arrived.set()
        elif isinstance(message, Recall):  # The sender is not ready for an answer before it has asked.
            asyncio.get_running_loop().call_soon(self._recalled, [order.ticket for order in self._waiting])
            self._waiting.clear()
        elif isinstance(message, Cancel):
            self._cancel(message.ticket)

    @abstractmethod
    async def _open(self, launcher: Launcher, spec: LaunchSpec, tasks: asyncio.TaskGroup) -> None:
        """Return when jobs can be run."""

    @abstractmethod
    async def _run(self, order: Order, folder: Path) -> Answer:
        """Call `_started`, and run the job. `folder` has its `inputs/`, and an empty `outputs/`."""

    @abstractmethod
    def _cancel(self, ticket: int) -> None:
        """Have `_run` return soon, if that can be done. If not, the whole runner is stopped."""

    @abstractmethod
    async def _close(self) -> None:
        """Leave nothing running, however far `_open` has come."""

    async def _launch(self, launcher: Launcher, spec: LaunchSpec, tasks: asyncio.TaskGroup) -> None:
        self._waiting = deque[Order]()
        self._arrived = asyncio.Event()
        await self._open(launcher, spec, tasks)
        self._work = tasks.create_task(self._keep_working())
        self.ready = Ready(VERSION, max_batch=1, can_sleep=False)

    async def _end(self) -> None:
        try:
            if self._work is not None:
                self._work.cancel()
                await asyncio.wait([self._work])
        finally:
            await self._close()

    async def _keep_working(self) -> None:
        while await self._arrived.wait():
            self._arrived.clear()
            while self._waiting:
                order, began = self._waiting.popleft(), time.monotonic()
                folder = self.work / str(order.ticket)
                await retrying(partial(asyncio.to_thread, _lay_out, order, folder))
                answer = await self._run(order, folder)
                self._answered(Answers(time.monotonic() - began, [answer._replace(folder=True)]))

    def _recalled(self, tickets: list[int]) -> None:
        if self.listener:
            self.listener.recalled(tickets)


def _lay_out(order: Order, folder: Path) -> None:
    for name in ("inputs", "outputs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, data in order.inputs.items():
        if data is not None:
            (folder / "inputs" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "inputs" / name).write_bytes(data)
