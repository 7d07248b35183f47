"""Makes an image of a container's files, with the settings of the image that it started from.

A commit keeps the container's variables, labels and command, and can only add to them. So the committed image
serves only to hold the layers, and the snapshot is loaded as another description of those.
"""

import asyncio
import hashlib
import io
import json
import re
import tarfile
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from docker import DockerClient
from docker.errors import APIError

from shepherd.config.settings import MiB
from shepherd.errors import Unavailable
from shepherd.images.engine import Engine, StreamError, cause, lines

_SILENCE = 3600
"""The engine says nothing while it commits."""
_UNFINISHED = "shepherd.unfinished-snapshot"
_DESCRIPTIONS = ("manifest.json", "index.json", "oci-layout", "repositories")
_SETTINGS = (
    "User", "Env", "Entrypoint", "Cmd", "WorkingDir", "Labels", "ExposedPorts", "Volumes", "StopSignal",
    "Healthcheck", "Shell", "OnBuild",
)  # fmt: skip


async def take_snapshot(engine: Engine, container: str, original: str) -> str:
    """Give the id of the new image, which has no name yet. `original` is that of the container's image."""
    made: list[str] = []

    def take(client: DockerClient, abandoned: threading.Event) -> str:
        with suppress(APIError):  # What killed nodes have left, and no other can still be using.
            client.images.prune({"dangling": True, "label": _UNFINISHED, "until": "24h"})
        committed = client.api.commit(container, pause=False, conf={"Labels": {_UNFINISHED: "1"}})["Id"]
        try:
            if abandoned.is_set():
                return ""
            described = describe(*map(client.api.inspect_image, (committed, original)))
            try:
                image = load_beside(client, described)
            except (StreamError, APIError):
                image = load_whole(client, described, committed)
            made.append(image)
            if abandoned.is_set():
                _remove_unnamed(client, image)
            return image
        finally:
            with suppress(APIError):
                client.api.remove_image(committed, noprune=True)

    try:
        return await engine.call_long(take, _SILENCE)
    except asyncio.CancelledError:
        for image in made:  # One that is made later, the thread removes.
            await discard_snapshot(engine, image)
        raise
    except (StreamError, APIError, tarfile.TarError, LookupError) as error:
        raise Unavailable(f"Docker could not commit the container: {cause(error)}") from error


async def discard_snapshot(engine: Engine, image: str) -> None:
    """Unless it has been given a name. Nothing else would remove it, and it may hold gigabytes."""
    with suppress(Unavailable):
        await engine.ask(lambda client: _remove_unnamed(client, image))


def _remove_unnamed(client: DockerClient, image: str) -> None:
    if not client.images.get(image).tags:
        client.api.remove_image(image)


def describe(committed: Mapping[str, Any], original: Mapping[str, Any]) -> dict[str, Any]:
    """An image configuration, as the OCI specifies it, from what the engine says of the two images."""
    settings, layers = original.get("Config") or {}, committed["RootFS"]["Layers"]
    inherited = {"created": original.get("Created") or committed["Created"], "comment": "of the task's image"}
    return {
        "created": committed["Created"],
        **{key.lower(): original[key] for key in ("Architecture", "Variant", "Os") if original.get(key)},
        "config": {key: settings[key] for key in _SETTINGS if settings.get(key)},
        "rootfs": {"type": "layers", "diff_ids": layers},
        "history": [
            *[inherited] * (len(layers) - 1),
            {"created": committed["Created"], "comment": "snapshot"},
        ],
    }


def load_beside(client: DockerClient, described: Mapping[str, Any]) -> str:
    """Docker's own image store does not open the file of a layer that it has, so none is sent."""
    return _load(client, _description(described, described["rootfs"]["diff_ids"]))


def load_whole(client: DockerClient, described: Mapping[str, Any], committed: str) -> str:
    """containerd's store wants every layer again."""
    with tempfile.TemporaryFile() as saved:
        saved.writelines(client.api.get_image(committed))
        saved.seek(0)
        with tarfile.open(fileobj=saved) as tar:
            layers = json.load(tar.extractfile("manifest.json") or io.BytesIO())[0]["Layers"]
            return _load(client, _members(tar), _description(described, layers))


def _load(client: DockerClient, *parts: Iterable[bytes]) -> str:
    data = (chunk for part in parts for chunk in part if chunk)
    said = "\n".join(lines(client.api.load_image(data, quiet=True) or ()))  # type: ignore[no-untyped-call]
    if loaded := re.search(r"Loaded image ID: (sha256:[0-9a-f]+)", said):
        return loaded[1]
    raise StreamError(said or "no image was loaded")


def _members(tar: tarfile.TarFile) -> Iterator[bytes]:
    for member in tar:
        if member.name not in _DESCRIPTIONS:
            yield member.tobuf()
            if member.isfile() and (file := tar.extractfile(member)):
                while chunk := file.read(MiB):
                    yield chunk
                yield bytes(-member.size % tarfile.BLOCKSIZE)


def _description(described: Mapping[str, Any], layers: list[str]) -> Iterator[bytes]:
    """The end of a tar file."""
    config = json.dumps(described).encode()
    name = f"{hashlib.sha256(config).hexdigest()}.json"
    manifest = json.dumps([{"Config": name, "RepoTags": None, "Layers": layers}]).encode()
    for path, content in ((name, config), ("manifest.json", manifest)):
        header = tarfile.TarInfo(path)
        header.size = len(content)
        yield header.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
