"""From a bucket to a bucket, on real nodes and a real MinIO."""

import hashlib
import io
import json
import random
import secrets
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest

from shepherd import examples
from shepherd.storage.store import PAGE
from tests.examples.embedding import embed_directly, fetch_weights
from tests.fixtures.groups import counts, ended, group_of, results_of, send_group, submit_group
from tests.fixtures.node import Node, storage_section, write_puppet
from tests.fixtures.relay import Relay
from tests.fixtures.support import until


class Bucket:
    def __init__(self, minio):
        self.client, self.name = minio.client, f"user-{secrets.token_hex(6)}"
        self.url = f"s3://{self.name}"
        self.client.make_bucket(self.name)
        self.references = {"read": [self.url, f"{self.url}-2"], "write": [self.url, f"{self.url}-2"]}

    def fill(self, objects):
        def put(key):
            self.client.put_object(self.name, key, io.BytesIO(objects[key]), len(objects[key]))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, objects))

    def read(self, prefix, name=None):
        name = name or self.name
        keys = [each.object_name for each in self.client.list_objects(name, prefix, recursive=True)]
        return {key.removeprefix(prefix): self.client.get_object(name, key).data for key in keys}


@pytest.fixture(scope="module")
def bucket(minio):
    return Bucket(minio)


@pytest.fixture(scope="module")
def node(minio, bucket, tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node"))
    for model in ("puppet", "second"):
        write_puppet(node.models / model / "1", "1")
    node.configure(
        storage=storage_section(minio.settings()),
        references=bucket.references,
        models={"second": {"preprocess": "puppet:1"}},
        limits={"input_size": "10MiB"},
    )
    try:
        yield node.start()
    finally:
        node.close()


def between(bucket, source, to):
    return {"from": f"{bucket.url}/{source}", "to": f"{bucket.url}/{to}"}


def test_a_prefix_becomes_another_and_no_small_file_goes_by_the_store(node, bucket):
    wanted = {name: name.encode() for name in ("a.txt", "deep/čaj + 100%?#.txt")} | {"empty.txt": b""}
    bucket.fill({f"in/{name}": data for name, data in wanted.items()} | {"in/b.wav": b"", "inbox.txt": b""})
    group = ended(node, submit_group(node, do="text", match="*.txt", **between(bucket, "in", "out")))
    assert (group["counts"], group["from"], group["match"]) == (counts(done=3), f"{bucket.url}/in/", "*.txt")
    assert bucket.read("out/") == {f"{name}/output": data for name, data in wanted.items()}
    assert bucket.client.stat_object(bucket.name, "out/a.txt/output").content_type.startswith("text/plain")
    first = results_of(node, group["id"])[0]
    assert (first["output"], first["url"]) == ("a.txt", f"{bucket.url}/out/a.txt/output")
    job = node.job(first["job"])
    assert (job["from"], job["to"]) == (f"{bucket.url}/in/a.txt", f"{bucket.url}/out/a.txt/")
    stored = bucket.read("", node.config["storage"]["bucket"])
    assert [key for key in stored if first["job"] in key] == []


def test_a_prefix_is_listed_in_pages_with_no_key_missed_or_repeated(node, bucket):
    names = [f"{number:04}" for number in range(PAGE + 2)]
    bucket.fill({f"many/{name}": b"" for name in names})
    group = submit_group(node, match="*[09][019]", **{"from": f"{bucket.url}/many/"})
    assert ended(node, group)["state"] == "done"
    wanted = [name for name in names if name[2] in "09" and name[3] in "019"]
    assert [result["name"] for result in results_of(node, group)] == wanted
    assert wanted[-3:] == ["0999", "1000", "1001"]


def test_large_objects_stream_both_ways_among_small_ones(node, bucket):
    sizes = [9 * 2**20, *[600_000, 10] * 12]
    objects = {f"{n:02}": random.Random(n).randbytes(size) for n, size in enumerate(sizes)}
    bucket.fill({f"large/{name}": data for name, data in objects.items()})
    node.run()  # A quick model is given many jobs ahead.
    group = ended(node, submit_group(node, do="echo", **between(bucket, "large", "large-out")))
    assert group["counts"] == counts(done=len(sizes))
    copied = {key: hashlib.sha256(data).digest() for key, data in bucket.read("large-out/").items()}
    assert copied == {f"{name}/output": hashlib.sha256(data).digest() for name, data in objects.items()}


def test_an_object_that_cannot_be_read_fails_its_item_alone(node, bucket):
    bucket.fill({"lines/good": b"good", "lines/huge": bytes(10 * 2**20 + 1)})
    sources = [f"{bucket.url}/lines/{key}" for key in ("gone", "huge", "good")] + [f"{bucket.url}-2/a"]
    items = [{"from": source} for source in sources]
    items += [{"from": sources[2], "model": "second:1"}, {"input": "own", "to": f"{bucket.url}/own"}]
    group = submit_group(node, items, do="text", to=f"{bucket.url}/lines-out")
    assert ended(node, group)["counts"] == counts(done=3, failed=3)
    errors = [result["error"] for result in results_of(node, group, state="failed")]
    for error, cause in zip(errors, ("NoSuchKey", "limits.input_size", "NoSuchBucket"), strict=True):
        assert error["kind"] == "input" and bucket.url in error["message"] and cause in error["message"]
    assert bucket.read("lines-out/") == {"3/output": b"good", "5/output": b"good"}
    assert bucket.read("own/") == {"6/output": b"own"}


def test_long_and_odd_keys_that_fail_alike_are_one_cause_that_can_be_read(node, bucket):
    items = [{"from": f"{bucket.url}/gone/{key}"} for key in ("x" * 250, "y" * 250, "new\nline")]
    group = ended(node, submit_group(node, items))["id"]
    [cause] = node.get(f"/v1/groups/{group}/failures").json()["causes"]
    assert (cause["count"], "NoSuchKey" in cause["message"][:180]) == (3, True)


def test_a_single_job_has_its_outputs_at_to_when_it_is_done(node, bucket):
    bucket.fill({"one/a": b"wool"})
    assert node.predict(do="copy", **between(bucket, "one/a", "one-out")).text == "copied"
    assert bucket.read("one-out/") == {"input": b"wool", "output": b"copied"}
    reply = node.predict(do="text", model="second:1", **between(bucket, "one/a", "two-out"))
    assert (reply.text, bucket.read("two-out/")) == ("wool", {"output": b"wool"})


def test_what_could_not_be_listed_or_written_is_retried_without_running_again(node, bucket):
    bucket.fill({"again/a": b"a"})
    later = f"{bucket.url}-2"
    listing = submit_group(node, **{"from": f"{later}/none"})
    writing = submit_group(node, **{"from": f"{bucket.url}/again", "to": f"{later}/out"})
    assert ended(node, listing)["state"] == "failed" and "NoSuchBucket" in group_of(node, listing)["error"]
    assert ended(node, writing)["counts"] == counts(failed=1)
    [failed] = results_of(node, writing)
    assert "cannot be written" in failed["error"]["message"]

    bucket.client.make_bucket(f"{bucket.name}-2")
    for group, done in ((listing, 0), (writing, 1)):
        assert node.post(f"/v1/groups/{group}/retry").ok
        assert [ended(node, group)[key] for key in ("state", "counts")] == ["done", counts(done=done)]
    assert json.loads(bucket.read("out/", f"{bucket.name}-2")["a/output"])["batch"] == [failed["job"]]
    assert node.starts().count(failed["job"]) == 1
    bucket.client.remove_object(f"{bucket.name}-2", "out/a/output")
    bucket.client.remove_bucket(f"{bucket.name}-2")


def test_references_are_checked_wherever_they_can_be_given(node, bucket):
    own, ours = f"{bucket.url}/../{node.config['storage']['bucket']}/a", f"{bucket.url}/x"
    for reply in (
        send_group(node, **{"from": own}),
        send_group(node, [{}], to="s3://other/"),
        send_group(node, open=1, to="s3://other/"),
        send_group(node, [{}, {"from": own}]),
        send_group(node, [{"to": "s3://other/"}]),
        node.send("/v1/jobs", **{"from": own}),
        node.send("/v1/jobs", group=submit_group(node, open=1), to=own),
    ):
        assert (reply.status_code, reply.json()["code"]) == (403, "reference_not_allowed"), reply.text
    for reply in (
        send_group(node, **between(bucket, "x", "x/out")),
        send_group(node, [{"from": f"{ours}/a"}], to=ours),
        send_group(node, [{"from": ours, "input": "too"}]),
        send_group(node, [{}], **{"from": ours}),
        send_group(node, [{}], match="*"),
        node.send("/v1/jobs", data=b"too", **{"from": ours}),
        node.send("/v1/jobs", **{"from": f"{ours}/"}),
    ):
        assert reply.status_code == 400, reply.text


def test_a_token_may_be_held_to_a_part_of_what_the_node_allows(serve, s3, bucket):
    own, other = f"{bucket.url}/ann", f"{bucket.url}/bob"
    references = {"read": [f"{own}/in"], "write": [f"{own}/out"]}
    token = {"name": "ann", "token": "token-of-ann", "role": "submit", "references": references}
    node = serve(storage=storage_section(s3), references=bucket.references, auth={"tokens": [token]})
    node.headers = {"Authorization": "Bearer token-of-ann"}
    bucket.fill({"ann/in/a": b"hers", "bob/a": b"his"})
    for reply in (
        send_group(node, **{"from": f"{other}/"}),
        send_group(node, [{"from": f"{other}/a"}]),
        send_group(node, [{}], to=other),
        node.send("/v1/jobs", **{"from": f"{other}/a"}),
        node.send("/v1/jobs", to=other),
    ):
        assert (reply.status_code, reply.json()["code"]) == (403, "reference_not_allowed"), reply.text
    ended(node, submit_group(node, do="echo", **between(bucket, "ann/in", "ann/out")))
    assert bucket.read("ann/out/")["a/output"] == b"hers"


def test_a_node_that_is_lost_in_an_outage_leaves_its_copies_to_another(serve, database_url, minio, bucket):
    s3 = minio.settings()
    shared = {"database": database_url, "references": bucket.references, "lease": 4}
    with Relay(("127.0.0.1", urlsplit(s3.url).port)) as relay:
        cut_off = storage_section(replace(s3, url=f"http://127.0.0.1:{relay.port}"))
        barn = serve(node="barn", storage=cut_off, **shared)
        front = serve(node="front", pools={}, storage=storage_section(s3), **shared)
        group = submit_group(barn, [{"params": {"gate": "go"}}, {}, {}], to=f"{bucket.url}/lost")
        until(barn.starts)
        relay.cut()
        barn.tell("go")

        def committed():
            jobs = front.get("/v1/jobs", group=group).json()["jobs"]
            return all(front.job(job["id"])["outputs"] for job in jobs)

        until(committed)
        assert (group_of(front, group)["counts"], bucket.read("lost/")) == (counts(running=3), {})
        barn.stop(signal.SIGKILL)
    assert ended(front, group)["counts"] == counts(done=3)
    copied = {key: json.loads(data) for key, data in bucket.read("lost/").items()}
    assert copied == {f"{each['name']}/output": each["output"] for each in results_of(front, group)}
    assert len(barn.starts()) == 3


def test_the_real_embedding_model_turns_a_prefix_into_another_through_a_kill(tmp_path, minio, bucket):
    texts = {f"{n:03}.txt": f"Sheep number {n} " + "jumps over a fence " * (n % 7) for n in range(400)}
    bucket.fill({f"texts/{name}": text.encode() for name, text in texts.items()})
    node = Node(tmp_path, "embed").configure(
        storage=storage_section(minio.settings()),
        references=bucket.references,
        models={"embed": {"env": {"EMBED_WEIGHTS": str(fetch_weights())}}},
    )
    # Its requirements are among the tests' own, which spares an install.
    shutil.copytree(examples.FOLDER / "embed", node.models / "embed", ignore=shutil.ignore_patterns("*.txt"))
    try:
        group = submit_group(node.start(), **between(bucket, "texts", "vectors"))
        until(lambda: group_of(node, group)["counts"]["done"] >= len(texts) // 4)
        node.stop(signal.SIGKILL)
        assert len(bucket.read("vectors/")) < len(texts)
        assert ended(node.start(), group)["counts"] == counts(done=len(texts))
        results = results_of(node, group)
    finally:
        node.close()
    vectors = {key: json.loads(data) for key, data in bucket.read("vectors/").items()}
    assert [result["name"] for result in results] == list(texts)
    assert vectors == {f"{result['name']}/output": result["output"] for result in results}
    np.testing.assert_allclose(list(vectors.values()), embed_directly(list(texts.values())), atol=1e-4)
