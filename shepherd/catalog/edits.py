"""Tells a person's edits of a version's folder from what its model writes there itself."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_ALWAYS_EDITS = frozenset(map(Path, ("model.py", "requirements.txt", "config.yaml")))
_LOADS_IN_A_ROW = 3
"""A file that changes during this many is the model's work, though it was there before the first."""


class Edits:
    """One folder's history. Its revision is a hash of the sources as they were at the last edit."""

    def __init__(self) -> None:
        self._revision: str | None = None
        self._seen: Mapping[Path, bytes] = {}
        self._unused: set[Path] = set()
        """Files that are newer than the last load. A job may have written them."""
        self._own: set[Path] = set()
        self._loads = 0
        self._has_run = False
        self._changed_in_load: set[Path] = set()
        self._streaks = Counter[Path]()

    def revision(self, sources: Mapping[Path, bytes]) -> str:
        """Take note of a new look at the folder."""
        if self._revision is None:
            self._revision = self._hash(sources)
        elif sources != self._seen:
            changed = {name for name, _ in sources.items() ^ self._seen.items()}
            edits = [name for name in changed if self._note_change(name)]
            self._own.intersection_update(sources)
            self._unused.intersection_update(sources)
            if edits:
                self._revision = self._hash(sources)
        self._seen = sources
        return self._revision

    @contextmanager
    def loading(self) -> Iterator[None]:
        """The folder must be looked at just before the block, and at its end."""
        self._loads += 1
        self._has_run = True
        self._unused.clear()
        try:
            yield
        finally:
            self._loads -= 1
            if not self._loads:
                self._streaks = Counter({name: self._streaks[name] + 1 for name in self._changed_in_load})
                self._changed_in_load = set()

    def _note_change(self, name: Path) -> bool:
        """Say whether it is an edit."""
        if name in _ALWAYS_EDITS or not self._has_run:
            return True
        if self._loads:
            self._changed_in_load.add(name)
            if name not in self._seen or self._streaks[name] + 1 >= _LOADS_IN_A_ROW:
                self._own.add(name)
            return name not in self._own
        if name not in self._seen or name in self._unused:
            self._unused.add(name)
            return False
        self._own.discard(name)
        self._streaks.pop(name, None)
        return True

    def _hash(self, sources: Mapping[Path, bytes]) -> str:
        digest = hashlib.sha256()
        for name in sorted(sources.keys() - self._own):
            digest.update(os.fsencode(name) + b"\0" + sources[name])
        return f"sha256:{digest.hexdigest()}"
