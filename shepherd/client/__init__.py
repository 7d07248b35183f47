"""The Python client of a Shepherd node. It imports nothing of the server."""

from shepherd.client.blocking import Client, Group, Job, Reply, Stream
from shepherd.client.client import AsyncClient, GroupOptions, MapOptions, SubmitOptions
from shepherd.client.errors import (
    DeploymentFailed,
    GroupTimeout,
    JobCancelled,
    JobFailed,
    RequestFailed,
    StreamBroken,
    TransferFailed,
    Unreachable,
    WaitTimeout,
)
from shepherd.client.group import AsyncGroup
from shepherd.client.job import AsyncJob, AsyncStream
from shepherd.client.records import (
    CauseInfo,
    DeploymentInfo,
    Event,
    FileInfo,
    GroupInfo,
    JobInfo,
    ModelInfo,
    ResultInfo,
    RollbackInfo,
    SheepInfo,
    UsageInfo,
)
from shepherd.client.transport import AsyncReply
from shepherd.client.uploads import Content, Inputs
from shepherd.errors import ShepherdError

__all__ = [
    "AsyncClient",
    "AsyncGroup",
    "AsyncJob",
    "AsyncReply",
    "AsyncStream",
    "CauseInfo",
    "Client",
    "Content",
    "DeploymentFailed",
    "DeploymentInfo",
    "Event",
    "FileInfo",
    "Group",
    "GroupInfo",
    "GroupOptions",
    "GroupTimeout",
    "Inputs",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobInfo",
    "MapOptions",
    "ModelInfo",
    "Reply",
    "RequestFailed",
    "ResultInfo",
    "RollbackInfo",
    "SheepInfo",
    "ShepherdError",
    "Stream",
    "StreamBroken",
    "SubmitOptions",
    "TransferFailed",
    "Unreachable",
    "UsageInfo",
    "WaitTimeout",
]
