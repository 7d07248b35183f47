"""OpenAI's Files and Batches, through the official client."""

import base64
import codecs
import json
import signal
import struct
import subprocess
import sys
from dataclasses import replace
from urllib.parse import urlsplit

import openai
import pytest
from openai.types import Batch, FileObject

from tests.fixtures.groups import ended, results_of
from tests.fixtures.node import PATIENCE, storage_section, write_puppet
from tests.fixtures.relay import Relay
from tests.fixtures.support import until
from tests.gateway.rig import (
    AUTH,
    CHAT,
    asking,
    create_batch,
    finished,
    lines_of,
    openai_client,
    parrot_node,
    request_line,
    serving,
)

EMBEDDINGS = "/v1/embeddings"
OTHERS = [{"name": name, "token": f"key-of-{name}", "role": "submit"} for name in ("other", "pager")]


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def node(request, tmp_path_factory):
    node = parrot_node(tmp_path_factory.mktemp("node"), auth={"tokens": [*AUTH["tokens"], *OTHERS]})
    if request.param == "postgresql":
        s3 = request.getfixturevalue("minio").settings()
        node.configure(database=request.getfixturevalue("postgres").database(), storage=storage_section(s3))
    with serving(node):
        yield node


@pytest.fixture
def client(node):
    with openai_client(node, max_retries=0) as client:
        yield client


def chats(*scripts):
    return [request_line(str(number), asking(script)) for number, script in enumerate(scripts)]


def test_each_line_ends_in_the_output_file_or_the_error_file(client):
    own = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 4}}
    odd = "../č\0\u2028"
    lines = [*chats("hello there", "reject", f"return {json.dumps(own)}", "return [1]")]
    lines.append(request_line(odd, asking("x" * 70_000, "parrot:2")))
    batch = create_batch(client, lines, metadata={"run": "7"})
    assert (batch.request_counts.total, batch.expires_at - batch.created_at) == (5, 86400)
    batch = Batch.model_validate(finished(client, batch).to_dict())
    assert (batch.status, batch.metadata, batch.usage.total_tokens) == ("completed", {"run": "7"}, 7)
    assert batch.request_counts.to_dict() == {"total": 5, "completed": 3, "failed": 2}
    assert batch.in_progress_at <= batch.finalizing_at <= batch.completed_at

    output = {line["custom_id"]: line["response"]["body"] for line in lines_of(client, batch.output_file_id)}
    assert list(output) == ["0", "2", odd] and output["2"] == own
    said = [(output[key]["model"], output[key]["choices"][0]["message"]["content"]) for key in ("0", odd)]
    assert said == [("parrot:1", "hello there "), ("parrot:2", "x" * 70_000 + " ")]
    errors = [line["response"] for line in lines_of(client, batch.error_file_id)]
    codes = [(each["status_code"], each["body"]["error"]["code"]) for each in errors]
    assert codes == [(400, "bad_input"), (500, "bad_answer")]
    file = FileObject.model_validate(client.files.retrieve(batch.output_file_id).to_dict())
    assert (file.purpose, file.bytes) == ("batch_output", len(client.files.content(file.id).content))


def test_a_python_model_embeds_lines_of_one_string_or_of_several(client):
    bodies = [{"input": "a"}, {"input": ["bb", "ccc"], "encoding_format": "base64"}, {"input": ["d", "fail"]}]
    lines = [request_line(str(n), {"model": "parrot:2", **body}, EMBEDDINGS) for n, body in enumerate(bodies)]
    batch = finished(client, create_batch(client, lines, EMBEDDINGS))
    assert batch.request_counts.to_dict() == {"total": 3, "completed": 2, "failed": 1}
    one, two = (line["response"]["body"]["data"] for line in lines_of(client, batch.output_file_id))
    assert one == [{"object": "embedding", "embedding": [1, 0.5, 2], "index": 0}]
    assert [struct.unpack("<3f", base64.b64decode(each["embedding"]))[0] for each in two] == [2, 3]
    assert [line["custom_id"] for line in lines_of(client, batch.error_file_id)] == ["2"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"custom_id": "0"}, "earlier"),
        ({"custom_id": 7}, "custom_id"),
        ({"custom_id": "\ud83d"}, "surrogate"),
        ({"url": EMBEDDINGS}, "endpoint"),
        ({"method": "GET"}, "POST"),
        ({"body": asking("hi", "nobody")}, "nobody"),
        ({"body": asking("hi", stream=True)}, "stream"),
        ({"body": []}, "body"),
    ],
)
def test_a_bad_line_fails_the_batch_by_its_number_and_nothing_runs(node, client, change, cause):
    first, second = chats("one", "two")
    batch = client.batches.retrieve(create_batch(client, [first, second | change]).id)
    [error] = batch.errors.data
    assert (batch.status, error.line, batch.output_file_id) == ("failed", 2, None) and cause in error.message
    assert node.get("/v1/jobs", group=batch.id).json()["jobs"] == []


def test_a_file_as_people_save_it_runs_and_an_empty_one_fails(client):
    saved = codecs.BOM_UTF8 + "\r\n\r\n".join(map(json.dumps, chats("reject", "reject"))).encode()
    batch = finished(client, create_batch(client, saved))
    assert (batch.status, batch.output_file_id, batch.request_counts.failed) == ("completed", None, 2)
    assert [create_batch(client, empty).status for empty in (b"", b"\r\n")] == ["failed"] * 2


def test_a_cancelled_batch_keeps_what_had_finished_and_can_be_retried(node, client):
    batch = create_batch(client, chats("first", "gate:cancelled", "last"))
    until(lambda: client.batches.retrieve(batch.id).request_counts.completed)
    assert client.batches.cancel(batch.id).status in ("cancelling", "cancelled")
    batch = finished(client, batch)
    assert (batch.status, client.batches.cancel(batch.id).status) == ("cancelled", "cancelled")
    assert [line["custom_id"] for line in lines_of(client, batch.output_file_id)] == ["0"]
    errors = [(line["response"], line["error"]["code"]) for line in lines_of(client, batch.error_file_id)]
    assert errors == [(None, "batch_cancelled")] * 2

    node.tell("cancelled")
    assert node.post(f"/v1/groups/{batch.id}/retry").ok
    batch = finished(client, batch)
    assert (batch.status, batch.error_file_id, batch.request_counts.completed) == ("completed", None, 3)
    with pytest.raises(openai.ConflictError):
        client.batches.cancel(batch.id)


def test_an_expired_batch_accounts_for_lines_that_never_became_jobs(client):
    batch = finished(client, create_batch(client, chats(*["gate:never"] * 2500), completion_window="1s"))
    errors = lines_of(client, batch.error_file_id)
    assert (batch.status, batch.output_file_id) == ("expired", None) and batch.expired_at
    assert [(line["custom_id"], line["error"]["code"]) for line in errors] == [
        (str(number), "batch_expired") for number in range(2500)
    ]


def test_files_and_batches_are_their_tokens_own_and_come_in_pages(node, client):
    pager, other = openai_client(node, "key-of-pager"), openai_client(node, "key-of-other")
    batches = [create_batch(pager, b"") for _ in range(3)]
    files = [batch.input_file_id for batch in batches]
    assert [each.id for each in pager.batches.list(limit=2)] == [batch.id for batch in batches[::-1]]
    assert [each.id for each in pager.files.list(limit=2, order="asc", purpose="batch")] == files
    assert list(other.files.list()) == list(other.batches.list()) == []
    for act in (other.files.retrieve, other.files.content, other.files.delete):
        with pytest.raises(openai.NotFoundError, match="no file"):
            act(files[0])
    with pytest.raises(openai.NotFoundError, match="no file"):
        other.batches.create(input_file_id=files[0], endpoint=CHAT, completion_window="24h")
    for act in (other.batches.retrieve, other.batches.cancel):
        with pytest.raises(openai.NotFoundError, match="no batch"):
            act(batches[0].id)
    assert [pager.files.delete(each.id).id for each in pager.files.list(limit=1)] == files[::-1]
    assert list(pager.files.list()) == []


@pytest.mark.parametrize(
    "options",
    [
        {"endpoint": "/v1/jobs"},
        {"completion_window": "soon"},
        {"completion_window": "31d"},
        {"metadata": {str(n): "" for n in range(17)}},
        {"output_expires_after": {"anchor": "created_at", "seconds": 0}},
    ],
)
def test_a_bad_option_is_refused_by_name(client, options):
    with pytest.raises(openai.BadRequestError, match=next(iter(options))):
        create_batch(client, chats("hi"), **options)


def test_files_are_in_backups_and_leave_the_store_when_refused_deleted_or_expired(tmp_path):
    node = parrot_node(tmp_path / "node", limits={"input_size": "1KiB"})
    with serving(node):
        client = openai_client(node, max_retries=0)
        with pytest.raises(openai.BadRequestError, match="purpose"):
            client.files.create(file=b"tuned", purpose="fine-tune")
        with pytest.raises(openai.APIStatusError, match="413"):
            client.files.create(file=bytes(1025), purpose="batch")
        assert node.request("POST", "/v1/files", files={"file": b"no purpose"}).status_code == 400
        client.files.delete(client.files.create(file=b"deleted", purpose="batch").id)
        kept = client.files.create(file=("kept.jsonl", b"kept"), purpose="batch")
        assert [path.read_bytes() for path in node.stored_files()] == [b"kept"]
        command = [sys.executable, "-m", "shepherd", "backup", "-c", node.folder / "config.yaml"]
        subprocess.run([*command, tmp_path / "backup"], check=True, capture_output=True, timeout=PATIENCE)
        assert [path.read_bytes() for path in (tmp_path / "backup").rglob("content")] == [b"kept"]

        client.files.create(
            file=b"brief", purpose="batch", expires_after={"anchor": "created_at", "seconds": 1}
        )
        until(lambda: list(client.files.list()) == [kept])
        node.stop()
        client = openai_client(node.start())
        until(lambda: len(node.stored_files()) == 1)
        assert (kept.filename, client.files.content(kept.id).content) == ("kept.jsonl", b"kept")


def test_a_kill_while_its_files_are_written_leaves_one_of_each_with_each_line_once(tmp_path, minio):
    s3 = minio.settings()
    with Relay(("127.0.0.1", urlsplit(s3.url).port)) as relay:
        storage = storage_section(replace(s3, url=f"http://{relay.address}"))
        node = parrot_node(tmp_path, storage=storage | {"inline_below": "64KiB"})
        with serving(node):
            client = openai_client(node)
            batch = create_batch(client, chats("gate:go one", "reject", "three"))
            relay.silence()
            node.tell("go")
            until(lambda: list(node.data.rglob("batch-*")))
            assert client.batches.retrieve(batch.id).status == "finalizing"
            node.stop(signal.SIGKILL)
            relay.restore()

            client = openai_client(node.start())
            batch = finished(client, batch)
            files = [batch.output_file_id, batch.error_file_id]
            assert [[line["custom_id"] for line in lines_of(client, file)] for file in files] == [
                ["0", "2"],
                ["1"],
            ]
            assert {file.id for file in client.files.list(purpose="batch_output")} == set(files)
            until(lambda: not list(node.data.rglob("batch-*")))


def test_lines_are_preprocessed_and_count_once(tmp_path):
    node = parrot_node(tmp_path, models={"parrot": {"preprocess": "puppet:1"}})
    write_puppet(node.models / "puppet" / "1", "1")
    bodies = [{"input": ["a", "bb"], "do": "text"}, {"input": "c", "do": "reject"}]
    lines = [request_line(str(n), {"model": "parrot:2", **body}, EMBEDDINGS) for n, body in enumerate(bodies)]
    with serving(node):
        client = openai_client(node)
        batch = finished(client, create_batch(client, lines, EMBEDDINGS))
        assert batch.request_counts.to_dict() == {"total": 2, "completed": 1, "failed": 1}
        [done], [failed] = (lines_of(client, file) for file in (batch.output_file_id, batch.error_file_id))
        assert [each["embedding"] for each in done["response"]["body"]["data"]] == [[1, 0.5, 2], [2, 0.5, 2]]
        assert (failed["custom_id"], failed["response"]["status_code"]) == ("1", 400)
        assert "not a picture" in failed["response"]["body"]["error"]["message"]


def test_an_output_that_the_store_has_lost_costs_only_its_own_line(tmp_path):
    node = parrot_node(tmp_path, storage={"inline_below": 0})
    with serving(node):
        client = openai_client(node)
        batch = create_batch(client, chats("lost", "gate:go kept"))
        until(lambda: client.batches.retrieve(batch.id).request_counts.completed)
        [lost] = [path for path in node.stored_files() if path.read_bytes() == b"lost "]
        lost.unlink()
        node.tell("go")
        ended(node, batch.id)
        assert [result["output"] for result in results_of(node, batch.id)] == [None, "kept "]
        batch = finished(client, batch)
        assert [line["custom_id"] for line in lines_of(client, batch.output_file_id)] == ["1"]
        assert [line["response"]["status_code"] for line in lines_of(client, batch.error_file_id)] == [500]
