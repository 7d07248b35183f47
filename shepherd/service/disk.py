"""Says what takes space, and frees what nothing needs."""

import asyncio
import logging
import shutil
from collections import Counter
from dataclasses import dataclass, field

from shepherd import clock
from shepherd.config.settings import Settings
from shepherd.documents import Document
from shepherd.errors import Conflict
from shepherd.ledger import Ledger
from shepherd.service.downloads import Download, Downloads
from shepherd.service.groups import Groups
from shepherd.service.retention import Retention
from shepherd.service.store_mark import StoreMark

logger = logging.getLogger(__name__)

KINDS = ("ledger", "jobs", "batch_files", "group", "environment", "cache", "image")


@dataclass(frozen=True)
class Disk:
    ledger: Ledger
    retention: Retention
    groups: Groups
    downloads: Downloads
    mark: StoreMark
    settings: Settings
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def report(self) -> Document:
        """The jobs are all nodes'; the rest is this one's."""
        async with self._turn:
            downloads, notes = await self.downloads.survey()
            entries = [_entry("ledger", "", await self.ledger.own_size()), *await self._jobs(None)]
            if size := await self.ledger.batch_files.size():
                entries.append(_entry("batch_files", "", size))
        space = await asyncio.to_thread(shutil.disk_usage, self.settings.data_root)
        return {
            "node": self.settings.node,
            "data_root": str(self.settings.data_root),
            "free": space.free,
            "total": space.total,
            "entries": entries + [_of_download(each) for each in downloads],
            "notes": notes,
        }

    async def prune(self, older_than: float | None, model: str | None, dry_run: bool) -> Document:
        """Jobs go only with `older_than`: that nobody wants them is for a person to say."""
        async with self._turn:
            freed, (downloads, notes) = list[Document](), await self.downloads.survey()
            for each in downloads:
                if each.needed_by is None and model in (None, each.model):
                    try:
                        if not dry_run:
                            await each.remove()
                            logger.info("Removed the %s %s, as asked.", each.kind, each.name)
                        freed.append(_of_download(each))
                    except (Conflict, OSError) as error:
                        notes.append(f"The {each.kind} {each.name} stays. {error}")
            if older_than is not None and not await self.mark.allows_deleting():
                notes.append("No job is deleted while a backup is taken, or the ledger is behind its store.")
            elif older_than is not None:
                freed += await self._prune_jobs(older_than, model, dry_run)
                freed += await self._prune_groups(older_than, model, dry_run)
        return {"dry_run": dry_run, "freed": freed, "notes": notes}

    async def _jobs(self, before: float | None) -> list[Document]:
        counts, sizes = Counter[str](), Counter[str]()
        async for page in self.ledger.sizes(before):
            for model, count, size in page:
                counts[model] += count
                sizes[model] += size
        return [_entry("jobs", model, size, counts[model]) for model, size in sizes.most_common()]

    async def _prune_jobs(self, age: float, model: str | None, dry_run: bool) -> list[Document]:
        before = clock.now() - age
        entries = {each["name"]: each for each in await self._jobs(before) if model in (None, each["name"])}
        if not dry_run:
            counts = Counter[str]()
            for version in await self.ledger.all_versions():
                if version[0] in entries:  # Only as many as were measured, however long that has taken.
                    counts[version[0]] += await self.retention.remove_jobs(clock.now() - before, version)
            return [entries[name] | {"jobs": count} for name, count in counts.items() if count]
        return list(entries.values())

    async def _prune_groups(self, age: float, model: str | None, dry_run: bool) -> list[Document]:
        entries = []
        async for group in self.ledger.groups.ended_before(clock.now() - age):
            is_chosen = model is None or {target.model for target in group.targets} == {model}
            if is_chosen and (dry_run or await self.retention.remove_group(group, age)):
                entries.append(_entry("group", group.id, None, group.made))
                if not dry_run:
                    await self.groups.purged(group)
        return entries


def _entry(kind: str, name: str, size: int | None, jobs: int | None = None) -> Document:
    return {"kind": kind, "name": name, "bytes": size, "jobs": jobs, "needed_by": None, "prunable": False}


def _of_download(download: Download) -> Document:
    needs = {"needed_by": download.needed_by, "prunable": download.needed_by is None}
    return _entry(download.kind, download.name, download.size) | needs
