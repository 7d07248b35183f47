"""Results keep their meaning on the way to JSON, or are refused."""

import base64
import datetime as dt
import enum
import io
import json
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pydantic
import pytest
from PIL import Image

from shepherd.runner.results import BadResult, encode_result, one_for_each

NOON = dt.datetime(2026, 1, 2, 12, tzinfo=dt.UTC)


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Box:
    corner: Any


class Score(pydantic.BaseModel):
    value: float


class Finding(pydantic.BaseModel):
    seen: dt.date = pydantic.Field(serialization_alias="seenOn")
    extra: Any = None


def stored(value):
    data, content_type = encode_result(value)
    assert content_type == "application/json"
    return json.loads(data)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pd.Series({"cat": 0.9, "dog": 0.1}), {"cat": 0.9, "dog": 0.1}),
        ([pd.Series([3, 1, 2]).sort_values()], [{"1": 1, "2": 2, "0": 3}]),
        (pd.Series([1.5, None]), [1.5, None]),
        (pd.Series([1], index=[NOON]), {"2026-01-02T12:00:00+00:00": 1}),
        (
            pd.DataFrame({"n": [2**60 + 1, 2], "x": [0.5, None]}),
            [{"n": 2**60 + 1, "x": 0.5}, {"n": 2, "x": None}],
        ),
        (pd.DataFrame({"n": [1]}, index=["cat"]), [{"index": "cat", "n": 1}]),
        (pd.DataFrame({"k": ["a", "a"], "n": [1, 2]}).groupby("k").sum(), [{"k": "a", "n": 3}]),
        (pd.DataFrame({"at": [NOON, pd.NaT]}), [{"at": "2026-01-02T12:00:00+00:00"}, {"at": None}]),
        ([pd.NaT, pd.NA], [None, None]),
        ([NOON, NOON.date(), dt.time(1, 2)], ["2026-01-02T12:00:00+00:00", "2026-01-02", "01:02:00"]),
        (
            [dt.timedelta(0), dt.timedelta(minutes=-1.5), np.timedelta64(1500, "ms")],
            ["PT0S", "-PT90S", "PT1.5S"],
        ),
        (np.array(["2026-01-02", "NaT"], "datetime64[ns]"), ["2026-01-02T00:00:00.000000000", None]),
        (np.array([("cat", [1, 2])], [("name", "U3"), ("box", int, 2)]), [{"name": "cat", "box": [1, 2]}]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        ({np.int64(1): {np.bool_(True): np.float32(0.5)}}, {"1": {"true": 0.5}}),
        ({NOON.date(): 1, Colour.RED: 2, 3: 3}, {"2026-01-02": 1, "red": 2, "3": 3}),
        (Box(Box({np.uint8(7): np.arange(2)})), {"corner": {"corner": {"7": [0, 1]}}}),
        (Finding(seen=NOON.date()), {"seenOn": "2026-01-02", "extra": None}),
        (Finding(seen=NOON.date(), extra=np.arange(2)), {"seenOn": "2026-01-02", "extra": [0, 1]}),
        ([Decimal("0.10"), UUID(int=0), Colour.RED], ["0.10", str(UUID(int=0)), "red"]),
        (MappingProxyType({"a": 1}), {"a": 1}),
    ],
)
def test_a_value_gets_its_natural_form(value, expected):
    assert stored(value) == expected


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (pd.Series([1, 2], index=["cat", "cat"]), "`cat` twice"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "`a` twice"),
        (pd.Series({("a", "b"): 1}), "a tuple as a key"),
        ({1: "number", "1": "text"}, "`1` twice"),
        ([{np.int8(1): "number", "1": "text"}], "`1` twice"),
        (pd.Series([np.inf]), "Out of range"),
        (Box(float("nan")), "Out of range"),
        (Score(value=float("nan")), "Out of range"),
        (Decimal("NaN"), "a Decimal"),
        (np.array([1j]), "a complex"),
        (np.timedelta64(5, "ns"), "whole microseconds"),
        (Path("made.wav"), "belongs in `job.outputs`"),
        (Box, "a type"),
    ],
)
def test_what_would_lose_its_meaning_is_refused(value, cause):
    with pytest.raises(BadResult, match=cause):
        encode_result(value)


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "png"), ("L", "png"), ("CMYK", "tiff"), ("F", "tiff")])
def test_an_image_keeps_every_pixel(mode, kind):
    image = Image.linear_gradient("L").convert(mode)
    data, content_type = encode_result(image)
    assert (content_type, Image.open(io.BytesIO(data)).tobytes()) == (f"image/{kind}", image.tobytes())
    assert stored({"mask": image}) == {"mask": f"data:image/{kind};base64,{base64.b64encode(data).decode()}"}


def test_an_animation_is_not_cut_to_one_frame():
    Image.new("L", (1, 1)).save(
        file := io.BytesIO(), "gif", save_all=True, append_images=[Image.new("L", (1, 1), 9)]
    )
    with pytest.raises(BadResult, match="several frames"):
        encode_result(Image.open(file))


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        (pd.DataFrame({"label": ["cat", "dog"]}), [{"label": "cat"}, {"label": "dog"}]),
        (pd.Series({"first": 1, "second": 2}), [1, 2]),
        (np.array([(1,), (2,)], [("n", int)]), [{"n": 1}, {"n": 2}]),
    ],
)
def test_each_job_of_a_batch_gets_its_row(batch, expected):
    assert [stored(row) for row in one_for_each(batch, 2)] == expected
