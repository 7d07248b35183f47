"""Packs a model's files for the engine."""

import io
import os
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from docker.utils.build import exclude_paths

from shepherd.errors import BrokenVersion

# Python and git change these by themselves, and a changed file makes a new revision.
ALWAYS_IGNORED = ["**/__pycache__", ".git", ".venv"]


def model_files(folder: Path) -> dict[str, Path]:
    """Name the files and folders that `.dockerignore` lets into the image."""
    ignore = folder / ".dockerignore"
    written = ignore.read_text("utf-8-sig", "replace").splitlines() if ignore.is_file() else []
    patterns = [line.strip() for line in written if line.strip() and not line.startswith("#")]
    return {name: folder / name for name in sorted(exclude_paths(str(folder), ALWAYS_IGNORED + patterns))}


def tree(folder: Path, under: str) -> dict[str, Path]:
    """Name all that is in `folder`, as it will be called `under` another path."""
    return {f"{under}/{path.relative_to(folder)}": path for path in sorted(folder.rglob("*"))}


@contextmanager
def archive(files: Mapping[str, Path | bytes], writable: str | None = None) -> Iterator[IO[bytes]]:
    """Make a tar file whose members any user may read, and in the folder `writable` also change.

    It is on disk, as weights can be large.
    """
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as tar:
            for name, source in files.items():
                _add(tar, name, source, (), 0o022 if f"{name}/".startswith(f"{writable}/") else 0)
        file.seek(0)
        yield file


def _add(tar: tarfile.TarFile, name: str, source: Path | bytes, links: tuple[Path, ...], more: int) -> None:
    """Links are followed, since their targets stay behind. `links` holds the folders entered that way.

    `more` is added to the modes.
    """
    member = tarfile.TarInfo(name)
    if isinstance(source, bytes):
        member.size = len(source)
        tar.addfile(member, io.BytesIO(source))
    elif source.is_dir():
        member.type, member.mode = tarfile.DIRTYPE, 0o755 | more
        tar.addfile(member)
        if source.is_symlink() or links:
            if source.resolve() in links:
                raise BrokenVersion(
                    f"{source} is a link to a folder that holds it. List it in .dockerignore."
                )
            for child in sorted(source.iterdir()):
                _add(tar, f"{name}/{child.name}", child, (*links, source.resolve()), more)
    elif source.is_file():
        with source.open("rb") as content:
            status = os.fstat(content.fileno())
            member.size, member.mtime = status.st_size, int(status.st_mtime)
            member.mode = (0o755 if status.st_mode & 0o100 else 0o644) | more
            tar.addfile(member, content)
    elif not source.exists():
        raise BrokenVersion(f"{source} is a link to nothing. Mend it, or list it in .dockerignore.")
