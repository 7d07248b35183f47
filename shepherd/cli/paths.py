"""Files, folders and buckets, as they are written on the command line."""

import os
import re
from pathlib import Path
from typing import Any

import click

from shepherd.names import quoted

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")

MODELS = Path("models")


class LocalPath(click.Path):
    """To the system, `s3://results/out` is a folder `results/out` inside one named `s3:`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str) and _URL.match(value):
            self.fail(f"{quoted(value)} is a URL, and this takes a path on this machine.", param, ctx)
        return super().convert(value, param, ctx)


class PathOrBucket(LocalPath):
    """Also an `s3://` URL, which the node reads or writes. Both stay as they were typed."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if in_bucket(value) else super().convert(value, param, ctx)


def in_bucket(argument: str | None) -> bool:
    return argument is not None and argument.startswith("s3://")


def written_out(folder: Path) -> Path:
    """Absolute, but not resolved: a link keeps its own name."""
    return Path(os.path.normpath(folder.absolute()))


def version_folder(context: click.Context, parameter: click.Parameter, folder: Path) -> Path:
    """An argument's callback. `hello:1` means models/hello/1, and so does `hello` if it has no other."""
    if context.resilient_parsing:
        return folder
    found = folder if folder.is_dir() else MODELS / str(folder).replace(":", "/")
    if not found.is_dir():
        raise click.BadParameter(f"there is no folder {folder}. Name one such as models/hello/1.")
    if (found / "model.py").exists() or (found / "Dockerfile").exists():
        return found
    versions = sorted(file.parent for file in found.glob("*/model.py"))
    if len(versions) > 1:
        raise click.BadParameter(f"say which version: {', '.join(map(str, versions))}.")
    return versions[0] if versions else found
