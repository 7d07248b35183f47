"""What a node tells the others about itself, and its JSON. Unknown fields are passed over."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shepherd.config.servers import HttpSettings
from shepherd.config.settings import ModelSettings, PoolSettings, PoolType
from shepherd.jobs import Failure, FailureKind, Party, Target
from shepherd.scheduling import SheepState, SheepView
from shepherd.sheep.slots import Slot


@dataclass(frozen=True)
class Report:
    """One sheep."""

    slot: Slot
    view: SheepView
    loads: int
    folders: frozenset[str] = frozenset()
    """Every `NAME:VERSION` that its pool has as a folder, or as an entry of the config."""

    def has(self, target: Target, model: ModelSettings) -> bool:
        listed = str(target) in self.folders
        as_image = bool(target.plain.digest or (listed and model.http and model.http.image))
        return any(listed if side.pool.type is PoolType.BARE else as_image for side in self.slot.sides(model))


@dataclass(frozen=True)
class NodeReport:
    sheep: Sequence[Report]
    probes: Mapping[str, Target]
    answers: Mapping[str, Failure | None]
    uploading_since: str | None
    """The oldest key whose files no row names yet."""
    progress: Mapping[str, float]
    """Of its running jobs, by token."""
    servers: Mapping[str, HttpSettings] = field(default_factory=dict)
    """Its entries, by `NAME:VERSION`. Only what it takes to accept their jobs is told."""


def encode(report: NodeReport) -> str:
    return json.dumps(
        {
            "sheep": [_sheep_fields(sheep) for sheep in report.sheep],
            "folders": {sheep.slot.pool.name: sorted(sheep.folders) for sheep in report.sheep},
            "probes": report.probes,
            "answers": {key: f and [f.kind, f.message, f.traceback] for key, f in report.answers.items()},
            "uploading_since": report.uploading_since,
            "progress": report.progress,
            "servers": {name: _server_fields(http) for name, http in report.servers.items()},
        }
    )


@functools.lru_cache(maxsize=128)
def decode(node: str, text: str) -> NodeReport:
    fields = json.loads(text)
    folders = {pool: frozenset(names) for pool, names in fields.get("folders", {}).items()}
    return NodeReport(
        [_sheep(node, sheep, folders[sheep["pool"]]) for sheep in fields.get("sheep", [])],
        {key: Target(*target) for key, target in fields.get("probes", {}).items()},
        {key: f and Failure(FailureKind(f[0]), *f[1:3]) for key, f in fields.get("answers", {}).items()},
        fields.get("uploading_since"),
        fields.get("progress", {}),
        {name: _server(server) for name, server in fields.get("servers", {}).items()},
    )


def _sheep_fields(sheep: Report) -> dict[str, Any]:
    slot, view = sheep.slot, sheep.view
    return {
        "id": slot.id,
        "pool": slot.pool.name,
        "type": slot.pool.type,
        "also_bare": slot.pool.also_bare,
        "memory": slot.pool.memory,
        "gpus": slot.gpus,
        "gpu_memory": slot.gpu_memory,
        "loads": sheep.loads,
        "state": view.state,
        "target": view.target,
        "parked": view.parked,
        "unplaced": view.unplaced,
        "serves": view.serves,
        **{name: getattr(view, name) for name in _PLAIN},
    }


def _sheep(node: str, fields: dict[str, Any], folders: frozenset[str]) -> Report:
    kind, also_bare = PoolType(fields["type"]), fields.get("also_bare", False)
    pool = PoolSettings(fields["pool"], kind, memory=fields["memory"], also_bare=also_bare)
    slot = Slot(fields["id"], pool, tuple(fields["gpus"]), fields["gpu_memory"], node)
    view = SheepView(
        id=slot.name,
        state=SheepState(fields["state"]),
        target=fields["target"] and Target(*fields["target"]),
        parked=tuple(Target(*target) for target in fields["parked"]),
        size=slot.size,
        unplaced=fields.get("unplaced", False),
        pool=pool.name,
        serves=tuple((Party(*party), count) for party, count in fields.get("serves", ())),
        **{name: fields[name] for name in _PLAIN},
    )
    return Report(slot, view, fields["loads"], folders)


def _server_fields(http: HttpSettings) -> dict[str, Any]:
    """A command, or a query, may hold a key."""
    routes = {name: (route := getattr(http, name)) and route.partition("?")[0] for name in _ROUTES}
    return {
        **routes,
        "image": http.image,
        "served_name": http.served_name,
        "paths": http.paths,
        "busy": http.busy,
    }


def _server(fields: dict[str, Any]) -> HttpSettings:
    told = {name: fields[name] for name in (*_ROUTES, "image", "served_name")}
    return HttpSettings(command=(), paths=tuple(fields["paths"]), busy=tuple(fields["busy"]), **told)


_ROUTES = ("path", "sleep", "wake")
_PLAIN = ("since", "took", "idle_since", "held", "priority", "parking")
