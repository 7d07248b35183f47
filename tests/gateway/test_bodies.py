"""Finding things in bodies and event streams, however they are written and cut."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from urllib3 import encode_multipart_formdata

from shepherd.api.gateway.answers import MOST_HELD, Events
from shepherd.api.gateway.bodies import Multipart, Spool, _inflated, form_boundary, json_fields
from shepherd.errors import Malformed, TooLarge

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
TEXT = st.text('"\\{}[],: až') | st.just("model")
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


async def pieces(content, size):
    for start in range(0, len(content), size):
        yield content[start : start + size]


@seeded
@given(st.dictionaries(TEXT, VALUES), st.sampled_from([None, 1]), st.booleans())
def test_each_field_of_an_object_is_found(document, indent, escaped):
    text = json.dumps(document, indent=indent, ensure_ascii=escaped).encode()
    assert {name: json.loads(text[slice(*span)]) for name, span in json_fields(text).items()} == document


@pytest.mark.parametrize(
    "text",
    [b"[]", b'{"a": [1', b'{"model": "a", "\\u006dodel": "b"}', b"{1: 2}", b'{"a": "' + b'\\"' * 500_000],
    ids=lambda text: text[:12].decode(),
)
def test_what_has_no_single_meaning_is_refused(text):
    with pytest.raises(Malformed):
        json_fields(text)


@pytest.mark.parametrize("size", [0, 10, *range(2**20 - 90, 2**20 - 50, 3)])
async def test_each_field_of_a_form_is_found_wherever_its_boundary_falls(tmp_path, size):
    content = (b"\r\n--edg\r\n" * 2**17)[:size]
    body, content_type = encode_multipart_formdata([("file", (None, content)), ("model", "ž")], "edge")
    with Spool(tmp_path) as spool:
        await spool.fill(pieces(body, 70_000), len(body), TooLarge)
        form = Multipart.read(spool, form_boundary(content_type))
        assert (spool.read(*form.one("file").span), form.text(form.one("model"))) == (content, "ž")
        assert b"".join([piece async for piece in spool.drain((0, spool.size))]) == body
    assert list(tmp_path.iterdir()) == []


async def test_a_form_that_is_cut_off_is_refused(tmp_path):
    with Spool(tmp_path) as spool, pytest.raises(Malformed, match="cut off"):
        await spool.fill(
            pieces(encode_multipart_formdata([("model", "a")], "edge")[0][:-6], 9), 999, TooLarge
        )
        Multipart.read(spool, b"edge")


@pytest.mark.parametrize("size", [1, 100, 10**6])
async def test_gzip_is_inflated_in_bounded_pieces(size):
    members = [bytes(2**18), b"between", bytes(2**20 + 1)]
    inflated = [piece async for piece in _inflated(pieces(b"".join(map(gzip.compress, members)), size))]
    assert b"".join(inflated) == b"".join(members) and max(map(len, inflated)) <= 2**18


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    "last",
    [b"data: [DONE]", b"event: message_stop\ndata: {}", b'data: {"type":"response.completed","response":{}}'],
)
def test_events_go_out_whole_and_the_last_is_kept_back(newline, last):
    early = b'data: {"text": "data: [DONE]"}\n\nevent: response.output_text.done\ndata: {}\n\n'
    early, last = early.replace(b"\n", newline), (last + b"\n\n").replace(b"\n", newline)
    for size in range(1, len(early + last) + 1):
        events, sent = Events(), b""
        for start in range(0, len(early + last), size):
            sent += events.feed((early + last)[start : start + size])
            assert not sent or sent.endswith(newline * 2)
        assert (sent, events.held, events.takes_comments) == (early, last, True)


def test_an_endless_event_is_not_held_and_no_comment_follows_an_id():
    events = Events()
    assert events.feed(b"x" * (MOST_HELD + 1)) and events.cut and len(events.held) == 1
    events = Events()
    assert events.feed(b"id: 1\ndata: 2\n\n") and not events.takes_comments
