"""A job, as a model sees it."""

from __future__ import annotations

import builtins
import io
import json
import math
import os
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from shepherd.runner.protocol import MAX_VALUE, Emitted, Progress
from shepherd.runner.values import to_json


class BadInput(Exception):
    """Raise this when the caller is at fault. The job fails as `input`, with your message."""


class Job:
    """One job's inputs and parameters. Its folders are made only when the model asks for them."""

    _fraction: float | None = None
    _interrupt: Callable[[], object] | None = None
    """Cancels its task, while it has one."""
    _copied = False
    """Whether another process may have a copy of any job, and so may have made its folders."""

    def __init__(
        self,
        id: str,
        attempt: int,
        params: dict[str, Any],
        contents: Mapping[str, builtins.bytes | None],
        folder: str,
        ticket: int,
        report: Callable[[Progress | Emitted], None],
        inflate: int = 0,
    ) -> None:
        self.id = id
        self.attempt = attempt
        self.params = params
        self.cancelled = False
        self._contents = contents
        self._folder = folder
        self._ticket = ticket
        self._report = report
        self._inflate = inflate

    def __getstate__(self) -> dict[str, Any]:
        Job._copied = True
        return {name: value for name, value in vars(self).items() if name not in ("_interrupt", "_calls")}

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    @cached_property
    def inputs(self) -> Path:
        """The folder of input files."""
        folder = Path(self._folder, "inputs")
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in self._contents.items():
            if data is not None and not (path := folder / name).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                # A child may be here too, and must not read half a file.
                draft = Path(self._folder, f"{os.getpid()}-{threading.get_ident()}")
                draft.write_bytes(data)
                draft.replace(path)
        return folder

    @cached_property
    def outputs(self) -> Path:
        """An empty folder. Every file left in it is stored."""
        folder = Path(self._folder, "outputs")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def bytes(self, name: str = "input") -> builtins.bytes:
        """An input's content. The only input needs no name, whatever it is called."""
        if name == "input" and len(self._contents) == 1:
            (name,) = self._contents
        if name not in self._contents:
            present = ", ".join(f"`{other}`" for other in self._contents) or "none"
            raise BadInput(f"The job has no input `{name}`; it has {present}.")
        data = self._contents[name]
        return (self.inputs / name).read_bytes() if data is None else data

    def text(self, name: str = "input", encoding: str = "utf-8-sig") -> str:
        try:
            return self._decoded(name).decode(encoding)
        except UnicodeDecodeError as error:
            raise BadInput(f"The input `{name}` is not {error.encoding} text: {error}.") from None

    def json(self, name: str = "input") -> Any:
        try:
            return json.loads(self._decoded(name))
        except (ValueError, RecursionError) as error:
            raise BadInput(f"The input `{name}` is not JSON: {error}.") from None

    def _decoded(self, name: str) -> builtins.bytes:
        data = self.bytes(name)
        if not self._inflate or not data.startswith(b"\x1f\x8b"):  # A proxy may have inflated it.
            return data
        try:
            size = 0
            for piece in _inflated(data):  # It is measured first, so that too much takes no memory.
                if (size := size + len(piece)) > self._inflate:
                    raise BadInput(
                        f"The input inflates past `limits.input_size`, which is {self._inflate} bytes."
                    )
            return b"".join(_inflated(data))
        except (OSError, EOFError, zlib.error) as error:
            raise BadInput(f"The input was sent as gzip, but is cut off or damaged: {error}.") from None

    def progress(self, fraction: float) -> None:
        """Say how far the job is, from 0 to 1. It is cheap enough for an inner loop."""
        if (
            not math.isnan(fraction)
            and (rounded := round(min(max(float(fraction), 0.0), 1.0), 3)) != self._fraction
        ):
            self._fraction = rounded
            self._report(Progress(self._ticket, rounded))

    def emit(self, data: Any) -> None:
        """Send a partial result, text or anything else that is JSON, to those who follow the job."""
        emit_line(self, data, "`emit` takes")


def _inflated(data: bytes) -> Iterator[bytes]:
    import gzip

    with gzip.open(io.BytesIO(data)) as file:
        while piece := file.read(2**20):
            yield piece


def note_copy() -> None:
    Job._copied = True


def emit_line(job: Job, data: Any, rule: str) -> bytes:
    """Emit a value, and give its JSON. `rule` begins the message for one that cannot be sent."""
    try:
        line = to_json(data).encode()
    except (TypeError, ValueError) as error:
        raise ValueError(f"{rule} text or strict JSON: {error}.") from None
    if len(line) > MAX_VALUE:
        raise ValueError(f"{rule} up to {MAX_VALUE} bytes at a time. Put more in `job.outputs`.")
    job._report(Emitted(job._ticket, line))
    return line


def cancel(job: Job) -> None:
    job.cancelled = True
    if interrupt := job._interrupt:
        interrupt()


def has_outputs(job: Job) -> bool:
    return "outputs" in vars(job) or (Job._copied and Path(job._folder, "outputs").is_dir())


def discard_files(job: Job) -> None:
    """Remove what a run has made. The inputs that the node placed are needed for the next one."""
    import shutil  # It is seldom needed, and would slow every start.

    staged = None in job._contents.values()
    shutil.rmtree(Path(job._folder, "outputs") if staged else job._folder, ignore_errors=True)


def has_folder(job: Job) -> bool:
    made = vars(job)
    if "outputs" in made or "inputs" in made or None in job._contents.values():
        return True
    return Job._copied and Path(job._folder).is_dir()
