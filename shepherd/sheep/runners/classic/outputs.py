"""Makes a container's usual outputs the node's own by copying, which is far quicker than asking Docker."""

import os
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

from shepherd.config.settings import MiB
from shepherd.names import new_key

_LARGEST = 16 * MiB
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def copy_small_outputs(job: Path) -> None:
    """Only the plain files right in `outputs/`. The runner is still there, so no link is followed."""
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, parent := os.open(job, _FOLDER))
        stack.callback(os.close, outputs := os.open("outputs", _FOLDER, dir_fd=parent))
        for name in os.listdir(outputs):  # noqa: PTH208 - A path could be made to lead elsewhere.
            with suppress(OSError):
                _copy(name, outputs)


def _copy(name: str, folder: int) -> None:
    def opener(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=folder)

    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    if not stat.S_ISREG(status.st_mode) or status.st_uid == os.geteuid() or status.st_size > _LARGEST:
        return
    copy = f".{new_key()}"
    try:
        with open(name, "rb", opener=opener) as theirs, open(copy, "xb", opener=opener) as ours:
            ours.write(theirs.read(status.st_size) or b"")
        os.rename(copy, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(copy, dir_fd=folder)
