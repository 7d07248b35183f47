"""Run inside an image that is being built, as root: lets any user use what the image keeps under `~`.

A runner's container runs as the node's user, whom the image does not know. The arguments are the home of the
image's own user, and other folders to open. It prints the variables that the image is to get. Python 3.9.
"""

import json
import os
import stat
import sys
from pathlib import Path

SMALL = 2**20
"""A file whose mode changes is stored in the image a second time. So large ones are only made readable."""


def main(home: str, *others: str) -> None:
    variables = {}
    if Path(home).is_absolute() and Path(home).resolve() != Path("/"):
        Path(home).mkdir(parents=True, exist_ok=True)
        variables["SHEPHERD_HOME"] = home
    downloads = Path(os.environ.get("XDG_CACHE_HOME") or f"{home}/.cache", "huggingface")
    if "HF_HOME" not in os.environ and any(downloads.glob("hub/*--*")):
        variables["HF_HOME"] = str(downloads)
    for name in filter(None, (*variables.values(), os.environ.get("HF_HOME"), *others)):
        if (folder := Path(name).resolve()).is_dir() and folder != Path("/"):
            _open(folder)
    print(json.dumps(variables))


def _open(folder: Path) -> None:
    for parent in folder.parents:
        _allow(parent, 0o011)
    for place, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".ssh"]  # ssh refuses keys that others can read.
        _allow(Path(place), 0o777)
        for file in (Path(place, name) for name in files):
            status = file.lstat()
            if stat.S_ISREG(status.st_mode):
                runnable = 0o111 if status.st_mode & 0o100 else 0
                _allow(file, runnable | (0o666 if status.st_size < SMALL else 0o444))


def _allow(path: Path, bits: int) -> None:
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & bits != bits:
        path.chmod(mode | bits)


if __name__ == "__main__":
    main(*sys.argv[1:])
