"""Where a node is on the engine's host, when it runs in a container itself: its files, and its network.

The source of a bind mount is a path on the host. So a runner can be given only folders that the node's own
container has mounted, under the names that they have outside it.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, Self

from docker import DockerClient
from docker.errors import NotFound

from shepherd.errors import Unavailable


class HostPaths:
    def __init__(self, sources: Mapping[PurePosixPath, PurePosixPath | None]) -> None:
        """By mount point: what is mounted there, or None if the host has no path for it."""
        self._sources = sources

    @classmethod
    def discover(cls, client: DockerClient) -> Self | None:
        """None if the node and the engine see the same paths. This blocks."""
        container = _inspect_own(client)
        return None if container is None else cls.of(container)

    @classmethod
    def of(cls, container: Mapping[str, Any]) -> Self:
        """From the engine's description of the node's container."""
        asked = container["HostConfig"]
        parts = {
            PurePosixPath(mount["Target"]): (mount.get("VolumeOptions") or {}).get("Subpath", "")
            for mount in asked.get("Mounts") or ()
        }
        sources: dict[PurePosixPath, PurePosixPath | None] = dict.fromkeys(
            map(PurePosixPath, asked.get("Tmpfs") or ())
        )
        for mount in container["Mounts"]:
            point, source = PurePosixPath(mount["Destination"]), mount.get("Source")
            sources[point] = PurePosixPath(source, parts.get(point, "")) if source else None
        return cls(sources)

    def translate(self, path: str) -> str:
        """This blocks."""
        inside = PurePosixPath(os.path.realpath(path))
        point = next((each for each in (inside, *inside.parents) if each in self._sources), None)
        if point is None or (source := self._sources[point]) is None:
            raise Unavailable(
                f"The node runs in a container, where {inside.parent} is on no volume or bind mount, so "
                "Docker cannot share it with a model's container. Mount one at `data_root` and one at "
                "$TMPDIR, a path of 50 bytes at most, and start the node again."
            )
        return str(source / inside.relative_to(point))


def own_network(client: DockerClient) -> str | None:
    """The network of the node's container. None if the node has the host's loopback. This blocks."""
    container = _inspect_own(client)
    network: str = "host" if container is None else container["HostConfig"]["NetworkMode"]
    return None if network == "host" or network.startswith("container:") else network


def _inspect_own(client: DockerClient) -> Mapping[str, Any] | None:
    if name := own_container():
        # An engine that does not know the container runs inside it, or beside it with the same folders.
        with suppress(NotFound):
            return dict(client.api.inspect_container(name))
    return None


def own_container() -> str | None:
    """The id or name of the container that this process is in, as far as it can tell. This blocks."""
    return os.environ.get("SHEPHERD_CONTAINER") or find_container(_read("cgroup"), _read("mountinfo"))


def find_container(cgroups: str, mounts: str) -> str | None:
    """With cgroup v2 a container's groups have no names, but its `/etc/hostname` is from its own folder."""
    found = re.search(r"[/-]([0-9a-f]{64})(?:\.scope)?$", cgroups, re.MULTILINE) or re.search(
        r"/([0-9a-f]{64})/(?:userdata/)?hostname /etc/hostname ", mounts
    )
    return found[1] if found else None


def _read(name: str) -> str:
    try:
        return Path("/proc/self", name).read_text(errors="replace")
    except OSError:
        return ""
