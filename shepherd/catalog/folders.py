"""Versions that are folders: `models_dir/NAME/VERSION/model.py`, or a classic `config.yaml`.

All of this blocks.
"""

import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shepherd.names import MODEL_NAME, VERSION_NAME

_DEEPEST_NAME = 6


def models(models_dir: Path, prefix: str = "") -> Iterator[str]:
    for child in _subfolders(models_dir / prefix):
        name = prefix + child.name
        if MODEL_NAME.fullmatch(name) and not (prefix and _is_version(child)):
            if versions(models_dir, name):
                yield name
            if name.count("/") < _DEEPEST_NAME:
                yield from models(models_dir, f"{name}/")


def versions(models_dir: Path, model: str) -> list[str]:
    children = _subfolders(models_dir / model)
    return [child.name for child in children if VERSION_NAME.fullmatch(child.name) and _is_version(child)]


def sources(folder: Path) -> dict[Path, bytes] | None:
    """The hash of each Python file and of the requirements, by name. None if the folder is not a version."""
    if not _is_version(folder):
        return None
    stamps = []
    counted = ("requirements.txt",) if _has(folder, "model.py") else ("config.yaml",)
    for parent, subfolders, names in os.walk(folder):
        if "pyvenv.cfg" in names and Path(parent) != folder:
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "__pycache__"]
        for name in names:
            if not name.startswith(".") and (name.endswith(".py") or name in counted):
                with suppress(OSError):  # An editor is replacing it.
                    path = Path(parent, name)
                    status = path.stat()
                    stamps.append((path, status.st_ino, status.st_ctime_ns, status.st_size))
    return _hashes(folder, tuple(sorted(stamps)))


@functools.lru_cache(maxsize=256)
def _hashes(folder: Path, stamps: tuple[tuple[Path, int, int, int], ...]) -> dict[Path, bytes]:
    hashes = dict.fromkeys((path.relative_to(folder) for path, *_ in stamps), b"")
    for name in hashes:
        with suppress(OSError):
            hashes[name] = hashlib.sha256((folder / name).read_bytes()).digest()
    return hashes


def _is_version(folder: Path) -> bool:
    return _has(folder, "model.py") or _has(folder, "config.yaml")


def _has(folder: Path, name: str) -> bool:
    return os.path.isfile(folder / name)  # noqa: PTH113 (`Path.is_file` raises without permission)


def _subfolders(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        for name in os.listdir(folder):  # noqa: PTH208 (a caller may want only the first few)
            if os.path.isdir(child := folder / name):  # noqa: PTH112 (as above)
                yield child
