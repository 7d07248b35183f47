"""The Python client of a Shepherd node. It imports nothing of the server."""

from shepherd.client.client import Client, SubmitOptions
from shepherd.client.errors import (
    DeploymentFailed,
    JobCancelled,
    JobFailed,
    RequestFailed,
    StreamBroken,
    TransferFailed,
    Unreachable,
    WaitTimeout,
)
from shepherd.client.job import Job, Stream
from shepherd.client.records import (
    DeploymentInfo,
    Event,
    FileInfo,
    JobInfo,
    ModelInfo,
    RollbackInfo,
    SheepInfo,
)
from shepherd.client.transport import Reply
from shepherd.client.uploads import Content, Inputs
from shepherd.errors import ShepherdError

__all__ = [
    "Client",
    "Content",
    "DeploymentFailed",
    "DeploymentInfo",
    "Event",
    "FileInfo",
    "Inputs",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobInfo",
    "ModelInfo",
    "Reply",
    "RequestFailed",
    "RollbackInfo",
    "SheepInfo",
    "ShepherdError",
    "Stream",
    "StreamBroken",
    "SubmitOptions",
    "TransferFailed",
    "Unreachable",
    "WaitTimeout",
]
