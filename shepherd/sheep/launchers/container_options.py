"""What a runner's container is given, and what it is denied."""

from collections.abc import Mapping, Sequence
from typing import Any

from docker.types import DeviceRequest, LogConfig, Mount

from shepherd.sheep.launchers.launcher import LaunchSpec
from shepherd.sheep.launchers.users import node_user

LINK, WORK, CACHE = "/run/shepherd/link", "/run/shepherd/work", "/run/shepherd/cache"


def container_options(
    spec: LaunchSpec, image_env: Sequence[str], labels: Mapping[str, str]
) -> dict[str, Any]:
    """The arguments of `containers.create`, for an image that sets `image_env` (as `NAME=value`)."""
    return {
        "labels": {**labels, "shepherd.sheep": spec.sheep, "shepherd.model": str(spec.target)},
        "environment": runner_variables(spec, image_env),
        "mounts": _mounts(spec),
        "init": True,
        # The node has to be able to move and delete whatever the model writes.
        "user": node_user(),
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "mem_limit": spec.memory,
        "memswap_limit": spec.memory,  # Memory and swap together, so no swap.
        "shm_size": spec.shm_size,
        "log_config": LogConfig(type="json-file", config={"max-size": "1m", "max-file": "2"}),
        "device_requests": (
            [DeviceRequest(device_ids=list(spec.gpus), capabilities=[["gpu"]])] if spec.gpus else None
        ),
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
        # CUDA images say `all`, which an engine whose default runtime is `nvidia` would honour.
        "NVIDIA_VISIBLE_DEVICES": ",".join(spec.gpus) or "void",
    }


def _mounts(spec: LaunchSpec) -> list[Mount]:
    own = {LINK: spec.link, WORK: spec.work, CACHE: spec.cache}
    return [
        *(Mount(target, str(source), type="bind") for target, source in own.items()),
        *(
            Mount(each.target, str(each.source), type="bind", read_only=each.read_only)
            for each in spec.mounts
        ),
    ]
