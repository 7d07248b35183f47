"""A model's values as strict JSON."""

from __future__ import annotations

import json
from typing import Any


def _to_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_to_list).encode
