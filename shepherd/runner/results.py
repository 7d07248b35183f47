"""Turns what a model returns or raises into outputs and faults."""

from __future__ import annotations

import errno
import traceback
from pathlib import Path
from typing import Any

from shepherd.runner.importing import explain_import
from shepherd.runner.job import BadInput
from shepherd.runner.model import ModelDefinitionError
from shepherd.runner.protocol import Fault, clean
from shepherd.runner.values import encode_image, is_image, to_json, to_rows


class BadResult(Exception):
    """The model returned something that cannot be stored."""


class Cancelled(Exception):
    """A task or generator was stopped. What it had yielded must not pass for a result."""

    def __str__(self) -> str:
        return "The job was stopped before its end."


def one_for_each(results: Any, jobs: int) -> list[Any]:
    """Check the shape of what `predict_batch` returned."""
    if type(results) is list and len(results) == jobs:
        return results
    results = to_rows(results)
    if not isinstance(results, (list, tuple)):
        raise BadResult(f"`predict_batch` must return a list, not {type(results).__name__}.")
    if len(results) != jobs:
        raise BadResult(f"`predict_batch` returned {len(results)} results for {jobs} jobs.")
    return list(results)


def encode_result(result: Any) -> tuple[bytes | None, str | None]:
    """Give the bytes of the output named `output`, and their content type. Raise a returned exception."""
    if result is None:
        return None, None
    if isinstance(result, BaseException):
        raise result
    if isinstance(result, (bytes, bytearray, memoryview)):
        return bytes(result), "application/octet-stream"
    try:
        if isinstance(result, str):
            return result.encode(), "text/plain; charset=utf-8"
        if is_image(result):
            return encode_image(result)
        return to_json(result).encode(), "application/json"
    except (TypeError, ValueError) as error:
        raise BadResult(f"The result is not bytes, UTF-8 text, None or strict JSON: {error}.") from None


def describe(error: BaseException) -> Fault:
    """Say what went wrong, even if the exception cannot be printed."""
    name = type(error).__name__
    try:
        text = str(error)
    except BaseException:  # noqa: BLE001
        text = "(its message cannot be printed)"
    if not isinstance(error, (BadInput, BadResult, Cancelled, ModelDefinitionError)) or not text:
        text = f"{name}: {text}" if text else name
    text += explain_import(error, text)

    if isinstance(error, BadInput):
        kind = "input"
    elif isinstance(error, MemoryError) or name == "OutOfMemoryError" or "CUDA error: out of memory" in text:
        kind = "oom"
    elif isinstance(error, OSError) and error.errno == errno.ENOSPC:
        kind = "disk"
    else:
        kind = "model"
    return Fault(kind, clean(text), clean(_traceback(error)))


def _is_plumbing(file: str) -> bool:
    return Path(file).parent == Path(__file__).parent or file.startswith("<frozen importlib")


def _traceback(error: BaseException) -> str:
    """Format it from the model's first frame on: the runner's own would only be in the way."""
    frame = error.__traceback__
    while frame is not None and _is_plumbing(frame.tb_frame.f_code.co_filename):
        frame = frame.tb_next
    try:
        return "".join(traceback.format_exception(type(error), error, frame))
    except BaseException:  # noqa: BLE001
        return "".join(traceback.format_tb(frame))
