"""What a task's container is given, and what it is denied."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest, Mount

from shepherd.config.settings import TaskSettings
from shepherd.errors import BrokenVersion
from shepherd.images.names import RUNNER_FOLDER
from shepherd.jobs import Job
from shepherd.sheep.launchers import LaunchSpec
from shepherd.sheep.launchers.foreign import FOLLOWED_LOG


def process_options(spec: LaunchSpec, task: TaskSettings, image: Mapping[str, Any]) -> dict[str, Any]:
    """What runs, and where. `image` is the image's `Config`."""
    starts_runner = (image.get("Entrypoint") or [None])[-1] == RUNNER_FOLDER
    if task.command is None:
        if starts_runner or not (image.get("Entrypoint") or image.get("Cmd")):
            raise BrokenVersion(f"{spec.target} has no task of its own to run. Give its model a `command`.")
        return {}
    return {
        "entrypoint" if starts_runner else "command": list(task.command),
        "working_dir": image.get("WorkingDir") or task.workdir,
    }


def container_options(
    spec: LaunchSpec, task: TaskSettings, job: Job, workdir: Path, secrets: Sequence[Mount]
) -> dict[str, Any]:
    data = [Mount(each.target, str(each.source), "bind", read_only=each.read_only) for each in spec.mounts]
    return {
        "labels": {
            "shepherd.sheep": spec.sheep,
            "shepherd.model": str(spec.target),
            "shepherd.job": job.id,
        },
        "environment": {
            "PYTHONUNBUFFERED": "1",
            **spec.env,
            "SHEPHERD_JOB": job.id,
            "SHEPHERD_ATTEMPT": str(job.attempts),
            "SHEPHERD_WORKDIR": task.workdir,
            # CUDA images say `all`, which the `nvidia` runtime would honour.
            "NVIDIA_VISIBLE_DEVICES": ",".join(spec.gpus) or "void",
        },
        "mounts": [Mount(task.workdir, str(workdir), "bind"), *secrets, *data],
        "init": True,
        "runtime": task.runtime,
        "privileged": task.privileged,
        "cap_add": list(task.capabilities),
        "devices": list(task.devices),
        "security_opt": [] if task.privileged else _security(task),
        "mem_limit": spec.memory,
        "memswap_limit": spec.memory,  # Memory and swap together, so no swap.
        "shm_size": spec.shm_size,
        "log_config": FOLLOWED_LOG,
        "device_requests": (
            [DeviceRequest(device_ids=list(spec.gpus), capabilities=[["gpu"]])] if spec.gpus else None
        ),
    }


def _security(task: TaskSettings) -> list[str]:
    # Docker's AppArmor profile forbids every mount, which is what FUSE wants that capability for.
    mounts = "SYS_ADMIN" in task.capabilities
    return ["no-new-privileges", *(["apparmor=unconfined"] if mounts else [])]
