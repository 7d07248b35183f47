"""What only the node that has a sheep can do for it. Asked of this node, or relayed to the other."""

from dataclasses import dataclass
from typing import Any

from shepherd.errors import NotFound
from shepherd.jobs import quoted
from shepherd.ledger import Ledger
from shepherd.sheep.flock import Flock
from shepherd.sheep.reports import Report


@dataclass(frozen=True)
class Errands:
    node: str
    ledger: Ledger
    flock: Flock

    def sheep(self) -> list[Report]:
        return sorted([*self.flock.own_sheep(), *self.flock.peers.live()], key=lambda sheep: sheep.slot.node)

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

    async def ask(self, node: str | None, *question: Any) -> bytes:
        if not self.ledger.shared or node in (None, "", self.node):
            return self.answer(list(question))
        return await self.ledger.cluster.relay.ask(node or "", *question)

    def answer(self, question: list[Any]) -> bytes:
        sheep = self.flock.sheep.get(question[0])
        match question[1:]:
            case ["log"] if sheep:
                return sheep.log.content()
            case ["job_log", key] if sheep and key in sheep.results.logs:
                return sheep.results.logs[key].content()
            case ["drain", draining] if sheep:
                self.flock.drain(sheep, draining)
                return sheep.view().state.encode()
        return b""
