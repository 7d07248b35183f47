"""What each tag last stood for, kept on disk so that it outlasts both an outage and a restart."""

import asyncio
import json
import logging
import os
from pathlib import Path
from typing import NamedTuple

logger = logging.getLogger(__name__)

MOST = 10_000


class Known(NamedTuple):
    digest: str
    mirrored: str | None = None
    """The fallback's digest for the tag when this was learnt: empty for none, and None if it did not say."""

    def outranks(self, mirrored: str | None) -> bool:
        """Whether to believe this over the fallback. Only a copy made since can be the newer."""
        return mirrored is None or self.mirrored in (None, mirrored)


class KnownTags:
    def __init__(self, registry: str, path: Path | None) -> None:
        self._registry = registry
        self._path = path
        self._tags: dict[tuple[str, str], Known] = {}
        self._saving = asyncio.Lock()

    async def load(self) -> None:
        if self._path is None:
            return
        try:
            saved = json.loads(await asyncio.to_thread(self._path.read_bytes))
            if saved["registry"] == self._registry:
                self._tags = {(model, version): Known(*rest) for model, version, *rest in saved["tags"]}
        except FileNotFoundError:
            pass
        except (OSError, ValueError, LookupError, TypeError) as error:
            logger.warning("%s cannot be read, so tags are learnt afresh: %s", self._path, error)

    def names(self) -> list[tuple[str, str]]:
        return list(self._tags)

    def get(self, model: str, version: str) -> Known | None:
        return self._tags.get((model, version))

    async def set(self, model: str, version: str, known: Known | None) -> None:
        if known == self.get(model, version):
            return
        self._tags.pop((model, version), None)
        if known is not None:
            self._tags[model, version] = known
        if len(self._tags) > MOST:
            del self._tags[next(iter(self._tags))]
        if self._path is not None:
            async with self._saving:
                rows = [(*name, *known) for name, known in self._tags.items()]
                await asyncio.to_thread(_save, self._path, {"registry": self._registry, "tags": rows})


def _save(path: Path, document: object) -> None:
    draft = path.with_suffix(".part")
    try:
        with draft.open("w") as file:
            json.dump(document, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        logger.warning("%s cannot be written, so a restart will forget some tags: %s", path, error)
