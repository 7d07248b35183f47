"""The types of the node's JSON. They are plain dicts, so the fields of a newer node come through."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

JobState = Literal["queued", "running", "done", "failed", "cancelled"]
GroupState = Literal["running", "done", "cancelled", "failed"]
FINAL = ("done", "failed", "cancelled")

OnBytes = Callable[[int, int], None]
"""Is told how many bytes have been moved, and of how many."""


class FileInfo(TypedDict):
    name: str
    size: int
    content_type: str


class WaitingInfo(TypedDict):
    reason: str
    detail: str
    position: int | None
    eta: float | None


class ErrorInfo(TypedDict):
    kind: str
    message: str
    traceback: str | None


class ChangeInfo(TypedDict):
    state: JobState
    at: str
    sheep: str | None
    reason: str | None


class ContainerInfo(TypedDict):
    exit_code: int | None
    oom_killed: bool
    peak_memory: int | None
    cpu_seconds: float | None


_Places = TypedDict("_Places", {"from": str | None, "to": str | None})


class JobInfo(_Places):
    id: str
    model: str
    version: str
    revision: str | None
    state: JobState
    owner: str | None
    priority: int
    params: dict[str, Any]
    attempts: int
    node: str | None
    sheep: str | None
    progress: float | None
    waiting: WaitingInfo | None
    waited: dict[str, float] | None
    sheep_seconds: float | None
    inputs: list[FileInfo]
    outputs: list[FileInfo]
    error: ErrorInfo | None
    created_at: str
    expires_at: str | None
    started_at: str | None
    finished_at: str | None
    history: list[ChangeInfo]
    after: str | None
    group: str | None
    name: str | None
    snapshot: str | None
    container: ContainerInfo | None


class GroupInfo(_Places):
    id: str
    owner: str | None
    state: GroupState
    open: bool
    models: list[str]
    match: str | None
    priority: int
    params: dict[str, Any]
    total: int | None
    counts: dict[JobState, int]
    eta: float | None
    error: str | None
    created_at: str
    expires_at: str | None
    finished_at: str | None


class ItemErrorInfo(TypedDict):
    kind: str
    message: str


class ResultInfo(TypedDict):
    """One item of a group."""

    name: str
    job: str | None
    state: JobState
    output: Any
    url: str | None
    error: ItemErrorInfo | None


class CauseInfo(ItemErrorInfo):
    count: int
    examples: list[dict[str, str]]


class ModelInfo(TypedDict):
    name: str
    versions: list[str]
    aliases: dict[str, dict[str, int]]
    queued: int


class SheepInfo(TypedDict):
    id: str
    node: str
    pool: str
    gpus: list[str]
    state: str
    model: str | None
    parked: list[str]
    loads: int


class DeploymentInfo(TypedDict):
    id: str
    model: str
    version: str
    digest: str | None
    alias: str
    weight: int
    smoke: str | None
    state: str
    reason: str | None
    log: str | None
    created_at: str


class RollbackInfo(TypedDict):
    model: str
    alias: str
    versions: dict[str, int]
    undone: DeploymentInfo


class UsageInfo(TypedDict):
    day: NotRequired[str]
    hour: NotRequired[str]
    owner: str | None
    model: str | None
    jobs: int
    sheep_seconds: float
    input_tokens: int
    output_tokens: int


class Event(NamedTuple):
    """`state` carries the job, `progress` a dict with that key, and `output` what the model emitted.

    A `gap` stands for outputs that are no longer kept.
    """

    kind: str
    data: Any
