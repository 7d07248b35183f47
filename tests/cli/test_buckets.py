"""`s3://` arguments, on a real MinIO."""

from pathlib import Path

import pytest

from tests.client.rig import running_node
from tests.fixtures.node import storage_section
from tests.groups.test_buckets import Bucket


@pytest.fixture(scope="module")
def bucket(minio):
    (bucket := Bucket(minio)).fill({"in/a.txt": b"one", "in/sub/b c.txt": b"two", "in/c.png": b"three"})
    return bucket


@pytest.fixture(scope="module")
def node(minio, bucket, tmp_path_factory):
    sections = {"storage": storage_section(minio.settings()), "references": bucket.references}
    with running_node(tmp_path_factory.mktemp("node"), **sections) as node:
        yield node


@pytest.fixture
def submit(cli, node):
    return lambda *arguments, code=0: cli("submit", "talker:1", *arguments, "--url", node.url, code=code)


def test_a_prefix_goes_to_a_prefix_or_to_a_folder(submit, bucket):
    done = submit(f"{bucket.url}/in/", "--each", "--match", "*.txt", "-o", f"{bucket.url}/out/")
    assert bucket.read("out/") == {"a.txt/output": b"ONE", "sub/b c.txt/output": b"TWO"}
    assert (done.stdout, f"2 done. Results are in {bucket.url}/out/" in done.stderr) == ("", True)
    submit(f"{bucket.url}/in/sub/", "--each", "-o", "here")
    assert {str(path): path.read_text() for path in Path().rglob("output")} == {"here/b c.txt/output": "TWO"}


def test_one_object_is_one_job(submit, bucket):
    assert submit(f"{bucket.url}/in/a.txt").stdout == "ONE"
    assert submit(f"{bucket.url}/in/a.txt", "-o", f"{bucket.url}/one/").stdout == ""
    assert bucket.read("one/") == {"output": b"ONE"}


def test_files_and_lines_go_to_a_bucket_and_make_nothing_here(submit, bucket):
    Path("in/sub").mkdir(parents=True)
    Path("in/sub/x").write_text("x")
    Path("in/list").write_text('{"input": "y"}')
    for _ in range(2):
        assert "2 items" in submit("in", "--each", "-o", f"{bucket.url}/files/", "--id", "files").stderr
    assert bucket.read("files/") == {"sub/x/output": b"X", "list/output": b'{"INPUT": "Y"}'}
    submit("in/list", "--lines", "-o", f"{bucket.url}/lines/")
    assert (bucket.read("lines/"), list(Path().iterdir())) == ({"1/output": b"Y"}, [Path("in")])


def test_an_upload_that_was_closed_half_way_does_not_pass_for_the_whole(submit, node, bucket):
    for name in "ab":
        Path(name).write_text(name)
    node.post("/v1/groups", model="talker:1", open=1, id="half", to=f"{bucket.url}/half/")
    node.post("/v1/groups/half/close")
    refusal = submit("a", "b", "--each", "-o", f"{bucket.url}/half/", "--id", "half", code=1).stderr
    assert "closed with 0 items, and this run has 2 files" in refusal


def test_a_place_that_is_not_allowed_or_empty_is_said_to_be(submit, bucket):
    assert "references" in submit("s3://elsewhere/in/", "--each", code=1).stderr
    assert "no object" in submit(f"{bucket.url}/typo/", "--each", code=1).stderr
    assert "--match" in submit(f"{bucket.url}/in/*.txt", "--each", code=1).stderr
