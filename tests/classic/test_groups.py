"""A group on a classic runner, which takes one job at a time and knows only files."""

import signal
from contextlib import closing

import pytest

from tests.classic.rig import Bucket, ClassicNode, new_id
from tests.fixtures.groups import counts, ended, group_of, results_of, submit_group
from tests.fixtures.node import storage_section
from tests.fixtures.support import until

CORPUS = new_id()


@pytest.fixture(scope="module")
def node(tmp_path_factory, minio):
    node = ClassicNode(tmp_path_factory.mktemp("classic"))
    node.configure(
        storage={**storage_section(minio.settings()), "url": minio.address},
        sheep={"only": node.bare()},
        references={"read": [f"s3://{CORPUS}/in/"], "write": [f"s3://{CORPUS}/out/"]},
    )
    with closing(node):
        yield node.start()


def texts(node, group_id):
    return [result["url"] and node.get(result["url"]).text for result in results_of(node, group_id)]


def test_an_item_that_fails_or_crashes_the_runner_fails_alone(node):
    group_id = submit_group(node, [{"input": text} for text in ("a", "raise wolf", "crash", "b")])
    assert ended(node, group_id)["counts"] == counts(done=2, failed=2)
    assert texts(node, group_id) == ["A", None, None, "B"]
    _, raised, crashed, _ = results_of(node, group_id)
    assert (raised["error"]["kind"], crashed["error"]["kind"]) == ("model", "crash")
    assert "wolf" in raised["error"]["message"]


def test_a_prefix_is_turned_into_another(node, minio):
    minio.client.make_bucket(CORPUS)
    bucket = Bucket(minio, CORPUS)
    for name in ("a", "deep/b"):
        bucket.put(f"in/{name}", name.encode())
    group_id = submit_group(node, **{"from": f"s3://{CORPUS}/in/", "to": f"s3://{CORPUS}/out/"})
    assert ended(node, group_id)["counts"] == counts(done=2)
    assert [bucket.get(f"out/{name}/output") for name in ("a", "deep/b")] == [b"A", b"DEEP/B"]
    assert "out/a/about.json" in bucket.names()


def test_after_a_kill_in_mid_job_each_item_is_there_once(node, tmp_path):
    inputs = ["a", f"await {tmp_path / 'go'}", "b"]
    group_id = submit_group(node, [{"input": text} for text in inputs])
    until(lambda: group_of(node, group_id)["counts"]["done"] == 1)
    until(lambda: node.get("/v1/jobs", group=group_id, state="running").json()["jobs"])
    node.stop(signal.SIGKILL)
    (tmp_path / "go").touch()
    node.start()
    assert ended(node, group_id)["counts"] == counts(done=3)
    assert texts(node, group_id) == [text.upper() for text in inputs]
