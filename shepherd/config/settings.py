"""The config as the rest of Shepherd sees it. Durations are in seconds, sizes in bytes, paths absolute."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from shepherd.config.servers import HTTP_KEYS, HttpSettings, http_settings, preset_of
from shepherd.jobs import MAX_PRIORITY, Reference
from shepherd.references import References

KiB, MiB, GiB = 2**10, 2**20, 2**30


@dataclass(frozen=True)
class S3Settings:
    url: str
    access_key: str | None = None
    secret_key: str | None = field(default=None, repr=False)
    bucket: str = "shepherd"
    region: str | None = None
    credentials: Literal["aws"] | None = None


@dataclass(frozen=True)
class RegistrySettings:
    url: str
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    fallback: "RegistrySettings | None" = None


@dataclass(frozen=True)
class WebhookSettings:
    allow: tuple[str, ...] = ()
    key: bytes = field(default=b"", repr=False)


class PoolType(StrEnum):
    BARE = "bare"
    DOCKER = "docker"
    KUBERNETES = "kubernetes"


@dataclass(frozen=True)
class PodSettings:
    """The keys of a pool that only `type: kubernetes` has."""

    namespace: str | None = None
    resources: Mapping[str, str] = field(default_factory=dict, hash=False)
    pod: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def has_devices(self) -> bool:
        """Only devices have a vendor in their resource's name."""
        own = [each.get("resources") for each in self.pod.get("containers", ()) if each["name"] == "runner"]
        return any("/" in str(asked) for asked in (*self.resources, *own)) or "resourceClaims" in self.pod


POD_KEYS = tuple(key.name for key in fields(PodSettings))
POD_IDLE_TIMEOUT = 300.0


@dataclass(frozen=True)
class ClassicSheep:
    """What an entry of a classic config's `sheep` has, and a pool does not."""

    port: int | None = None
    devices: tuple[int, ...] = ()
    """The N of each `/dev/nvidiaN`."""
    keep_containers: bool = False
    stdout_file: Path | None = None
    stderr_file: Path | None = None


@dataclass(frozen=True)
class PoolSettings:
    name: str
    type: PoolType
    gpus: tuple[tuple[str, ...], ...] | Literal["all"] = ()
    """Groups of indices or UUIDs, as text. A plain `gpus: [0, 1]` is two groups of one."""
    sheep: int = 1
    """How many sheep a pool without GPUs has."""
    sheep_per_gpu: int = 1
    gpu_memory: int | None = None
    memory: int | None = None
    parked: int = 2
    models_dir: Path | None = None
    """Set for pools that run folders, and only for them."""
    classic: ClassicSheep | None = None
    """Then the pool is one sheep, which has the pool's name."""
    pods: PodSettings | None = None
    """Set for kubernetes pools, and only for them."""
    also_bare: bool = False
    """`type: [bare, docker]` is a docker pool with this, and a `models_dir`."""


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    read_only: bool = False


class Mode(StrEnum):
    RUNNER = "runner"
    TASK = "task"
    CLASSIC = "classic"
    HTTP = "http"


@dataclass(frozen=True)
class TaskSettings:
    """The keys of a model that only `mode: task` has."""

    command: tuple[str, ...] | None = None
    workdir: str = "/job"
    runtime: str | None = None
    archive: str | None = None
    privileged: bool = False
    capabilities: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    """Each as `HOST:CONTAINER:PERMISSIONS`."""


TASK_KEYS = tuple(key.name for key in fields(TaskSettings))


@dataclass(frozen=True)
class ModelSettings:
    mode: Mode = Mode.RUNNER
    pools: tuple[str, ...] | None = None
    gpu_memory: int | None = None
    memory: int | None = None
    timeout: float = 3600
    load_timeout: float = 600
    idle_timeout: float | None = None
    attempts: int = 3
    max_concurrency: int | None = None
    min_warm: int = 0
    retention: float | None = None
    """In place of the node's. It may be infinite."""
    reserved: int = 0
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, Path] = field(default_factory=dict)
    """By variable: the file that holds its value."""
    mounts: tuple[Mount, ...] = ()
    shm_size: int = 2 * GiB
    preprocess: Reference | None = None
    task: TaskSettings = TaskSettings()
    http: HttpSettings | None = None
    """Set with `mode: http`, and only then."""


@dataclass(frozen=True)
class ModelRules:
    """The `models` section: for `*`, NAME or NAME:VERSION, the `ModelSettings` fields written there."""

    written: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    folder: Path = field(default=Path(), compare=False)

    @cached_property
    def entries(self) -> Mapping[str, Mapping[str, ModelSettings]]:
        """By model and version: the HTTP servers that are versions by their `command` or `image` alone.

        A NAME is the version `latest`, unless it only holds defaults for entries with a version.
        """
        found: dict[str, dict[str, ModelSettings]] = {}
        for key in sorted(self.written.keys() - {"*"}, key=lambda key: ":" not in key):
            model, _, version = key.partition(":")
            settings = self.settings_for(model, version)
            http = settings.http
            if http and (http.command or http.image) and (version or model not in found):
                found.setdefault(model, {})[version or "latest"] = settings
        return found

    @cached_property
    def retentions(self) -> list[float]:
        return [rule["retention"] for rule in self.written.values() if "retention" in rule]

    def settings_for(self, model: str, version: str) -> ModelSettings:
        """The most specific setting wins; `env` and `secrets` are merged name by name."""
        merged: dict[str, Any] = {}
        env: dict[str, str] = {}
        secrets: dict[str, Path] = {}
        for key in ("*", model, f"{model}:{version}"):
            rule = self.written.get(key, {})
            merged.update(rule)
            env.update(rule.get("env", {}))
            secrets.update(rule.get("secrets", {}))
        task = TaskSettings(**{key: merged[key] for key in TASK_KEYS if key in merged})
        served = {key: merged[key] for key in HTTP_KEYS if key in merged}
        merged = {key: value for key, value in merged.items() if key not in TASK_KEYS + HTTP_KEYS}
        if merged.get("mode") is Mode.HTTP:
            merged["http"] = http_settings(served, model, self.folder)
            env = {**preset_of(served).env, **env}
        return ModelSettings(**{**merged, "env": env, "secrets": secrets, "task": task})


class Role(StrEnum):
    SUBMIT = "submit"
    READ = "read"
    DEPLOY = "deploy"
    ADMIN = "admin"


@dataclass(frozen=True)
class Token:
    name: str
    """It owns the jobs that it submits, so the secret can be changed without losing them."""
    secret: str = field(repr=False)
    role: Role
    references: References | None = None
    """They narrow the config's."""
    max_priority: int = MAX_PRIORITY
    max_queued: int | None = None
    models: tuple[str, ...] | None = None
    """The names that it may use, in which `*` stands for anything. None for all."""
    weight: float = 1.0
    """Its share of the sheep's time, beside those of other owners."""


@dataclass(frozen=True)
class Limits:
    input_size: int = 5 * GiB
    output_size: int = 50 * GiB
    queued_jobs: int = 1_000_000
    waiters: int = 10_000


@dataclass(frozen=True)
class Settings:
    node: str
    data_root: Path
    pools: tuple[PoolSettings, ...]
    host: str = "127.0.0.1"
    port: int = 5000
    tokens: tuple[Token, ...] = ()
    open_to_all: bool = False
    """`auth: none`: no token is needed, on any address and under any host name."""
    database: str | None = field(default=None, repr=False)
    """A PostgreSQL URL. Without one, the ledger is a SQLite file in the data root."""
    s3: S3Settings | None = None
    inline_below: int = 64 * KiB
    registry: RegistrySettings | None = None
    models: ModelRules = field(default_factory=ModelRules)
    max_wait: float = 60
    limits: Limits = Limits()
    lease: float = 15
    shutdown_grace: float = 30
    shutdown_delay: float = 0
    retention: float | None = 30 * 86400
    """None keeps finished jobs for ever."""
    gateway_retention: float = 3600
    """`retention` holds too, if it is shorter."""
    webhooks: WebhookSettings = WebhookSettings()
    references: References = field(default_factory=References)
    log_level: str = "info"
    log_format: str = "text"
    classic: bool = False
    """The file has `sheep` in place of `pools`."""
    classic_start: bool = False
    """The node was started with no subcommand."""
    secret_variables: frozenset[str] = frozenset()
    """The environment variables that hold Shepherd's own credentials. No runner inherits them."""

    @cached_property
    def classic_is_open(self) -> bool:
        """Anyone, and any web page, may use the classic routes."""
        return self.classic_start and not self.tokens

    @cached_property
    def shortest_retention(self) -> float:
        return min([self.retention or math.inf, *self.models.retentions])

    def retention_of(self, model: str, version: str) -> float:
        return self.models.settings_for(model, version).retention or self.retention or math.inf

    def declares(self, model: str, version: str) -> bool:
        """Whether an image of that name is a version even with no runner in it."""
        return self.classic or self.models.settings_for(model, version).mode is not Mode.RUNNER
