"""A job, as a model sees it."""

from __future__ import annotations

import builtins
import json
import shutil
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any


class BadInput(Exception):
    """Raise this when the caller is at fault. The job fails as `input`, with your message."""


class Job:
    """One job's inputs and parameters. Its folders are made only when the model asks for them."""

    def __init__(
        self,
        id: str,
        attempt: int,
        params: dict[str, Any],
        contents: Mapping[str, builtins.bytes | None],
        folder: str,
    ) -> None:
        self.id = id
        self.attempt = attempt
        self.params = params
        self.cancelled = False
        self._contents = contents
        self._folder = folder

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    @cached_property
    def inputs(self) -> Path:
        """The folder of input files."""
        folder = Path(self._folder, "inputs")
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in self._contents.items():
            if data is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data)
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
            return self.bytes(name).decode(encoding)
        except UnicodeDecodeError as error:
            raise BadInput(f"The input `{name}` is not {error.encoding} text: {error}.") from None

    def json(self, name: str = "input") -> Any:
        try:
            return json.loads(self.bytes(name))
        except (ValueError, RecursionError) as error:
            raise BadInput(f"The input `{name}` is not JSON: {error}.") from None


def has_outputs(job: Job) -> bool:
    return "outputs" in vars(job)


def discard_files(job: Job) -> None:
    """Remove what a run has made. The inputs that the node placed are needed for the next one."""
    staged = None in job._contents.values()
    shutil.rmtree(Path(job._folder, "outputs") if staged else job._folder, ignore_errors=True)


def has_folder(job: Job) -> bool:
    return has_outputs(job) or "inputs" in vars(job) or None in job._contents.values()
