"""The folder in which a node keeps everything. One node has it at a time."""

import fcntl
import logging
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from shepherd.config.settings import S3Settings
from shepherd.errors import ConfigError
from shepherd.runner.bundle import copy_runner
from shepherd.sheep.folders import remove_tree
from shepherd.sheep.launchers.guard import is_guarded

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DataRoot:
    path: Path

    @property
    def ledger(self) -> Path:
        return self.path / "ledger.db"

    @property
    def files(self) -> Path:
        return self.path / "files"

    @property
    def caches(self) -> Path:
        return self.path / "cache"

    @property
    def environments(self) -> Path:
        return self.path / "environments"

    @property
    def known_tags(self) -> Path:
        return self.path / "tags.json"

    @property
    def known_folders(self) -> Path:
        return self.path / "folders.json"

    @property
    def pulls(self) -> Path:
        return self.path / "pulled-images"

    @property
    def scratch(self) -> Path:
        """Emptied at every start. It is on the same disk as `files`, so that outputs can be renamed there."""
        return self.path / "scratch"

    @property
    def runner(self) -> Path:
        return self.path / "runner"

    @property
    def reserve(self) -> Path:
        return self.path / "reserve"

    @property
    def _ledger_home(self) -> Path:
        """Says where this node has had a ledger."""
        return self.path / "ledger-home"

    @contextmanager
    def lock(self) -> Iterator[TextIO]:
        """Keep every node off the folder. This blocks."""
        with self._explained():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = (self.path / "node-id").open("a+")
        with file:
            with self._explained():
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield file

    @contextmanager
    def claim(self, database: str | None) -> Iterator[str]:
        """Lock the folder, make it ready, and give the node's id. This blocks."""
        with self.lock() as file:
            with self._explained():
                node_id = self._identify(file, database)
                for folder in (self.scratch, self.runner):
                    remove_tree(folder)
                    folder.mkdir(exist_ok=True)
                copy_runner(self.runner, bytecode=True)
            yield node_id
            remove_tree(self.scratch)

    def note_ledger(self, database: str | None) -> None:
        """This blocks."""
        with self._explained():
            if self._noted_home() != _home(database):
                self._ledger_home.write_text(f"{_home(database)}\n")

    def loss(self, database: str | None) -> str | None:
        """What to say if there turns out to be no ledger. None if the node has never had one there."""
        traces = [self._ledger_home] if self._noted_home() == _home(database) else []
        if not database and any(re.fullmatch("[0-9a-f]{16}", path.name) for path in self.files.glob("*")):
            traces.append(self.files)
        if not traces:
            return None
        what = "The database has no ledger" if database else f"{self.ledger} is missing or empty"
        return (
            f"{what}, but this node has had one. A new one would forget all jobs and deployments. "
            "Put it back, or run `shepherd restore BACKUP`. "
            f"To start afresh, move {' and '.join(map(str, traces))} away."
        )

    def store_name(self, s3: S3Settings | None) -> str:
        """Where the jobs' files are, for a message."""
        return f"the bucket `{s3.bucket}`" if s3 else str(self.files)

    def _noted_home(self) -> str | None:
        return self._ledger_home.read_text().strip() if self._ledger_home.exists() else None

    def _identify(self, file: TextIO, database: str | None) -> str:
        """A node ends whatever runs under its id. So a copy of a data root must not keep the original's."""
        file.seek(0)
        node_id, inode = file.read().strip(), str(os.fstat(file.fileno()).st_ino)
        record = self.path / "node-inode"
        recorded = record.read_text().strip() if record.exists() else ""
        if node_id and not recorded and any(self.caches.glob("*")) and not self.ledger.exists():
            self.note_ledger(database)  # Models have run here, under a release that kept no such note.
        if not node_id:
            self._check_unused()
        elif (recorded != inode) if recorded else is_guarded(node_id):
            logger.info("The data root %s is a copy, so its node takes a new id.", self.path)
            node_id = ""
        if not node_id:
            file.truncate(0)
            print(node_id := secrets.token_hex(8), file=file, flush=True)
        if recorded != inode:
            record.write_text(f"{inode}\n")
        return node_id

    def _check_unused(self) -> None:
        """A folder that no node has had may hold someone's own things, under the names that a node clears."""
        if (self.runner / "shepherd").is_dir():
            return
        for folder in (self.scratch, self.runner, self.environments):
            if any(folder.glob("*")):
                raise ConfigError(
                    f"{folder} is not Shepherd's, and a node would empty it. "
                    "Move it away, or give `data_root` a folder of its own."
                )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BlockingIOError:
            raise ConfigError(
                f"Another node is running on {self.path}. Stop it, or choose another `data_root`."
            ) from None
        except OSError as error:
            raise ConfigError(f"The data root {self.path} cannot be used: {error.strerror}.") from error


def _home(database: str | None) -> str:
    """A URL's password comes before its `@`, or in its query."""
    return database.rpartition("@")[2].partition("?")[0] if database else "ledger.db"
