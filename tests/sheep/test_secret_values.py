"""The node's side of secrets: reading their files, and hiding their values."""

import json
import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shepherd.errors import BrokenVersion
from shepherd.sheep.runners.secrets import LARGEST, MASK, Mask, read_secrets

words = st.text("ab", max_size=5).map(str.encode)


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(st.lists(words, max_size=3), st.lists(words, max_size=8))
def test_a_stream_is_masked_the_same_wherever_it_is_cut(values, reads):
    mask = Mask(values)
    shown = b"".join(map(mask.feed, reads)) + mask.flush()
    assert shown.decode() == mask.hide(b"".join(reads).decode())
    assert not any(value and value in shown for value in values)


def test_text_that_cannot_become_a_secret_is_not_held_back():
    assert Mask([b"hunter2"]).feed(b"hunt is over\n") == b"hunt is over\n"


@pytest.mark.parametrize(
    "show", [str, repr, json.dumps, lambda key: key.encode(), lambda key: key.split()[1]]
)
def test_a_key_of_several_lines_is_hidden_however_it_is_printed(show):
    key = "BEGIN\nžluťoučký/kůň\nEND"
    assert re.fullmatch(
        rf"b?['\"]?{re.escape(MASK.decode())}['\"]?", Mask([key.encode()]).hide(str(show(key)))
    )


@pytest.mark.parametrize(
    "make",
    [
        os.mkdir,
        os.mkfifo,
        lambda file: file.write_bytes(b"a\0"),
        lambda file: file.write_text("x" * (LARGEST + 1)),
    ],
)
def test_a_file_that_cannot_be_a_variable_is_named(tmp_path, make):
    make(tmp_path / "key")
    with pytest.raises(BrokenVersion, match=re.escape(f"KEY cannot be read from {tmp_path / 'key'}")):
        read_secrets([("KEY", tmp_path / "key")])
