"""A list as people save it gives the same items as a clean one, or a message that names the line."""

import codecs
import gzip
from contextlib import closing
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shepherd.errors import TooLarge
from shepherd.groups import Item
from shepherd.ledger.groups.results import Result
from shepherd.service.groups import lists
from shepherd.service.groups.lists import JSON, LONGEST_LINE, TEXT, BadLine, ListReader, plain_item
from shepherd.service.groups.results import result_lines
from tests.fixtures.groups import as_lines, parsed

LINES = ['{"input": "žluť"}', '{"name": "b", "input": [1, "\u2028"], "params": {"x": 2}}', '{"model": "m:1"}']
ITEMS = [
    Item("1", TEXT, "žluť"),
    Item("b", JSON, '[1,"\u2028"]', '{"w": 1, "x": 2}'),
    Item("3", TEXT, "", None, "m:1"),
]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


def read(scratch, data, size=2**16):
    with closing(ListReader(partial(plain_item, '{"w": 1}', None), scratch / "names")) as reader:
        parts = [reader.read(data[start : start + size]) for start in range(0, len(data), size)]
        parts.append(reader.read(b"", last=True))
    return [item for items, _ in parts for item in items], reader.hash.digest()


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(["", "\ufeff", "\n", "\ufeff\r\n"]),
    st.lists(st.sampled_from(["\n", "\r\n", "\n\n", " \r\n\t\r\n", "\n\ufeff"]), min_size=2, max_size=2),
    st.sampled_from(["", "\n", "\r\n", "\n\n "]),
    st.integers(1, 40),
)
def test_however_it_is_saved_and_cut_it_is_the_same_list(scratch, start, gaps, end, size):
    text = start + "".join(line + gap for line, gap in zip(LINES, [*gaps, end], strict=True))
    assert read(scratch, text.encode(), size) == (ITEMS, read(scratch, "\n".join(LINES).encode())[1])


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"input": "a"', "not JSON"),
        (b"{}{}", "Extra data at column 3"),
        (b'"just text"', "must be a JSON object"),
        (b'{"input": "\xe8aj"}', "not UTF-8, at byte 12"),
        (b'{"input": NaN}', "NaN"),
        (b'{"input": 1e999}', "not strict JSON"),
        (b'{"input": "\\ud800"}', "surrogate"),
        pytest.param(b'{"input": ' + b"[" * 100_000, "nested too deep", id="deep"),
        (b'{"inptu": 1}', "Did you mean `input`"),
        (b'{"text": 1}', 'under "input"'),
        (b'{"name": "../a"}', "cannot name a file"),
        (b'{"name": "a\\u0000"}', "cannot name a file"),
        (b'{"name": true}', "must be text"),
        (b'{"name": 1}', "earlier item"),
        (b'{"params": []}', "must be a JSON object"),
        pytest.param(b'{"params": {"a": "%s"}}' % (b"x" * 70_000), "65536 bytes", id="params"),
        (b'{"model": "Not A Model"}', "not a model name"),
    ],
)
def test_a_bad_line_is_named_by_its_place_in_the_file(scratch, line, problem):
    with pytest.raises(BadLine, match=f"^Line 3: .*{problem}"):
        read(scratch, b"{}\n\n" + line + b"\n{}")


@pytest.mark.parametrize(
    ("data", "problem"),
    [("{}\n".encode("utf-16"), "UTF-16"), (gzip.compress(b"{}\n", mtime=0), "compressed")],
)
def test_a_file_that_is_not_text_in_utf_8_is_called_what_it_is(scratch, data, problem):
    with pytest.raises(BadLine, match=problem):
        read(scratch, data, 1)


def test_a_line_may_reach_the_limit_and_one_past_it_is_refused_before_its_end(scratch):
    longest = b'{"input": "%s"}' % (b"x" * (LONGEST_LINE - 13))
    assert len(read(scratch, codecs.BOM_UTF8 + longest + b"\r\n")[0]) == 1
    with closing(ListReader(partial(plain_item, "{}", None), scratch / "names")) as reader:
        reader.read(b"{}\n" + longest)
        with pytest.raises(BadLine, match="Line 2: A line may take 4"):
            reader.read(b"xxxxxxxx")


@pytest.mark.parametrize("first", [0, 25, 97])
def test_a_repeated_name_is_found_also_after_the_names_have_left_memory(scratch, monkeypatch, first):
    monkeypatch.setattr(lists, "_NAMES_IN_MEMORY", 10)
    items = [{"name": f"ž{number}"} for number in range(99)]
    assert len(read(scratch, as_lines(items), 200)[0]) == 99
    with pytest.raises(BadLine, match=f"Line 100: The name `ž{first}`"):
        read(scratch, as_lines([*items, items[first], items[1]]), 200)
    assert not list(scratch.iterdir())


def test_a_list_has_a_limit(scratch, monkeypatch):
    monkeypatch.setattr(lists, "MOST_ITEMS", 3)
    assert len(read(scratch, b"{}\n" * 3)[0]) == 3
    with pytest.raises(TooLarge, match="at line 4"):
        read(scratch, b"{}\n" * 4)


@pytest.mark.parametrize(
    ("content_type", "data", "output"),
    [
        ("application/json", b'{\r\n "a": "\xe2\x80\xa8"\n}\n', {"a": "\u2028"}),
        ("application/ld+json; charset=utf-8", b"[1]", [1]),
        ("application/json", b'1, "state": "failed"', None),
        ("application/json", b"[NaN]", None),
        ("application/json", b"", None),
        ("text/plain", b'"a"\n\\\0', '"a"\n\\\0'),
        ("text/csv", b"\xff", None),
        ("image/png", b"1", None),
    ],
)
def test_whatever_a_model_gives_a_result_is_one_line_of_json(content_type, data, output):
    line = result_lines(
        [Result('a"\n', "j", "done", None, None, len(data), content_type, None, data)], "/v1/jobs"
    )
    assert parsed(line) == [
        {
            "name": 'a"\n',
            "job": "j",
            "state": "done",
            "output": output,
            "url": "/v1/jobs/j/result",
            "error": None,
        }
    ]
