"""What a model, a version, a job or a file may be called; and the keys that Shepherd makes up itself."""

import itertools
import re
import secrets
from collections.abc import Collection
from urllib.parse import quote

from shepherd import clock
from shepherd.errors import Malformed

_SEGMENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
MODEL_NAME = re.compile(rf"(?=.{{1,255}}\Z){_SEGMENT}(?:/{_SEGMENT})*")
VERSION_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
JOB_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
KEY = re.compile(r"[0-9a-f]{28}")

_serial = itertools.count()
_process_tag = secrets.token_hex(5)


def new_key(now: float | None = None) -> str:
    """Make a name that is never made again, and that sorts by time."""
    microseconds = int((clock.now() if now is None else now) * 1e6)
    return f"{microseconds:014x}{next(_serial) & 0xFFFF:04x}{_process_tag}"


def tag_of(key: str) -> str:
    """Names the process that made the key."""
    return key[-len(_process_tag) :]


def quoted(text: str) -> str:
    """Show a user's text in a message: short, and on one line."""
    return f"`{repr(text[:80])[1:-1]}{'...' if len(text) > 80 else ''}`"


def check_model(name: str) -> str:
    if not MODEL_NAME.fullmatch(name):
        raise Malformed(
            f"{quoted(name)} is not a model name: use up to 255 lower-case letters and digits, "
            "joined by `.`, `_`, `-` or `/`."
        )
    return name


def check_version(name: str, what: str = "version") -> str:
    if not VERSION_NAME.fullmatch(name):
        raise Malformed(
            f"{quoted(name)} is not a valid {what}: use 1 to 128 letters, digits, `_`, `.` and `-`, "
            "not starting with `.` or `-`."
        )
    return name


def check_job_id(job_id: str, what: str = "job") -> str:
    if not JOB_ID.fullmatch(job_id):
        raise Malformed(
            f"{quoted(job_id)} is not a {what} id: use 1 to 128 letters, digits, `.`, `_` and `-`, "
            "starting with a letter or digit."
        )
    return job_id


def check_owner(name: str) -> str:
    if not (0 < len(name) <= 255 and name.isprintable()):
        raise Malformed(f"{quoted(name)} is not an owner. Give the `name` of a token.")
    return name


def check_file_name(name: str, siblings: Collection[str] = ()) -> str:
    """Refuse a name that could not be a file of its own inside the job's folder, beside `siblings`."""
    if re.search("[\0\ud800-\udfff]", name):
        problem = "it holds NUL, or bytes that are not UTF-8"
    elif any(segment in ("", ".", "..") for segment in name.split("/")):
        problem = "it must be a relative path with no empty, `.` or `..` part"
    elif len(name.encode()) > 768 or any(len(segment) > 255 for segment in name.encode().split(b"/")):
        problem = "it may take 768 bytes, and 255 between slashes"
    elif name in siblings:
        problem = "it is used twice"
    elif any(other.startswith(name + "/") or name.startswith(other + "/") for other in siblings):
        problem = "one name cannot be both a file and a folder"
    else:
        return name
    raise Malformed(f"{quoted(name)} cannot name a file: {problem}.")


def fit_file_name(name: str) -> str:
    """For a name that was not chosen for Shepherd: itself, or else escaped into one harmless part."""
    try:
        return check_file_name(name)
    except Malformed:
        return quote(name, safe="", errors="surrogatepass").replace(".", "%2E")
