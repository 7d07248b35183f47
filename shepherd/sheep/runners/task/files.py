"""Fills a task's folder before its container starts, and empties it after the end. Everything here blocks."""

import codecs
import errno
import json
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

from shepherd.config.settings import MiB
from shepherd.errors import Malformed
from shepherd.names import check_file_name
from shepherd.sheep.folders import DEEPEST, MOST_OUTPUTS, open_to_all
from shepherd.sheep.workdir import Workdir

ARCHIVE = "archive.tar"
_LARGEST_CHECKED = 16 * MiB
_MOST_FILES = MOST_OUTPUTS - 2
"""The result and the archive join them."""


def fill(workdir: Workdir, job_folder: Path, params: str) -> None:
    root = workdir.path
    root.mkdir()
    (job_folder / "inputs").rename(root / "in")
    (job_folder / "outputs").rename(root / "out")
    (root / "params.json").write_text(params, encoding="utf-8")
    open_to_all(root)


def collect(workdir: Workdir, job_folder: Path, notes: list[str]) -> bool:
    """Move all that is to be kept to the job's `outputs/`, and say whether `loss.json` has become `output`.

    The container has ended, and its files are the node's. `notes` gains lines for the job's log.
    """
    workdir.close()
    if workdir.graphs.note:
        notes.append(workdir.graphs.note)
    out, outputs = workdir.path / "out", job_folder / "outputs"
    if not out.is_symlink() and out.is_dir():
        out.chmod(0o700)
        _take_out(out, outputs, notes)
    else:
        outputs.mkdir()
        notes.append("out/ is no longer a folder, so nothing is taken from it.")
    if (job_folder / ARCHIVE).exists():
        _put(job_folder / ARCHIVE, outputs / ARCHIVE, notes)
    return _take_loss(workdir, outputs, notes)


def _take_out(out: Path, outputs: Path, notes: list[str]) -> None:
    """One file that cannot be an output is not to cost a long run all its others."""
    names = list(_regular_files(out))
    try:
        if len(names) > _MOST_FILES:
            raise Malformed(f"It has more than {_MOST_FILES} files.")
        for name in names:
            check_file_name(name)
    except Malformed as error:
        outputs.mkdir()
        with tarfile.open(outputs / "out.tar", "w") as tar:
            for name in names:
                tar.add(out / name, name)
        notes.append(f"out/ is kept as the one output `out.tar`. {error}")
    else:
        out.rename(outputs)


def _regular_files(folder: Path, prefix: str = "") -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                yield prefix + entry.name
            elif entry.is_dir(follow_symlinks=False):
                if prefix.count("/") >= DEEPEST:
                    raise OSError(errno.ELOOP, f"the folders are nested more than {DEEPEST} deep")
                yield from _regular_files(Path(entry), f"{prefix}{entry.name}/")


def _take_loss(workdir: Workdir, outputs: Path, notes: list[str]) -> bool:
    loss = workdir.path / "loss.json"
    try:
        with workdir.open(loss.name) as file:
            written = file.read(_LARGEST_CHECKED + 1)
    except OSError as error:
        if os.path.lexists(loss):
            notes.append(f"loss.json is left out: {error.strerror}.")
        return False
    constants: list[str] = []
    try:
        if len(written) <= _LARGEST_CHECKED:
            document = json.loads(written.decode("utf-8-sig"), parse_constant=constants.append)
    except (ValueError, RecursionError) as error:
        notes.append(f"loss.json is not valid JSON ({error}), so it is kept as the output `loss.json`.")
        _put(loss, outputs / loss.name, notes)
        return False
    if constants:
        notes.append(f"loss.json holds {constants[0]}, which JSON lacks. The result has null in its place.")
    if constants or (written.startswith(codecs.BOM_UTF8) and len(written) <= _LARGEST_CHECKED):
        loss.unlink()  # It may have another name in out/.
        loss.write_text(json.dumps(document), encoding="utf-8")
    _put(loss, outputs / "output", notes)
    return True


def _put(file: Path, place: Path, notes: list[str]) -> None:
    if os.path.lexists(place):
        number = 1
        while os.path.lexists(aside := place.with_name(f"{place.name}.{number}")):
            number += 1
        place.rename(aside)
        notes.append(f"out/{place.name} is kept as `{aside.name}`: its name is needed for {file.name}.")
    file.rename(place)
