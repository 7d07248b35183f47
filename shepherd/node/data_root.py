"""The folder in which a node keeps everything. One node has it at a time."""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shepherd.errors import ConfigError
from shepherd.runner.bundle import copy_runner
from shepherd.sheep.files import remove_tree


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
    def scratch(self) -> Path:
        """Emptied at every start. It is on the same disk as `files`, so that outputs can be renamed there."""
        return self.path / "scratch"

    @property
    def runner(self) -> Path:
        return self.path / "runner"

    @contextmanager
    def claim(self) -> Iterator[str]:
        """Lock the folder, make it ready, and give the node's id. This blocks."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self.path / "node-id").open("a+")
        except OSError as error:
            raise self._unusable(error) from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock.seek(0)
                if not (node_id := lock.read().strip()):
                    print(node_id := secrets.token_hex(8), file=lock, flush=True)
                for folder in (self.scratch, self.runner):
                    remove_tree(folder)
                    folder.mkdir(exist_ok=True)
                copy_runner(self.runner)
            except BlockingIOError:
                raise ConfigError(
                    f"Another node is running on {self.path}. Stop it, or choose another `data_root`."
                ) from None
            except OSError as error:
                raise self._unusable(error) from error
            yield node_id
            remove_tree(self.scratch)

    def _unusable(self, error: OSError) -> ConfigError:
        return ConfigError(f"The data root {self.path} cannot be used: {error.strerror}.")
