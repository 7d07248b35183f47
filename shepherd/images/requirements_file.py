"""Reads a requirements file as pip does, for images and for bare sheep alike. Mistakes are left for pip."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_SOURCES = ("index-url", "extra-index-url", "find-links", "no-index", "trusted-host")
"""The options that say where packages come from."""

_SHORT = {"i": "index-url", "f": "find-links", "r": "requirement", "c": "constraint", "e": "editable"}
_OPTION = re.compile(r"(?:--(?P<long>[a-z-]+)|-(?P<short>[a-z]))[\s=]*(?P<value>.*)")


def read_lines(file: Path) -> list[str]:
    """Less comments and blank lines, and with continued lines joined."""
    content = file.read_bytes()
    text = content.decode(json.detect_encoding(content), "replace")  # PowerShell's `>` writes UTF-16.
    lines = (re.sub(r"(^|\s)#.*", "", line) for line in text.splitlines())
    return list(filter(None, map(str.strip, "\n".join(lines).replace("\\\n", "").split("\n"))))


def all_lines(file: Path, seen: set[str] | None = None) -> Iterator[str]:
    """Its lines, each followed by those of the file that it includes."""
    seen = set() if seen is None else seen
    try:
        if os.path.realpath(file) in seen:
            return
        seen.add(os.path.realpath(file))
        lines = read_lines(file)
    except (OSError, ValueError):
        yield "unreadable"
        return
    for line in lines:
        yield line
        name, value = option(line)
        if name in ("requirement", "constraint"):
            yield from all_lines(file.parent / value, seen)


def option(line: str) -> tuple[str | None, str]:
    """The long name and the value of the option that the line starts with, if it does."""
    if found := _OPTION.fullmatch(line):
        return found["long"] or _SHORT.get(found["short"], found["short"]), found["value"].strip("\"'")
    return None, line


def source_lines(lines: Iterable[str]) -> list[str]:
    """With these, one more package can be had from where a file's own come from."""
    return [line for line in lines if option(line)[0] in _SOURCES]
