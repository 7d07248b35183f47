"""A model's values as strict JSON, each in its natural form. What would lose its meaning is refused.

No library is imported for this: one that is not loaded has made no values.
"""

from __future__ import annotations

import binascii
import dataclasses
import enum
import io
import json
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
_KEY_OF_NO_TEXT = re.compile(r'"(?:[-0-9][-+.e0-9]*|true|false|null)": ')


def to_json(value: Any) -> str:
    try:
        text = _encode(value)
    except TypeError:  # The encoder asks nobody about keys.
        text = _encode(_with_text_keys(value))
    if "{" in text and _KEY_OF_NO_TEXT.search(text):
        json.loads(text, object_pairs_hook=_unique)  # Both 1 and "1" are written as "1".
    return text


def to_rows(results: Any) -> Any:
    """A batch's array, series or data frame as a list."""
    if _is(results, "pandas", "Series"):
        return _cells(results)
    if _is(results, "pandas", "DataFrame") or _is(results, "polars", "DataFrame", "Series"):
        return _natural(results)
    return _natural(results) if hasattr(results, "tolist") else results


def is_image(value: Any) -> bool:
    return _is(value, "PIL.Image", "Image")


def encode_image(image: Any) -> tuple[bytes, str]:
    """Without loss: as PNG, or as TIFF if PNG cannot hold its pixels."""
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":  # That is a photo with its previews.
        raise ValueError("it holds an image with several frames; save that in `job.outputs`")
    kind, file = "png" if image.mode in _PNG_MODES else "tiff", io.BytesIO()
    try:
        image.save(file, kind, exif=image.info.get("exif", b""))  # It says which way is up.
    except OSError as error:
        raise ValueError(f"it holds an image that cannot be saved: {error}") from None
    return file.getvalue(), f"image/{kind}"


def _natural(value: Any) -> Any:
    """One step towards JSON, for a value that is not yet."""
    if _is(value, "numpy", "ndarray", "generic"):
        return _from_numpy(value)
    if hasattr(pandas := sys.modules.get("pandas"), "DataFrame") and pandas is not None:
        if value is pandas.NaT or value is pandas.NA:
            return None
        if isinstance(value, (pandas.Series, pandas.DataFrame)):
            return _from_pandas(value, pandas)
    if hasattr(value, "tolist"):
        return value.tolist()
    if _is(value, "polars", "DataFrame", "Series"):
        return value.to_dicts() if hasattr(value, "to_dicts") else value.to_list()
    if _is(value, "pyarrow", "Table", "RecordBatch", "ChunkedArray"):
        return value.to_pylist()
    if _is(value, "datetime", "date", "time") or _is(value, "pandas", "Timedelta"):
        return value.isoformat()
    if _is(value, "datetime", "timedelta"):
        seconds = f"{abs(value.total_seconds()):f}".rstrip("0").rstrip(".")
        return f"{'-' if value.days < 0 else ''}PT{seconds}S"
    if _is(value, "uuid", "UUID") or (_is(value, "decimal", "Decimal") and value.is_finite()):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if _is(value, "pydantic.main", "BaseModel") or _is(value, "pydantic.v1.main", "BaseModel"):
        return _from_pydantic(value)
    if is_image(value):
        data, content_type = encode_image(value)
        return f"data:{content_type};base64,{binascii.b2a_base64(data, newline=False).decode()}"
    advice = "; a file belongs in `job.outputs`" if _is(value, "pathlib", "PurePath") else ""
    raise TypeError(f"it holds a {type(value).__name__}{advice}")


def _from_numpy(array: Any) -> Any:
    """`tolist` would drop the names of fields, and give bare nanoseconds for times."""
    names, kind = array.dtype.names, array.dtype.kind
    if not names and kind not in "mM":
        return array.tolist()
    if array.ndim:
        return list(array)
    if names:
        return {name: array[name] for name in names}
    if array != array:
        return None
    if kind == "M":
        return str(array)
    if (span := array.astype("timedelta64[us]")) != array:
        raise ValueError(f"it holds {array}, and a duration may have only whole microseconds")
    return span.tolist()


def _from_pandas(table: Any, pandas: Any) -> Any:
    index = table.index
    numbered = isinstance(index, pandas.RangeIndex) and (index.start, index.step, index.name) == (0, 1, None)
    if table.ndim == 1:
        return _cells(table) if numbered else _labelled(index, _cells(table))
    if not numbered:
        table = table.reset_index()
    columns = _labelled(table.columns, [_cells(column) for _, column in table.items()])
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def _cells(series: Any) -> list[Any]:
    return [None if missing else cell for cell, missing in zip(series.tolist(), series.isna().tolist())]


def _from_pydantic(model: Any) -> Any:
    if not hasattr(model, "model_dump"):
        return model.dict(by_alias=True)
    with suppress(ValueError):  # It may hold what only we know, such as an array.
        return model.model_dump(mode="json", by_alias=True)
    return model.model_dump(by_alias=True)


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return _labelled(value, [_with_text_keys(item) for item in value.values()])
    if isinstance(value, (list, tuple)):
        return [_with_text_keys(item) for item in value]
    if value is None or isinstance(value, (str, int, float)):
        return value
    return _with_text_keys(_natural(value))


def _labelled(labels: Any, values: list[Any]) -> dict[str, Any]:
    return _unique([(_key(label), value) for label, value in zip(labels, values)])


def _key(label: Any) -> str:
    try:
        key = _with_text_keys(label)
    except TypeError:
        key = []
    if isinstance(key, (list, dict)):
        raise ValueError(f"it has a {type(label).__name__} as a key or label, where JSON needs text")
    return key if isinstance(key, str) else _encode(key)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it has the key or label `{key}` twice, so one would be lost")
        found[key] = value
    return found


def _is(value: Any, library: str, *names: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and any(isinstance(value, getattr(module, name, ())) for name in names)


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_natural).encode
