"""What an operator can ask of a node: its models, its sheep, who has used them, its health, and a reload."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from shepherd import clock
from shepherd.catalog import Catalog
from shepherd.config.settings import Settings
from shepherd.documents import Document, timestamp
from shepherd.errors import Malformed
from shepherd.ledger import Alias, Ledger
from shepherd.ledger.usage import BY, Total
from shepherd.scheduling import SheepState, SheepView
from shepherd.service.node_calls import NodeCalls
from shepherd.service.store_mark import BEHIND, StoreMark
from shepherd.sheep.dispatch.reports import Report
from shepherd.sheep.logs import LineFinder

__all__ = ["BY", "ModelStatus", "Operations", "SheepStatus"]

_LOOKUPS_AT_ONCE = 8
_USUAL_SPAN, _MOST_ROWS = 7 * 86400.0, 20_000
"""Of a question about usage."""


@dataclass(frozen=True)
class ModelStatus:
    name: str
    versions: list[str]
    aliases: dict[str, Alias]
    queued: int


@dataclass(frozen=True)
class SheepStatus:
    view: SheepView
    """Its id is the sheep's own, without the node."""
    node: str
    pool: str
    gpus: tuple[str, ...]
    loads: int


@dataclass(frozen=True)
class Operations:
    ledger: Ledger
    catalog: Catalog
    node_calls: NodeCalls
    settings: Callable[[], Settings]
    check: Callable[[], Awaitable[None]]
    """Raises `Unavailable`, naming every part that is down."""
    reload: Callable[[], Awaitable[list[str]]]
    """Applies the config file again, and names the changed settings that need a restart."""
    mark: StoreMark

    def warnings(self) -> list[str]:
        """What needs an operator, though jobs run."""
        return [BEHIND] if self.mark.behind else []

    async def models(self) -> list[ModelStatus]:
        names = await self.catalog.models()
        versions: list[list[str]] = []
        for start in range(0, len(names), _LOOKUPS_AT_ONCE):
            versions += await asyncio.gather(
                *map(self.catalog.versions, names[start : start + _LOOKUPS_AT_ONCE])
            )
        queued, aliases = self.ledger.queued(), defaultdict[str, dict[str, Alias]](dict)
        for (model, name), alias in self.ledger.aliases.current.items():
            aliases[model][name] = alias
        return [
            ModelStatus(name, found, aliases[name], queued[name])
            for name, found in zip(names, versions, strict=True)
            if found or queued[name] or aliases[name]
        ]

    def sheep(self) -> list[SheepStatus]:
        return [self._status(sheep) for sheep in self.node_calls.sheep()]

    async def drain(self, name: str, draining: bool) -> SheepStatus:
        sheep = self.node_calls.find(name)
        state = await self.node_calls.ask(sheep.slot.node, "drain", sheep.slot.id, draining)
        view = replace(sheep.view, state=SheepState(state.decode() or SheepState.DRAINING))
        return self._status(replace(sheep, view=view))

    async def sheep_log(self, name: str, tail: int | None) -> bytes:
        sheep = self.node_calls.find(name)
        log = await self.node_calls.ask(sheep.slot.node, "sheep_log", sheep.slot.id)
        return log if tail is None else log[LineFinder(tail).look(log) or 0 :]

    async def usage(
        self,
        since: float | None,
        until: float | None,
        by: Sequence[str],
        owner: str | None,
        model: str | None,
    ) -> list[Document]:
        until = clock.now() if until is None else until
        since = until - _USUAL_SPAN if since is None else since
        totals = await self.ledger.usage(since, until, by, owner, model, _MOST_ROWS + 1)
        if len(totals) > _MOST_ROWS:
            raise Malformed(
                f"That is more than {_MOST_ROWS:,} rows. Shorten the span, or divide it `by` less."
            )
        return [_usage_document(total) for total in totals]

    def _status(self, sheep: Report) -> SheepStatus:
        slot = sheep.slot
        node = slot.node or self.node_calls.node
        return SheepStatus(replace(sheep.view, id=slot.id), node, slot.pool.name, slot.gpus, sheep.loads)


def _usage_document(total: Total) -> Document:
    fields = total._asdict() | {"sheep_seconds": round(total.sheep_seconds, 6)}
    times = {name: timestamp(fields.pop(name)) for name in ("day", "hour")}
    return {name: time for name, time in times.items() if time} | fields
