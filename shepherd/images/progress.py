"""Reads the stream of events with which the engine answers a pull, a push or a build."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from docker.errors import APIError

Log = Callable[[str], None]


class StreamError(Exception):
    """The engine answered 200, and then reported a failure."""


def cause(error: Exception) -> str:
    """Give the engine's own words, without the request that the SDK puts around them."""
    return str(error.explanation if isinstance(error, APIError) else error)


def lines(events: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Tell the events as text: one line for each stage of a layer, and not for each tick of its bar."""
    stages: dict[str, str] = {}
    for event in events:
        if error := event.get("errorDetail", {}).get("message") or event.get("error"):
            raise StreamError(error)
        yield from filter(str.strip, event.get("stream", "").splitlines())
        layer, status = event.get("id", ""), event.get("status")
        if status and stages.get(layer) != status:
            stages[layer] = status
            yield f"{layer}: {status}" if layer else status
