"""The wire format: messages survive it, and nothing that a runner sends can surprise the node."""

import json
import re
from contextlib import suppress
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shepherd.runner import protocol as wire
from shepherd.runner.protocol import ProtocolError, decode, encode
from tests.fixtures.support import ROOT

fuzz = settings(max_examples=100, derandomize=True, database=None, deadline=None)

text = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
ticket, flag, data = st.integers(0, 10**18 - 1), st.booleans(), st.none() | st.binary(max_size=8)
orders = st.builds(wire.Order, ticket, text, ticket, text, flag, st.dictionaries(text, data, max_size=3))
faults = st.none() | st.builds(wire.Fault, st.sampled_from(["input", "model", "oom"]), text, text)
answers = st.builds(wire.Answer, ticket, faults, st.sampled_from([None, "text/plain"]), data, flag)
messages = st.one_of(
    st.builds(wire.Answers, st.floats(0, 1e9), st.lists(answers, max_size=3)),
    st.builds(wire.Run, st.lists(orders, max_size=3)),
    st.builds(
        wire.Ready, ticket, st.integers(1, wire.MAX_BATCH), flag, ticket, st.integers(1, wire.MAX_IN_FLIGHT)
    ),
    st.builds(wire.Broken, text, text),
    st.builds(wire.Recalled, st.lists(ticket, max_size=3)),
    st.builds(wire.Secrets, st.dictionaries(text, st.binary(max_size=8), max_size=3)),
    st.builds(wire.Cancel, ticket),
    st.builds(wire.Progress, ticket, st.floats(0, 1)),
    st.builds(wire.Emitted, ticket, text.map(lambda value: json.dumps(value).encode())),
    st.sampled_from([wire.Hello(), wire.Recall(), wire.Sleep(), wire.Wake(), wire.Stop()]),
)
values = st.recursive(
    st.none() | flag | st.integers() | st.floats() | text | st.just("\0\ud800"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(text, inner, max_size=2),
    max_leaves=3,
)


def places(value):
    """Every container in a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def read(**header):
    return decode(json.dumps(header).encode() + b"\n")


@fuzz
@given(messages)
def test_a_message_survives_the_wire(message):
    decoded = decode(encode(message))
    assert (type(decoded), decoded) == (type(message), message)


@fuzz
@given(st.lists(st.binary() | values.map(lambda value: json.dumps(value).encode()), max_size=3))
def test_noise_is_a_protocol_error(lines):
    with pytest.raises(ProtocolError):
        decode(b"\n".join(lines))


@settings(fuzz, max_examples=200)
@given(messages, values, st.data())
def test_a_damaged_message_is_refused_or_read_as_a_sound_one(message, value, data):
    header, attached = encode(message).split(b"\n", 1)
    header = json.loads(header)
    spots = list(places(header))
    container, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    container[key] = value
    decoded = None
    with suppress(ProtocolError):
        decoded = decode(json.dumps(header).encode() + b"\n" + attached)
    if isinstance(decoded, wire.Answers | wire.Ready | wire.Broken | wire.Recalled):
        assert decode(encode(decoded)) == decoded


@pytest.mark.parametrize(
    "header",
    [
        {"type": "ready", "protocol": 1, "max_batch": 1025},
        {"type": "ready", "protocol": 1, "max_batch": 1, "memory": -1},
        {"type": "recalled", "tickets": [True]},
        *({"type": "recalled", "tickets": [], "sizes": sizes} for sizes in ([1], [-1], [0.0], "0", None)),
        {"type": "answers", "seconds": float("nan"), "answers": []},
        *(
            {"type": "answers", "seconds": 0, "answers": [{"ticket": 1, **fields}]}
            for fields in ({"output": 1}, {"output": 0}, {"output": -1}, {"content_type": "a\r\nb: c"})
        ),
    ],
)
def test_a_value_out_of_range_is_refused(header):
    with pytest.raises(ProtocolError):
        read(**header)


def test_what_a_newer_peer_adds_is_tolerated():
    assert read(type="shear") is None
    assert read(type="ready", protocol=1, max_batch=2, wool="white") == wire.Ready(1, 2, False, 0)
    answer = {"ticket": 1, "fault": {"kind": "wolf", "message": "Run."}}
    assert read(type="answers", seconds=0, answers=[answer]).answers[0].fault == ("model", "Run.", "")


def test_the_specification_names_every_message_and_field():
    words = set(re.findall(r"`(\w+)`", (ROOT / "docs/runner-protocol.md").read_text()))
    kinds = get_args(wire.Message)
    assert {kind.__name__.lower() for kind in kinds} <= words
    assert {
        field for kind in (*kinds, wire.Order, wire.Answer, wire.Fault) for field in kind._fields
    } <= words


@pytest.mark.parametrize(
    "data", [b"[1,\n2]", b"1\r", b"words", b'"\xff"', b'"%s"' % (b"x" * wire.MAX_VALUE)], ids=len
)
def test_an_emitted_value_is_one_line_of_json(data):
    with pytest.raises(ProtocolError):
        decode(encode(wire.Emitted(1, data)))
