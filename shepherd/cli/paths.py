"""The type of every argument that names a file or a folder."""

import re
from typing import Any

import click

from shepherd.names import quoted

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


class LocalPath(click.Path):
    """To the system, `s3://results/out` is a folder `results/out` inside one named `s3:`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str) and _URL.match(value):
            self.fail(f"{quoted(value)} is a URL, and this takes a path on this machine.", param, ctx)
        return super().convert(value, param, ctx)


class PathOrBucket(LocalPath):
    """Also an `s3://` URL, which the node reads or writes. Both stay as they were typed."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if in_bucket(value) else super().convert(value, param, ctx)


def in_bucket(argument: str | None) -> bool:
    return argument is not None and argument.startswith("s3://")
