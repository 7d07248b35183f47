"""Names the environment that a model folder's requirements describe."""

import hashlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from shepherd.images.requirements_file import all_lines, option

REQUIREMENTS = "requirements.txt"

_LOCAL = re.compile(
    r"(?:-f|-e|--find-links|--editable)[\s=]*(?P<option>[^\[;]+)"
    r"|(?:\S+?\s*@\s*)?(?:file:(?://)?)?(?P<bare>[^\s\[;]*(?:[/.])[^\s\[;]*)"
)


def environment_key(folder: Path) -> str | None:
    """Equal for folders that can share an environment; `None` for one that needs none. This blocks."""
    if not (folder / REQUIREMENTS).exists():
        return None
    facts = [sys.version, sys.base_prefix, *_facts(folder)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def _facts(folder: Path) -> Iterator[str]:
    """Yield all that decides what gets installed."""
    for line in all_lines(folder / REQUIREMENTS):
        yield line
        if option(line)[0] not in ("requirement", "constraint") and (local := _LOCAL.match(line)):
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
