"""What containers are given, and what they are denied: the arguments of `containers.create`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest, LogConfig, Mount

from shepherd.errors import BrokenVersion
from shepherd.sheep.launchers.launcher import LaunchSpec

LINK, WORK, CACHE = "/run/shepherd/link", "/run/shepherd/work", "/run/shepherd/cache"
SECRETS = "/run/secrets"
REMAPPED_FILES = (
    "Docker has `userns-remap`, so a node that is not root cannot take the files of tasks and classic "
    "containers. Give those a node that runs as root, or use rootless Docker."
)


def common_options(spec: LaunchSpec, mounts: Sequence[Mount], variables: Mapping[str, str]) -> dict[str, Any]:
    """For every kind of runner. It runs as its image's user, with Docker's default capabilities."""
    configured = (Mount(m.target, str(m.source), type="bind", read_only=m.read_only) for m in spec.mounts)
    return {
        "labels": {"shepherd.sheep": spec.sheep, "shepherd.model": str(spec.target)},
        "environment": {"PYTHONUNBUFFERED": "1", **variables, **_visible_gpus(spec)},
        "mounts": [*mounts, *configured],
        "init": True,
        "security_opt": ["no-new-privileges"],
        "mem_limit": spec.memory,
        "memswap_limit": spec.memory,  # Memory and swap together, so no swap.
        "shm_size": spec.shm_size,
        # Any engine can read this back, and it has room for a burst that the node has yet to see.
        "log_config": LogConfig(type="json-file", config={"max-size": "64m", "max-file": "2"}),
        "device_requests": gpu_requests(spec.gpus),
    }


def container_options(spec: LaunchSpec, image_env: Sequence[str]) -> dict[str, Any]:
    """For Shepherd's own runner, in an image that sets `image_env` (as `NAME=value`)."""
    mounts = [bind(spec.link, LINK), bind(spec.work, WORK), bind(spec.cache, CACHE)]
    return {
        **common_options(spec, mounts, runner_variables(spec, image_env)),
        # The node has to be able to move and delete whatever the model writes.
        "user": f"{os.getuid()}:{os.getgid()}",
        "cap_drop": ["ALL"],
        "log_config": LogConfig(type="json-file", config={"max-size": "1m", "max-file": "2"}),
    }


def runner_variables(spec: LaunchSpec, image_env: Sequence[str]) -> dict[str, str]:
    # The image has no account for the node's user, and libraries that look one up read these first.
    # `SHEPHERD_HOME` is a home that the build has opened to all users.
    image = dict(entry.partition("=")[::2] for entry in image_env)
    defaults = {"HOME": image.get("SHEPHERD_HOME", "/tmp"), "USER": "shepherd"}
    if "HF_HOME" not in image:
        defaults["HF_HOME"] = f"{CACHE}/huggingface"
    return {
        **defaults,
        **spec.env,
        "SHEPHERD_LINK": LINK,
        "SHEPHERD_WORK": WORK,
        "SHEPHERD_CACHE": CACHE,
        "PYTHONUNBUFFERED": "1",
        **_visible_gpus(spec),
    }


def _visible_gpus(spec: LaunchSpec) -> dict[str, str]:
    """CUDA images say `all`, which an engine whose default runtime is `nvidia` would honour."""
    return {"NVIDIA_VISIBLE_DEVICES": ",".join(spec.gpus) or "void"}


def gpu_requests(gpus: Sequence[str]) -> list[DeviceRequest] | None:
    return [DeviceRequest(device_ids=list(gpus), capabilities=[["gpu"]])] if gpus else None


def bind(folder: Path, inside: str) -> Mount:
    return Mount(inside, str(folder), type="bind")


def write_secrets(secrets: Mapping[str, bytes], folder: Path) -> list[Mount]:
    """Make `folder` hold these and no others, and give what mounts it. This blocks.

    The container's user may be anyone, so what keeps others out is the folder above. Use a runner's link
    folder for that, which goes even if the node is killed.
    """
    for file in folder.glob("*"):
        file.unlink()
    if not secrets:
        return []
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    for name, value in secrets.items():
        (folder / name).write_bytes(value)
        (folder / name).chmod(0o444)
    return [Mount(SECRETS, str(folder), type="bind", read_only=True)]


def has_option(info: Mapping[str, Any], name: str) -> bool:
    """`info` is what the engine says of itself."""
    return f"name={name}" in (info.get("SecurityOptions") or ())


def as_node_user(info: Mapping[str, Any], uid: int, *, in_container: bool) -> dict[str, str]:
    """What to change for an engine whose user ids are not the host's. `in_container` is one of its own."""
    if has_option(info, "rootless"):
        # Its root is the user who runs it. In one of its containers, the node has the runners' ids already.
        return {} if in_container else {"user": "0:0"}
    if not has_option(info, "userns"):
        return {}
    if uid == 0:
        raise BrokenVersion(
            "Docker has `userns-remap`, and the node runs as root. Runners must be the node's user to open "
            "its files, and as root they would undo the remapping. Run the node as another user."
        )
    return {"userns_mode": "host"}
