"""Reads the stream of events with which the engine answers a pull, a push or a build."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Log = Callable[[str], None]


class StreamError(Exception):
    """The engine answered 200, and then reported a failure."""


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
