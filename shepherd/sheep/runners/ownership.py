"""Makes the node the owner of what a container has written as root, or as any other user.

An image need have no `chown`, and is not trusted to run one. But the engine sets owners when it unpacks an
archive into a container: of a folder that the archive names, and of a file to which it holds a hard link.
"""

import asyncio
import functools
import itertools
import os
import re
import stat
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from docker import DockerClient
from docker.errors import APIError

from shepherd.config.settings import MiB
from shepherd.errors import BrokenVersion, Unavailable
from shepherd.names import new_key
from shepherd.sheep.folders import remove
from shepherd.sheep.launchers import Containers, LaunchSpec
from shepherd.sheep.launchers.container_options import REMAPPED_FILES, bind, has_option

_INSIDE = "/run/shepherd/folder"
_AT_ONCE = 10_000
_LARGEST_COPIED = 16 * MiB
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_DAC_OVERRIDE_AND_FOWNER = 0b1010
_IDLE = {
    # The engine's own program, which prints a line and ends. Nothing of the image runs.
    "init": True,
    "entrypoint": ["/sbin/docker-init", "--version"],
    "healthcheck": {"test": ["NONE"]},
    "user": "65534:65534",
    "working_dir": "/",
    "cap_drop": ["ALL"],
    "network_mode": "none",
    "environment": {"NVIDIA_VISIBLE_DEVICES": "void"},
}


async def hand_back(containers: Containers, spec: LaunchSpec, image_id: str, folder: Path) -> None:
    """Afterwards the node can read, move and remove all in `folder`. Raises `Unavailable`.

    No container may be able to put a link in the place of `folder` itself. Any image will do.
    """
    if _ignores_owners() or not await asyncio.to_thread(lambda: any(_of_other_users(folder))):
        return
    options = {**_IDLE, "labels": {}, "mounts": [bind(folder, _INSIDE)]}
    try:
        container = await containers.run(spec, image_id, options)
        try:
            await container.wait()
            await containers.engine.call(lambda client: _take_over(client, container.name, folder))
        finally:
            await container.stop(0)
    except (APIError, BrokenVersion) as error:
        raise Unavailable(f"Docker cannot hand a container's files to the node's user: {error}") from error


async def clear_leftovers(containers: Containers, spec: LaunchSpec, image_id: str) -> None:
    """Remove the folders of a killed node's runners, which its next start had no right to remove."""
    this_boot = "-".join(spec.work.name.split("-")[:2])
    for folder in await asyncio.to_thread(lambda: list(spec.work.parent.glob("runner-*"))):
        if not folder.name.startswith(this_boot):
            with suppress(Unavailable):  # The next runner tries again, or another is at it now.
                await hand_back(containers, spec, image_id, folder)
                await remove(folder)


@functools.cache
def _ignores_owners() -> bool:
    """Whether owners mean nothing to the node. Root in a container may lack the capabilities for that."""
    with suppress(OSError):
        if effective := re.search(rb"CapEff:\s*(\w+)", Path("/proc/self/status").read_bytes()):
            return int(effective[1], 16) & _DAC_OVERRIDE_AND_FOWNER == _DAC_OVERRIDE_AND_FOWNER
    return os.geteuid() == 0


def _take_over(client: DockerClient, container: str, folder: Path) -> None:
    info = client.info()
    if has_option(info, "userns"):
        raise Unavailable(REMAPPED_FILES)
    owner = (0, 0) if has_option(info, "rootless") else (os.geteuid(), os.getegid())
    link, before = f".{new_key()}", None
    # What is in a closed folder shows only once that is ours.
    while found := list(itertools.islice(_of_other_users(folder), _AT_ONCE)):
        if found == before:
            raise Unavailable(f"Docker does not change the owner of the files in {folder}.")
        headers = [_header(name, None if is_folder else link, owner) for name, is_folder in found]
        client.api.put_archive(container, _INSIDE, b"".join([*headers, bytes(2 * tarfile.BLOCKSIZE)]))
        with suppress(OSError):
            (folder / link).unlink()
        before = found


def _header(name: str, link: str | None, owner: tuple[int, int]) -> bytes:
    header = tarfile.TarInfo(link or name)
    header.uid, header.gid = owner
    if link:
        header.type, header.linkname, header.mode = tarfile.LNKTYPE, name, 0o644
    else:
        header.type, header.mode = tarfile.DIRTYPE, 0o777  # A container that still runs may write on.
    return header.tobuf(tarfile.GNU_FORMAT)


def _of_other_users(folder: Path) -> Iterator[tuple[str, bool]]:
    """The files and folders of other users, parents first, and for each whether it is a folder."""
    waiting = [folder]
    while waiting:
        path = waiting.pop()
        with suppress(OSError):
            status = path.lstat()
            is_folder = stat.S_ISDIR(status.st_mode)
            if status.st_uid != os.geteuid() and (is_folder or stat.S_ISREG(status.st_mode)):
                yield str(path.relative_to(folder)), is_folder
            elif is_folder and status.st_mode & 0o700 != 0o700:
                yield str(path.relative_to(folder)), True
            if is_folder:
                waiting += path.iterdir()


def copy_small_outputs(job: Path) -> None:
    """Take over the plain files right in `outputs/` by copying, which is far quicker than asking Docker.

    The runner is still there, so no link is followed. This blocks.
    """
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
    if not stat.S_ISREG(status.st_mode) or status.st_uid == os.geteuid() or status.st_size > _LARGEST_COPIED:
        return
    copy = f".{new_key()}"
    try:
        with open(name, "rb", opener=opener) as theirs, open(copy, "xb", opener=opener) as ours:
            ours.write(theirs.read(status.st_size) or b"")
        os.rename(copy, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(copy, dir_fd=folder)
