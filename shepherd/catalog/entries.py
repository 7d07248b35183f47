"""Versions that are entries of the config: HTTP servers with a `command` or an `image`.

Like a folder, an entry is not pinned: when its settings change, or its image in the engine, it is edited.
"""

import hashlib
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from shepherd.catalog.recent import Recent
from shepherd.config.servers import HttpSettings
from shepherd.config.settings import Mode, ModelRules, ModelSettings
from shepherd.errors import Unavailable
from shepherd.jobs import Target


class Entry(NamedTuple):
    http: HttpSettings
    settings_hash: str


class Entries:
    def __init__(self, image_id: Callable[[str], Awaitable[str | None]], changed: Callable[[], None]) -> None:
        self.by_model: Mapping[str, Mapping[str, Entry]] = {}
        self._elsewhere: Mapping[str, HttpSettings] = {}
        self._images = Recent[str](image_id, changed)
        self._changed = changed

    def use(self, rules: ModelRules) -> None:
        self.by_model = {
            model: {version: _entry(settings) for version, settings in versions.items()}
            for model, versions in rules.entries.items()
        }

    def hear(self, elsewhere: Mapping[str, HttpSettings]) -> None:
        """The other nodes' entries, by `NAME:VERSION`."""
        if elsewhere != self._elsewhere:
            self._elsewhere = elsewhere
            self._changed()

    def completed(self, target: Target, settings: ModelSettings) -> ModelSettings:
        """A node takes jobs for another's entry as that one would, with no word of it in its own config."""
        far = None if self.get(target) else self._elsewhere.get(str(target))
        return settings if far is None else replace(settings, mode=Mode.HTTP, http=far)

    def get(self, target: Target) -> Entry | None:
        versions = self.by_model.get(target.model)
        return versions.get(target.version) if versions else None

    def is_elsewhere(self, target: Target) -> bool:
        return bool(self._elsewhere) and str(target) in self._elsewhere

    def named(self) -> dict[str, HttpSettings]:
        """By `NAME:VERSION`."""
        return {
            f"{model}:{version}": entry.http
            for model, versions in self.by_model.items()
            for version, entry in versions.items()
        }

    async def look(self, entry: Entry, *, renew: bool) -> None:
        """While Docker is down, the image is taken to be what it last was."""
        if entry.http.image:
            with suppress(Unavailable):
                await self._images.get(entry.http.image, renew=renew)

    def has_looked_at(self, entry: Entry) -> bool:
        return entry.http.image is None or entry.http.image in self._images

    def revision(self, entry: Entry) -> str:
        image = entry.http.image and self._images.last(entry.http.image)
        return _hash(entry.settings_hash + image) if image else entry.settings_hash


def _entry(settings: ModelSettings) -> Entry:
    assert settings.http is not None
    http = replace(settings.http, folder=Path())
    made_of = (http, sorted(settings.env.items()), sorted(settings.secrets.items()), settings.mounts)
    return Entry(settings.http, _hash(repr(made_of)))


def _hash(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"
