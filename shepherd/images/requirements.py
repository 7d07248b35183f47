"""Installs a model's requirements on a base image, once for each set of them. It blocks.

pip runs in a container that is then committed. Unlike a Dockerfile's `RUN`, that can have the wheelhouse
mounted, so the wheels are neither sent to the engine nor left in a layer.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath

import docker
from docker.types import Mount
from docker.utils.json_stream import split_buffer

from shepherd.errors import BrokenVersion
from shepherd.images import open_home
from shepherd.images.context import archive
from shepherd.images.engine import Log, find_image
from shepherd.images.names import MODEL_FOLDER, REQUIREMENTS, RUNNER_FOLDER, RUNNER_LABEL
from shepherd.images.requirements_file import all_lines, option, read_lines, source_lines

WHEELS = "/mnt/wheelhouse"
PROBE = "import sys, pip; assert sys.version_info >= (3, 9); print(sys.executable)"
OPEN_HOME = Path(open_home.__file__).read_text()
PASSED_ON = re.compile(r"(https?|no)_proxy|PIP_(INDEX_URL|EXTRA_INDEX_URL|TRUSTED_HOST)", re.IGNORECASE)

# As variables, because an older pip refuses an option that it does not know.
PIP_SETTINGS = {
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_CACHE_DIR": "1",
    "PIP_NO_INPUT": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    "PIP_USER": "0",
}


def install_requirements(
    client: docker.DockerClient, base: str, files: Mapping[str, Path], wheelhouse: Path | None, log: Log
) -> str:
    """Return the id of an image, on `base` (an id), that lacks only the runner's and the model's files."""
    needed = files_for_pip(files)
    key = _cache_key(base, needed, wheelhouse)
    if image := find_image(client, f"{REQUIREMENTS}:{key}"):
        log("The requirements are installed already.")
        return image
    with _container(client, base, wheelhouse) as container:
        python = _find_python(client, container)
        if needed:
            with archive({f".{MODEL_FOLDER}/{name}": path for name, path in needed.items()}) as tar:
                client.api.put_archive(container, "/", tar)
        install = partial(
            _pip_install, client, container, python, MODEL_FOLDER if needed else "/", wheelhouse, log
        )
        if needed and not install("requirements.txt"):
            raise _failed("-r requirements.txt", wheelhouse)
        # Apart and last, so that the model's own pin stands, with hashes too. The file's index may be the
        # only one that can be reached, or may have nothing but PyTorch.
        sources = source_lines(all_lines(files["requirements.txt"])) if needed and not wheelhouse else []
        if not ((sources and install("/dev/stdin", [*sources, "pyzmq"])) or install("/dev/stdin", ["pyzmq"])):
            raise _failed("pyzmq", wheelhouse)
        # Set here, as each line of a Dockerfile costs some storage drivers a walk of the whole image.
        config = _image_config(python) | {"Env": _open_home(client, container, python)}
        return str(client.api.commit(container, REQUIREMENTS, key, pause=False, conf=config)["Id"])


def _image_config(python: str) -> dict[str, object]:
    return {"Entrypoint": [python, RUNNER_FOLDER], "WorkingDir": MODEL_FOLDER, "Labels": {RUNNER_LABEL: "1"}}


def files_for_pip(files: Mapping[str, Path]) -> dict[str, Path]:
    """Pick requirements.txt and what it names in the folder: more lists, wheels and packages."""
    picked: dict[str, Path] = {}
    wanted = ["requirements.txt"]
    while wanted:
        name = wanted.pop()
        if name in picked:
            continue
        picked |= {other: path for other, path in files.items() if PurePosixPath(other).is_relative_to(name)}
        if name in files and name.endswith((".txt", ".in")) and files[name].is_file():
            for word in _words(files[name]):
                word = re.sub(r"^(-[rcef]|file:)", "", word)
                # pip reads `-r` from the list's own folder, and packages from the current one.
                paths = {os.path.normpath(word), os.path.normpath(PurePosixPath(name).parent / word)}
                wanted += [path for path in paths if word and (path in files or path == ".")]
    return dict(sorted(picked.items()))


def _words(file: Path) -> Iterator[str]:
    """All that might be a path: each word, and each line less its option, since a path may hold spaces."""
    for line in read_lines(file):
        yield option(line)[1]
        yield from re.findall(r"[^\s=\[;@\"']+", line)


def _cache_key(base: str, needed: Mapping[str, Path], wheelhouse: Path | None) -> str:
    facts: list[object] = [base, _image_config(""), OPEN_HOME]
    for name, path in needed.items():
        if path.is_file():
            with path.open("rb") as file:
                facts.append((name, hashlib.file_digest(file, "sha256").hexdigest()))
    for wheel in sorted(wheelhouse.iterdir()) if wheelhouse else ():
        facts.append((wheel.name, wheel.stat().st_size, wheel.stat().st_mtime_ns))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


@contextmanager
def _container(client: docker.DockerClient, base: str, wheelhouse: Path | None) -> Iterator[str]:
    """Keep a shell waiting. Commands run beside it, so their user and variables stay out of the image."""
    mounts = [Mount(WHEELS, str(wheelhouse.resolve()), "bind", read_only=True)] if wheelhouse else []
    host = client.api.create_host_config(mounts=mounts, network_mode="none" if wheelhouse else "host")
    container = client.api.create_container(
        base, entrypoint=["/bin/sh"], stdin_open=True, detach=True, host_config=host, use_config_proxy=False
    )["Id"]
    try:
        client.api.start(container)
        yield container
    finally:
        client.api.remove_container(container, force=True, v=True)


def _find_python(client: docker.DockerClient, container: str) -> str:
    for name in ("python", "python3"):
        output: list[str] = []
        if _run(client, container, [name, "-c", PROBE], {}, "/", output.append):
            return output[-1]
    raise BrokenVersion(
        "The base image has no `python` or `python3` of version 3.9 or later with pip. "
        "Choose another with --base, or install them in the folder's Dockerfile."
    )


def _pip_install(
    client: docker.DockerClient,
    container: str,
    python: str,
    folder: str,
    wheelhouse: Path | None,
    log: Log,
    file: str,
    lines: Sequence[str] = (),
) -> bool:
    """`lines` are its standard input."""
    if wheelhouse:
        source = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": WHEELS}
    else:
        source = {name: value for name, value in os.environ.items() if PASSED_ON.fullmatch(name)}
    command = ["/bin/sh", "-c", 'printf %s "$WANTED" | "$0" -m pip install -r "$1"', python, file]
    return _run(client, container, command, PIP_SETTINGS | source | {"WANTED": "\n".join(lines)}, folder, log)


def _failed(what: str, wheelhouse: Path | None) -> BrokenVersion:
    advice = f" {wheelhouse} must hold every wheel, for the base image's Python." if wheelhouse else ""
    return BrokenVersion(f"`pip install {what}` failed in the image; its log says why.{advice}")


def _open_home(client: docker.DockerClient, container: str, python: str) -> list[str]:
    """Give the variables that the image gets."""
    home: list[str] = []
    said: list[str] = []
    _run(client, container, ["/bin/sh", "-c", 'echo "$HOME"'], {}, "/", home.append, user="")
    command = [python, "-B", "-c", OPEN_HOME, "".join(home[-1:]), MODEL_FOLDER]
    if not _run(client, container, command, {}, "/", said.append):
        raise BrokenVersion(f"The image's home folder cannot be opened to the runner: {''.join(said[-1:])}")
    return [f"{name}={value}" for name, value in json.loads(said[-1]).items()]


def _run(
    client: docker.DockerClient,
    container: str,
    command: list[str],
    env: dict[str, str],
    folder: str,
    log: Log,
    user: str = "0",
) -> bool:
    run = client.api.exec_create(container, command, user=user, environment=env, workdir=folder)["Id"]
    for line in split_buffer(client.api.exec_start(run, stream=True)):
        log(line.rstrip())
    return bool(client.api.exec_inspect(run)["ExitCode"] == 0)
