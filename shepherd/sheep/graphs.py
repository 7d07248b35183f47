"""The format of a task's `graphs.json`."""

import json
import sys
from typing import Any, NamedTuple

from shepherd.config.settings import MiB
from shepherd.jobs import File

LARGEST = 8 * MiB
GRAPHS, NOTE = "graphs", "graphs-note"
"""The names of the job's records."""


class Graphs(NamedTuple):
    content: bytes = b"[]"
    """The last good file, as strict JSON."""
    note: str = ""
    """Why that is not the latest file. One line of ASCII, with nothing of the task's in it."""

    def records(self) -> list[File]:
        kept = {GRAPHS: b"" if self.content == b"[]" else self.content, NOTE: self.note.encode()}
        return [File(name, len(data), "text/plain", None, data) for name, data in kept.items() if data]

    def refusing(self, cause: str) -> "Graphs":
        return Graphs(self.content, f"graphs.json {cause}, so the last good graphs are shown.")

    def updated(self, written: bytes) -> "Graphs":
        if len(written) > LARGEST:
            return self.refusing(f"is larger than {LARGEST // MiB} MiB")
        try:
            document = json.loads(written)
        except (ValueError, RecursionError):
            return self.refusing("is half-written, or not JSON")
        try:
            graphs = [_graph(graph, f"[{n}]") for n, graph in enumerate(_list(document, "the file"))]
        except ValueError as error:
            return self.refusing(f"is invalid ({error})")
        return Graphs(json.dumps(graphs, separators=(",", ":")).encode())


def _graph(graph: Any, where: str) -> dict[str, Any]:
    _check_object(graph, where)
    listed = _list(graph.get("series"), f"{where}.series")
    return {
        "name": _text(graph.get("name"), f"{where}.name"),
        **{axis: _text(graph.get(axis, ""), f"{where}.{axis}") for axis in ("x_axis", "y_axis")},
        "series": [_series(series, f"{where}.series[{n}]") for n, series in enumerate(listed)],
    }


def _series(series: Any, where: str) -> dict[str, Any]:
    _check_object(series, where)
    x, y = (_numbers(series.get(axis), f"{where}.{axis}") for axis in "xy")
    if None in x:
        raise ValueError(f"{where}.x must hold finite numbers")
    if len(x) != len(y):
        raise ValueError(f"{where} has {len(x)} values of x and {len(y)} of y")
    return {"label": _text(series.get("label", ""), f"{where}.label"), "x": x, "y": y}


def _numbers(values: Any, where: str) -> list[float | None]:
    """What is not finite becomes a gap: a loss that has diverged is worth seeing."""
    if not set(map(type, _list(values, where))) <= {int, float, type(None)}:
        raise ValueError(f"{where} must hold numbers")
    return [value if value is not None and abs(value) <= sys.float_info.max else None for value in values]


def _check_object(value: Any, where: str) -> None:
    if not isinstance(value, dict):
        raise ValueError(f"{where} must be an object")


def _list(value: Any, where: str) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"{where} must be a list")
    return value


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{where} must be text")
    return value
