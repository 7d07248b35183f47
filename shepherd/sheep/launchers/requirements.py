"""Names the environment that a model folder's requirements describe."""

import codecs
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

REQUIREMENTS = "requirements.txt"

_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[\s=]*(.+)")
_LOCAL = re.compile(
    r"(?:-f|-e|--find-links|--editable)[\s=]*(?P<option>[^\[;]+)"
    r"|(?:\S+?\s*@\s*)?(?:file:(?://)?)?(?P<bare>[^\s\[;]*(?:[/.])[^\s\[;]*)"
)


def environment_key(folder: Path) -> str | None:
    """Equal for folders that can share an environment; `None` for one that needs none. This blocks."""
    if not (folder / REQUIREMENTS).exists():
        return None
    facts = [sys.version, sys.base_prefix, *_facts(folder / REQUIREMENTS, folder, set())]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def _facts(file: Path, folder: Path, seen: set[str]) -> Iterator[str]:
    """Yield all that decides what gets installed. Mistakes are left for uv to explain."""
    if os.path.realpath(file) in seen:
        return
    seen.add(os.path.realpath(file))
    try:
        text = _decode(file.read_bytes())
    except (OSError, ValueError):
        yield "unreadable"
        return
    for written in text.splitlines():
        if not (line := _COMMENT.sub("", written).strip()):
            continue
        yield line
        if include := _INCLUDE.fullmatch(line):
            yield from _facts(file.parent / include[1].strip("\"'"), folder, seen)
        elif local := _LOCAL.match(line):
            name = (local["option"] or local["bare"]).strip("\"' ")
            yield from _local_facts(folder / name)


def _local_facts(path: Path) -> Iterator[str]:
    """The same words, such as `./lib.whl`, mean other code in another folder or after a rebuild."""
    try:
        archives = sorted([*path.glob("*.whl"), *path.glob("*.tar.gz")]) if path.is_dir() else [path]
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in archives]
    except (OSError, ValueError):
        return
    yield f"{path.resolve()} {stamps}"


def _decode(content: bytes) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
