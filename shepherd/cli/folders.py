"""A version's folder, as it is written on the command line."""

import os
from pathlib import Path

import click

MODELS = Path("models")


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
