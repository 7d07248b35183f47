"""The settings of a model that is an HTTP server, and which of its paths a caller may reach."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any

from shepherd.config.presets import PRESETS, Preset

# With no `%`, `;`, `\`, `.` or `..` segment, or doubled slash, every server reads a path as it is written.
_SEGMENT = r"(?!\.+(?:/|\Z))[A-Za-z0-9._~:@+=,-]+"
_PLAIN_PATH = re.compile(rf"(?=/.{{0,1023}}\Z)(?:/{_SEGMENT})*/?")
_IMAGE = re.compile(
    r"(?=.{1,512}\Z)(?:[A-Za-z0-9.-]+(?::[0-9]+)?/)?[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*"
    r"(?::\w[\w.-]{0,127})?(?:@sha256:[0-9a-f]{64})?",
    re.ASCII,
)

SERVED = "{name}"
"""In a path of the gateway's: the name under which the server knows the model."""

Condition = Mapping[str, tuple[str, ...]]
"""Holds for a JSON object in which one of these fields has one of its values."""


@dataclass(frozen=True)
class HttpSettings:
    """The keys of a model that `mode: http` has, with its preset's defaults filled in."""

    server: str | None = None
    command: tuple[str, ...] | None = None
    image: str | None = None
    port: int = 8000
    ready: str | None = None
    """None if the server is ready once it accepts a connection."""
    ready_if: Condition = field(default_factory=dict, hash=False)
    broken_if: Condition = field(default_factory=dict, hash=False)
    path: str = "/"
    paths: tuple[str, ...] = ()
    failed_if: Condition = field(default_factory=dict, hash=False)
    served_name: str | None = None
    max_in_flight: int = 1
    busy: tuple[int, ...] = (429, 503)
    sleep: str | None = None
    wake: str | None = None
    folder: Path = Path()
    """The config's, where a process starts. It is no key."""

    @property
    def is_process(self) -> bool:
        """Otherwise it is a container."""
        return self.command is not None and self.image is None

    @property
    def own_port(self) -> str | None:
        """A port that the `command` of a well-known server insists on, where Shepherd would never look."""
        if not (self.server and self.is_process):
            return None
        port = _word_after(("--port", "--http-port"), self.command or ())
        return port if port and port.isdigit() else None

    def allows(self, path: str) -> bool:
        """Whether a caller may send a job there. What is allowed must reach the server as it is."""
        if not _PLAIN_PATH.fullmatch(path) or self.is_reserved(path):
            return False
        return path == self.path or any(fnmatchcase(path, pattern) for pattern in self.paths)

    def served(self, path: str, model: str) -> str:
        return path.replace(SERVED, self.served_name or model)

    def is_reserved(self, path: str) -> bool:
        """Whether a server could take it for `sleep` or `wake`."""
        return any(own and _route(own) == _route(path) for own in (self.sleep, self.wake))


HTTP_KEYS = tuple(key.name for key in fields(HttpSettings) if key.name != "folder")


def http_settings(written: Mapping[str, Any], model: str, folder: Path) -> HttpSettings:
    preset = preset_of(written)
    settings = HttpSettings(**{**preset.keys, **written}, folder=folder)
    if settings.command and settings.is_process:
        words = (f"{Path.home()}{word[1:]}" if word.startswith("~/") else word for word in settings.command)
        settings = replace(settings, command=tuple(words))
    if preset.named_by is None:
        return settings
    name = settings.served_name or _word_after(preset.named_by, settings.command or ()) or model
    return replace(
        settings,
        served_name=name,
        ready=settings.ready and settings.ready.replace("{name}", name),
        path=settings.path.replace("{name}", name),
        paths=tuple(path.replace("{name}", name) for path in settings.paths),
    )


def preset_of(written: Mapping[str, Any]) -> Preset:
    return PRESETS[written["server"]] if "server" in written else Preset()


def parse_image(text: str) -> str:
    if not _IMAGE.fullmatch(text):
        raise ValueError("expected an image as `docker pull` takes it, such as ghcr.io/team/server:1.2")
    return text


def parse_route(text: str) -> str:
    if not re.fullmatch(r"/[!-\"$-z|~]*", text):
        raise ValueError("expected a path on the server, such as /health, with no host, space, brace or `#`")
    return text


def parse_path_pattern(text: str) -> str:
    if not _PLAIN_PATH.fullmatch(text.replace("*", "x")):
        raise ValueError("expected a path such as /v1/embeddings or /v1/*, with no host, query, `%` or `..`")
    return text


def _route(path: str) -> str:
    return path.partition("?")[0].rstrip("/").lower()


def _word_after(flags: Sequence[str], command: Sequence[str]) -> str | None:
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word])]
    following = (word for flag in flags for before, word in pairwise(words) if before == flag)
    return next((word for word in following if not word.startswith("-")), None)
