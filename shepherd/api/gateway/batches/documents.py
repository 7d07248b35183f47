"""A file and a group as OpenAI's objects."""

from shepherd.documents import Document
from shepherd.groups import Group, Stop
from shepherd.service.batches import BatchFile

KIND = "batch"
_ENDS = {Stop.NONE: "completed", Stop.CANCELLED: "cancelled", Stop.EXPIRED: "expired"}
STATUSES = ("in_progress", "finalizing", "cancelling", "failed", *_ENDS.values())


def file_document(file: BatchFile) -> Document:
    return {
        "id": file.id,
        "object": "file",
        "bytes": file.size,
        "created_at": int(file.created_at),
        "expires_at": int(file.expires_at),
        "filename": file.filename,
        "purpose": file.purpose,
        "status": "processed",
    }


def end_of(group: Group) -> Document | None:
    """What was noted when its files were written, unless it has been retried since."""
    end: Document | None = group.template.extra.get("end")
    return end if end and end["of"] == group.finished_at else None


def batch_document(group: Group) -> Document:
    extra, end = group.template.extra, end_of(group) or {}
    status = _status(group)
    times: dict[str, float | None] = dict.fromkeys(STATUSES)
    if status == "failed":
        times[status] = group.created_at
    else:
        times["in_progress"] = group.created_at
        times["cancelling" if group.stopped is Stop.CANCELLED else "finalizing"] = group.finished_at
        times[_ENDS[group.stopped]] = end.get("at")
    models = list(group.template.routes)
    return {
        "id": group.id,
        "object": "batch",
        **extra["asked"],
        "model": models[0] if len(models) == 1 else None,
        "status": status,
        "errors": {"object": "list", "data": extra["errors"]} if status == "failed" else None,
        "output_file_id": end.get("output_file_id"),
        "error_file_id": end.get("error_file_id"),
        "request_counts": {"total": extra["lines"], **(end.get("counts") or _counts(group))},
        "usage": end.get("usage"),
        "created_at": int(group.created_at),
        "expires_at": group.expires_at and int(group.expires_at),
        **{f"{name}_at": time and int(time) for name, time in times.items()},
    }


def page_document(documents: list[Document], limit: int) -> Document:
    """Given one more than `limit`, if there are more."""
    data = documents[:limit]
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {
        "object": "list",
        "data": data,
        "first_id": first,
        "last_id": last,
        "has_more": len(documents) > limit,
    }


def _status(group: Group) -> str:
    if "errors" in group.template.extra:
        return "failed"
    if end_of(group):
        return _ENDS[group.stopped]
    if group.stopped is Stop.CANCELLED:
        return "cancelling"
    return "finalizing" if group.final or group.stopped else "in_progress"


def _counts(group: Group) -> dict[str, int]:
    """A line with several strings for a Python model is several items. Until the end, this goes by shares."""
    lines, items = group.template.extra["lines"], max(group.listed, 1)
    return {"completed": group.done * lines // items, "failed": group.failed * lines // items}
