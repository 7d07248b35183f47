"""What only the node that has a sheep can do for it. Asked of this node, or relayed to the other."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from shepherd.errors import NotFound, Unavailable
from shepherd.jobs import Job, State
from shepherd.ledger import Ledger
from shepherd.names import quoted
from shepherd.sheep.dispatch.reports import Report
from shepherd.sheep.flock import Flock

_AT_ONCE, _TO_GET_A_TURN = 4, 30.0
"""Of questions to one node about its jobs, whose answers are large."""


class NodeCalls:
    def __init__(self, node: str, ledger: Ledger, flock: Flock) -> None:
        self.node = node
        self._flock = flock
        self._answers: dict[str, Callable[..., Awaitable[bytes]]] = {
            "sheep_log": self._log,
            "drain": self._drain,
        }
        self._ledger = ledger
        self._turns = defaultdict[str | None, asyncio.Semaphore](lambda: asyncio.Semaphore(_AT_ONCE))
        ledger.cluster.relay.answer_with(self._answer)

    def register(self, name: str, answer: Callable[..., Awaitable[bytes]]) -> None:
        """Its arguments are JSON values, and it raises nothing."""
        self._answers[name] = answer

    def sheep(self) -> list[Report]:
        return sorted(
            [*self._flock.own_sheep(), *self._flock.peers.live()], key=lambda sheep: sheep.slot.node
        )

    def find(self, name: str) -> Report:
        """`NODE.ID` names any sheep. A plain id is this node's, or else the only one that has it."""
        everyone = self.sheep()
        for wanted in (name, f"{self.node}.{name}"):
            for sheep in everyone:
                if wanted == f"{sheep.slot.node or self.node}.{sheep.slot.id}":
                    return sheep
        if len(found := [sheep for sheep in everyone if sheep.slot.id == name]) == 1:
            return found[0]
        known = ", ".join(sheep.slot.name for sheep in everyone) or "none"
        raise NotFound(f"There is no sheep {quoted(name)}; there are {known}.", code="unknown_sheep")

    def is_here(self, node: str | None) -> bool:
        return not self._ledger.shared or node in (None, "", self.node)

    async def ask(self, node: str | None, name: str, *arguments: Any) -> bytes:
        if self.is_here(node):
            return await self._answer([name, *arguments])
        return await self._ledger.cluster.relay.ask(node or "", name, *arguments)

    async def ask_about(self, job: Job, name: str, *arguments: Any) -> bytes:
        """Ask the node that has the job's run, by its token. Empty if the ledger has all that there is."""
        if job.state is State.RUNNING:
            return await self._ask_in_turn(job.node, name, job.token, *arguments)
        if self.may_have_run(job):
            with suppress(Unavailable):
                return await self._ask_in_turn(job.node, name, job.token, *arguments)
        return b""

    def may_have_run(self, job: Job) -> bool:
        """Whether a final job's node may still hold what it has said."""
        return _may_be_winding_down(job) and (self.is_here(job.node) or self._is_alive(job.node))

    async def _ask_in_turn(self, node: str | None, *question: Any) -> bytes:
        if self.is_here(node):
            return await self.ask(node, *question)
        try:
            async with asyncio.timeout(_TO_GET_A_TURN), self._turns[node]:
                return await self.ask(node, *question)
        except TimeoutError:
            raise Unavailable(f"The node {node} has too many questions to answer.") from None

    def _is_alive(self, node: str | None) -> bool:
        return any(sheep.slot.node == node for sheep in self._flock.peers.live())

    async def _answer(self, question: list[Any]) -> bytes:
        """A node of a later version may ask what this one does not know."""
        answer = self._answers.get(question[0])
        return await answer(*question[1:]) if answer else b""

    async def _log(self, name: str) -> bytes:
        return sheep.log.content() if (sheep := self._flock.sheep.get(name)) else b""

    async def _drain(self, name: str, draining: bool) -> bytes:
        if (sheep := self._flock.sheep.get(name)) is None:
            return b""
        self._flock.drain(sheep, draining)
        return sheep.view().state.encode()


def _may_be_winding_down(job: Job) -> bool:
    """What a cancelled job leaves follows its state into the ledger: for a large task, minutes later."""
    stored = job.outputs or job.records or job.log or job.container
    return job.state is State.CANCELLED and job.token is not None and not stored
