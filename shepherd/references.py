"""Objects in users' own buckets, as `s3://BUCKET/KEY`: how they are written, and which may be used."""

import posixpath
import re
from typing import NamedTuple

from shepherd.errors import Malformed, ShepherdError
from shepherd.names import quoted

_SCHEME = "s3://"
_LONGEST_KEY = 1024
BUCKET_NAME = re.compile(r"(?!.*(?:\.\.|\.-|-\.))(?![0-9]+(?:\.[0-9]+){3}\Z)[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]")


class ReferenceNotAllowed(ShepherdError):
    """The caller named a place in a bucket that the config does not open to it."""

    code = "reference_not_allowed"


class References(NamedTuple):
    """The prefixes that `from` and `to` may name. Each is normal, and ends in a slash."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()

    def within(self, wider: "References") -> "References":
        return References(_common(self.read, wider.read), _common(self.write, wider.write))


def as_prefix(text: str, option: str) -> str:
    """Whole segments, so that `s3://corpus/in` does not take in `s3://corpus/inbox/`."""
    return _normal(text, option) + "/"


def as_object(text: str, option: str) -> str:
    url = _normal(text, option)
    if text.endswith("/") or not split(url)[1]:
        raise Malformed(
            f"`{option}` must name one object here, and {quoted(text)} is a prefix. "
            "For an item for each object under it, use `POST /v1/groups?from=`."
        )
    return url


def split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url.removeprefix(_SCHEME).partition("/")
    return bucket, key


def is_plain(key: str) -> bool:
    """Whether it means the same to a server or a proxy that tidies paths, and to one that does not."""
    return {"", ".", ".."}.isdisjoint(key.split("/")) and ".." not in re.split(r"[/\\]", key)


def check_apart(source: str | None, destination: str | None) -> None:
    """Or outputs could replace inputs, or be listed as more of them."""
    if not source or not destination:
        return
    if source.startswith(destination) or (source.endswith("/") and destination.startswith(source)):
        raise Malformed(
            f"`to` ({quoted(destination)}) overlaps `from` ({quoted(source)}). Neither may lie in the other."
        )


def _normal(text: str, option: str) -> str:
    """Keys are taken as they are written: `%` is an ordinary character."""
    if text[: len(_SCHEME)].lower() != _SCHEME or re.search("[\0\ud800-\udfff]", text):
        raise Malformed(f"`{option}` must be written as s3://BUCKET/KEY, and not as {quoted(text)}.")
    path = posixpath.normpath("/" + text[len(_SCHEME) :])[1:]
    bucket, key = split(path)
    if not BUCKET_NAME.fullmatch(bucket):
        raise Malformed(
            f"{quoted(bucket)} in `{option}` is not a bucket's name: "
            "3 to 63 lower-case letters and digits, with `-` or `.`."
        )
    if len(key.encode()) > _LONGEST_KEY or (key and not is_plain(key)):
        raise Malformed(f"The key in `{option}` may take {_LONGEST_KEY} bytes, and no `..` by a backslash.")
    return _SCHEME + path


def _common(some: tuple[str, ...], others: tuple[str, ...]) -> tuple[str, ...]:
    inner = [each for each in some if each.startswith(others)]
    return tuple(dict.fromkeys(inner + [each for each in others if each.startswith(some)]))
