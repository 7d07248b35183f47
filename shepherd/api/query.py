"""Reads query strings. This is on every job's path, so it is plain code and not a schema."""

import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple, TypeVar

from aiohttp import web
from yarl import URL

from shepherd.api.access import Caller
from shepherd.config.settings import Role
from shepherd.errors import Forbidden, Malformed
from shepherd.jobs import (
    FOR_EVER,
    MAX_PRIORITY,
    MIN_PRIORITY,
    NO_OPTIONS,
    Options,
    Pin,
    Reference,
    params_text,
)
from shepherd.names import KEY, check_file_name, check_job_id, check_owner, quoted
from shepherd.references import as_object, as_prefix
from shepherd.service.submission import Request

Query = Mapping[str, str]
T = TypeVar("T", bound=str)

LONGEST_URL = 256 * 1024
_PREFIX = re.compile(r"(/[A-Za-z0-9._~%@:+-]+)+/?")

SUBMIT_OPTIONS = frozenset(
    {
        "model",
        "id",
        "params",
        "priority",
        "timeout",
        "expires",
        "pool",
        "sheep",
        "after",
        "webhook",
        "snapshot",
        "path",
        "from",
        "to",
        "group",
        "name",
        "wait",
        "on_hangup",
    }
)
PREDICT_OPTIONS = SUBMIT_OPTIONS | {"stream"}


class ReplyMode(NamedTuple):
    """How the caller of a submission stays with its job."""

    wait: float | None
    stream: bool
    cancels: bool
    """By hanging up."""


def read_query(request: web.Request, allowed: Collection[str] = ()) -> Query:
    return _checked(request.rel_url, allowed)


def _checked(url: URL, allowed: Collection[str]) -> Query:
    """An option that is unknown or repeated is refused: ignoring it would do what the caller did not ask."""
    query = url.query
    for name in query:
        if name not in allowed:
            near = get_close_matches(name[:80], allowed, 1)
            hint = (
                f"Did you mean `{near[0]}`?" if near else f"It takes {', '.join(sorted(allowed)) or 'none'}."
            )
            raise Malformed(f"This route has no option {quoted(name)}. {hint}")
        if len(query.getall(name)) > 1:
            raise Malformed(f"The option `{name}` is given more than once.")
    return query


@lru_cache(maxsize=32)
def read_submission(url: URL, caller: Caller, allowed: frozenset[str]) -> tuple[Request, ReplyMode]:
    """A busy caller sends the same URL again and again, so it is remembered."""
    query = _checked(url, allowed)
    if "model" not in query and "group" not in query:
        raise Malformed("Say which model should run the job: add `?model=NAME`, or `?model=NAME:VERSION`.")
    if "name" in query and "group" not in query:
        raise Malformed("`name` names an item of a group, so it needs `group`. A job's own name is its `id`.")
    mode = _reply_mode(query)
    if "group" in query and (mode.stream or mode.cancels):
        raise Malformed("A group's item takes neither `stream` nor `on_hangup`. Follow it at its `/events`.")
    return read_request(query, caller), mode


def read_request(query: Query, caller: Caller) -> Request:
    """A group, and an item of one, may leave out the model."""
    return Request(
        model=Reference.parse(query["model"]) if "model" in query else Reference("", None, None),
        written=query.get("model", ""),
        id=check_job_id(query["id"]) if "id" in query else None,
        params=params_text(query["params"]) if "params" in query else "{}",
        priority=integer(query, "priority", MIN_PRIORITY, MAX_PRIORITY) or 0,
        timeout=_positive_seconds(query, "timeout"),
        expires=_positive_seconds(query, "expires"),
        pin=Pin(_place(query, "pool"), _place(query, "sheep")),
        owner=caller.name,
        options=_options(query, caller),
        sees=caller.sees,
        group=check_job_id(query["group"], "group") if "group" in query else None,
        name=check_file_name(query["name"]) if "name" in query else None,
    )


def public_path(request: web.Request, path: str) -> str:
    """As the caller must write it: below the prefix that a proxy has taken off. It never names a host."""
    prefix = request.headers.get("X-Forwarded-Prefix")
    return prefix.rstrip("/") + path if prefix and _PREFIX.fullmatch(prefix) else path


def flag(query: Query, name: str) -> bool:
    if (text := query.get(name, "0").lower()) not in ("0", "1", "false", "true"):
        raise Malformed(f"`{name}` must be 1 or 0, not {quoted(text)}.")
    return text in ("1", "true")


def choice(query: Query, name: str, choices: Collection[T]) -> T | None:
    if not (text := query.get(name)):
        return None
    if text not in choices:
        raise Malformed(f"`{name}` must be one of {', '.join(choices)}, not {quoted(text)}.")
    return next(each for each in choices if each == text)


def page_size(query: Query) -> int:
    return (integer(query, "limit", 1, 1000) if query.get("limit") else None) or 100


def page_cursor(query: Query) -> str | None:
    if (cursor := query.get("cursor")) and not KEY.fullmatch(cursor):
        raise Malformed(f"{quoted(cursor)} is not a cursor. Use the `next` of an earlier reply.")
    return cursor or None


def owner_name(query: Query) -> str | None:
    return check_owner(query["owner"]) if query.get("owner") else None


def span(query: Query) -> tuple[float | None, float | None]:
    """`since` and `until`."""
    since, until = _moment(query, "since"), _moment(query, "until")
    if since is not None and until is not None and since > until:
        raise Malformed("`since` is later than `until`.")
    return since, until


def job_id(request: web.Request) -> str:
    return check_job_id(request.match_info["id"])


def integer(query: Query, name: str, least: int, most: int) -> int | None:
    if name not in query:
        return None
    text = query[name].strip()  # An unescaped `+` arrives as a space.
    if not re.fullmatch(r"[-+]?[0-9]{1,12}", text) or not least <= int(text) <= most:
        raise Malformed(f"`{name}` must be a whole number from {least} to {most}, not {quoted(text)}.")
    return int(text)


def seconds(query: Query, name: str) -> float | None:
    if name not in query:
        return None
    text = query[name]
    if not re.fullmatch(r"([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})([eE][-+]?[0-9]{1,2})?", text):
        raise Malformed(f"`{name}` must be a number of seconds, such as 30 or 0.5, not {quoted(text)}.")
    return min(float(text), FOR_EVER)


def _moment(query: Query, name: str) -> float | None:
    if not (text := query.get(name)):
        return None
    try:  # An unescaped `+` arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(:[\d.]+) (\d\d:?\d\d)$", r"\1+\2", text).upper())
    except ValueError:
        raise Malformed(
            f"`{name}` must be a time such as 2026-01-31T09:30:00Z, or a date, not {quoted(text)}."
        ) from None
    return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0)


def _reply_mode(query: Query) -> ReplyMode:
    if (on_hangup := query.get("on_hangup", "continue")) not in ("cancel", "continue"):
        raise Malformed(f"`on_hangup` must be cancel or continue, not {quoted(on_hangup)}.")
    if (stream := flag(query, "stream")) and "wait" in query:
        raise Malformed("A stream lasts until its job ends, so `stream` cannot go with `wait`.")
    return ReplyMode(seconds(query, "wait"), stream, on_hangup == "cancel")


def _options(query: Query, caller: Caller) -> Options:
    after, webhook, snapshot = query.get("after"), query.get("webhook"), query.get("snapshot")
    if query.keys().isdisjoint(("after", "webhook", "snapshot", "path", "from", "to")):
        return NO_OPTIONS
    if after is not None and "from" in query:
        raise Malformed("A job takes its input either `from` a bucket or `after` another job.")
    if snapshot is not None and caller.role is not Role.ADMIN:
        raise Forbidden("A snapshot makes a new version, so it needs a token with the role `admin`.")
    if snapshot is not None and Reference.parse(snapshot).version is None:
        raise Malformed(f"`snapshot` names the new version, as NAME:VERSION, and not {quoted(snapshot)}.")
    if webhook == "":
        raise Malformed("`webhook` is empty. Give a URL, or leave the option out.")
    return Options(
        after=None if after is None else check_job_id(after),
        webhook=webhook,
        snapshot=snapshot,
        path=query.get("path"),
        source=as_object(query["from"], "from") if "from" in query else None,
        destination=as_prefix(query["to"], "to") if "to" in query else None,
    )


def _positive_seconds(query: Query, name: str) -> float | None:
    if (span := seconds(query, name)) == 0:
        raise Malformed(f"`{name}` must be more than 0 seconds.")
    return span


def _place(query: Query, name: str) -> str:
    if name in query and not re.fullmatch(r"[A-Za-z0-9_.-]{1,400}", query[name]):
        raise Malformed(f"{quoted(query[name])} is not the name of a {name}. `GET /v1/sheep` lists them.")
    return query.get(name, "")
