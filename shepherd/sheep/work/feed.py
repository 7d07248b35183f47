"""Stages claimed jobs side by side, and sends them to the runner in the order of their claims."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from shepherd.errors import BrokenVersion, NotFound
from shepherd.jobs import FailureKind, Job
from shepherd.runner.protocol import Order, Run
from shepherd.sheep.files import IN_MESSAGE, Staging
from shepherd.sheep.retry import retrying
from shepherd.sheep.runners import Runner

_tickets = itertools.count(1)


@dataclass(slots=True, eq=False)
class Held:
    """A job in a sheep's window."""

    job: Job
    ticket: int
    inputs: dict[str, bytes | None] | None = None
    """None until it is staged."""
    staging: asyncio.Task[None] | None = None
    on_disk: bool = False
    started_at: float | None = None
    disowned: bool = False
    """It was cancelled while it waited here."""
    settled: bool = False
    """It timed out or was cancelled. The runner is still at it, but that no longer counts."""
    verdict: Job | None = None
    """The same, for a task. It is settled like this once its container has stopped, with what that leaves."""


class Feed:
    def __init__(
        self,
        runner: Runner,
        max_batch: int,
        staging: Staging,
        tasks: asyncio.TaskGroup,
        lost: Callable[[Held, NotFound], None],
    ) -> None:
        self.held: dict[int, Held] = {}
        """By ticket: every job from its claim until it leaves the runner."""
        self._runner = runner
        self._staging = staging
        self._tasks = tasks
        self._lost = lost
        self._unsent: deque[Held] = deque()
        self._disk = asyncio.Semaphore(max(2 * max_batch, 8))
        self._sending: asyncio.Handle | None = None

    @property
    def sent(self) -> int:
        return len(self.held) - len(self._unsent)

    def add(self, job: Job) -> None:
        held = Held(job, next(_tickets))
        self.held[held.ticket] = held
        self._unsent.append(held)
        inputs = {file.name: file.data for file in job.inputs}
        if None in inputs.values():
            held.staging = self._tasks.create_task(self._stage(held))
        else:
            held.inputs = inputs
            self._send_soon()

    def remove(self, held: Held) -> None:
        del self.held[held.ticket]
        if held.on_disk:
            self._disk.release()

    def take_unsent(self) -> list[Held]:
        unsent = list(self._unsent)
        self._unsent.clear()
        for held in unsent:
            if held.staging is not None:
                held.staging.cancel()
        return unsent

    async def _stage(self, held: Held) -> None:
        job = held.job
        try:
            if sum(file.size for file in job.inputs) <= IN_MESSAGE:
                held.inputs = await retrying(partial(self._staging.fetch, job))
            else:
                held.on_disk = await self._disk.acquire()
                folder = self._runner.work / str(held.ticket)
                held.inputs = await retrying(partial(self._staging.place, job, folder))
        except BrokenVersion as error:
            self._runner.give_up(FailureKind.CRASH, str(error))
        except NotFound as error:
            self._unsent.remove(held)
            self._lost(held, error)
        self._send_soon()

    def _send_soon(self) -> None:
        """All that becomes ready in one pass of the event loop shares a message."""
        if self._sending is None:
            self._sending = asyncio.get_running_loop().call_soon(self._send)

    def _send(self) -> None:
        self._sending = None
        orders = []
        while self._unsent and (inputs := self._unsent[0].inputs) is not None:
            held = self._unsent.popleft()
            job = held.job
            orders.append(Order(held.ticket, job.id, job.attempts, job.params, job.alone, inputs))
        if orders:
            self._runner.send(Run(orders))
