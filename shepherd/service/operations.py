"""What an operator can ask of a node: its models, its sheep, its health, and a reload."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from shepherd.catalog import Catalog
from shepherd.errors import Unavailable
from shepherd.ledger import Alias, Ledger
from shepherd.scheduling import SheepView
from shepherd.service.submission import Submissions
from shepherd.sheep.flock import Flock
from shepherd.sheep.sheep import Sheep
from shepherd.storage import Store

_TO_CHECK = 9.0
_LOOKUPS_AT_ONCE = 8


@dataclass(frozen=True)
class ModelStatus:
    name: str
    versions: list[str]
    aliases: dict[str, Alias]
    queued: int


@dataclass(frozen=True)
class SheepStatus:
    view: SheepView
    node: str
    pool: str
    gpus: tuple[str, ...]
    loads: int


@dataclass(frozen=True)
class Operations:
    node: str
    ledger: Ledger
    store: Store
    catalog: Catalog
    flock: Flock
    submissions: Submissions
    check_engine: Callable[[], Awaitable[None]]
    reload: Callable[[], Awaitable[list[str]]]
    """Applies the config file again, and names the changed settings that need a restart."""

    async def models(self) -> list[ModelStatus]:
        names = await self.catalog.models()
        versions: list[list[str]] = []
        for start in range(0, len(names), _LOOKUPS_AT_ONCE):
            versions += await asyncio.gather(
                *map(self.catalog.versions, names[start : start + _LOOKUPS_AT_ONCE])
            )
        queued = Counter[str]()
        for line in self.ledger.backlog:
            queued[line.target.model] += line.queued
        return [
            ModelStatus(name, found, self.aliases(name), queued[name])
            for name, found in zip(names, versions, strict=True)
            if found or queued[name] or self.aliases(name)
        ]

    def aliases(self, model: str) -> dict[str, Alias]:
        return {name: alias for (owner, name), alias in self.ledger.aliases.current.items() if owner == model}

    def sheep(self) -> list[SheepStatus]:
        return [self._status(sheep) for sheep in self.flock.sheep.values()]

    def drain(self, name: str, draining: bool) -> SheepStatus:
        sheep = self.flock.find(name)
        self.flock.drain(sheep, draining)
        return self._status(sheep)

    def sheep_log(self, name: str) -> bytes:
        return self.flock.find(name).log.content()

    async def check(self) -> None:
        """Raise `Unavailable`, naming every part that is down."""
        if self.submissions.refusal:
            raise Unavailable(self.submissions.refusal, code="stopping")
        checks: dict[str, Callable[[], Awaitable[None]]] = {
            "The ledger": self.ledger.check,
            "Storage": self.store.check,
        }
        if self.catalog.images is not None:
            checks |= {"The source of images": self.catalog.images.check, "Docker": self.check_engine}
        problems = await asyncio.gather(*(_problem(*item) for item in checks.items()))
        if any(problems):
            raise Unavailable(" ".join(dict.fromkeys(filter(None, problems))))

    def _status(self, sheep: Sheep) -> SheepStatus:
        return SheepStatus(sheep.view(), self.node, sheep.slot.pool.name, sheep.slot.gpus, sheep.loads)


async def _problem(part: str, check: Callable[[], Awaitable[None]]) -> str | None:
    try:
        await asyncio.wait_for(check(), _TO_CHECK)
    except TimeoutError:
        return f"{part} does not answer."
    except Unavailable as error:
        return str(error)
    return None
