"""Tells a `models_dir` that is away, as an unmounted one is, from one that has no models."""

import json
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from shepherd.errors import Unavailable


class Presence:
    """Only a folder that has held something can be away. With a `record`, that is known after a restart."""

    def __init__(self, record: Path | None = None) -> None:
        self.outages: dict[Path, str] = {}
        """As of each folder's last check."""
        self._record = record
        self._known: dict[str, dict[str, Any]] = {}
        self._saving = threading.Lock()
        with suppress(OSError, ValueError):
            self._known = json.loads(record.read_text()) if record else {}

    def check(self, models_dir: Path) -> None:
        """Raise `Unavailable` if the folder is away. This blocks."""
        if cause := self._absence(models_dir):
            self.outages[models_dir] = f"The models folder {models_dir} is away: {cause}. Bring it back."
            raise Unavailable(self.outages[models_dir])
        self.outages.pop(models_dir, None)

    def versions(self, models_dir: Path, found: list[str]) -> list[str]:
        """Those just `found` there, unless it is away; then those that it last had. This blocks."""
        last: list[str] = self._known.get(str(models_dir), {}).get("versions", [])
        try:
            self.check(models_dir)
        except Unavailable:
            return last
        if found != last:
            self._remember(models_dir, versions=found)
        return found

    def _absence(self, models_dir: Path) -> str | None:
        known = self._known.get(str(models_dir), {}).get("inode")
        try:
            inode = models_dir.stat().st_ino
            with os.scandir(models_dir) as entries:
                empty = next(entries, None) is None
        except OSError as error:
            return None if known is None else error.strerror
        if empty and known not in (None, inode):
            return "an empty folder is in its place"
        if not empty and known != inode:
            self._remember(models_dir, inode=inode)
        return None

    def _remember(self, models_dir: Path, **facts: object) -> None:
        with self._saving, suppress(OSError):
            self._known[str(models_dir)] = self._known.get(str(models_dir), {}) | facts
            if self._record:
                (draft := self._record.with_suffix(".new")).write_text(json.dumps(self._known))
                draft.replace(self._record)
