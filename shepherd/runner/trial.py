"""Runs a model in the calling process, for debuggers and unit tests."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Union

from shepherd.runner.calls import Caller
from shepherd.runner.children import Reporter
from shepherd.runner.importing import FOLDER, OTHER_NAME, ModelFinder
from shepherd.runner.job import Job
from shepherd.runner.model import find_model
from shepherd.runner.protocol import Emitted, Progress
from shepherd.runner.results import encode_result, one_for_each

Content = Union[bytes, str, Path]


@dataclass(frozen=True)
class Trial:
    """What a job would have stored."""

    files: dict[str, bytes]
    emitted: list[Any]
    """What the model yielded, or passed to `job.emit`."""

    @property
    def output(self) -> bytes | None:
        return self.files.get("output")

    def json(self) -> Any:
        return json.loads(self.files["output"])


def try_model(
    folder: str | os.PathLike[str],
    inputs: Mapping[str, Content] | Content,
    params: Mapping[str, Any] | None = None,
) -> Trial:
    """Load the model in `folder` and run one job on it. What the model raises is raised here.

    An input is bytes, text or the `Path` of a file; one by itself is the input named `input`.
    """
    import tempfile  # Every runner imports this module, and would start later for it.

    folder = Path(folder).resolve()
    named = inputs if isinstance(inputs, Mapping) else {"input": inputs}
    contents = {name: _read(content) for name, content in named.items()}
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shepherd", folder.parent.name)
    cache.mkdir(parents=True, exist_ok=True)

    reports: list[Progress | Emitted] = []
    with tempfile.TemporaryDirectory() as work, _inside(folder), contextlib.ExitStack() as stack:
        reporter = stack.enter_context(contextlib.closing(Reporter(Path(work), reports.append)))
        job = Job("trial", 1, json.loads(json.dumps(dict(params or {}))), contents, work, 0, reporter)
        caller = Caller(find_model(folder, cache))
        if caller.loop is not None:
            stack.callback(caller.loop.close)
        caller.load()
        (result,) = one_for_each(caller.drive(lambda: caller.predict([job])), 1)
        output, _ = encode_result(result)
        files = {
            path.relative_to(job.outputs).as_posix(): path.read_bytes()
            for path in sorted(job.outputs.rglob("*"))
            if path.is_file() and not path.is_symlink()
        }
    emitted = [json.loads(report.data) for report in reports if isinstance(report, Emitted)]
    return Trial(files if output is None else {**files, "output": output}, emitted)


def _read(content: Content) -> bytes:
    if isinstance(content, Path):
        return content.read_bytes()
    return content.encode() if isinstance(content, str) else content


@contextlib.contextmanager
def _inside(folder: Path) -> Iterator[None]:
    """Work in the folder, then forget its modules: the next version has others with the same names."""
    directory, path, hooks, modules = Path.cwd(), sys.path[:], sys.path_hooks[:], dict(sys.modules)
    argv = sys.argv
    sys.argv = [str(folder / "model.py")]
    os.chdir(folder)
    try:
        yield
    finally:
        for name in [name for name in sys.modules.keys() - modules.keys() if _comes_from(folder, name)]:
            del sys.modules[name]
        for name in ("model", OTHER_NAME, "__main__"):
            sys.modules.pop(name, None)
            if name in modules:
                sys.modules[name] = modules[name]
        os.environ.pop(FOLDER, None)
        sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, ModelFinder)]
        sys.argv = argv
        os.chdir(directory)
        sys.path[:], sys.path_hooks[:] = path, hooks


def _comes_from(folder: Path, module: str) -> bool:
    top = module.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None)
    if spec is None or top in ("model", "shepherd"):
        return top == "model"
    places = [Path(place) for place in (spec.origin or "", *(spec.submodule_search_locations or ()))]
    return any(
        place.is_relative_to(folder) and "site-packages" not in place.relative_to(folder).parts
        for place in places
    )
