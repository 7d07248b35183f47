"""Whatever is in the file, the loader gives settings or a `ConfigError` that names the file."""

import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from shepherd.config import load_settings
from shepherd.errors import ConfigError
from tests.config.keys import KEYS
from tests.fixtures.support import ROOT

fuzz = settings(max_examples=80, derandomize=True, database=None, deadline=None)

EXAMPLES = [
    yaml.safe_dump(yaml.load(re.sub(r"\$\{(\w+)\}", r"\1", path.read_text()), yaml.BaseLoader))
    for path in sorted((ROOT / "config").glob("*.yaml"))
]

AWKWARD = [
    *("", "*", "all", "bare", "-1", "0", "1e999", "nan", "²", "9" * 5000, "9" * 400 + "d", "9" * 400 + "GiB"),
    *("$", "${", "$UNSET_ANYWHERE", "~nobody-at-all/x", "a\0b", "\ud800", "x" * 5000, "a:b:c", "=", "/:/:ro"),
    *("[::1", ":99999", "http://", "http://[", "http://a:b", "http://a..b"),
]
SYNTAX = [*"\t\n\r\0:-?[]{},#'\"|>%@`\\\ufeff", ": ", "&a ", "*a", "<<: ", "!!set ", "---\n"]

words = st.sampled_from(AWKWARD) | st.text(max_size=6)
values = st.recursive(
    words | st.none() | st.integers() | st.booleans(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS) | words, inner, max_size=3)
    ),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "shepherd.yaml"

    def check(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        try:
            return load_settings(path)
        except ConfigError as error:
            assert str(error).startswith(f"{path}: ")

    return check


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_the_examples_are_sound_before_they_are_damaged(check):
    assert all(check(example).pools for example in EXAMPLES)


@fuzz
@given(st.binary() | st.text() | st.lists(st.sampled_from(SYNTAX) | st.sampled_from(KEYS)).map("".join))
def test_any_bytes_or_text(check, content):
    check(content)


@fuzz
@given(st.sampled_from(EXAMPLES), st.integers(0, 2000), st.integers(0, 9), st.sampled_from(SYNTAX))
def test_an_example_with_a_slip_of_the_hand(check, example, position, deleted, typed):
    position %= len(example)
    check(example[:position] + typed + example[position + deleted :])


@fuzz
@given(st.sampled_from(EXAMPLES), st.integers(0, 1000), values)
def test_an_example_with_any_value_in_any_place(check, example, position, value):
    document = yaml.safe_load(example)
    spots = list(places(document))
    container, key = spots[position % len(spots)]
    container[key] = value
    check(json.dumps(document))


@pytest.mark.parametrize("word", AWKWARD, ids=lambda word: ascii(word[:12]))
def test_an_awkward_word_for_every_value_at_once(check, word):
    for example in EXAMPLES:
        document = yaml.safe_load(example)
        for container, key in places(document):
            if key != "type" and not isinstance(container[key], dict | list):
                container[key] = word
        check(json.dumps(document))


@pytest.mark.parametrize("escape", [r"\UFFFFFFFF", r"\U00110000"])
def test_an_escape_beyond_unicode(check, escape):
    assert check(f'node: "{escape}"') is None
