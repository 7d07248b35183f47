"""Hands a folder to a runner, takes it back, and removes it.

A runner can change anything in its folder at any moment. So files are gathered in the node's own scratch
space, and cross over only by renames, which follow no link.
"""

import asyncio
import errno
import mimetypes
import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from shepherd.errors import BrokenVersion, Malformed
from shepherd.names import check_file_name

MOST_OUTPUTS = 100_000
DEEPEST = 100
NEARLY_FULL = 16 * 2**20
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_REMOVERS = ThreadPoolExecutor(4, thread_name_prefix="remove")
"""A big folder takes minutes, and the loop's own threads are on the path of every submission."""


async def remove(folder: Path) -> None:
    await asyncio.get_running_loop().run_in_executor(_REMOVERS, remove_tree, folder)


def remove_tree(folder: Path) -> None:
    """A model may leave folders that are read-only, or deeper than Python recurses. This blocks."""
    if folder.is_symlink():
        return folder.unlink()
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run([*command, "--", folder], stderr=subprocess.DEVNULL, timeout=600)


def open_to_all(folder: Path) -> None:
    """For a container, whose user may be anyone. What keeps others out is a folder above. This blocks."""
    for parent, _, names in os.walk(folder):
        Path(parent).chmod(0o777)
        for name in names:
            Path(parent, name).chmod(0o644)


def take_outputs(folder: Path, private: Path) -> dict[str, Path]:
    """Move a job's folder out of the runner's reach, and name its regular output files. This blocks."""
    taken = folder.rename(private / "job")
    found: dict[str, Path] = {}
    if not stat.S_ISDIR(taken.lstat().st_mode):
        return found
    for parent, subfolders, names, parent_fd in os.fwalk(taken, onerror=_raise):
        place = Path(parent).relative_to(taken)
        if not place.parts:
            subfolders[:] = [name for name in subfolders if name == "outputs"]
            continue
        if len(place.parts) > DEEPEST:
            raise Malformed(f"The folders are nested more than {DEEPEST} deep.")
        os.fchmod(parent_fd, 0o700)
        for name in names:
            path = private / str(len(found))
            os.rename(name, path, src_dir_fd=parent_fd)
            status = path.lstat()
            if not stat.S_ISREG(status.st_mode):
                path.unlink()
                continue
            if status.st_nlink > 1:  # The model could still change it by its other name.
                shutil.copyfile(path, private / "copy")
                (private / "copy").replace(path)
            path.chmod(0o644)
            found[check_file_name("/".join([*place.parts[1:], name]))] = path
            if len(found) > MOST_OUTPUTS:
                raise Malformed(f"There are more than {MOST_OUTPUTS} files. Put them in an archive.")
    return dict(sorted(found.items()))


def space_taken(folder: Path) -> int:
    """This blocks."""
    blocks = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                blocks += Path(parent, name).lstat().st_blocks
    return 512 * blocks


def is_shortage(error: Exception) -> bool:
    """The machine's fault, and not the model's."""
    return isinstance(error, OSError) and error.errno in _SHORTAGES


def hand_over(private: Path, folder: Path) -> None:
    try:
        private.rename(folder)
    except OSError as error:
        if is_shortage(error):
            raise
        raise BrokenVersion(f"The model has damaged its runner's work folder: {error.strerror}.") from error


def content_type(name: str) -> str:
    guess, encoding = _TYPES.guess_type(f"/{name}")
    return guess if guess and not encoding else "application/octet-stream"


def _raise(error: OSError) -> None:
    raise error


_TYPES = mimetypes.MimeTypes()
