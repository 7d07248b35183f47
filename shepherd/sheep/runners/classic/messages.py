"""The classic protocol's messages."""

import json
import re
from typing import Any

from shepherd.runner.protocol import Fault, clean

_TYPE_LINE = "\nException type: "


def input_message(job_id: str, root: str) -> bytes:
    """Old runners refuse a field that they do not know."""
    fields = {"message_type": "InputMessage", "identity": "", "job_id": job_id, "io_data_root": root}
    return json.dumps({"message": fields}).encode()


def read_answer(frame: bytes) -> tuple[str, Fault | None]:
    """The job's id, and its fault if it has failed. Raises `ValueError`."""
    try:
        fields = json.loads(frame)["message"]
        kind, job_id = fields["message_type"], fields["job_id"]
    except (KeyError, TypeError, RecursionError):
        raise ValueError("it needs a `message` with `message_type` and `job_id`") from None
    if kind == "DoneMessage":
        return str(job_id), None
    if kind != "ErrorMessage":
        raise ValueError("it is neither a DoneMessage nor an ErrorMessage")
    message = _text(fields, "message", "short_error") or "The runner reported an error."
    traceback = _text(fields, "exception_traceback", "long_error")
    # A native failure has no field for the type, so it travels as the traceback's last line.
    if exception_type := " ".join(_text(fields, "exception_type").split())[:200]:
        traceback += _TYPE_LINE + exception_type
    return str(job_id), Fault("model", clean(message), clean(traceback))


def split_traceback(traceback: str | None) -> tuple[str | None, str | None]:
    """The exception's type and traceback, as the runner sent them."""
    if match := re.search(f"{_TYPE_LINE}(.+)\\Z", traceback or ""):
        return match[1], match.string[: match.start()] or None
    return None, traceback or None


def _text(fields: dict[str, Any], *names: str) -> str:
    """The second name is that of releases before 0.5."""
    return next((str(fields[name]) for name in names if fields.get(name) is not None), "")
