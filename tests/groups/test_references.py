"""How `from` and `to` are written, and which are allowed."""

import pytest
import yaml

from shepherd.config.auth import check_references
from shepherd.config.loading import load_settings
from shepherd.errors import ConfigError, Malformed
from shepherd.references import ReferenceNotAllowed, as_object, as_prefix
from shepherd.service.groups.listings import items_of

STORAGE = {"url": "http://127.0.0.1:1", "bucket": "own"}


def settings_of(tmp_path, **sections):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(sections))
    return load_settings(tmp_path / "config.yaml")


@pytest.fixture
def settings(tmp_path):
    narrow = {"read": ["s3://corpus/in/ann", "s3://elsewhere"]}
    return settings_of(
        tmp_path,
        storage=STORAGE,
        references={"read": ["s3://corpus/in", "s3://both"], "write": ["s3://both/"]},
        auth={"tokens": [{"name": "ann", "token": "token-of-ann", "role": "submit", "references": narrow}]},
    )


@pytest.mark.parametrize(
    "text", ["s3://corpus/in/a", "S3://corpus//in/./a", "s3://corpus/x/../in/a", "s3://own/../corpus/in/a"]
)
def test_a_reference_is_normalised(text):
    assert (as_object(text, "from"), as_prefix(text, "to")) == ("s3://corpus/in/a", "s3://corpus/in/a/")


@pytest.mark.parametrize(
    "text",
    [
        *("", "corpus/a", "http://corpus/a", "s3://", "s3:///corpus/a", "s3://Corpus/a", "s3://u@corpus/a"),
        *("s3://corpus:9/a", "s3://corpus", "s3://corpus/in/", "s3://corpus/a\0", "s3://corpus/in/..\\x"),
        "s3://corpus/" + "a" * 1025,
    ],
)
def test_what_names_no_object_is_refused(text):
    with pytest.raises(Malformed, match="`from`"):
        as_object(text, "from")


@pytest.mark.parametrize(
    ("owner", "source", "to", "allowed"),
    [
        ("bob", "s3://corpus/in/a", "s3://both/out", True),
        ("bob", "s3://corpus/in/%2e%2e/a", None, True),
        ("bob", "s3://corpus/inbox/a", None, False),
        ("bob", "s3://corpus/in/../secret", None, False),
        ("bob", "s3://both-not/a", None, False),
        ("bob", "s3://both/../own/a", None, False),
        ("bob", None, "s3://corpus/in/", False),
        ("ann", "s3://corpus/in/ann/a", None, True),
        ("ann", "s3://corpus/in/a", None, False),
        ("ann", "s3://elsewhere/a", None, False),
        ("ann", None, "s3://both/out", False),
    ],
)
def test_only_what_both_the_config_and_the_token_list_is_allowed(settings, owner, source, to, allowed):
    arguments = settings, owner, source and as_object(source, "from"), to and as_prefix(to, "to")
    if allowed:
        assert check_references(*arguments) is None
    else:
        with pytest.raises(ReferenceNotAllowed):
            check_references(*arguments)


@pytest.mark.parametrize(
    ("source", "to"), [("in/", "in/"), ("in/", "in/out/"), ("in/deep/", "in/"), ("in/a", "in/"), ("", "out/")]
)
def test_a_to_that_overlaps_from_is_refused(settings, source, to):
    with pytest.raises(Malformed, match="overlaps"):
        check_references(settings, None, f"s3://both/{source}", f"s3://both/{to}")


def test_a_node_that_keeps_its_files_in_a_folder_says_so(tmp_path):
    with pytest.raises(ReferenceNotAllowed, match=r"in a folder.*`storage\.url`"):
        check_references(settings_of(tmp_path, node="a"), None, "s3://corpus/a", None)


@pytest.mark.parametrize(
    ("storage", "prefix", "cause"),
    [
        ({}, "s3://corpus/", "storage.url"),
        (STORAGE, "s3://own/x", "own bucket"),
        (STORAGE, "s3://abc/*", "no `"),
    ],
)
def test_a_config_whose_references_cannot_work_is_refused(tmp_path, storage, prefix, cause):
    with pytest.raises(ConfigError, match=rf"references\.write.*{cause}"):
        settings_of(tmp_path, storage=storage, references={"write": [prefix]})


def test_a_listing_skips_folder_marks_and_no_key_gives_a_name_that_leaves_to():
    keys = ["", "a/", "a/b.wav", "c.txt", "../d.wav"]
    assert [item.name for item in items_of("s3://b/", keys, "*.wav")] == ["a/b.wav", "%2E%2E%2Fd%2Ewav"]
